//! Tests of the frontend by itself. The text of each diagnostic is tested in `ui-tests/`.

mod files;
mod fuzz;
mod limits;
mod lowering;
mod macro_input;

use std::path::{Path, PathBuf};

use tensor_kernel_frontend::{Program, compile_file, compile_text};
use tensor_kernel_kir::{Kernel, interpret, verify};

fn compile(text: &str) -> Program {
    compile_text(Path::new("test.tk"), text)
}

fn rendered(program: &Program) -> String {
    let texts =
        program.diagnostics.iter().map(|diagnostic| diagnostic.render(&program.sources, false));
    texts.collect::<Vec<_>>().join("\n")
}

/// The verified KIR of `name`, in a program that must have no errors.
fn kir<'a>(program: &'a Program, name: &str) -> &'a Kernel {
    assert!(!program.has_errors(), "{}", rendered(program));
    let kernel = &program.kernel(name).expect("the kernel exists").instances[0].kir;
    assert_eq!(verify(kernel).map_err(|fault| fault.to_string()), Ok(()));
    kernel
}

/// The first result of `main`, which takes nothing and gives `i64`s.
fn result(program: &Program) -> Vec<i64> {
    let results = interpret::run(kir(program, "main"), &[], &mut ()).expect("it runs");
    results[0].values().collect()
}

fn program_files() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

#[test]
fn programs_pass_their_own_asserts() {
    let mut passed = 0;
    for path in program_files() {
        let program = compile_file(&path);
        assert_eq!(rendered(&program), "");
        for kernel in program.kernels.iter().filter(|kernel| kernel.params.is_empty()) {
            let kernel = kir(&program, &kernel.name.text);
            let outcome = interpret::run(kernel, &[], &mut ()).map_err(|stop| stop.message(kernel));
            assert_eq!(outcome.err(), None, "in `{}`", kernel.name);
            passed += 1;
        }
    }
    assert!(passed >= 25, "only {passed} programs were found");
}

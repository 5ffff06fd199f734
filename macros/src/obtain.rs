//! Gets each kernel's machine code: from the compiler, or with no `llvm` feature, from `tkc prebuild`.

use std::path::Path;

use proc_macro2::TokenStream;
use tensor_kernel_abi::Architecture;
use tensor_kernel_frontend::{Diagnostic, Program};
use tensor_kernel_prebuilt::{Block, Compiled, REQUESTS_VARIABLE, Request};

use crate::cuda;

/// The code of each of `program.instances()`. There is none if there are errors, which this may add to.
pub(crate) fn code(
    program: &mut Program,
    input: TokenStream,
    crate_root: &Path,
    architecture: Architecture,
) -> Vec<Compiled> {
    if program.has_errors() || program.kernels.is_empty() {
        return Vec::new();
    }
    find(program, input, crate_root, architecture).unwrap_or_else(|reason| {
        refuse(program, reason);
        Vec::new()
    })
}

/// Shows the block to `tkc prebuild`, if that is what is checking the crate.
pub(crate) fn answer_prebuild(program: &mut Program, input: TokenStream, crate_root: &Path) {
    let folder = std::env::var_os(REQUESTS_VARIABLE);
    let Some(folder) = folder.filter(|_| !program.has_errors() && !program.kernels.is_empty())
    else {
        return;
    };
    let request = Request { wants_gpu: cuda::IS_ENABLED, block: Block::new(input) };
    if let Err(error) = request.write(folder.as_ref(), crate_root) {
        refuse(
            program,
            format!("cannot write to the folder that {REQUESTS_VARIABLE} names: {error}"),
        );
    }
}

/// An error about the whole block stands at its first kernel.
fn refuse(program: &mut Program, reason: String) {
    program.diagnostics.push(Diagnostic::error(program.kernels[0].name.span, reason));
}

#[cfg(feature = "llvm")]
fn find(
    program: &mut Program,
    _: TokenStream,
    crate_root: &Path,
    architecture: Architecture,
) -> Result<Vec<Compiled>, String> {
    use tensor_kernel_compiler::{Cache, TUNING_FILE, Tuning, compile_variants};
    let path = crate_root.join(TUNING_FILE);
    let (tuning, cache) = (Tuning::read(&path)?, Cache::from_environment());
    program.files.extend(std::path::absolute(path).ok().filter(|path| path.is_file()));

    let kernels: Vec<_> = program.instances().map(|instance| &instance.kir).collect();
    let results =
        compile_variants(&kernels, architecture, cuda::IS_ENABLED, &tuning, cache.as_ref());
    let code = program.instances().zip(results).map(|(instance, result)| match result {
        Ok(variants) => Ok(Compiled::new(instance, variants.cpu, variants.gpu)),
        Err(fault) => Err((instance.kir.name.clone(), fault)),
    });
    code.collect::<Result<_, _>>().or_else(|(name, fault)| {
        let span = program.kernel(&name).map(|kernel| kernel.name.span).unwrap_or_default();
        program.diagnostics.push(Diagnostic::error(span, fault.to_string()));
        Ok(Vec::new())
    })
}

#[cfg(not(feature = "llvm"))]
fn find(
    program: &mut Program,
    input: TokenStream,
    crate_root: &Path,
    architecture: Architecture,
) -> Result<Vec<Compiled>, String> {
    let block = Block::new(input);
    let (path, code) = tensor_kernel_prebuilt::load(&block, program, crate_root, architecture)?;
    program.files.extend(std::path::absolute(path));
    Ok(code)
}

#[cfg(all(test, feature = "llvm"))]
mod tests {
    use tensor_kernel_compiler::{Choices, TUNING_FILE, Target, Tuning, Winner};
    use tensor_kernel_frontend::{compile_macro, compile_text};

    use super::*;

    #[test]
    fn what_tkc_has_tuned_changes_that_variant_alone() {
        let source = "fn f(x: i32[N], n: i32) -> i32[N] { assert(n  >  0); x * n }";
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join(TUNING_FILE);
        let expand = || {
            let (mut program, _) = compile_macro(source.parse().unwrap(), root.path());
            let code = code(&mut program, TokenStream::new(), root.path(), Architecture::X86_64);
            (code, program)
        };
        let (usual, _) = expand();

        let (from_file, mut tuning) = (compile_text("f.tk".as_ref(), source), Tuning::default());
        let (kernel, target) = (&from_file.kernels[0].instances[0].kir, Target::X86V3);
        let offered = tensor_kernel_compiler::alternatives(kernel, target, &Default::default());
        let choices: Choices =
            offered.unwrap().into_iter().filter(|(key, _)| key.starts_with("vectors ")).collect();
        tuning
            .record(Winner { kernel, source: "f.tk", target, choices, measured: String::new() })
            .unwrap();
        std::fs::write(&path, tuning.to_string()).unwrap();
        let (tuned, program) = expand();
        assert_eq!([0, 1, 2].map(|at| tuned[0].cpu[at] == usual[0].cpu[at]), [true, false, true]);
        assert!(program.files.contains(&path), "Cargo must watch it");

        std::fs::write(&path, "version = ").unwrap();
        assert!(expand().1.diagnostics[0].message.contains(TUNING_FILE));
    }
}

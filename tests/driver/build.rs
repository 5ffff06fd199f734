//! Gives each data file to the macro, and writes the code that calls a kernel by its name.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use tensor_kernel_frontend::{ElementType, Kernel, Type, compile_file};

/// An expression that reads an argument of this type from `wire`.
fn argument(kernel: &Kernel, ty: &Type) -> String {
    let &Type::Tensor { element, rank } = ty else {
        panic!("`{}` must take only tensors and scalars", kernel.name.text);
    };
    let element = match element {
        ElementType::Fixed(element) => element,
        ElementType::Generic(number) => kernel.generics[number].choices[0],
    };
    match rank {
        0 => format!("wire.scalar::<{element}>()"),
        1..=6 => format!("wire.array::<{element}, ndarray::Ix{rank}>()"),
        _ => format!("wire.array::<{element}, ndarray::IxDyn>()"),
    }
}

/// The arm of a `match` on a kernel's name.
fn arm(kernel: &Kernel) -> String {
    let (mut reads, mut passed, mut written) = (String::new(), String::new(), String::new());
    for (number, param) in kernel.params.iter().enumerate() {
        let borrow = match param.ty {
            _ if param.mutable => "&mut ",
            Type::Tensor { rank: 0, .. } => "",
            _ => "&",
        };
        write!(reads, "let mut x{number} = {};", argument(kernel, &param.ty)).unwrap();
        write!(passed, "{borrow}x{number},").unwrap();
        if param.mutable {
            write!(written, "x{number}.send(wire);").unwrap();
        }
    }
    let name = &kernel.name.text;
    format!("{name:?} => {{ {reads} r#{name}::checked({passed})?.send(wire); {written} }}\n")
}

/// Tables that lie further from the code than one AArch64 instruction reaches.
fn far_tables() -> String {
    let table =
        |number: i64| Vec::from_iter((0..1 << 16).map(|at: i64| at * (number + 2) + number));
    let reads: Vec<_> = (0..4).map(|number| format!("{:?}[at]", table(number))).collect();
    format!("pub fn far(at: i64) -> (i64, i64, i64, i64) {{ ({}) }}", reads.join(", "))
}

fn main() {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").unwrap());
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let (mut folders, mut files) = (vec![tests.join("programs")], Vec::new());
    if cfg!(feature = "everything") {
        folders.push(tests.join("schedules"));
        files.push(out.join("far.tk"));
        std::fs::write(&files[0], far_tables()).unwrap();
    }
    for folder in folders {
        println!("cargo::rerun-if-changed={}", folder.display());
        files.extend(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    }

    let (mut modules, mut table) = (String::new(), String::new());
    for (number, path) in files.iter().enumerate() {
        let arms: String = compile_file(path).kernels.iter().map(arm).collect();
        writeln!(
            modules,
            "mod file{number} {{
                use crate::wire::{{Sent, Wire}};
                use tensor_kernel::{{Error, half::bf16, half::f16, ndarray}};
                tensor_kernel::tensor_kernel! {{ use {path:?}; }}
                pub fn run(name: &str, wire: &mut Wire) -> Result<(), Error> {{
                    match name {{ {arms} _ => panic!(\"there is no kernel `{{name}}`\") }}
                    Ok(())
                }}
            }}"
        )
        .unwrap();
        write!(table, "({:?}, file{number}::run),", path.file_name().unwrap()).unwrap();
    }
    let code = format!("{modules} pub const FILES: &[(&str, crate::Run)] = &[{table}];");
    std::fs::write(out.join("kernels.rs"), code).unwrap();
}

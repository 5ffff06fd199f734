//! Looks for MLIR where its bindings will. This crate does not build without it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const MAJOR: u32 = 22;

/// Each of the bindings reads one of these, and otherwise goes by `PATH`.
const VARIABLES: [&str; 2] = ["MLIR_SYS_220_PREFIX", "TABLEGEN_220_PREFIX"];

/// The version and the folder of the MLIR that a build would use, or what is wrong and its cure.
pub fn find_mlir() -> Result<String, String> {
    let found = VARIABLES.map(|variable| match env::var_os(variable) {
        None => examine(Path::new("llvm-config")).map_err(|problem| (problem, cure())),
        Some(prefix) => examine(&PathBuf::from(prefix).join("bin/llvm-config"))
            .map_err(|problem| (problem, format!("Correct {variable}, or unset it."))),
    });
    let [mlir, tablegen] = found;
    mlir.and_then(|mlir| tablegen.and(Ok(mlir))).map_err(|(problem, cure)| {
        format!(
            "tensor-kernel needs MLIR {MAJOR} to build, but {problem}.\n{cure}\n\
             A crate whose kernels are prebuilt needs none: depend on tensor-kernel with \
             `default-features = false`."
        )
    })
}

fn ask(config: &Path, option: &str) -> Result<String, String> {
    let output = Command::new(config).arg(option).output();
    match output.map_err(|error| format!("`{}` cannot be run: {error}", config.display()))? {
        output if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).trim().into())
        }
        _ => Err(format!("`{} {option}` fails", config.display())),
    }
}

fn examine(config: &Path) -> Result<String, String> {
    let (version, prefix) = (ask(config, "--version")?, ask(config, "--prefix")?);
    if !version.starts_with(&format!("{MAJOR}.")) {
        return Err(format!("`{}` is that of LLVM {version}", config.display()));
    }
    if !Path::new(&ask(config, "--includedir")?).join("mlir-c/IR.h").is_file() {
        return Err(format!("the LLVM in {prefix} has no MLIR"));
    }
    Ok(format!("{version}, in {prefix}"))
}

fn cure() -> String {
    // Debian and Ubuntu put only this name on `PATH`.
    let versioned = PathBuf::from(format!("llvm-config-{MAJOR}"));
    if let Ok(folder) = examine(&versioned).and_then(|_| ask(&versioned, "--bindir")) {
        return format!(
            "It is installed, and must be first on PATH:\n  export PATH={folder}:$PATH"
        );
    }
    format!(
        "On Debian and Ubuntu (older releases need the repository at https://apt.llvm.org):\n  \
         sudo apt-get install libmlir-{MAJOR}-dev mlir-{MAJOR}-tools llvm-{MAJOR}-dev libpolly-{MAJOR}-dev \
         libclang-{MAJOR}-dev clang-{MAJOR} libzstd-dev zlib1g-dev libxml2-dev g++\n  \
         export PATH=/usr/lib/llvm-{MAJOR}/bin:$PATH\n\
         In tensor-kernel's repository, `scripts/with-mlir COMMAND` does both. Elsewhere, install LLVM \
         {MAJOR} with MLIR, Polly and libclang, and put its `bin` folder first on PATH."
    )
}

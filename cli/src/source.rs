//! Loads a program, and picks kernels from it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tensor_kernel_frontend::{Instance, Kernel, Program};

/// Prints the program's diagnostics, and fails if any is an error.
pub fn accept(path: &Path, program: Program) -> Result<Program> {
    for diagnostic in &program.diagnostics {
        anstream::eprintln!("{}\n", diagnostic.render(&program.sources, true));
    }
    without_errors(path, program)
}

pub fn without_errors(path: &Path, program: Program) -> Result<Program> {
    match program.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count() {
        0 => Ok(program),
        1 => bail!("{} has 1 error", path.display()),
        count => bail!("{} has {count} errors", path.display()),
    }
}

pub fn load(path: &Path) -> Result<Program> {
    accept(path, tensor_kernel_frontend::compile_file(path))
}

pub fn quoted<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

fn require_kernels(program: &Program) -> Result<()> {
    ensure!(
        !program.kernels.is_empty(),
        "the program has no kernels, which give each parameter a type"
    );
    Ok(())
}

pub fn kernel<'a>(program: &'a Program, name: &str) -> Result<&'a Kernel> {
    require_kernels(program)?;
    program.kernel(name).with_context(|| {
        let names = quoted(program.kernels.iter().map(|kernel| &kernel.name.text));
        format!("there is no kernel `{name}`; choose with --kernel from: {names}")
    })
}

/// The kernel of that name, or else all.
pub fn kernels<'a>(program: &'a Program, name: Option<&str>) -> Result<Vec<&'a Kernel>> {
    require_kernels(program)?;
    name.map_or_else(
        || Ok(program.kernels.iter().collect()),
        |name| Ok(vec![kernel(program, name)?]),
    )
}

/// The instances of `kernel` whose type parameters begin with `types`.
pub fn instances<'a>(kernel: &'a Kernel, types: &[String]) -> Result<Vec<&'a Instance>> {
    let fits = |instance: &&Instance| {
        let choices = instance.choices.iter().map(|choice| choice.name());
        choices.take(types.len()).eq(types.iter().map(String::as_str))
    };
    let instances: Vec<_> = kernel.instances.iter().filter(fits).collect();
    ensure!(!instances.is_empty(), "`{}` is not compiled for {}", kernel.signature, quoted(types));
    Ok(instances)
}

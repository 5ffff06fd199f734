//! `tkc`: checks, inspects and runs tensor-kernel programs.

mod arguments;
mod bench;
mod emit;
mod files;
mod invocation;
mod npy;
mod run;
mod source;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use tensor_kernel_jit::Target;

/// Checks, inspects and runs tensor-kernel programs.
///
/// FILE is a .tk file, or a .rs file with tensor_kernel! blocks.
#[derive(Parser)]
#[command(name = "tkc", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Report every error and warning, with source lines
    Check {
        /// The program
        file: PathBuf,
    },
    /// Show a stage of compilation
    Emit(emit::Emit),
    /// Compile a kernel and run it
    Run(run::Run),
    /// Time a kernel
    Bench(bench::Bench),
}

/// A variant of a kernel's machine code.
#[derive(Clone, Copy, ValueEnum)]
enum Isa {
    /// Any x86-64 processor
    Baseline,
    /// AVX2 and FMA
    V3,
    /// AVX-512
    V4,
}

/// What runs compiled code.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Processor {
    /// The CPU
    Cpu,
    /// The first NVIDIA GPU
    Cuda,
}

/// The target for a GPU, if one can run `kernel`.
fn gpu_target(kernel: &tensor_kernel_kir::Kernel) -> anyhow::Result<Target> {
    match kernel.why_cpu_only() {
        Some(reason) => anyhow::bail!("`{}` is not for a GPU: {reason}", kernel.name),
        None => Ok(Target::Cuda),
    }
}

/// The variant that was asked for, or else the one that a kernel would use on this machine.
fn target(isa: Option<Isa>) -> Target {
    let chosen = || tensor_kernel_host::InstructionSet::chosen().variant(true);
    tensor_kernel_compiler::TARGETS[isa.map_or_else(chosen, |isa| isa as usize)]
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Check { file } => source::load(&file).map(drop),
        Command::Emit(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Bench(command) => command.execute(),
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // A reader that has seen enough, such as `head`, is no failure.
    if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

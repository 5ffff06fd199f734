//! `tkc`: checks, inspects and runs tensor-kernel programs.

mod arguments;
mod bench;
mod check;
mod doctor;
mod emit;
mod files;
mod invocation;
mod mcp;
mod npy;
mod object;
mod operations;
mod prebuild;
mod run;
mod source;
mod tune;
mod tuning_file;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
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
    Check(check::Check),
    /// Show a stage of compilation
    Emit(emit::Emit),
    /// Compile a kernel and run it
    Run(run::Run),
    /// Time a kernel
    Bench(bench::Bench),
    /// Search for a faster schedule of a kernel, and save it for later builds
    Tune(tune::Tune),
    /// Write a crate's compiled kernels beside its source, so that it builds without LLVM
    Prebuild(prebuild::Prebuild),
    /// Check that this machine can build and run kernels
    Doctor,
    /// Serve the manual and the compiler to coding agents, over standard input and output
    Mcp,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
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
    /// Any AArch64 processor
    Neon,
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
    match isa {
        Some(Isa::Baseline) => Target::X86Baseline,
        Some(Isa::V3) => Target::X86V3,
        Some(Isa::V4) => Target::X86V4,
        Some(Isa::Neon) => Target::Neon,
        None => tensor_kernel_jit::chosen_target(true),
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tkc", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Check(command) => command.execute(),
        Command::Emit(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Tune(command) => command.execute(),
        Command::Prebuild(command) => command.execute(),
        Command::Doctor => doctor::execute(),
        Command::Mcp => mcp::serve(),
        Command::Completions { shell } => print_completions(shell),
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

//! Machine code for tensor-kernel, through MLIR and LLVM.
//!
//! A compiled kernel is a run of bytes that works at any address aligned to `abi::CODE_ALIGNMENT`. It
//! has no undefined symbol, and its first byte is its `abi::Entry`.

mod batch;
mod cache;
mod fault;
mod layout;
mod llvm;
mod mlir;
mod pipeline;
mod tuning;

use tensor_kernel_abi::Architecture;
use tensor_kernel_kir::Kernel;
use tensor_kernel_plan::{self as plan, loops};

pub use batch::{Variants, compile_all, compile_variants};
pub use cache::Cache;
pub use fault::Fault;
pub use pipeline::Stage;
pub use tensor_kernel_plan::{Alternatives, Choices, Options, Target};
pub use tuning::{Fit, TUNING_FILE, Tuning, Winner};

/// The variants for x86-64, in the order of the host's `InstructionSet`.
pub const TARGETS: [Target; 3] =
    *Target::variants(Architecture::X86_64).first_chunk().expect("there are three");

/// Plans `kernel` and compiles it as far as `stage`.
pub fn compile(
    kernel: &Kernel,
    target: Target,
    options: &Options,
    stage: Stage,
) -> Result<Vec<u8>, Fault> {
    let (kernel, options) = (kernel.clone(), options.clone());
    let (entered, target) = (target, target.planned());
    fault::isolate(move || {
        // The planner trusts the rules of KIR, and code built on a broken one could be unsound.
        tensor_kernel_kir::verify(&kernel).map_err(Fault::new)?;
        if let Some(reason) = kernel.why_cpu_only().filter(|_| target == Target::Cuda) {
            return Err(Fault::new(reason));
        }
        match stage {
            Stage::Fused => Ok(format!("{:#}", plan::fused(&kernel, target)).into_bytes()),
            Stage::Plan => Ok(plan::describe(&kernel, target, &options).to_string().into_bytes()),
            _ => pipeline::run(&plan::lower(&kernel, target, &options), entered, stage),
        }
    })
}

/// What else the planner could choose, given `options`.
pub fn alternatives(
    kernel: &Kernel,
    target: Target,
    options: &Options,
) -> Result<Alternatives, Fault> {
    let (kernel, options) = (kernel.clone(), options.clone());
    fault::isolate(move || Ok(plan::describe(&kernel, target, &options).alternatives))
}

/// Compiles a program that is already planned.
pub fn compile_loops(program: loops::Program, target: Target) -> Result<Vec<u8>, Fault> {
    fault::isolate(move || pipeline::run(&program, target, Stage::Code))
}

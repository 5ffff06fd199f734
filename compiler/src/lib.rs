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

use tensor_kernel_kir::Kernel;
use tensor_kernel_plan::{Target, loops};
mod shim {
    #[derive(Clone, Debug, Default, Hash)]
    pub struct Options {
        pub shuffle: Option<u64>,
    }
    pub fn lower(_: &super::Kernel, _: super::Target, _: &Options) -> super::loops::Program {
        panic!("no planner yet")
    }
    pub fn describe(_: &super::Kernel, _: super::Target, _: &Options) -> String {
        panic!("no planner yet")
    }
}
pub use shim::Options;

pub use batch::compile_all;
pub use cache::Cache;
pub use fault::Fault;
pub use pipeline::Stage;

/// The targets that a kernel is shipped for, in the order of the host's `InstructionSet`.
pub const TARGETS: [Target; 3] = [Target::X86Baseline, Target::X86V3, Target::X86V4];

/// Plans `kernel` and compiles it as far as `stage`.
pub fn compile(
    kernel: &Kernel,
    target: Target,
    options: &Options,
    stage: Stage,
) -> Result<Vec<u8>, Fault> {
    let (kernel, options) = (kernel.clone(), options.clone());
    fault::isolate(move || {
        // The planner trusts the rules of KIR, and code built on a broken one could be unsound.
        tensor_kernel_kir::verify(&kernel).map_err(Fault::new)?;
        if stage == Stage::Plan {
            return Ok(shim::describe(&kernel, target, &options).into_bytes());
        }
        pipeline::run(&shim::lower(&kernel, target, &options), target, stage)
    })
}

/// Compiles a program that is already planned.
pub fn compile_loops(program: loops::Program, target: Target) -> Result<Vec<u8>, Fault> {
    fault::isolate(move || pipeline::run(&program, target, Stage::Code))
}

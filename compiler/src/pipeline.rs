//! The steps from Loops to bytes, in order.

use inkwell::targets::FileType;
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::Program;

use crate::llvm::{self, Machine};
use crate::mlir::{self, Mlir};
use crate::{Fault, layout};

/// A form that a kernel passes through on its way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// KIR after fusion, as text.
    Fused,
    /// What the planner decided, as text.
    Plan,
    /// MLIR, as text.
    Mlir,
    /// Optimised LLVM IR, as text.
    Llvm,
    /// Assembly, as text.
    Assembly,
    /// Position-independent code with no undefined symbol, whose entry point is its first byte.
    Code,
    /// As `Code`, with none of LLVM's optimisations: for testing the planner on many kernels.
    HastyCode,
}

/// Must run under [`crate::fault::isolate`].
pub(crate) fn run(program: &Program, target: Target, last: Stage) -> Result<Vec<u8>, Fault> {
    llvm::initialise();
    let mlir = Mlir::new();
    let module = mlir.module(program, target)?;
    if last == Stage::Mlir {
        return Ok(module.as_operation().to_string().into_bytes());
    }

    let context = llvm::context();
    let module = mlir.translate(module, &context)?;
    let machine = if last == Stage::HastyCode { Machine::hasty } else { Machine::new }(target)?;
    machine.optimise(&module)?;
    match last {
        Stage::Llvm => Ok(module.to_string().into_bytes()),
        Stage::Assembly => machine.generate(&module, FileType::Assembly),
        _ => layout::link(&machine.generate(&module, FileType::Object)?, &mlir::function_name(0)),
    }
}

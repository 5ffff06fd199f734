//! The steps from Loops to bytes, in order.

use inkwell::targets::FileType;
use melior::ir::Module;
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
    /// Assembly, as text: PTX for a GPU.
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
    let (launcher, target) = (Target::variants(target.architecture())[0], target.planned());
    if target != Target::Cuda {
        return lower(&mlir, mlir.module(program, target)?, target, last);
    }
    // The stages that can be read show the GPU's part, which the host's code holds as a table.
    let is_text = !matches!(last, Stage::Code | Stage::HastyCode);
    let shown = if is_text { last } else { Stage::Assembly };
    let mut ptx = lower(&mlir, mlir.gpu_module(program)?, target, shown)?;
    ptx.retain(|&byte| byte != 0);
    if is_text {
        return Ok(ptx);
    }
    ptx.push(0);
    let mut program = program.clone();
    if let Some(gpu) = program.gpu.take() {
        program.tables[gpu.table] = ptx.into();
    }
    lower(&mlir, mlir.module(&program, launcher)?, launcher, last)
}

fn lower(mlir: &Mlir, module: Module, target: Target, last: Stage) -> Result<Vec<u8>, Fault> {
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

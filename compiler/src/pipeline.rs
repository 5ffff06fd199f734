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
    let on_cpu = |program: &Program, target: Target| {
        let machine = if last == Stage::HastyCode { Machine::hasty } else { Machine::new }(target)?;
        lower(&mlir, mlir.module(program, target)?, &machine, last)
    };
    if target != Target::Cuda {
        return on_cpu(program, target);
    }
    // The stages that can be read show the GPU's modules, which the host's code holds as tables.
    let is_text = !matches!(last, Stage::Code | Stage::HastyCode);
    let shown = if is_text { last } else { Stage::Assembly };
    let (mut host, mut text) = (Program { gpu: None, ..program.clone() }, Vec::new());
    for (&generation, &table) in program.gpu.iter().flat_map(|gpu| &gpu.tables) {
        let module = mlir.gpu_module(program, generation)?;
        let mut ptx = lower(&mlir, module, &Machine::gpu(generation)?, shown)?;
        ptx.retain(|&byte| byte != 0);
        text.extend(&ptx);
        ptx.push(0);
        host.tables[table] = ptx.into();
    }
    if is_text { Ok(text) } else { on_cpu(&host, launcher) }
}

fn lower(mlir: &Mlir, module: Module, machine: &Machine, last: Stage) -> Result<Vec<u8>, Fault> {
    if last == Stage::Mlir {
        return Ok(module.as_operation().to_string().into_bytes());
    }

    let context = llvm::context();
    let module = mlir.translate(module, &context)?;
    machine.optimise(&module)?;
    match last {
        Stage::Llvm => Ok(module.to_string().into_bytes()),
        Stage::Assembly => machine.generate(&module, FileType::Assembly),
        _ => layout::link(&machine.generate(&module, FileType::Object)?, &mlir::function_name(0)),
    }
}

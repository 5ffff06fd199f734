//! LLVM's part: tidying, instruction selection and register allocation.
//!
//! The planner has already vectorised and unrolled, so no pass here does, and none turns a loop
//! into a call to `memcpy` or `memset`.

use std::ffi::{CStr, c_void};
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::llvm_sys::prelude::LLVMDiagnosticInfoRef;
use inkwell::llvm_sys::{self, LLVMDiagnosticSeverity};
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{
    self, CodeModel, FileType, InitializationConfig, RelocMode, TargetMachine, TargetTriple,
};
use inkwell::values::{FunctionValue, InstructionOpcode};
use tensor_kernel_plan::Target;
use tensor_kernel_plan::loops::gpu::Generation;

use crate::Fault;

/// How LLVM is set up for one instruction set.
struct Settings {
    triple: &'static str,
    /// The runtime checks for every feature that this name and `features` imply.
    cpu: &'static str,
    features: &'static str,
    level: OptimizationLevel,
    passes: &'static str,
    attributes: Attributes,
}

impl Settings {
    fn of(target: Target) -> Self {
        let tuned = Settings {
            triple: "x86_64-unknown-linux-gnu",
            cpu: "x86-64-v3",
            features: "-sahf,+fast-gather",
            level: OptimizationLevel::Default,
            passes: "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,\
                     loop-mssa(licm),early-cse,adce,simplifycfg)",
            attributes: &X86_ATTRIBUTES,
        };
        match target {
            // Few machines run this variant, and every build pays for it.
            Target::X86Baseline => Settings {
                cpu: "x86-64",
                features: "",
                level: OptimizationLevel::Less,
                passes: "function(early-cse,simplifycfg)",
                ..tuned
            },
            // macOS and Windows keep x18 for themselves.
            Target::Neon => Settings {
                triple: "aarch64-unknown-linux-gnu",
                cpu: "generic",
                features: "+neon,+reserve-x18",
                attributes: &AARCH64_ATTRIBUTES,
                ..tuned
            },
            Target::Cuda | Target::CudaFromAarch64 => Settings {
                triple: "nvptx64-nvidia-cuda",
                cpu: "sm_80",
                // The first version that allows more than 4 KiB of parameters.
                features: "+ptx81",
                ..tuned
            },
            Target::X86V3 => tuned,
            Target::X86V4 => Settings { cpu: "x86-64-v4", ..tuned },
        }
    }
}

type Attributes = &'static [(&'static str, &'static str)];

/// A large frame touches its pages in order, without a library's help. That finds the guard page on
/// every system, and is how a stack grows on Windows.
const COMMON_ATTRIBUTES: [(&str, &str); 2] = [("no-builtins", ""), ("probe-stack", "inline-asm")];

const X86_ATTRIBUTES: [(&str, &str); 2] =
    [("prefer-vector-width", "512"), ("min-legal-vector-width", "512")];

/// macOS demands that x29 always lead to a frame record. A function may leave 1 KiB of its frame
/// untouched, so probes a whole page apart could step over a guard of one page.
const AARCH64_ATTRIBUTES: [(&str, &str); 2] =
    [("frame-pointer", "non-leaf"), ("stack-probe-size", "2048")];

/// A context whose errors become faults. By default LLVM prints them and exits.
pub(crate) fn context() -> Context {
    extern "C" fn on_diagnostic(info: LLVMDiagnosticInfoRef, _: *mut c_void) {
        // SAFETY: LLVM passes a diagnostic that lives for the call.
        unsafe {
            if llvm_sys::core::LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError
            {
                crate::fault::on_fatal_error(llvm_sys::core::LLVMGetDiagInfoDescription(info));
            }
        }
    }
    let context = Context::create();
    let no_data = std::ptr::null_mut();
    // SAFETY: the context is alive, and the handler reads no data of its own.
    unsafe {
        llvm_sys::core::LLVMContextSetDiagnosticHandler(
            context.raw(),
            Some(on_diagnostic),
            no_data,
        );
    }
    context
}

/// Sets up LLVM's globals. No other thread may use LLVM until this has returned once.
pub(crate) fn initialise() {
    static INITIALISE: Once = Once::new();
    INITIALISE.call_once(|| {
        targets::Target::initialize_x86(&InitializationConfig::default());
        targets::Target::initialize_aarch64(&InitializationConfig::default());
        targets::Target::initialize_nvptx(&InitializationConfig::default());
        let options = [
            c"tensor-kernel",
            c"-x86-experimental-pref-innermost-loop-alignment=6",
            c"-x86-asm-syntax=intel",
        ]
        .map(CStr::as_ptr);
        // SAFETY: the strings are static and terminated, and `Once` keeps other threads out.
        unsafe {
            let count = options.len() as i32;
            llvm_sys::support::LLVMParseCommandLineOptions(count, options.as_ptr(), c"".as_ptr());
        }
    });
}

/// A code generator for one instruction set.
pub(crate) struct Machine {
    machine: TargetMachine,
    settings: Settings,
}

impl Machine {
    pub fn new(target: Target) -> Result<Self, Fault> {
        Self::with(Settings::of(target))
    }

    pub fn gpu(generation: Generation) -> Result<Self, Fault> {
        let portable = Settings::of(Target::Cuda);
        Self::with(match generation {
            Generation::Portable => portable,
            Generation::Hopper => Settings { cpu: "sm_90a", ..portable },
        })
    }

    /// One that takes the least time, however slow its code is.
    pub fn hasty(target: Target) -> Result<Self, Fault> {
        let (level, passes) = (OptimizationLevel::None, "function(simplifycfg)");
        Self::with(Settings { level, passes, ..Settings::of(target) })
    }

    fn with(settings: Settings) -> Result<Self, Fault> {
        let Settings { triple, cpu, features, level, .. } = settings;
        let triple = TargetTriple::create(triple);
        let machine = targets::Target::from_triple(&triple)
            .map_err(Fault::new)?
            .create_target_machine(&triple, cpu, features, level, RelocMode::PIC, CodeModel::Small)
            .ok_or_else(|| Fault::new(format_args!("LLVM does not know {cpu}")))?;
        Ok(Self { machine, settings })
    }

    pub fn optimise(&self, module: &Module<'_>) -> Result<(), Fault> {
        module.set_triple(&self.machine.get_triple());
        module.set_data_layout(&self.machine.get_target_data().get_data_layout());
        let context = module.get_context();
        let Settings { level, passes, attributes, .. } = self.settings;
        // Windows may overwrite what lies below the stack pointer.
        let flags = ["nounwind", "noredzone"].map(Attribute::get_named_enum_kind_id);
        for function in module.get_functions().filter(|f| f.count_basic_blocks() > 0) {
            let add = |attribute| function.add_attribute(AttributeLoc::Function, attribute);
            for flag in flags {
                add(context.create_enum_attribute(flag, 0));
            }
            for (name, value) in COMMON_ATTRIBUTES.iter().chain(attributes) {
                add(context.create_string_attribute(name, value));
            }
            if level == OptimizationLevel::None {
                keep_float_loads_apart(function)?;
            }
        }
        module.verify().map_err(|error| Fault::new(error.to_string()))?;
        let passes = module.run_passes(passes, &self.machine, PassBuilderOptions::create());
        passes.map_err(|error| Fault::new(error.to_string()))
    }

    pub fn generate(&self, module: &Module<'_>, kind: FileType) -> Result<Vec<u8>, Fault> {
        let buffer = self.machine.write_to_memory_buffer(module, kind).map_err(Fault::new)?;
        Ok(buffer.as_slice().to_vec())
    }
}

/// Unoptimised, LLVM folds the load of one float into a `vblendvps`, which reads four. It leaves a
/// volatile load alone.
fn keep_float_loads_apart(function: FunctionValue<'_>) -> Result<(), Fault> {
    let instructions = function.get_basic_block_iter().flat_map(|block| block.get_instructions());
    instructions
        .filter(|load| {
            load.get_opcode() == InstructionOpcode::Load && load.get_type().is_float_type()
        })
        .try_for_each(|load| load.set_volatile(true).map_err(Fault::new))
}

#[cfg(test)]
mod tests {
    use inkwell::memory_buffer::MemoryBuffer;

    use super::*;
    use crate::{fault, layout};

    fn fault_of(body: &str) -> String {
        let text = format!("define void @entry(ptr %p) {{\n{body}\nret void\n}}\0");
        let result = fault::isolate(move || {
            initialise();
            let context = context();
            let buffer = MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "test");
            let module = context.create_module_from_ir(buffer).map_err(Fault::new)?;
            let machine = Machine::new(Target::X86Baseline)?;
            machine.optimise(&module)?;
            layout::link(&machine.generate(&module, FileType::Object)?, "entry")
        });
        result.unwrap_err().to_string()
    }

    #[test]
    fn an_instruction_that_the_target_lacks_is_a_fault_and_the_process_lives() {
        let fault = fault_of(
            "%x = load <4 x float>, ptr %p
             %y = call <4 x float> @llvm.x86.sse41.round.ps(<4 x float> %x, i32 0)
             store <4 x float> %y, ptr %p",
        );
        assert!(fault.contains("LLVM gave up"), "{fault}");
    }

    #[test]
    fn a_call_into_a_library_is_a_fault() {
        let fault =
            fault_of("%x = load float, ptr %p\n%y = frem float %x, 3.0\nstore float %y, ptr %p");
        assert!(fault.contains("`fmodf` is undefined"), "{fault}");
    }
}

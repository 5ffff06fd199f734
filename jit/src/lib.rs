//! Compiles a kernel at run time and calls it: the bytes that the macro would embed, through the
//! same host.

mod buffer;
mod call;
mod code;
mod described;
mod gpu;

use tensor_kernel_abi::{Architecture, DType, Entry};
use tensor_kernel_compiler::Stage;
use tensor_kernel_host::{Description, InstructionSet};
use tensor_kernel_kir::{Kernel, Op};

use self::described::Described;

pub use self::call::{Argument, Call, Environment};
pub use self::code::Code;
pub use self::gpu::GpuJit;
pub use tensor_kernel_compiler::{Fault, Options};
pub use tensor_kernel_host::gpu::{Device, Driver};
pub use tensor_kernel_host::{Error, View};
pub use tensor_kernel_plan::Target;

/// The targets that this processor can run, from the oldest.
pub fn targets() -> &'static [Target] {
    &Target::variants(Architecture::HOST)[..=InstructionSet::supported().variant(true)]
}

/// The target that a kernel of the macro's would run on, given whether it may use VNNI.
pub fn chosen_target(may_use_vnni: bool) -> Target {
    targets()[InstructionSet::chosen().variant(may_use_vnni)]
}

/// A compiled kernel.
pub struct Jit {
    described: Described,
    /// The types of the arguments of each of the kernel's externs.
    extern_params: Vec<Vec<DType>>,
    code: Code,
}

/// A kernel for this processor or its GPUs, whose caller lays the arguments out.
pub struct Bare(Jit);

impl Bare {
    /// Compiles `kernel` for one of [`targets`], or for a GPU.
    pub fn compile(kernel: &Kernel, target: Target, options: &Options) -> Result<Self, Fault> {
        Jit::compile_to(Stage::Code, kernel, target, options).map(Self)
    }

    /// It has no externs, and prints to standard output.
    #[inline]
    pub fn description(&self) -> Description<'_> {
        self.0.described.description()
    }

    /// See [`Code::entry`].
    #[inline]
    pub fn entry(&self) -> Entry {
        self.0.code.entry()
    }
}

impl Jit {
    /// Compiles `kernel` for `target`, which must be one of [`targets`].
    pub fn compile(kernel: &Kernel, target: Target, options: &Options) -> Result<Self, Fault> {
        assert_ne!(target.planned(), Target::Cuda, "that is for `GpuJit`");
        Self::compile_to(Stage::Code, kernel, target, options)
    }

    /// As [`Jit::compile`], but sooner, and to slower code.
    pub fn compile_hastily(
        kernel: &Kernel,
        target: Target,
        options: &Options,
    ) -> Result<Self, Fault> {
        assert_ne!(target.planned(), Target::Cuda, "that is for `GpuJit`");
        Self::compile_to(Stage::HastyCode, kernel, target, options)
    }

    fn kernel(&self) -> &Kernel {
        self.described.kernel()
    }

    fn compile_to(
        stage: Stage,
        kernel: &Kernel,
        target: Target,
        options: &Options,
    ) -> Result<Self, Fault> {
        let bytes = tensor_kernel_compiler::compile(kernel, target, options, stage)?;
        let code = Code::map(&bytes, target)?;
        // SAFETY: the code was compiled just now, and no caller enters a GPU's as the CPU's.
        Ok(unsafe { Self::with_code(kernel, code) })
    }

    /// A kernel that has been compiled already.
    ///
    /// # Safety
    /// The code is that of `kernel`, for the CPU.
    pub unsafe fn with_code(kernel: &Kernel, code: Code) -> Self {
        let mut extern_params = vec![Vec::new(); kernel.externs.len()];
        kernel.body.walk(&mut |inst| {
            if let Op::Extern { function, arguments } = &inst.op {
                extern_params[*function] = arguments.iter().map(|&a| kernel.ty(a).dtype).collect();
            }
        });
        Self { described: Described::new(kernel.clone()), extern_params, code }
    }
}

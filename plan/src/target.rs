//! What the planner knows of a machine.

use tensor_kernel_abi::Architecture;

/// An instruction set that a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Any x86-64 processor.
    X86Baseline,
    /// x86-64-v3: AVX2 and FMA.
    X86V3,
    /// x86-64-v4: AVX-512.
    X86V4,
    /// Any AArch64 processor: NEON.
    Neon,
    /// NVIDIA GPUs from `sm_80` on, launched by host code that any x86-64 processor runs.
    Cuda,
    /// The same, launched from AArch64. It is planned as `Cuda`: see [`Target::planned`].
    CudaFromAarch64,
}

impl Target {
    /// The variants that each kernel has for the CPU, from the oldest.
    pub const fn variants(architecture: Architecture) -> &'static [Target] {
        match architecture {
            Architecture::X86_64 => &[Target::X86Baseline, Target::X86V3, Target::X86V4],
            Architecture::Aarch64 => &[Target::Neon],
        }
    }

    /// The GPUs that a program on `architecture` drives.
    pub const fn gpu(architecture: Architecture) -> Target {
        match architecture {
            Architecture::X86_64 => Target::Cuda,
            Architecture::Aarch64 => Target::CudaFromAarch64,
        }
    }

    /// The family of processors that enters the code.
    pub fn architecture(self) -> Architecture {
        match self {
            Target::Neon | Target::CudaFromAarch64 => Architecture::Aarch64,
            _ => Architecture::X86_64,
        }
    }

    /// The target to give the planner, which does not care what launches a GPU's code.
    pub fn planned(self) -> Target {
        if self == Target::CudaFromAarch64 { Target::Cuda } else { self }
    }

    /// The width of a vector register, or zero where code stays scalar.
    pub fn vector_bytes(self) -> usize {
        match self {
            Target::X86Baseline | Target::Cuda | Target::CudaFromAarch64 => 0,
            Target::Neon => 16,
            Target::X86V3 => 32,
            Target::X86V4 => 64,
        }
    }

    /// How many vector registers there are.
    pub fn registers(self) -> usize {
        if matches!(self, Target::X86V4 | Target::Neon) { 32 } else { 16 }
    }

    /// Whether a multiply-add is one instruction.
    pub fn has_fma(self) -> bool {
        self != Target::X86Baseline
    }
}

impl Target {
    /// Whether a masked access costs no more than a plain one.
    pub(crate) fn masks_are_free(self) -> bool {
        self == Target::X86V4
    }

    /// Whether a store can skip reading the cache line that it replaces.
    pub(crate) fn has_streaming_stores(self) -> bool {
        matches!(self, Target::X86V3 | Target::X86V4)
    }

    /// Whether one instruction sums the products of narrow integers.
    pub(crate) fn has_dot_products(self) -> bool {
        matches!(self, Target::X86V3 | Target::X86V4)
    }

    /// How many elements of this size fill a register.
    pub(crate) fn lanes(self, bytes: usize) -> usize {
        (self.vector_bytes() / bytes).max(1)
    }
}

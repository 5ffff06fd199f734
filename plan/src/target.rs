//! What the planner knows of a machine.

/// An instruction set that a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Any x86-64 processor.
    X86Baseline,
    /// x86-64-v3: AVX2 and FMA.
    X86V3,
    /// x86-64-v4: AVX-512.
    X86V4,
    /// NVIDIA GPUs from `sm_80` on, launched by host code that any x86-64 processor runs.
    Cuda,
}

impl Target {
    /// The width of a vector register, or zero where code stays scalar.
    pub fn vector_bytes(self) -> usize {
        match self {
            Target::X86Baseline | Target::Cuda => 0,
            Target::X86V3 => 32,
            Target::X86V4 => 64,
        }
    }

    /// How many vector registers there are.
    pub fn registers(self) -> usize {
        if self == Target::X86V4 { 32 } else { 16 }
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

    /// How many elements of this size fill a register.
    pub(crate) fn lanes(self, bytes: usize) -> usize {
        (self.vector_bytes() / bytes).max(1)
    }
}

//! Chooses which variant of a kernel this processor runs.

use std::sync::OnceLock;

/// The instruction sets that every kernel is compiled for, from the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionSet {
    /// Any processor of its family. AArch64 has no other.
    Baseline,
    /// x86-64-v3: AVX2 and FMA.
    V3,
    /// x86-64-v4: AVX-512.
    V4,
    /// The same, with the VNNI instructions.
    V4Vnni,
}

impl InstructionSet {
    /// The newest that the processor and the operating system support in full.
    pub fn supported() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
            }
            if has!("cmpxchg16b" "popcnt" "sse3" "ssse3" "sse4.1" "sse4.2")
                && has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe" "xsave")
            {
                let is_v4 = has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl");
                return match (is_v4, has!("avx512vnni")) {
                    (true, true) => Self::V4Vnni,
                    (true, false) => Self::V4,
                    (false, _) => Self::V3,
                };
            }
        }
        Self::Baseline
    }

    /// The newest that is supported, and no newer than `TENSOR_KERNEL_ISA` names.
    #[inline]
    pub fn chosen() -> Self {
        static CHOSEN: OnceLock<InstructionSet> = OnceLock::new();
        *CHOSEN.get_or_init(|| Self::supported().min(Self::allowed()))
    }

    /// Which of a kernel's variants to run, given whether the last may use VNNI.
    #[inline]
    pub fn variant(self, may_use_vnni: bool) -> usize {
        match self {
            Self::V4 if may_use_vnni => Self::V3 as usize,
            _ => self.min(Self::V4) as usize,
        }
    }

    fn allowed() -> Self {
        match &*std::env::var_os("TENSOR_KERNEL_ISA").unwrap_or_default().to_string_lossy() {
            "baseline" => Self::Baseline,
            "v3" => Self::V3,
            "v4" | "" => Self::V4Vnni,
            other => {
                eprintln!(
                    "tensor-kernel: ignoring TENSOR_KERNEL_ISA={other}; use baseline, v3 or v4"
                );
                Self::V4Vnni
            }
        }
    }
}

//! The families of processors that kernels are compiled for.
//!
//! Code depends on the family alone. It keeps to the rules of Linux, macOS and Windows at once.

/// A family of processors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    /// Every family.
    pub const ALL: [Architecture; 2] = [Architecture::X86_64, Architecture::Aarch64];

    /// The one that this program runs on.
    pub const HOST: Architecture =
        if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

    /// Rust's `target_arch`.
    pub const fn name(self) -> &'static str {
        match self {
            Architecture::X86_64 => "x86_64",
            Architecture::Aarch64 => "aarch64",
        }
    }

    /// The family with this [`name`](Architecture::name).
    pub fn from_name(name: &str) -> Option<Architecture> {
        Architecture::ALL.into_iter().find(|architecture| architecture.name() == name)
    }

    /// How many variants of each kernel there are for the CPU.
    pub const fn variant_count(self) -> usize {
        match self {
            Architecture::X86_64 => 3,
            Architecture::Aarch64 => 1,
        }
    }

    /// Rust's name for the calling convention of compiled code, as [`foreign!`](crate::foreign) has it.
    pub const fn convention(self) -> &'static str {
        match self {
            Architecture::X86_64 => "sysv64",
            Architecture::Aarch64 => "C",
        }
    }
}

/// Gives a function or its type the calling convention of compiled code: System V's on
/// x86-64, under Windows too, and C's on AArch64.
#[cfg(target_arch = "x86_64")]
#[macro_export]
macro_rules! foreign {
    ($($rest:tt)*) => { $crate::with_convention! { "sysv64" $($rest)* } };
}

/// Gives a function or its type the calling convention of compiled code.
#[cfg(not(target_arch = "x86_64"))]
#[macro_export]
macro_rules! foreign {
    ($($rest:tt)*) => { $crate::with_convention! { "C" $($rest)* } };
}

#[doc(hidden)]
#[macro_export]
macro_rules! with_convention {
    ($name:literal fn($($param:tt)*) -> $result:ty) => {
        extern $name fn($($param)*) -> $result
    };
    ($name:literal unsafe fn($($param:tt)*) -> $result:ty) => {
        unsafe extern $name fn($($param)*) -> $result
    };
    ($name:literal fn $function:ident $params:tt -> $result:ty $body:block) => {
        extern $name fn $function $params -> $result $body
    };
    ($name:literal $visible:vis unsafe fn $function:ident $params:tt -> $result:ty $body:block) => {
        $visible unsafe extern $name fn $function $params -> $result $body
    };
}

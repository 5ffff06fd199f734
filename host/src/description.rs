//! What the host needs to know of a kernel besides its code.

use tensor_kernel_abi::{FailureKind, Piece};

/// The parts of a kernel that its code refers to by number.
pub struct Description<'a> {
    /// The kernel's name.
    pub name: &'a str,
    /// The places that may fail or print. The first is the kernel's own line.
    pub sites: &'a [Site<'a>],
    /// The Rust functions that it calls.
    pub externs: &'a [Extern<'a>],
    /// Takes each line that it prints.
    pub print: &'a (dyn Fn(&str) + Sync),
}

/// A place in a kernel's source.
pub struct Site<'a> {
    /// The file.
    pub file: &'a str,
    /// The line.
    pub line: u32,
    /// What a failure here means; `None` for a `print`.
    pub kind: Option<FailureKind>,
    /// What to say.
    pub message: &'a [Piece<&'a str>],
}

/// A Rust function that a kernel calls.
pub struct Extern<'a> {
    /// How many arguments it takes.
    pub arity: usize,
    /// From the bits of its arguments to those of its result.
    pub call: &'a (dyn Fn(&[u64]) -> u64 + Sync),
}

//! What the host needs to know of a kernel besides its code.

use tensor_kernel_abi::{DType, FailureKind, Piece};

use crate::Error;

/// The parts of a kernel that its code refers to by number.
pub struct Description<'a> {
    /// The kernel's name.
    pub name: &'a str,
    /// What it returns, with tuples flattened.
    pub results: &'a [Output<'a>],
    /// The places that may fail or print. The first is the kernel's own line.
    pub sites: &'a [Site<'a>],
    /// The Rust functions that it calls.
    pub externs: &'a [Extern<'a>],
    /// Takes each line that it prints.
    pub print: &'a (dyn Fn(&str) + Sync),
}

impl Description<'_> {
    /// An error at the kernel's own line.
    #[cold]
    pub fn error(&self, kind: FailureKind, message: String) -> Error {
        Error::new(self, 0, kind, message)
    }
}

/// One tensor or scalar of a kernel's result.
pub struct Output<'a> {
    /// What to call it in an error.
    pub name: &'a str,
    /// The type of its elements.
    pub dtype: DType,
    /// How many axes it has.
    pub rank: usize,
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

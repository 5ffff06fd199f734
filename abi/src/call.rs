//! How a kernel is called, and how it calls back.
//!
//! Every function here uses the convention of [`foreign!`].
//!
//! # Arguments
//!
//! The arguments are an array of 64-bit words. Each parameter takes, in order:
//!
//! | Parameter | Words |
//! |---|---|
//! | scalar | its bits, zero-extended; a mutable one is overwritten with its final value |
//! | tensor of rank R | the address of element `[0, 0, ..]`, R sizes, R signed strides in elements |
//! | list | the address of its items' words, laid end to end; the number of items |
//!
//! Each result follows, with the words that a parameter of its rank takes. The kernel fills in a
//! scalar. A tensor is the caller's array, or has address zero and is left to [`Host::result`].

use crate::foreign;

/// The version of this convention.
///
/// Published crates hold code that was compiled for earlier versions, and the runtime must go on
/// serving it. So a new version only appends: a service to a table, a field to a struct that the
/// runtime makes, a case to an enum. A struct that compiled code makes never changes; a longer one needs
/// a new service to take it.
pub const VERSION: u32 = 2;

/// The longest axis that a tensor may have. It keeps index arithmetic far from wrapping.
pub const MAX_SIZE: i64 = 1 << 48;

/// The alignment that the first byte of compiled code needs, wherever it is placed.
pub const CODE_ALIGNMENT: usize = 64;

/// The alignment of scratch memory, in bytes.
pub const SCRATCH_ALIGNMENT: usize = 64;

/// Zero for success. After anything else the context holds the reason.
pub type Status = u32;

/// A kernel.
pub type Entry = foreign!(unsafe fn(context: *mut Context, arguments: *mut u64) -> Status);

/// Runs chunks `first..end` of a parallel loop, in order, stopping at the first failure.
pub type Task =
    foreign!(unsafe fn(context: *mut Context, captures: *const u8, first: i64, end: i64) -> Status);

/// How many words describe a parameter of this rank that lies inside `lists` nested lists.
pub const fn parameter_words(rank: usize, lists: usize) -> usize {
    if lists > 0 { 2 } else { 1 + 2 * rank }
}

/// What one thread of one call knows. The runtime keeps its own state after these fields.
#[repr(C)]
pub struct Context {
    /// The runtime's services.
    pub host: *const Host,
    /// Scratch memory that compiled code may use without asking. No other thread touches it.
    pub slots: *mut Slot,
    /// How many `slots` there are; zero until the first call of [`Host::scratch`] is fine.
    pub slot_count: u64,
}

/// One reusable piece of scratch memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slot {
    /// The memory, aligned to [`SCRATCH_ALIGNMENT`].
    pub data: *mut u8,
    /// Its length in bytes.
    pub capacity: u64,
}

/// The runtime's services to compiled code.
#[repr(C)]
pub struct Host {
    /// Makes `slots[slot]` hold at least `bytes`, losing its contents and moving no other slot's
    /// memory. A request that overflowed arrives as `u64::MAX`. A failure is reported at `site`.
    pub scratch: foreign!(unsafe fn(*mut Context, slot: u64, bytes: u64, site: u64) -> Status),
    /// Called unless `tensor`, the words of result number `result`, describe an array of these
    /// `sizes`. Fills them in with a new array if their address is zero, and otherwise fails.
    pub result: foreign!(
        unsafe fn(*mut Context, result: u64, tensor: *mut u64, sizes: *const u64) -> Status
    ),
    /// Records that the check at `site` failed, with one word per value of its message.
    pub fail: foreign!(unsafe fn(*mut Context, site: u64, values: *const u64) -> Status),
    /// How many threads a loop of about this many instructions should be shared among: one inside a
    /// loop that already fills the pool, or if waking the others would take longer than the loop.
    pub threads: foreign!(unsafe fn(*mut Context, work: i64) -> i64),
    /// Runs chunks `0..chunks` of `task` on any threads. Each thread gets a context of its own; the
    /// calling thread may use this one, since a task's slots differ from its caller's. If several
    /// chunks fail, the earliest is reported.
    pub parallel:
        foreign!(unsafe fn(*mut Context, task: Task, captures: *const u8, chunks: i64) -> Status),
    /// Prints the message of `site`; its values are laid out as arguments are.
    pub print: foreign!(unsafe fn(*mut Context, site: u64, values: *const u64) -> Status),
    /// Calls the kernel's `extern` number `function` with one word per argument, and leaves any
    /// result in the first word. There is always room for one.
    pub call_extern: foreign!(unsafe fn(*mut Context, function: u64, words: *mut u64) -> Status),
    /// Computes an operation that the instruction set lacks, on the bits of its operands.
    pub arithmetic: foreign!(fn(operation: Arithmetic, a: u64, b: u64, c: u64) -> u64),
}

/// An operation for [`Host::arithmetic`], with the meaning of the Rust method of that name.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    RemF32,
    RemF64,
    MulAddF32,
    MulAddF64,
    F16ToF32,
    F16FromF32,
}

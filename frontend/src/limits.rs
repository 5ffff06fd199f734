//! The limits of the language. Past each, a program gets a quick error.

/// Brackets, blocks and prefix or postfix operators inside one another.
pub const NESTING: usize = 128;
/// Axes of a tensor.
pub const RANK: usize = 16;
/// Calls inside one another.
pub const CALL_DEPTH: usize = 64;
/// Elements of a tensor literal.
pub const LITERAL_ELEMENTS: usize = 65_536;
/// Operations of a kernel once every call is inlined.
pub const OPERATIONS: usize = 1_000_000;
/// Bytes of a source file.
pub const FILE_BYTES: u64 = 16 << 20;

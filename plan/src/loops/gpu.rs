//! What Loops has for GPUs.

use super::{Binary, DType, Function};

/// How many threads exchange values without going through memory.
pub const WARP: i64 = 32;

/// The part of a program that runs on a GPU.
#[derive(Clone, Debug)]
pub struct Module {
    pub functions: Vec<GpuFunction>,
    /// The table of the program in which the host expects the compiled functions.
    pub table: usize,
}

/// What one thread of a launch runs. Its parameters are the addresses of an `abi::LaunchHeader` and of
/// its captures. The status that it yields means nothing.
#[derive(Clone, Debug)]
pub struct GpuFunction {
    pub function: Function,
    /// How many words it captures.
    pub captures: usize,
    pub limits: Limits,
}

/// What bounds the registers that a thread may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most threads in a block.
    pub threads: i64,
    /// How many such blocks should fit on one processor, unless that is left to the assembler.
    pub blocks: Option<i64>,
}

/// An instruction of a GPU function. Threads that have returned take no part in any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuOp {
    /// The `i64` number of this thread in its block.
    Thread,
    /// The `i64` number of this block in its launch.
    Block,
    /// The address of this many bytes that the block shares, aligned to 16.
    Shared(usize),
    /// Waits for the whole block, whose writes so far then become visible to it.
    Barrier,
    /// Takes a `u32`, and the `u32` number of a thread in the warp, of which five bits count. Gives what
    /// that thread passed. The whole warp runs it together.
    Exchange,
    /// Takes an address, and gives what another thread may just have written there.
    Peek,
    /// Takes an address and a scalar, combines the scalar into memory at once, and gives what was there.
    /// A float may only be added, and an `f32` sum flushes subnormals.
    Atomic(Binary),
    /// As `Atomic`, but the integer replaces what was there.
    Swap,
    /// Takes an address and two integers. As `Swap` with the second, if memory holds the first.
    CompareSwap,
    /// A warp loads four 8 by 8 matrices of 16-bit elements from shared memory. Thread `8 * m + r` passes
    /// the address of row `r` of matrix `m`, aligned to 16. Thread `4 * r + c` gets a `u32` of each matrix,
    /// with elements `2 * c` and `2 * c + 1` of its row `r`, or if `is_turned` of its column `r`.
    LoadMatrices { is_turned: bool },
    /// A warp adds the product of 16 by 16 and 16 by 8 matrices of this type to `f32` sums. Each thread
    /// passes 4 `u32`s of the first, 2 of the second and 4 sums, laid out as for PTX's `mma.m16n8k16`.
    MultiplyAdd(DType),
}

//! What Loops has for GPUs.

use std::collections::BTreeMap;

use tensor_kernel_abi::SLAB_WIDTH;

use super::{Binary, DType, Function};

/// How many threads exchange values without going through memory.
pub const WARP: i64 = 32;
/// How many threads work Hopper's tensor cores together.
pub const GROUP: i64 = 128;
/// How many rows of a product such a group takes at once.
pub const GROUP_ROWS: i64 = 64;
/// How many 16-bit terms the tensor cores take at once.
pub const CORE_DEPTH: i64 = 16;

/// How many terms [`GpuOp::MultiplyAdd`] takes of this type.
pub fn core_depth(dtype: DType) -> i64 {
    if dtype == DType::F64 { 4 } else { CORE_DEPTH }
}

/// The GPUs that a function runs on. Each has a module of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    /// `sm_80` and all later ones.
    Portable,
    /// `sm_90a`.
    Hopper,
}

/// The part of a program that runs on a GPU.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub functions: Vec<GpuFunction>,
    /// The table of the program in which the host expects each generation's compiled functions.
    pub tables: BTreeMap<Generation, usize>,
}

/// What one thread of a launch runs. Its parameters are the addresses of an `abi::LaunchHeader` and of
/// its captures, and on Hopper of its tensor maps. The status that it yields means nothing.
#[derive(Clone, Debug)]
pub struct GpuFunction {
    pub function: Function,
    /// How many words it captures.
    pub captures: usize,
    pub limits: Limits,
    pub generation: Generation,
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
    /// Takes a `bool`, and gives whether the whole warp, which runs it together, passed `true`.
    AllOfWarp,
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
    LoadMatrices {
        is_turned: bool,
    },
    /// A warp adds the product of 16 by 16 and 16 by 8 matrices of this type to `f32` sums. Each thread
    /// passes 4 `u32`s of the first, 2 of the second and 4 sums, laid out as for PTX's `mma.m16n8k16`.
    /// On Hopper the type may be `f64`, as for `mma.m16n8k4`: then it passes 2, 1 and 4 of those.
    MultiplyAdd(DType),
    /// `Min` or `Max` of two `f32`s or vectors, where negative zero is the lesser.
    Extreme(Binary),
    /// Two to the power of an `f32`, to within 2 ULP, or zero in place of a subnormal.
    RoughExp2,
    /// One over a normal `f32`, or over its square root, to within 2 ULP.
    RoughReciprocal,
    RoughRsqrt,
    /// Rounds two `f32`s to this 16-bit type, and gives a `u32` with the first in its low half.
    Pack(DType),
    Hopper(HopperOp),
}

/// An instruction that only Hopper has. Each *place* is a `u32` number of [`PLACE_BYTES`] into the room,
/// which is the shared memory that the launch asks for.
///
/// A *signal* takes one place, and goes through phases. Each ends once enough threads have arrived, and
/// all the bytes that they promised have been copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HopperOp {
    /// The address of the room.
    Room,
    /// Makes a signal at a place, for this many arrivals. A barrier must follow before it is used.
    NewSignal(i64),
    /// Arrives at a signal, promising this many bytes. It vouches for what its whole warp has awaited.
    Arrive(i64),
    /// Takes a signal and the `u32` number of its current or last phase, and waits for that to end.
    AwaitSignal,
    /// Starts to copy a slab. Takes its place, a signal, the address of a tensor map, and three `u32`s
    /// as `abi::Matrix` says.
    CopySlab,
    /// A group starts on a product. Each thread passes the rows' place or its `u32`s of them, the columns'
    /// place, and unless they start from zero the `f32` sums. A warp has 16 rows, laid out as for
    /// [`GpuOp::MultiplyAdd`]. The sums that it gives may only be passed to another product, or awaited.
    StartProduct(GroupProduct),
    /// Waits until at most this many of the group's products are unfinished, and gives its operands.
    AwaitProducts(usize),
}

/// The unit in which a [`HopperOp`] counts places.
pub const PLACE_BYTES: i64 = 16;
/// The size of one line of a slab.
pub const LINE_BYTES: i64 = 2 * SLAB_WIDTH as i64;

/// A product of [`GROUP_ROWS`] rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupProduct {
    pub dtype: DType,
    /// How the rows lie in the room, unless they are in registers.
    pub rows: Option<Tiling>,
    pub columns: Tiling,
    pub starts_from_zero: bool,
}

/// How some terms of some rows or columns, its *slots*, lie in the room: as slabs, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub slots: i64,
    pub terms: i64,
    /// Whether a line is one slot's terms, rather than one term's slots.
    pub runs_along_terms: bool,
}

impl Tiling {
    /// Of something of a slot and something of a term: that of the line, then that along it.
    pub fn by_lines<T>(self, slot: T, term: T) -> [T; 2] {
        if self.runs_along_terms { [slot, term] } else { [term, slot] }
    }

    /// How many lines a slab has.
    pub fn lines(self) -> i64 {
        self.by_lines(self.slots, self.terms)[0]
    }

    /// Its size, at two bytes to an element.
    pub fn bytes(self) -> i64 {
        2 * self.slots * self.terms
    }

    /// How many bytes precede an element, but for the shuffle within each line that both the copy and
    /// the tensor cores make.
    pub fn offset(self, slot: i64, term: i64) -> i64 {
        let ([line, along], width) = (self.by_lines(slot, term), SLAB_WIDTH as i64);
        (along / width * self.lines() + line) * LINE_BYTES + 2 * (along % width)
    }
}

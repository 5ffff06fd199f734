//! Loops: plain functions over scalars, vectors and addresses, with every decision made.

mod code;
pub mod gpu;
mod outline;

use std::sync::Arc;

pub(crate) use code::{Code, Operand};

pub use tensor_kernel_kir::{Binary, Compare, DType, Scalar, Unary};

/// A whole kernel. Function 0 is its `abi::Entry`.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub functions: Vec<Function>,
    /// Read-only data, aligned to 64 bytes.
    pub tables: Vec<Arc<[u8]>>,
    /// What `functions` launch on a GPU, if anything.
    pub gpu: Option<gpu::Module>,
}

/// A function in the C convention. Its first parameter is the address of an `abi::Context`, and its
/// body yields a `u32` status.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub body: Block,
    /// The type of each variable, by number.
    pub types: Vec<Type>,
}

/// A variable of one function, defined once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

/// What a variable holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Address,
    /// A scalar if there is one lane, and otherwise a vector, which may span several registers.
    /// `bool`s are single bits, and are never loaded or stored.
    Data {
        dtype: DType,
        lanes: usize,
    },
}

/// Instructions that run in order, then yield `results`.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub params: Vec<Var>,
    pub body: Vec<Inst>,
    pub results: Vec<Var>,
}

/// An instruction and the variables that it defines.
#[derive(Clone, Debug)]
pub struct Inst {
    pub results: Vec<Var>,
    pub op: Op,
}

/// An instruction.
#[derive(Clone, Debug)]
pub enum Op {
    Pure(Pure),
    /// A value of the result's type, from memory aligned to one element. Lanes that `mask` turns
    /// off are not touched, and hold zero.
    Load {
        address: Var,
        mask: Option<Var>,
    },
    /// Lanes that `mask` turns off are not touched. A scalar has no mask.
    Store {
        address: Var,
        value: Var,
        mask: Option<Var>,
    },
    /// A `Store` that goes past the caches, to an address that is a multiple of the vector's size.
    /// Other threads may not see it until a `Fence`. Both are for x86-64 alone.
    Stream {
        address: Var,
        value: Var,
    },
    Fence,
    /// `Load` with lane `n` at `offsets[n]` elements from `base`; offsets are `i32` or `i64`.
    Gather {
        base: Var,
        offsets: Var,
        mask: Option<Var>,
    },
    /// The `Store` to match `Gather`. Where lanes collide, the highest wins.
    Scatter {
        base: Var,
        offsets: Var,
        value: Var,
        mask: Option<Var>,
    },
    /// Asks for the cache line at any address, valid or not.
    Prefetch(Var),
    /// The address of this many bytes in the function's frame, aligned to 64 if there are that many
    /// and otherwise to 8. Each time it runs it gives the same memory.
    Stack(usize),
    /// What one of the blocks yields. `rare` says that `then` seldom runs.
    If {
        condition: Var,
        then: Block,
        otherwise: Block,
        rare: bool,
    },
    /// While an `i64` counter from `start` is below `end`, runs `body` on the counter and the carried
    /// values, which it yields anew, and adds the positive `step`, which never wraps.
    For {
        start: Var,
        end: Var,
        step: Var,
        initial: Vec<Var>,
        body: Block,
    },
    /// Runs `body` on the carried values. It yields them anew, then a `bool`: whether to run again.
    DoWhile {
        initial: Vec<Var>,
        body: Block,
    },
    /// If `condition` is true, which is rare, runs `exit` and returns the status that it yields.
    ReturnIf {
        condition: Var,
        exit: Block,
    },
    /// Calls a function of this program, giving its status.
    Call {
        function: usize,
        arguments: Vec<Var>,
    },
    /// Calls the C function at `address`, giving one value.
    CallAddress {
        address: Var,
        arguments: Vec<Var>,
    },
    /// An instruction of a GPU, and its operands.
    Gpu(gpu::GpuOp, Vec<Var>),
}

/// An instruction that cannot fail and touches no memory. Those that KIR has too mean what they
/// mean there, lane by lane; their operands have equal numbers of lanes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pure {
    /// One scalar per lane.
    Const(Vec<Scalar>),
    /// Some value of this type, which is never used to decide anything.
    Undefined(Type),
    Unary(Unary, Var),
    /// Never `ContractedAdd`, `ContractedSub`, `DotBytes` or `DotHalves`.
    Binary(Binary, Var, Var),
    Compare(Compare, Var, Var),
    Fma(Var, Var, Var),
    /// `DotBytes` or `DotHalves` of two vectors of four lanes or more, added to a third.
    Dot(Binary, Var, Var, Var),
    /// The condition may be a scalar where the sides are vectors or addresses.
    Select(Var, Var, Var),
    Cast(DType, Var),
    /// The same bits as another data type of the same total width.
    Bitcast(Type, Var),
    /// A scalar in each of this many lanes.
    Splat(Var, usize),
    /// Two or more chosen lanes of two vectors of one type, numbered through both.
    Shuffle(Var, Var, Vec<usize>),
    /// A vector, and the `i64` number of the lane to take.
    Extract(Var, Var),
    /// A vector, the `i64` number of a lane, and the scalar to put there.
    Insert(Var, Var, Var),
    /// Whether any lane of a vector of `bool`s is true.
    Any(Var),
    /// An address plus an `i64` number of elements of this many bytes. It may point anywhere.
    Offset(Var, Var, usize),
    /// An address that is known to be a multiple of this many bytes.
    Aligned(Var, usize),
    /// An address as a `u64`.
    AddressBits(Var),
    TableAddress(usize),
    FunctionAddress(usize),
}

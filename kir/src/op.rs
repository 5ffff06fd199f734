//! The operations and what they mean.

use std::sync::Arc;

use crate::{Binary, Compare, DType, FailureKind, Index, Piece, Scalar, Unary};

/// A scalar or a tensor, defined once. It is visible after its definition, in that region and in
/// those nested in it. A value is numbered after every value that its definition mentions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

/// An element type and a shape, which is empty for a scalar. Sizes lie in `0..=MAX_SIZE`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<Index>,
}

impl Type {
    /// The type with no axes.
    pub fn scalar(dtype: DType) -> Type {
        Type { dtype, shape: Vec::new() }
    }

    /// How many axes it has.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Whether it has no axes.
    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }
}

/// A whole kernel.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    /// A struct parameter is spread into one of these per field.
    pub params: Vec<Param>,
    /// It has no parameters. It yields the results, then the final value of each mutable parameter.
    pub body: Region,
    /// The type of each value, by number.
    pub types: Vec<Type>,
    /// Site 0 is the kernel's own line, where a failed allocation is reported.
    pub sites: Vec<Site>,
    /// The Rust functions that [`Op::Extern`] calls.
    pub externs: Vec<String>,
    /// The `Build`s that only read all of one tensor in row-major order, and so can share its memory.
    pub reshapes: Vec<Value>,
}

impl Kernel {
    /// The type of one of its values.
    pub fn ty(&self, value: Value) -> &Type {
        &self.types[value.0 as usize]
    }

    /// Whether it has integers of under 32 bits and a sum, and so may have a use for [`Binary::DotBytes`]
    /// and [`Binary::DotHalves`].
    pub fn may_sum_narrow_products(&self) -> bool {
        self.types.iter().any(|ty| ty.dtype.is_integer() && ty.dtype.bytes() < 4)
            && self.types.iter().any(|ty| ty.dtype == DType::I32)
            && self.body.any(&mut |op| matches!(op, Op::Reduce { .. } | Op::Loop(_)))
    }

    /// The values that the kernel returns.
    pub fn results(&self) -> &[Value] {
        let mutable = self.params.iter().filter(|param| param.mutable).count();
        &self.body.results[..self.body.results.len() - mutable]
    }

    /// Why the kernel cannot run on a GPU, if it cannot.
    pub fn why_cpu_only(&self) -> Option<&'static str> {
        if self.body.any(&mut |op| matches!(op, Op::Extern { .. })) {
            return Some("it calls an `extern` function, so it runs only on the CPU");
        }
        let prints = self.body.any(&mut |op| matches!(op, Op::Print { .. }));
        prints.then_some("it calls `print`, so it runs only on the CPU")
    }

    /// The number and final value of each mutable parameter.
    pub fn written(&self) -> impl Iterator<Item = (usize, Value)> {
        let mutable = (0..self.params.len()).filter(|&number| self.params[number].mutable);
        mutable.zip(self.body.results[self.results().len()..].iter().copied())
    }
}

/// A scalar or tensor that the caller passes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    /// As the user would write it: `x`, `layer.w`.
    pub name: String,
    pub dtype: DType,
    pub rank: usize,
    /// How many lists of structs it lies inside. Such a parameter is never mutable.
    pub lists: usize,
    pub mutable: bool,
}

/// A position in [`Kernel::sites`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(pub u32);

/// A place in the source that may fail or print.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub file: String,
    pub line: u32,
    /// `None` for a `print`.
    pub kind: Option<FailureKind>,
    pub message: Vec<Piece<String>>,
}

/// Instructions that run in order, then yield `results`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    pub params: Vec<Value>,
    pub body: Vec<Inst>,
    pub results: Vec<Value>,
}

/// An operation and the values that it defines.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub results: Vec<Value>,
    pub op: Op,
    /// The source line, or 0. It only labels the printed plan, and marks accesses for diagnostics.
    pub line: u32,
}

/// A region that runs once for each point of a box, in row-major order. Its parameters are the
/// point: one `i64` in `0..extent` per extent. Extents are sizes, and do not depend on the point.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nest {
    pub extents: Vec<Index>,
    pub region: Region,
}

/// An operation. Those from `Const` to `Bitcast` take and give scalars, and cannot fail.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(Scalar),
    /// An `i64`.
    Index(Index),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    Compare(Compare, Value, Value),
    /// `a * b + c`, rounded once.
    Fma(Value, Value, Value),
    /// A condition, the value if true, the value if false.
    Select(Value, Value, Value),
    /// Rust's `as`. A 16-bit float converts only to and from `f32`.
    Cast(DType, Value),
    /// The same bits as another type of the same width.
    Bitcast(DType, Value),

    /// An `i64` in `0..=MAX_SIZE`. `items` picks an item from each enclosing list, and must be in
    /// range. With fewer items than lists this is the length of the next list, and otherwise the
    /// size of `axis`.
    ArgumentSize {
        param: usize,
        items: Vec<Index>,
        axis: usize,
    },
    /// A parameter's value on entry. Earlier checks must have shown that it has the result's shape.
    Argument {
        param: usize,
        items: Vec<Index>,
    },

    /// A constant tensor, in row-major order.
    Table(Arc<[Scalar]>),
    /// A tensor of literal shape from its scalars, in row-major order.
    Literal(Vec<Value>),
    /// One tensor for each value that the region yields. A yielded tensor stacks: its shape, which
    /// does not depend on the point, follows the extents.
    Build(Nest),
    /// One element. The indices must be in range.
    Read {
        tensor: Value,
        indices: Vec<Index>,
    },
    /// Folds the scalars that the region yields.
    Reduce {
        nest: Nest,
        combiner: Combiner,
    },
    /// Tensors whose shape is the extents: each element folds the scalars yielded along `axis`, up
    /// to and including its own.
    Scan {
        nest: Nest,
        axis: usize,
        combiner: Combiner,
    },
    /// `target` with some elements replaced.
    Update(Update),

    /// What one of the regions yields. Both yield the same types.
    If {
        condition: Value,
        then: Region,
        otherwise: Region,
    },
    /// The carried values after the last iteration.
    Loop(Loop),

    /// Fails at `site` unless `condition` holds, or one of `unless_empty` is zero or less. `shown`
    /// has the bits of each value in the site's message.
    Check {
        condition: Condition,
        unless_empty: Vec<Index>,
        site: SiteId,
        shown: Vec<Index>,
    },
    /// Calls a Rust function on scalars, giving one scalar or none.
    Extern {
        function: usize,
        arguments: Vec<Value>,
    },
    /// Prints the message of `site` with these scalars and tensors.
    Print {
        site: SiteId,
        values: Vec<Value>,
    },
}

/// How terms fold. All but `Custom` may be regrouped and reordered. Terms are never 16-bit floats.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Combiner {
    /// One term, by `Add`, `Mul`, `Min`, `Max`, `And`, `Or` or `Xor`, from its identity.
    Operator(Binary),
    /// Terms of one type, each folded as by its own `Operator`; for `Reduce` only. Either all are
    /// float sums or none is.
    Each(Vec<Binary>),
    /// One term over one extent, which is not zero; for `Reduce` only. It gives the `i64` position
    /// of the first `Min` or `Max` term, where NaN counts as the extreme, and then that term.
    Position(Binary),
    /// An associative function of the earlier scalars, then the later ones.
    Custom { identity: Vec<Value>, function: Region },
}

impl Combiner {
    /// The operator of each term, if that is how they fold.
    pub fn operators(&self) -> Option<&[Binary]> {
        match self {
            Combiner::Operator(op) => Some(std::slice::from_ref(op)),
            Combiner::Each(ops) => Some(ops),
            Combiner::Position(_) | Combiner::Custom { .. } => None,
        }
    }
}

/// Writes one element for each point of a nest, which has no extents for a single element. The
/// region sees `target` as it was before any write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Update {
    pub target: Value,
    /// It yields an `i64` for each axis of the target, which must be in range, then the element.
    pub nest: Nest,
    /// If present, what is written is this operator on the element so far and the yielded one.
    pub combine: Option<Binary>,
    /// No two points write the same place. Otherwise they write in order.
    pub distinct: bool,
}

/// A sequential loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    /// The most iterations that run, none if it is negative; it does not wrap.
    pub extent: Option<Index>,
    /// The carried values before the first iteration. Each keeps its type throughout.
    pub initial: Vec<Value>,
    /// It takes an `i64` counter from zero, then the carried values. It yields their next values,
    /// then, if `exits`, a `bool` that ends the loop when true.
    pub region: Region,
    pub exits: bool,
    /// `#[parallel]`: the dependence test passed, and accumulations may be regrouped. Checks in the
    /// region see to it that no index wraps into range.
    pub parallel: bool,
}

/// What a check demands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    /// A `bool` is true.
    True(Value),
    /// `0 <= index < length`, where `length` is a size, or one more.
    InRange { index: Index, length: Index },
    /// Two sizes are equal.
    Equal(Index, Index),
    /// This lies in `0..=MAX_SIZE`, and nothing wrapped on the way: the magnitudes of its terms add
    /// up to less than 2^62.
    Size(Index),
    /// The value is an `i64`'s: the magnitudes of its terms add up to less than 2^63.
    Exact(Index),
}

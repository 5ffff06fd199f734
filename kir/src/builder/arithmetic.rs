//! Scalar operations. Arithmetic on `i64` becomes an [`Index`] where it can, and arithmetic on
//! 16-bit floats goes by way of `f32`.

use super::Builder;
use crate::{Binary, Compare, DType, Index, IndexOp, Op, Scalar, Type, Unary, Value, scalar};

/// An index heavier than this stays an opaque value, so that polynomials cannot explode.
const HEAVIEST_INDEX: usize = 48;

impl Builder {
    /// See [`Op::Const`].
    pub fn constant(&mut self, value: Scalar) -> Value {
        self.scalar_op(Op::Const(value), value.dtype())
    }

    /// The value, if it is a constant.
    pub fn as_constant(&self, value: Value) -> Option<Scalar> {
        match self.definition(value) {
            Some(Op::Const(constant)) => Some(*constant),
            _ => None,
        }
    }

    /// An index as an `i64` value.
    pub fn index(&mut self, index: &Index) -> Value {
        match (index.as_constant(), index.as_value()) {
            (Some(constant), _) => self.constant(constant.into()),
            (_, Some(value)) => value,
            _ => self.scalar_op(Op::Index(index.clone()), DType::I64),
        }
    }

    /// An `i64` value as an index.
    pub fn index_of(&self, value: Value) -> Index {
        match self.definition(value) {
            Some(Op::Const(constant)) => (constant.bits() as i64).into(),
            Some(Op::Index(index)) if index.weight() <= HEAVIEST_INDEX => index.clone(),
            _ => value.into(),
        }
    }

    /// `op x`, simplified.
    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        let dtype = self.dtype(x);
        if dtype.is_half() {
            return self.in_f32([x], |builder, [x]| builder.unary(op, x));
        }
        match (op, self.definition(x)) {
            (_, Some(&Op::Const(x))) => self.constant(op.apply(x)),
            (Unary::Neg, _) if dtype == DType::I64 => self.index(&-&self.index_of(x)),
            (Unary::Neg | Unary::Not, Some(&Op::Unary(inner, x))) if inner == op => x,
            _ => self.scalar_op(Op::Unary(op, x), dtype),
        }
    }

    /// `a op b`, simplified.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let dtype = self.dtype(a);
        if dtype.is_half() {
            return self.in_f32([a, b], |builder, [a, b]| builder.binary(op, a, b));
        }
        let known = |x: Value| self.as_constant(x).or_else(|| self.truth(x).map(Scalar::from));
        let (left, right) = (known(a), known(b));
        if let (Some(a), Some(b)) = (left, right) {
            return self.constant(op.apply(a, b));
        }
        if let Some(index) = self.binary_as_index(op, a, b) {
            return self.index(&index);
        }
        // A float keeps its zero's sign only if the zero that is added is negative.
        let neutral = match op {
            Binary::Add | Binary::ContractedAdd => Some(Scalar::from_float(dtype, -0.0)),
            Binary::Mul | Binary::And | Binary::Or | Binary::Xor => op.identity(dtype),
            _ => None,
        };
        let absorbing = match op {
            Binary::And | Binary::Or => neutral.map(|neutral| Unary::Not.apply(neutral)),
            _ => None,
        };
        for (constant, other) in [(left, b), (right, a)] {
            match constant {
                Some(_) if constant == neutral => return other,
                Some(absorbed) if constant == absorbing => return self.constant(absorbed),
                _ => {}
            }
        }
        self.scalar_op(Op::Binary(op, a, b), dtype)
    }

    fn binary_as_index(&self, op: Binary, a: Value, b: Value) -> Option<Index> {
        if self.dtype(a) != DType::I64 {
            return None;
        }
        let (a, b, facts) = (self.index_of(a), self.index_of(b), &self.facts);
        let op = match op {
            Binary::Add => return Some(a + b),
            Binary::Sub => return Some(a - b),
            Binary::Mul => return (a.weight() * b.weight() <= HEAVIEST_INDEX).then(|| a * b),
            Binary::Div => IndexOp::Div,
            Binary::Rem => IndexOp::Rem,
            Binary::Min => IndexOp::Min,
            Binary::Max => IndexOp::Max,
            Binary::Shl | Binary::Shr | Binary::And => return self.bits_as_index(op, a, &b),
            _ => return None,
        };
        let in_domain = matches!(op, IndexOp::Min | IndexOp::Max)
            || (facts.is_non_negative(&a) && facts.is_at_most(&1.into(), &b));
        (in_domain && facts.is_exact(&a) && facts.is_exact(&b)).then(|| facts.operation(op, a, b))
    }

    /// A shift or a mask of something like a counter, as arithmetic by a power of two.
    fn bits_as_index(&self, op: Binary, a: Index, b: &Index) -> Option<Index> {
        let constant = b.as_constant().filter(|constant| (0..1 << 16).contains(constant))?;
        let power = match op {
            Binary::And => Some(constant + 1).filter(|power| power.count_ones() == 1)?,
            _ => 1 << Some(constant).filter(|&count| count <= 16)?,
        };
        let is_data = a.any_value(&mut |value| {
            !matches!(self.definition(value), None | Some(Op::ArgumentSize { .. }))
        });
        (!is_data && self.facts.is_non_negative(&a) && self.facts.is_small(&a)).then(|| match op {
            Binary::Shl => a * power,
            Binary::Shr => self.facts.operation(IndexOp::Div, a, power.into()),
            _ => self.facts.operation(IndexOp::Rem, a, power.into()),
        })
    }

    /// `a op b`, which is a constant if the facts settle it.
    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        if self.dtype(a).is_half() {
            let [a, b] = [a, b].map(|x| self.cast(x, DType::F32));
            return self.compare(op, a, b);
        }
        let known = match (self.as_constant(a), self.as_constant(b)) {
            (Some(a), Some(b)) => Some(op.apply(a, b)),
            _ if self.dtype(a) == DType::I64 => {
                self.decide(op, &self.index_of(a), &self.index_of(b))
            }
            _ => None,
        };
        match known {
            Some(truth) => self.constant(truth.into()),
            None => self.scalar_op(Op::Compare(op, a, b), DType::Bool),
        }
    }

    /// The outcome of comparing two `i64`s, if the facts settle it.
    fn decide(&self, op: Compare, a: &Index, b: &Index) -> Option<bool> {
        let holds = |op: Compare| {
            op.bounds(a, b).iter().all(|(low, high)| self.facts.is_at_most(low, high))
        };
        let holds = |op| match op {
            Compare::Ne => holds(Compare::Lt) || holds(Compare::Gt),
            op => holds(op),
        };
        let outcome = if holds(op) { true } else { holds(op.opposite()).then_some(false)? };
        (self.facts.is_exact(a) && self.facts.is_exact(b)).then_some(outcome)
    }

    /// `a * b + c`, rounded once. 16-bit floats are rounded by way of `f64`.
    pub fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        let dtype = self.dtype(a);
        if dtype.is_half() {
            let [a, b, c] = [a, b, c].map(|x| self.cast(x, DType::F64));
            let wide = self.fma(a, b, c);
            return self.cast(wide, dtype);
        }
        match [a, b, c].map(|x| self.as_constant(x)) {
            [Some(a), Some(b), Some(c)] => self.constant(scalar::fma(a, b, c)),
            _ => self.scalar_op(Op::Fma(a, b, c), dtype),
        }
    }

    /// See [`Op::Select`].
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        let dtype = self.dtype(then);
        match (self.truth(condition), self.truth(then), self.truth(otherwise)) {
            (Some(true), ..) => then,
            (Some(false), ..) => otherwise,
            _ if then == otherwise => then,
            (_, _, Some(false)) if dtype == DType::Bool => {
                self.binary(Binary::And, condition, then)
            }
            (_, Some(true), _) if dtype == DType::Bool => {
                self.binary(Binary::Or, condition, otherwise)
            }
            _ => self.scalar_op(Op::Select(condition, then, otherwise), dtype),
        }
    }

    /// `x as dtype`, between any two types.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Value {
        let from = self.dtype(x);
        if from == dtype {
            return x;
        }
        if let Some(constant) = self.as_constant(x) {
            return self.constant(scalar::cast(constant, dtype));
        }
        if dtype == DType::Bool {
            let zero = self.constant(Scalar::from_int(from, 0));
            return self.compare(Compare::Ne, x, zero);
        }
        if (from.is_half() || dtype.is_half()) && from != DType::F32 && dtype != DType::F32 {
            let single =
                if from.bytes() > 2 { self.round_to_odd(x) } else { self.cast(x, DType::F32) };
            return self.cast(single, dtype);
        }
        // Between integers, widening or reinterpreting first changes nothing that this cast keeps.
        if let Some(&Op::Cast(_, source)) = self.definition(x)
            && [self.dtype(source), from, dtype].iter().all(|dtype| dtype.is_integer())
            && from.bits() >= dtype.bits()
        {
            return self.cast(source, dtype);
        }
        let result = self.scalar_op(Op::Cast(dtype, x), dtype);
        self.assume_range(result, x);
        result
    }

    /// If `wide` is an `i64` that was cast from a narrower integer, relies on the range of that.
    pub(crate) fn assume_range(&mut self, wide: Value, narrow: Value) {
        let from = self.dtype(narrow);
        if self.dtype(wide) == DType::I64 && !from.is_float() && from.bits() < 64 {
            let [lowest, highest] = [Scalar::lowest(from), Scalar::highest(from)]
                .map(|bound| Index::from(bound.to_int() as i64));
            self.facts.assume_at_most(&lowest, &wide.into());
            self.facts.assume_at_most(&wide.into(), &highest);
        }
    }

    /// Narrows to `f32` so that rounding again, to a 16-bit float, is the same as rounding once.
    fn round_to_odd(&mut self, x: Value) -> Value {
        let wide = self.cast(x, DType::F64);
        let nearest = self.cast(wide, DType::F32);
        let rounded = self.cast(nearest, DType::F64);
        let [wanted, got] = [wide, rounded].map(|x| self.unary(Unary::Abs, x));
        let [overshot, undershot] = [Compare::Gt, Compare::Lt].map(|op| {
            let missed = self.compare(op, got, wanted);
            self.cast(missed, DType::U32)
        });
        let bits = self.bitcast(nearest, DType::U32);
        let truncated = self.binary(Binary::Sub, bits, overshot);
        let inexact = self.binary(Binary::Or, overshot, undershot);
        let odd = self.binary(Binary::Or, truncated, inexact);
        self.bitcast(odd, DType::F32)
    }

    /// The same bits as another type of the same width.
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Value {
        match self.definition(x) {
            _ if self.dtype(x) == dtype => x,
            Some(&Op::Const(x)) => self.constant(Scalar::from_bits(dtype, x.bits())),
            Some(&Op::Bitcast(_, source)) => self.bitcast(source, dtype),
            _ => self.scalar_op(Op::Bitcast(dtype, x), dtype),
        }
    }

    fn in_f32<const N: usize>(
        &mut self,
        operands: [Value; N],
        compute: impl FnOnce(&mut Builder, [Value; N]) -> Value,
    ) -> Value {
        let dtype = self.dtype(operands[0]);
        let wide = operands.map(|x| self.cast(x, DType::F32));
        let result = compute(self, wide);
        self.cast(result, dtype)
    }

    fn scalar_op(&mut self, op: Op, dtype: DType) -> Value {
        self.shared(op, Type::scalar(dtype))
    }
}

//! Arithmetic on sizes and integer literals, which is exact.

use super::value::{Amount, Size};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::source::Span;
use tensor_kernel_kir::{
    self as kir, Binary, Compare, Condition, DType, FailureKind, Index, IndexOp, Op,
};

/// Past this many atoms a size is left to run time, so that polynomials cannot explode.
pub(super) const HEAVIEST_SIZE: usize = 256;

fn fold(op: Binary, a: i128, b: i128) -> Option<i128> {
    match op {
        Binary::Add => a.checked_add(b),
        Binary::Sub => a.checked_sub(b),
        Binary::Mul => a.checked_mul(b),
        Binary::Div => a.checked_div(b),
        Binary::Rem => a.checked_rem(b),
        Binary::Min => Some(a.min(b)),
        Binary::Max => Some(a.max(b)),
        Binary::And => Some(a & b),
        Binary::Or => Some(a | b),
        Binary::Xor => Some(a ^ b),
        Binary::Shl => a.checked_mul(2_i128.checked_pow(b.try_into().ok()?)?),
        _ => a.checked_shr(b.try_into().ok()?),
    }
}

const INDEX_OPERATIONS: [(Binary, IndexOp); 4] = [
    (Binary::Div, IndexOp::Div),
    (Binary::Rem, IndexOp::Rem),
    (Binary::Min, IndexOp::Min),
    (Binary::Max, IndexOp::Max),
];

/// `a op b` with nothing checked or emitted, unless a coefficient could wrap or it is unwieldy.
pub(super) fn formula_operation(op: Binary, a: &Index, b: &Index) -> Option<Index> {
    let (bound, weight) = match op {
        Binary::Mul => (
            a.coefficient_bound().saturating_mul(b.coefficient_bound()),
            (a.weight() + 1) * (b.weight() + 1),
        ),
        _ => (a.coefficient_bound() + b.coefficient_bound(), a.weight() + b.weight()),
    };
    if bound > i64::MAX as u128 || weight > HEAVIEST_SIZE {
        return None;
    }
    Some(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        _ => Index::operation(
            INDEX_OPERATIONS.iter().find(|pair| pair.0 == op)?.1,
            a.clone(),
            b.clone(),
        ),
    })
}

impl<'a> Checker<'a> {
    pub fn amount_index(&mut self, amount: &Amount, span: Span) -> Checked<Index> {
        match amount {
            Amount::Symbolic(index) => Ok(index.clone()),
            Amount::Literal(literal) => match i64::try_from(*literal) {
                Ok(constant) => Ok(constant.into()),
                Err(_) => {
                    self.error(span, format!("{literal} is too large for a size or an index"))
                }
            },
        }
    }

    /// `size` as an `i64`, whose divisions truncate.
    pub fn size_value(&mut self, size: &Size, span: Span) -> Checked<Index> {
        let index = self.amount_index(&size.amount, span)?;
        let index = if size.deferred { self.truncating(&index) } else { index };
        self.require_no_wrap(&index);
        Ok(index)
    }

    pub fn require_no_wrap(&mut self, size: &Index) {
        let condition = Condition::Exact(size.clone());
        if !self.builder.proves(&condition) {
            let message = format!("the size `{}` overflows", self.size_text(size));
            self.require(condition, FailureKind::Shape, &message, &[]);
        }
    }

    fn truncating(&mut self, formula: &Index) -> Index {
        formula.map_atoms(&mut |atom| {
            let Some((op, a, b)) = atom.as_operation() else {
                return atom.clone().into();
            };
            let op = INDEX_OPERATIONS
                .iter()
                .find(|pair| pair.1 == op)
                .map_or(Binary::Div, |pair| pair.0);
            let (a, b) = (self.truncating(a), self.truncating(b));
            self.scalar_index_operation(op, &a, &b)
        })
    }

    /// `a op b` in exact arithmetic. Gives nothing if the result would depend on the type.
    pub fn size_operation(&mut self, op: Binary, a: &Size, b: &Size) -> Checked<Option<Size>> {
        let divides = matches!(op, Binary::Div | Binary::Rem);
        let mut negative_dividend = a.negative_dividend.or(b.negative_dividend);
        let is_huge = |size: &Size| match size.amount {
            Amount::Literal(literal) => i64::try_from(literal).is_err(),
            Amount::Symbolic(_) => false,
        };
        let (amount, deferred) = match (&a.amount, &b.amount) {
            (_, Amount::Literal(0)) if divides => {
                return self.fail_if_live(Diagnostic::error(self.span, "this divides by zero"));
            }
            (&Amount::Literal(left), &Amount::Literal(right)) => {
                // The count is masked to the width, which a literal does not have yet.
                if matches!(op, Binary::Shl | Binary::Shr) && !(0..32).contains(&right) {
                    return Ok(None);
                }
                let Some(result) = fold(op, left, right) else {
                    return self.overflow();
                };
                if divides && left < 0 {
                    negative_dividend = left.try_into().ok();
                }
                (Amount::Literal(result), false)
            }
            _ if matches!(
                op,
                Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr
            ) || is_huge(a)
                || is_huge(b) =>
            {
                return Ok(None);
            }
            _ => self
                .symbolic_operation(op, a, b)
                .map(|(index, deferred)| (index.into(), deferred))?,
        };
        Ok(Some(Size {
            amount,
            quotient: a.quotient.clone().or_else(|| b.quotient.clone()),
            deferred,
            negative_dividend,
            is_shifted: op == Binary::Shl || a.is_shifted || b.is_shifted,
        }))
    }

    /// `a op b`, and whether it has a deferred division.
    fn symbolic_operation(&mut self, op: Binary, a: &Size, b: &Size) -> Checked<(Index, bool)> {
        let (left, right) =
            (self.amount_index(&a.amount, self.span)?, self.amount_index(&b.amount, self.span)?);
        let facts = self.builder.facts();
        let is_doubtful = || {
            !(facts.is_non_negative(&left)
                && facts.is_at_most(&1.into(), &right)
                && facts.is_exact(&left))
        };
        let defers =
            a.deferred || b.deferred || matches!(op, Binary::Div | Binary::Rem) && is_doubtful();
        if defers && let Some(formula) = formula_operation(op, &left, &right) {
            return Ok((formula, true));
        }
        let (left, right) = (self.size_value(a, self.span)?, self.size_value(b, self.span)?);
        Ok((self.index_operation(op, &left, &right)?, false))
    }

    pub fn overflow<T>(&mut self) -> Checked<T> {
        self.error(self.span, "this integer arithmetic overflows")
    }

    /// `a op b` on `i64`s, as an index where it can be one.
    pub fn index_operation(&mut self, op: Binary, a: &Index, b: &Index) -> Checked<Index> {
        if matches!(op, Binary::Add | Binary::Sub | Binary::Mul) {
            match formula_operation(op, a, b) {
                Some(index) => return Ok(index),
                None if a.weight() + b.weight() < 16 => return self.overflow(),
                None => {}
            }
        }
        Ok(self.scalar_index_operation(op, a, b))
    }

    fn scalar_index_operation(&mut self, op: Binary, a: &Index, b: &Index) -> Index {
        let (a, b) = (self.builder.index(a), self.builder.index(b));
        let result = self.scalar_operation(op, a, b);
        self.builder.index_of(result)
    }

    /// `end - start` where the two share a part that cancels, as in `p..p + 4` for an `i32` called
    /// `p`. Sums of such integers may wrap and so are opaque, but here that is checked not to happen.
    pub fn width_between(&mut self, start: &Index, end: &Index) -> Option<Index> {
        let opaque = end - start;
        let width = self.through_casts(&opaque, 8);
        if width.atoms().count() >= opaque.atoms().count() {
            return None;
        }
        let holds = self.compare_indices(Compare::Eq, &opaque, &width);
        self.require(
            Condition::True(holds),
            FailureKind::Index,
            "a bound of the range {}..{} has wrapped",
            &[start, end],
        );
        Some(width)
    }

    /// `index` as if no arithmetic wrapped in the integers, of at least `bits`, that were cast for it.
    pub fn through_casts(&mut self, index: &Index, bits: u32) -> Index {
        index.map_atoms(&mut |atom| {
            let is_wide = |dtype: DType| dtype.is_integer() && dtype.bits() >= bits;
            match atom.as_value().and_then(|value| self.builder.definition(value)) {
                Some(&Op::Cast(_, narrow)) if is_wide(self.builder.dtype(narrow)) => {
                    self.as_if_exact(narrow, 4)
                }
                _ => atom.clone().into(),
            }
        })
    }

    /// An integer of any type as an `i64`, looking `depth` operations into it as if none wrapped.
    fn as_if_exact(&mut self, value: kir::Value, depth: usize) -> Index {
        let expanded = match self.builder.definition(value) {
            Some(&Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul), a, b))
                if depth > 0 =>
            {
                formula_operation(
                    op,
                    &self.as_if_exact(a, depth - 1),
                    &self.as_if_exact(b, depth - 1),
                )
            }
            Some(&Op::Cast(_, wide))
                if matches!(self.builder.dtype(wide), DType::I64 | DType::U64) =>
            {
                Some(self.as_if_exact(wide, 0))
            }
            _ => None,
        };
        expanded.unwrap_or_else(|| {
            let wide = self.builder.cast(value, DType::I64);
            self.builder.index_of(wide)
        })
    }

    pub fn compare_indices(&mut self, op: Compare, a: &Index, b: &Index) -> kir::Value {
        let (a, b) = (self.builder.index(a), self.builder.index(b));
        self.builder.compare(op, a, b)
    }
}

//! Arithmetic on sizes, and whether two of them agree.

use tensor_kernel_kir::{
    self as kir, Binary, Compare, Condition, DType, FailureKind, Index, IndexOp, Piece, Scalar,
    Unary,
};

use super::infer::Ty;
use super::report::fill;
use super::solve::Unknowns;
use super::value::{Amount, Operand, Size, Value};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::element::{Element, Kinds};
use crate::source::Span;

/// Past this many atoms a size is left to run time, so that polynomials cannot explode.
const HEAVIEST_SIZE: usize = 256;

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
        _ => (
            a.coefficient_bound() + b.coefficient_bound(),
            a.weight() + b.weight(),
        ),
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
    fn amount_index(&mut self, amount: &Amount, span: Span) -> Checked<Index> {
        match amount {
            Amount::Symbolic(index) => Ok(index.clone()),
            Amount::Literal(literal) => match i64::try_from(*literal) {
                Ok(constant) => Ok(constant.into()),
                Err(_) => self.error(
                    span,
                    format!("{literal} is too large for a size or an index"),
                ),
            },
        }
    }

    /// `size` as an `i64`, whose divisions truncate.
    pub fn size_value(&mut self, size: &Size, span: Span) -> Checked<Index> {
        let index = self.amount_index(&size.amount, span)?;
        let index = if size.deferred {
            self.truncating(&index)
        } else {
            index
        };
        self.require_no_wrap(&index);
        Ok(index)
    }

    /// Sums and products of axis lengths stay far from wrapping, but a `usize` parameter can be
    /// anything. Inside a nest or a loop this is left out, as it would cost at every point.
    fn require_no_wrap(&mut self, size: &Index) {
        let facts = self.builder.facts();
        if self.builder.depth() > 1
            || facts.is_exact(size)
            || size
                .atoms()
                .all(|atom| facts.is_small(&atom.clone().into()))
        {
            return;
        }
        let builder = &mut self.builder;
        let mut estimate =
            builder.constant(Scalar::from_int(DType::F64, size.constant_term().into()));
        for (atoms, coefficient) in size.terms() {
            let mut term = builder.constant(Scalar::from_int(DType::F64, coefficient.into()));
            for atom in atoms {
                let factor = builder.index(&atom.clone().into());
                let factor = builder.cast(factor, DType::F64);
                term = builder.binary(Binary::Mul, term, factor);
            }
            estimate = builder.binary(Binary::Add, estimate, term);
        }
        let magnitude = builder.unary(Unary::Abs, estimate);
        let limit = builder.constant(Scalar::from_int(DType::F64, i64::MAX.into()));
        let fits = builder.compare(Compare::Lt, magnitude, limit);
        let message = format!("the size `{}` overflows", self.size_text(size));
        self.require(Condition::True(fits), FailureKind::Shape, &message, &[]);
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
        let is_huge = |size: &Size| matches!(size.amount, Amount::Literal(literal) if i64::try_from(literal).is_err());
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
        let (left, right) = (
            self.amount_index(&a.amount, self.span)?,
            self.amount_index(&b.amount, self.span)?,
        );
        let facts = self.builder.facts();
        let is_doubtful = || {
            !(facts.is_non_negative(&left)
                && facts.is_at_most(&1.into(), &right)
                && facts.is_exact(&left))
        };
        if a.deferred || b.deferred || matches!(op, Binary::Div | Binary::Rem) && is_doubtful() {
            if let Some(formula) = formula_operation(op, &left, &right) {
                return Ok((formula, true));
            }
        }
        let (left, right) = (
            self.size_value(a, self.span)?,
            self.size_value(b, self.span)?,
        );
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

    pub fn compare_indices(&mut self, op: Compare, a: &Index, b: &Index) -> kir::Value {
        let (a, b) = (self.builder.index(a), self.builder.index(b));
        self.builder.compare(op, a, b)
    }

    fn require_dividend(&mut self, dividend: &Index) -> Checked<()> {
        let message = "a size comes from dividing {}, which is negative or too large";
        self.demand(
            Condition::Size(dividend.clone()),
            FailureKind::Shape,
            message,
            &[dividend],
        )
    }

    /// Checks what a division within a size needs.
    pub fn require_division(&mut self, dividend: &Index, divisor: &Index) -> Checked<()> {
        self.require_dividend(dividend)?;
        let message = "a size is divided by {}";
        self.demand(
            Condition::Size(divisor - 1),
            FailureKind::Shape,
            message,
            &[divisor],
        )
    }

    /// An integer scalar of any type.
    pub fn index(&mut self, operand: &Operand<'a>, what: &str) -> Checked<Index> {
        if let Value::Size(size) = &operand.value {
            size.quotient
                .iter()
                .for_each(|quotient| quotient.is_integer.set(true));
            return self.size_value(size, operand.span);
        }
        match operand.value {
            Value::Tensor(tensor)
                if self.rank(tensor) == 0 && self.infer.restrict(tensor.ty, Kinds::INTEGER) =>
            {
                self.infer.element(tensor.ty);
                let wide = self.cast(tensor, Ty::Known(Element::I64));
                Ok(self.builder.index_of(wide.id))
            }
            _ => self.expected(
                operand.span,
                &format!("an integer for {what}"),
                &operand.value,
            ),
        }
    }

    /// An integer from which the length of an axis follows, so that its divisions cannot truncate.
    pub fn extent_bound(&mut self, operand: &Operand<'a>, what: &str) -> Checked<Index> {
        let Value::Size(size) = &operand.value else {
            return self.index(operand, what);
        };
        size.negative_dividend
            .iter()
            .try_for_each(|&dividend| self.require_dividend(&dividend.into()))?;
        size.quotient
            .iter()
            .for_each(|quotient| quotient.is_integer.set(true));
        let formula = self.amount_index(&size.amount, operand.span)?;
        if size.deferred {
            self.realise(&formula, &Unknowns::default())
        } else {
            Ok(formula)
        }
    }

    /// An integer that is to be the length of an axis.
    pub fn size(&mut self, operand: &Operand<'a>) -> Checked<Index> {
        let outer = self.span;
        self.at(operand.span);
        let size = self.extent_bound(operand, "a size")?;
        self.require_size(&size)?;
        self.at(outer);
        Ok(size)
    }

    pub fn require_size(&mut self, size: &Index) -> Checked<()> {
        if size.weight() > 4 * HEAVIEST_SIZE {
            return self.error(self.span, "this size is too intricate to keep track of");
        }
        let condition = Condition::Size(size.clone());
        if self.builder.proves(&condition) {
            return Ok(());
        }
        let text = self.size_text(size);
        let message = match size.as_constant().is_some() || text.contains('_') {
            true => "the size {} is negative or too large".into(),
            false => format!("the size `{text}` is {{}}, which is negative or too large"),
        };
        self.demand(condition, FailureKind::Shape, &message, &[size])
    }

    /// A list of sizes. A single size stands for a list of one.
    pub fn sizes(&mut self, operand: &Operand<'a>) -> Checked<Vec<Index>> {
        let items = self.integer_list(operand);
        self.limit_rank(items.len())?;
        self.all(&items, Self::size)
    }

    /// The items of a list or a tuple; anything else by itself.
    pub fn integer_list(&mut self, operand: &Operand<'a>) -> Vec<Operand<'a>> {
        match &operand.value {
            Value::List(group) | Value::Tuple(group) => group
                .items
                .iter()
                .map(|item| item.clone().at(operand.span))
                .collect(),
            _ => vec![operand.clone()],
        }
    }

    /// An integer that is known while compiling.
    pub fn constant(&mut self, operand: &Operand<'a>, what: &str) -> Checked<i64> {
        match self.index(operand, what)?.as_constant() {
            Some(constant) => Ok(constant),
            None => self.error(
                operand.span,
                format!("{what} must be known at compile time"),
            ),
        }
    }

    /// The value of an integer literal, or of an integer scalar that is known while compiling.
    pub fn known_integer(&self, value: &Value<'a>) -> Option<i128> {
        match value {
            Value::Size(Size {
                amount: Amount::Literal(literal),
                ..
            }) => Some(*literal),
            Value::Tensor(tensor) => self
                .builder
                .as_constant(tensor.id)
                .filter(|c| c.dtype().is_integer())
                .map(Scalar::to_int),
            _ => None,
        }
    }

    /// Whether two sizes differ in a way that no call could be meant to reconcile.
    pub fn plainly_differ(&self, a: &Index, b: &Index) -> bool {
        let is_name = |size: &Index| {
            self.size_names
                .signature
                .iter()
                .any(|(_, value, _)| value == size)
        };
        let is_plain = |size: &Index| size.as_constant().is_some() || is_name(size);
        !self.builder.facts().are_equal(a, b)
            && ((a - b).as_constant().is_some() || is_plain(a) && is_plain(b))
    }

    /// Makes sure that two sizes are equal. `message` has a `{}` for each, and is asked for only if needed.
    pub fn agree(
        &mut self,
        a: &Index,
        b: &Index,
        message: impl FnOnce(&Self) -> String,
    ) -> Checked<()> {
        let condition = Condition::Equal(a.clone(), b.clone());
        if a == b || self.builder.proves(&condition) {
            return Ok(());
        }
        let message = message(self);
        if !self.plainly_differ(a, b) {
            self.require(condition, FailureKind::Shape, &message, &[a, b]);
            return Ok(());
        }
        let mut error = self.explain_sizes(self.static_failure(&message, &[a, b]), [a, b]);
        if (a - b).as_constant().is_none() {
            let [a, b] = [a, b].map(|size| self.size_text(size));
            error = error.help(format!("if they are always equal, write one of them in both places, or first `assert({a} == {b})`"));
        }
        self.fail_if_live(error)
    }

    /// An integer as a size that takes its type from each use, as a `usize` parameter is.
    pub fn size_parameter(&mut self, operand: &Operand<'a>, name: &str) -> Checked<Index> {
        let size = self.index(operand, &format!("`{name}`"))?;
        let valid = self.compare_indices(Compare::Ge, &size, &Index::ZERO);
        if self.builder.as_constant(valid) == Some(false.into()) {
            return self.fail_if_live(Diagnostic::error(
                operand.span,
                format!("`{name}` is a `usize`, but this is negative"),
            ));
        }
        let shown = Piece::Value {
            dtype: DType::U64,
            rank: 0,
        };
        let message = fill(&format!("`{name}` is {{}}, which is too large"), [shown]);
        if !self.builder.proves(&Condition::True(valid)) {
            let site = self.site(Some(FailureKind::Shape), message);
            self.builder
                .check(Condition::True(valid), site, vec![size.clone()]);
        }
        Ok(size)
    }
}

//! Integers as sizes and indices, and whether two sizes agree.

use tensor_kernel_kir::{Compare, Condition, DType, FailureKind, Index, Piece, Scalar};

use super::infer::Ty;
use super::require::fill;
use super::size_arithmetic::HEAVIEST_SIZE;
use super::solve::Unknowns;
use super::value::{Amount, Operand, Size, Value};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::element::{Element, Kinds};

impl<'a> Checker<'a> {
    fn require_dividend(&mut self, dividend: &Index) -> Checked<()> {
        let message = "a size comes from dividing {}, which is negative or too large";
        self.demand(Condition::Size(dividend.clone()), FailureKind::Shape, message, &[dividend])
    }

    /// Checks what a division within a size needs.
    pub fn require_division(&mut self, dividend: &Index, divisor: &Index) -> Checked<()> {
        self.require_dividend(dividend)?;
        let message = "a size is divided by {}";
        self.demand(Condition::Size(divisor - 1), FailureKind::Shape, message, &[divisor])
    }

    /// An integer scalar of any type.
    pub fn index(&mut self, operand: &Operand<'a>, what: &str) -> Checked<Index> {
        if let Value::Size(size) = &operand.value {
            size.quotient.iter().for_each(|quotient| quotient.is_integer.set(true));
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
            _ => self.expected(operand.span, &format!("an integer for {what}"), &operand.value),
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
        size.quotient.iter().for_each(|quotient| quotient.is_integer.set(true));
        let formula = self.amount_index(&size.amount, operand.span)?;
        let bound =
            if size.deferred { self.realise(&formula, &Unknowns::default())? } else { formula };
        self.require_no_wrap(&bound);
        Ok(bound)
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
            Value::List(group) | Value::Tuple(group) => {
                group.items.iter().map(|item| item.clone().at(operand.span)).collect()
            }
            _ => vec![operand.clone()],
        }
    }

    /// An integer that is known while compiling.
    pub fn constant(&mut self, operand: &Operand<'a>, what: &str) -> Checked<i64> {
        match self.index(operand, what)?.as_constant() {
            Some(constant) => Ok(constant),
            None => self.error(operand.span, format!("{what} must be known at compile time")),
        }
    }

    /// The value of an integer literal, or of an integer scalar that is known while compiling.
    pub fn known_integer(&self, value: &Value<'a>) -> Option<i128> {
        match value {
            Value::Size(Size { amount: Amount::Literal(literal), .. }) => Some(*literal),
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
        let is_name =
            |size: &Index| self.size_names.signature.iter().any(|(_, value, _)| value == size);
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
            let remedy = format!("write one of them in both places, or first `assert({a} == {b})`");
            error = error.help(format!("if they are always equal, {remedy}"));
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
        let shown = Piece::Value { dtype: DType::U64, rank: 0 };
        let message = fill(&format!("`{name}` is {{}}, which is too large"), [shown]);
        if !self.builder.proves(&Condition::True(valid)) {
            let site = self.site(Some(FailureKind::Shape), message);
            self.builder.check(Condition::True(valid), site, vec![size.clone()]);
        }
        Ok(size)
    }
}

//! What stands between the brackets of an indexing, and its bounds checks.

use super::value::{Operand, Records, Tensor, Value};
use super::view::{AxisMap, Selection};
use super::{Checked, Checker, habits};
use crate::diagnostic::{Diagnostic, count};
use crate::element::Kinds;
use crate::source::Span;
use crate::syntax::ast::*;
use std::rc::Rc;
use tensor_kernel_kir::{Condition, FailureKind, Index, IndexOp, MAX_SIZE};

pub(super) fn is_new_axis(subscript: &Subscript) -> bool {
    subscript.value.as_name().is_some_and(|name| name.text == "NewAxis")
}

/// What stands after a minus that counts from the end, and whether there is such a minus.
fn counted(expr: &Expr) -> (&Expr, bool) {
    match &expr.kind {
        ExprKind::Unary(UnaryOp::Negate, distance) => (distance, true),
        _ => (expr, false),
    }
}

/// What a subscript turned out to be.
pub(super) enum Selected {
    Part(Selection),
    Mask(Tensor),
}

impl<'a> Checker<'a> {
    /// Checks `subscripts` against what `selections` leave of `tensor`, which is written as `base`.
    pub fn select(
        &mut self,
        tensor: Tensor,
        selections: &[Selection],
        subscripts: &'a [Subscript],
        base: &Expr,
        span: Span,
    ) -> Checked<Selected> {
        let shape = self.view_shape(tensor, selections);
        let given = subscripts.iter().filter(|subscript| !is_new_axis(subscript)).count();
        if given > shape.len() {
            return self.too_many_indices(tensor, &shape, subscripts, span);
        }
        let (mut selection, mut axes, mut mask) =
            (Selection::default(), shape.iter().enumerate(), None);
        self.all(subscripts, |checker, subscript| {
            let Some((axis, length)) = (!is_new_axis(subscript)).then(|| axes.next()).flatten()
            else {
                selection.shape.push(1.into());
                return Ok(());
            };
            let name = base.root().filter(|_| !checker.in_library());
            let what = name
                .map_or_else(|| format!("axis {axis}"), |name| format!("axis {axis} of `{name}`"));
            mask = checker.subscript(&mut selection, subscript, length, &what)?.or(mask);
            Ok(())
        })?;
        self.at(span);
        match mask {
            Some(mask) if subscripts.len() == 1 => return Ok(Selected::Mask(mask)),
            Some(_) => {
                return self.fail(
                    Diagnostic::error(span, "a mask must be the only index")
                        .help("use `select(mask, a, b)`"),
                );
            }
            None => selection.push_whole(&shape[given..]),
        }
        self.limit_rank(selection.shape.len())?;
        self.forbid_wrapping(tensor, &mut selection);
        Ok(Selected::Part(selection))
    }

    fn too_many_indices<T>(
        &mut self,
        tensor: Tensor,
        shape: &[Index],
        subscripts: &[Subscript],
        span: Span,
    ) -> Checked<T> {
        let sizes = if shape.is_empty() { String::new() } else { self.shape_text(shape) };
        let ty = self.infer.describe(tensor.ty) + &sizes;
        let given = subscripts.iter().filter(|subscript| !is_new_axis(subscript)).count();
        let (indices, axes) =
            (count(given, "index", "indices"), count(shape.len(), "axis", "axes"));
        subscripts.iter().for_each(|subscript| self.excuse_free_variables(&subscript.value));
        let names = subscripts.iter().filter_map(|subscript| subscript.value.as_name());
        let mut unknown = names.filter(|name| self.binding(&name.text).is_none());
        let advice = unknown.find_map(|name| habits::instead_of_value(&name.text));
        let error = Diagnostic::error(span, format!("{indices} given, but `{ty}` has {axes}"));
        self.fail(error.maybe_help(advice))
    }

    /// Adds one axis to `selection`, or gives the mask that stands in its place.
    fn subscript(
        &mut self,
        selection: &mut Selection,
        subscript: &'a Subscript,
        length: &Index,
        what: &str,
    ) -> Checked<Option<Tensor>> {
        if let ExprKind::Range(range) = &subscript.value.kind {
            return self.slice(selection, range, subscript, length, what).map(|()| None);
        }
        if let Some(step) = &subscript.step {
            return self.error(step.span, "only a range can have a step");
        }
        let (inner, from_end) = counted(&subscript.value);
        let mut operand = self.operand(inner)?;
        let is_bool = operand.value.ty().is_some_and(|ty| self.infer.kinds(ty) == Kinds::BOOL);
        if is_bool {
            operand.value = self.any_tensor(&operand)?.into();
        }
        match operand.value {
            Value::Tensor(mask) if is_bool && self.rank(mask) > 0 => return Ok(Some(mask)),
            Value::Tensor(ids) if self.rank(ids) > 0 => {
                self.gather(selection, &operand, length, from_end)?
            }
            Value::List(_) => self.gather(selection, &operand, length, from_end)?,
            _ => {
                let position = self.position(&subscript.value, &operand, from_end, length, what)?;
                selection.axes.push(AxisMap::Fixed(position));
            }
        }
        Ok(None)
    }

    pub fn record(
        &mut self,
        list: Rc<Records<'a>>,
        subscripts: &'a [Subscript],
        span: Span,
    ) -> Checked<Value<'a>> {
        let [Subscript { value, step: None }] = subscripts else {
            return self.error(span, "a list of structs takes one index");
        };
        let (inner, from_end) = counted(value);
        let position = self.operand(inner)?;
        let position = self.position(value, &position, from_end, &list.length, "the list")?;
        self.item(&Value::Records(list), position)
    }

    /// One checked index, which is written as `written`.
    fn position(
        &mut self,
        written: &Expr,
        operand: &Operand<'a>,
        from_end: bool,
        length: &Index,
        what: &str,
    ) -> Checked<Index> {
        let index = self.index(operand, "an index")?;
        self.at(written.span);
        if self.note_free_variable(written, length)? {
            return Ok(index);
        }
        let (position, shown) = (if from_end { length - &index } else { index.clone() }, index);
        if !self.is_unchecked() {
            let condition = Condition::InRange { index: position.clone(), length: length.clone() };
            let sign = if from_end { "-" } else { "" };
            let message =
                format!("index {sign}{{}} is out of range for {what}, whose length is {{}}");
            self.require_in_range(condition, &message, &[&shown, length])?;
        }
        Ok(position)
    }

    /// A bad constant is a compile error only where every call reaches it.
    fn require_in_range(
        &mut self,
        condition: Condition,
        template: &str,
        values: &[&Index],
    ) -> Checked<()> {
        if self.builder.depth() == 1 {
            return self.demand(condition, FailureKind::Index, template, values);
        }
        self.require(condition, FailureKind::Index, template, values);
        Ok(())
    }

    pub fn gather(
        &mut self,
        selection: &mut Selection,
        ids: &Operand<'a>,
        length: &Index,
        from_end: bool,
    ) -> Checked<()> {
        if selection.gathers() {
            let error = Diagnostic::error(ids.span, "only one index can be a tensor");
            return self.fail(
                error.help("pair them up with index notation: `[k] => x[rows[k], columns[k]]`"),
            );
        }
        let ids = self.tensor(ids, Kinds::INTEGER, "an index")?;
        selection.axes.push(AxisMap::Gathered {
            ids,
            axis: selection.shape.len(),
            length: length.clone(),
            from_end,
        });
        selection.shape.extend_from_slice(self.shape(ids));
        Ok(())
    }

    fn bound(&mut self, bound: &'a Expr, length: &Index) -> Checked<Index> {
        let (inner, from_end) = counted(bound);
        let operand = self.operand(inner)?;
        let index = self.index(&operand, "a bound")?;
        Ok(if from_end { length - index } else { index })
    }

    fn slice(
        &mut self,
        selection: &mut Selection,
        range: &'a Range,
        subscript: &'a Subscript,
        length: &Index,
        what: &str,
    ) -> Checked<()> {
        let start = range.start.as_ref().map_or(Ok(Index::ZERO), |start| self.bound(start, length));
        let last = range.end.as_ref().map_or(Ok(length.clone()), |end| self.bound(end, length));
        let step = subscript.step.as_ref().map_or(Ok(1), |step| self.step(step));
        let (start, last, step) = (start?, last?, step?);
        let end = &last + i64::from(range.inclusive);
        self.at(subscript.value.span);
        if !self.is_unchecked() && (range.start.is_some() || range.end.is_some()) {
            let dots = if range.inclusive { "..=" } else { ".." };
            let message = format!(
                "the range {{}}{dots}{{}} is out of order or out of range for {what}, whose length is {{}}"
            );
            let limit = length + i64::from(!range.inclusive);
            for (index, limit) in [(last.clone(), limit), (start.clone(), &end + 1)] {
                let condition = Condition::InRange { index, length: limit };
                self.require_in_range(condition, &message, &[&start, &last, length])?;
            }
        }
        let span = self.width_between(&start, &end).unwrap_or_else(|| &end - &start);
        // A constant that is no size has failed the checks above.
        let span = span.as_constant().map_or(span, |span| span.clamp(0, MAX_SIZE).into());
        let taken = self.builder.facts().operation(
            IndexOp::Div,
            span + (step.abs() - 1),
            step.abs().into(),
        );
        selection.push_strided(if step > 0 { start } else { end - 1 }, step, taken);
        Ok(())
    }

    fn step(&mut self, step: &'a Expr) -> Checked<i64> {
        let operand = self.operand(step)?;
        match self.constant(&operand, "a step")? {
            0 => self.error(step.span, "a step cannot be zero"),
            // No axis is longer than this, so a longer step picks the same.
            step => Ok(step.clamp(-MAX_SIZE, MAX_SIZE)),
        }
    }
}

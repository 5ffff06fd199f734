//! Indexing. A chain of subscripts becomes one mapping from positions in the result to positions
//! in the tensor, which serves reads and writes alike.

use std::rc::Rc;

use tensor_kernel_kir::{Condition, DType, FailureKind, Index, IndexOp, MAX_SIZE};

use super::scope::Place;
use super::value::{Operand, Records, Tensor, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::{Diagnostic, count};
use crate::element::{Element, Kinds};
use crate::source::Span;
use crate::syntax::ast::*;

/// What one pair of brackets selects.
#[derive(Clone, Default)]
pub(super) struct Selection {
    /// One for each axis of what is indexed.
    pub axes: Vec<AxisMap>,
    pub shape: Vec<Index>,
}

#[derive(Clone)]
pub(super) enum AxisMap {
    Fixed(Index),
    /// `start + step * point[axis]`
    Strided {
        start: Index,
        step: i64,
        axis: usize,
    },
    /// The element of `ids` at the axes of the point from `axis` on. It is checked against `length`.
    Gathered {
        ids: Tensor,
        axis: usize,
        length: Index,
        from_end: bool,
    },
}

impl Selection {
    pub fn gathers(&self) -> bool {
        self.axes
            .iter()
            .any(|axis| matches!(axis, AxisMap::Gathered { .. }))
    }

    pub fn push_strided(&mut self, start: Index, step: i64, length: Index) {
        self.axes.push(AxisMap::Strided {
            start,
            step,
            axis: self.shape.len(),
        });
        self.shape.push(length);
    }

    pub fn push_whole(&mut self, lengths: &[Index]) {
        lengths
            .iter()
            .for_each(|length| self.push_strided(Index::ZERO, 1, length.clone()));
    }
}

pub(super) fn is_new_axis(subscript: &Subscript) -> bool {
    subscript
        .value
        .as_name()
        .is_some_and(|name| name.text == "NewAxis")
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
    pub fn indexed(&mut self, expr: &'a Expr) -> Checked<Value<'a>> {
        let (base, selections) = self.view(expr)?;
        self.at(expr.span);
        self.read_view(base, &selections)
    }

    /// `expr` as selections from a value, none of which has been read yet.
    fn view(&mut self, expr: &'a Expr) -> Checked<(Value<'a>, Vec<Selection>)> {
        let ExprKind::Index(inner, subscripts) = &expr.kind else {
            return match expr.as_name().and_then(|name| self.binding(&name.text)) {
                Some(binding) => Ok((
                    self.holder(&binding.place).clone(),
                    binding.place.selections.clone(),
                )),
                None => Ok((self.expr(expr)?, Vec::new())),
            };
        };
        self.spend(1)?;
        let (base, mut selections) = self
            .view(inner)
            .inspect_err(|_| self.excuse_free_variables(expr))?;
        let tensor = match (&base, subscripts.as_slice()) {
            (Value::Records(list), _) => {
                return Ok((
                    self.record(list.clone(), subscripts, expr.span)?,
                    selections,
                ));
            }
            (
                Value::List(group),
                [
                    Subscript {
                        value:
                            Expr {
                                kind: ExprKind::Integer { value, .. },
                                ..
                            },
                        step: None,
                    },
                ],
            ) if base.ty().is_none() && *value < group.items.len() as u64 => {
                return Ok((group.items[*value as usize].clone(), selections));
            }
            (Value::Tuple(_), _) => {
                return self.fail(
                    Diagnostic::error(expr.span, "a tuple cannot be indexed")
                        .help("its items are `.0`, `.1` and so on"),
                );
            }
            _ => self
                .any_tensor(&base.at(inner.span))
                .inspect_err(|_| self.excuse_free_variables(expr))?,
        };
        match self.select(tensor, &selections, subscripts, inner, expr.span)? {
            Selected::Part(selection) => selections.push(selection),
            Selected::Mask(_) => return self.refuse_mask(expr.span),
        }
        Ok((tensor.into(), selections))
    }

    pub fn refuse_mask<T>(&mut self, span: Span) -> Checked<T> {
        let error = Diagnostic::error(
            span,
            "a mask cannot pick elements to read, as their number would depend on data",
        );
        self.fail(error.help("keep the shape, and fill the rest: `select(mask, x, 0)`"))
    }

    fn record(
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
        Ok(self.load(&list.item, &[&list.within[..], &[position]].concat()))
    }

    pub fn view_shape(&self, tensor: Tensor, selections: &[Selection]) -> Vec<Index> {
        selections
            .last()
            .map_or(self.shape(tensor), |selection| &selection.shape)
            .to_vec()
    }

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
        let given = subscripts
            .iter()
            .filter(|subscript| !is_new_axis(subscript))
            .count();
        if given > shape.len() {
            let ty = self.infer.describe(tensor.ty)
                + &if shape.is_empty() {
                    String::new()
                } else {
                    self.shape_text(&shape)
                };
            let (indices, axes) = (
                count(given, "index", "indices"),
                count(shape.len(), "axis", "axes"),
            );
            subscripts
                .iter()
                .for_each(|subscript| self.excuse_free_variables(&subscript.value));
            return self.error(span, format!("{indices} given, but `{ty}` has {axes}"));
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
            let what = name.map_or_else(
                || format!("axis {axis}"),
                |name| format!("axis {axis} of `{name}`"),
            );
            if let ExprKind::Range(range) = &subscript.value.kind {
                return checker.slice(&mut selection, range, subscript, length, &what);
            }
            if let Some(step) = &subscript.step {
                return checker.error(step.span, "only a range can have a step");
            }
            let (inner, from_end) = counted(&subscript.value);
            let operand = checker.operand(inner)?;
            match operand.value {
                Value::Tensor(tensor)
                    if checker.rank(tensor) > 0
                        && checker.infer.kinds(tensor.ty) == Kinds::BOOL =>
                {
                    mask = Some(tensor);
                }
                Value::Tensor(tensor) if checker.rank(tensor) > 0 => {
                    checker.gather(&mut selection, &operand, length, from_end)?
                }
                Value::List(_) => checker.gather(&mut selection, &operand, length, from_end)?,
                _ => selection.axes.push(AxisMap::Fixed(checker.position(
                    &subscript.value,
                    &operand,
                    from_end,
                    length,
                    &what,
                )?)),
            }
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
        Ok(Selected::Part(selection))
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
        let (position, shown) = if from_end {
            (length - &index, -&index)
        } else {
            (index.clone(), index)
        };
        if !self.is_unchecked() {
            let condition = Condition::InRange {
                index: position.clone(),
                length: length.clone(),
            };
            let message = format!("index {{}} is out of range for {what}, whose length is {{}}");
            // Under a condition, a bad constant may be meant for other sizes.
            if self.builder.depth() == 1 {
                self.demand(condition, FailureKind::Index, &message, &[&shown, length])?;
            } else {
                self.require(condition, FailureKind::Index, &message, &[&shown, length]);
            }
        }
        Ok(position)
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
        let start = range
            .start
            .as_ref()
            .map_or(Ok(Index::ZERO), |start| self.bound(start, length));
        let last = range
            .end
            .as_ref()
            .map_or(Ok(length.clone()), |end| self.bound(end, length));
        let step = subscript
            .step
            .as_ref()
            .map_or(Ok(1), |step| self.step(step));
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
                let condition = Condition::InRange {
                    index,
                    length: limit,
                };
                self.demand(
                    condition,
                    FailureKind::Index,
                    &message,
                    &[&start, &last, length],
                )?;
            }
        }
        let span = &end - &start;
        if span.as_constant().is_some() {
            self.require_size(&span)?;
        }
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

    /// The position in the underlying tensor that `point` of the last selection stands for.
    pub fn locate(&mut self, selections: &[Selection], point: &[Index]) -> Vec<Index> {
        selections
            .iter()
            .rev()
            .fold(point.to_vec(), |point, selection| {
                selection
                    .axes
                    .iter()
                    .map(|axis| self.locate_on_axis(axis, &point))
                    .collect()
            })
    }

    fn locate_on_axis(&mut self, map: &AxisMap, point: &[Index]) -> Index {
        match map {
            AxisMap::Fixed(index) => index.clone(),
            AxisMap::Strided { start, step, axis } => &point[*axis] * *step + start,
            AxisMap::Gathered {
                ids,
                axis,
                length,
                from_end,
            } => {
                let id = self
                    .builder
                    .read(ids.id, point[*axis..*axis + self.rank(*ids)].to_vec());
                let id = self.builder.cast(id, DType::I64);
                let id = self.builder.index_of(id);
                let index = if *from_end { length - &id } else { id };
                let condition = Condition::InRange {
                    index: index.clone(),
                    length: length.clone(),
                };
                self.require(
                    condition,
                    FailureKind::Index,
                    "index {} is out of range for an axis whose length is {}",
                    &[&index, length],
                );
                index
            }
        }
    }

    pub fn read_view(&mut self, base: Value<'a>, selections: &[Selection]) -> Checked<Value<'a>> {
        match (base, selections.last()) {
            (Value::Error, _) => Err(Reported),
            (Value::Tensor(tensor), Some(last)) => {
                let tensor = self.cast(tensor, tensor.ty);
                Ok(self
                    .rearrange(tensor, &last.shape, |checker, point| {
                        checker.locate(selections, point)
                    })?
                    .into())
            }
            (base, _) => Ok(base),
        }
    }

    pub fn read_place(&mut self, place: &Place) -> Checked<Value<'a>> {
        self.read_view(self.holder(place).clone(), &place.selections)
    }

    /// The scalar `i64` that a loop or index variable is.
    pub fn counter_value(&mut self, name: &'a Name, index: &Index) -> Value<'a> {
        if let Some(value) = index.as_value() {
            self.size_names.values.entry(value).or_insert(&name.text);
        }
        Tensor::of(self.builder.index(index), Element::I64).into()
    }
}

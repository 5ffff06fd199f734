//! Indexing. A chain of subscripts becomes one mapping from positions in the result to positions
//! in the tensor, which serves reads and writes alike.

use tensor_kernel_kir::{Condition, DType, FailureKind, Index};

use super::scope::Place;
use super::subscript::Selected;
use super::value::{Operand, Tensor, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::Diagnostic;
use crate::element::Element;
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
        self.axes.iter().any(|axis| matches!(axis, AxisMap::Gathered { .. }))
    }

    pub fn push_strided(&mut self, start: Index, step: i64, length: Index) {
        self.axes.push(AxisMap::Strided { start, step, axis: self.shape.len() });
        self.shape.push(length);
    }

    pub fn push_whole(&mut self, lengths: &[Index]) {
        lengths.iter().for_each(|length| self.push_strided(Index::ZERO, 1, length.clone()));
    }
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
                Some(binding) => {
                    Ok((self.holder(&binding.place).clone(), binding.place.selections.clone()))
                }
                None => Ok((self.expr(expr)?, Vec::new())),
            };
        };
        self.spend(1)?;
        let (base, mut selections) =
            self.view(inner).inspect_err(|_| self.excuse_free_variables(expr))?;
        let tensor = match (&base, subscripts.as_slice()) {
            (Value::Records(list), _) => {
                return Ok((self.record(list.clone(), subscripts, expr.span)?, selections));
            }
            (
                Value::List(group),
                [
                    Subscript {
                        value: Expr { kind: ExprKind::Integer { value, .. }, .. },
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

    pub fn view_shape(&self, tensor: Tensor, selections: &[Selection]) -> Vec<Index> {
        selections.last().map_or(self.shape(tensor), |selection| &selection.shape).to_vec()
    }

    /// The position in the underlying tensor that `point` of the last selection stands for.
    pub fn locate(&mut self, selections: &[Selection], point: &[Index]) -> Vec<Index> {
        selections.iter().rev().fold(point.to_vec(), |point, selection| {
            selection.axes.iter().map(|axis| self.locate_on_axis(axis, &point)).collect()
        })
    }

    fn locate_on_axis(&mut self, map: &AxisMap, point: &[Index]) -> Index {
        match map {
            AxisMap::Fixed(index) => index.clone(),
            AxisMap::Strided { start, step, axis } => &point[*axis] * *step + start,
            AxisMap::Gathered { ids, axis, length, from_end } => {
                let id = self.builder.read(ids.id, point[*axis..*axis + self.rank(*ids)].to_vec());
                let id = self.builder.cast(id, DType::I64);
                let id = self.builder.index_of(id);
                let index = if *from_end { length - &id } else { id };
                let condition = Condition::InRange { index: index.clone(), length: length.clone() };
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

    /// `operand` as something that has items, and how many.
    pub fn sequence(&mut self, operand: Operand<'a>, what: &str) -> Checked<(Value<'a>, Index)> {
        let tensor = match &operand.value {
            Value::Error => return Err(Reported),
            Value::Records(list) => return Ok((operand.value.clone(), list.length.clone())),
            Value::List(_) => self.any_tensor(&operand)?,
            &Value::Tensor(tensor) if self.rank(tensor) > 0 => tensor,
            other => return self.expected(operand.span, what, other),
        };
        Ok((tensor.into(), self.shape(tensor)[0].clone()))
    }

    /// The item of a [`Self::sequence`] at a position that is in range.
    pub fn item(&mut self, sequence: &Value<'a>, position: Index) -> Checked<Value<'a>> {
        if let Value::Records(list) = sequence {
            return Ok(self.load(&list.item, &[&list.within[..], &[position]].concat()));
        }
        let mut selection = Selection { axes: vec![AxisMap::Fixed(position)], shape: Vec::new() };
        selection.push_whole(&self.shape(sequence.tensors()[0])[1..]);
        self.read_view(sequence.clone(), &[selection])
    }

    /// The `count` items of `operand`, for the pattern at `span`.
    pub fn rows(
        &mut self,
        operand: Operand<'a>,
        count: usize,
        span: Span,
    ) -> Checked<Vec<Value<'a>>> {
        let (sequence, length) = self.sequence(operand, "a tensor or a list")?;
        self.at(span);
        self.agree(&(count as i64).into(), &length, |_| {
            "the pattern has {} items, but the value has {}".into()
        })?;
        self.all(0..count as i64, |checker, position| checker.item(&sequence, position.into()))
    }

    /// The scalar `i64` that a loop or index variable is.
    pub fn counter_value(&mut self, name: &'a Name, index: &Index) -> Value<'a> {
        if let Some(value) = index.as_value() {
            self.size_names.values.entry(value).or_insert(&name.text);
        }
        Tensor::of(self.builder.index(index), Element::I64).into()
    }
}

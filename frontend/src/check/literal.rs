//! Gives literals, sizes and lists the type that their use asks for.

use super::infer::Ty;
use super::value::{Amount, Group, Quotient, Size, Tensor, Value};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::element::{Element, Kinds};
use crate::source::Span;
use std::rc::Rc;
use tensor_kernel_kir::{
    self as kir, Binary, Compare, Condition, DType, FailureKind, Index, Scalar,
};

impl<'a> Checker<'a> {
    pub fn literal_as(&mut self, value: &Value<'a>, ty: Ty, span: Span) -> Checked<Scalar> {
        match *value {
            Value::Float { double, single } if self.infer.restrict(ty, Kinds::FLOAT) => {
                let dtype = self.dtype(ty);
                Ok(Scalar::from_float(
                    dtype,
                    if dtype == DType::F32 { single.into() } else { double },
                ))
            }
            Value::Size(ref size @ Size { amount: Amount::Literal(literal), .. })
                if self.infer.restrict(ty, Kinds::NUMBER) =>
            {
                let element = self.infer.element(ty);
                let constant = Scalar::from_int(element.dtype(), literal);
                self.refuse_ambiguity(size, element);
                let as_bits = size.is_shifted && i128::from(constant.bits()) == literal;
                if element.dtype().is_float() || constant.to_int() == literal || as_bits {
                    return Ok(constant);
                }
                let [low, high] =
                    [Scalar::lowest, Scalar::highest].map(|bound| bound(element.dtype()));
                let error =
                    Diagnostic::error(span, format!("{literal} does not fit in `{element}`"));
                // The type may be a wrong guess, so go on to the uses that would correct it.
                self.fail_if_live(error.note(format!("`{element}` holds {low} to {high}")))
                    .or(Ok(constant))
            }
            _ => self.wrong_type(value, ty, span),
        }
    }

    fn refuse_ambiguity(&mut self, size: &Size, element: Element) {
        match size.quotient.as_deref() {
            Some(Quotient { span, left, symbol, right, is_integer })
                if element.dtype().is_float() && !is_integer.get() =>
            {
                let message = format!(
                    "`{left} {symbol} {right}` divides two integers, but a float is wanted"
                );
                let error = Diagnostic::error(*span, message)
                    .help(format!(
                        "to divide as floats, write `{left} as {element} {symbol} {right}`"
                    ))
                    .help(format!(
                        "to divide as integers, write `({left} {symbol} {right}) as {element}`"
                    ));
                self.report(error);
            }
            _ => {}
        }
    }

    pub fn size_as(&mut self, size: &Size, ty: Ty, span: Span) -> Checked<kir::Value> {
        let index = &self.size_value(size, span)?;
        let element = self.infer.element(ty);
        self.refuse_ambiguity(size, element);
        let (value, dtype) = (self.builder.index(index), element.dtype());
        if dtype.is_integer() && dtype != DType::I64 {
            let [low, high] = [Scalar::lowest, Scalar::highest].map(|bound| {
                self.builder
                    .constant(i64::try_from(bound(dtype).to_int()).unwrap_or(i64::MAX).into())
            });
            let above = self.builder.compare(Compare::Le, low, value);
            let fits = if dtype == DType::U64 {
                above
            } else {
                let below = self.builder.compare(Compare::Le, value, high);
                self.builder.binary(Binary::And, above, below)
            };
            let message = format!("the size {{}} does not fit in `{element}`");
            self.require(Condition::True(fits), FailureKind::Shape, &message, &[index]);
        }
        Ok(self.builder.cast(value, dtype))
    }

    /// The shape of a list and its scalars, unless it is ragged or holds a tensor.
    fn scalars_of<'g>(&self, group: &'g Group<'a>) -> Option<(Vec<Index>, Vec<&'g Value<'a>>)> {
        let mut shape = vec![Index::from(group.items.len() as i64)];
        let mut level: Vec<_> = group.items.iter().collect();
        while let Some(Value::List(first)) = level.first() {
            let mut next = Vec::new();
            for value in level {
                match value {
                    Value::List(row) if row.items.len() == first.items.len() => {
                        next.extend(&row.items)
                    }
                    _ => return None,
                }
            }
            shape.push((first.items.len() as i64).into());
            level = next;
        }
        let is_scalar = |value: &&Value<'a>| match value {
            Value::Tensor(tensor) => self.rank(*tensor) == 0,
            value => !matches!(value, Value::List(_)),
        };
        level.iter().all(is_scalar).then_some((shape, level))
    }

    /// Fails if `value` is a list of literals that no use could make a tensor of.
    pub fn require_rectangular(&mut self, value: &Value<'a>, span: Span) -> Checked<()> {
        match value {
            Value::List(group)
                if value.tensors().is_empty() && self.scalars_of(group).is_none() =>
            {
                self.error(span, "the rows of this literal differ in shape")
            }
            _ => Ok(()),
        }
    }

    pub fn list_as(&mut self, group: &Rc<Group<'a>>, ty: Ty, span: Span) -> Checked<Tensor> {
        if group.items.iter().any(Value::has_float_literal) {
            self.infer.restrict(ty, Kinds::FLOAT);
        }
        let item =
            |checker: &mut Self, item: &Value<'a>| checker.tensor_as(&item.clone().at(span), ty);
        let Some((shape, scalars)) = self.scalars_of(group) else {
            self.require_rectangular(&Value::List(group.clone()), span)?;
            let parts =
                group.items.iter().map(|part| item(self, part)).collect::<Checked<Vec<_>>>()?;
            self.at(span);
            return self.stack(&parts, 0);
        };
        self.limit_rank(shape.len())?;
        // A table is one operation, but not free to go through.
        self.spend(scalars.len() / 16)?;
        let is_literal = |value: &&Value<'a>| {
            matches!(
                value,
                Value::Float { .. } | Value::Size(Size { amount: Amount::Literal(_), .. })
            )
        };
        let id = if scalars.iter().all(is_literal) {
            let constants = scalars
                .iter()
                .map(|value| self.literal_as(value, ty, span))
                .collect::<Checked<Vec<_>>>()?;
            let dtype = self.dtype(ty);
            self.builder.table(kir::Type { dtype, shape }, constants)
        } else {
            let ids =
                scalars.iter().map(|value| Ok(item(self, value)?.id)).collect::<Checked<_>>()?;
            let dtype = self.dtype(ty);
            self.builder.literal(kir::Type { dtype, shape }, ids)
        };
        Ok(Tensor { id, ty })
    }
}

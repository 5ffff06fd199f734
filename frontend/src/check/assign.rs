//! Assignment.

use tensor_kernel_kir::{Binary, Index, Nest, Update};

use super::items::Namespace;
use super::operators::arithmetic;
use super::value::{Operand, Tensor, Value};
use super::view::Selection;
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::element::Kinds;
use crate::source::Span;
use crate::syntax::ast::*;

/// How the old value and the right side make the new one.
#[derive(Clone, Copy)]
struct Combine {
    op: Binary,
    kinds: Kinds,
    symbol: &'static str,
}

fn replaced<'a>(value: &Value<'a>, fields: &[usize], new: Value<'a>) -> Value<'a> {
    let (Some((&field, rest)), Some(group)) = (fields.split_first(), value.group()) else {
        return new;
    };
    let mut items = group.items.clone();
    items[field] = replaced(&items[field], rest, new);
    value.with_items(items)
}

impl<'a> Checker<'a> {
    pub fn assignment(
        &mut self,
        place: &'a Expr,
        op: Option<BinaryOp>,
        value: &'a Expr,
        span: Span,
    ) -> Checked<Value<'a>> {
        self.spend(1)?;
        let (combine, value) = match op {
            Some(op) => (
                arithmetic(op).map(|(binary, kinds)| Combine {
                    op: binary,
                    kinds,
                    symbol: op.symbol(),
                }),
                value,
            ),
            None => self.running_extreme(place, value).unwrap_or((None, value)),
        };
        let right = match self.flow(value, false) {
            Ok(Value::Never) => return Ok(Value::Never),
            Ok(right) => right.at(value.span),
            Err(reported) => return self.all(place.root(), Self::writable).and(Err(reported)),
        };
        self.unless_skipped(span, |checker| {
            let right = match op.filter(|_| combine.is_none()) {
                Some(op) => {
                    let old = checker.operand(place)?;
                    checker.at(span);
                    checker.binary(op, &old, &right)?.at(span)
                }
                None => right.clone(),
            };
            checker.assign(place, combine, &right, span)?;
            Ok(Value::unit())
        })
    }

    /// Recognises `v = maximum(v, e)` and its kin as accumulations of `e`.
    fn running_extreme(
        &self,
        place: &Expr,
        value: &'a Expr,
    ) -> Option<(Option<Combine>, &'a Expr)> {
        let ExprKind::Call(Path { qualifier, name }, arguments) = &value.kind else {
            return None;
        };
        let (op, symbol) = match &*name.text {
            "maximum" => (Binary::Max, "maximum"),
            "minimum" => (Binary::Min, "minimum"),
            _ => return None,
        };
        let [Argument { name: None, value: first }, Argument { name: None, value: second }] =
            &arguments[..]
        else {
            return None;
        };
        let is_ours = qualifier.is_some() || self.items.find(Namespace::Function, symbol).is_none();
        let written = place.root().filter(|_| is_ours).map(|_| place.to_string())?;
        let is_place = |expr: &Expr| expr.root().is_some() && expr.to_string() == written;
        let term = if is_place(first) { second } else { is_place(second).then_some(first)? };
        Some((Some(Combine { op, kinds: Kinds::NUMBER, symbol }), term))
    }

    fn assign(
        &mut self,
        target: &'a Expr,
        combine: Option<Combine>,
        right: &Operand<'a>,
        span: Span,
    ) -> Checked<()> {
        match (&target.kind, &right.value, combine) {
            (ExprKind::Inferred, _, None) => return Ok(()),
            (ExprKind::Tuple(places), Value::Tuple(group), None)
                if places.len() == group.items.len() =>
            {
                let pairs = places.iter().zip(&group.items);
                return self
                    .all(pairs, |checker, (place, item)| {
                        checker.assign(place, None, &item.clone().at(right.span), span)
                    })
                    .map(drop);
            }
            (ExprKind::Tuple(places), _, None) => {
                return self.expected(
                    right.span,
                    &format!("a tuple of {}", places.len()),
                    &right.value,
                );
            }
            _ => {}
        }
        let (place, mask) = self.masked_place(target)?;
        self.at(span);
        let holder = self.holder(&place).clone();
        let new = match (&holder, combine) {
            (&Value::Tensor(tensor), _) => {
                self.write(tensor, &place.selections, mask, combine, right)?.into()
            }
            (_, None) => self.settle_like(right, &holder, "the variable and its new value")?,
            (_, Some(_)) => return self.expected(target.span, "a tensor or a scalar", &holder),
        };
        let whole = replaced(&self.slots[place.slot], &place.fields, new);
        self.set_slot(place.slot, whole);
        Ok(())
    }

    /// The right side of an assignment to a place of this type and shape.
    fn fitted(
        &mut self,
        right: &Operand<'a>,
        target: Tensor,
        shape: &[Index],
        combine: Option<Combine>,
    ) -> Checked<Tensor> {
        if let Some(Combine { kinds, symbol, .. }) = combine {
            self.common_type(&[Value::from(target).at(self.span)], kinds, &format!("`{symbol}`"))?;
        }
        let right = match combine.map(|combine| combine.op) {
            Some(Binary::Shl | Binary::Shr) => self.shift_count(right, target.ty, "a shift")?,
            _ => self.tensor_as(right, target.ty)?,
        };
        if self.rank(target) == 0 && shape.is_empty() && self.rank(right) > 0 {
            let found = self.describe(&right.into());
            let error =
                Diagnostic::error(self.span, format!("a scalar variable cannot hold {found}"));
            let help = "a variable keeps its shape; start it as a tensor, such as `zeros([..])`";
            return self.fail(error.help(help));
        }
        self.require_broadcast(right, shape).map(|()| right)
    }

    /// `target` after the write.
    fn write(
        &mut self,
        target: Tensor,
        selections: &[Selection],
        mask: Option<Tensor>,
        combine: Option<Combine>,
        right: &Operand<'a>,
    ) -> Checked<Tensor> {
        let (ty, shape) = (target.ty, self.view_shape(target, selections));
        let right = self.fitted(right, target, &shape, combine)?;
        let (target, op) = (self.cast(target, ty), combine.map(|combine| combine.op));
        mask.iter().try_for_each(|&mask| self.require_broadcast(mask, &shape))?;

        let distinct = !selections.iter().any(Selection::gathers);
        // An accumulation is kept as one where iterations or points may meet, or it could be in place.
        let may_meet = self.surroundings.parallel_from.is_some() || !distinct;
        let in_place =
            (self.surroundings.in_loop || !selections.is_empty()) && !self.dtype(ty).is_half();
        // `h[keys] = maximum(h[keys], v)` is a plain assignment, in which the last repeat wins.
        let last_wins = !distinct && matches!(op, Some(Binary::Min | Binary::Max));
        let mut accumulate = op.filter(|_| {
            !last_wins && mask.is_none() && self.rank(target) > 0 && (may_meet || in_place)
        });
        let is_whole = selections.is_empty() && accumulate.is_none();
        if is_whole && op.is_none() && mask.is_none() {
            return self.broadcast_to(right, &shape);
        }
        let mut element = |checker: &mut Self, point: &[Index], position: &[Index]| {
            let mut new = checker.read_broadcast(right, point);
            let old = |checker: &mut Self| checker.builder.read(target.id, position.to_vec());
            if let Some(op) = &mut accumulate {
                *op = checker.prepare_operation(*op, new);
            } else if let Some(op) = op {
                let old = old(checker);
                new = checker.scalar_operation(op, old, new);
            }
            mask.map_or(new, |mask| {
                let (chosen, old) = (checker.read_broadcast(mask, point), old(checker));
                checker.builder.select(chosen, new, old)
            })
        };
        if is_whole || self.rank(target) == 0 {
            let whole = self.shape(target).to_vec();
            let padding = vec![Index::ZERO; shape.len() - whole.len()];
            return self.tabulate(&whole, ty, |checker, point| {
                Ok(element(checker, &[&padding, point].concat(), point))
            });
        }
        let point = self.builder.open_nest(&shape);
        let position = self.locate(selections, &point);
        let new = element(self, &point, &position);
        let mut results: Vec<_> = position.iter().map(|index| self.builder.index(index)).collect();
        results.push(new);
        let nest = Nest { extents: shape, region: self.builder.close(results) };
        Ok(Tensor {
            id: self.builder.update(Update {
                target: target.id,
                nest,
                combine: accumulate,
                distinct,
            }),
            ty,
        })
    }
}

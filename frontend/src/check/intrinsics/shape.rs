//! Intrinsics that ask about shapes, rearrange one tensor or make a new one.

use tensor_kernel_kir::{Binary, Compare, Condition, FailureKind, Index, IndexOp, Scalar};

use super::size_list;
use crate::check::infer::Ty;
use crate::check::value::{Operand, Tensor, Value};
use crate::check::view::Selection;
use crate::check::{Checked, Checker};
use crate::diagnostic::count;
use crate::element::{Element, Kinds};

fn row_major(point: &[Index], shape: &[Index]) -> Index {
    point.iter().zip(shape).fold(Index::ZERO, |position, (index, size)| position * size + index)
}

impl<'a> Checker<'a> {
    pub(super) fn shape_intrinsic(
        &mut self,
        name: &str,
        operands: &[Operand<'a>],
    ) -> Checked<Value<'a>> {
        let (first, rest) = (&operands[0], &operands[1..]);
        match (name, &first.value) {
            ("zeros" | "ones", _) => return self.filled(first, i128::from(name == "ones")),
            ("positions", _) => {
                let shape = self.sizes(first)?;
                let position = |checker: &mut Self, point: &[Index]| {
                    Ok(checker.builder.index(&row_major(point, &shape)))
                };
                return Ok(self.tabulate(&shape, Ty::Known(Element::I64), position)?.into());
            }
            ("rank", Value::Size(_) | Value::Float { .. }) => return Ok(Index::ZERO.into()),
            ("dim", Value::Records(list)) => {
                return self.axis(&rest[0], 1).map(|_| list.length.clone().into());
            }
            _ => {}
        }
        let x = self.any_tensor(first)?;
        let shape = self.shape(x).to_vec();
        let rank = shape.len();
        let tensor = match (name, rest) {
            ("rank", []) => return Ok(Index::from(rank as i64).into()),
            ("shape", []) => return Ok(size_list(&shape)),
            ("dim", [axis]) => return Ok(shape[self.axis(axis, rank)?].clone().into()),
            ("terms", [axis]) => {
                let sizes: Vec<_> =
                    self.axes(axis, rank)?.into_iter().map(|axis| shape[axis].clone()).collect();
                return Ok(self.product(&sizes)?.into());
            }
            ("first_term", [axes]) => {
                let axes = self.axes(axes, rank)?;
                self.rearrange(x, &shape, |_, point| {
                    let mut position = point.to_vec();
                    axes.iter().for_each(|&axis| position[axis] = Index::ZERO);
                    position
                })?
            }
            ("reshape", [target]) => self.reshape(x, target)?,
            ("transpose", [axes]) => self.transpose(x, axes)?,
            ("swap_axes", [a, b]) => {
                let mut order: Vec<_> = (0..rank).collect();
                order.swap(self.axis(a, rank)?, self.axis(b, rank)?);
                self.permute(x, &order)?
            }
            ("broadcast", [target]) => {
                let target = self.sizes(target)?;
                self.broadcast_to(x, &target)?
            }
            ("trailing_axes", [extra]) => {
                let extra = vec![Index::from(1); self.constant(extra, "a count")? as usize];
                self.rearrange(x, &[shape, extra].concat(), |_, point| point[..rank].to_vec())?
            }
            ("flip", [axes]) => {
                let axes = self.axes(axes, rank)?;
                self.flip(x, &axes)?
            }
            ("gather", [ids, axis]) => {
                let (axis, mut selection) = (self.axis(axis, rank)?, Selection::default());
                selection.push_whole(&shape[..axis]);
                self.gather(&mut selection, ids, &shape[axis], false)?;
                selection.push_whole(&shape[axis + 1..]);
                return self.read_view(x.into(), &[selection]);
            }
            _ => unreachable!("`{name}` is declared in the library, but not provided"),
        };
        Ok(tensor.into())
    }

    fn filled(&mut self, shape: &Operand<'a>, value: i128) -> Checked<Value<'a>> {
        let (shape, ty) = (self.sizes(shape)?, self.open_type(self.span, Kinds::ANY, true));
        let constant = Scalar::from_int(self.dtype(ty), value);
        Ok(self.tabulate(&shape, ty, |checker, _| Ok(checker.builder.constant(constant)))?.into())
    }

    fn product(&mut self, sizes: &[Index]) -> Checked<Index> {
        sizes
            .iter()
            .try_fold(1.into(), |product, size| self.index_operation(Binary::Mul, &product, size))
    }

    fn transpose(&mut self, x: Tensor, axes: &Operand<'a>) -> Checked<Tensor> {
        let mut order = self.axes(axes, self.rank(x))?;
        if matches!(axes.value, Value::Word(_)) {
            order.reverse();
        }
        if order.len() != self.rank(x) {
            let message = format!(
                "the order lists {}, but {} has {}",
                count(order.len(), "axis", "axes"),
                self.describe(&x.into()),
                self.rank(x)
            );
            return self.error(axes.span, message);
        }
        self.permute(x, &order)
    }

    /// Axis `k` of the result is axis `order[k]` of `x`.
    fn permute(&mut self, x: Tensor, order: &[usize]) -> Checked<Tensor> {
        if order.is_sorted() {
            return Ok(x);
        }
        let shape: Vec<_> = order.iter().map(|&axis| self.shape(x)[axis].clone()).collect();
        self.rearrange(x, &shape, |_, point| {
            let mut position = point.to_vec();
            order.iter().zip(point).for_each(|(&axis, index)| position[axis] = index.clone());
            position
        })
    }

    pub(super) fn flip(&mut self, x: Tensor, axes: &[usize]) -> Checked<Tensor> {
        let shape = self.shape(x).to_vec();
        self.rearrange(x, &shape, |_, point| {
            let mut position = point.to_vec();
            axes.iter().for_each(|&axis| position[axis] = &shape[axis] - 1 - &point[axis]);
            position
        })
    }

    /// The sizes that `target` lists, with any `-1` worked out from `total`.
    fn reshaped(&mut self, target: &Operand<'a>, total: &Index) -> Checked<Vec<Index>> {
        let mut items = self.integer_list(target);
        self.limit_rank(items.len())?;
        let open = items.iter().position(|item| self.known_integer(&item.value) == Some(-1));
        if let Some(open) = open {
            items.remove(open);
        }
        if items.iter().any(|item| self.known_integer(&item.value) == Some(-1)) {
            return self.error(target.span, "only one size can be `-1`");
        }
        let mut shape = self.all(&items, Self::size)?;
        let given = self.product(&shape)?;
        self.require_size(&given)?;
        if let Some(open) = open {
            let occupied = self.compare_indices(Compare::Gt, &given, &Index::ZERO);
            self.demand(
                Condition::True(occupied),
                FailureKind::Shape,
                "cannot infer the size `-1` beside a size of 0",
                &[],
            )?;
            shape.insert(open, self.builder.facts().operation(IndexOp::Div, total.clone(), given));
        }
        Ok(shape)
    }

    fn reshape(&mut self, x: Tensor, target: &Operand<'a>) -> Checked<Tensor> {
        let source = self.shape(x).to_vec();
        let total = self.product(&source)?;
        self.require_size(&total)?;
        let shape = self.reshaped(target, &total)?;
        let new_total = self.product(&shape)?;
        self.agree(&total, &new_total, |checker| {
            let [from, to] = [&source, &shape].map(|shape| checker.shape_text(shape));
            format!("cannot reshape {from} to {to}: {{}} elements are not {{}}")
        })?;
        // Axes that both shapes start or end with keep their indices, free of division.
        let before = source.iter().zip(&shape).take_while(|(a, b)| a == b).count();
        let after = source[before..]
            .iter()
            .rev()
            .zip(shape[before..].iter().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let (old, new) = (before..source.len() - after, before..shape.len() - after);
        let reshaped = self.rearrange(x, &shape, |checker, point| {
            let facts = checker.builder.facts();
            let flat = row_major(&point[new.clone()], &shape[new.clone()]);
            let middle = old.clone().map(|axis| {
                let index = facts.operation(
                    IndexOp::Div,
                    flat.clone(),
                    Index::product(&source[axis + 1..old.end]),
                );
                if axis == before {
                    index
                } else {
                    facts.operation(IndexOp::Rem, index, source[axis].clone())
                }
            });
            point[..before]
                .iter()
                .cloned()
                .chain(middle)
                .chain(point[new.end..].iter().cloned())
                .collect()
        })?;
        self.builder.mark_reshape(reshaped.id);
        Ok(reshaped)
    }
}

//! Tensors from their elements, and broadcasting.

use tensor_kernel_kir::{self as kir, Index, Region};

use super::infer::Ty;
use super::value::{Tensor, Value};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::source::Span;

fn is_one(size: &Index) -> bool {
    size.as_constant() == Some(1)
}

impl<'a> Checker<'a> {
    pub fn limit_rank(&mut self, rank: usize) -> Checked<()> {
        if rank <= limits::RANK {
            return Ok(());
        }
        self.error(self.span, format!("a rank of {rank} is over the limit of {}", limits::RANK))
    }

    /// Checks `body` at one point of a box, and gives what it yields with its region.
    pub fn nest(
        &mut self,
        extents: &[Index],
        body: impl FnOnce(&mut Self, &[Index]) -> Checked<Value<'a>>,
    ) -> Checked<(Value<'a>, Region)> {
        let point = self.builder.open_nest(extents);
        let value = body(self, &point).and_then(|value| self.settle(value, self.span));
        let region = self.builder.close(value.as_ref().map_or(Vec::new(), Value::ids));
        Ok((value?, region))
    }

    /// Stacks what `body` gives at each point.
    pub fn build(
        &mut self,
        extents: &[Index],
        body: impl FnOnce(&mut Self, &[Index]) -> Checked<Value<'a>>,
    ) -> Checked<Value<'a>> {
        if extents.is_empty() {
            return body(self, &[]);
        }
        let first = self.builder.value_count();
        let (value, region) = self.nest(extents, body)?;
        self.finish_build(extents.to_vec(), &value, region, first)
    }

    /// Stacks `value`, which `region` yields. Values from `first` on belong to the region.
    pub fn finish_build(
        &mut self,
        extents: Vec<Index>,
        value: &Value<'a>,
        region: Region,
        first: usize,
    ) -> Checked<Value<'a>> {
        self.export_shapes(
            value,
            first,
            self.span,
            "the shape of an element cannot depend on its position",
        )?;
        let tensors = value.tensors();
        let Some(rank) = tensors.iter().map(|&tensor| self.rank(tensor)).max() else {
            return self.expected(self.span, "a value for each position", value);
        };
        self.limit_rank(extents.len() + rank)?;
        Ok(value.with_ids(&mut self.builder.build(extents, region).into_iter()))
    }

    /// Whether `size` mentions only values from before `first`.
    pub fn predates(size: &Index, first: usize) -> bool {
        !size.any_value(&mut |value| value.0 as usize >= first)
    }

    /// Fails unless the shapes in `value` can be named outside the region that began at `first`.
    pub fn require_outer_shapes(
        &mut self,
        value: &Value<'a>,
        first: usize,
        span: Span,
        rule: &str,
    ) -> Checked<()> {
        if value
            .tensors()
            .iter()
            .all(|&tensor| self.shape(tensor).iter().all(|size| Self::predates(size, first)))
        {
            return Ok(());
        }
        let error =
            Diagnostic::error(span, format!("{rule}, but here it is {}", self.describe(value)));
        self.fail(
            error.help("if the size is the same every time, compute it in a `let` beforehand"),
        )
    }

    /// Makes the shapes in `value` valid here, even if the region that made it never runs.
    pub fn export_shapes(
        &mut self,
        value: &Value<'a>,
        first: usize,
        span: Span,
        rule: &str,
    ) -> Checked<()> {
        self.require_outer_shapes(value, first, span, rule)?;
        let sizes: Vec<_> =
            value.tensors().iter().flat_map(|&tensor| self.shape(tensor).to_vec()).collect();
        sizes.iter().try_for_each(|size| self.require_size(size))
    }

    /// The tensor of `shape` whose scalars `element` makes.
    pub fn tabulate(
        &mut self,
        shape: &[Index],
        ty: Ty,
        element: impl FnOnce(&mut Self, &[Index]) -> Checked<kir::Value>,
    ) -> Checked<Tensor> {
        if shape.is_empty() {
            return Ok(Tensor { id: element(self, &[])?, ty });
        }
        self.limit_rank(shape.len())?;
        let point = self.builder.open_nest(shape);
        let scalar = element(self, &point);
        let region = self.builder.close(scalar.into_iter().collect());
        scalar.map(|_| Tensor { id: self.builder.build(shape.to_vec(), region)[0], ty })
    }

    /// The tensor of `shape` whose elements are those of `source` at `position`.
    pub fn rearrange(
        &mut self,
        source: Tensor,
        shape: &[Index],
        position: impl FnOnce(&mut Self, &[Index]) -> Vec<Index>,
    ) -> Checked<Tensor> {
        self.tabulate(shape, source.ty, |checker, point| {
            let position = position(checker, point);
            Ok(checker.builder.read(source.id, position))
        })
    }

    /// The position in `shape` that is broadcast to `point`.
    pub fn broadcast_position(shape: &[Index], point: &[Index]) -> Vec<Index> {
        let aligned = shape.iter().zip(&point[point.len() - shape.len()..]);
        aligned
            .map(|(size, index)| if is_one(size) { Index::ZERO } else { index.clone() })
            .collect()
    }

    /// The element of `tensor` that is broadcast to `point`.
    pub fn read_broadcast(&mut self, tensor: Tensor, point: &[Index]) -> kir::Value {
        let position = Self::broadcast_position(self.shape(tensor), point);
        self.builder.read(tensor.id, position)
    }

    /// The scalar of `tensor` at `point`, widened if it is a half.
    pub fn read_wide(&mut self, tensor: Tensor, point: Vec<Index>) -> Tensor {
        let (id, wide) = (self.builder.read(tensor.id, point), self.wide_type(tensor.ty));
        self.cast(Tensor { id, ..tensor }, wide)
    }

    /// The shape that both `a` and `b` broadcast to.
    pub fn joint_shape(&mut self, a: &[Index], b: &[Index]) -> Checked<Vec<Index>> {
        let mut joint = if a.len() >= b.len() { a.to_vec() } else { b.to_vec() };
        for ((left, right), size) in a.iter().rev().zip(b.iter().rev()).zip(joint.iter_mut().rev())
        {
            if !is_one(left) && !is_one(right) {
                self.agree(left, right, |checker| {
                    let [a, b] = [a, b].map(|shape| checker.shape_text(shape));
                    format!("the shapes {a} and {b} do not broadcast: {{}} is not {{}}")
                })?;
            }
            *size = if is_one(left) { right } else { left }.clone();
        }
        Ok(joint)
    }

    pub fn joint_shape_of(&mut self, tensors: &[Tensor]) -> Checked<Vec<Index>> {
        let mut joint = Vec::new();
        for &tensor in tensors {
            if self.shape(tensor) != joint && self.rank(tensor) > 0 {
                let shape = self.shape(tensor).to_vec();
                joint = self.joint_shape(&joint, &shape)?;
            }
        }
        Ok(joint)
    }

    /// Fails unless `tensor` broadcasts to exactly `target`.
    pub fn require_broadcast(&mut self, tensor: Tensor, target: &[Index]) -> Checked<()> {
        let shape = self.shape(tensor).to_vec();
        let headline = |checker: &Self| {
            format!(
                "the shape {} does not broadcast to {}",
                checker.shape_text(&shape),
                checker.shape_text(target)
            )
        };
        if shape.len() > target.len() {
            return self.error(self.span, headline(self));
        }
        let mut pairs =
            shape.iter().rev().zip(target.iter().rev()).filter(|(size, _)| !is_one(size));
        pairs.try_for_each(|(size, wanted)| {
            self.agree(size, wanted, |checker| headline(checker) + ": {} is not {}")
        })
    }

    pub fn broadcast_to(&mut self, tensor: Tensor, target: &[Index]) -> Checked<Tensor> {
        if self.shape(tensor) == target {
            return Ok(tensor);
        }
        self.require_broadcast(tensor, target)?;
        self.tabulate(target, tensor.ty, |checker, point| Ok(checker.read_broadcast(tensor, point)))
    }

    /// `tensor`, whose rank is right, with its shape spelled as `target`. `what` names the two.
    pub fn conform(&mut self, tensor: Tensor, target: &[Index], what: &str) -> Checked<Tensor> {
        let shape = self.shape(tensor).to_vec();
        for (size, wanted) in shape.iter().zip(target) {
            self.agree(wanted, size, |checker| {
                let [a, b] = [target, &shape].map(|shape| checker.shape_text(shape));
                format!("{what} have the shapes {a} and {b}: {{}} is not {{}}")
            })?;
        }
        self.broadcast_to(tensor, target)
    }

    /// Broadcasts `tensors` together, and applies `scalar` to their elements.
    pub fn map(
        &mut self,
        tensors: &[Tensor],
        ty: Ty,
        scalar: impl FnOnce(&mut Self, &[kir::Value]) -> kir::Value,
    ) -> Checked<Tensor> {
        let shape = self.joint_shape_of(tensors)?;
        self.tabulate(&shape, ty, |checker, point| {
            let elements: Vec<_> =
                tensors.iter().map(|&tensor| checker.read_broadcast(tensor, point)).collect();
            Ok(scalar(checker, &elements))
        })
    }

    /// One of two scalars, of which only the chosen one is computed.
    pub fn choose(
        &mut self,
        condition: kir::Value,
        mut scalar: impl FnMut(&mut Self, bool) -> kir::Value,
    ) -> kir::Value {
        if let Some(truth) = self.builder.truth(condition) {
            return scalar(self, truth);
        }
        let [then, otherwise] = [true, false].map(|truth| {
            self.builder.open_branch(condition, truth);
            let value = scalar(self, truth);
            self.builder.close(vec![value])
        });
        self.builder.branch(condition, then, otherwise)[0]
    }
}

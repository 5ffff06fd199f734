//! Scans, and reductions by a closure.

use tensor_kernel_kir::{self as kir, Binary, Combiner, Compare, Index, IndexOp};

use super::reduce::Split;
use crate::check::value::{Operand, Tensor, Value};
use crate::check::{Checked, Checker};
use crate::element::Kinds;

/// The identity and the closure of `reduce` or `scan`, checked.
struct Monoid {
    /// Widened, like the terms.
    identity: Vec<kir::Value>,
    combiner: Combiner,
}

impl<'a> Checker<'a> {
    pub(super) fn cumulative(
        &mut self,
        op: Binary,
        kinds: Kinds,
        what: &str,
        x: &Operand<'a>,
        axis: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        let x = self.tensor(x, kinds, what)?;
        let (shape, axis) = (self.shape(x).to_vec(), self.axis(axis, self.rank(x))?);
        let (_, region) =
            self.nest(&shape, |checker, point| Ok(checker.read_wide(x, point.to_vec()).into()))?;
        let id = self.builder.scan(shape, region, axis, Combiner::Operator(op))[0];
        Ok(self.cast(Tensor { id, ..x }, x.ty).into())
    }

    /// `like` around `ids`, each cast from or to its widened type.
    fn recast(&mut self, like: &Value<'a>, ids: Vec<kir::Value>, widen: bool) -> Value<'a> {
        let ids = like.tensors().into_iter().zip(ids).map(|(Tensor { ty, .. }, id)| {
            let target = if widen { self.wide_type(ty) } else { ty };
            self.cast(Tensor { id, ty }, target).id
        });
        like.with_ids(&mut ids.collect::<Vec<_>>().into_iter())
    }

    /// A tensor or a tuple of them, and the shape that they broadcast to.
    fn inputs(&mut self, xs: &Operand<'a>) -> Checked<(Value<'a>, Vec<Index>)> {
        let inputs = self.settle(xs.value.clone(), xs.span)?;
        let tensors = inputs.tensors();
        if tensors.is_empty() {
            return self.expected(xs.span, "a tensor or a tuple of them", &inputs);
        }
        Ok((inputs, self.joint_shape_of(&tensors)?))
    }

    fn monoid(
        &mut self,
        inputs: &Value<'a>,
        identity: &Operand<'a>,
        combine: &Operand<'a>,
    ) -> Checked<Monoid> {
        let (closure, tensors) = (self.closure_of(combine)?, inputs.tensors());
        let wide: Vec<_> = tensors
            .iter()
            .map(|tensor| {
                let ty = self.wide_type(tensor.ty);
                kir::Type::scalar(self.dtype(ty))
            })
            .collect();

        self.builder.open();
        let params = [(); 2].map(|()| {
            wide.iter().map(|ty| self.builder.add_region_param(ty.clone())).collect::<Vec<_>>()
        });
        let operands = params.map(|ids| self.recast(inputs, ids, false).at(combine.span));
        let element = operands[0].value.clone();
        let result = self.apply(closure, &operands, combine.span).and_then(|result| {
            let result = self.settle_like(
                &result.at(combine.span),
                &element,
                "an element and the closure's result",
            )?;
            Ok(self.recast(inputs, result.ids(), true).ids())
        });
        let function = self.builder.close(result.clone().unwrap_or_default());

        let identity = self.settle_like(identity, &element, "an element and the identity")?;
        let identity = self.recast(inputs, identity.ids(), true).ids();
        result?;
        Ok(Monoid { combiner: Combiner::Custom { identity: identity.clone(), function }, identity })
    }

    /// The widened terms at `position`.
    fn terms_at(&mut self, inputs: &Value<'a>, position: &[Index]) -> Vec<kir::Value> {
        let ids = inputs
            .tensors()
            .into_iter()
            .map(|tensor| self.read_broadcast(tensor, position))
            .collect();
        self.recast(inputs, ids, true).ids()
    }

    pub(super) fn general_reduce(
        &mut self,
        [xs, identity, combine]: [&Operand<'a>; 3],
        axis: &Operand<'a>,
        keepdims: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        let (inputs, shape) = self.inputs(xs)?;
        let split = Split::new(
            &shape,
            &self.axes(axis, shape.len())?,
            self.switch(keepdims, "`keepdims`")?,
        );
        if split.extents.is_empty() {
            return Ok(inputs);
        }
        self.build(&split.kept, |checker, outer| {
            let combiner = checker.monoid(&inputs, identity, combine)?.combiner;
            let inner = checker.builder.open_nest(&split.extents);
            let terms = checker.terms_at(&inputs, &split.position(outer, &inner));
            let region = checker.builder.close(terms);
            let results = checker.builder.reduce(split.extents.clone(), region, combiner);
            Ok(checker.recast(&inputs, results, false))
        })
    }

    pub(super) fn general_scan(
        &mut self,
        [xs, identity, combine]: [&Operand<'a>; 3],
        axis: &Operand<'a>,
        exclusive: &Operand<'a>,
        reverse: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        let (inputs, shape) = self.inputs(xs)?;
        let Monoid { identity, combiner } = self.monoid(&inputs, identity, combine)?;
        let axis = self.axis(axis, shape.len())?;
        let (exclusive, reverse) =
            (self.switch(exclusive, "`exclusive`")?, self.switch(reverse, "`reverse`")?);
        let mut position = self.builder.open_nest(&shape);
        let step = position[axis].clone();
        if exclusive {
            position[axis] = self.builder.facts().operation(IndexOp::Max, &step - 1, Index::ZERO);
        }
        if reverse {
            position[axis] = &shape[axis] - 1 - &position[axis];
        }
        let mut terms = self.terms_at(&inputs, &position);
        if exclusive {
            let is_first = self.compare_indices(Compare::Eq, &step, &Index::ZERO);
            terms = terms
                .iter()
                .zip(identity)
                .map(|(&term, identity)| self.builder.select(is_first, identity, term))
                .collect();
        }
        let region = self.builder.close(terms);
        let mut results = self.builder.scan(shape, region, axis, combiner);
        if reverse {
            results = self
                .all(inputs.tensors().into_iter().zip(results), |checker, (like, id)| {
                    Ok(checker.flip(Tensor { id, ..like }, &[axis])?.id)
                })?;
        }
        Ok(self.recast(&inputs, results, false))
    }
}

//! Rebuilds a `Build` that is stored, in the form that does the least work.

use tensor_kernel_kir::{Index, Inst, Nest, Op, Scalar, Value};

use super::rewrite::Rewriter;
use super::small::MOST_SCALARS;
use super::{dots, invariants, reassociate};
use crate::cost;
use crate::query::{self, literal_count};

impl<'k> Rewriter<'k> {
    pub fn build(&mut self, nest: &'k Nest, results: &[Value]) -> Vec<Value> {
        let extents = self.indices(&nest.extents);
        let yields_scalars =
            nest.region.results.iter().all(|&value| self.old.ty(value).is_scalar());
        // Threads share a reduction to a scalar, but not one to a tensor's only element.
        let is_single = literal_count(&extents) == Some(1)
            && self.target.vector_bytes() > 0
            && nest.region.any(&mut cost::is_long_reduction);
        if (self.is_in_nest() || is_single)
            && yields_scalars
            && let Some(points) = self.few_points(nest, &extents, MOST_SCALARS)
        {
            let rows: Vec<_> = points.iter().map(|point| self.splice_at(nest, point)).collect();
            let literal = |(which, &result)| {
                self.new.literal(
                    self.ty(result),
                    rows.iter().map(|row: &Vec<Value>| row[which]).collect(),
                )
            };
            return results.iter().enumerate().map(literal).collect();
        }
        if let Some(tensors) =
            self.by_segments(nest, results).or_else(|| self.lifted(nest, results))
        {
            return tensors;
        }
        let Nest { extents, region } = match self.stacked_build(nest) {
            Some((inner, prefix, early)) => {
                let shape = self.ty(results[0]).shape;
                self.has_restructured = true;
                let enter = |rewriter: &mut Self, point: &[Index]| {
                    rewriter.bind_point(&nest.region.params, point)
                };
                let stored = self.store_apart(&extents, &prefix, &early, enter);
                self.nest(shape, |rewriter, point| {
                    let (outer, rest) = point.split_at(extents.len());
                    enter(rewriter, outer);
                    rewriter.insts_given(&prefix, &stored, outer);
                    rewriter.splice_at(inner, rest)
                })
            }
            None => self
                .stacked_literal(nest, results)
                .or_else(|| self.reordered(nest))
                .or_else(|| self.with_reductions_apart(nest))
                .unwrap_or_else(|| self.copy_nest(nest)),
        };
        let tensors = self.new.build(extents, region);
        self.built.extend(&tensors);
        tensors
    }

    /// A tensor of the type of an old one, all of whose elements are yet to be written.
    pub fn blank(&mut self, like: Value) -> Value {
        let ty = self.ty(like);
        let zero = self.new.constant(Scalar::from_int(ty.dtype, 0));
        self.new.build_with(&ty.shape, |_, _| zero)
    }

    /// A nest that stacks literals of a few scalars, with an axis of its own for those.
    fn stacked_literal(&mut self, nest: &'k Nest, results: &[Value]) -> Option<Nest> {
        let (&[yielded], (last, before)) =
            (nest.region.results.as_slice(), nest.region.body.split_last()?)
        else {
            return None;
        };
        let Op::Literal(elements) = &last.op else { return None };
        let is_plain = |inst: &Inst| {
            !query::makes_tensors(self.old, inst) && !query::has_effects(self.old, &inst.op)
        };
        if last.results != [yielded]
            || self.old.ty(yielded).rank() > 1
            || !(1..=4).contains(&elements.len())
            || !before.iter().all(is_plain)
            || self.target.vector_bytes() == 0
        {
            return None;
        }
        self.has_restructured = true;
        Some(self.nest(self.ty(results[0]).shape, |rewriter, point| {
            let (outer, own) = point.split_at(nest.extents.len());
            let literal = rewriter.splice_at(nest, outer)[0];
            vec![rewriter.read_stored(literal, own.to_vec())]
        }))
    }

    /// A nest that does less work, with the help of a tensor that is computed before it.
    fn reordered(&mut self, nest: &'k Nest) -> Option<Nest> {
        if let Some(chain) = nest.region.body.iter().find_map(|inst| reassociate::chain(nest, inst))
        {
            return Some(self.regrouped(nest, &chain));
        }
        let dot =
            nest.region.body.iter().find_map(|inst| dots::dot(self.old, self.target, nest, inst));
        if let Some(dot) = dot.filter(|_| !self.is_in_nest()) {
            return Some(self.with_words(nest, &dot));
        }
        // Inside another nest, a stored tensor would cost that nest its lanes.
        let invariant = invariants::invariant(self.old, nest).filter(|_| !self.is_in_nest())?;
        Some(self.with_invariant_stored(nest, &invariant))
    }

    /// The `Build` that a nest stacks and the scalar work before it, if the two nests are better as one,
    /// and which of that work to store first.
    fn stacked_build(&self, nest: &'k Nest) -> Option<(&'k Nest, Vec<&'k Inst>, Vec<usize>)> {
        let (last, prefix) = nest.region.body.split_last()?;
        let Op::Build(inner) = &last.op else {
            return None;
        };
        let repeats_little = literal_count(&inner.extents)
            .is_some_and(|count| (1..=4).contains(&count))
            || prefix.iter().map(|inst| cost::of_op(&inst.op)).sum::<f64>() <= 2.0;
        let plain = |inst: &Inst| {
            !query::makes_tensors(self.old, inst) && !query::has_effects(self.old, &inst.op)
        };
        let yields_scalars =
            inner.region.results.iter().all(|&value| self.old.ty(value).is_scalar());
        (last.results == nest.region.results && yields_scalars && prefix.iter().all(plain))
            .then_some(())?;
        let (prefix, first) = (Vec::from_iter(prefix), query::first_value_of(&nest.region));
        let early = if repeats_little {
            Vec::new()
        } else {
            self.reductions_before(&prefix, first, &inner.extents)?
        };
        Some((inner, prefix, early))
    }
}

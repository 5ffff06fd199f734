//! Gives costly work that does not depend on every axis of its nest a smaller nest of its own.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, IndexOp, Kernel, Nest, Op, Value};

use super::rewrite::Rewriter;
use crate::{cost, query};

/// The least that work must cost, in instructions, and how often it must repeat, to be stored.
const COSTLY: f64 = 12.0;
const REPEATS: f64 = 4.0;

/// A value of a nest's region that depends on only some of its axes.
pub struct Invariant {
    value: Value,
    axes: Vec<usize>,
    /// The positions of the instructions that depend on no other axis.
    slice: Vec<usize>,
}

/// The costliest value that is worth computing apart.
pub fn invariant(kernel: &Kernel, nest: &Nest) -> Option<Invariant> {
    let (region, rank) = (&nest.region, nest.extents.len());
    // For each value, the axes that it depends on, and what it costs with all that it needs.
    let mut known: FxHashMap<Value, (u32, f64)> = region
        .params
        .iter()
        .enumerate()
        .map(|(axis, &counter)| (counter, (1 << axis, 0.0)))
        .collect();
    let (mut depends, mut best) = (Vec::new(), None::<(Value, u32, f64)>);
    for inst in &region.body {
        let (mut axes, mut needs) = (0, 0.0_f64);
        inst.op.for_each_use(&mut |value| {
            if let Some(&(own, cost)) = known.get(&value) {
                (axes, needs) = (axes | own, needs.max(cost));
            }
        });
        // What follows a check may be safe only because of it.
        if matches!(inst.op, Op::Check { .. })
            || query::makes_tensors(kernel, inst)
            || query::has_effects(kernel, &inst.op)
        {
            break;
        }
        let cost = needs + cost::of_op(&inst.op);
        let repeats: f64 = (0..rank)
            .filter(|axis| axes & (1 << axis) == 0)
            .map(|axis| cost::typical_extent(&nest.extents[axis]))
            .product();
        let is_scalar = inst.results.len() == 1 && kernel.ty(inst.results[0]).is_scalar();
        if is_scalar
            && cost >= COSTLY
            && repeats > REPEATS
            && best.is_none_or(|(.., most)| cost > most)
        {
            best = Some((inst.results[0], axes, cost));
        }
        known.extend(inst.results.iter().map(|&result| (result, (axes, cost))));
        depends.push(axes);
    }
    let (value, axes, _) = best?;
    let slice = (0..depends.len()).filter(|&position| depends[position] & !axes == 0).collect();
    Some(Invariant {
        value,
        axes: (0..rank).filter(|axis| axes & (1 << axis) != 0).collect(),
        slice,
    })
}

impl<'k> Rewriter<'k> {
    /// One if every extent is occupied, and otherwise zero: checks that were moved out of a nest
    /// vouch for its reads only if it has points.
    pub fn any_points<'a>(&self, extents: impl IntoIterator<Item = &'a Index>) -> Index {
        extents.into_iter().fold(1.into(), |any, extent| {
            self.new.facts().operation(IndexOp::Min, any, extent.clone())
        })
    }

    /// `nest`, reading `invariant` from a tensor that is computed first.
    pub fn with_invariant_stored(
        &mut self,
        nest: &'k Nest,
        Invariant { value, axes, slice }: &Invariant,
    ) -> Nest {
        let (extents, region) = (self.indices(&nest.extents), &nest.region);
        let counters: Vec<Value> = axes.iter().map(|&axis| region.params[axis]).collect();
        let any = self.any_points(
            (0..extents.len()).filter(|axis| !axes.contains(axis)).map(|axis| &extents[axis]),
        );
        let mut shape: Vec<Index> = axes.iter().map(|&axis| extents[axis].clone()).collect();
        match shape.first_mut() {
            Some(first) => *first = &*first * any,
            None => shape.push(any),
        }
        let apart = self.nest(shape, |rewriter, point| {
            rewriter.bind_point(&counters, point);
            slice.iter().for_each(|&position| rewriter.inst(&region.body[position]));
            vec![rewriter.value(*value)]
        });
        let stored = self.new.build(apart.extents, apart.region)[0];
        self.has_restructured = true;
        self.nest_replacing(nest, *value, |rewriter, point| {
            let at = axes
                .iter()
                .map(|&axis| point[axis].clone())
                .chain(axes.is_empty().then_some(Index::ZERO));
            rewriter.new.read(stored, at.collect())
        })
    }

    /// `nest`, with `replacement` in place of the instruction that defines `value`.
    pub fn nest_replacing(
        &mut self,
        nest: &'k Nest,
        value: Value,
        replacement: impl Fn(&mut Self, &[Index]) -> Value,
    ) -> Nest {
        self.nest(self.indices(&nest.extents), |rewriter, point| {
            rewriter.bind_point(&nest.region.params, point);
            for inst in &nest.region.body {
                if inst.results == [value] {
                    let replaced = replacement(rewriter, point);
                    rewriter.bind(&inst.results, &[replaced]);
                } else {
                    rewriter.inst(inst);
                }
            }
            rewriter.values(&nest.region.results)
        })
    }
}

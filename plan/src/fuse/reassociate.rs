//! Regroups a product of three so that the vector goes first: `a @ b @ v` is `a @ (b @ v)`.

use tensor_kernel_kir::{Binary, Combiner, Index, Inst, Nest, Op, Region, Value};

use super::rewrite::Rewriter;
use crate::cost;

/// An element of a tensor.
type Factor<'k> = (Value, &'k [Index]);

/// `sum[j](sum[k](a * b) * v)`, where `a` does not depend on `j`, nor `v` on `k`.
pub struct Chain<'k> {
    sum: Value,
    outer: &'k Nest,
    inner: &'k Nest,
    factors: [Factor<'k>; 3],
    /// The counters of the enclosing nest on which `b` or `v` depends, which are not all of them.
    kept: Vec<usize>,
}

/// The nest of a sum over one loop, and what gives the two factors of its terms, if that is all it does.
fn sum_of_products(inst: &Inst) -> Option<(&Nest, [&Inst; 2])> {
    let Op::Reduce { nest, combiner: Combiner::Operator(Binary::Add) } = &inst.op else {
        return None;
    };
    let Region { body, results, .. } = &nest.region;
    let [first, second, Inst { op: Op::Binary(Binary::Mul, a, b), results: product, .. }] =
        body.as_slice()
    else {
        return None;
    };
    let is_product =
        [[*a, *b], [*b, *a]].contains(&[*first.results.first()?, *second.results.first()?]);
    (nest.extents.len() == 1 && product == results && is_product).then_some((nest, [first, second]))
}

fn factor(inst: &Inst) -> Option<Factor<'_>> {
    let Op::Read { tensor, indices } = &inst.op else { return None };
    Some((*tensor, indices))
}

fn moves_with((_, indices): Factor, counter: Value) -> bool {
    indices.iter().any(|index| index.mentions(counter))
}

/// The chain that `inst`, directly inside `nest`, computes.
pub fn chain<'k>(nest: &Nest, inst: &'k Inst) -> Option<Chain<'k>> {
    let (outer, [first, second]) = sum_of_products(inst)?;
    let ((inner, pair), v) = sum_of_products(first)
        .zip(factor(second))
        .or_else(|| sum_of_products(second).zip(factor(first)))?;
    let (mut a, mut b, j) = (factor(pair[0])?, factor(pair[1])?, outer.region.params[0]);
    if moves_with(a, j) {
        (a, b) = (b, a);
    }
    let counters = &nest.region.params;
    let is_inside = |value: Value| value >= counters[0];
    let is_computed = |value: Value| {
        is_inside(value)
            && !counters.contains(&value)
            && value != j
            && value != inner.region.params[0]
    };
    let is_early = |(tensor, indices): Factor| {
        !is_inside(tensor)
            && !indices.iter().any(|index| index.any_value(&mut |value| is_computed(value)))
    };
    let is_fixed =
        [outer, inner].iter().all(|sum| !sum.extents[0].any_value(&mut |value| is_inside(value)));
    let (kept, dropped): (Vec<usize>, Vec<usize>) = (0..counters.len())
        .partition(|&axis| [b, v].iter().any(|&f| moves_with(f, counters[axis])));
    let saved: f64 =
        dropped.iter().map(|&axis| cost::typical_extent(&nest.extents[axis])).product();
    let is_checked = nest.region.any(&mut |op| matches!(op, Op::Check { .. }));
    (!moves_with(a, j) && is_early(b) && is_early(v) && is_fixed && !is_checked && saved > 8.0)
        .then_some(Chain { sum: inst.results[0], outer, inner, factors: [a, b, v], kept })
}

impl<'k> Rewriter<'k> {
    /// `nest`, with `chain` regrouped.
    pub fn regrouped(&mut self, nest: &'k Nest, chain: &Chain<'k>) -> Nest {
        let Chain { sum, outer, inner, factors: [a, b, v], kept } = chain;
        let (extents, counters) = (self.indices(&nest.extents), &nest.region.params);

        let inner_terms = self.index(&outer.extents[0]);
        let any_results = self.any_points(extents.iter().chain([&inner_terms]));
        let terms = self.index(&inner.extents[0]) * any_results;
        let shape: Vec<Index> =
            kept.iter().map(|&axis| extents[axis].clone()).chain([terms.clone()]).collect();
        let Nest { extents: shape, region } = self.nest(shape, |rewriter, point| {
            let own = kept.iter().map(|&axis| counters[axis]).chain([inner.region.params[0]]);
            rewriter.bind_point(&own.collect::<Vec<_>>(), point);
            vec![rewriter.sum_over(outer, inner_terms, |rewriter| {
                [*b, *v].map(|factor| rewriter.element(factor))
            })]
        });
        let partial = self.new.build(shape, region)[0];
        self.nest_replacing(nest, *sum, |rewriter, point| {
            rewriter.sum_over(inner, terms.clone(), |rewriter| {
                let at = kept
                    .iter()
                    .map(|&axis| point[axis].clone())
                    .chain([rewriter.index(&inner.region.params[0].into())]);
                [rewriter.new.read(partial, at.collect()), rewriter.element(*a)]
            })
        })
    }

    fn element(&mut self, (tensor, indices): Factor) -> Value {
        self.read(tensor, self.indices(indices))
    }

    /// The sum, over the loop of `nest`, of the product of `factors`.
    fn sum_over(
        &mut self,
        nest: &Nest,
        terms: Index,
        factors: impl FnOnce(&mut Self) -> [Value; 2],
    ) -> Value {
        let Nest { extents, region } = self.nest(vec![terms], |rewriter, point| {
            rewriter.bind_point(&nest.region.params, point);
            let [a, b] = factors(rewriter);
            vec![rewriter.new.binary(Binary::Mul, a, b)]
        });
        self.new.reduce(extents, region, Combiner::Operator(Binary::Add))[0]
    }
}

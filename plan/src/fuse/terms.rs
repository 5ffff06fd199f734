//! Gives the costly terms of a lone reduction a nest of their own, in which they can go in lanes and
//! register tiles.

use tensor_kernel_kir::{Combiner, Index, IndexOp, Nest, Op, Value};

use super::rewrite::{Goal, Rewriter};
use crate::{cost, query};

/// How many terms are stored at a time.
const BLOCK: i64 = 4096;

impl<'k> Rewriter<'k> {
    /// The reduction of `nest`, a block of its first axis at a time.
    pub fn reduce_in_blocks(&mut self, nest: &'k Nest, combiner: &Combiner) -> Option<Vec<Value>> {
        combiner.operators()?;
        let is_costly = |op: &Op| {
            let is_short = op.nest().is_some_and(|nest| {
                query::literal_count(&nest.extents).is_some_and(|count| count <= 4)
            });
            matches!(op, Op::Loop(_)) || (cost::is_long_reduction(op) && !is_short)
        };
        let has_effects =
            nest.region.body.iter().any(|inst| query::has_effects(self.old, &inst.op));
        let extents = self.indices(&nest.extents);
        if !matches!(self.goal, Goal::Settle)
            || self.target.vector_bytes() == 0
            || self.is_in_nest()
            || has_effects
            || !nest.region.any(&mut |op| is_costly(op))
        {
            return None;
        }

        let reduce =
            |rewriter: &mut Self,
             extents,
             term: &mut dyn FnMut(&mut Self, &[Index]) -> Vec<Value>| {
                let Nest { extents, region } = rewriter.nest(extents, term);
                rewriter.new.reduce(extents, region, combiner.clone())
            };
        let blocks =
            self.new.facts().operation(IndexOp::Div, &extents[0] + (BLOCK - 1), BLOCK.into());
        Some(reduce(self, vec![blocks], &mut |rewriter, block| {
            let first = &block[0] * BLOCK;
            let count = Index::operation(IndexOp::Min, &extents[0] - &first, BLOCK.into());
            let terms = rewriter.nest(vec![count.clone()], |rewriter, own| {
                let mut term = |rewriter: &mut Self, rest: &[Index]| {
                    rewriter.splice_at(nest, &[&[&first + &own[0]], rest].concat())
                };
                match &extents[1..] {
                    [] => term(rewriter, &[]),
                    rest => reduce(rewriter, rest.to_vec(), &mut term),
                }
            });
            let terms = rewriter.new.build(terms.extents, terms.region);
            reduce(rewriter, vec![count], &mut |rewriter, point| {
                terms.iter().map(|&terms| rewriter.new.read(terms, point.to_vec())).collect()
            })
        }))
    }
}

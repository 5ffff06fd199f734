//! Gives the terms of a lone reduction a nest of their own, in which they can go in lanes and register
//! tiles, or run together with the nest that makes what they read.

use tensor_kernel_kir::{Combiner, Index, IndexOp, Nest, Op, Value};

use super::rewrite::{Goal, Rewriter};
use crate::{cost, query};

/// How many terms are stored at a time.
const BLOCK: i64 = 4096;
const SHORTEST_ROW: i64 = 64;

impl<'k> Rewriter<'k> {
    /// The reduction of `nest`, a block of its first axis at a time.
    pub fn reduce_in_blocks(&mut self, nest: &'k Nest, combiner: &Combiner) -> Option<Vec<Value>> {
        let is_costly = |op: &Op| {
            let is_short = op.nest().is_some_and(|nest| {
                query::literal_count(&nest.extents).is_some_and(|count| count <= 4)
            });
            matches!(op, Op::Loop(_)) || (cost::is_long_reduction(op) && !is_short)
        };
        if !self.may_store_terms(nest, combiner) || !nest.region.any(&mut |op| is_costly(op)) {
            return None;
        }
        let extents = self.indices(&nest.extents);
        let blocks =
            self.new.facts().operation(IndexOp::Div, &extents[0] + (BLOCK - 1), BLOCK.into());
        Some(self.folded(vec![blocks], combiner, |rewriter, block| {
            let first = &block[0] * BLOCK;
            let count = Index::operation(IndexOp::Min, &extents[0] - &first, BLOCK.into());
            rewriter.with_rows_stored(nest, combiner, &first, count)
        }))
    }

    /// The reduction of `nest` from that of each row, if it folds a matrix that has just been made. Each
    /// row is then folded while it is in cache.
    pub fn reduce_by_rows(&mut self, nest: &'k Nest, combiner: &Combiner) -> Option<Vec<Value>> {
        let [rows, .., columns] = nest.extents.as_slice() else { return None };
        let (row, is_long) = (nest.region.params[0], |extent: &Index| {
            extent.as_constant().is_none_or(|extent| extent >= SHORTEST_ROW)
        });
        let is_fresh = |tensor: Value, at: &[Index]| {
            tensor < row
                && at.len() > 1
                && at[0].mentions(row)
                && self.built.contains(&self.value(tensor))
        };
        (self.may_store_terms(nest, combiner)
            && is_long(rows)
            && is_long(columns)
            && query::reads(&nest.region, is_fresh))
        .then(|| self.with_rows_stored(nest, combiner, &Index::ZERO, self.index(rows)))
    }

    fn may_store_terms(&self, nest: &Nest, combiner: &Combiner) -> bool {
        combiner.operators().is_some()
            && matches!(self.goal, Goal::Settle)
            && self.target.vector_bytes() > 0
            && !self.is_in_nest()
            && !query::region_has_effects(self.old, &nest.region)
    }

    /// The reduction of `count` steps of the first loop of `nest`, whose own results are stored first.
    fn with_rows_stored(
        &mut self,
        nest: &'k Nest,
        combiner: &Combiner,
        first: &Index,
        count: Index,
    ) -> Vec<Value> {
        let others = self.indices(&nest.extents[1..]);
        let rows = self.nest(vec![count.clone()], |rewriter, own| {
            let term = |rewriter: &mut Self, rest: &[Index]| {
                rewriter.splice_at(nest, &[&[first + &own[0]], rest].concat())
            };
            match others.is_empty() {
                true => term(rewriter, &[]),
                false => rewriter.folded(others, combiner, term),
            }
        });
        let rows = self.new.build(rows.extents, rows.region);
        self.folded(vec![count], combiner, |rewriter, point| {
            rows.iter().map(|&rows| rewriter.new.read(rows, point.to_vec())).collect()
        })
    }

    /// The reduction of `term` over a box.
    pub fn folded(
        &mut self,
        extents: Vec<Index>,
        combiner: &Combiner,
        term: impl FnOnce(&mut Self, &[Index]) -> Vec<Value>,
    ) -> Vec<Value> {
        let Nest { extents, region } = self.nest(extents, term);
        self.new.reduce(extents, region, combiner.clone())
    }
}

//! Rows that lie end to end and look their terms up, as those of a sparse matrix do. The terms of a
//! block of rows are computed first, in whole vectors, so that no look-up waits for the end of a row.

use tensor_kernel_kir::{
    Binary, Combiner, Compare, Condition, Index, IndexOp, Inst, Nest, Op, Update, Value,
};

use super::rewrite::{Goal, Rewriter};
use crate::cost::LARGEST_CACHED_TABLE;
use crate::query;

const BLOCK: i64 = 128;
/// Shorter rows are quicker term by term.
const SHORTEST_MEAN_ROW: i64 = 12;

/// A reduction over `start..end`, where each row's `start` is the `end` of the one before.
struct Segments<'k> {
    /// What comes before the reduction.
    prefix: &'k [Inst],
    reduce: &'k Inst,
    terms: &'k Nest,
    combiner: &'k Combiner,
    start: Value,
    end: Value,
    /// A tensor in which terms are looked up.
    table: Value,
}

fn segments(nest: &Nest) -> Option<Segments<'_>> {
    let (region, &[row]) = (&nest.region, nest.region.params.as_slice()) else { return None };
    let at = region.body.iter().position(|inst| !inst.op.regions().is_empty())?;
    let (prefix, reduce) = (&region.body[..at], &region.body[at]);
    let Op::Reduce { nest: terms, combiner: combiner @ Combiner::Operator(_) } = &reduce.op else {
        return None;
    };
    let ([extent], &[term]) = (terms.extents.as_slice(), terms.region.params.as_slice()) else {
        return None;
    };
    let bound_at = |place: Index| {
        prefix.iter().filter_map(move |inst| {
            let read = match inst.op {
                Op::Cast(_, narrow) => query::definition(region, narrow)?,
                _ => inst,
            };
            let Op::Read { tensor, indices } = &read.op else { return None };
            (*indices == [place.clone()] && extent.mentions(inst.results[0]))
                .then(|| (*tensor, inst.results[0]))
        })
    };
    let ((starts, start), (ends, end)) =
        (bound_at(row.into()).next()?, bound_at(Index::from(row) + 1).next()?);
    let is_own = |value: Value| (row..=term).contains(&value);
    let (mut is_placed, mut table) = (!terms.region.results.iter().any(|&v| is_own(v)), None);
    for inst in &terms.region.body {
        let has_indices = matches!(inst.op, Op::Read { .. } | Op::Check { .. });
        is_placed &= has_indices || query::is_arithmetic(&inst.op);
        inst.op.for_each_use(&mut |value| is_placed &= has_indices || !is_own(value));
        for index in inst.op.indices() {
            let index = index.with(term, &(Index::from(term) - start));
            is_placed &= !index.any_value(&mut |value| value != term && is_own(value));
            if let (&Op::Read { tensor, .. }, true) = (&inst.op, index.any_value(&mut |v| v > term))
            {
                table = Some(tensor).filter(|&tensor| tensor < row);
            }
        }
        if let Op::Check { condition: Condition::True(value), .. } = inst.op {
            is_placed &= !is_own(value);
        }
    }
    let length = Index::operation(IndexOp::Max, Index::from(end) - start, Index::ZERO);
    (starts == ends && *extent == length && is_placed).then_some(Segments {
        prefix,
        reduce,
        terms,
        combiner,
        start,
        end,
        table: table?,
    })
}

impl<'k> Rewriter<'k> {
    /// The one result of `nest`, computed a block of rows at a time.
    pub fn by_segments(&mut self, nest: &'k Nest, results: &[Value]) -> Option<Vec<Value>> {
        if !matches!(self.goal, Goal::Settle)
            || !self.target.masks_are_free()
            || self.is_in_nest()
            || results.len() > 1
            || !query::is_flat(self.old, &nest.region)
            || query::region_has_effects(self.old, &nest.region)
        {
            return None;
        }
        let (segments, rows) = (segments(nest)?, self.index(&nest.extents[0]));
        let blank = self.blank(results[0]);
        Some(self.each_block(&rows, BLOCK, vec![blank], |rewriter, first, count, carried| {
            rewriter.block_of_segments(nest, &segments, carried[0], first, count)
        }))
    }

    /// `target` with `count` rows from `first` filled in.
    fn block_of_segments(
        &mut self,
        nest: &'k Nest,
        segments: &Segments<'k>,
        target: Value,
        first: &Index,
        count: &Index,
    ) -> Vec<Value> {
        let &Segments { prefix, reduce, terms, combiner, start, end, table } = segments;
        let bounds = |rewriter: &mut Self, row: Index| {
            rewriter.bind_point(&nest.region.params, &[row]);
            prefix.iter().for_each(|inst| rewriter.inst(inst));
            [start, end].map(|bound| rewriter.value(bound))
        };
        let table = self.ty(table);
        let bytes = Index::product(&table.shape) * table.dtype.bytes() as i64;
        let [bytes, cached] = [bytes, LARGEST_CACHED_TABLE.into()].map(|n| self.new.index(&n));
        let is_far = self.new.compare(Compare::Gt, bytes, cached);
        let (all, none) = (self.new.index(count), self.new.index(&Index::ZERO));
        let examined = self.new.select(is_far, all, none);
        // This also makes the checks of each row, which then vouch for every term of the block.
        let ascends =
            self.folded(vec![examined.into()], &Combiner::Operator(Binary::And), |own, row| {
                let [start, end] = bounds(own, first + &row[0]);
                vec![own.new.compare(Compare::Le, start, end)]
            });
        let ([base, _], [_, last]) = (bounds(self, first.clone()), bounds(self, first + count - 1));
        let length = Index::operation(IndexOp::Max, Index::from(last) - base, Index::ZERO);
        let [total, least] = [&length, &(count * SHORTEST_MEAN_ROW)].map(|n| self.new.index(n));
        let is_long = self.new.compare(Compare::Ge, total, least);
        let pays = self.new.binary(Binary::And, is_far, is_long);
        let pays = self.new.binary(Binary::And, pays, ascends[0]);

        let [then, otherwise] = [true, false].map(|pays| {
            self.new.open();
            self.fill(|rewriter| {
                let stored = pays.then(|| {
                    let Nest { extents, region } =
                        rewriter.nest(vec![length.clone()], |own, at| {
                            own.bind(&[start], &[base]);
                            own.bind_point(&terms.region.params, at);
                            own.splice(&terms.region, &[])
                        });
                    rewriter.new.build(extents, region)[0]
                });
                let rows = rewriter.nest(vec![count.clone()], |rewriter, own| {
                    let row = first + &own[0];
                    let [start, _] = bounds(rewriter, row.clone());
                    let extents = rewriter.indices(&terms.extents);
                    match stored {
                        Some(stored) => {
                            let total = rewriter.folded(extents, combiner, |own, at| {
                                vec![own.new.read(stored, vec![&at[0] + start - base])]
                            });
                            rewriter.bind(&reduce.results, &total);
                        }
                        None => rewriter.inst(reduce),
                    }
                    nest.region.body[prefix.len() + 1..]
                        .iter()
                        .for_each(|inst| rewriter.inst(inst));
                    vec![rewriter.new.index(&row), rewriter.value(nest.region.results[0])]
                });
                vec![rewriter.new.update(Update {
                    target,
                    nest: rows,
                    combine: None,
                    distinct: true,
                })]
            })
        });
        self.new.branch(pays, then, otherwise)
    }
}

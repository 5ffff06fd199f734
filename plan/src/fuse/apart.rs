//! Gives each of several reductions down the columns of a matrix a nest of its own. A nest can cut only
//! one into passes, which are what reads the rows in order. On a GPU that goes for any long reductions,
//! since a nest can cut only one into parts, or run only one as a product.

use tensor_kernel_kir::{Index, Inst, Nest, Op, Value};

use super::rewrite::{Goal, Rewriter};
use crate::{Target, cost, query};

/// Fewer rows stay in cache from one reduction to the next.
const FEWEST_ROWS: i64 = 64;

/// Whether `inst` folds many rows, along each of which `column` runs.
fn folds_columns(inst: &Inst, column: Value) -> bool {
    let Op::Reduce { nest, .. } = &inst.op else { return false };
    let walks_rows = |_, at: &[Index]| {
        let (last, rows) = at.split_last().expect("a tensor has an axis");
        last.mentions(column) && rows.iter().any(|row| row.mentions(nest.region.params[0]))
    };
    cost::is_long_reduction(&inst.op)
        && query::literal_count(&nest.extents).is_none_or(|rows| rows >= FEWEST_ROWS)
        && query::reads(&nest.region, walks_rows)
}

/// Whether `inst` folds many terms, and as many at each point of the nest whose values start at `first`.
fn folds_many(inst: &Inst, first: Value) -> bool {
    let Op::Reduce { nest, .. } = &inst.op else { return false };
    query::literal_count(&nest.extents).is_none_or(|terms| terms >= FEWEST_ROWS)
        && !nest.extents.iter().any(|extent| extent.any_value(&mut |value| value >= first))
}

impl<'k> Rewriter<'k> {
    /// `nest`, with all but the last of such reductions computed before it.
    pub fn with_reductions_apart(&mut self, nest: &'k Nest) -> Option<Nest> {
        let (region, &column) = (&nest.region, nest.region.params.last()?);
        let wants_nest = |&at: &usize| match self.target {
            Target::Cuda => folds_many(&region.body[at], region.params[0]),
            _ => folds_columns(&region.body[at], column),
        };
        let mut early: Vec<usize> = (0..region.body.len()).filter(wants_nest).collect();
        early.pop();
        if early.is_empty()
            || !matches!(self.goal, Goal::Settle)
            || self.is_in_nest()
            || !query::is_flat(self.old, region)
            || query::region_has_effects(self.old, region)
        {
            return None;
        }
        let mut stored: Vec<(usize, Vec<Value>)> = Vec::new();
        for at in early {
            let Nest { extents, region } =
                self.up_to(nest, at + 1, &stored, &region.body[at].results);
            stored.push((at, self.new.build(extents, region)));
        }
        Some(self.up_to(nest, region.body.len(), &stored, &region.results))
    }

    /// The first `count` instructions of `nest`, where the results of some are `stored` already.
    fn up_to(
        &mut self,
        nest: &'k Nest,
        count: usize,
        stored: &[(usize, Vec<Value>)],
        results: &[Value],
    ) -> Nest {
        self.nest(self.indices(&nest.extents), |rewriter, point| {
            rewriter.bind_point(&nest.region.params, point);
            for (at, inst) in nest.region.body[..count].iter().enumerate() {
                let Some((_, tensors)) = stored.iter().find(|(own, _)| *own == at) else {
                    rewriter.inst(inst);
                    continue;
                };
                let read = |&tensor: &Value| rewriter.new.read(tensor, point.to_vec());
                let elements: Vec<Value> = tensors.iter().map(read).collect();
                rewriter.bind(&inst.results, &elements);
            }
            rewriter.values(results)
        })
    }
}

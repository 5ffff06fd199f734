//! Gives each of several reductions down the columns of a matrix a nest of its own. A nest can cut only
//! one into passes, which are what reads the rows in order. On a GPU that goes for any long reductions,
//! since a nest can cut only one into parts, or run only one as a product.

use tensor_kernel_kir::{Index, Inst, Nest, Op, Value};

use super::rewrite::{Goal, Rewriter};
use crate::{Target, cost, query};

/// Fewer rows stay in cache from one reduction to the next.
const FEWEST_ROWS: i64 = 64;
/// The most work that is repeated for each element of a row, so that threads can share the row.
const MOST_REPEATED: f64 = 100.0;

/// The positions of some instructions, each with a tensor for each of its results.
pub type Stored = Vec<(usize, Vec<Value>)>;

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
        let (extents, insts) = (self.indices(&nest.extents), Vec::from_iter(&region.body));
        let enter =
            |rewriter: &mut Self, point: &[Index]| rewriter.bind_point(&region.params, point);
        let stored = self.store_apart(&extents, &insts, &early, enter);
        Some(self.nest(extents, |rewriter, point| {
            enter(rewriter, point);
            rewriter.insts_given(&insts, &stored, point);
            rewriter.values(&region.results)
        }))
    }

    /// On a GPU, which of `insts` to store before they become part of a nest with the `inner` axes too,
    /// if that leaves little to repeat along those. `first` is the first value of the outer nest.
    pub fn reductions_before(
        &self,
        insts: &[&Inst],
        first: Value,
        inner: &[Index],
    ) -> Option<Vec<usize>> {
        let early: Vec<usize> =
            (0..insts.len()).filter(|&at| folds_many(insts[at], first)).collect();
        let others = (0..insts.len()).filter(|at| !early.contains(at));
        let repeated: f64 = others.map(|at| cost::of_op(&insts[at].op)).sum();
        let pays = self.target == Target::Cuda
            && !self.is_in_nest()
            && !inner.is_empty()
            && query::literal_count(inner).is_none_or(|count| count >= FEWEST_ROWS)
            && repeated <= MOST_REPEATED
            && !insts.iter().any(|inst| query::has_effects(self.old, &inst.op));
        pays.then_some(early)
    }

    /// Builds a nest over `extents` for each of `insts` that is `early`. `enter` binds a point.
    pub fn store_apart(
        &mut self,
        extents: &[Index],
        insts: &[&'k Inst],
        early: &[usize],
        enter: impl Fn(&mut Self, &[Index]),
    ) -> Stored {
        let mut stored = Stored::new();
        for &at in early {
            let Nest { extents, region } = self.nest(extents.to_vec(), |rewriter, point| {
                enter(rewriter, point);
                rewriter.insts_given(&insts[..=at], &stored, point);
                rewriter.values(&insts[at].results)
            });
            stored.push((at, self.new.build(extents, region)));
        }
        stored
    }

    /// Adds `insts`, but reads the results of those that are `stored` at `point`.
    pub fn insts_given(&mut self, insts: &[&'k Inst], stored: &Stored, point: &[Index]) {
        for (at, &inst) in insts.iter().enumerate() {
            let Some((_, tensors)) = stored.iter().find(|(own, _)| *own == at) else {
                self.inst(inst);
                continue;
            };
            let read = |&tensor: &Value| self.new.read(tensor, point.to_vec());
            let elements: Vec<Value> = tensors.iter().map(read).collect();
            self.bind(&inst.results, &elements);
        }
    }
}

//! A triangle that is filled row by row, each element from those above it and to its left, as in
//! Cholesky's method. Filled column by column instead, the elements below each diagonal one are
//! independent.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, Inst, Kernel, Loop, Op, Value};

use super::rewrite::Rewriter;
use crate::{cost, query};

/// The body of a loop over rows.
struct Triangle<'k> {
    before: &'k [Inst],
    columns: &'k Loop,
    /// What the loop over columns gives.
    filled: Value,
    /// What writes the diagonal element, unless that loop reaches it.
    after: &'k [Inst],
}

/// The extent of each loop, by counter.
type Extents<'k> = FxHashMap<Value, &'k Index>;

/// Whether `index` is the counter `bound`, or that of a loop which cannot pass it.
fn is_at_most(index: &Index, bound: Value, extents: &Extents) -> bool {
    index.as_value().is_some_and(|counter| {
        let ends_there = |&extent: &&Index| {
            [extent.clone(), extent - 1].iter().any(|last| is_at_most(last, bound, extents))
        };
        counter == bound || extents.get(&counter).is_some_and(ends_there)
    })
}

/// Whether `op` writes the matrix only at `place`, and reads it nowhere below or to the right of that.
fn keeps_to(kernel: &Kernel, rows: &Loop, op: &Op, place: [Value; 2], extents: &Extents) -> bool {
    let matrix = rows.region.params[1];
    !op.any(&mut |op| match op {
        Op::Update(update) => {
            update.target < matrix
                || !update.nest.extents.is_empty()
                || query::written_indices(update) != place.map(Index::from)
        }
        Op::Read { tensor, indices } if *tensor >= matrix => {
            kernel.ty(*tensor) != kernel.ty(matrix)
                || !indices.iter().zip(place).all(|(index, own)| is_at_most(index, own, extents))
        }
        Op::Loop(inner) => inner.initial.iter().any(|&value| !kernel.ty(value).is_scalar()),
        op => {
            query::may_be_heard(op)
                || matches!(op, Op::Build(_) | Op::Scan { .. } | Op::Literal(_) | Op::Table(_))
        }
    })
}

fn triangle<'k>(kernel: &Kernel, rows: &'k Loop) -> Option<Triangle<'k>> {
    let (body, &[row, matrix]) = (&rows.region.body, rows.region.params.as_slice()) else {
        return None;
    };
    let at = body
        .iter()
        .position(|inst| !query::is_arithmetic(&inst.op) && !matches!(inst.op, Op::Index(_)))?;
    let (before, Op::Loop(columns), after) = (&body[..at], &body[at].op, &body[at + 1..]) else {
        return None;
    };
    let mut extents = Extents::default();
    rows.region.walk(&mut |inst| match &inst.op {
        Op::Loop(Loop { extent: Some(extent), region, .. }) => {
            extents.extend([(region.params[0], extent)])
        }
        op => extents.extend(
            op.nest()
                .into_iter()
                .flat_map(|nest| nest.region.params.iter().copied().zip(&nest.extents)),
        ),
    });
    let all_keep_to = |insts: &[Inst], column: Value| {
        insts.iter().all(|inst| keeps_to(kernel, rows, &inst.op, [row, column], &extents))
    };
    let reaches_diagonal = after.is_empty();
    (kernel.ty(matrix).rank() == 2
        && [rows, columns].iter().all(|repeat| !repeat.exits && !repeat.parallel)
        && columns.initial == [matrix]
        && columns.extent == Some(Index::from(row) + i64::from(reaches_diagonal))
        && query::is_changed_in_place(rows, 0)
        && columns.region.any(&mut cost::is_long_loop)
        && all_keep_to(&columns.region.body, columns.region.params[0])
        && all_keep_to(after, row))
    .then(|| Triangle { before, columns, filled: body[at].results[0], after })
}

impl<'k> Rewriter<'k> {
    /// The result of a loop over rows, from one over columns.
    pub fn by_columns(
        &mut self,
        rows: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let Triangle { before, columns, filled, after } = triangle(self.old, rows)
            .filter(|_| self.may_sink(rows, initial) && self.new.facts().is_small(extent))?;
        let start_row = |rewriter: &mut Self, row: &Index| {
            rewriter.bind_point(&rows.region.params[..1], std::slice::from_ref(row));
            before.iter().for_each(|inst| rewriter.inst(inst));
        };
        Some(self.counted_loop(extent.clone(), initial.to_vec(), |rewriter, column, matrix| {
            start_row(rewriter, &column);
            let matrix = if after.is_empty() {
                rewriter.iteration_from(columns, &column, &matrix)
            } else {
                rewriter.bind(&[filled], &matrix);
                after.iter().for_each(|inst| rewriter.inst(inst));
                rewriter.values(&rows.region.results)
            };
            rewriter.counted_loop(extent - &column - 1, matrix, |rewriter, step, matrix| {
                start_row(rewriter, &(step + &column + 1));
                rewriter.iteration_from(columns, &column, &matrix)
            })
        }))
    }
}

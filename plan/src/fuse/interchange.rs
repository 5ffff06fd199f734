//! A loop that fills tensors a column at a time, each row from its own past, as in
//! `y[.., t] = f(y[.., t - 1])`. It becomes a loop over rows, which are independent and lie in order.

use tensor_kernel_kir::{Index, Inst, Kernel, Loop, Op, Update, Value};

use super::rewrite::Rewriter;
use super::sink;
use crate::{cost, query};

/// Whether a carried tensor stays whole and in place. Of any other, each row carries its own part.
fn stays_whole(kernel: &Kernel, repeat: &Loop, which: usize) -> bool {
    kernel.ty(repeat.initial[which]).rank() > 1 && query::is_changed_in_place(repeat, which)
}

/// How many rows there are, if no row of a loop's tensors meets another.
fn row_count<'k>(kernel: &Kernel, repeat: &'k Loop) -> Option<&'k Index> {
    let (region, counter) = (&repeat.region, repeat.region.params[0]);
    let nests = sink::nests_of(kernel, repeat)?;
    let rows = nests[0].op.nest()?.extents.first()?;
    let is_whole = |tensor: Value| {
        let which =
            region.params[1..].iter().position(|&own| query::origin(region, tensor) == Some(own));
        which.is_some_and(|which| stays_whole(kernel, repeat, which))
    };
    let keeps_to_rows = |inst: &&Inst| {
        let Some(nest) = inst.op.nest().filter(|nest| nest.extents.first() == Some(rows)) else {
            return false;
        };
        let is_own = |at: &[Index]| at[0].as_value() == Some(nest.region.params[0]);
        let is_placed = match &inst.op {
            Op::Update(update) if is_whole(update.target) => {
                is_own(&query::written_indices(update))
            }
            Op::Update(update) => sink::replaces_all(kernel, repeat, update),
            op => matches!(op, Op::Build(_)),
        };
        // A product needs all the rows at once.
        is_placed
            && query::is_flat(kernel, &nest.region)
            && (nest.extents.len() == 1 || !nest.region.any(&mut cost::is_long_loop))
            && !query::reads(&nest.region, |tensor, at| {
                sink::is_local(repeat, tensor) && !is_own(at)
            })
    };
    let fills_columns = |inst: &&Inst| matches!(&inst.op, Op::Update(update) if query::written_indices(update).iter().any(|at| at.any_value(&mut |value| value >= counter && value < query::first_value_inside(&inst.op))));
    let has_rows = |which: usize| {
        stays_whole(kernel, repeat, which)
            || (kernel.ty(repeat.initial[which]).shape.first() == Some(rows)
                && sink::is_local(repeat, region.results[which])
                && !is_whole(region.results[which]))
    };
    (!rows.any_value(&mut |value| value >= counter)
        && rows.as_constant().is_none_or(|rows| rows > 1)
        && nests.iter().all(keeps_to_rows)
        && nests.iter().any(fills_columns)
        && (0..repeat.initial.len()).all(has_rows))
    .then_some(rows)
}

impl<'k> Rewriter<'k> {
    /// The results of a loop, from one over rows that has it inside.
    pub fn interchanged(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let rows = row_count(self.old, repeat).filter(|_| self.may_sink(repeat, initial))?;
        let (kernel, rows) = (self.old, self.index(rows));
        Some(self.counted_loop(rows, initial.to_vec(), |rewriter, row, tensors| {
            let point = std::slice::from_ref(&row);
            let start = |(which, &tensor): (usize, &Value)| match stays_whole(kernel, repeat, which)
            {
                true => tensor,
                false => rewriter.part_at(tensor, point),
            };
            let first = tensors.iter().enumerate().map(start).collect();
            let last = rewriter.counted_loop(extent.clone(), first, |own, step, carried| {
                own.iteration_at(repeat, &step, &carried, point)
            });
            let end = |(which, (target, last))| match stays_whole(kernel, repeat, which) {
                true => last,
                false => rewriter.with_row(target, &row, last),
            };
            tensors.into_iter().zip(last).enumerate().map(end).collect()
        }))
    }

    /// `target`, with `part` as its row number `row`.
    fn with_row(&mut self, target: Value, row: &Index, part: Value) -> Value {
        let nest = self.nest(self.new.ty(part).shape.clone(), |rewriter, at| {
            let element = rewriter.read_stored(part, at.to_vec());
            [row]
                .into_iter()
                .chain(at)
                .map(|index| rewriter.new.index(index))
                .chain([element])
                .collect()
        });
        self.new.update(Update { target, nest, combine: None, distinct: true })
    }
}

//! A loop that fills matrices a column at a time, each row from its own past, as in
//! `y[.., t] = f(y[.., t - 1])`. It becomes a loop over rows, which are independent and lie in order.

use tensor_kernel_kir::{Index, Inst, Kernel, Loop, Nest, Op, Update, Value};

use super::rewrite::Rewriter;
use super::sink;
use crate::query;

/// How many rows there are, if each tensor of a loop is a vector with one element for each, or a
/// matrix that stays in place, and no row meets another.
fn row_count<'k>(kernel: &Kernel, repeat: &'k Loop) -> Option<&'k Index> {
    let (region, counter) = (&repeat.region, repeat.region.params[0]);
    let nests = sink::nests_of(kernel, repeat)?;
    let [rows] = nests[0].op.nest()?.extents.as_slice() else { return None };
    let is_vector = |tensor: Value| kernel.ty(tensor).shape == std::slice::from_ref(rows);
    let keeps_to_rows = |inst: &&Inst| {
        let Some(Nest { extents, region: inner }) = inst.op.nest() else { return false };
        let is_own = |at: &[Index]| at[0].as_value() == inner.params.first().copied();
        let is_placed = match &inst.op {
            Op::Update(update) => {
                sink::is_local(repeat, update.target)
                    && is_own(&query::written_indices(update))
                    && (is_vector(update.target) || kernel.ty(update.target).rank() > 1)
            }
            op => matches!(op, Op::Build(_)),
        };
        is_placed
            && extents == std::slice::from_ref(rows)
            && query::is_flat(kernel, inner)
            && !query::reads(inner, |tensor, at| sink::is_local(repeat, tensor) && !is_own(at))
    };
    let is_matrix = |which: usize| {
        kernel.ty(repeat.initial[which]).rank() > 1 && query::is_changed_in_place(repeat, which)
    };
    let is_state = |which: usize| {
        is_vector(repeat.initial[which]) && sink::is_local(repeat, region.results[which])
    };
    let mut carried = 0..repeat.initial.len();
    (!rows.any_value(&mut |value| value >= counter)
        && query::literal_count(std::slice::from_ref(rows)).is_none_or(|rows| rows > 1)
        && nests.iter().all(keeps_to_rows)
        && carried.clone().any(is_matrix)
        && carried.all(|which| is_matrix(which) || is_state(which)))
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
        let rows = self.index(rows);
        Some(self.new_loop(Some(rows), initial.to_vec(), false, false, |rewriter, row, tensors| {
            let point = std::slice::from_ref(&row);
            let start = |&tensor: &Value| match rewriter.new.ty(tensor).rank() {
                1 => rewriter.new.read(tensor, point.to_vec()),
                _ => tensor,
            };
            let first = tensors.iter().map(start).collect();
            let last = rewriter.new_loop(
                Some(extent.clone()),
                first,
                false,
                false,
                |own, step, carried| own.iteration_at(repeat, &step, &carried, point),
            );
            let end = |(target, last): (Value, Value)| {
                if !rewriter.new.ty(last).is_scalar() {
                    return last;
                }
                let nest = rewriter.nest(Vec::new(), |own, _| vec![own.new.index(&row), last]);
                rewriter.new.update(Update { target, nest, combine: None, distinct: true })
            };
            tensors.into_iter().zip(last).map(end).collect()
        }))
    }
}

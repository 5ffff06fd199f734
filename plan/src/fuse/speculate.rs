//! Turns a branch into a choice between its sides. A tile then computes a product with no masks, or
//! skips it if no point wants it, and a loop has no branch on its data to mispredict.

use tensor_kernel_kir::{Condition, Index, Op, Region, Value};

use super::rewrite::Rewriter;
use super::siblings::product_in;
use crate::{cost, query};

/// The most instructions of two sides that cost less than a wrong guess between them.
const SHORT_SIDES: usize = 12;

impl<'k> Rewriter<'k> {
    /// What a branch yields, with both `sides` computed, if that is safe and quicker.
    pub fn speculated(&mut self, condition: Value, sides: [&'k Region; 2]) -> Option<Vec<Value>> {
        let has_product = |side: &&Region| product_in(side).is_some();
        let may_run = |side: &&Region| {
            side.results.iter().all(|&value| self.old.ty(value).is_scalar())
                && self.is_safe(side, query::first_value_of(side), &[])
        };
        // LLVM does this itself unless there is a load.
        let is_short = || {
            let is_slow = |op: &Op| cost::of_step(op) > 1.0 || !op.regions().is_empty();
            sides.iter().any(|side| query::reads(side, |_, _| true))
                && !sides.iter().any(|side| side.any(&mut |op| is_slow(op)))
                && sides.map(cost::code_size).iter().sum::<usize>() <= SHORT_SIDES
        };
        let pays = if self.is_in_nest() { sides.iter().any(has_product) } else { is_short() };
        if self.target.vector_bytes() == 0 || !pays || !sides.iter().all(may_run) {
            return None;
        }
        self.has_restructured = true;
        let [then, otherwise] = sides.map(|side| self.splice(side, &[]));
        Some(
            then.into_iter()
                .zip(otherwise)
                .map(|(a, b)| self.new.select(condition, a, b))
                .collect(),
        )
    }

    /// Whether a region can run whatever the condition. `loops` are those around it in the branch.
    fn is_safe(&self, region: &Region, first_inside: Value, loops: &[(Value, &Index)]) -> bool {
        let is_in_range = |(index, size): (&Index, &Index)| match index
            .any_value(&mut |value| value >= first_inside)
        {
            true => index.as_value().is_some_and(|counter| loops.contains(&(counter, size))),
            false => self
                .new
                .proves(&Condition::InRange { index: self.index(index), length: self.index(size) }),
        };
        region.body.iter().all(|inst| match &inst.op {
            Op::Read { tensor, indices } => {
                *tensor < first_inside
                    && !self.is_inlined(*tensor)
                    && indices.iter().zip(&self.old.ty(*tensor).shape).all(is_in_range)
            }
            Op::Reduce { nest, combiner } => {
                // An extent that is no tensor's size might be negative outside the branch.
                let is_size = |extent: &Index| {
                    query::reads(&nest.region, |tensor, _| {
                        self.old.ty(tensor).shape.contains(extent)
                    })
                };
                let own = nest.region.params.iter().copied().zip(&nest.extents);
                let loops: Vec<_> = loops.iter().copied().chain(own).collect();
                combiner.operators().is_some()
                    && nest.extents.iter().all(is_size)
                    && self.is_safe(&nest.region, first_inside, &loops)
            }
            op => query::is_arithmetic(op) || matches!(op, Op::Index(_)),
        })
    }
}

//! Takes out of a loop the products of a shared matrix that no iteration waits for, as the inputs of a
//! recurrent layer are. Those of a block of iterations are one product, with register tiles.

use tensor_kernel_kir::{Index, Inst, Loop, Nest, Op, Value};

use super::lift::{BLOCK, multiplies_shared_matrix};
use super::rewrite::Rewriter;
use crate::query;

impl<'k> Rewriter<'k> {
    /// The results of a loop, as a loop over blocks.
    pub fn with_products_ahead(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let (region, counter) = (&repeat.region, repeat.region.params[0]);
        let is_constant = |inst: &&Inst| matches!(inst.op, Op::Const(_));
        let constants: Vec<&Inst> = region.body.iter().filter(is_constant).collect();
        let is_free = |inst: &&'k Inst| {
            let Op::Build(nest) = &inst.op else { return false };
            let mut is_free = !self.used_whole.contains(&inst.results[0])
                && inst.results.len() == 1
                && nest.extents.len() == 1
                && !nest.extents[0].any_value(&mut |value| value >= counter)
                && multiplies_shared_matrix(self.old, nest, counter, counter)
                && query::is_flat(self.old, &nest.region)
                && !nest.region.any(&mut query::may_be_heard);
            inst.op.for_each_use(&mut |value| {
                is_free &= value <= counter
                    || value >= nest.region.params[0]
                    || constants.iter().any(|constant| constant.results[0] == value)
            });
            is_free
        };
        // What follows a check may be safe only because of it.
        let unchecked = region.body.iter().take_while(|inst| !matches!(inst.op, Op::Check { .. }));
        let free: Vec<&Inst> = unchecked.filter(is_free).collect();
        if free.is_empty() || repeat.parallel || region.any(&mut |op| matches!(op, Op::Loop(_))) {
            return None;
        }
        self.in_blocks(repeat, extent, initial, BLOCK, |rewriter, first, count, _| {
            let ahead = |inst: &&'k Inst| {
                let inner = inst.op.nest().expect("it is a build");
                let extents = vec![count.clone(), rewriter.index(&inner.extents[0])];
                let Nest { extents, region } = rewriter.nest(extents, |rewriter, point| {
                    rewriter.bind_point(&[counter], &[first + &point[0]]);
                    constants.iter().for_each(|constant| rewriter.inst(constant));
                    rewriter.splice_at(inner, &point[1..])
                });
                (inst.results[0], rewriter.new.build(extents, region)[0])
            };
            let tensors: Vec<(Value, Value)> = free.iter().map(ahead).collect();
            move |rewriter: &mut Self, step: &Index| {
                let rows = tensors.iter().map(|&(old, all)| (old, (all, vec![step.clone()])));
                rewriter.slices.extend(rows);
            }
        })
    }
}

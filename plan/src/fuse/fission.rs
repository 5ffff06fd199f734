//! Takes out of an ordered loop the work that needs no order, such as finding the bins of a
//! histogram, and does it ahead in lanes, a block of iterations at a time.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Index, Inst, Kernel, Loop, Nest, Op, Value};

use super::rewrite::Rewriter;
use crate::query;

const BLOCK: i64 = 512;
/// The least work, in instructions, that pays for storing each value.
const LEAST_WORK: usize = 3;

/// The body of a loop, with that of a single write in its place.
fn steps(repeat: &Loop) -> Option<Vec<&Inst>> {
    let mut steps = Vec::new();
    for inst in &repeat.region.body {
        match &inst.op {
            Op::Update(update) if update.nest.extents.is_empty() => {
                steps.extend(&update.nest.region.body)
            }
            _ => {}
        }
        steps.push(inst);
    }
    let is_flat = |inst: &&Inst| {
        inst.op.nest().map_or(!matches!(inst.op, Op::Loop(_)), |nest| nest.extents.is_empty())
    };
    steps.iter().all(is_flat).then_some(steps)
}

/// The instructions that can run ahead, and the values that the others take from them.
fn free_part<'k>(kernel: &Kernel, repeat: &'k Loop) -> Option<(Vec<&'k Inst>, Vec<Value>)> {
    let (region, steps) = (&repeat.region, steps(repeat)?);
    let mut bound: FxHashSet<Value> = region.params[1..].iter().copied().collect();
    let (mut moving, mut has_checked) = (FxHashSet::from_iter([region.params[0]]), false);
    let (free, ordered): (Vec<&Inst>, Vec<&Inst>) = steps.into_iter().partition(|inst| {
        has_checked |= inst.op.any(&mut |op| matches!(op, Op::Check { .. }));
        let mut is_free = match inst.op {
            Op::Read { .. } => !has_checked,
            Op::Index(_) | Op::Table(_) => true,
            ref op => query::is_arithmetic(op),
        };
        let mut moves = false;
        inst.op.for_each_use(&mut |value| {
            is_free &= !bound.contains(&value);
            moves |= moving.contains(&value);
        });
        bound.extend(inst.results.iter().filter(|_| !is_free));
        moving.extend(inst.results.iter().filter(|_| moves));
        is_free
    });
    let mut wanted: FxHashSet<Value> = region.results.iter().copied().collect();
    for inst in ordered {
        match &inst.op {
            Op::Update(update) => wanted.extend(&update.nest.region.results),
            op => op.for_each_use(&mut |value| wanted.extend([value])),
        }
    }
    let (mut stored, mut work) = (Vec::new(), 0);
    for inst in free.iter().rev().filter(|inst| moving.contains(&inst.results[0])) {
        match inst.op {
            // These cost no more to do again than to load.
            Op::Index(_) | Op::Read { .. } if wanted.contains(&inst.results[0]) => {
                inst.op.for_each_use(&mut |value| wanted.extend([value]))
            }
            Op::Index(_) | Op::Read { .. } => {}
            _ => {
                work += 1;
                stored.extend(inst.results.iter().filter(|result| wanted.contains(result)));
            }
        }
    }
    let is_heard = query::region_has_effects(kernel, region);
    (!stored.is_empty() && work >= LEAST_WORK * stored.len() && !is_heard).then_some((free, stored))
}

impl<'k> Rewriter<'k> {
    /// The results of a loop, as a loop over blocks.
    pub fn in_two_parts(
        &mut self,
        repeat: &'k Loop,
        extent: &Index,
        initial: &[Value],
    ) -> Option<Vec<Value>> {
        let (free, stored) = &free_part(self.old, repeat).filter(|_| !repeat.parallel)?;
        self.in_blocks(repeat, extent, initial, BLOCK, |rewriter, first, count, _| {
            let Nest { extents, region } = rewriter.nest(vec![count.clone()], |rewriter, point| {
                rewriter.bind_point(&repeat.region.params[..1], &[first + &point[0]]);
                free.iter().for_each(|inst| rewriter.inst(inst));
                rewriter.values(stored)
            });
            let tensors = rewriter.new.build(extents, region);
            move |rewriter: &mut Self, step: &Index| {
                let values =
                    tensors.iter().map(|&tensor| rewriter.new.read(tensor, vec![step.clone()]));
                rewriter.given = stored.iter().copied().zip(values).collect();
            }
        })
    }
}

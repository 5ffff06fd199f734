//! Carried values that nothing reads once their loop has ended. A lane that has left the loop need not
//! keep them, so they need not wait for its mask.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Kernel, Loop, Op, Region, Unary, Value};

use crate::query;

/// The results of loops that nothing uses, and for each `If` that yields the next value of one, the
/// side whose value is never seen because the loop then ends.
#[derive(Default)]
pub struct Unseen {
    pub results: FxHashSet<Value>,
    pub sides: FxHashSet<(Value, bool)>,
}

pub fn unseen(kernel: &Kernel) -> Unseen {
    let (mut uses, mut unseen) = (vec![0_u32; kernel.types.len()], Unseen::default());
    kernel.body.for_each_use(&mut |value| uses[value.0 as usize] += 1);
    kernel.body.walk(&mut |inst| {
        let Op::Loop(Loop { region, exits, .. }) = &inst.op else { return };
        for (&result, &next) in inst.results.iter().zip(&region.results) {
            if uses[result.0 as usize] == 0 && kernel.ty(result).is_scalar() {
                unseen.results.insert(result);
                let exit = region.results.last().filter(|_| *exits);
                exit.into_iter().for_each(|&exit| unseen.note(region, next, exit, &uses));
            }
        }
    });
    unseen
}

impl Unseen {
    /// `region` yields `next`, which is never seen if `exit` is true.
    fn note(&mut self, region: &Region, next: Value, exit: Value, uses: &[u32]) {
        let Some(inst) = query::definition(region, next).filter(|_| uses[next.0 as usize] == 1)
        else {
            return;
        };
        let Op::If { condition, then, otherwise } = &inst.op else { return };
        let yielded = |side: &Region, result: Value| {
            Some(side.results[inst.results.iter().position(|&own| own == result)?])
        };
        let is_negation = query::definition(region, exit)
            .is_some_and(|inst| inst.op == Op::Unary(Unary::Not, *condition));
        for (side, taken) in [(then, true), (otherwise, false)] {
            let own_exit = yielded(side, exit);
            let is_true = |exit| {
                query::definition(side, exit).is_some_and(|inst| inst.op == Op::Const(true.into()))
            };
            if own_exit.is_some_and(is_true) || if taken { exit == *condition } else { is_negation }
            {
                self.sides.insert((next, taken));
            } else if let Some((next, exit)) = yielded(side, next).zip(own_exit) {
                self.note(side, next, exit, uses);
            }
        }
    }
}

//! Finds the loops whose iterations may run in any order.

use tensor_kernel_kir::dependence::{self, Sharing};
use tensor_kernel_kir::{Builder, Loop, Op, Region};

use crate::cost;
use crate::query;

/// The dependence test compares accesses in pairs, so only a loop that asks for it may be larger.
const LARGEST_TESTED: usize = 2000;
const DEEPEST_TESTED: usize = 10;

fn depth(region: &Region) -> usize {
    region
        .body
        .iter()
        .flat_map(|inst| inst.op.regions())
        .map(|inner| 1 + depth(inner))
        .max()
        .unwrap_or(0)
}

/// How the iterations of a loop that was just closed share each carried value, if they are free to
/// run in any order without changing any result that the language fixes.
pub fn sharing(builder: &mut Builder, repeat: &Loop) -> Option<Vec<Sharing>> {
    let keeps_order = |op: &Op| matches!(op, Op::Print { .. } | Op::Extern { .. });
    let unasked = !repeat.parallel;
    if repeat.exits
        || repeat.extent.is_none()
        || (unasked
            && (cost::code_size(&repeat.region) > LARGEST_TESTED
                || depth(&repeat.region) > DEEPEST_TESTED
                || repeat.region.any(&mut |op| keeps_order(op))))
    {
        return None;
    }
    let sharing = dependence::test(builder, repeat).ok()?;
    let yields = &repeat.region.results;
    let allowed = |(which, sharing): (usize, &Sharing)| {
        let ty = builder.ty(repeat.initial[which]);
        match sharing {
            Sharing::Disjoint if ty.is_scalar() => yields[which] == repeat.region.params[which + 1],
            Sharing::Disjoint => query::is_changed_in_place(repeat, which),
            Sharing::Accumulated(op) => {
                op.identity(ty.dtype).is_some()
                    && !ty.dtype.is_half()
                    && !(unasked && ty.dtype.is_float())
            }
            Sharing::Mixed => false,
        }
    };
    sharing.iter().enumerate().all(allowed).then_some(sharing)
}

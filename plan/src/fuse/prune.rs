//! Removes what nothing needs.

use tensor_kernel_kir::{FailureKind, Kernel, Op, Region, Value};

use crate::query::has_effects;

pub fn prune(kernel: &mut Kernel) {
    let mut body = std::mem::take(&mut kernel.body);
    prune_region(kernel, &mut body, &mut vec![false; kernel.types.len()]);
    kernel.body = body;
}

fn prune_region(kernel: &Kernel, region: &mut Region, needed: &mut [bool]) {
    let need = |needed: &mut [bool], value: Value| needed[value.0 as usize] = true;
    region.results.iter().for_each(|&value| need(needed, value));
    let mut kept = Vec::new();
    for mut inst in std::mem::take(&mut region.body).into_iter().rev() {
        let is_needed = |value: &Value| needed[value.0 as usize];
        // An unused tensor or branch need not have its elements checked.
        let must_run = match &inst.op {
            Op::Check { .. } | Op::Loop(_) => true,
            Op::If { .. } => inst.op.any(&mut |op| match op {
                Op::Check { site, .. } => {
                    kernel.sites[site.0 as usize].kind == Some(FailureKind::Shape)
                }
                op => matches!(op, Op::Loop(_)),
            }),
            _ => false,
        };
        if !(must_run || inst.results.iter().any(is_needed) || has_effects(kernel, &inst.op)) {
            continue;
        }
        if matches!(inst.op, Op::If { .. } | Op::Build(_)) && inst.results.iter().any(is_needed) {
            for inner in inst.op.regions_mut() {
                let mut results = inst.results.iter();
                inner.results.retain(|_| results.next().is_some_and(is_needed));
            }
            inst.results.retain(is_needed);
        }
        inst.op.for_each_operand(&mut |value| need(needed, value));
        for size in inst.results.iter().flat_map(|&result| &kernel.ty(result).shape) {
            size.for_each_value(&mut |value| need(needed, value));
        }
        inst.op.regions_mut().into_iter().for_each(|inner| prune_region(kernel, inner, needed));
        kept.push(inst);
    }
    kept.reverse();
    region.body = kept;
}

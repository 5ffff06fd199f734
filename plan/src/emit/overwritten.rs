//! Tensors whose first value nothing sees, as when a loop writes every element of `zeros_like(x)`.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Index, Kernel, Op, Region, Update, Value};

use crate::query::{self, Definitions};
use crate::schedule::{Reach, carried_slice};

/// The results of `Build`s that need not be computed.
pub fn overwritten(kernel: &Kernel, definitions: &Definitions) -> FxHashSet<Value> {
    let mut found = FxHashSet::default();
    let mut search = |region: &Region| {
        for inst in &region.body {
            if let (Op::Build(nest), &[tensor]) = (&inst.op, inst.results.as_slice())
                && nest.region.body.iter().all(|inst| query::is_arithmetic(&inst.op))
                && is_overwritten(
                    kernel,
                    definitions,
                    region,
                    tensor,
                    &mut vec![None; kernel.ty(tensor).rank()],
                )
            {
                found.insert(tensor);
            }
        }
    };
    search(&kernel.body);
    kernel.body.walk(&mut |inst| inst.op.regions().into_iter().for_each(&mut search));
    found
}

/// Whether all that `region` does with `tensor` is to replace each element of a part of it. That part
/// lies at the `counters` along some axes, and spans the others.
fn is_overwritten(
    kernel: &Kernel,
    definitions: &Definitions,
    region: &Region,
    tensor: Value,
    counters: &mut [Option<Value>],
) -> bool {
    let (mut uses, shape) = (0, &kernel.ty(tensor).shape);
    region.for_each_use(&mut |value| uses += usize::from(value == tensor));
    uses == 1
        && region.body.iter().any(|inst| match &inst.op {
            Op::Update(update) if update.target == tensor => {
                covers(update, definitions, shape, counters)
            }
            Op::Loop(repeat) if !repeat.exits => {
                let Some(which) = repeat.initial.iter().position(|&own| own == tensor) else {
                    return false;
                };
                // Each iteration must keep to a place of its own, or it might see what a later one replaces.
                let slice = carried_slice(kernel, definitions, repeat, which);
                let own = slice.and_then(|slice| {
                    slice.0.iter().position(|reach| *reach == Reach::Own(Index::ZERO))
                });
                own.is_some_and(|axis| {
                    repeat.extent.as_ref() == Some(&shape[axis])
                        && query::is_changed_in_place(repeat, which)
                        && counters[axis].replace(repeat.region.params[0]).is_none()
                        && is_overwritten(
                            kernel,
                            definitions,
                            &repeat.region,
                            repeat.region.params[which + 1],
                            counters,
                        )
                })
            }
            _ => false,
        })
}

fn covers(
    update: &Update,
    definitions: &Definitions,
    shape: &[Index],
    counters: &[Option<Value>],
) -> bool {
    let mut unused: Vec<_> = update.nest.region.params.iter().zip(&update.nest.extents).collect();
    let written = query::resolved(&query::written_indices(update), definitions);
    let is_covered = |((index, size), counter): ((&Index, &Index), &Option<Value>)| match counter {
        Some(_) => index.as_value() == *counter,
        None => {
            let own = unused
                .iter()
                .position(|&(&own, extent)| index.as_value() == Some(own) && extent == size);
            own.map(|own| unused.remove(own)).is_some()
        }
    };
    update.combine.is_none()
        && written.iter().zip(shape).zip(counters).all(is_covered)
        && unused.is_empty()
}

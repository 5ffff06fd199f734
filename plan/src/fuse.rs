//! KIR to KIR: tensors that are not worth storing are computed where they are read.

mod checks;
mod choose;
mod hazards;
mod independence;
mod prune;
mod rewrite;

use rustc_hash::FxHashMap;
use tensor_kernel_kir::dependence::Sharing;
use tensor_kernel_kir::{Kernel, Value};

/// Each round can expose more: a nest that stacks tensors merges with its inner one only after what
/// that one reads has been fused into it.
const MOST_ROUNDS: usize = 6;

/// For each loop whose iterations may run in any order, by its counter: how they share each
/// carried value.
pub type Independent = FxHashMap<Value, Vec<Sharing>>;

/// A kernel whose remaining tensors are all stored, and whose updates can all be done in place.
pub struct Fused {
    pub kernel: Kernel,
    pub independent: Independent,
}

pub fn fuse(kernel: &Kernel) -> Fused {
    let mut fused = Fused {
        kernel: kernel.clone(),
        independent: Independent::default(),
    };
    prune::prune(&mut fused.kernel);
    for round in 0..MOST_ROUNDS {
        let inlined = choose::inlined_builds(&fused.kernel);
        if round > 0 && inlined.is_empty() && !(round < 3 && has_stacks(&fused.kernel)) {
            break;
        }
        fused = rewrite::rewrite(&fused.kernel, &inlined);
        prune::prune(&mut fused.kernel);
    }
    fused
}

fn has_stacks(kernel: &Kernel) -> bool {
    kernel.body.any(&mut |op| {
        op.nest().is_some_and(|nest| {
            nest.region
                .results
                .iter()
                .any(|&value| !kernel.ty(value).is_scalar())
        })
    })
}

//! KIR to KIR: tensors that are not worth storing are computed where they are read, and loops that
//! need no order become nests.

mod ahead;
mod apart;
mod builds;
mod cells;
mod checks;
mod choose;
mod dots;
mod extremes;
mod fields;
mod fission;
mod folds;
mod hazards;
mod history;
mod independence;
mod interchange;
mod invariants;
mod lift;
mod loops;
mod peel;
mod pivots;
mod prune;
mod raise;
mod reassociate;
mod rebuild;
mod rewrite;
mod segments;
mod siblings;
mod sink;
mod small;
mod speculate;
mod stencils;
mod survey;
mod terms;
mod triangles;
mod whiles;

use rustc_hash::FxHashMap;
use tensor_kernel_kir::dependence::Sharing;
use tensor_kernel_kir::{Kernel, Value};

use self::rewrite::Goal;
use crate::Target;

/// Each round can expose more: a loop becomes a nest only after the loop inside it has.
const MOST_ROUNDS: usize = 12;

/// What is known of a kernel's loops.
#[derive(Default)]
pub struct LoopFacts {
    /// For each loop whose iterations may run in any order, by its counter: how they share each
    /// carried value.
    pub independent: FxHashMap<Value, Vec<Sharing>>,
}

/// A kernel whose remaining tensors are all stored, and whose updates need no copy of their targets.
pub struct Fused {
    pub kernel: Kernel,
    pub loops: LoopFacts,
}

pub fn fuse(kernel: &Kernel, target: Target) -> Fused {
    let mut fused = Fused { kernel: kernel.clone(), loops: LoopFacts::default() };
    prune::prune(&mut fused.kernel);
    let loops = fields::loops_with_fields(&fused.kernel);
    if !loops.is_empty()
        && target.vector_bytes() > 0
        && let (split, true) = rewrite::rewrite(&fused, Goal::Split(&loops), target)
    {
        fused.kernel = split.kernel;
        prune::prune(&mut fused.kernel);
    }
    for round in 0..MOST_ROUNDS {
        let inlined = choose::inlined_builds(&fused.kernel, target);
        let has_restructured;
        (fused, has_restructured) = rewrite::rewrite(&fused, Goal::Inline(&inlined), target);
        prune::prune(&mut fused.kernel);
        // The first round only finds out which loops are independent.
        if !has_restructured && (round > 0 || fused.loops.independent.is_empty()) {
            break;
        }
    }
    (fused, _) = rewrite::rewrite(&fused, Goal::Settle, target);
    prune::prune(&mut fused.kernel);
    fused
}

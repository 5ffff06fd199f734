//! When each tensor is last needed. Dropping it then frees its memory, and lets an update that holds
//! the only reference write in place.

use rustc_hash::FxHashSet;

use crate::{Kernel, Op, Region, Value};

/// The tensors to drop while a region runs.
pub(super) struct Lifetimes {
    pub on_entry: Vec<Value>,
    /// One for each instruction.
    pub steps: Vec<Step>,
    /// After what the region yields has been taken.
    pub on_exit: Vec<Value>,
}

/// The tensors to drop while an instruction runs.
pub(super) struct Step {
    /// After a loop has taken its initial values.
    pub early: Vec<Value>,
    /// After all is read, and before an update writes.
    pub late: Vec<Value>,
    /// Its own results, if nothing needs them.
    pub unused: Vec<Value>,
    /// In the order of [`Op::regions`].
    pub regions: Vec<Lifetimes>,
}

impl Lifetimes {
    /// `inherited` are outer tensors that nothing needs after this region.
    pub fn of(kernel: &Kernel, region: &Region, inherited: &[Value]) -> Lifetimes {
        let defined = region.body.iter().flat_map(|inst| &inst.results);
        let owned = inherited.iter().chain(&region.params).chain(defined).copied();
        let mut unneeded: FxHashSet<_> = owned.filter(|&v| !kernel.ty(v).is_scalar()).collect();
        let on_exit = region.results.iter().copied().filter(|v| unneeded.remove(v)).collect();
        let backwards = region.body.iter().rev().map(|inst| {
            let mut dying = Vec::new();
            inst.op.for_each_use(&mut |value| dying.extend(unneeded.take(&value)));
            let mut step = Step::of(kernel, &inst.op, dying);
            step.unused.extend(inst.results.iter().filter_map(|value| unneeded.take(value)));
            step
        });
        let mut steps: Vec<Step> = backwards.collect();
        steps.reverse();
        Lifetimes { on_entry: unneeded.into_iter().collect(), steps, on_exit }
    }
}

impl Step {
    fn of(kernel: &Kernel, op: &Op, dying: Vec<Value>) -> Step {
        // Only a branch runs at most once, and so may drop what lies outside it.
        let inherited = if matches!(op, Op::If { .. }) { dying.as_slice() } else { &[] };
        let regions = op.regions().into_iter();
        let regions = regions.map(|region| Lifetimes::of(kernel, region, inherited)).collect();
        let mut early = Vec::new();
        if let Op::Loop(repeat) = op {
            early.clone_from(&dying);
            repeat.region.for_each_use(&mut |used| early.retain(|&value| value != used));
        }
        Step { early, late: dying, unused: Vec::new(), regions }
    }
}

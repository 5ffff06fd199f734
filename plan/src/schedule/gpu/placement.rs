//! What runs in a thread of the GPU, and what the host must do or know.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Index, Inst, Kernel, Op, Region, Value};

use crate::fuse::LoopFacts;
use crate::query;

/// Within sequential code, a nest of at most this many points is not worth a launch.
const FEW_POINTS: i64 = 64;

/// Answers questions about the instructions of one kernel.
#[derive(Clone, Copy)]
pub struct Placement<'k> {
    pub kernel: &'k Kernel,
    pub loops: &'k LoopFacts,
}

impl Placement<'_> {
    /// Whether threads can run `region`, whose own values start at `first_inside`: it takes nothing
    /// from the caller's lists, and the host can size every tensor that it makes.
    pub fn region_fits(self, region: &Region, first_inside: Value) -> bool {
        let is_outside = |size: &Index| !size.any_value(&mut |value| value >= first_inside);
        let mut fits = true;
        region.walk(&mut |inst| {
            let mut sizes = inst.results.iter().flat_map(|&result| &self.kernel.ty(result).shape);
            fits &= !is_argument(&inst.op) && sizes.all(is_outside);
        });
        fits
    }

    pub fn fits(self, op: &Op) -> bool {
        let first_inside = query::first_value_inside(op);
        !is_argument(op)
            && op.regions().into_iter().all(|region| self.region_fits(region, first_inside))
    }

    /// Whether `op` itself has work for many threads.
    fn is_wide(self, op: &Op) -> bool {
        let is_many =
            |extents| query::literal_count(extents).is_none_or(|count| count > FEW_POINTS);
        match op {
            Op::Loop(repeat) => {
                self.loops.independent.contains_key(&repeat.region.params[0])
                    && is_many(repeat.extent.as_slice())
            }
            _ => op.nest().is_some_and(|nest| is_many(&nest.extents)),
        }
    }

    /// Whether `op` is best left whole to one thread.
    pub fn is_serial(self, op: &Op) -> bool {
        self.fits(op) && !op.any(&mut |op| self.is_wide(op))
    }

    /// Whether one run of `region` makes tensors that many threads could share, and has no long loop
    /// that only one could run.
    pub fn has_wide_stages(self, region: &Region) -> bool {
        let mut has_wide = false;
        region.walk(&mut |inst| {
            has_wide |= self.is_wide(&inst.op) && query::makes_tensors(self.kernel, inst);
        });
        has_wide && !region.any(&mut |op| matches!(op, Op::Loop(_)) && self.is_serial(op))
    }

    pub fn makes_tensors(self, region: &Region) -> bool {
        let yields_tensors = region.results.iter().any(|&value| !self.kernel.ty(value).is_scalar());
        yields_tensors || region.body.iter().any(|inst| query::makes_tensors(self.kernel, inst))
    }

    /// Whether the host never runs anything inside `inst`.
    fn stays_on_device(self, inst: &Inst) -> bool {
        let gives_scalars = inst.results.iter().all(|&result| self.kernel.ty(result).is_scalar());
        let has_stages = inst.op.regions().into_iter().any(|region| self.makes_tensors(region));
        match &inst.op {
            Op::Loop(_) => self.is_serial(&inst.op),
            Op::Update(update) if update.nest.extents.is_empty() => self.is_serial(&inst.op),
            op if op.nest().is_some() && !has_stages => self.fits(op),
            op => gives_scalars && self.is_serial(op),
        }
    }

    /// The scalars that the host needs. It waits for any of these that the GPU computes.
    pub fn wanted_by_host(self) -> FxHashSet<Value> {
        let mut wanted = FxHashSet::default();
        let mut want = |value| wanted.extend([value]);
        let sizes = self.kernel.types.iter().flat_map(|ty| &ty.shape);
        sizes.for_each(|size| size.for_each_value(&mut want));
        // Any check may be what proves that an item of a list exists.
        let has_lists = self.kernel.params.iter().any(|param| param.lists > 0);
        self.kernel.body.walk(&mut |inst| match &inst.op {
            Op::Read { .. } | Op::Index(_) => {}
            op @ Op::Check { .. } if has_lists => op.for_each_operand(&mut want),
            Op::Check { .. } => {}
            op => op.indices().into_iter().for_each(|index| index.for_each_value(&mut want)),
        });
        self.wanted_in(&self.kernel.body, &mut want);
        let mut all = Vec::new();
        self.kernel.body.walk(&mut |inst| all.push(inst));
        see_through_indices(all.into_iter(), &mut wanted);
        wanted
    }

    fn wanted_in(self, region: &Region, want: &mut dyn FnMut(Value)) {
        region.results.iter().copied().for_each(&mut *want);
        for inst in region.body.iter().filter(|inst| !self.stays_on_device(inst)) {
            inst.op.for_each_operand(want);
            if let Op::Update(update) = &inst.op {
                query::written_indices(update).iter().for_each(|index| index.for_each_value(want));
            }
            inst.op.regions().into_iter().for_each(|inner| self.wanted_in(inner, want));
        }
    }
}

fn is_argument(op: &Op) -> bool {
    matches!(op, Op::Argument { .. } | Op::ArgumentSize { .. })
}

/// Adds to `needed` the values in the formulas that `insts` give for them, since an update's writes are
/// built from those formulas.
pub(super) fn see_through_indices<'k>(
    insts: impl DoubleEndedIterator<Item = &'k Inst>,
    needed: &mut FxHashSet<Value>,
) {
    for inst in insts.rev().filter(|inst| matches!(inst.op, Op::Index(_))) {
        if needed.contains(&inst.results[0]) {
            inst.op.for_each_operand(&mut |value| needed.extend([value]));
        }
    }
}

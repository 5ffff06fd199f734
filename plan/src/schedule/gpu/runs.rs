//! Finds the instructions of the host's skeleton that share a launch.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Inst, Op, Value};

use super::placement::{Placement, see_through_indices};
use super::rows::Rows;
use crate::group::Step;
use crate::query;

/// Instructions that one launch runs.
pub struct Run<'k> {
    pub insts: Vec<&'k Inst>,
    /// Their results that are used afterwards.
    pub kept: Vec<Value>,
    /// The rows that they sweep. Otherwise they are scalar code, for one thread.
    pub rows: Option<Rows>,
}

struct Finder<'k, 'p> {
    placement: Placement<'p>,
    steps: Vec<Step<'k>>,
    /// Instructions that may yet be joined by others: scalar code, or else builds.
    pending: Vec<&'k Inst>,
    pending_results: FxHashSet<Value>,
    are_scalar: bool,
}

/// An order in which the host can run `insts`. `in_cells` says which scalars from outside only the GPU
/// has, and `wanted` which scalars the host will fetch. `kept` are needed afterwards.
pub fn steps<'k>(
    placement: Placement,
    insts: &[&'k Inst],
    kept: &[Value],
    in_cells: &dyn Fn(Value) -> bool,
    wanted: &FxHashSet<Value>,
) -> Vec<Step<'k>> {
    let kernel = placement.kernel;
    let (steps, pending, pending_results) = Default::default();
    let mut finder = Finder { placement, steps, pending, pending_results, are_scalar: false };
    let mut late: FxHashSet<Value> = FxHashSet::default();
    for &inst in insts {
        let (mut needs_device, mut needs_pending) = (query::makes_tensors(kernel, inst), false);
        inst.op.for_each_use(&mut |value| {
            needs_device |=
                !kernel.ty(value).is_scalar() || late.contains(&value) || in_cells(value);
            needs_pending |= finder.pending_results.contains(&value);
        });
        let gives_scalars = inst.results.iter().all(|&result| kernel.ty(result).is_scalar());
        let is_serial = placement.is_serial(&inst.op);
        let is_scalar_code = needs_device && gives_scalars && is_serial;
        let is_reduction = matches!(inst.op, Op::Reduce { .. });
        if is_scalar_code || is_reduction || (is_serial && needs_device) {
            late.extend(inst.results.iter().filter(|result| !wanted.contains(result)));
        }
        if is_scalar_code && query::makes_tensors(kernel, inst) {
            // The host must know their sizes before the launch.
            finder.flush();
        }
        if is_scalar_code || matches!(inst.op, Op::Build(_)) {
            finder.add(inst, is_scalar_code);
            continue;
        }
        // What the host does alone goes first, and leaves the pending run whole.
        let is_free = (!needs_device && is_serial) || matches!(inst.op, Op::Table(_));
        if needs_pending || !is_free {
            finder.flush();
        }
        finder.steps.push(Step::Single(inst));
    }
    finder.flush();
    note_kept(&mut finder.steps, kept, wanted);
    finder.steps
}

impl<'k> Finder<'k, '_> {
    fn add(&mut self, inst: &'k Inst, is_scalar: bool) {
        if is_scalar != self.are_scalar {
            self.flush();
        }
        self.are_scalar = is_scalar;
        self.pending.push(inst);
        self.pending_results.extend(&inst.results);
    }

    fn flush(&mut self) {
        self.pending_results.clear();
        let pending = std::mem::take(&mut self.pending);
        let mut rest = pending.as_slice();
        while let Some(&first) = rest.first() {
            let (count, rows) = match self.are_scalar {
                true => (rest.len(), None),
                false => {
                    Rows::leading(self.placement, rest).map_or((1, None), |(n, r)| (n, Some(r)))
                }
            };
            self.steps.push(match self.are_scalar || rows.is_some() {
                true => Step::Run(Run { insts: rest[..count].to_vec(), kept: Vec::new(), rows }),
                false => Step::Single(first),
            });
            rest = &rest[count..];
        }
    }
}

fn note_kept(steps: &mut [Step], kept: &[Value], wanted: &FxHashSet<Value>) {
    let mut used: FxHashSet<Value> = kept.iter().copied().collect();
    for step in steps.iter_mut().rev() {
        if let Step::Run(run) = step {
            see_through_indices(run.insts.iter().copied(), &mut used);
            let is_scalar = run.rows.is_none();
            let results = run.insts.iter().flat_map(|inst| &inst.results);
            let is_kept =
                |result: &Value| used.contains(result) || (is_scalar && wanted.contains(result));
            run.kept = results.copied().filter(is_kept).collect();
        }
        for inst in step.instructions() {
            inst.op.for_each_use(&mut |value| used.extend([value]));
        }
    }
}

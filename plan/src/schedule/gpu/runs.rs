//! Finds the instructions of the host's skeleton that share a launch.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Inst, Op, Value};

use super::attention::Attention;
use super::exponentials::Exponentials;
use super::placement::{Placement, see_through_indices};
use super::rows::Rows;
use crate::group::Step;
use crate::query;

/// Instructions that one launch runs.
pub struct Run<'k> {
    pub insts: Vec<&'k Inst>,
    /// Their results that are used afterwards.
    pub kept: Vec<Value>,
    pub kind: Kind<'k>,
}

pub enum Kind<'k> {
    /// Scalar code, for one thread.
    Scalars,
    Rows(Rows),
    Exponentials(Exponentials<'k>),
    Attention(Box<Attention<'k>>),
}

struct Finder<'k> {
    placement: Placement<'k>,
    steps: Vec<Step<'k>>,
    /// Instructions that may yet be joined by others: scalar code, or else builds.
    pending: Vec<&'k Inst>,
    pending_results: FxHashSet<Value>,
    are_scalar: bool,
    /// How often each value is used, by the instructions or after them.
    uses: FxHashMap<Value, usize>,
}

/// An order in which the host can run `insts`. `in_cells` says which scalars from outside only the GPU
/// has, and `wanted` which scalars the host will fetch. `kept` are needed afterwards.
pub fn steps<'k>(
    placement: Placement<'k>,
    insts: &[&'k Inst],
    kept: &[Value],
    in_cells: &dyn Fn(Value) -> bool,
    wanted: &FxHashSet<Value>,
) -> Vec<Step<'k>> {
    let kernel = placement.kernel;
    let (steps, pending, pending_results, uses) = Default::default();
    let mut finder = Finder { placement, steps, pending, pending_results, are_scalar: false, uses };
    let mut count = |value| *finder.uses.entry(value).or_default() += 1;
    insts.iter().for_each(|inst| inst.op.for_each_use(&mut count));
    kept.iter().copied().for_each(count);
    let mut late: FxHashSet<Value> = FxHashSet::default();
    for &inst in insts {
        let reduces = inst.op.any(&mut |op| matches!(op, Op::Reduce { .. }));
        let (mut needs_device, mut needs_pending) =
            (reduces || query::makes_tensors(kernel, inst), false);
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

impl<'k> Finder<'k> {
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
        if self.are_scalar {
            return self.steps.extend((!pending.is_empty()).then(|| run(pending, Kind::Scalars)));
        }
        let mut rest = pending.as_slice();
        while let Some((end, attention)) = Attention::first(self.placement.kernel, rest, &self.uses)
        {
            let (members, others): (Vec<_>, Vec<_>) =
                rest[..end].iter().partition(|inst| attention.members.contains(&inst.results[0]));
            self.steps.extend(by_rows(self.placement, &others));
            self.steps.push(run(members, Kind::Attention(attention.into())));
            rest = &rest[end..];
        }
        self.steps.extend(by_rows(self.placement, rest));
    }
}

fn run<'k>(insts: Vec<&'k Inst>, kind: Kind<'k>) -> Step<'k> {
    Step::Run(Run { insts, kept: Vec::new(), kind })
}

/// Steps for `builds`, with those joined that sweep the same rows.
fn by_rows<'k>(placement: Placement, mut builds: &[&'k Inst]) -> Vec<Step<'k>> {
    let mut steps = Vec::new();
    while let Some(&first) = builds.first() {
        let (count, step) = match Rows::leading(placement, builds) {
            Some((count, rows)) => (count, run(builds[..count].to_vec(), Kind::Rows(rows))),
            None => match Exponentials::leading(placement, builds) {
                Some(pair) => (2, run(builds[..2].to_vec(), Kind::Exponentials(pair))),
                None => (1, Step::Single(first)),
            },
        };
        steps.push(step);
        builds = &builds[count..];
    }
    steps
}

impl<'k> Run<'k> {
    /// Steps for its builds where they cannot be one launch.
    pub fn unstreamed(&self, placement: Placement) -> Vec<Step<'k>> {
        let mut steps = by_rows(placement, &self.insts);
        note_kept(&mut steps, &self.kept, &FxHashSet::default());
        steps
    }
}

fn note_kept(steps: &mut [Step], kept: &[Value], wanted: &FxHashSet<Value>) {
    let mut used: FxHashSet<Value> = kept.iter().copied().collect();
    for step in steps.iter_mut().rev() {
        if let Step::Run(run) = step {
            see_through_indices(run.insts.iter().copied(), &mut used);
            let is_scalar = matches!(run.kind, Kind::Scalars);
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

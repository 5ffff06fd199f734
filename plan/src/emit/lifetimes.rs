//! Gives each tensor memory, that of a dying one where it can, and takes it back after its last use.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Inst, Kernel, Op, Value};

use super::Emitter;
use super::buffers::{Buffer, dense_strides};
use crate::group::Step;
use crate::query;

/// What is known of the tensors of the region that is being built.
#[derive(Default)]
pub struct Lifetimes {
    /// Those whose memory the region may overwrite once they are dead.
    pub owned: FxHashSet<Value>,
    /// Memory in which a tensor should be made, since it must end up there.
    pub destinations: FxHashMap<Value, Buffer>,
    /// The step that last uses each tensor; those that the region yields outlive every step.
    last_use: FxHashMap<Value, usize>,
    step: usize,
}

impl Lifetimes {
    /// Whether the current step may take over the memory of `tensor`.
    pub fn is_dying(&self, tensor: Value) -> bool {
        self.owned.contains(&tensor) && self.last_use.get(&tensor) == Some(&self.step)
    }
}

impl Emitter<'_> {
    /// Builds `steps`, keeping the tensors in `kept` alive.
    pub fn with_lifetimes(&mut self, steps: &[Step], kept: &[Value], lifetimes: &mut Lifetimes) {
        let kernel = self.kernel;
        let is_tensor = |value: Value| !kernel.ty(value).is_scalar();
        for (number, step) in steps.iter().enumerate() {
            for inst in step.instructions() {
                let mut note =
                    |value| lifetimes.last_use.extend(is_tensor(value).then_some((value, number)));
                inst.op.for_each_use(&mut note);
                inst.results.iter().copied().for_each(note);
            }
        }
        lifetimes.last_use.extend(kept.iter().map(|&value| (value, usize::MAX)));
        pass_destinations_back(kernel, steps, lifetimes);
        let mut deaths = vec![Vec::new(); steps.len()];
        for (&tensor, &step) in lifetimes.last_use.iter().filter(|&(_, &step)| step < steps.len()) {
            deaths[step].push(tensor);
        }
        for (number, (step, mut dead)) in steps.iter().zip(deaths).enumerate() {
            lifetimes.step = number;
            self.step(step, lifetimes);
            dead.sort();
            dead.retain(|tensor| lifetimes.owned.remove(tensor));
            dead.into_iter().for_each(|tensor| self.release(self.buffers[&tensor].clone()));
        }
    }

    pub fn release_all(&mut self, lifetimes: Lifetimes) {
        let mut left: Vec<Value> = lifetimes.owned.into_iter().collect();
        left.sort();
        left.into_iter().for_each(|tensor| self.release(self.buffers[&tensor].clone()));
    }

    /// Finds memory for a tensor that is about to be made.
    pub fn place(&mut self, tensor: Value, lifetimes: &mut Lifetimes) -> Buffer {
        let buffer =
            lifetimes.destinations.remove(&tensor).unwrap_or_else(|| self.allocate_for(tensor));
        self.own(tensor, buffer, lifetimes)
    }

    /// Finds memory for the results of a nest. One may take that of a tensor which dies here and is
    /// read only where the result is written; `is_shared` says if another nest uses a tensor meanwhile.
    pub fn place_results(
        &mut self,
        inst: &Inst,
        is_shared: &dyn Fn(Value) -> bool,
        lifetimes: &mut Lifetimes,
    ) {
        let (kernel, sources) = (self.kernel, query::read_only_at_point(inst));
        for &result in &inst.results {
            let fits = |source: &Value| {
                lifetimes.is_dying(*source)
                    && kernel.ty(*source) == kernel.ty(result)
                    && !is_shared(*source)
            };
            match sources
                .iter()
                .copied()
                .find(fits)
                .filter(|_| !lifetimes.destinations.contains_key(&result))
            {
                Some(source) => self.inherit(result, source, true, lifetimes),
                None => self.place(result, lifetimes),
            };
        }
    }

    pub fn own(&mut self, tensor: Value, buffer: Buffer, lifetimes: &mut Lifetimes) -> Buffer {
        lifetimes.owned.insert(tensor);
        self.buffers.insert(tensor, buffer.clone());
        buffer.borrowed()
    }

    /// Finds memory for `tensor` that holds `source`: that of `source` itself if `reuse` allows.
    pub fn inherit(
        &mut self,
        tensor: Value,
        source: Value,
        reuse: bool,
        lifetimes: &mut Lifetimes,
    ) -> Buffer {
        let from = self.buffers[&source].clone();
        if reuse && lifetimes.is_dying(source) {
            lifetimes.owned.remove(&source);
            return self.own(tensor, from, lifetimes);
        }
        let buffer = self.place(tensor, lifetimes);
        self.report.copy(source, "copied, as it is changed while its old value is still needed");
        self.copy(&buffer, &from, &self.kernel.ty(source).shape);
        buffer
    }

    /// Gives a reshape the memory of its source, unless that may be changed or given back first.
    pub fn view(&mut self, inst: &Inst, lifetimes: &mut Lifetimes) -> Option<()> {
        let (kernel, source) = (self.kernel, query::reshaped(self.kernel, inst)?);
        let (buffer, result) = (self.buffers.get(&source)?.clone(), inst.results[0]);
        if !self.axes.is_empty() || buffer.strides != dense_strides(&kernel.ty(source).shape) {
            return None;
        }
        let view = Buffer { strides: dense_strides(&kernel.ty(result).shape), ..buffer.clone() };
        if lifetimes.is_dying(source) {
            lifetimes.owned.remove(&source);
            self.own(result, view, lifetimes);
        } else if lifetimes.owned.contains(&source) {
            let destination = lifetimes.destinations.get(&result);
            destination
                .is_none_or(|destination| destination.strides == view.strides)
                .then_some(())?;
            let own = self.place(result, lifetimes);
            self.copy(
                &Buffer { strides: buffer.strides.clone(), ..own },
                &buffer,
                &kernel.ty(source).shape,
            );
        } else {
            self.buffers.insert(result, view.borrowed());
        }
        Some(())
    }
}

/// A tensor that is changed in place on its way to a destination may as well start there.
fn pass_destinations_back(kernel: &Kernel, steps: &[Step], lifetimes: &mut Lifetimes) {
    for (number, step) in steps.iter().enumerate().rev() {
        let Step::Single(inst) = step else { continue };
        for (which, result) in inst.results.iter().enumerate() {
            let Some(mut destination) = lifetimes.destinations.get(result).cloned() else {
                continue;
            };
            let source = match &inst.op {
                Op::Update(update) => Some(update.target),
                Op::Loop(repeat) => Some(repeat.initial[which])
                    .filter(|&initial| query::is_handed_over(repeat, initial)),
                _ => query::reshaped(kernel, inst)
                    .filter(|_| destination.strides == dense_strides(&kernel.ty(*result).shape))
                    .inspect(|&source| {
                        destination.strides = dense_strides(&kernel.ty(source).shape)
                    }),
            };
            if let Some(source) =
                source.filter(|source| lifetimes.last_use.get(source) == Some(&number))
            {
                lifetimes.destinations.insert(source, destination);
            }
        }
    }
}

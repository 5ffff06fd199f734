//! Runs through a region, giving each tensor memory and taking it back after its last use.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Index, Inst, Kernel, Nest, Op, Region, Update, Value};

use super::buffers::{Buffer, dense_strides};
use super::stage::{Sink, Stage};
use super::wide::Wide;
use super::{Emitter, Span};
use crate::group::{self, Step};
use crate::{Target, query};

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
    /// Builds a region that makes no tensor of its own to yield, and gives what it yields.
    pub fn scalar_region(&mut self, region: &Region) -> Vec<Wide> {
        self.region(region, Lifetimes::default(), &[]);
        self.scalars_of(&region.results)
    }

    /// Builds a region, and leaves each of the tensors in `homes` in the buffer beside it.
    pub fn region(&mut self, region: &Region, lifetimes: Lifetimes, homes: &[(Value, Buffer)]) {
        let insts: Vec<&Inst> = region.body.iter().collect();
        let lifetimes = self.instructions(&insts, &region.results, lifetimes);
        self.move_home(homes);
        self.release_all(lifetimes);
    }

    pub fn release_all(&mut self, lifetimes: Lifetimes) {
        let mut left: Vec<Value> = lifetimes.owned.into_iter().collect();
        left.sort();
        left.into_iter().for_each(|tensor| self.release(self.buffers[&tensor].clone()));
    }

    /// Builds `insts`, keeping the tensors in `kept` alive.
    pub fn instructions(
        &mut self,
        insts: &[&Inst],
        kept: &[Value],
        mut lifetimes: Lifetimes,
    ) -> Lifetimes {
        let kernel = self.kernel;
        let steps = match self.abreast {
            _ if self.target == Target::Cuda => self.gpu_steps(insts, kept),
            Some(_) => insts.iter().map(|inst| Step::Single(inst)).collect(),
            None => self.with_sources(group::steps(kernel, insts, kept), kept),
        };
        let is_tensor = |value: Value| !kernel.ty(value).is_scalar();
        if !self.axes.is_empty() && self.abreast.is_none() {
            steps.iter().for_each(|step| self.step(step, &mut lifetimes));
            return lifetimes;
        }
        for (number, step) in steps.iter().enumerate() {
            for inst in step.instructions() {
                let mut note =
                    |value| lifetimes.last_use.extend(is_tensor(value).then_some((value, number)));
                inst.op.for_each_use(&mut note);
                inst.results.iter().copied().for_each(note);
            }
        }
        lifetimes.last_use.extend(kept.iter().map(|&value| (value, usize::MAX)));
        pass_destinations_back(kernel, &steps, &mut lifetimes);
        let mut deaths = vec![Vec::new(); steps.len()];
        for (&tensor, &step) in lifetimes.last_use.iter().filter(|&(_, &step)| step < steps.len()) {
            deaths[step].push(tensor);
        }
        for (number, (step, mut dead)) in steps.iter().zip(deaths).enumerate() {
            lifetimes.step = number;
            self.step(step, &mut lifetimes);
            dead.sort();
            dead.retain(|tensor| lifetimes.owned.remove(tensor));
            dead.into_iter().for_each(|tensor| self.release(self.buffers[&tensor].clone()));
        }
        lifetimes
    }

    fn step(&mut self, step: &Step, lifetimes: &mut Lifetimes) {
        match step {
            Step::Single(inst) => self.inst(inst, lifetimes),
            Step::Group(group) => self.group(group, lifetimes),
            Step::Run(run) => self.gpu_run(run, lifetimes),
        }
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
        let (kernel, region) = (self.kernel, &inst.op.nest().expect("it is a nest").region);
        let point: Vec<Index> = region.params.iter().map(|&counter| counter.into()).collect();
        let mut read_here = Vec::new();
        for read in &region.body {
            if let Op::Read { tensor, indices } = &read.op
                && *indices == point
            {
                read_here.push(*tensor);
            }
        }
        let mut uses = Vec::new();
        inst.op.for_each_use(&mut |value| uses.extend(read_here.contains(&value).then_some(value)));
        for &result in &inst.results {
            let fits = |source: &Value| {
                lifetimes.is_dying(*source)
                    && kernel.ty(*source) == kernel.ty(result)
                    && uses.iter().filter(|used| *used == source).count() == 1
                    && !is_shared(*source)
            };
            match read_here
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
    fn view(&mut self, inst: &Inst, lifetimes: &mut Lifetimes) -> Option<()> {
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

    pub fn inst(&mut self, inst: &Inst, lifetimes: &mut Lifetimes) {
        let results = &inst.results;
        self.report.enter(inst);
        if self.view(inst, lifetimes).is_some() || self.gpu_inst(inst, lifetimes) {
            return;
        }
        match &inst.op {
            Op::ArgumentSize { param, items, axis } => {
                let size = self.argument_size(*param, items, *axis);
                self.bind(results, vec![size]);
            }
            Op::Argument { param, items } => self.argument(results[0], *param, items, lifetimes),
            Op::Table(elements) => {
                let table = self.table(elements, results[0]);
                self.buffers.insert(results[0], table);
            }
            Op::Literal(elements) => {
                let buffer = self.place(results[0], lifetimes);
                self.write_literal(&buffer, results[0], elements);
            }
            Op::Read { tensor, indices } => {
                let element = self
                    .load_packed(results[0])
                    .or_else(|| self.load_from_record(*tensor, indices))
                    .unwrap_or_else(|| {
                        let buffer =
                            self.windows.get(&results[0]).unwrap_or(&self.buffers[tensor]).clone();
                        self.prefetch_later_row(&buffer, indices);
                        let slack = self.slack.get(&results[0]).copied().unwrap_or_default();
                        self.load(&Buffer { slack, ..buffer }, indices)
                    });
                self.bind(results, vec![element]);
            }
            Op::Build(nest) | Op::Scan { nest, .. } => {
                self.place_results(inst, &|_| false, lifetimes);
                let spans = self.wholes(&nest.extents);
                self.whole_nest(inst, &spans);
            }
            Op::Reduce { .. } if self.version.covers(inst) => {
                let folded = self.reduce(inst);
                self.bind(results, folded);
            }
            Op::Reduce { .. } => self.lone_reduction(inst),
            Op::Update(update) => self.update(results[0], update, lifetimes),
            Op::If { .. } => self.branch(inst, lifetimes),
            Op::Loop(repeat) => self.repeat(inst, repeat, lifetimes),
            Op::Check { condition, unless_empty, site, shown } => {
                self.check(condition, unless_empty, *site, shown)
            }
            Op::Extern { function, arguments } => self.call_extern(*function, arguments, results),
            Op::Print { site, values } => self.print(*site, values),
            op => {
                let value = self.arithmetic(op);
                self.bind(results, vec![value]);
            }
        }
    }

    /// Computes the elements in `spans` of a `Build` or `Scan` whose results have their memory.
    pub fn fill(&mut self, inst: &Inst, spans: &[Span]) {
        self.stage(&self.stage_of(inst, spans));
    }

    pub fn stage_of<'a>(&self, inst: &'a Inst, spans: &'a [Span]) -> Stage<'a> {
        let buffers = inst.results.iter().map(|result| self.buffers[result].borrowed()).collect();
        let (nest, sink) = match &inst.op {
            Op::Scan { nest, axis, combiner } => {
                (nest, Sink::Scan { buffers, axis: *axis, combiner })
            }
            op => (op.nest().expect("it is a build"), Sink::Store(buffers)),
        };
        Stage { nest, spans, sink }
    }

    pub fn write_literal(&mut self, buffer: &Buffer, tensor: Value, elements: &[Value]) {
        let shape = &self.kernel.ty(tensor).shape;
        for (number, &element) in elements.iter().enumerate() {
            self.store(buffer, &query::literal_point(shape, number as i64), &self.scalar(element));
        }
    }

    /// A reduction outside any stage is a stage with no axes.
    fn lone_reduction(&mut self, inst: &Inst) {
        let region =
            Region { params: Vec::new(), body: vec![inst.clone()], results: inst.results.clone() };
        let cells: Vec<Buffer> =
            inst.results.iter().map(|&result| self.allocate_for(result)).collect();
        let sink = Sink::Store(cells.iter().map(Buffer::borrowed).collect());
        self.stage(&Stage { nest: &Nest { extents: Vec::new(), region }, spans: &[], sink });
        for (&result, cell) in inst.results.iter().zip(cells) {
            let total = self.load(&cell, &[]);
            self.scalars.insert(result, total);
            self.release(cell);
        }
    }

    fn update(&mut self, result: Value, update: &Update, lifetimes: &mut Lifetimes) {
        let buffer = self.inherit(result, update.target, true, lifetimes);
        let spans = self.wholes(&update.nest.extents);
        self.update_part(buffer, update, &spans);
    }

    /// Writes the points in `spans` of an update to `buffer`.
    pub fn update_part(&mut self, buffer: Buffer, update: &Update, spans: &[super::Span]) {
        if update.nest.extents.is_empty() {
            self.region(&update.nest.region, Lifetimes::default(), &[]);
            return self.write(&buffer, update);
        }
        self.stage(&Stage { nest: &update.nest, spans, sink: Sink::Update(buffer, update) });
    }

    /// Writes the element that the region of `update` has just yielded.
    pub fn write(&mut self, buffer: &Buffer, update: &Update) {
        let (indices, mut element): (Vec<Index>, _) = (
            query::resolved(&query::written_indices(update), &self.scheduler.index_definitions),
            self.scalar(query::written_element(update)),
        );
        if let Some(op) = update.combine {
            let old = self.load(buffer, &indices);
            element = self.combine(op, &old, &element);
        }
        self.store(buffer, &indices, &element);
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

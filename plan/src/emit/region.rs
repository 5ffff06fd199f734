//! Runs through a region, an instruction or a group at a time.

use tensor_kernel_kir::{Index, Inst, Nest, Op, Region, Update, Value};

use super::buffers::Buffer;
use super::lifetimes::Lifetimes;
use super::stage::{Sink, Stage};
use super::wide::Wide;
use super::{Emitter, Span};
use crate::group::{self, Step};
use crate::{Target, query};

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

        if !self.axes.is_empty() && self.abreast.is_none() {
            steps.iter().for_each(|step| self.step(step, &mut lifetimes));
            return lifetimes;
        }
        self.with_lifetimes(&steps, kept, &mut lifetimes);
        lifetimes
    }

    pub fn step(&mut self, step: &Step, lifetimes: &mut Lifetimes) {
        match step {
            Step::Single(inst) => self.inst(inst, lifetimes),
            Step::Group(group) => self.group(group, lifetimes),
            Step::Run(run) => self.gpu_run(run, lifetimes),
        }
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
                let element = (self.turned.get(&results[0]).cloned())
                    .or_else(|| self.load_packed(results[0]))
                    .or_else(|| self.load_from_record(*tensor, indices))
                    .unwrap_or_else(|| {
                        let buffer =
                            self.windows.get(&results[0]).unwrap_or(&self.buffers[tensor]).clone();
                        self.prefetch_later_row(&buffer, indices);
                        let slack = self.slack.get(&results[0]).copied().unwrap_or_default();
                        (self.load_by_keys(*tensor, &buffer, indices))
                            .unwrap_or_else(|| self.load(&Buffer { slack, ..buffer }, indices))
                    });
                self.bind(results, vec![element]);
            }
            Op::Build(_) if self.overwritten.contains(&results[0]) => {
                self.place_results(inst, &|_| false, lifetimes)
            }
            Op::Build(nest) | Op::Scan { nest, .. } => {
                self.place_results(inst, &|_| false, lifetimes);
                let spans = self.wholes(&nest.extents);
                self.mirrored_nest(inst, &spans);
            }
            Op::Reduce { .. } if self.version.covers(inst) => {
                let turned = self.load_packed(results[0]).map(|sum| vec![sum]);
                let folded = turned.unwrap_or_else(|| self.reduce(inst));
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

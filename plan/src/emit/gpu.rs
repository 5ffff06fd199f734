//! Code for a GPU. The emitter builds the kernel's skeleton as host code, and calls in here for whatever
//! touches a tensor's elements. That opens a device function, in which the same emitter builds the code
//! of one thread.

mod cells;
mod exponentials;
mod grid;
mod hopper;
mod launch;
mod loops;
mod product;
mod quotients;
mod rounding;
mod rows;
mod scan;
mod scatter;
mod short_rows;
mod stencil;
mod teams;
mod ways;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Combiner, Index, Inst, Op, Region, Value};

use self::launch::Thread;
use super::Emitter;
use super::buffers::Buffer;
use super::lifetimes::Lifetimes;
use super::stage::{Sink, Stage};
use crate::Target;
use crate::fuse::Fused;
use crate::group::Step;
use crate::loops::{Compare, DType, Var};
use crate::schedule::gpu::placement::Placement;
use crate::schedule::gpu::runs::{self, Kind, Run};
use crate::schedule::gpu::{Spread, WIDEST_ACCESS};
use crate::schedule::{Tile, Version};

/// With fewer points than this, threads are better spent within each point's own tensors.
const FEWEST_SPREAD_POINTS: i64 = 64;

#[derive(Default)]
pub struct State {
    /// The scalars that only the GPU has, and where.
    cells: FxHashMap<Value, Buffer>,
    /// The scalars that the host fetches if the GPU computes them.
    wanted: FxHashSet<Value>,
    /// Whether an earlier launch of the call may have failed a check.
    may_have_failed: bool,
    /// The device function that is being built, if one is.
    thread: Option<Thread>,
    /// What a tile of attention's scores has in registers, while that is being built.
    scores: hopper::Scores,
    /// The `f32`s that are known to be `bf16`s too.
    rounded: FxHashSet<Var>,
    /// How many choices have been left to the runtime.
    choices: i64,
}

impl State {
    pub fn new(fused: &Fused, target: Target) -> State {
        let placement = Placement { kernel: &fused.kernel, loops: &fused.loops };
        let wanted = (target == Target::Cuda).then(|| placement.wanted_by_host());
        State { wanted: wanted.unwrap_or_default(), ..State::default() }
    }
}

impl<'k> Emitter<'k> {
    /// Whether this is the host code of a GPU kernel, which cannot touch tensors.
    pub fn is_skeleton(&self) -> bool {
        self.target == Target::Cuda && !self.is_on_gpu()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.gpu.thread.is_some()
    }

    fn placement(&self) -> Placement<'k> {
        Placement { kernel: self.kernel, loops: self.loop_facts }
    }

    pub fn gpu_steps<'a>(&self, insts: &[&'a Inst], kept: &[Value]) -> Vec<Step<'a>>
    where
        'k: 'a,
    {
        if self.is_on_gpu() {
            return insts.iter().map(|inst| Step::Single(inst)).collect();
        }
        let in_cells = |value| self.gpu.cells.contains_key(&value);
        runs::steps(self.placement(), insts, kept, &in_cells, &self.gpu.wanted)
    }

    pub fn gpu_run(&mut self, run: &Run, lifetimes: &mut Lifetimes) {
        match &run.kind {
            Kind::Rows(rows) => self.sweep_rows(run, rows, lifetimes),
            Kind::Exponentials(pair) => {
                run.insts.iter().for_each(|inst| drop(self.place(inst.results[0], lifetimes)));
                self.sum_exponentials(pair);
            }
            Kind::Attention(attention) => self.attend(run, attention, lifetimes),
            Kind::Scalars => self.computing_cells(&run.kept, |emitter| {
                emitter.instructions(&run.insts, &[], Lifetimes::default());
            }),
        }
    }

    /// Builds `inst` if the skeleton does so in a way of its own, and says whether it did.
    pub fn gpu_inst(&mut self, inst: &Inst, lifetimes: &mut Lifetimes) -> bool {
        let known = self.known_in_scores(inst).or_else(|| self.widened_bf16(inst));
        if let Some(known) = known.or_else(|| self.quotients_or_roots(inst)) {
            self.bind(&inst.results, vec![known]);
            return true;
        }
        match &inst.op {
            Op::Reduce { .. } if self.is_on_gpu() => {
                let folded = self.reduce(inst);
                self.bind(&inst.results, folded);
            }
            _ if !self.is_skeleton() => return false,
            Op::Literal(elements) => {
                let buffer = self.place(inst.results[0], lifetimes);
                self.on_one_thread(|emitter| {
                    emitter.write_literal(&buffer, inst.results[0], elements)
                });
            }
            // Threads that repeat a point would race with one that writes over its source.
            Op::Build(_) | Op::Scan { .. } => {
                inst.results.iter().for_each(|&result| drop(self.place(result, lifetimes)));
                self.fill_whole(inst);
            }
            Op::Reduce { .. } if !self.version.covers(inst) => self.reduce_into_cells(inst),
            Op::Update(update) if update.nest.extents.is_empty() => {
                if !self.placement().is_serial(&inst.op) {
                    return false;
                }
                let buffer = self.inherit(inst.results[0], update.target, true, lifetimes);
                self.on_one_thread(|emitter| {
                    emitter.scalar_region(&update.nest.region);
                    emitter.write(&buffer, update);
                });
            }
            _ => return false,
        }
        true
    }

    /// Computes a `Build` or `Scan` whose results have their memory.
    fn fill_whole(&mut self, inst: &Inst) {
        self.report.enter(inst);
        let spans = self.wholes(&inst.op.nest().expect("it has a nest").extents);
        self.fill(inst, &spans);
    }

    pub fn gpu_stage(&mut self, stage: &Stage) {
        if self.is_on_gpu() {
            return self.in_order(stage, &[]);
        }
        let (placement, region) = (self.placement(), &stage.nest.region);
        let combining = match &stage.sink {
            Sink::Scan { combiner: Combiner::Custom { function, .. }, .. } => Some(function),
            _ => None,
        };
        let mut regions = [region].into_iter().chain(combining);
        let first_inside = regions.clone().map(crate::query::first_value_of).min();
        let first_inside = first_inside.expect("a nest has a region");
        if !regions.clone().all(|region| placement.region_fits(region, first_inside)) {
            self.report.gpu_stage("the host takes one point at a time");
            return self.in_order(stage, &[]);
        }
        match &stage.sink {
            Sink::Update(buffer, update) if !update.distinct => self.scatter(stage, buffer, update),
            _ if regions.any(|region| placement.makes_tensors(region)) => {
                self.thread_per_point(stage)
            }
            Sink::Scan { buffers, axis, combiner } => {
                self.spread_scan(stage.nest, *axis, combiner, buffers)
            }
            _ => self.product_or_grid(stage),
        }
    }

    /// Runs the points one after another, where this code runs, along each axis that is not `given`.
    fn in_order(&mut self, stage: &Stage, given: &[usize]) {
        let spans = stage.spans;
        // A reduction outside any nest is a nest with no axes, which must not be offered again.
        let own = stage.nest.region.body.iter().filter(|_| spans.is_empty());
        let reductions = own.filter_map(|inst| inst.results.first().copied()).collect();
        let version = Rc::new(Version { reductions, ..Version::default() });
        let outer = std::mem::replace(&mut self.version, version);
        self.note_repeats(&stage.nest.region);
        let occupied = self.are_occupied(spans);
        self.when(occupied, |emitter| emitter.point_by_point(stage, given));
        self.version = outer;
    }

    /// Notes that `region` is about to be built inside a loop, so that its checks come before all of it.
    fn note_repeats(&mut self, region: &Region) {
        self.gpu.may_have_failed |=
            self.is_skeleton() && region.any(&mut |op| matches!(op, Op::Check { .. }));
    }

    /// Runs a nest whose points make tensors.
    fn thread_per_point(&mut self, stage: &Stage) {
        let (nest, all) = (stage.nest, Vec::from_iter(0..stage.spans.len()));
        let mut spreads = Spread::all(&nest.region.params, &nest.extents);
        if let Sink::Scan { axis, .. } = stage.sink {
            spreads.remove(axis);
        }
        let points = self.count_of(&spreads);
        let spread_out = self.is_worth_spreading(&nest.region, points);
        self.report.gpu_stage("a thread for each point, with tensors of its own");
        self.either(spread_out, |emitter, spread_out| {
            if !spread_out {
                emitter.in_order(stage, &[]);
                return Vec::new();
            }
            emitter.on_threads(points, |emitter, number| {
                emitter.bind_point(&spreads, number);
                emitter.in_order(stage, &all);
            });
            Vec::new()
        });
    }

    /// Whether `count` runs of `region` are best given a thread each, rather than taken in turn by the
    /// host.
    fn is_worth_spreading(&mut self, region: &Region, count: Var) -> Var {
        if !self.placement().has_wide_stages(region) {
            return self.code.constant(true.into());
        }
        let fewest = self.scheduler.shuffle.pick(FEWEST_SPREAD_POINTS, &[2, FEWEST_SPREAD_POINTS]);
        self.code.compare(Compare::Ge, count, fewest)
    }

    pub fn gpu_copy(&mut self, to: &Buffer, from: &Buffer, shape: &[Index]) {
        let counters: Vec<Value> = shape.iter().map(|_| self.fresh_value()).collect();
        let copy = |emitter: &mut Self, [to, from]: [&Buffer; 2], counters: &[Value]| {
            let point: Vec<Index> = counters.iter().map(|&counter| counter.into()).collect();
            let element = emitter.load(from, &point);
            emitter.store(to, &point, &element);
        };
        if self.is_on_gpu() {
            let spans = self.wholes(shape);
            let loops = counters.iter().zip(spans);
            let loops: Vec<_> = loops.map(|(&c, span)| (c, span, Tile::SINGLE)).collect();
            return self.nested_tiles(&loops, &mut |emitter| copy(emitter, [to, from], &counters));
        }
        // What the skeleton holds is dense, so every copy is one long row.
        let [to, from] =
            [to, from].map(|buffer| Buffer { strides: vec![1.into()], ..buffer.clone() });
        let row = Spread::new(counters[0], Index::product(shape));
        self.for_each_element(&row, to.dtype, &mut |emitter| {
            copy(emitter, [&to, &from], &counters[..1])
        });
    }

    /// Launches threads to run `body` along `row`, in vectors of `dtype` if those fill it.
    fn for_each_element(&mut self, row: &Spread, dtype: DType, body: &mut dyn FnMut(&mut Self)) {
        let in_tiles = |copies, lanes| [Spread { tile: Tile { copies, lanes }, ..row.clone() }];
        let wide = in_tiles(2, WIDEST_ACCESS / dtype.bytes().max(2));
        let is_whole = self.is_whole_vectors(&wide[0]);
        self.either(is_whole, |emitter, is_whole| {
            emitter.for_each_tile(
                &if is_whole { wide.clone() } else { in_tiles(8, 1) },
                &mut |emitter| {
                    emitter.assume_whole_vectors(is_whole.then_some(&wide[0]));
                    body(emitter)
                },
            );
            Vec::new()
        });
    }
}

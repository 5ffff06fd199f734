//! A nest, run by its schedule: blocks shared among threads, packed operands, then tiles.

use std::rc::Rc;

use tensor_kernel_kir::{Combiner, Index, Nest, Op, Update, Value};

use super::buffers::Buffer;
use super::lifetimes::Lifetimes;
use super::rows::Ends;
use super::shuffled;
use super::split::{Pass, Split};
use super::streams::Streams;
use super::{Emitter, Span};
use crate::loops::{Compare, Var};
use crate::schedule::{Guard, Kind, Tile, Version};
use crate::{cost, query};

/// What it adds to the work of a point that its lanes are scanned or turned over.
const SHUFFLING_WORK: f64 = 8.0;

/// A row of at most this many instructions that a loop repeats has a copy of its own for one thread.
const BRIEF_BODY: usize = 40;
/// The most rows that are turned over at a time.
const TALLEST_BAND: i64 = 256;

/// What becomes of the values that a nest yields.
#[derive(Clone)]
pub enum Sink<'a> {
    Store(Vec<Buffer>),
    Update(Buffer, &'a Update),
    Scan { buffers: Vec<Buffer>, axis: usize, combiner: &'a Combiner },
}

/// Part or all of a nest.
#[derive(Clone)]
pub struct Stage<'a> {
    pub nest: &'a Nest,
    pub spans: &'a [Span],
    pub sink: Sink<'a>,
}

impl Stage<'_> {
    pub fn kind(&self) -> Kind<'_> {
        match self.sink {
            Sink::Store(_) => Kind::Build,
            Sink::Update(_, update) => Kind::Update(update),
            Sink::Scan { axis, combiner, .. } => Kind::Scan(axis, combiner),
        }
    }

    pub fn point(&self) -> Vec<Index> {
        self.nest.region.params.iter().map(|&counter| counter.into()).collect()
    }

    pub fn written(&self) -> &[Buffer] {
        match &self.sink {
            Sink::Store(buffers) | Sink::Scan { buffers, .. } => buffers,
            Sink::Update(buffer, _) => std::slice::from_ref(buffer),
        }
    }

    /// The first place that each point writes, if the point alone says where.
    pub fn store(&self) -> Option<(Buffer, Vec<Index>)> {
        match &self.sink {
            Sink::Store(buffers) => Some((buffers[0].clone(), self.point())),
            Sink::Update(buffer, update) => {
                let (indices, last) =
                    (query::written_indices(update), self.nest.region.params.last()?);
                let is_computed =
                    indices.iter().any(|index| index.any_value(&mut |value| value > *last));
                (!is_computed).then(|| (buffer.clone(), indices))
            }
            Sink::Scan { .. } => None,
        }
    }
}

impl Emitter<'_> {
    pub fn stage(&mut self, stage: &Stage) {
        if self.target == crate::Target::Cuda {
            return self.gpu_stage(stage);
        }
        if self.abreast.is_some() {
            return self.point_by_point(stage, &[]);
        }
        let versions = self.versions(stage);
        self.run_versions(stage, &versions);
    }

    /// Runs a stage inside a tile, through each axis that is not among those `given` already.
    pub fn point_by_point(&mut self, stage: &Stage, given: &[usize]) {
        let is_scanned =
            |axis: usize| matches!(stage.sink, Sink::Scan { axis: scanned, .. } if scanned == axis);
        let axes: Vec<usize> = (0..stage.spans.len())
            .filter(|&axis| !given.contains(&axis) && !is_scanned(axis))
            .collect();
        let loops = self.loops(stage, &axes, stage.spans);
        self.nested_tiles(&loops, &mut |emitter| emitter.whole_tile(stage, stage.spans));
    }

    pub fn versions(&self, stage: &Stage) -> Vec<Rc<Version>> {
        let is_whole = |(span, extent): &(&Span, &Index)| {
            self.code.as_int(span.start) == Some(0)
                && extent
                    .as_constant()
                    .is_some_and(|extent| self.code.as_int(span.end) == Some(extent))
        };
        let whole_axes =
            stage.spans.iter().zip(&stage.nest.extents).rev().take_while(is_whole).count();
        self.scheduler.versions(stage.nest, stage.kind(), whole_axes)
    }

    pub fn run_versions(&mut self, stage: &Stage, versions: &[Rc<Version>]) {
        self.run_pass(stage, versions, None);
    }

    /// Runs a stage, or if a split is `given` only the pass whose turn it is.
    pub fn run_pass(&mut self, stage: &Stage, versions: &[Rc<Version>], given: Option<&Split>) {
        self.report.stage(stage.nest, versions);
        let outer = self.version.clone();
        self.first_that_applies(stage, versions, given);
        self.version = outer;
    }

    pub fn guards_hold(&mut self, version: &Version) -> Var {
        self.all_hold(&version.guards)
    }

    pub fn all_hold(&mut self, guards: &[Guard]) -> Var {
        guards.iter().fold(self.code.constant(true.into()), |applies, guard| {
            let holds = self.guard_holds(guard);
            self.code.and(applies, holds)
        })
    }

    fn guard_holds(&mut self, guard: &Guard) -> Var {
        let (op, extents, bound) = match guard {
            Guard::AtLeast(extent, bound) => (Compare::Ge, std::slice::from_ref(extent), bound),
            Guard::AtMost(extents, bound) => (Compare::Le, extents.as_slice(), bound),
            Guard::Any(guards) => {
                return guards.iter().fold(self.code.constant(false.into()), |any, guard| {
                    let holds = self.guard_holds(guard);
                    self.code.or(any, holds)
                });
            }
        };
        let spans = self.wholes(extents);
        let count = self.work_over(&spans, 1.0);
        self.code.compare(op, count, *bound as f64)
    }

    fn first_that_applies(
        &mut self,
        stage: &Stage,
        versions: &[Rc<Version>],
        given: Option<&Split>,
    ) {
        let applies = self.guards_hold(&versions[0]);
        self.either(applies, |emitter, applies| {
            match applies {
                true => emitter.run_version(stage, &versions[0], given),
                false => emitter.first_that_applies(stage, &versions[1..], given),
            }
            Vec::new()
        });
    }

    pub fn run_version(&mut self, stage: &Stage, version: &Rc<Version>, given: Option<&Split>) {
        let sums = version.turned.as_ref().map(|turned| self.turned_sums(stage, turned));
        self.version = version.clone();
        let mut spans = self.joined(stage.nest, stage.spans, stage.written());
        self.join_batch(&mut spans, stage.written());
        let stage = &Stage { nest: stage.nest, spans: &spans, sink: stage.sink.clone() };
        let region = &stage.nest.region;
        let each = self.work_of(region, query::first_value_of(region));
        let shuffles = version.band.is_some() || matches!(stage.sink, Sink::Scan { .. });
        let each = self.code.add(each, if shuffles { SHUFFLING_WORK } else { 0.0 });
        let each = self.code.mul(each, 1.0 / version.speed_up());
        let split =
            version.split.as_ref().filter(|_| given.is_none()).map(|_| self.split(stage, each));
        let parts = Span {
            start: self.code.int(0),
            end: split.as_ref().map_or(self.code.int(1), |split| split.parts),
        };
        let mut axes = vec![(parts, 1)];
        axes.extend(
            version
                .shared
                .iter()
                .map(|&axis| (stage.spans[axis], version.tile(region.params[axis]).size())),
        );
        let work = if version.is_ordered {
            self.work_over(&[], 0.0)
        } else {
            self.work_over(stage.spans, each)
        };
        let (threads, occupied) = (self.may_use_threads, self.are_occupied(stage.spans));
        // An empty axis that is not cut must still stop the others.
        let uncut: Vec<Span> = (0..stage.spans.len())
            .filter(|axis| !version.shared.contains(axis))
            .map(|axis| stage.spans[axis])
            .collect();
        let runs = self.are_occupied(&uncut);
        axes[0].0.end = self.code.select(runs, parts.end, 0);
        self.may_use_threads &= !version.is_ordered;
        // Starting a task takes longer than a short row does.
        let is_brief = self.is_repeated
            && stage.spans.len() <= 1
            && !version.has_inner_stages
            && cost::code_size(region) <= BRIEF_BODY;
        let share = if is_brief { Self::share_large_blocks } else { Self::share_blocks };
        share(self, &axes, work, &mut |emitter, block| {
            let mut spans = stage.spans.to_vec();
            version.shared.iter().zip(&block[1..]).for_each(|(&axis, &span)| spans[axis] = span);
            // Loops inside a tile are not shared again, but whole tensors inside a nest may be.
            let threads = std::mem::replace(
                &mut emitter.may_use_threads,
                threads && version.has_inner_stages,
            );
            emitter.step_through(block[0], 1, |emitter, part| {
                let outer = emitter.loops(stage, &version.outer, &spans);
                emitter.nested_tiles(&outer, &mut |emitter| {
                    emitter.block(stage, &spans, given.or(split.as_ref()), part)
                });
            });
            emitter.may_use_threads = threads;
        });
        self.may_use_threads = threads;
        if let Some(split) = split {
            let several = self.code.compare(Compare::Gt, split.parts, 1);
            let needed = self.code.and(several, occupied);
            self.when(needed, |emitter| emitter.join_parts(stage, &split));
            split.states.into_iter().for_each(|states| self.release(states));
        }
        sums.into_iter().flatten().for_each(|sums| self.release(sums));
    }

    pub fn loops(&self, stage: &Stage, axes: &[usize], spans: &[Span]) -> Vec<(Value, Span, Tile)> {
        let counters = &stage.nest.region.params;
        axes.iter()
            .map(|&axis| (counters[axis], spans[axis], self.version.tile(counters[axis])))
            .collect()
    }

    /// Computes one part of a block, for which the outer loops are already running.
    fn block(&mut self, stage: &Stage, spans: &[Span], split: Option<&Split>, part: Var) {
        let version = self.version.clone();
        let counters = &stage.nest.region.params;
        let Some(axis) = version
            .vector
            .and_then(|vector| counters.iter().position(|&counter| counter == vector))
        else {
            return self.passes(stage, spans, split, part);
        };
        let Some(strip) = self.strip_length(stage, counters[axis], split) else {
            return self.passes(stage, spans, split, part);
        };
        self.pieces(spans[axis], strip, |emitter, columns| {
            let mut spans = spans.to_vec();
            spans[axis] = columns;
            let Some((banded, rows)) = version.band else {
                return emitter.passes(stage, &spans, split, part);
            };
            // A narrow strip has room for taller bands.
            let width = emitter.length(columns);
            let width = emitter.code.round_up(width, version.tile(counters[axis]).size());
            let bands = emitter.code.div(strip, width);
            let bands = emitter.code.clamp(bands, 1, TALLEST_BAND / rows);
            let rows = emitter.code.mul(bands, rows);
            emitter.pieces(spans[banded], rows, |emitter, band| {
                spans[banded] = band;
                emitter.passes(stage, &spans, split, part);
            });
        });
    }

    /// How much of the vector axis is taken at a time, so that what tiles share stays in cache.
    fn strip_length(&mut self, stage: &Stage, vector: Value, split: Option<&Split>) -> Option<Var> {
        let version = self.version.clone();
        let width = version.tile(vector).size();
        let cut = split.map(|split| (split.counter(), split.pass_length));
        let band = version.band.map(|(axis, rows)| {
            let extent = self.uniform(&stage.nest.extents[axis]);
            (stage.nest.region.params[axis], self.code.min(extent, rows))
        });
        let mut tile_bytes = self.code.int(width * 8);
        for pack in &version.packs {
            let bytes = self.code.int(width * self.kernel.ty(pack.tensor).dtype.bytes() as i64);
            let bytes = pack.loops.iter().fold(bytes, |bytes, (counter, extent)| {
                let length = cut
                    .into_iter()
                    .chain(band)
                    .find(|(cut, _)| cut == counter)
                    .map_or_else(|| self.uniform(extent), |(_, length)| length);
                self.code.mul(bytes, length)
            });
            tile_bytes = self.code.add(tile_bytes, bytes);
        }
        let tile_bytes = self.code.max(tile_bytes, 1);
        let tiles = self.code.div(version.strip_bytes?, tile_bytes);
        let tiles = self.code.max(tiles, 1);
        Some(self.code.mul(tiles, width))
    }

    pub fn tiles_of(&mut self, stage: &Stage, spans: &[Span], pass: Option<Pass>) {
        if self.moves_band(stage, spans).is_none() {
            self.in_squares_or(stage, spans, |emitter| {
                emitter.pack_and_compute(stage, spans, pass)
            });
        }
    }

    fn pack_and_compute(&mut self, stage: &Stage, spans: &[Span], pass: Option<Pass>) {
        let (version, counters) = (self.version.clone(), &stage.nest.region.params);
        let span_of = |counter: Value| {
            let cut = pass.filter(|pass| pass.split.counter() == counter);
            cut.map(|pass| pass.turn.rows)
                .or_else(|| Some(spans[counters.iter().position(|&own| own == counter)?]))
        };
        for pack in &version.packs {
            let columns =
                version.vector.and_then(span_of).expect("packs lie along an axis of the stage");
            self.pack(stage.nest, pack, columns, &span_of);
        }
        let loops = self.loops(stage, &version.inner, spans);
        let lookahead = self.lookahead.clone();
        let next_rows = version.rereads.map(|rows| (rows, version.tile(rows).size().into()));
        let next_pass =
            pass.and_then(|pass| Some((pass.split.counter(), self.name(pass.split.ahead?))));
        self.lookahead = lookahead.clone().or(next_rows).or(next_pass);
        self.ends = Ends {
            aligns: stage.store().filter(|(buffer, _)| {
                version.aligns_stores
                    || (self.aligned_bases.contains(&buffer.base) && version.packs.is_empty())
            }),
            overlap: version.overlaps && !self.reads_what_it_writes(stage),
            narrows: version.overlaps
                && version.stencil.is_none()
                && self.reads_what_it_writes(stage),
            streams: match version.stencil.is_none() && !version.has_inner_stages {
                true if !self.reads_what_it_writes(stage) => self.streams,
                _ => Streams::Never,
            },
        };
        let body = &mut |emitter: &mut Self| match pass {
            Some(pass) => emitter.tile_of_pass(stage, pass),
            None => emitter.whole_tile(stage, spans),
        };
        match (&version.stencil, &version.product) {
            (Some(stencil), _) => {
                self.stencil_tiles(&Stage { spans, ..stage.clone() }, stencil, pass, &loops)
            }
            (_, Some(product)) => self.product_tiles(stage, product, pass, &loops, body),
            _ if pass.is_none() && !version.pieces.is_empty() => {
                self.rows_in_pieces(stage, spans, &loops, &version.pieces)
            }
            _ => self.nested_tiles(&loops, body),
        }
        (self.ends, self.lookahead) = (Ends::default(), lookahead);
        self.release_panels(&version.packs);
    }

    pub fn reads_what_it_writes(&self, stage: &Stage) -> bool {
        let is_read = |written: &Buffer| {
            let is_same = |tensor: &Value| {
                self.buffers.get(tensor).is_none_or(|read| read.base == written.base)
            };
            stage
                .nest
                .region
                .any(&mut |op| matches!(op, Op::Read { tensor, .. } if is_same(tensor)))
        };
        match &stage.sink {
            Sink::Store(buffers) => buffers.iter().any(is_read),
            Sink::Update(buffer, update) => update.combine.is_some() || is_read(buffer),
            Sink::Scan { .. } => true,
        }
    }

    pub fn whole_tile(&mut self, stage: &Stage, spans: &[Span]) {
        if let Some((axes, tile)) = self.version.record {
            return self.whole_record(stage, axes, tile);
        }
        let region = &stage.nest.region;
        let mut lifetimes = Lifetimes::default();
        let mut homes = Vec::new();
        match &stage.sink {
            Sink::Scan { buffers, axis, combiner } => {
                return self.scan(stage.nest, *axis, spans[*axis], combiner, buffers);
            }
            Sink::Store(buffers) => {
                let stacked = region
                    .results
                    .iter()
                    .zip(buffers)
                    .filter(|(value, _)| !self.kernel.ty(**value).is_scalar());
                homes.extend(stacked.map(|(&value, buffer)| (value, buffer.at(&stage.point()))));
                lifetimes.destinations.extend(homes.iter().cloned());
            }
            Sink::Update(..) => {}
        }
        let outer = std::mem::replace(&mut self.slack, shuffled::slack_of_reads(region));
        self.region(region, lifetimes, &homes);
        self.slack = outer;
        self.sink(stage);
    }

    /// Writes the scalars that the stage's region has just yielded.
    pub fn sink(&mut self, stage: &Stage) {
        match &stage.sink {
            Sink::Store(buffers) => {
                for (&value, buffer) in stage.nest.region.results.iter().zip(buffers) {
                    if self.kernel.ty(value).is_scalar() {
                        self.store(buffer, &stage.point(), &self.scalar(value));
                    }
                }
            }
            Sink::Update(buffer, update) => self.write(buffer, update),
            Sink::Scan { .. } => unreachable!("a scan writes as it goes"),
        }
    }
}

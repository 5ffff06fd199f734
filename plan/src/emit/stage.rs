//! A nest, run by its schedule: blocks shared among threads, packed operands, then tiles.

use std::rc::Rc;

use tensor_kernel_kir::{Combiner, Index, Inst, Nest, Update, Value};

use super::buffers::Buffer;
use super::reduce::Reduction;
use super::region::Lifetimes;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost;
use crate::loops::{Compare, DType, Var};
use crate::schedule::{Guard, Kind, Tile, Version};

/// The most passes whose sums are added plainly; a longer reduction is cut into parts.
const MOST_PASSES: i64 = 256;
/// The most parts into which a reduction is cut for the sake of threads.
const MOST_SHARED_PARTS: i64 = 32;
/// The least work, in instructions, that is worth a part of its own.
const PART_WORK: f64 = 40_000.0;

/// What becomes of the values that a nest yields.
#[derive(Clone)]
pub enum Sink<'a> {
    Store(Vec<Buffer>),
    Update(Buffer, &'a Update),
    Scan { buffers: Vec<Buffer>, axis: usize, combiner: &'a Combiner },
}

/// Part or all of a nest.
pub struct Stage<'a> {
    pub nest: &'a Nest,
    pub spans: &'a [Span],
    pub sink: Sink<'a>,
}

/// A reduction whose outermost loop is cut into parts, which threads may share, and each part into
/// passes over a block of results. The cuts depend on sizes alone, and so then does rounding.
struct Split<'a> {
    before: &'a [Inst],
    reduce: &'a Inst,
    after: &'a [Inst],
    rows: Span,
    parts: Var,
    part_length: Var,
    pass_length: Var,
    /// The state of each part for each result, unless one pass does everything.
    states: Vec<Buffer>,
}

/// One pass of a split reduction.
#[derive(Clone, Copy)]
struct Pass<'a> {
    split: &'a Split<'a>,
    part: Var,
    rows: Span,
    is_first: Var,
    /// Whether its state is the whole reduction's.
    is_final: Var,
}

impl Stage<'_> {
    fn point(&self) -> Vec<Index> {
        self.nest.region.params.iter().map(|&counter| counter.into()).collect()
    }
}

impl Emitter<'_> {
    pub fn stage(&mut self, stage: &Stage) {
        let kind = match stage.sink {
            Sink::Store(_) => Kind::Build,
            Sink::Update(_, update) => Kind::Update(update),
            Sink::Scan { axis, combiner, .. } => Kind::Scan(axis, combiner),
        };
        let versions = self.scheduler.versions(stage.nest, kind);
        self.report.stage(stage.nest, &versions);
        let outer = self.version.clone();
        self.first_that_applies(stage, &versions);
        self.version = outer;
    }

    fn first_that_applies(&mut self, stage: &Stage, versions: &[Rc<Version>]) {
        let applies =
            versions[0].guards.iter().fold(self.code.constant(true.into()), |applies, guard| {
                let (op, extents, bound) = match guard {
                    Guard::AtLeast(extent, bound) => {
                        (Compare::Ge, std::slice::from_ref(extent), bound)
                    }
                    Guard::AtMost(extents, bound) => (Compare::Le, extents.as_slice(), bound),
                };
                let spans = self.wholes(extents);
                let count = self.work_over(&spans, 1.0);
                let holds = self.code.compare(op, count, *bound as f64);
                self.code.and(applies, holds)
            });
        self.either(applies, |emitter, applies| {
            match applies {
                true => emitter.run_version(stage, &versions[0]),
                false => emitter.first_that_applies(stage, &versions[1..]),
            }
            Vec::new()
        });
    }

    fn run_version(&mut self, stage: &Stage, version: &Rc<Version>) {
        self.version = version.clone();
        let spans = self.joined_spans(stage);
        let stage = &Stage { nest: stage.nest, spans: &spans, sink: stage.sink.clone() };
        let region = &stage.nest.region;
        let each = self.work_of(region, cost::first_value_of(region));
        let each = self.code.mul(each, 1.0 / version.lanes() as f64);
        let split = version.split.as_ref().map(|_| self.split(stage, each));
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
        let threads = self.may_use_threads;
        self.may_use_threads &= !version.is_ordered;
        self.share_blocks(&axes, work, &mut |emitter, block| {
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
                    emitter.block(stage, &spans, split.as_ref(), part)
                });
            });
            emitter.may_use_threads = threads;
        });
        self.may_use_threads = threads;
        if let Some(split) = split {
            let (several, occupied) =
                (self.code.compare(Compare::Gt, split.parts, 1), self.are_occupied(stage.spans));
            let needed = self.code.and(several, occupied);
            self.when(needed, |emitter| emitter.join_parts(stage, &split));
            split.states.into_iter().for_each(|states| self.release(states));
        }
    }

    /// The spans of a stage, with the last running on through each axis that lies end to end with it.
    fn joined_spans(&mut self, stage: &Stage) -> Vec<Span> {
        let (version, mut spans) = (self.version.clone(), stage.spans.to_vec());
        let written = match &stage.sink {
            Sink::Store(buffers) => buffers.clone(),
            Sink::Update(buffer, _) => vec![buffer.clone()],
            Sink::Scan { .. } => Vec::new(),
        };
        let buffers: Vec<Buffer> = version
            .joined_tensors
            .iter()
            .map(|tensor| self.buffers[tensor].clone())
            .chain(written)
            .collect();
        let (last, mut joins) = (spans.len().wrapping_sub(1), self.are_occupied(&spans));
        let mut step = self.code.int(1);
        for (back, axis) in [last]
            .iter()
            .chain(&version.joined)
            .copied()
            .enumerate()
            .filter(|_| !version.joined.is_empty())
        {
            for buffer in &buffers {
                let stride = self.uniform(&buffer.strides[buffer.strides.len() - 1 - back]);
                let fits = self.code.compare(Compare::Eq, stride, step);
                joins = self.code.and(joins, fits);
            }
            let length = self.length(spans[axis]);
            step = self.code.mul(step, length);
            if axis != last {
                let (one_row, whole) =
                    (self.code.add(spans[axis].start, 1), self.code.add(spans[last].start, step));
                spans[axis].end = self.code.select(joins, one_row, spans[axis].end);
                spans[last].end = self.code.select(joins, whole, spans[last].end);
            }
        }
        spans
    }

    fn loops(&self, stage: &Stage, axes: &[usize], spans: &[Span]) -> Vec<(Value, Span, Tile)> {
        let counters = &stage.nest.region.params;
        axes.iter()
            .map(|&axis| (counters[axis], spans[axis], self.version.tile(counters[axis])))
            .collect()
    }

    /// `each` is the work of one result.
    fn split<'a>(&mut self, stage: &Stage<'a>, each: Var) -> Split<'a> {
        let (version, body) = (self.version.clone(), &stage.nest.region.body);
        let plan = version.split.as_ref().expect("the version has a split");
        let (before, reduce, after) =
            (&body[..plan.position], &body[plan.position], &body[plan.position + 1..]);
        let extents = &reduce.op.nest().expect("it is a reduction").extents;
        let (rows, inner) = (self.whole(&extents[0]), self.uniform(&Index::product(&extents[1..])));
        let (length, inner) = (self.code.max(rows.end, 1), self.code.max(inner, 1));
        let pass_length = plan.pass_terms.map_or(length, |(whole_terms, terms)| {
            let (whole, pass) = (self.code.div(whole_terms, inner), self.code.div(terms, inner));
            let (fits, pass) =
                (self.code.compare(Compare::Le, length, whole), self.code.max(pass, 1));
            self.code.select(fits, length, pass)
        });
        // Results that fill few tiles cannot keep threads busy, so the reduction is cut instead.
        let all = self.wholes(&stage.nest.extents);
        let (results, work) = (self.work_over(&all, 1.0), self.work_over(&all, each));
        let (affordable, is_few) = (
            self.code.mul(work, 1.0 / PART_WORK),
            self.code.compare(Compare::Le, results, plan.few_results as f64),
        );
        let affordable = self.code.cast(affordable, DType::I64);
        let wanted = self.code.select(is_few, affordable, 1);
        let (is_cut, is_long) = (
            self.code.compare(Compare::Gt, wanted, 1),
            self.code.compare(Compare::Gt, length, pass_length),
        );
        let (one, has_states) = (self.code.int(1), self.code.or(is_cut, is_long));
        let cuts = self.unless_skipped(has_states, &[one.into(), length.into()], |emitter| {
            let code = &mut emitter.code;
            let wanted = code.clamp(wanted, 1, MOST_SHARED_PARTS);
            let part_length = code.div_ceil(length, wanted);
            let (part_length, longest) = (
                code.round_up(part_length, plan.part_multiple),
                code.mul(pass_length, MOST_PASSES),
            );
            let part_length = code.min(part_length, longest);
            vec![code.div_ceil(length, part_length).into(), part_length.into()]
        });
        let (parts, part_length) = (cuts[0].only(), cuts[1].only());
        let shape = [&[Span { start: rows.start, end: parts }], stage.spans].concat();
        let empty = self.reduction_dtypes(reduce);
        let states = empty
            .into_iter()
            .map(|dtype| self.allocate_spans_if(has_states, dtype, &shape))
            .collect();
        Split { before, reduce, after, rows, parts, part_length, pass_length, states }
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
        self.pieces(spans[axis], strip, |emitter, strip| {
            let mut spans = spans.to_vec();
            spans[axis] = strip;
            let Some((banded, rows)) = version.band else {
                return emitter.passes(stage, &spans, split, part);
            };
            let rows = emitter.code.int(rows);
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
        let cut = split.map(|split| {
            (split.reduce.op.nest().expect("it is a reduction").region.params[0], split.pass_length)
        });
        let band =
            version.band.map(|(axis, rows)| (stage.nest.region.params[axis], self.code.int(rows)));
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

    fn passes(&mut self, stage: &Stage, spans: &[Span], split: Option<&Split>, part: Var) {
        let Some(split) = split else {
            return self.tiles_of(stage, spans, None);
        };
        let start = self.code.mul(part, split.part_length);
        let rows = self.part_of(split.rows, start, split.part_length);
        // An empty reduction still takes one pass, to write its results.
        let starts = Span { end: self.code.max(rows.end, 1), ..rows };
        self.step_through(starts, split.pass_length, |emitter, start| {
            let own = emitter.part_of(rows, start, split.pass_length);
            let code = &mut emitter.code;
            let (is_first, is_last) = (
                code.compare(Compare::Eq, start, rows.start),
                code.compare(Compare::Eq, own.end, rows.end),
            );
            let is_alone = code.compare(Compare::Eq, split.parts, 1);
            let pass =
                Pass { split, part, rows: own, is_first, is_final: code.and(is_last, is_alone) };
            emitter.tiles_of(stage, spans, Some(pass));
        });
    }

    fn tiles_of(&mut self, stage: &Stage, spans: &[Span], pass: Option<Pass>) {
        let (version, counters) = (self.version.clone(), &stage.nest.region.params);
        let span_of = |counter: Value| {
            let cut = pass.filter(|pass| {
                pass.split.reduce.op.nest().is_some_and(|nest| nest.region.params[0] == counter)
            });
            cut.map(|pass| pass.rows)
                .or_else(|| Some(spans[counters.iter().position(|&own| own == counter)?]))
        };
        for pack in &version.packs {
            let columns =
                version.vector.and_then(span_of).expect("packs lie along an axis of the stage");
            self.pack(pack, columns, &span_of);
        }
        let loops = self.loops(stage, &version.inner, spans);
        self.nested_tiles(&loops, &mut |emitter| match pass {
            Some(pass) => emitter.tile_of_pass(stage, pass),
            None => emitter.whole_tile(stage, spans),
        });
        self.release_panels(&version.packs);
    }

    fn whole_tile(&mut self, stage: &Stage, spans: &[Span]) {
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
        self.region(region, lifetimes, &homes);
        self.sink(stage);
    }

    /// Writes the scalars that the stage's region has just yielded.
    fn sink(&mut self, stage: &Stage) {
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

    fn scalar_insts(&mut self, insts: &[Inst]) {
        insts.iter().for_each(|inst| self.inst(inst, &mut Lifetimes::default()));
    }

    fn load_state(&mut self, stage: &Stage, split: &Split, part: Var) -> Vec<Wide> {
        let indices = [vec![self.name(part)], stage.point()].concat();
        split.states.iter().map(|states| self.load(states, &indices)).collect()
    }

    fn finish(&mut self, stage: &Stage, split: &Split, reduction: &Reduction, state: Vec<Wide>) {
        let results = self.results_of(reduction.fold, state);
        self.bind(&split.reduce.results, results);
        self.scalar_insts(split.after);
        self.sink(stage);
    }

    fn tile_of_pass(
        &mut self,
        stage: &Stage,
        Pass { split, part, rows, is_first, is_final }: Pass,
    ) {
        self.scalar_insts(split.before);
        let mut reduction = self.reduction(split.reduce);
        reduction.spans[0] = rows;
        let own = self.fold_from(&reduction, 0, reduction.empty.clone());
        let (own, is_later) = (self.expand_all(&own, self.every_axis()), self.code.not(is_first));
        let state = self.unless_skipped(is_later, &own, |emitter| {
            let earlier = emitter.load_state(stage, split, part);
            emitter.append(reduction.fold, &earlier, &own)
        });
        self.either(is_final, |emitter, is_final| {
            if is_final {
                emitter.finish(stage, split, &reduction, state.clone());
            } else {
                let indices = [vec![emitter.name(part)], stage.point()].concat();
                split
                    .states
                    .iter()
                    .zip(&state)
                    .for_each(|(states, state)| emitter.store(states, &indices, state));
            }
            Vec::new()
        });
    }

    /// Folds the states of the parts, in order, and computes the results from them.
    fn join_parts(&mut self, stage: &Stage, split: &Split) {
        let version = self.version.clone();
        let mut loops =
            self.loops(stage, &[version.outer.as_slice(), &version.inner].concat(), stage.spans);
        loops.iter_mut().for_each(|(.., tile)| tile.copies = 1);
        let threads = std::mem::replace(&mut self.may_use_threads, false);
        self.nested_tiles(&loops, &mut |emitter| {
            emitter.scalar_insts(split.before);
            let reduction = emitter.reduction(split.reduce);
            let (all, empty) = (
                Span { start: split.rows.start, end: split.parts },
                emitter.expand_all(&reduction.empty, emitter.every_axis()),
            );
            let add_part = |emitter: &mut Self, part: Var, earlier: Vec<Wide>| {
                let own = emitter.load_state(stage, split, part);
                emitter.append(reduction.fold, &earlier, &own)
            };
            let state = match reduction.fold.is_float_sum() {
                true => emitter.long_sums(all, 1, &empty, |emitter, part, earlier, _| {
                    add_part(emitter, part, earlier)
                }),
                false => emitter.carry(all, 1, &empty, add_part),
            };
            emitter.finish(stage, split, &reduction, state);
        });
        self.may_use_threads = threads;
    }
}

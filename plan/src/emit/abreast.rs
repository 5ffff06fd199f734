//! Runs the iterations of a loop side by side in lanes, each with its own inner loops and tensors.

use tensor_kernel_kir::{Index, Inst, Loop, Value};

use super::buffers::Buffer;
use super::wide::Wide;
use super::windows::{Block, LaterRows};
use super::{Emitter, Span};
use crate::loops::{Compare, DType, Var};
use crate::schedule::{Abreast, Runner, Slice, Tile};
use crate::{cost, query};

/// How many bytes the windows of a block should take, and the most tiles that it has.
const BLOCK_BYTES: f64 = 12e3;
const MOST_TILES: i64 = 16;

/// The tile that runs abreast. A tensor made inside it has its lanes as a last axis.
#[derive(Clone)]
pub struct Lanes {
    pub counter: Value,
    /// The number of each lane.
    pub number: Index,
    pub count: i64,
}

type BlockBody<'a, E> = &'a mut dyn FnMut(&mut E, Span, &[Buffer], &[LaterRows]);

/// A tensor that is made or changed abreast.
struct Written<'a> {
    tensor: Value,
    slice: &'a Slice,
    /// Where it must end up, if anywhere.
    home: Option<Buffer>,
    is_read: bool,
}

impl Emitter<'_> {
    /// The work, as an `f64`, that `runners` do for each lane.
    pub fn work_per_lane(&mut self, runners: &[Runner]) -> Var {
        runners.iter().fold(self.work_over(&[], 0.0), |work, Runner { nest, axes, .. }| {
            let inner = (0..nest.extents.len()).filter(|axis| !axes.contains(axis));
            let spans: Vec<Span> = inner.map(|axis| self.whole(&nest.extents[axis])).collect();
            let each = self.work_of(&nest.region, nest.region.params[0]);
            let own = self.work_over(&spans, each);
            self.code.add(work, own)
        })
    }

    /// Whether `plan` suits the sizes, and its windows cost no more than the `work` of a lane.
    pub fn suits(&mut self, plan: &Abreast, work: Var, carried: &[Value]) -> Var {
        let read = plan.windows.iter().map(|window| (window.tensor, &window.slice));
        let slices = read.chain(carried.iter().copied().zip(&plan.written));
        slices.fold(self.guards_hold(&plan.version), |suits, (tensor, slice)| {
            let elements = self.elements_in(tensor, slice);
            let pays = self.code.compare(Compare::Le, elements, work);
            self.code.and(suits, pays)
        })
    }

    fn elements_in(&mut self, tensor: Value, slice: &Slice) -> Var {
        let spans = self.wholes(&slice.sizes(&self.kernel.ty(tensor).shape));
        self.work_over(&spans, 1.0)
    }

    /// Computes the whole of a `Build` or `Scan`, with its rows abreast where that suits them.
    pub fn whole_nest(&mut self, inst: &Inst, spans: &[Span]) {
        let streams = self.streams_of(inst, spans);
        self.with(|own| &mut own.streams, streams, |emitter| emitter.nest_or_rows(inst, spans));
    }

    fn nest_or_rows(&mut self, inst: &Inst, spans: &[Span]) {
        let stage = &self.stage_of(inst, spans);
        if self.abreast.is_some() || self.target == crate::Target::Cuda {
            return self.stage(stage);
        }
        let (nest, results) = (stage.nest, inst.results.as_slice());
        let versions = self.versions(stage);
        let Some((runner, plan)) = self.scheduler.nest_abreast(inst, stage.kind(), &versions[0])
        else {
            return self.run_versions(stage, &versions);
        };
        self.report.abreast(&plan);
        let (axis, runners) = (runner.axes.len() - 1, [runner]);
        let work = self.work_per_lane(&runners);
        let (suits, is_occupied) = (self.suits(&plan, work, &[]), self.are_occupied(spans));
        let suits = self.code.and(suits, is_occupied);
        self.either(suits, |emitter, suits| {
            if !suits {
                emitter.report.enter(inst);
                emitter.run_versions(stage, &versions);
                return Vec::new();
            }
            let mut axes: Vec<_> = spans[..=axis].iter().map(|&span| (span, 1)).collect();
            axes[axis].1 = plan.tile.size();
            let each = emitter.work_of(&nest.region, nest.region.params[0]);
            let each = emitter.code.mul(each, 1.0 / plan.tile.lanes as f64);
            let each = emitter.code.add(each, 1.0);
            let work = emitter.work_over(spans, each);

            emitter.share_blocks(&axes, work, &mut |emitter, block| {
                emitter.nests_abreast(&plan, &runners, results, block)
            });
            Vec::new()
        });
    }

    /// Computes `runners`, readers first, over `spans` of the axes that they share. Only the results
    /// in `kept` have memory of their own.
    pub fn nests_abreast(
        &mut self,
        plan: &Abreast,
        runners: &[Runner],
        kept: &[Value],
        spans: &[Span],
    ) {
        let results = runners.iter().flat_map(|runner| &runner.inst.results);
        let written: Vec<Written> = (results.zip(&plan.written))
            .map(|(&tensor, slice)| {
                let home = kept.contains(&tensor).then(|| self.buffers[&tensor].borrowed());
                Written { tensor, slice, home, is_read: false }
            })
            .collect();
        let (&rows, outer) = spans.split_last().expect("one axis has lanes");
        let leaders = runners[0].counters();
        let outer: Vec<_> = leaders
            .iter()
            .zip(outer)
            .map(|(&counter, &span)| (counter, span, Tile::SINGLE))
            .collect();
        let stored = self.buffers.clone();
        self.nested_tiles(&outer, &mut |emitter| {
            let fixed = emitter.scalars_of(&leaders[..outer.len()]);
            emitter.in_blocks_abreast(
                plan,
                rows,
                &written,
                &mut |emitter, block, buffers, later| {
                    emitter.buffers.extend(
                        written.iter().map(|written| written.tensor).zip(buffers.iter().cloned()),
                    );
                    let size = |number: &usize| cost::code_size(&runners[*number].nest.region);
                    let busiest = (0..runners.len()).max_by_key(size);
                    for (number, runner) in runners.iter().enumerate().rev() {
                        let counters = runner.counters();
                        let later = if Some(number) == busiest { later } else { &[] };
                        emitter.bind(&counters[..outer.len()], fixed.clone());
                        emitter.tiles_abreast(
                            counters[outer.len()],
                            block,
                            plan.tile,
                            later,
                            |emitter| {
                                let spans = emitter.wholes(&runner.nest.extents);
                                let stage = emitter.stage_of(runner.inst, &spans);
                                emitter.point_by_point(&stage, &runner.axes);
                            },
                        );
                    }
                },
            )
        });
        self.buffers = stored;
    }

    /// Runs an independent loop on carried tensors that lie in `homes`.
    pub fn loop_abreast(
        &mut self,
        plan: &Abreast,
        repeat: &Loop,
        span: Span,
        homes: &[Buffer],
        carried: &[Wide],
    ) {
        let (counter, tensors) = (repeat.region.params[0], self.carried_tensors(repeat));
        let initial = repeat.initial.iter().filter(|&&value| !self.kernel.ty(value).is_scalar());
        let written: Vec<Written> = (tensors.iter().zip(&plan.written).zip(homes).zip(initial))
            .map(|(((&(tensor, _), slice), home), initial)| Written {
                tensor,
                slice,
                home: Some(home.clone()),
                is_read: !self.overwritten.contains(initial),
            })
            .collect();
        let each = self.work_of(&repeat.region, counter);
        let each = self.code.mul(each, 2.0 / plan.tile.lanes as f64);
        let work = self.work_over(&[span], each);
        self.share_blocks(&[(span, plan.tile.size())], work, &mut |emitter, part| {
            emitter.in_blocks_abreast(
                plan,
                part[0],
                &written,
                &mut |emitter, block, buffers, later| {
                    emitter.tiles_abreast(counter, block, plan.tile, later, |emitter| {
                        emitter.iteration(
                            repeat,
                            emitter.scalar(counter),
                            buffers,
                            &[],
                            carried.to_vec(),
                        );
                    })
                },
            )
        });
    }

    /// Cuts `span` into blocks, and gives `body` each with its windows open, the buffer to use
    /// for each tensor that is written, and what the next block's windows will need.
    fn in_blocks_abreast(
        &mut self,
        plan: &Abreast,
        span: Span,
        written: &[Written],
        body: BlockBody<Self>,
    ) {
        let mut read: Vec<_> = plan.windows.iter().collect();
        read.retain(|window| self.needs_window(&self.buffers[&window.tensor], &window.slice));
        let slices = read.iter().map(|window| (window.tensor, &window.slice));
        let mut bytes = self.work_over(&[], 1.0);
        for (tensor, slice) in slices.chain(written.iter().map(|own| (own.tensor, own.slice))) {
            let elements = self.elements_in(tensor, slice);
            let own = self.code.mul(
                elements,
                (self.kernel.ty(tensor).dtype.bytes() as i64 * plan.tile.size()) as f64,
            );
            bytes = self.code.add(bytes, own);
        }
        let tiles = self.code.div(BLOCK_BYTES, bytes);
        let tiles = self.code.cast(tiles, DType::I64);
        let tiles = self.code.clamp(tiles, 1, self.scheduler.shuffle.pick(MOST_TILES, &[1, 2]));
        let width = self.code.mul(tiles, plan.tile.size());
        let mut run_block = |emitter: &mut Self, iterations| {
            let (mut opened, mut later) = (Vec::new(), Vec::new());
            for window in &read {
                let block = Block { tensor: window.tensor, slice: &window.slice, iterations };
                let buffer = emitter.open_window(block, width);
                let home = emitter.buffers[&window.tensor].clone();
                emitter.exchange(block, &home, &buffer, true);
                later.push(emitter.later_rows(block, &home, width));
                emitter.windows.extend(window.reads.iter().map(|&read| (read, buffer.borrowed())));
                opened.push(buffer);
            }
            let (mut buffers, mut returns) = (Vec::new(), Vec::new());
            for Written { tensor, slice, home, is_read } in written {
                if let Some(home) = home.as_ref().filter(|home| !emitter.needs_window(home, slice))
                {
                    buffers.push(home.clone());
                    continue;
                }
                let block = Block { tensor: *tensor, slice, iterations };
                let buffer = emitter.open_window(block, width);
                home.iter()
                    .filter(|_| *is_read)
                    .for_each(|home| emitter.exchange(block, home, &buffer, true));
                // Rows that are only written are wanted as soon as this block is done.
                let distance = if *is_read { width } else { emitter.code.int(0) };
                later.extend(home.as_ref().map(|home| emitter.later_rows(block, home, distance)));
                returns.extend(home.as_ref().map(|home| (block, home, buffer.borrowed())));
                buffers.push(buffer.borrowed());
                opened.push(buffer);
            }
            body(emitter, iterations, &buffers, &later);
            returns
                .into_iter()
                .for_each(|(block, home, buffer)| emitter.exchange(block, home, &buffer, false));
            emitter.windows.clear();
            opened.into_iter().for_each(|buffer| emitter.release(buffer));
        };
        self.with(
            |own| &mut own.version,
            plan.version.clone(),
            |emitter| emitter.alone(|emitter| emitter.pieces(span, width, &mut run_block)),
        );
    }

    fn tiles_abreast(
        &mut self,
        counter: Value,
        span: Span,
        tile: Tile,
        later: &[LaterRows],
        mut body: impl FnMut(&mut Self),
    ) {
        self.step_through(span, tile.size(), |emitter, at| {
            let own = Span { start: at, end: emitter.code.add(at, tile.size()) };
            later.iter().for_each(|rows| emitter.fetch_later_rows(rows, own));
            let number = Index::from(counter) - emitter.name(at);
            emitter.abreast = Some(Lanes { counter, number, count: tile.size() });
            emitter.in_tile(counter, tile, at, Some(span.end), &mut body);
            emitter.abreast = None;
        });
    }

    /// Whether `inst` makes or uses a tensor of which each lane has its own.
    pub fn has_tensors_in_lanes(&self, inst: &Inst) -> bool {
        let Some(lanes) = &self.abreast else { return false };
        let mut has = query::makes_tensors(self.kernel, inst);
        inst.op.for_each_use(&mut |value| {
            has |=
                self.buffers.get(&value).is_some_and(|buffer| buffer.offset.mentions(lanes.counter))
        });
        has
    }
}

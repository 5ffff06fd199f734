//! Runs a time loop many steps at a time, on copies of its tensors whose rows are aligned.

use tensor_kernel_kir::{Index, Inst, Loop, Op, Value};

use super::buffers::Buffer;
use super::fronts::Front;
use super::lifetimes::Lifetimes;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost;
use crate::loops::{Compare, Var};
use crate::query;
use crate::sweep::{Frame, Pass, Position, Sweep};

/// Rows, or buffers, that lie a multiple of this many lines apart compete for the same sets of a cache.
const CLASHING_LINES: i64 = 16;
/// How many lines further into its memory each buffer starts than the one before.
const STAGGER: i64 = 27;

/// A sweep, with its memory.
struct Run<'a> {
    sweep: &'a Sweep<'a>,
    repeat: &'a Loop,
    steps: Var,
    buffers: Vec<Buffer>,
    /// Where each carried tensor comes from, and where it goes if anything needs it.
    ends: Vec<(Buffer, Option<Buffer>)>,
}

impl Emitter<'_> {
    /// Copying in counts as step -1, and copying out as the step after the last.
    pub fn sweep(&mut self, inst: &Inst, repeat: &Loop, sweep: &Sweep, lifetimes: &mut Lifetimes) {
        self.report.sweep(sweep);
        let mut ends = Vec::new();
        for (&result, &initial) in inst.results.iter().zip(&repeat.initial) {
            if self.kernel.ty(initial).is_scalar() {
                continue;
            }
            let source = self.buffers[&initial].borrowed();
            let home = match query::is_handed_over(repeat, initial) && lifetimes.is_dying(initial) {
                true => self.inherit(result, initial, true, lifetimes),
                false => self.place(result, lifetimes),
            };
            ends.push((source, Some(home).filter(|_| !lifetimes.is_dying(result))));
        }
        let steps = self.uniform(repeat.extent.as_ref().expect("a sweep is counted"));
        // No loop could finish more steps than this, and fewer can be cut up without overflow.
        let steps = self.code.clamp(steps, 0, i64::MAX / 4);
        let buffers =
            (0..).zip(&sweep.buffers).map(|(at, &tensor)| self.aligned(tensor, at)).collect();
        let run = Run { sweep, repeat, steps, buffers, ends };
        let all = Span { start: self.code.int(-1), end: self.code.add(steps, 1) };
        let (count, work) =
            (self.length(all), self.work_of(&repeat.region, repeat.region.params[0]));
        let work =
            self.code.mul(work, 1.0 / self.target.lanes(run.buffers[0].dtype.bytes()) as f64);
        let cuts = self.cuts(sweep, count, work);
        let initial = self.scalars_of(&self.scalars_among(&repeat.initial));
        let last = self.carry(all, cuts.steps, &initial, |emitter, first, carried| {
            let batch = emitter.part_of(all, first, cuts.steps);
            emitter.fronts(sweep, cuts, &mut |emitter, front| {
                emitter.batch(&run, batch, Some(front), &carried);
            });
            emitter.batch(&run, batch, None, &carried)
        });
        self.aligned_bases.clear();
        self.bind(&self.scalars_among(&inst.results), last);
        run.buffers.into_iter().for_each(|buffer| self.release(buffer));
    }

    /// Buffer number `number`, for tensors like `tensor`.
    fn aligned(&mut self, tensor: Value, number: i64) -> Buffer {
        let ty = self.kernel.ty(tensor);
        let (spans, line) = (self.wholes(&ty.shape), cost::line_of(ty.dtype));
        let mut spans = self.with_padded_rows(ty.dtype, spans);
        if let [_, .., row] = spans.as_mut_slice() {
            // An empty row stays empty.
            let excess = self.code.max(row.end, 1);
            let excess = self.code.and(excess, CLASHING_LINES * line - 1);
            let (clashes, longer) =
                (self.code.compare(Compare::Eq, excess, 0), self.code.add(row.end, line));
            row.end = self.code.select(clashes, longer, row.end);
        }
        let shape: Vec<Index> = spans.iter().map(|span| self.name(span.end)).collect();
        self.allocate_after((1 + number * STAGGER) * line, ty.dtype, &shape)
    }

    /// Takes the steps in `batch` on `front`, or with none does only their scalar work.
    fn batch(
        &mut self,
        run: &Run,
        batch: Span,
        front: Option<&Front>,
        carried: &[Wide],
    ) -> Vec<Wide> {
        let (sweep, region) = (run.sweep, &run.repeat.region);
        self.carry(batch, 1, carried, |emitter, step, carried| {
            let code = &mut emitter.code;
            let (is_first, is_last) =
                (code.compare(Compare::Lt, step, 0), code.compare(Compare::Eq, step, run.steps));
            let (taken, is_copy) = (code.sub(step, batch.start), code.or(is_first, is_last));
            let lags: Vec<Var> = sweep.lags.iter().map(|&lag| code.mul(taken, lag)).collect();
            let (turns, is_step) = (code.max(step, 0), code.not(is_copy));
            let places = emitter.places_after(turns, &sweep.sources, &run.buffers);
            if let Some(front) = front {
                emitter.when(is_copy, |emitter| {
                    emitter.behind(front, &lags, &mut |emitter, cut| {
                        emitter.copy_ends(run, &places, is_first, cut)
                    })
                });
            }
            emitter.unless_skipped(is_step, &carried, |emitter| {
                let arguments = [vec![step.into()], carried.clone()].concat();
                emitter.bind(&emitter.scalars_among(&region.params), arguments);
                sweep.scalars.iter().for_each(|inst| emitter.inst(inst, &mut Lifetimes::default()));
                let placed =
                    sweep.buffer_of.iter().map(|(&tensor, &at)| (tensor, places[at].clone()));
                emitter.buffers.extend(placed);
                emitter.aligned_bases = places.iter().map(|place| place.base).collect();
                if let Some(front) = front {
                    sweep.passes.iter().for_each(|pass| emitter.pass(pass, step, front, &lags));
                }
                emitter.scalars_of(&emitter.scalars_among(&region.results))
            })
        })
    }

    /// Copies the part `cut` of each carried tensor in, or out.
    fn copy_ends(&mut self, run: &Run, places: &[Buffer], is_in: Var, cut: &[Span]) {
        for ((&tensor, place), (source, home)) in
            run.sweep.buffers.iter().zip(places).zip(&run.ends)
        {
            let mut spans = self.wholes(&self.kernel.ty(tensor).shape);
            for (span, &cut) in spans.iter_mut().zip(cut) {
                *span = self.common_part(*span, cut);
            }
            let from = self.one_of(is_in, source, place);
            match home {
                Some(home) => {
                    let to = self.one_of(is_in, place, home);
                    self.copy_part(&to, &from, &spans)
                }
                None => self.when(is_in, |emitter| emitter.copy_part(place, source, &spans)),
            }
        }
    }

    fn copy_part(&mut self, to: &Buffer, from: &Buffer, spans: &[Span]) {
        let (mut corner, mut shape) = (Vec::new(), Vec::new());
        for &span in spans {
            let length = self.length(span);
            corner.push(self.name(span.start));
            shape.push(self.name(length));
        }
        let [to, from] =
            [to, from].map(|whole| Buffer { offset: whole.at(&corner).offset, ..whole.borrowed() });
        let is_occupied = self.are_occupied(spans);
        self.when(is_occupied, |emitter| emitter.copy(&to, &from, &shape));
    }

    /// The part of `span` that lies in `other`.
    fn common_part(&mut self, span: Span, other: Span) -> Span {
        let start = self.code.clamp(other.start, span.start, span.end);
        Span { start, end: self.code.clamp(other.end, start, span.end) }
    }

    fn leave_out_frame(&mut self, frame: &Frame, step: Var, spans: &mut [Span]) {
        let is_in_place = self.code.compare(Compare::Ge, step, frame.steps as i64);
        for (limits, is_start) in [(&frame.starts, true), (&frame.ends, false)] {
            for (axis, limit) in limits {
                let (span, limit) = (&mut spans[*axis], self.uniform(limit));
                let limit = self.code.clamp(limit, span.start, span.end);
                let end = if is_start { &mut span.start } else { &mut span.end };
                *end = self.code.select(is_in_place, limit, *end);
            }
        }
    }

    /// Runs `pass` on `front`, for a step with these lags.
    fn pass(&mut self, pass: &Pass, step: Var, front: &Front, lags: &[Var]) {
        let nest = pass.inst.op.nest().expect("a pass is a nest");
        let lags: Vec<Var> = lags
            .iter()
            .zip(&pass.positions)
            .map(|(&lag, &(_, own))| self.code.add(lag, own))
            .collect();
        let mut whole = self.wholes(&nest.extents);
        pass.frame.iter().for_each(|frame| self.leave_out_frame(frame, step, &mut whole));
        self.behind(front, &lags, &mut |emitter, cut| {
            let mut spans = whole.clone();
            let mut points = Vec::new();
            for ((Position { axis, offset }, _), cut) in pass.positions.iter().zip(cut) {
                let offset = emitter.uniform(offset);
                let [start, end] = [cut.start, cut.end].map(|row| emitter.code.sub(row, offset));
                match *axis {
                    Some(axis) => {
                        spans[axis] = emitter.common_part(spans[axis], Span { start, end })
                    }
                    None => {
                        let only = emitter.whole(&1.into());
                        points.push(emitter.common_part(only, Span { start, end }));
                    }
                }
            }
            let runs = emitter.are_occupied(&[points, spans.clone()].concat());
            emitter.when(runs, |emitter| {
                pass.prelude.iter().for_each(|inst| emitter.inst(inst, &mut Lifetimes::default()));
                emitter.report.enter(pass.inst);
                match &pass.inst.op {
                    Op::Update(update) => {
                        emitter.update_part(emitter.buffers[&update.target].clone(), update, &spans)
                    }
                    _ => emitter.fill(pass.inst, &spans),
                }
            });
        });
    }
}

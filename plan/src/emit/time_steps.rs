//! Loops that make each value of a tensor from the last: two buffers take turns, and a stencil takes
//! many steps on each band of rows while that is in cache.

use tensor_kernel_kir::{Loop, Op, Update, Value};

use super::buffers::Buffer;
use super::control::Fate;
use super::region::Lifetimes;
use super::stage::{Sink, Stage};
use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{Compare, DType, Var};
use crate::query;

/// How many bytes of each of the two buffers a band should have.
const BAND_BYTES: f64 = 400e3;
/// The fewest steps that a band takes at a time.
const FEWEST_STEPS: i64 = 4;

/// The update that is all that a loop does, and how many rows from its own it reads at most.
fn lone_stencil(repeat: &Loop) -> Option<(&Update, i64)> {
    let (last, before) = repeat.region.body.split_last()?;
    let Op::Update(update) = &last.op else { return None };
    let is_plain = |op: &Op| {
        op.regions().is_empty()
            && !matches!(
                op,
                Op::Check { .. }
                    | Op::Extern { .. }
                    | Op::Print { .. }
                    | Op::Literal(_)
                    | Op::Argument { .. }
            )
    };
    let mut uses = 0;
    repeat.region.for_each_use(&mut |value| uses += usize::from(value == update.target));
    let row = query::written_indices(update).swap_remove(0);
    let mut offsets = Vec::new();
    update.nest.region.walk(&mut |inst| match &inst.op {
        Op::Read { tensor, indices } if *tensor == update.target => {
            offsets.push((&indices[0] - &row).as_constant())
        }
        Op::Extern { .. } | Op::Print { .. } | Op::Check { .. } => offsets.push(None),
        _ => {}
    });
    let counters = &update.nest.region.params;
    let follows_rows =
        !(&row - *counters.first()?).any_value(&mut |value| counters.contains(&value));
    let reach = offsets
        .iter()
        .try_fold(1, |reach: i64, offset| Some(reach.max((*offset)?.checked_abs()?)))?;
    let is_alone = repeat.initial.len() == 1
        && uses == offsets.len() + 1
        && before.iter().all(|inst| is_plain(&inst.op));
    (is_alone && follows_rows && reach < 64).then_some((update, reach))
}

impl Emitter<'_> {
    /// Whether `next`, which a loop yields, is made in other memory than the value that it replaces.
    fn is_made_apart(&self, repeat: &Loop, next: Value) -> bool {
        let is_new = matches!(
            query::definition(&repeat.region, next).map(|inst| &inst.op),
            Some(Op::Build(_) | Op::Scan { .. })
        );
        let is_large =
            query::literal_count(&self.kernel.ty(next).shape).is_none_or(|count| count > 256);
        let is_yielded_once =
            repeat.region.results.iter().filter(|&&result| result == next).count() == 1;
        (is_new && is_large && is_yielded_once) || self.loop_facts.alternating.contains(&next)
    }

    pub fn alternates(&self, repeat: &Loop) -> bool {
        self.carried_tensors(repeat).iter().any(|&(_, next)| self.is_made_apart(repeat, next))
    }

    pub fn time_steps(
        &mut self,
        repeat: &Loop,
        steps: Span,
        homes: &[Buffer],
        initial: &[Wide],
    ) -> Vec<Wide> {
        let (kernel, tensors) = (self.kernel, self.carried_tensors(repeat));
        let runs = self.are_occupied(&[steps]);
        self.unless_skipped(runs, initial, |emitter| {
            let mut spares = Vec::new();
            for (&(param, next), home) in tensors.iter().zip(homes) {
                let spare =
                    emitter.is_made_apart(repeat, next).then(|| emitter.allocate_for(param));
                if let Some(spare) =
                    spare.as_ref().filter(|_| emitter.loop_facts.alternating.contains(&next))
                {
                    emitter
                        .report
                        .copy(param, "copied once, to a second buffer that takes turns with it");
                    emitter.copy(spare, home, &kernel.ty(param).shape);
                }
                spares.push(spare);
            }
            let last = match (lone_stencil(repeat), spares.as_slice()) {
                (Some((update, reach)), [Some(spare)]) => {
                    emitter.bands(repeat, update, reach, steps, [&homes[0], spare]);
                    Vec::new()
                }
                _ => emitter.carry(steps, 1, initial, |emitter, step, carried| {
                    let turns = homes.iter().zip(&spares).map(|(home, spare)| match spare {
                        Some(spare) => {
                            let [current, next] = emitter.turn(step, [home, spare]);
                            (current, Fate::IsRemadeIn(next))
                        }
                        None => (home.borrowed(), Fate::Stays),
                    });
                    let (currents, fates): (Vec<_>, Vec<_>) = turns.unzip();
                    emitter.iteration(repeat, step.into(), &currents, &fates, carried)
                }),
            };
            let ends_apart = emitter.is_odd(steps.end);
            for ((&(param, _), home), spare) in tensors.iter().zip(homes).zip(spares) {
                let Some(spare) = spare else { continue };
                emitter.when(ends_apart, |emitter| {
                    emitter.copy(home, &spare, &kernel.ty(param).shape)
                });
                emitter.release(spare);
            }
            last
        })
    }

    fn is_odd(&mut self, number: Var) -> Var {
        let parity = self.code.and(number, 1);
        self.code.compare(Compare::Ne, parity, 0)
    }

    /// The buffer that `step` reads, and the one that it writes.
    fn turn(&mut self, step: Var, [home, spare]: [&Buffer; 2]) -> [Buffer; 2] {
        let is_odd = self.is_odd(step);
        [self.one_of(is_odd, spare, home), self.one_of(is_odd, home, spare)]
    }

    /// Takes the steps a batch at a time. First each band takes them on rows that narrow by `reach`
    /// with each step, which needs nothing of its neighbours. Then the widening gaps between are filled.
    fn bands(
        &mut self,
        repeat: &Loop,
        update: &Update,
        reach: i64,
        steps: Span,
        buffers: [&Buffer; 2],
    ) {
        let (spans, region) = (self.wholes(&update.nest.extents), &repeat.region);
        let (rows, each) = (spans[0], self.work_of(&update.nest.region, region.params[0]));
        let work = self.work_over(&[spans.as_slice(), &[steps]].concat(), each);
        let work = self.code.mul(work, 1.0 / self.target.lanes(buffers[0].dtype.bytes()) as f64);
        let (threads, row_bytes) =
            (self.threads_for(work), self.work_over(&spans[1..], buffers[0].dtype.bytes() as f64));
        let (lowest, highest) =
            (2 * reach * FEWEST_STEPS, self.scheduler.shuffle.pick(i64::MAX, &[0, i64::MAX]));
        let code = &mut self.code;
        let fitting = code.div(BAND_BYTES, row_bytes);
        let fitting = code.cast(fitting, DType::I64);
        let (fitting, all) = (code.min(fitting, highest), code.max(rows.end, 1));
        let fitting = code.clamp(fitting, 1, all);
        let count = code.div_ceil(all, fitting);
        let count = code.round_up(count, threads);
        let band = code.div_ceil(all, count);
        let band = code.max(band, lowest);
        let (count, batch) = (code.div_ceil(rows.end, band), code.div(band, 2 * reach));
        let (shared, phases) =
            (code.compare(Compare::Gt, threads, 1), Span { start: rows.start, end: code.int(2) });
        self.pieces(steps, batch, |emitter, batch| {
            emitter.step_through(phases, 1, |emitter, phase| {
                let (bands, is_gap) = (emitter.code.sub(count, phase), emitter.is_odd(phase));
                let bands = emitter.code.max(bands, 0);
                emitter.share(bands, shared, &mut |emitter, number| {
                    let threads = std::mem::replace(&mut emitter.may_use_threads, false);
                    emitter.step_through(batch, 1, |emitter, step| {
                        let mut spans = spans.clone();
                        let taken = emitter.code.sub(step, batch.start);
                        let margin = emitter.code.mul(taken, reach);
                        spans[0] = emitter.rows_of_step(rows, [number, band, margin], is_gap);
                        let [current, next] = emitter.turn(step, buffers);
                        emitter.buffers.insert(update.target, current);
                        emitter.bind(&region.params[..1], vec![step.into()]);
                        let (last, before) =
                            region.body.split_last().expect("it ends with the update");
                        before
                            .iter()
                            .for_each(|inst| emitter.inst(inst, &mut Lifetimes::default()));
                        emitter.report.enter(last);
                        emitter.stage(&Stage {
                            nest: &update.nest,
                            spans: &spans,
                            sink: Sink::Update(next, update),
                        });
                    });
                    emitter.may_use_threads = threads;
                });
            });
        });
    }

    /// The rows of band `number` less a margin at each inner edge, or those within the margin of its end.
    fn rows_of_step(&mut self, rows: Span, [number, band, margin]: [Var; 3], is_gap: Var) -> Span {
        let code = &mut self.code;
        let top = code.mul(number, band);
        let bottom = code.add(top, band);
        let (is_first, is_last) =
            (code.compare(Compare::Eq, number, 0), code.compare(Compare::Ge, bottom, rows.end));
        let (below_top, above_bottom, below_bottom) =
            (code.add(top, margin), code.sub(bottom, margin), code.add(bottom, margin));
        let (start, end) =
            (code.select(is_first, top, below_top), code.select(is_last, bottom, above_bottom));
        let (start, end) =
            (code.select(is_gap, above_bottom, start), code.select(is_gap, below_bottom, end));
        let end = code.min(end, rows.end);
        Span { start, end: code.max(end, start) }
    }
}

//! Shares loops among threads.

use std::mem::offset_of;

use tensor_kernel_abi::Host;
use tensor_kernel_kir::{Index, IndexOp, Op, Region, Value};

use super::host::STATUS;
use super::{Emitter, Span};
use crate::cost;
use crate::loops::{self, Compare, DType, Operand, Pure, Var};

/// Work is counted in instructions. Less than this is over before another thread can join in.
pub const SHARED_WORK: f64 = 16_000.0;
/// The least work that is worth a chunk of its own.
const CHUNK_WORK: f64 = 8_000.0;
/// More chunks than threads let those that finish early help the rest.
const CHUNKS_PER_THREAD: i64 = 4;
const UNEVEN_CHUNKS_PER_THREAD: i64 = 32;
/// A block of a product needs so many rows to pay for its packing, and with many that is as nothing.
const FEWEST_REPACKING_ROWS: i64 = 32;
const MANY_REPACKING_ROWS: i64 = 512;
/// How many times a loop runs if even the call does not say.
const UNKNOWN_TRIPS: f64 = 32.0;

/// The length of a block, if `extent` is that or what is left for the last one.
fn block_length(extent: &Index) -> Option<f64> {
    let (IndexOp::Min, a, b) = extent.as_atom()?.as_operation()? else { return None };
    a.as_constant().or(b.as_constant()).map(|length| length as f64)
}

impl Emitter<'_> {
    /// The work, as an `f64`, of doing `each` at every point of `spans`.
    pub fn work_over(&mut self, spans: &[Span], each: impl Operand) -> Var {
        spans.iter().fold(each.var(&mut self.code), |work, &span| {
            let length = self.length(span);
            let length = self.code.cast(length, DType::F64);
            self.code.mul(work, length)
        })
    }

    /// The scalar work, as an `f64`, of one run of a region inside a loop whose own values start at
    /// `first_inside`.
    pub fn work_of(&mut self, region: &Region, first_inside: Value) -> Var {
        let step =
            |op: &Op| cost::of_step(op) + if matches!(op, Op::Read { .. }) { 1.0 } else { 0.0 };
        let mut work =
            region.body.iter().fold(1.0, |work, inst| work + step(&inst.op)).var(&mut self.code);
        for op in region.body.iter().map(|inst| &inst.op) {
            let extents: Vec<Option<&Index>> = match op {
                Op::Loop(repeat) => vec![repeat.extent.as_ref()],
                _ => op.nest().map_or(Vec::new(), |nest| nest.extents.iter().map(Some).collect()),
            };
            for inner in op.regions() {
                let mut total = self.work_of(inner, first_inside);
                for (extent, &counter) in extents.iter().zip(&inner.params) {
                    total = match extent
                        .filter(|extent| !extent.any_value(&mut |value| value >= first_inside))
                    {
                        Some(extent) => {
                            let span = self.span_of(counter, extent);
                            self.work_over(&[span], total)
                        }
                        None => self
                            .code
                            .mul(total, extent.and_then(block_length).unwrap_or(UNKNOWN_TRIPS)),
                    };
                }
                work = self.code.add(work, total);
            }
        }
        work
    }

    /// How many threads this much work may use.
    pub fn threads_for(&mut self, work: Var) -> Var {
        let one = self.code.int(1);
        if !self.may_use_threads {
            return one;
        }
        let large = self.code.compare(Compare::Ge, work, SHARED_WORK);
        self.unless_skipped(large, &[one.into()], |emitter| vec![emitter.thread_count(work).into()])
            [0]
        .only()
    }

    /// Runs `body` for each of `0..chunks`: on the pool if `shared`, and otherwise here and in order.
    pub fn share(&mut self, chunks: Var, shared: Var, body: &mut dyn FnMut(&mut Self, Var)) {
        let zero = self.code.int(0);
        if self.code.as_int(shared) == Some(0) {
            return self.step_through(Span { start: zero, end: chunks }, 1, body);
        }
        let task = self.code.open_task();
        let caller = std::mem::replace(&mut self.context, task.params[0]);
        self.step_through(Span { start: task.params[2], end: task.params[3] }, 1, body);
        self.context = caller;
        let success = self.success();
        let (function, captures) = self.code.close_task(task, success);
        let status = self.either_vars(shared, |emitter, shared| {
            if !shared {
                let arguments = vec![caller, captures, zero, chunks];
                return emitter.code.push(loops::Op::Call { function, arguments }, &[STATUS]);
            }
            let address = emitter.code.pure(Pure::FunctionAddress(function));
            vec![emitter.call_host(
                offset_of!(Host, parallel),
                &[address, captures, chunks],
                STATUS,
            )]
        });
        self.propagate(status[0]);
    }

    /// Runs `body` on blocks, none empty, that together cover a box. Each axis comes with the
    /// multiple at which it may be cut; earlier axes are cut first.
    pub fn share_blocks(
        &mut self,
        axes: &[(Span, i64)],
        work: Var,
        body: &mut dyn FnMut(&mut Self, &[Span]),
    ) {
        let spans: Vec<Span> = axes.iter().map(|&(span, _)| span).collect();
        let occupied = self.are_occupied(&spans);
        self.when(occupied, |emitter| {
            let threads = emitter.threads_for(work);
            if emitter.code.as_int(threads).is_some() {
                return body(emitter, &spans);
            }
            let several = emitter.code.compare(Compare::Gt, threads, 1);
            let counts = emitter.either_vars(several, |emitter, several| match several {
                true => emitter.cut(axes, work, threads),
                false => vec![emitter.code.int(1); axes.len()],
            });
            let chunks =
                counts.iter().fold(emitter.code.int(1), |all, &count| emitter.code.mul(all, count));
            let shared = emitter.code.compare(Compare::Gt, chunks, 1);
            emitter.share(chunks, shared, &mut |emitter, chunk| {
                // The one block of a small call needs no division.
                let ends = emitter.either_vars(shared, |emitter, shared| match shared {
                    true => emitter.ends_of_block(chunk, axes, &counts),
                    false => spans.iter().flat_map(|span| [span.start, span.end]).collect(),
                });
                let block: Vec<Span> =
                    ends.chunks(2).map(|ends| Span { start: ends[0], end: ends[1] }).collect();
                emitter.alone(|emitter| body(emitter, &block));
            });
        });
    }

    /// [`Emitter::share_blocks`], with a second copy of `body` that does little work in place.
    pub fn share_large_blocks(
        &mut self,
        axes: &[(Span, i64)],
        work: Var,
        body: &mut dyn FnMut(&mut Self, &[Span]),
    ) {
        let is_large = self.code.compare(Compare::Ge, work, SHARED_WORK);
        let may_share = self.code.constant(self.may_use_threads.into());
        let is_shared = self.code.and(is_large, may_share);
        self.either(is_shared, |emitter, is_shared| {
            match is_shared {
                true => emitter.share_blocks(axes, work, body),
                false => emitter.alone(|emitter| emitter.share_blocks(axes, work, body)),
            }
            Vec::new()
        });
    }

    pub fn are_occupied(&mut self, spans: &[Span]) -> Var {
        spans.iter().fold(self.code.constant(true.into()), |all, span| {
            let occupied = self.code.compare(Compare::Lt, span.start, span.end);
            self.code.and(all, occupied)
        })
    }

    /// For each axis, the number of blocks.
    fn cut(&mut self, axes: &[(Span, i64)], work: Var, threads: Var) -> Vec<Var> {
        let affordable = self.code.mul(work, 1.0 / CHUNK_WORK);
        let affordable = self.code.cast(affordable, DType::I64);
        let most = self.code.mul(
            threads,
            if self.version.is_uneven { UNEVEN_CHUNKS_PER_THREAD } else { CHUNKS_PER_THREAD },
        );
        let mut wanted = self.code.clamp(affordable, 1, most);
        let (mut counts, mut so_far) = (Vec::new(), self.code.int(1));
        let (all_wanted, first_repacking) = (wanted, axes.len() - self.version.repacking_axes());
        let rows = axes[first_repacking..].iter().fold(self.code.int(1), |count, &(span, _)| {
            let length = self.length(span);
            self.code.mul(count, length)
        });
        for (number, &(span, multiple)) in axes.iter().enumerate() {
            if number == first_repacking {
                wanted = self.blocks_of_rows(rows, [so_far, all_wanted], threads);
            } else if number + 1 == first_repacking && first_repacking < axes.len() {
                // Whole rows are written faster than strips, so they stay whole if there are plenty.
                let enough = self.code.mul(wanted, MANY_REPACKING_ROWS);
                let are_plenty = self.code.compare(Compare::Ge, rows, enough);
                wanted = self.code.select(are_plenty, 1, wanted);
            }
            let length = self.length(span);
            let multiples = self.code.div_ceil(length, multiple);
            let count = self.code.min(multiples, wanted);
            // An axis that gives most of the chunks leaves the later ones whole.
            wanted = self.code.div(wanted, count);
            so_far = self.code.mul(so_far, count);
            counts.push(count);
        }
        counts
    }

    /// Into how many blocks to cut `count` rows, each of which packs the same operand again, if other axes
    /// give `so_far` of the `wanted` chunks.
    fn blocks_of_rows(&mut self, count: Var, [so_far, wanted]: [Var; 2], threads: Var) -> Var {
        let code = &mut self.code;
        let (needed, cheap) = (code.div(threads, so_far), code.div(count, FEWEST_REPACKING_ROWS));
        let (free, balancing) = (code.div(count, MANY_REPACKING_ROWS), code.min(cheap, threads));
        let uneven = code.rem(free, threads);
        let (free, most) = (code.sub(free, uneven), code.div_ceil(wanted, so_far));
        let blocks = [needed, balancing].into_iter().fold(free, |most, own| code.max(most, own));
        code.clamp(blocks, 1, most)
    }

    /// The start and the end along each axis of one of the even blocks into which they are cut.
    fn ends_of_block(&mut self, chunk: Var, axes: &[(Span, i64)], counts: &[Var]) -> Vec<Var> {
        let (mut ends, mut rest) = (Vec::new(), chunk);
        for (&(span, multiple), &count) in axes.iter().zip(counts).rev() {
            let (length, code) = (self.length(span), &mut self.code);
            let (number, multiples) = (code.rem(rest, count), code.div_ceil(length, multiple));
            rest = code.div(rest, count);
            let own = [number, code.add(number, 1)].map(|before| {
                let share = code.mul(multiples, before);
                let share = code.div(share, count);
                let skipped = code.mul(share, multiple);
                let end = code.add(span.start, skipped);
                code.min(end, span.end)
            });
            ends.splice(..0, own);
        }
        ends
    }

    pub fn block_number(&mut self, chunk: Var, spans: &[Span], cuts: &[Var]) -> Vec<Span> {
        let (zero, later) = (self.code.int(0), self.code.compare(Compare::Gt, chunk, 0));
        // The first block needs no division, and is the only one of a small call.
        let numbers = self.either_vars(later, |emitter, later| {
            let (mut numbers, mut rest) = (vec![zero; spans.len()], chunk);
            for (number, cut) in numbers.iter_mut().zip(cuts.chunks(2)).rev().filter(|_| later) {
                (*number, rest) = (emitter.code.rem(rest, cut[1]), emitter.code.div(rest, cut[1]));
            }
            numbers
        });
        let block = |((&span, cut), number): ((&Span, &[Var]), Var)| {
            let skipped = self.code.mul(number, cut[0]);
            let start = self.code.add(span.start, skipped);
            self.part_of(span, start, cut[0])
        };
        spans.iter().zip(cuts.chunks(2)).zip(numbers).map(block).collect()
    }
}

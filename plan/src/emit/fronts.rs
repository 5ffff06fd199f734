//! How the rows of a sweep are cut. Steps are taken a batch at a time. First each thread takes the batch
//! on a band of rows that narrows with every pass, and so needs nothing of its neighbours. Then the
//! widening gaps between bands are filled. Within each, a front of a few rows moves down, on which
//! every pass of the batch runs a little behind the last.

use super::{Emitter, Span};
use crate::cost::{self, TILE_ROWS};
use crate::loops::{Compare, DType, Pure, Unary, Var};
use crate::schedule::shared_reads;
use crate::sweep::Sweep;

/// A row beyond any that exists, yet far from overflow.
const FAR: i64 = 1 << 56;
/// How many bytes a front should fill, and at most may, since each step reads what the last wrote.
const FRONT_BYTES: f64 = 24e3;
const MOST_FRONT_BYTES: f64 = 700e3;
/// How many a batch may trail behind it. Each step reads few of those, so a far cache will do.
const TRAIL_BYTES: f64 = 4e6;
/// With more buffers than this, a front as tall as a tile crowds the second level of cache.
const MOST_FOR_TALL_FRONTS: usize = 8;
/// A batch is expected to take at least this many steps.
const FEWEST_STEPS: i64 = 8;
/// A band is this many times as tall as it narrows at each end, so that gaps have little of the work.
const BAND_TO_MARGIN: i64 = 8;

#[derive(Clone, Copy)]
pub struct Cuts {
    /// How many steps a batch takes.
    pub steps: Var,
    bands: Var,
    /// The rows that bands divide.
    period: Var,
    /// How much narrower bands are before the first pass.
    margin: Var,
    /// Along the first two axes, the most that any buffer has, and how much of that a front takes.
    sizes: [Var; 2],
    front: [Var; 2],
}

/// A front in a band or a gap.
pub struct Front {
    /// Where it lies for a pass with no lag, along the first two axes.
    spans: [Span; 2],
    /// The rows that it is held to for such a pass, and whether those widen with the lag.
    limits: Span,
    is_gap: Var,
    /// Whether it is the gap between the last row and the first, so that its limits are to be left out.
    is_round: Var,
}

/// Whether the rows of some pass gain by being computed together.
fn shares_loads(sweep: &Sweep) -> bool {
    let mut nests = sweep.passes.iter().filter_map(|pass| pass.inst.op.nest());
    nests.any(|nest| nest.region.params.first().is_some_and(|&rows| shared_reads(nest, rows) > 0))
}

impl Emitter<'_> {
    /// The cuts for `steps` steps, of which each does `work`.
    pub fn cuts(&mut self, sweep: &Sweep, steps: Var, work: Var) -> Cuts {
        let mut sizes = [self.code.int(1); 2];
        for &tensor in &sweep.buffers {
            let spans = self.wholes(&self.kernel.ty(tensor).shape);
            let is_occupied = self.are_occupied(&spans);
            for (most, span) in sizes.iter_mut().zip(spans) {
                let size = self.code.select(is_occupied, span.end, 0);
                *most = self.code.max(*most, size);
            }
        }
        let (front, cached_steps) = self.front_size(sweep, sizes[1]);
        let work = self.code.mul(work, FEWEST_STEPS as f64);
        let (threads, period) =
            (self.threads_for(work), self.uniform(&self.kernel.ty(sweep.buffers[0]).shape[0]));
        let (lag, overhang) = (sweep.lags[0].max(1), sweep.overhang.unwrap_or(0));
        let (code, wraps) = (&mut self.code, i64::from(sweep.overhang.is_some()));
        let wanted = code.max(threads, self.scheduler.shuffle.pick(1, &[1, 2, 3]));
        let roomy = code.div(period, 2 * (lag + overhang));
        let bands = code.min(wanted, roomy);
        let bands = code.max(bands, 1);

        // Gaps must not meet.
        let band = code.div(period, bands);
        let (legal, cheap) = (code.add(band, -2 * overhang), code.div(band, BAND_TO_MARGIN * lag));
        let (legal, cheap) = (code.div(legal, 2 * lag), code.max(cheap, FEWEST_STEPS / 2));
        let (most, has_gaps) =
            (code.min(legal, cheap), code.compare(Compare::Gt, bands, 1 - wraps));
        // A trail much longer than the grid would leave most passes of most fronts with no rows.
        let longest = code.max(sizes[0], front[0]);
        let longest = code.div(longest, 2 * lag);
        let longest = code.max(longest, FEWEST_STEPS);
        let most = code.select(has_gaps, most, longest);
        let batch = code.min(cached_steps, most);
        let batch = code.max(batch, 1);
        let batches = code.div_ceil(steps, batch);
        // With too few rows for any band, the gap round the ends has them all.
        let is_cramped = code.compare(Compare::Lt, roomy, wraps);
        let margin = code.select(is_cramped, FAR, overhang);
        Cuts { steps: code.div_ceil(steps, batches), bands, period, margin, sizes, front }
    }

    /// How much of the first two axes a front takes, and how many steps can trail it in cache.
    fn front_size(&mut self, sweep: &Sweep, width: Var) -> ([Var; 2], Var) {
        let kernel = self.kernel;
        let mut row_bytes = self.work_over(&[], 0.0);
        for ty in sweep.buffers.iter().chain(&sweep.inputs).map(|&tensor| kernel.ty(tensor)) {
            let spans = self.wholes(&ty.shape[1..]);
            let bytes = self.work_over(&spans, ty.dtype.bytes() as f64);
            row_bytes = self.code.add(row_bytes, bytes);
        }
        let lines = sweep.buffers.iter().map(|&tensor| cost::line_of(kernel.ty(tensor).dtype));
        let line = lines.max().unwrap_or(1);
        let multiples = match kernel.ty(sweep.buffers[0]).rank() {
            1 => [line, 1],
            2 if sweep.buffers.len() > MOST_FOR_TALL_FRONTS && !shares_loads(sweep) => [2, line],
            2 => [TILE_ROWS as i64, line],
            _ => [TILE_ROWS as i64 / 2, TILE_ROWS as i64],
        };
        let budgets = [
            ("front_bytes", FRONT_BYTES),
            ("most_front_bytes", MOST_FRONT_BYTES),
            ("trail_bytes", TRAIL_BYTES),
        ];
        let tuned = |(name, bytes)| self.scheduler.shuffle.tunable_bytes(name, bytes as i64) as f64;
        let usual = (multiples, budgets.map(tuned));
        let tiny = [usual, ([1, 1], [50.0, 150.0, 400.0]), ([2, 1], [50.0, 2000.0, 2000.0])];
        let ([row_multiple, column_multiple], budgets) = self.scheduler.shuffle.pick(usual, &tiny);
        let (code, lag) = (&mut self.code, sweep.lags[0].max(1));
        let row_bytes = code.max(row_bytes, 1.0);
        let [wanted, most, mut trailing] = budgets.map(|bytes| code.div(bytes, row_bytes));
        let rows = code.cast(wanted, DType::I64);
        let rows = code.and(rows, -row_multiple);
        let (rows, mut columns) = (code.max(rows, row_multiple), code.int(FAR));
        if sweep.lags.len() > 1 {
            // Cut rows are fetched less well, so they stay whole while they fit.
            let read = code.add(rows, 2 * lag);
            let [read, real_width] = [read, width].map(|count| code.cast(count, DType::F64));
            let strips = code.div(read, most);
            let strips = code.pure(Pure::Unary(Unary::Ceil, strips));
            let (is_cut, strip) =
                (code.compare(Compare::Gt, strips, 1.0), code.div(real_width, strips));
            let strip = code.cast(strip, DType::I64);
            let strip = code.add(strip, 1);
            let strip = code.round_up(strip, column_multiple);
            (columns, trailing) = (code.select(is_cut, strip, FAR), code.mul(trailing, strips));
        }
        let trailing = code.cast(trailing, DType::I64);
        ([rows, columns], code.div(trailing, lag))
    }

    /// Runs `body` on each front of a batch.
    pub fn fronts(&mut self, sweep: &Sweep, cuts: Cuts, body: &mut dyn FnMut(&mut Self, &Front)) {
        let (zero, open_ends) = (self.code.int(0), i64::from(sweep.overhang.is_none()));
        let phases = Span { start: zero, end: self.code.int(2) };
        self.step_through(phases, 1, |emitter, phase| {
            let missing = emitter.code.mul(phase, open_ends);
            let (count, is_gap) = (
                emitter.code.sub(cuts.bands, missing),
                emitter.code.compare(Compare::Eq, phase, 1),
            );
            let several = emitter.code.compare(Compare::Gt, count, 1);
            let shared =
                if emitter.may_use_threads { several } else { emitter.code.constant(false.into()) };
            emitter.share(count, shared, &mut |emitter, number| {
                let threads = std::mem::replace(&mut emitter.may_use_threads, false);
                let uneven = std::mem::replace(&mut emitter.has_uneven_cuts, true);
                emitter.fronts_of(sweep, cuts, number, is_gap, body);
                (emitter.may_use_threads, emitter.has_uneven_cuts) = (threads, uneven);
            });
        });
    }

    /// The fronts of band `number`, or of the gap below it.
    fn fronts_of(
        &mut self,
        sweep: &Sweep,
        cuts: Cuts,
        number: Var,
        is_gap: Var,
        body: &mut dyn FnMut(&mut Self, &Front),
    ) {
        let code = &mut self.code;
        let (next, band, zero) =
            (code.add(number, 1), code.div(cuts.period, cuts.bands), code.int(0));
        let (is_first, is_last) =
            (code.compare(Compare::Eq, number, 0), code.compare(Compare::Eq, next, cuts.bands));
        let (top, bottom) = (code.mul(number, band), code.mul(next, band));
        let bottom = code.select(is_last, cuts.period, bottom);
        let (mut start, mut end) = (code.add(top, cuts.margin), code.sub(bottom, cuts.margin));
        let gap = Span { start: end, end: code.add(bottom, cuts.margin) };
        let mut is_round = code.and(is_gap, is_last);
        if sweep.overhang.is_none() {
            (start, end) = (code.select(is_first, -FAR, start), code.select(is_last, FAR, end));
            is_round = code.constant(false.into());
        }
        let limits = Span {
            start: code.select(is_gap, gap.start, start),
            end: code.select(is_gap, gap.end, end),
        };
        let trail = code.mul(cuts.steps, sweep.lags[0]);
        let (beyond, widened) = (code.add(cuts.sizes[0], trail), code.mul(trail, 2));
        let widened = code.select(is_gap, widened, 0);
        let (first, last) = (code.max(limits.start, 0), code.add(limits.end, widened));
        let rows = Span { start: code.select(is_round, 0, first), end: code.min(last, beyond) };
        let rows = Span { end: code.select(is_round, beyond, rows.end), ..rows };
        let front_rows = code.select(is_round, FAR, cuts.front[0]);
        let trail = code.mul(cuts.steps, sweep.lags.get(1).copied().unwrap_or(0));
        let columns = Span { start: zero, end: code.add(cuts.sizes[1], trail) };
        let limits = Span {
            start: code.select(is_round, cuts.margin, limits.start),
            end: code.select(is_round, gap.start, limits.end),
        };
        self.pieces(columns, cuts.front[1], |emitter, columns| {
            emitter.pieces(rows, front_rows, |emitter, rows| {
                body(emitter, &Front { spans: [rows, columns], limits, is_gap, is_round })
            });
        });
    }

    /// Runs `body` on what `front` covers of each axis that is cut, for a pass with these lags.
    pub fn behind(
        &mut self,
        front: &Front,
        lags: &[Var],
        body: &mut dyn FnMut(&mut Self, &[Span]),
    ) {
        let code = &mut self.code;
        let moved = |(span, &lag): (&Span, &Var)| Span {
            start: code.sub(span.start, lag),
            end: code.sub(span.end, lag),
        };
        let mut spans: Vec<Span> = front.spans.iter().zip(lags).map(moved).collect();
        let (widens, back) = (code.not(front.is_round), code.sub(0, lags[0]));
        let widens = code.and(widens, front.is_gap);
        let narrowing = code.select(widens, back, lags[0]);
        let (start, end) =
            (code.add(front.limits.start, narrowing), code.sub(front.limits.end, narrowing));
        let within =
            Span { start: code.max(spans[0].start, start), end: code.min(spans[0].end, end) };
        if code.as_int(front.is_round) == Some(0) {
            spans[0] = within;
            return body(self, &spans);
        }
        let first = Span {
            start: code.select(front.is_round, 0, within.start),
            end: code.select(front.is_round, start, within.end),
        };
        let second = Span { start: code.max(start, end), end: code.select(front.is_round, FAR, 0) };
        let second = Span { start: code.max(second.start, 0), ..second };
        self.both(first, second, |emitter, rows| {
            spans[0] = rows;
            body(emitter, &spans);
        });
    }
}

//! [`Attention`] on Hopper. A block holds some queries, and streams through the keys from last to first,
//! so that only its first tile can overhang. A stage holds one tile of keys and the values of the one before.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::Inst;

use super::band::KeyBand;
use super::feed::Supply;
use super::outlet::{Outlet, strip_bytes};
use super::ring::Ring;
use super::scores::{Scale, ScoreTile};
use super::softmax::Running;
use crate::emit::gpu::launch::Seat;
use crate::emit::lifetimes::Lifetimes;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{
    GROUP, GROUP_ROWS, GpuOp, GroupProduct, HopperOp, Limits, PLACE_BYTES, Tiling,
};
use crate::loops::{Compare, DType, Type, Var};
use crate::schedule::gpu::attention::Attention;
use crate::schedule::gpu::runs::Run;

/// With fewer keys than this, most of a tile would be idle.
const FEWEST_KEYS: i64 = 32;
/// Fewer blocks than this leave most of the GPU idle, which matters if they have more than this many keys.
const FEWEST_BLOCKS: i64 = 16;
const MOST_KEYS_OF_FEW: i64 = 8192;

/// The most elements in a head, for each version. A tile has as many keys as make it this large.
const WIDTHS: [i64; 2] = [64, 128];
const TILE_ELEMENTS: i64 = 8192;
/// Two blocks share a processor, so that some groups have work for the tensor cores while others weigh.
const LIMITS: Limits = Limits { threads: 2 * GROUP, blocks: Some(2) };
const ROWS: i64 = 2 * GROUP_ROWS;
const STAGES: i64 = 2;

/// What a block knows of its work.
struct Stream<'a> {
    attention: &'a Attention<'a>,
    scale: Scale,
    /// Those of the queries, the keys and the values.
    tilings: [Tiling; 3],
    starts: [Var; 3],
    ring: Ring,
    thread: Var,
    /// This thread's two queries, and the first of its keys in a tile, as `u32`s.
    rows: [Var; 2],
    first_key: Var,
    /// How many keys there are, how many tiles of them the block takes, and the number of the last.
    keys: Var,
    tiles: Var,
    last_tile: Var,
}

impl Emitter<'_> {
    pub fn attend(&mut self, run: &Run, attention: &Attention, lifetimes: &mut Lifetimes) {
        self.report.gpu_attention(run);
        let result = run.insts[run.insts.len() - 1];
        let homes: FxHashMap<_, _> =
            result.results.iter().map(|&own| (own, self.place(own, lifetimes))).collect();
        let feeds = attention.factors.each_ref().map(|factor| self.feed(factor));
        let [queries, keys, values] = &attention.factors;
        let [batch, rows, keys, depth, columns] =
            [&queries.batch, &queries.slots, &keys.slots, &keys.terms, &values.slots]
                .map(|loops| self.count_of(loops));
        let (width, processors) = (self.code.max(depth, columns), self.hopper_processors());
        let (spare, down) = (self.code.sub(WIDTHS[1], width), self.code.div_ceil(rows, ROWS));
        let fewest = self.scheduler.shuffle.pick(FEWEST_KEYS, &[1]);
        let mut applies = self.are_at_least(&[(processors, 1), (keys, fewest), (spare, 0)]);
        let code = &mut self.code;
        let blocks = code.mul(batch, down);
        let (are_many, is_short) = (
            code.compare(Compare::Ge, blocks, FEWEST_BLOCKS),
            code.compare(Compare::Le, keys, MOST_KEYS_OF_FEW),
        );
        let (is_busy, scale) = (code.or(are_many, is_short), self.scale_of(attention));
        for condition in feeds.iter().map(|feed| feed.is_possible).chain([is_busy, scale.is_sound])
        {
            applies = self.code.and(applies, condition);
        }
        let owned: Vec<_> =
            result.results.iter().map(|own| (*own, self.buffers[own].clone())).collect();
        self.either(applies, |emitter, applies| {
            if !applies {
                let mut own = Lifetimes::default();
                own.destinations.clone_from(&homes);
                emitter.with_lifetimes(&run.unstreamed(emitter.placement()), &run.kept, &mut own);
                return Vec::new();
            }
            let supplies = feeds.each_ref().map(|feed| emitter.supply(feed));
            let band = emitter.key_band(attention, &run.insts);
            let is_narrow = emitter.code.compare(Compare::Le, width, WIDTHS[0]);
            emitter.either(is_narrow, |emitter, is_narrow| {
                emitter.either(scale.waits, |emitter, waits| {
                    let scale = Scale { waits: emitter.code.constant(waits.into()), ..scale };
                    emitter.launch_attention(
                        (attention, scale, band.as_ref()),
                        result,
                        &supplies,
                        WIDTHS[usize::from(!is_narrow)],
                    );
                    Vec::new()
                })
            });
            band.into_iter().for_each(|band| emitter.release(band.is_finite));
            supplies.into_iter().for_each(|supply| emitter.release_supply(supply));
            Vec::new()
        });
        self.buffers.extend(owned);
    }

    fn launch_attention(
        &mut self,
        (attention, scale, band): (&Attention, Scale, Option<&KeyBand>),
        result: &Inst,
        supplies: &[Supply; 3],
        width: i64,
    ) {
        let (factors, tile) = (&attention.factors, TILE_ELEMENTS / width);
        let sizes = [[ROWS, width], [tile, width], [width, tile]];
        let tilings = [0, 1, 2].map(|own| Tiling {
            slots: sizes[own][0],
            terms: sizes[own][1],
            runs_along_terms: factors[own].runs_along_terms,
        });
        let (first_stage, stage_bytes) =
            (tilings[0].bytes(), tilings[1].bytes() + tilings[2].bytes());
        // The results leave through the same memory, once all of this has been used.
        let first_signal = strip_bytes(ROWS).max(first_stage + STAGES * stage_bytes);
        let ring = Ring { stages: STAGES, stage_bytes, first_stage, first_signal };
        let matrices = [0, 1, 2].map(|own| self.matrix_words(&supplies[own], tilings[own]));
        let [batch, queries, keys] = [&factors[0].batch, &factors[0].slots, &factors[1].slots]
            .map(|loops| self.count_of(loops));
        let down = self.code.div_ceil(queries, ROWS);
        let size = (self.code.mul(batch, down), LIMITS);
        self.launch_on_hopper(
            size,
            ring.end() + PLACE_BYTES,
            &matrices,
            |emitter, Seat { block, thread }| {
                let [matrix, number] = emitter.divide(block, down);
                // Under a causal mask the last queries have the most to do, so they start first.
                let later = emitter.code.sub(down, number);
                let number = emitter.code.add(later, -1);
                let starts = supplies.each_ref().map(|supply| emitter.matrix_start(supply, matrix));
                let (top, [row, first_key]) =
                    (emitter.code.mul(number, ROWS), emitter.first_of_sums(thread));
                let (row, last) = (emitter.code.add(top, row), emitter.code.add(queries, -1));
                let rows = [row, emitter.code.add(row, 8)].map(|row| emitter.code.min(row, last));
                // LLVM would widen these again if it could see where they come from.
                let words = [rows[0], rows[1], first_key]
                    .map(|var| emitter.code.cast(var, DType::U32).into());
                let words = emitter.state_from(&words, thread);
                let (rows, first_key) = ([words[0].only(), words[1].only()], words[2].only());
                let all = Span { start: emitter.code.int(0), end: keys };
                let [tiles, last_tile] = match band {
                    Some(band) => {
                        let (own, length) = (Span { end: queries, ..all }, emitter.code.int(ROWS));
                        let own = emitter.part_of(own, top, length);
                        let wanted = emitter.keys_in(band, own, keys);
                        emitter.tiles_of_keys(wanted, tile).map(|var| emitter.same_in_warp(var))
                    }
                    None => emitter.tiles_of_keys(all, tile),
                };
                let stream = Stream {
                    attention,
                    scale,
                    tilings,
                    starts,
                    ring,
                    thread,
                    rows,
                    first_key,
                    keys,
                    tiles,
                    last_tile,
                };
                emitter.fetch_queries(&stream, top);
                let sums = emitter.stream_keys(&stream);
                let (stage, zero) = (emitter.stage_of(result, &[]), emitter.code.int(0));
                let sides = [std::slice::from_ref(&attention.queries), &factors[2].slots];
                let has_vectors = attention.ends_in_vectors;
                let outlet = Outlet {
                    stage: &stage,
                    reduction: attention.mixing,
                    sides,
                    has_vectors,
                    offset: 0,
                };
                emitter.let_out(&outlet, &sums, thread, [top, zero]);
            },
        );
    }

    /// How many tiles of this size `keys` touch, and the number of the last.
    fn tiles_of_keys(&mut self, keys: Span, size: i64) -> [Var; 2] {
        let last = self.code.add(keys.end, -1);
        let [first, last] = [keys.start, last].map(|key| self.divide_by_power(key, size)[0]);
        let others = self.code.sub(last, first);
        [self.code.add(others, 1), last]
    }

    /// Brings the block's queries, from `top` on, to the start of the room, and starts on the first stages.
    fn fetch_queries(&mut self, stream: &Stream, top: Var) {
        let (zero, signal) = (self.code.int(0), self.place_after(0, stream.ring.end()));
        let is_leader = self.code.compare(Compare::Eq, stream.thread, 0);
        self.when(is_leader, |emitter| {
            emitter.open_ring(stream.ring, LIMITS.threads);
            emitter.hopper_op(HopperOp::NewSignal(1), &[signal], &[]);
        });
        self.barrier();
        self.when(is_leader, |emitter| {
            emitter.hopper_op(HopperOp::Arrive(stream.tilings[0].bytes()), &[signal], &[]);
            emitter.copy_tile(
                (0, stream.tilings[0]),
                [zero, signal],
                [stream.starts[0], top, zero],
            );
        });
        let early = Span { start: zero, end: self.code.int(STAGES) };
        self.step_through(early, 1, |emitter, step| emitter.fetch_keys(stream, step));
        self.hopper_op(HopperOp::AwaitSignal, &[signal, zero], &[]);
    }

    /// The first key of the tile whose scores a step makes.
    fn first_key_of(&mut self, stream: &Stream, step: Var) -> Var {
        let tile = self.code.sub(stream.last_tile, step);
        self.code.mul(tile, stream.tilings[1].slots)
    }

    /// Fills the stage of `step`, if there is such a step. The first has no values, and the last no keys.
    fn fetch_keys(&mut self, stream: &Stream, step: Var) {
        let code = &mut self.code;
        let (exists, is_leader) = (
            code.compare(Compare::Le, step, stream.tiles),
            code.compare(Compare::Eq, stream.thread, 0),
        );
        let (fetches, [_, keys, values]) = (code.and(exists, is_leader), stream.tilings);
        self.when(fetches, |emitter| {
            let (key, zero) = (emitter.first_key_of(stream, step), emitter.code.int(0));
            emitter.fill_stage(stream.ring, step, |emitter, stage, signal| {
                let (place, earlier) =
                    (emitter.place_after(stage, keys.bytes()), emitter.code.add(key, keys.slots));
                emitter.copy_tile((1, keys), [stage, signal], [stream.starts[1], key, zero]);
                emitter.copy_tile((2, values), [place, signal], [stream.starts[2], zero, earlier]);
            });
        });
    }

    /// This thread's share of the weighted means of the values.
    fn stream_keys(&mut self, stream: &Stream) -> Vec<Var> {
        let ([queries, keys, values], dtype) = (stream.tilings, stream.attention.dtype);
        let scoring =
            GroupProduct { dtype, rows: Some(queries), columns: keys, starts_from_zero: true };
        let mixing = GroupProduct { dtype, rows: None, columns: values, starts_from_zero: false };
        let own_queries = [self.rows_of_group(stream.thread, 0, queries)];
        // A step leaves the state, and then its weights in pairs.
        let weigh = |emitter: &mut Self, [stage, step]: [Var; 2], old: &Running| {
            let dots = emitter.start_product(scoring, &own_queries, stage, &[]);
            let (dots, later) = (emitter.await_products(0, &dots), emitter.code.add(step, STAGES));
            emitter.free_stage(stream.ring, step, stream.thread);
            emitter.fetch_keys(stream, later);
            let (running, weights) = emitter.weigh_step(stream, step, old, &dots);
            let pack = |pair| emitter.gpu_op(GpuOp::Pack(dtype), pair, Type::scalar(DType::U32));
            let left = running.to_vars().into_iter().chain(weights.chunks(2).map(pack));
            left.map(Wide::from).collect::<Vec<_>>()
        };
        let (first, nothing) = (self.code.int(0), self.no_scores_yet(values.slots as usize / 2));
        let mix = |emitter: &mut Self, stage: Var, left: &[Wide]| {
            let left: Vec<Var> = left.iter().map(Wide::only).collect();
            let ((running, weights), place) =
                (nothing.with(&left), emitter.place_after(stage, keys.bytes()));
            let sums = emitter.start_product(mixing, weights, place, &running.sums);
            Running { sums: emitter.await_products(0, &sums), ..running }
        };
        let stage = self.await_stage(stream.ring, first);
        let left = weigh(self, [stage, first], &nothing);
        let rest = Span { start: self.code.int(1), end: stream.tiles };
        let left = self.carry(rest, 1, &left, |emitter, step, left| {
            let stage = emitter.await_stage(stream.ring, step);
            let running = mix(emitter, stage, &left);
            weigh(emitter, [stage, step], &running)
        });
        let stage = self.await_stage(stream.ring, stream.tiles);
        let running = mix(self, stage, &left);
        self.normalised(&running, stream.thread)
    }

    fn weigh_step(
        &mut self,
        stream: &Stream,
        step: Var,
        old: &Running,
        dots: &[Var],
    ) -> (Running, Vec<Var>) {
        let (first, may_overhang) =
            (self.first_key_of(stream, step), self.code.as_int(step) == Some(0));
        let [first, last] =
            [first, self.code.add(stream.keys, -1)].map(|var| self.code.cast(var, DType::U32));
        let first_key = self.code.add(first, stream.first_key);
        let tile =
            ScoreTile { rows: stream.rows, first_key, last_key: may_overhang.then_some(last) };
        let scores = self.scores_of(stream.attention, stream.scale, &tile, dots);
        self.weigh(old, &scores, [stream.scale.steepness, stream.thread])
    }
}

//! A [`Product`] on Hopper. Each processor has one block, which takes tile after tile, and fetches the
//! first terms of the next while it finishes the last.

use tensor_kernel_abi::SLAB_WIDTH;
use tensor_kernel_kir::Op;

use super::feed::Supply;
use super::outlet::{Outlet, strip_bytes};
use super::ring::Ring;
use crate::emit::gpu::launch::Seat;
use crate::emit::gpu::product::terms::PLAIN_CORE_TERMS;
use crate::emit::gpu::ways::Way;
use crate::emit::stage::Stage;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{GROUP, GROUP_ROWS, GroupProduct, Limits, Tiling};
use crate::loops::{Compare, DType, Var};
use crate::schedule::gpu::factor::Factor;
use crate::schedule::gpu::product::Product;

const GROUPS: i64 = 2;
const ROWS: i64 = GROUPS * GROUP_ROWS;
/// How many columns a tile may have, and about how long each such tile takes.
const WIDTHS: [(i64, i64); 3] = [(256, 8), (128, 5), (NARROW, 4)];
const NARROW: i64 = 64;
/// How many terms a step takes.
const DEPTH: i64 = SLAB_WIDTH as i64;
const STAGES: i64 = 4;
/// Tiles go down this many rows of them before they move along, so that those in flight share the cache.
const BAND: i64 = 16;
/// With a side shorter than this, most of a tile would be idle.
const SHORTEST_SIDE: i64 = 16;
/// A factor is worth packing if each element meets this many of the other.
const FEWEST_USES: i64 = 64;
/// Fewer tiles than this are better cut along their terms, if they have more than this many.
const FEWEST_TILES: i64 = 24;
const MOST_UNCUT_TERMS: i64 = 2048;

/// What a block knows of its work.
struct Work<'a> {
    dtype: DType,
    supplies: &'a [Supply<'a>; 2],
    tilings: [Tiling; 2],
    ring: Ring,
    thread: Var,
    /// How many tiles lie down the rows and along the columns, and how many steps each takes.
    counts: [Var; 2],
    steps: Var,
}

/// Where a tile lies: for its rows and its columns, the start of the matrix and the first slot.
type Corner = [[Var; 2]; 2];

impl Emitter<'_> {
    /// Runs a product with Hopper's own instructions where that pays, and builds `otherwise` for the rest.
    pub fn product_on_hopper(
        &mut self,
        stage: &Stage,
        product: &Product,
        otherwise: impl Fn(&mut Self),
    ) {
        // A thread that failed would leave the others waiting.
        let can_fail = stage.nest.region.any(&mut |op| matches!(op, Op::Check { .. }));
        let is_wanted = product.narrow.is_some()
            && !can_fail
            && self.scheduler.shuffle.pick(true, &[true, true, false]);
        let Some(dtype) = product.narrow.filter(|_| is_wanted) else { return otherwise(self) };
        let (factors, processors) = (Factor::both(product), self.hopper_processors());
        let feeds = factors.each_ref().map(|factor| self.feed(factor));
        let [rows, columns] = product.sides.each_ref().map(|side| self.count_of(&side.loops));
        let (terms, tiles) =
            (self.count_of(&product.terms), self.tile_counts(product, [ROWS, NARROW])[2]);
        let (shortest, fewest_uses) =
            self.scheduler.shuffle.pick((SHORTEST_SIDE, FEWEST_USES), &[(1, 1)]);
        let mut applies = self.are_at_least(&[
            (processors, 1),
            (rows, shortest),
            (columns, shortest),
            (terms, shortest),
        ]);
        let code = &mut self.code;
        let mut either_holds = |a: Var, (order, b, bound): (Compare, Var, i64)| {
            let b = code.compare(order, b, bound);
            code.or(a, b)
        };
        let needs = [
            either_holds(feeds[0].is_in_place, (Compare::Ge, columns, fewest_uses)),
            either_holds(feeds[1].is_in_place, (Compare::Ge, rows, fewest_uses)),
        ];
        let (are_many, is_short) = (
            code.compare(Compare::Ge, tiles, FEWEST_TILES),
            code.compare(Compare::Le, terms, MOST_UNCUT_TERMS),
        );
        let stays_whole = code.or(are_many, is_short);
        for condition in
            [needs[0], needs[1], stays_whole, feeds[0].is_possible, feeds[1].is_possible]
        {
            applies = code.and(applies, condition);
        }
        self.either(applies, |emitter, applies| {
            if !applies {
                otherwise(emitter);
                return Vec::new();
            }
            let supplies = feeds.each_ref().map(|feed| emitter.supply(feed));
            let (sizes, ways) = (emitter.sizes_of(product), emitter.widths_of(product, processors));
            emitter.fastest_way(stage, sizes, &ways, |emitter, number| {
                let width = WIDTHS[number].0;
                emitter.launch_tiles((stage, product, dtype), &supplies, width, processors)
            });
            supplies.into_iter().for_each(|supply| emitter.release_supply(supply));
            Vec::new()
        });
    }

    /// A width competes unless it is expected to take over half as long again as the best.
    fn widths_of(&mut self, product: &Product, processors: Var) -> [Way; 3] {
        let times = WIDTHS.map(|(width, time)| {
            let tiles = self.tile_counts(product, [ROWS, width])[2];
            let waves = self.code.div_ceil(tiles, processors);
            self.code.mul(waves, time)
        });
        let code = &mut self.code;
        let least = times.into_iter().reduce(|a, b| code.min(a, b)).expect("there are widths");
        let most = code.mul(least, self.scheduler.shuffle.pick(3, &[8]));
        times.map(|time| {
            let doubled = code.mul(time, 2);
            Way {
                competes: code.compare(Compare::Le, doubled, most),
                suits: code.compare(Compare::Eq, time, least),
            }
        })
    }

    fn launch_tiles(
        &mut self,
        (stage, product, dtype): (&Stage, &Product, DType),
        supplies: &[Supply; 2],
        width: i64,
        processors: Var,
    ) {
        let tilings = [(0, ROWS), (1, width)].map(|(side, slots)| Tiling {
            slots,
            terms: DEPTH,
            runs_along_terms: product.sides[side].runs_along_terms,
        });
        let stage_bytes = tilings[0].bytes() + tilings[1].bytes();
        let offset = STAGES * stage_bytes;
        let ring = Ring {
            stages: STAGES,
            stage_bytes,
            first_stage: 0,
            first_signal: offset + strip_bytes(ROWS),
        };
        let sides = product.sides.each_ref().map(|side| side.loops.as_slice());
        let outlet = Outlet {
            stage,
            reduction: product.reduction,
            sides,
            has_vectors: product.ending.is_some(),
            offset,
        };
        let matrices = [0, 1].map(|side| self.matrix_words(&supplies[side], tilings[side]));
        let [down, along, tiles] = self.tile_counts(product, [ROWS, width]);
        let terms = self.count_of(&product.terms);
        // The copies that are in flight reach no further than the next tile.
        let steps = self.code.div_ceil(terms, DEPTH);
        let (steps, blocks) = (self.code.max(steps, STAGES - 1), self.code.min(tiles, processors));
        let limits = Limits { threads: GROUPS * GROUP, blocks: Some(1) };
        self.launch_on_hopper(
            (blocks, limits),
            ring.end(),
            &matrices,
            |emitter, Seat { block, thread }| {
                let work =
                    Work { dtype, supplies, tilings, ring, thread, counts: [down, along], steps };
                let is_leader = emitter.code.compare(Compare::Eq, thread, 0);
                emitter.when(is_leader, |emitter| emitter.open_ring(ring, limits.threads));
                emitter.barrier();
                let (first, zero) = (emitter.corner_of(&work, block), emitter.code.int(0));
                let early = Span { start: zero, end: emitter.code.int(STAGES - 1) };
                emitter.when(is_leader, |emitter| {
                    emitter.step_through(early, 1, |emitter, step| {
                        emitter.fetch_terms(&work, first, [step, step])
                    });
                });
                emitter.carry(
                    Span { start: block, end: tiles },
                    blocks,
                    &[zero.into()],
                    |emitter, tile, done| {
                        let (next, done) = (emitter.code.add(tile, blocks), done[0].only());
                        let has_next = emitter.code.compare(Compare::Lt, next, tiles);
                        let corners = [next, tile].map(|tile| emitter.corner_of(&work, tile));
                        let sums = emitter.sum_tile(&work, corners, has_next, done);
                        emitter.let_out(&outlet, &sums, thread, corners[1].map(|[_, slot]| slot));
                        vec![emitter.code.add(done, steps).into()]
                    },
                );
            },
        );
    }

    /// This binds the batch.
    fn corner_of(&mut self, work: &Work, tile: Var) -> Corner {
        let [down, along] = work.counts;
        let (each, in_band) = (self.code.mul(down, along), self.code.mul(along, BAND));
        let [matrix, tile] = self.divide(tile, each);
        let [band, tile] = self.divide(tile, in_band);
        let top = self.code.mul(band, BAND);
        let height = self.code.sub(down, top);
        let height = self.code.min(height, BAND);
        let [column, row] = self.divide(tile, height);
        let numbers = [self.code.add(top, row), column];
        [0, 1].map(|side| {
            [
                self.matrix_start(&work.supplies[side], matrix),
                self.code.mul(numbers[side], work.tilings[side].slots),
            ]
        })
    }

    /// Fills the stage of the block's step `step` with that of a tile which is its own `number`.
    fn fetch_terms(&mut self, work: &Work, corner: Corner, [step, number]: [Var; 2]) {
        let term = self.code.mul(number, DEPTH);
        self.fill_stage(work.ring, step, |emitter, stage, signal| {
            let places = [stage, emitter.place_after(stage, work.tilings[0].bytes())];
            for (side, [start, slot]) in corner.into_iter().enumerate() {
                emitter.copy_tile(
                    (side, work.tilings[side]),
                    [places[side], signal],
                    [start, slot, term],
                );
            }
        });
    }

    /// Fills the stage that the last step used, for a later one of this tile or of the next.
    fn fetch_ahead(
        &mut self,
        work: &Work,
        [next, own]: [Corner; 2],
        has_next: Var,
        [step, number]: [Var; 2],
    ) {
        let code = &mut self.code;
        let [step, number] = [step, number].map(|var| code.add(var, STAGES - 1));
        let (is_own, is_leader) = (
            code.compare(Compare::Lt, number, work.steps),
            code.compare(Compare::Eq, work.thread, 0),
        );
        let exists = code.or(is_own, has_next);
        let fetches = code.and(exists, is_leader);
        self.when(fetches, |emitter| {
            let code = &mut emitter.code;
            let beyond = code.sub(number, work.steps);
            let number = code.select(is_own, number, beyond);
            let corner = [0, 1].map(|side| {
                [0, 1].map(|part| code.select(is_own, own[side][part], next[side][part]))
            });
            emitter.fetch_terms(work, corner, [step, number]);
        });
    }

    /// This thread's sums of a tile, before which the block has `done` some steps.
    fn sum_tile(
        &mut self,
        work: &Work,
        corners: [Corner; 2],
        has_next: Var,
        done: Var,
    ) -> Vec<Var> {
        let [rows, columns] = work.tilings;
        let product =
            GroupProduct { dtype: work.dtype, rows: Some(rows), columns, starts_from_zero: false };
        let (own_rows, zero) = (self.rows_of_group(work.thread, 0, rows), self.single(0.0));
        let length = self.code.int(self.scheduler.shuffle.pick(PLAIN_CORE_TERMS / DEPTH, &[2, 64]));
        let all = Span { start: self.code.int(0), end: work.steps };
        let pieces = Span { end: self.code.div_ceil(work.steps, length), ..all };
        let sum_piece = |emitter: &mut Self, piece: Var, sums: Vec<Wide>| {
            let start = emitter.code.mul(piece, length);
            let piece = emitter.part_of(all, start, length);
            // If the loop could be skipped, the assembler would make each product wait for the last.
            let state = emitter.do_while(&[sums[0].clone(), start.into()], |emitter, state| {
                let (sums, number) = (&state[0], state[1].only());
                let step = emitter.code.add(done, number);
                let stage = emitter.await_stage(work.ring, step);
                let places =
                    [emitter.code.add(stage, own_rows), emitter.place_after(stage, rows.bytes())];
                let parts = emitter.start_product(product, &places[..1], places[1], &sums.parts);
                emitter.await_products(1, &[]);
                let (has_earlier, earlier) =
                    (emitter.code.compare(Compare::Gt, number, start), emitter.code.add(step, -1));
                emitter.when(has_earlier, |emitter| {
                    emitter.free_stage(work.ring, earlier, work.thread)
                });
                emitter.fetch_ahead(work, corners, has_next, [step, number]);
                let next = emitter.code.add(number, 1);
                (
                    vec![Wide { axes: 1, parts }, next.into()],
                    emitter.code.compare(Compare::Lt, next, piece.end),
                )
            });
            let (parts, last) =
                (emitter.await_products(0, &state[0].parts), emitter.code.add(piece.end, -1));
            let last = emitter.code.add(done, last);
            emitter.free_stage(work.ring, last, work.thread);
            vec![Wide { axes: 1, parts }]
        };
        let (empty, stand_in) =
            (Wide { axes: 1, parts: vec![zero; columns.slots as usize / 2] }, self.fresh_value());
        self.with_copies(stand_in, vec![all.start; empty.parts.len()], 1, |emitter| {
            let one = emitter.code.int(1);
            emitter.long_tile_sum(pieces, one, &[empty], sum_piece).parts
        })
    }
}

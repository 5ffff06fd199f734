//! Finishes the sums of a block. They pass through shared memory, a strip of columns at a time, so that
//! neighbouring threads have neighbouring columns, and what follows the product is built only once.

use tensor_kernel_kir::Inst;

use crate::emit::stage::Stage;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{HopperOp, WARP};
use crate::loops::{Compare, DType, Type, Var};
use crate::schedule::Tile;
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::product::around;

/// How many rows a warp has, and how many columns a strip.
pub const WARP_ROWS: i64 = 16;
const STRIP: i64 = 64;
/// How many sums apart the rows of a strip lie, so that they start in different banks.
const PITCH: i64 = STRIP + 4;
/// How many rows a thread finishes at once, and how many columns if it can use vectors.
const ROWS_AT_ONCE: i64 = 8;
const LANES: usize = 4;

/// What becomes of the sums of a product.
pub struct Outlet<'a> {
    pub stage: &'a Stage<'a>,
    pub reduction: &'a Inst,
    /// The loops over the rows and the columns.
    pub sides: [&'a [Spread]; 2],
    /// Whether what follows the product can run in vectors along the last of those.
    pub has_vectors: bool,
    /// Where the strip lies in the room.
    pub offset: i64,
}

/// How many bytes of the room an outlet takes.
pub fn strip_bytes(rows: i64) -> i64 {
    4 * rows * PITCH
}

/// Which of a thread's two rows a sum is of.
pub fn row_of(sum: usize) -> usize {
    sum / 2 % 2
}

pub fn of_row(sums: &[Var], row: usize) -> Vec<Var> {
    (0..sums.len()).filter(|&sum| row_of(sum) == row).map(|sum| sums[sum]).collect()
}

impl Emitter<'_> {
    /// The first of a thread's two rows among those of its block, and the first of its columns. The other
    /// row is eight further on. Its sums go by eights of columns, then rows, then two neighbouring columns.
    pub(super) fn first_of_sums(&mut self, thread: Var) -> [Var; 2] {
        let [warp, lane] = self.divide_by_power(thread, WARP);
        let ([row, pair], first) = (self.divide_by_power(lane, 4), self.code.mul(warp, WARP_ROWS));
        [self.code.add(first, row), self.code.mul(pair, 2)]
    }

    fn in_strip(&mut self, outlet: &Outlet, [row, column]: [Var; 2], lanes: usize) -> (Var, Type) {
        let room = self.hopper_op(HopperOp::Room, &[], &[Type::Address])[0];
        let (strip, skipped) =
            (self.code.offset(room, outlet.offset, 1), self.code.mul(row, PITCH));
        let (offset, ty) =
            (self.code.add(skipped, column), Type::Data { dtype: DType::F32, lanes });
        let address = self.code.offset(strip, offset, 4);
        (self.aligned_for(address, ty), ty)
    }

    /// Finishes the tile whose first row and column are `origins`. The batch must be bound.
    pub(super) fn let_out(
        &mut self,
        outlet: &Outlet,
        sums: &[Var],
        thread: Var,
        origins: [Var; 2],
    ) {
        let strips: Vec<&[Var]> = sums.chunks(STRIP as usize / 2).collect();
        let last = outlet.sides[1].last().expect("there are columns");
        let vector = Spread { tile: Tile { copies: 1, lanes: LANES }, ..last.clone() };
        let (allowed, is_whole) =
            (self.code.constant(outlet.has_vectors.into()), self.is_whole_vectors(&vector));
        let (in_vectors, [row, column]) =
            (self.code.and(allowed, is_whole), self.first_of_sums(thread));
        // Vectors have no masks, so they are for the warps whose rows are all there.
        let (last_row, rows) = (self.code.or(row, WARP_ROWS - 1), self.count_of(outlet.sides[0]));
        let last_row = self.code.add(origins[0], last_row);
        let has_all_rows = self.code.compare(Compare::Lt, last_row, rows);
        let in_vectors = self.code.and(in_vectors, has_all_rows);
        let all = Span { start: self.code.int(0), end: self.code.int(strips.len() as i64) };
        self.step_through(all, 1, |emitter, number| {
            emitter.barrier();
            for (own, strip) in (0..).zip(&strips) {
                let is_now = emitter.code.compare(Compare::Eq, number, own);
                emitter.when(is_now, |emitter| {
                    for (place, pair) in (0..).zip(strip.chunks(2)) {
                        let at = [
                            emitter.code.add(row, place % 2 * 8),
                            emitter.code.add(column, place / 2 * 8),
                        ];
                        let (address, pair) =
                            (emitter.in_strip(outlet, at, 2).0, emitter.vector_of(pair));
                        emitter.code.store(address, pair);
                    }
                });
            }
            emitter.barrier();
            let skipped = emitter.code.mul(number, STRIP);
            let origins = [origins[0], emitter.code.add(origins[1], skipped)];
            emitter.either(in_vectors, |emitter, in_vectors| {
                emitter.finish_strip(outlet, in_vectors.then_some(&vector), thread, origins);
                Vec::new()
            });
        });
    }

    fn finish_strip(
        &mut self,
        outlet: &Outlet,
        vector: Option<&Spread>,
        thread: Var,
        origins: [Var; 2],
    ) {
        let lanes = vector.map_or(1, |vector| vector.tile.lanes as i64);
        let across = WARP.min(STRIP / lanes);
        let (pieces, down) = (STRIP / (across * lanes), WARP / across);
        let rounds = pieces * WARP_ROWS / (ROWS_AT_ONCE * down);
        let [warp, lane] = self.divide_by_power(thread, WARP);
        let ([row, column], first) =
            (self.divide_by_power(lane, across), self.code.mul(warp, WARP_ROWS));
        let corner = [self.code.add(first, row), self.code.mul(column, lanes)];
        let rounds = Span { start: self.code.int(0), end: self.code.int(rounds) };
        self.step_through(rounds, 1, |emitter, round| {
            let (place, steps) =
                (emitter.divide_by_power(round, pieces), [ROWS_AT_ONCE * down, across * lanes]);
            let [row, column] = [0, 1].map(|side| {
                let skipped = emitter.code.mul(place[side], steps[side]);
                emitter.code.add(corner[side], skipped)
            });
            let rows: Vec<Var> =
                (0..ROWS_AT_ONCE).map(|copy| emitter.code.add(row, copy * down)).collect();
            let load = |&row: &Var| {
                let (address, ty) = emitter.in_strip(outlet, [row, column], lanes as usize);
                emitter.code.load(address, ty)
            };
            let sums = Wide {
                axes: if vector.is_some() { 3 } else { 1 },
                parts: rows.iter().map(load).collect(),
            };
            let rows: Vec<Var> =
                rows.into_iter().map(|row| emitter.code.add(origins[0], row)).collect();
            let (column, columns) =
                (emitter.code.add(origins[1], column), emitter.count_of(outlet.sides[1]));
            let is_real = emitter.code.compare(Compare::Lt, column, columns);
            emitter.when(is_real, |emitter| {
                emitter.bind_point(outlet.sides[1], column);
                emitter.finish_rows(outlet, vector, &rows, &sums);
            });
        });
    }

    fn finish_rows(&mut self, outlet: &Outlet, vector: Option<&Spread>, rows: &[Var], sums: &Wide) {
        let (before, after) = around(outlet.stage.nest, outlet.reduction);
        let finish = |emitter: &mut Self| {
            emitter.plain_insts(before);
            emitter.bind(&outlet.reduction.results, vec![sums.clone()]);
            emitter.plain_insts(after);
            emitter.sink(outlet.stage);
        };
        if let Some(vector) = vector {
            return self.at_points(outlet.sides[0], rows.to_vec(), |emitter| {
                emitter.in_vector(vector, finish)
            });
        }
        let count = self.count_of(outlet.sides[0]);
        let parts = rows.iter().map(|&row| self.code.compare(Compare::Lt, row, count)).collect();
        self.at_points(outlet.sides[0], rows.to_vec(), |emitter| {
            emitter.masked(Wide { axes: 1, parts }, true, finish)
        });
    }
}

//! Runs a [`Product`]. A block takes a square of results. Step by step it stages a few terms of its rows
//! and columns in shared memory, while each thread folds the last few into its own tile.

mod choice;
mod staging;
pub(super) mod terms;

use std::rc::Rc;

use super::grid::Parts;
use super::launch::Seat;
use crate::emit::reduce::Reduction;
use crate::emit::stage::Stage;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{Generation, Limits, WARP};
use crate::loops::{Binary, Compare, DType, Pure, Var};
use crate::schedule::Version;
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::product::{Product, around};
use crate::schedule::gpu::squares::Shape;
use tensor_kernel_kir::Combiner;

/// The most terms in a product.
const MOST_TERMS: i64 = u32::MAX as i64;

/// What a block knows of its work.
#[derive(Clone)]
struct Square<'a> {
    product: &'a Product<'a>,
    shape: Shape,
    thread: Var,
    /// For the rows and the columns: how many there are, where the block's start, and where this
    /// thread's start within those.
    counts: [Var; 2],
    origins: [Var; 2],
    places: [Var; 2],
    /// The first row and column that no other block writes.
    own_from: [Var; 2],
    /// Two steps' room in shared memory, for each staged value of each side.
    rooms: [Vec<Var>; 2],
    terms: Span,
    /// Whether those are a part of the terms.
    is_cut: Var,
}

impl Emitter<'_> {
    fn squares(&mut self, product: &Product, shape: Shape) -> [Var; 3] {
        self.tile_counts(product, shape.sizes())
    }

    /// How many tiles of these sizes there are down the rows, along the columns, and in all.
    pub(super) fn tile_counts(&mut self, product: &Product, sizes: [i64; 2]) -> [Var; 3] {
        let [down, mut along] = [0, 1].map(|side| {
            let count = self.count_of(&product.sides[side].loops);
            self.code.div_ceil(count, sizes[side])
        });
        if product.outer.is_some() {
            along = self.code.int(1);
        }
        let (batch, each) = (self.count_of(&product.batch), self.code.mul(down, along));
        [down, along, self.code.mul(batch, each)]
    }

    fn product(&mut self, stage: &Stage, product: &Product, shape: Shape, parts: Option<&Parts>) {
        let [down, along, squares] = self.squares(product, shape);
        let [_, rows, columns, terms] = self.sizes_of(product);
        let part_count = parts.map_or(self.code.int(1), |parts| parts.count);
        let size = [self.code.mul(squares, part_count), self.code.int(shape.threads())];
        let limits = Limits { threads: shape.threads(), blocks: Some(shape.resident_blocks) };
        let is_for_hopper = shape.cores == Some(DType::F64);
        let generation = if is_for_hopper { Generation::Hopper } else { Generation::Portable };
        self.launch_for(generation, size, limits, |emitter, Seat { block, thread }| {
            emitter.version = Rc::new(Version { short_positions: true, ..Version::default() });
            let [part, number] = emitter.part_and_rest(block, squares, part_count);
            let [number, column] = emitter.divide(number, along);
            let [number, row] = emitter.divide(number, down);
            emitter.bind_point(&product.batch, number);
            let mut terms = Span { start: emitter.code.int(0), end: terms };
            if let Some(parts) = parts {
                let start = emitter.code.mul(part, parts.length);
                terms = emitter.part_of(terms, start, parts.length);
            }
            let (counts, sizes, code) = ([rows, columns], shape.sizes(), &mut emitter.code);
            let own_from = [code.mul(row, sizes[0]), code.mul(column, sizes[1])];
            let origins = [0, 1].map(|side| {
                let last = code.add(counts[side], -sizes[side]);
                if shape.may_overhang { own_from[side] } else { code.min(own_from[side], last) }
            });
            let square = Square {
                product,
                shape,
                thread,
                counts,
                origins,
                own_from,
                places: emitter.places_in_square(shape, thread),
                rooms: [0, 1].map(|side| emitter.rooms(side, &product.sides[side], shape)),
                terms,
                is_cut: emitter.code.compare(Compare::Gt, part_count, 1),
            };
            match product.outer {
                Some(_) => emitter.fold_squares(stage, &square),
                None => emitter.write_square(stage, &square, parts.map(|parts| (parts, part))),
            }
        });
    }

    pub(super) fn divide_by_power(&mut self, number: Var, power: i64) -> [Var; 2] {
        let quotient = self.code.binary(Binary::Shr, number, i64::from(power.ilog2()));
        [quotient, self.code.and(number, power - 1)]
    }

    fn places_in_square(&mut self, shape: Shape, thread: Var) -> [Var; 2] {
        let [warp, lane] = self.divide_by_power(thread, WARP);
        // Shared memory serves a wide load twice as fast if the threads of each four pair up on addresses.
        let lane = match shape.lanes {
            [4, across] => {
                let [rest, low] = self.divide_by_power(lane, 2);
                let [high, column] = self.divide_by_power(rest, across);
                let high = self.code.mul(high, 2);
                [self.code.add(high, low), column]
            }
            [_, across] => self.divide_by_power(lane, across),
        };
        let warp = self.divide_by_power(warp, shape.warps[1]);
        [0, 1].map(|side| {
            let coarse = self.code.mul(warp[side], shape.warp_step(side));
            let fine = self.code.mul(lane[side], shape.runs[side]);
            self.code.add(coarse, fine)
        })
    }

    /// Builds `body` with the loops of a side at each of the points `numbers`.
    pub(super) fn at_points<T>(
        &mut self,
        loops: &[Spread],
        numbers: Vec<Var>,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let places: Vec<Vec<Var>> =
            numbers.iter().map(|&number| self.tile_places(loops, number)).collect();
        let (axes, stand_in) = (1 << self.axes.len(), self.fresh_value());
        for (axis, spread) in loops.iter().enumerate() {
            let parts = places.iter().map(|own| own[axis]).collect();
            self.bind(&[spread.counter], vec![Wide { axes, parts }]);
        }
        self.with_copies(stand_in, numbers, 1, body)
    }

    /// Builds `body` for one vector of a loop, from where its counter is bound.
    pub(super) fn in_vector<T>(&mut self, vector: &Spread, body: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.scalar(vector.counter).only();
        self.assume_whole_vectors(Some(vector));
        let result = self.with_copies(vector.counter, vec![first], vector.tile.lanes, body);
        self.assume_whole_vectors(None);
        result
    }

    /// A row or column of the square, or the square's first if it lies past the end, and whether it is
    /// real and this block's own.
    fn real_point(&mut self, square: &Square, side: usize, within: Var) -> (Var, Var) {
        let number = self.code.add(square.origins[side], within);
        if !square.shape.may_overhang {
            return (number, self.code.compare(Compare::Ge, number, square.own_from[side]));
        }
        let is_real = self.code.compare(Compare::Lt, number, square.counts[side]);
        (self.code.select(is_real, number, square.origins[side]), is_real)
    }

    /// This thread's rows or columns, and whether each is real.
    fn own_points(&mut self, square: &Square, side: usize) -> (Vec<Var>, Vec<Var>) {
        let point = |offset: i64| {
            let within = self.code.add(square.places[side], offset);
            self.real_point(square, side, within)
        };
        square.shape.offsets(side).into_iter().map(point).unzip()
    }

    /// Builds `body` along this thread's rows or columns, and tells it which are real.
    fn along_side<T>(
        &mut self,
        square: &Square,
        side: usize,
        body: impl FnOnce(&mut Self, Wide) -> T,
    ) -> T {
        let (numbers, parts) = self.own_points(square, side);
        let are_real = Wide { axes: 1 << self.axes.len(), parts };
        self.at_points(&square.product.sides[side].loops, numbers, |emitter| {
            body(emitter, are_real)
        })
    }

    fn write_square(&mut self, stage: &Stage, square: &Square, part: Option<(&Parts, Var)>) {
        let product = square.product;
        let (before, after) = around(stage.nest, product.reduction);
        let state = self.along_side(square, 0, |emitter, real_rows| {
            emitter.along_side(square, 1, |emitter, real_columns| {
                let are_real = emitter.binary(Binary::And, &real_rows, &real_columns);
                emitter.masked(are_real, true, |emitter| emitter.plain_insts(before));
                emitter.fold_square(square).remove(0)
            })
        });
        // Wide stores would tie the sums to registers whose banks conflict in every step.
        let is_tied =
            square.shape.has_vectors && square.shape.cores.is_none() && !square.shape.may_cut;
        let state = if is_tied { self.moved(&state, square.thread) } else { state };
        if let Some((parts, part)) = part {
            self.return_if(square.is_cut, |emitter| {
                emitter.for_each_run(square, &state, &|emitter, state| {
                    emitter.store_part_state(parts, part, &[state])
                });
                emitter.success()
            });
        }
        self.for_each_run(square, &state, &|emitter, state| {
            // What the terms did not need is computed only now, and holds no register meanwhile.
            emitter.plain_insts(before);
            emitter.bind(&product.reduction.results, vec![state]);
            emitter.plain_insts(after);
            emitter.sink(stage);
        });
    }

    /// A copy that the assembler cannot see to be one, since each thread passes it to itself.
    fn moved(&mut self, wide: &Wide, thread: Var) -> Wide {
        let parts: Vec<Wide> = wide.parts.iter().map(|&part| part.into()).collect();
        Wide {
            axes: wide.axes,
            parts: self.state_from(&parts, thread).iter().map(Wide::only).collect(),
        }
    }

    /// Builds `body` for the real points of each run of neighbouring columns, given their part of `state`.
    fn for_each_run(&mut self, square: &Square, state: &Wide, body: &dyn Fn(&mut Self, Wide)) {
        let (loops, copies) = (&square.product.sides[1].loops, square.shape.copies[1] as usize);
        let vector = square.product.ending.as_ref().filter(|_| square.shape.has_vectors);
        let (length, (columns, real_columns)) =
            (square.shape.runs[1] as usize, self.own_points(square, 1));
        self.along_side(square, 0, |emitter, real_rows| {
            for run in (0..copies).step_by(length).map(|first| first..first + length) {
                let rows = state.parts.chunks(copies).map(|row| &row[run.clone()]);
                let finish = |emitter: &mut Self, real_columns: &[Var], parts: Vec<Var>| {
                    let real_columns = Wide { axes: 2, parts: real_columns.to_vec() };
                    let are_real = emitter.binary(Binary::And, &real_rows, &real_columns);
                    emitter
                        .masked(are_real, true, |emitter| body(emitter, Wide { axes: 3, parts }));
                };
                let Some(vector) = vector else {
                    let (parts, are_real) =
                        (rows.flatten().copied().collect(), &real_columns[run.clone()]);
                    emitter.at_points(loops, columns[run].to_vec(), |emitter| {
                        finish(emitter, are_real, parts)
                    });
                    continue;
                };
                let parts = rows.map(|row| emitter.vector_of(row)).collect();
                emitter.bind_point(loops, columns[run.start]);
                emitter
                    .in_vector(vector, |emitter| finish(emitter, &real_columns[run][..1], parts));
            }
        });
    }

    pub(super) fn vector_of(&mut self, lanes: &[Var]) -> Var {
        (0..).zip(lanes).skip(1).fold(
            self.code.splat(lanes[0], lanes.len()),
            |vector, (lane, &value)| {
                let lane = self.code.int(lane);
                self.code.pure(Pure::Insert(vector, lane, value))
            },
        )
    }

    /// Takes the squares along the block's rows in turn, and folds their columns.
    fn fold_squares(&mut self, stage: &Stage, square: &Square) {
        let outer = square.product.outer.expect("the columns are a reduction's");
        let (before, after) = around(stage.nest, outer);
        self.along_side(square, 0, |emitter, are_real| {
            emitter.masked(are_real.clone(), true, |emitter| emitter.plain_insts(before));
            let reduction = emitter.reduction(outer);
            let (empty, side) = (emitter.expand_all(&reduction.empty, 1), square.shape.sizes()[1]);
            let all = Span {
                start: emitter.code.int(0),
                end: emitter.code.div_ceil(square.counts[1], side),
            };
            let state =
                emitter.fold_steps(reduction.fold, all, &empty, |emitter, number, state| {
                    let origins = [square.origins[0], emitter.code.mul(number, side)];
                    emitter.fold_columns(&Square { origins, ..square.clone() }, &reduction, state)
                });
            let (across, first) = (emitter.code.int(square.shape.lanes[1]), square.places[1]);
            let state = emitter.merge_in_warp(reduction.fold, state, square.thread, across);
            let is_leader = emitter.code.compare(Compare::Eq, first, 0);
            let writes = emitter.binary(Binary::And, &are_real, &is_leader.into());
            emitter.masked(writes, true, |emitter| {
                let results = emitter.results_of(reduction.fold, state);
                emitter.bind(&outer.results, results);
                emitter.plain_insts(after);
                emitter.sink(stage);
            });
        });
    }

    /// Adds to the state of the outer reduction this thread's columns of one square.
    fn fold_columns(&mut self, square: &Square, outer: &Reduction, state: Vec<Wide>) -> Vec<Wide> {
        let (inner, region, fold) = (square.product.reduction, &outer.nest.region, outer.fold);
        let (before, after) = around(outer.nest, inner);
        // A column past the end repeats a real one, which changes no extreme.
        let may_repeat = matches!(
            fold.combiner,
            Combiner::Position(_) | Combiner::Operator(Binary::Min | Binary::Max)
        );
        self.along_side(square, 1, |emitter, are_real| {
            emitter.plain_insts(before);
            let folded = emitter.fold_square(square);
            emitter.bind(&inner.results, folded);
            emitter.plain_insts(after);
            let (terms, counter) =
                (emitter.scalars_of(&region.results), emitter.scalar(region.params[0]));
            let terms = emitter.state_of(fold, terms, &counter);
            emitter.copies_of(&terms).into_iter().zip(are_real.parts).fold(
                state,
                |state, (term, is_real)| {
                    let added = emitter.append(fold, &state, &term);
                    if may_repeat { added } else { emitter.choose(&is_real.into(), &added, &state) }
                },
            )
        })
    }
}

//! Runs a [`Product`]. A block takes a square of results. Step by step it stages a few terms of its rows
//! and columns in shared memory, while each thread folds the last few into its own tile.

mod staging;
pub(super) mod terms;

use std::rc::Rc;

use super::grid::Parts;
use super::launch::{BLOCK, FULL_LOAD, Seat};
use crate::emit::reduce::Reduction;
use crate::emit::stage::{Sink, Stage};
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{Limits, WARP};
use crate::loops::{Binary, Compare, Pure, Var};
use crate::schedule::Version;
use crate::schedule::gpu::Spread;
use crate::schedule::gpu::product::{Product, around};
use crate::schedule::gpu::squares::{ACROSS, Shape};
use tensor_kernel_kir::Combiner;

/// With fewer rows or columns than this, most of a block would be idle.
const SHORTEST_SIDE: i64 = 16;
/// How many blocks keep a GPU busy, if each takes all the columns, or else a large square.
const FEWEST_FOLDING_BLOCKS: i64 = 32;
const FEWEST_LARGE_BLOCKS: i64 = 96;
/// The fewest terms in a part.
const TERMS_PER_PART: i64 = 256;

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
    /// Two steps' room in shared memory, for each staged value of each side.
    rooms: [Vec<Var>; 2],
    terms: Span,
}

impl Emitter<'_> {
    pub(super) fn product_or_grid(&mut self, stage: &Stage) {
        let is_build = matches!(stage.sink, Sink::Store(_));
        let Some(product) = Product::of(self.kernel, stage.nest, is_build) else {
            return self.grid(stage);
        };
        self.report.gpu_stage(match product.narrow {
            Some(_) => "if large, a product on tensor cores; otherwise:",
            None => "if large, rows and columns meet in shared memory; otherwise:",
        });
        self.product_on_hopper(stage, &product, |emitter| {
            emitter.portable_product(stage, &product)
        });
    }

    fn portable_product(&mut self, stage: &Stage, product: &Product) {
        let shapes = product.shapes();
        let counts = product.sides.each_ref().map(|side| self.count_of(&side.loops));
        let least = self.scheduler.shuffle.pick(SHORTEST_SIDE, &[1, SHORTEST_SIDE]);
        let mut lower_bounds =
            vec![(counts[0], least), (counts[1], least), (self.count_of(&product.terms), 1)];
        if product.outer.is_some() {
            let fewest = self.scheduler.shuffle.pick(FEWEST_FOLDING_BLOCKS, &[1]);
            let room = self.code.sub(i64::from(i32::MAX), counts[1]);
            lower_bounds.extend([(self.squares(product, shapes[0])[2], fewest), (room, 0)]);
        }
        let applies = self.are_at_least(&lower_bounds);
        self.either(applies, |emitter, applies| {
            match applies {
                true => emitter.first_shape_that_suits(stage, product, &shapes),
                false => emitter.grid(stage),
            }
            Vec::new()
        });
    }

    pub(super) fn are_at_least(&mut self, bounds: &[(Var, i64)]) -> Var {
        bounds.iter().fold(self.code.constant(true.into()), |all, &(value, least)| {
            let holds = self.code.compare(Compare::Ge, value, least);
            self.code.and(all, holds)
        })
    }

    fn first_shape_that_suits(&mut self, stage: &Stage, product: &Product, shapes: &[Shape]) {
        let (shape, last) = (shapes[0], shapes[shapes.len() - 1]);
        let mut lower_bounds = Vec::new();
        if shape.side() > last.side() {
            let (blocks, length) = self
                .scheduler
                .shuffle
                .pick((FEWEST_LARGE_BLOCKS, last.side() + 1), &[(1, 1), (2, 1)]);
            lower_bounds.push((self.squares(product, shape)[2], blocks));
            lower_bounds
                .extend(product.sides.iter().map(|side| (self.count_of(&side.loops), length)));
        }
        let mut suits = self.are_at_least(&lower_bounds);
        for vector in product.vectors().filter(|_| shape.has_vectors) {
            let is_whole = self.is_whole_vectors(vector);
            suits = self.code.and(suits, is_whole);
        }
        self.either(suits, |emitter, suits| {
            match suits {
                true => emitter.product(stage, product, shape, shape.side() == last.side()),
                false => emitter.first_shape_that_suits(stage, product, &shapes[1..]),
            }
            Vec::new()
        });
    }

    fn squares(&mut self, product: &Product, shape: Shape) -> [Var; 3] {
        self.tile_counts(product, [shape.side(); 2])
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

    fn product(&mut self, stage: &Stage, product: &Product, shape: Shape, may_cut: bool) {
        let [down, along, squares] = self.squares(product, shape);
        let terms = self.count_of(&product.terms);
        let parts = (may_cut && product.outer.is_none()).then(|| {
            // A thread has a whole tile to work on, so a quarter of the usual load is enough.
            let threads = self.code.mul(squares, 4 * BLOCK);
            let threads = self.code.min(threads, FULL_LOAD);
            let fewest = self.code.int(self.scheduler.shuffle.pick(TERMS_PER_PART, &[1, 8]));
            let points = Spread::all(&stage.nest.region.params, &stage.nest.extents);
            self.cut_into_parts(product.reduction, &points, [threads, terms, fewest], shape.depth)
        });
        let part_count = parts.as_ref().map_or(self.code.int(1), |parts| parts.count);
        let size = [self.code.mul(squares, part_count), self.code.int(BLOCK)];
        let limits = Limits { threads: BLOCK, blocks: Some(shape.resident_blocks) };
        self.launch(size, limits, |emitter, Seat { block, thread }| {
            emitter.version = Rc::new(Version { short_positions: true, ..Version::default() });
            let [part, number] = emitter.part_and_rest(block, squares, part_count);
            let [number, column] = emitter.divide(number, along);
            let [number, row] = emitter.divide(number, down);
            emitter.bind_point(&product.batch, number);
            let mut terms = Span { start: emitter.code.int(0), end: terms };
            if let Some(parts) = &parts {
                let start = emitter.code.mul(part, parts.length);
                terms = emitter.part_of(terms, start, parts.length);
            }
            let square = Square {
                product,
                shape,
                thread,
                counts: product.sides.each_ref().map(|side| emitter.count_of(&side.loops)),
                origins: [row, column].map(|number| emitter.code.mul(number, shape.side())),
                places: emitter.places_in_square(product, thread),
                rooms: product.sides.each_ref().map(|side| emitter.rooms(side, shape)),
                terms,
            };
            match product.outer {
                Some(_) => emitter.fold_squares(stage, &square),
                None => {
                    emitter.write_square(stage, &square, parts.as_ref().map(|parts| (parts, part)))
                }
            }
        });
        if let Some(parts) = parts {
            self.finish_parts(stage, product.reduction, parts);
        }
    }

    pub(super) fn divide_by_power(&mut self, number: Var, power: i64) -> [Var; 2] {
        let quotient = self.code.binary(Binary::Shr, number, i64::from(power.ilog2()));
        [quotient, self.code.and(number, power - 1)]
    }

    fn places_in_square(&mut self, product: &Product, thread: Var) -> [Var; 2] {
        let [warp, lane] = self.divide_by_power(thread, WARP);
        // How many warps, and threads of a warp, lie along the columns; and how far apart each lie.
        let (warps, lanes, steps) = match (product.narrow, product.outer) {
            (Some(_), _) => (4, 4, [[64, 1], [32, 2]]),
            // The threads that share a row merge their states, so they must share a warp.
            (_, Some(_)) => (1, ACROSS, [[8, 4], [0, 4]]),
            _ => (2, 8, [[16, 4], [32, 4]]),
        };
        // Shared memory serves a wide load twice as fast if the threads of each four pair up on addresses.
        let lane = match (product.narrow, product.outer) {
            (None, None) => {
                let [rest, low] = self.divide_by_power(lane, 2);
                let [high, column] = self.divide_by_power(rest, lanes);
                let high = self.code.mul(high, 2);
                [self.code.add(high, low), column]
            }
            _ => self.divide_by_power(lane, lanes),
        };
        let warp = self.divide_by_power(warp, warps);
        [0, 1].map(|side| {
            let coarse = self.code.mul(warp[side], steps[side][0]);
            let fine = self.code.mul(lane[side], steps[side][1]);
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

    /// A row or column of the square, or the square's first if it lies past the end, and whether it is real.
    fn real_point(&mut self, square: &Square, side: usize, within: Var) -> (Var, Var) {
        let number = self.code.add(square.origins[side], within);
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
        if let Some((parts, part)) = part {
            let is_cut = self.code.compare(Compare::Gt, parts.count, 1);
            self.return_if(is_cut, |emitter| {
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

    /// Builds `body` for the real points of each run of neighbouring columns, given their part of `state`.
    fn for_each_run(&mut self, square: &Square, state: &Wide, body: &dyn Fn(&mut Self, Wide)) {
        let (loops, copies) = (&square.product.sides[1].loops, square.shape.copies as usize);
        let vector = square.product.ending.as_ref().filter(|_| square.shape.has_vectors);
        let (length, (columns, real_columns)) =
            (square.shape.run(1) as usize, self.own_points(square, 1));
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
            let (empty, side) = (emitter.expand_all(&reduction.empty, 1), square.shape.side());
            let all = Span {
                start: emitter.code.int(0),
                end: emitter.code.div_ceil(square.counts[1], side),
            };
            let state =
                emitter.fold_steps(reduction.fold, all, &empty, |emitter, number, state| {
                    let origins = [square.origins[0], emitter.code.mul(number, side)];
                    let state = emitter.fold_columns(
                        &Square { origins, ..square.clone() },
                        &reduction,
                        state,
                    );
                    // The next square is staged where the last terms of this one lie.
                    emitter.barrier();
                    state
                });
            let (across, first) = (emitter.code.int(ACROSS), square.places[1]);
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

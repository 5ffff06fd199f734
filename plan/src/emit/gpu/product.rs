//! Runs a [`Product`]. A block takes a square of results. Step by step it stages a few terms of its rows
//! and columns in shared memory, while each thread folds the last few into its own tile.

use tensor_kernel_kir::Value;

use super::grid::Parts;
use super::launch::{BLOCK, FULL_LOAD, Seat};
use crate::emit::fold::Fold;
use crate::emit::reduce::Reduction;
use crate::emit::stage::Stage;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{GpuOp, Limits};
use crate::loops::{Binary, Compare, Pure, Type, Var};
use crate::schedule::gpu::product::{Product, around};
use crate::schedule::gpu::{Spread, WIDEST_ACCESS};

/// The threads of a block form a square with this many on a side.
const ACROSS: i64 = 16;
/// How many elements a thread takes from shared memory at once.
const QUAD: i64 = 4;
/// With fewer rows or columns than this, most of a block would be idle.
const SHORTEST_SIDE: i64 = 16;
/// The large tile needs this many blocks to keep a GPU busy.
const FEWEST_LARGE_BLOCKS: i64 = 96;
/// The fewest terms in a part, and the most that are summed plainly.
const TERMS_PER_PART: i64 = 256;
const PLAIN_TERMS: i64 = 512;

/// The size of a block's work.
#[derive(Clone, Copy)]
struct Shape {
    /// How many rows and columns a thread has.
    copies: i64,
    /// How many terms a step takes.
    depth: i64,
}

impl Shape {
    fn side(self) -> i64 {
        ACROSS * self.copies
    }

    /// How far apart the terms of one row lie in shared memory. The gap keeps them in different banks.
    fn pitch(self) -> i64 {
        self.side() + QUAD
    }
}

/// What a block knows of its work.
struct Square<'a> {
    product: &'a Product<'a>,
    shape: Shape,
    thread: Var,
    /// For the rows and the columns: how many there are, where the block's start, and this thread's
    /// place across the block.
    counts: [Var; 2],
    origins: [Var; 2],
    places: [Var; 2],
    /// Two steps' room in shared memory, for each staged value of each side.
    rooms: [Vec<Var>; 2],
    terms: Span,
}

impl Emitter<'_> {
    pub(super) fn product_or_grid(&mut self, stage: &Stage) {
        let Some(product) = Product::of(self.kernel, stage.nest) else { return self.grid(stage) };
        self.report.gpu_stage("if large, rows and columns meet in shared memory; otherwise:");
        let counts = product.sides.each_ref().map(|side| self.count_of(&side.loops));
        let shortest = self.code.min(counts[0], counts[1]);
        let least = self.scheduler.shuffle.pick(SHORTEST_SIDE, &[1, SHORTEST_SIDE]);
        let terms = self.count_of(&product.terms);
        let (is_broad, has_terms) = (
            self.code.compare(Compare::Ge, shortest, least),
            self.code.compare(Compare::Gt, terms, 0),
        );
        let mut applies = self.code.and(is_broad, has_terms);
        let (small, large) = (Shape { copies: 4, depth: 16 }, Shape { copies: 8, depth: 16 });
        if product.outer.is_some() {
            // The columns are not shared out, so the rows alone must fill the GPU.
            let (blocks, fewest) =
                (self.squares(&product, small)[2], self.scheduler.shuffle.pick(32, &[1]));
            let is_enough = self.code.compare(Compare::Ge, blocks, fewest);
            applies = self.code.and(applies, is_enough);
        }
        let fewest = self.scheduler.shuffle.pick(FEWEST_LARGE_BLOCKS, &[1, FEWEST_LARGE_BLOCKS]);
        let blocks = self.squares(&product, large)[2];
        let is_many = self.code.compare(Compare::Ge, blocks, fewest);
        let is_long = self.code.compare(
            Compare::Gt,
            shortest,
            self.scheduler.shuffle.pick(small.side(), &[0]),
        );
        let is_light = self.code.constant(product.is_light.into());
        let is_large =
            [is_long, is_light].into_iter().fold(is_many, |all, one| self.code.and(all, one));
        self.either(applies, |emitter, applies| {
            if !applies {
                emitter.grid(stage);
                return Vec::new();
            }
            emitter.either(is_large, |emitter, is_large| {
                emitter.product(stage, &product, if is_large { large } else { small }, !is_large);
                Vec::new()
            })
        });
    }

    /// How many squares there are down the rows, along the columns, and in all.
    fn squares(&mut self, product: &Product, shape: Shape) -> [Var; 3] {
        let [down, mut along] = product.sides.each_ref().map(|side| {
            let count = self.count_of(&side.loops);
            self.code.div_ceil(count, shape.side())
        });
        if product.outer.is_some() {
            along = self.code.int(1);
        }
        let (batch, each) = (self.count_of(&product.batch), self.code.mul(down, along));
        [down, along, self.code.mul(batch, each)]
    }

    fn product(&mut self, stage: &Stage, product: &Product, shape: Shape, may_cut: bool) {
        let ([down, along, squares], terms) =
            (self.squares(product, shape), self.count_of(&product.terms));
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
        self.launch(
            size,
            Limits { threads: BLOCK, blocks: 2 },
            |emitter, Seat { block, thread }| {
                let [part, number] = emitter.part_and_rest(block, squares, part_count);
                let [number, column] = emitter.divide(number, along);
                let [number, row] = emitter.divide(number, down);
                emitter.bind_point(&product.batch, number);
                let mut terms = Span { start: emitter.code.int(0), end: terms };
                if let Some(parts) = &parts {
                    let start = emitter.code.mul(part, parts.length);
                    terms = emitter.part_of(terms, start, parts.length);
                }
                let mut square = Square {
                    product,
                    shape,
                    thread,
                    counts: product.sides.each_ref().map(|side| emitter.count_of(&side.loops)),
                    origins: [row, column].map(|number| emitter.code.mul(number, shape.side())),
                    places: emitter.divide_by_power(thread, ACROSS),
                    rooms: product.sides.each_ref().map(|side| emitter.rooms(&side.staged, shape)),
                    terms,
                };
                match product.outer {
                    Some(_) => emitter.fold_squares(stage, &mut square),
                    None => emitter.write_square(
                        stage,
                        &square,
                        parts.as_ref().map(|parts| (parts, part)),
                    ),
                }
            },
        );
        if let Some(parts) = parts {
            self.finish_parts(stage, product.reduction, parts);
        }
    }

    fn divide_by_power(&mut self, number: Var, power: i64) -> [Var; 2] {
        [
            self.code.binary(Binary::Shr, number, i64::from(power.ilog2())),
            self.code.and(number, power - 1),
        ]
    }

    fn rooms(&mut self, staged: &[Value], shape: Shape) -> Vec<Var> {
        let room = |&value: &Value| {
            let bytes =
                (2 * shape.depth * shape.pitch()) as usize * self.kernel.ty(value).dtype.bytes();
            self.gpu_op(GpuOp::Shared(bytes), &[], Type::Address)
        };
        staged.iter().map(room).collect()
    }

    /// Builds `body` with the loops of a side at each of the points `numbers`.
    fn at_points<T>(
        &mut self,
        loops: &[Spread],
        numbers: Vec<Var>,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let places: Vec<Vec<Var>> =
            numbers.iter().map(|&number| self.tile_places(loops, number)).collect();
        let (axes, stand_in) = (1 << self.axes.len(), self.fresh_value());
        for (axis, spread) in loops.iter().enumerate() {
            self.bind(
                &[spread.counter],
                vec![Wide { axes, parts: places.iter().map(|own| own[axis]).collect() }],
            );
        }
        self.with_copies(stand_in, numbers, 1, body)
    }

    /// The row or column that lies at `slot` of shared memory, and whether there is one. A thread's slots
    /// come in fours, while neighbouring threads have neighbouring columns.
    fn point_in_slot(&mut self, square: &Square, side: usize, slot: Var) -> (Var, Var) {
        let [quad, within] = self.divide_by_power(slot, QUAD);
        let [group, place] = self.divide_by_power(quad, ACROSS);
        let code = &mut self.code;
        let group = code.mul(group, QUAD);
        let copy = code.add(group, within);
        let skipped = code.mul(copy, ACROSS);
        let own = code.add(skipped, place);
        self.real_point(square, side, own)
    }

    /// A row or column of the square, or the square's first if it lies past the end, and whether it is real.
    fn real_point(&mut self, square: &Square, side: usize, within: Var) -> (Var, Var) {
        let number = self.code.add(square.origins[side], within);
        let is_real = self.code.compare(Compare::Lt, number, square.counts[side]);
        (self.code.select(is_real, number, square.origins[side]), is_real)
    }

    /// Builds `body` along this thread's rows or columns, and tells it which are real.
    fn along_side<T>(
        &mut self,
        square: &Square,
        side: usize,
        body: impl FnOnce(&mut Self, Wide) -> T,
    ) -> T {
        let point = |copy: i64| {
            let within = self.code.add(square.places[side], copy * ACROSS);
            self.real_point(square, side, within)
        };
        let (numbers, parts) = (0..square.shape.copies).map(point).unzip();
        let are_real = Wide { axes: 1 << self.axes.len(), parts };
        self.at_points(&square.product.sides[side].loops, numbers, |emitter| {
            body(emitter, are_real)
        })
    }

    /// The slots and the terms of a step that this thread stages for a side. Neighbouring threads follow
    /// memory, and one of the two lists has a single item.
    fn staging_places(&mut self, square: &Square, side: usize) -> [Vec<Var>; 2] {
        let (shape, runs_along_terms) = (square.shape, square.product.sides[side].runs_along_terms);
        let width = if runs_along_terms { shape.depth } else { shape.side() };
        let [slow, fast] = self.divide_by_power(square.thread, width);
        let rounds = 0..shape.side() * shape.depth / BLOCK;
        let slow = rounds.map(|round| self.code.add(slow, round * BLOCK / width)).collect();
        if runs_along_terms { [slow, vec![fast]] } else { [vec![fast], slow] }
    }

    /// Computes this thread's share of the step that starts at term `first`.
    fn fetch_step(&mut self, square: &Square, first: Var) -> Vec<Wide> {
        let (axes, mask) = (std::mem::take(&mut self.axes), self.mask.take());
        let outer = self.scalars.clone();
        let mut fetched = Vec::new();
        for (number, side) in square.product.sides.iter().enumerate() {
            let [slots, terms] = self.staging_places(square, number);
            let points =
                slots.into_iter().map(|slot| self.point_in_slot(square, number, slot).0).collect();
            let last = self.code.add(square.terms.end, -1);
            let term = |within: Var| {
                let term = self.code.add(first, within);
                self.code.min(term, last)
            };
            let terms = terms.into_iter().map(term).collect();
            self.at_points(&side.loops, points, |emitter| {
                emitter.at_points(&square.product.terms, terms, |emitter| {
                    emitter.plain_insts(side.insts.iter().copied());
                    let values =
                        emitter.expand_all(&emitter.scalars_of(&side.staged), emitter.every_axis());
                    fetched.extend(values.into_iter().flat_map(|wide| wide.parts).map(Wide::from));
                })
            });
        }
        (self.axes, self.mask, self.scalars) = (axes, mask, outer);
        fetched
    }

    /// The address of a slot for term `term` in one half of a room.
    fn in_room(
        &mut self,
        shape: Shape,
        (room, bytes): (Var, usize),
        [half, term, slot]: [Var; 3],
    ) -> Var {
        let code = &mut self.code;
        let (half, term) =
            (code.mul(half, shape.depth * shape.pitch()), code.mul(term, shape.pitch()));
        let own = code.add(term, slot);
        let offset = code.add(half, own);
        code.offset(room, offset, bytes)
    }

    /// Puts what [`Emitter::fetch_step`] gave in one half of the rooms, and waits for the others.
    fn stage_step(&mut self, square: &Square, fetched: &[Wide], half: Var) {
        let mut fetched = fetched.iter().map(Wide::only);
        for (side, rooms) in square.rooms.iter().enumerate() {
            let [slots, terms] = self.staging_places(square, side);
            let places = slots.iter().flat_map(|&slot| terms.iter().map(move |&term| (slot, term)));
            for ((&room, (slot, term)), value) in rooms
                .iter()
                .flat_map(|room| places.clone().map(move |place| (room, place)))
                .zip(&mut fetched)
            {
                let bytes = self.code.dtype(value).bytes();
                let address = self.in_room(square.shape, (room, bytes), [half, term, slot]);
                self.code.store(address, value);
            }
        }
        self.barrier();
    }

    /// Folds one staged term into the tile's state.
    fn add_staged(
        &mut self,
        square: &Square,
        reduction: &Reduction,
        [half, term]: [Var; 2],
        state: &[Wide],
    ) -> Vec<Wide> {
        for (number, side) in square.product.sides.iter().enumerate() {
            for (&value, &room) in side.staged.iter().zip(&square.rooms[number]) {
                let (dtype, mut parts) = (self.kernel.ty(value).dtype, Vec::new());
                for group in 0..square.shape.copies / QUAD {
                    let quad = self.code.add(square.places[number], group * ACROSS);
                    let slot = self.code.mul(quad, QUAD);
                    let address =
                        self.in_room(square.shape, (room, dtype.bytes()), [half, term, slot]);
                    let alignment = WIDEST_ACCESS.min(QUAD as usize * dtype.bytes());
                    let address = self.code.pure(Pure::Aligned(address, alignment));
                    let vector =
                        self.code.load(address, Type::Data { dtype, lanes: QUAD as usize });
                    parts.extend((0..QUAD).map(|lane| self.code.lane(vector, lane)));
                }
                self.bind(&[value], vec![Wide { axes: 1 << number, parts }]);
            }
        }
        self.plain_insts(square.product.combining.iter().copied());
        self.append(reduction.fold, state, &self.scalars_of(&reduction.nest.region.results))
    }

    /// The product's state for this thread's tile, which is the current one.
    fn fold_square(&mut self, square: &Square) -> Vec<Wide> {
        let (mut reduction, depth) = (self.reduction(square.product.reduction), square.shape.depth);
        reduction.empty = self.expand_all(&reduction.empty, self.every_axis());
        let (zero, length) = (self.code.int(0), self.length(square.terms));
        let [steps, left] = self.divide_by_power(length, depth);
        let first = self.fetch_step(square, square.terms.start);
        self.stage_step(square, &first, zero);
        let step = |emitter: &mut Self, number: Var, state: Vec<Wide>| {
            let (half, next) = (emitter.code.and(number, 1), emitter.code.add(number, 1));
            let skipped = emitter.code.mul(next, depth);
            let start = emitter.code.add(square.terms.start, skipped);
            let fetched = emitter.fetch_step(square, start);
            let state = (0..depth).fold(state, |state, term| {
                let term = emitter.code.int(term);
                emitter.add_staged(square, &reduction, [half, term], &state)
            });
            let other = emitter.code.and(next, 1);
            emitter.stage_step(square, &fetched, other);
            state
        };
        let (whole, empty) = (Span { start: zero, end: steps }, &reduction.empty);
        let state = match reduction.fold.is_float_sum() {
            true => self.long_sums_of(
                whole,
                1,
                PLAIN_TERMS / depth,
                empty,
                |emitter, at, running, _| step(emitter, at, running),
            ),
            false => self.carry(whole, 1, empty, step),
        };
        let half = self.code.and(steps, 1);
        self.carry(Span { start: zero, end: left }, 1, &state, |emitter, term, state| {
            emitter.add_staged(square, &reduction, [half, term], &state)
        })
    }

    fn write_square(&mut self, stage: &Stage, square: &Square, part: Option<(&Parts, Var)>) {
        let inst = square.product.reduction;
        let (before, after) = around(stage.nest, inst);
        self.along_side(square, 0, |emitter, real_rows| {
            emitter.along_side(square, 1, |emitter, real_columns| {
                let are_real = emitter.binary(Binary::And, &real_rows, &real_columns);
                emitter.masked(are_real.clone(), true, |emitter| emitter.plain_insts(before));
                let state = emitter.fold_square(square);
                emitter.masked(are_real, true, |emitter| {
                    if let Some((parts, part)) = part {
                        let always = emitter.code.constant(true.into());
                        emitter.leave_with_part(parts, part, &state, always);
                    }
                    emitter.bind(&inst.results, state);
                    emitter.plain_insts(after);
                    emitter.sink(stage);
                });
            })
        });
    }

    /// Takes the squares along the block's rows in turn, and folds their columns.
    fn fold_squares(&mut self, stage: &Stage, square: &mut Square) {
        let outer = square.product.outer.expect("the columns are a reduction's");
        let (before, after) = around(stage.nest, outer);
        let own = Square { rooms: square.rooms.clone(), ..*square };
        self.along_side(&own, 0, |emitter, are_real| {
            emitter.masked(are_real.clone(), true, |emitter| emitter.plain_insts(before));
            let reduction = emitter.reduction(outer);
            let empty = emitter.expand_all(&reduction.empty, 1);
            let all = Span {
                start: emitter.code.int(0),
                end: emitter.code.div_ceil(own.counts[1], own.shape.side()),
            };
            let state =
                emitter.fold_steps(reduction.fold, all, &empty, |emitter, number, state| {
                    square.origins[1] = emitter.code.mul(number, own.shape.side());
                    let added = emitter.fold_columns(square, &reduction, &empty);
                    // The next square is staged where the last terms of this one lie.
                    emitter.barrier();
                    emitter.append(reduction.fold, &state, &added)
                });
            let across = emitter.code.int(ACROSS);
            let state = emitter.merge_in_warp(reduction.fold, state, own.thread, across);
            let is_leader = emitter.code.compare(Compare::Eq, own.places[1], 0);
            let writes = emitter.binary(Binary::And, &are_real, &is_leader.into());
            emitter.masked(writes, true, |emitter| {
                let results = emitter.results_of(reduction.fold, state);
                emitter.bind(&outer.results, results);
                emitter.plain_insts(after);
                emitter.sink(stage);
            });
        });
    }

    /// The state of the outer reduction over this thread's columns of one square.
    fn fold_columns(&mut self, square: &Square, outer: &Reduction, empty: &[Wide]) -> Vec<Wide> {
        let (inner, region, fold): (_, _, Fold) =
            (square.product.reduction, &outer.nest.region, outer.fold);
        let (before, after) = around(outer.nest, inner);
        self.along_side(square, 1, |emitter, are_real| {
            emitter.plain_insts(before);
            let folded = emitter.fold_square(square);
            emitter.bind(&inner.results, folded);
            emitter.plain_insts(after);
            let terms = emitter.state_of(
                fold,
                emitter.scalars_of(&region.results),
                &emitter.scalar(region.params[0]),
            );
            let copies = emitter.copies_of(&terms).into_iter().zip(are_real.parts);
            copies.fold(empty.to_vec(), |state, (term, is_real)| {
                let added = emitter.append(fold, &state, &term);
                emitter.choose(&is_real.into(), &added, &state)
            })
        })
    }
}

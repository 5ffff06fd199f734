//! Folds staged terms into a thread's tile: one by one, or sixteen at a time on tensor cores.

use super::Square;
use crate::emit::reduce::Reduction;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{CORE_DEPTH, GpuOp, WARP};
use crate::loops::{Binary, Compare, DType, Op, Type, Var};

/// The most additions that a running sum takes before it is set aside.
const PLAIN_ADDITIONS: i64 = 512;
/// The same in terms on tensor cores, each step of which rounds about as badly as two additions would.
pub const PLAIN_CORE_TERMS: i64 = PLAIN_ADDITIONS / 2 * CORE_DEPTH;
/// How many totals are fetched together, for which there are registers to spare.
const TOTALS_AT_ONCE: usize = 32;

impl Emitter<'_> {
    /// The product's state for this thread's tile, which is the current one.
    pub(super) fn fold_square(&mut self, square: &Square) -> Vec<Wide> {
        let (reduction, depth) = (self.reduction(square.product.reduction), square.shape.depth);
        let (empty, narrow) =
            (self.expand_all(&reduction.empty, self.every_axis()), square.product.narrow);
        let (zero, length) = (self.code.int(0), self.length(square.terms));
        let covered = if narrow.is_some() { self.code.round_up(length, depth) } else { length };
        let [steps, left] = self.divide_by_power(covered, depth);
        let first = self.fetch_step(square, square.terms.start);
        self.stage_step(square, &first, [square.terms.start, zero]);
        let step = |emitter: &mut Self, number: Var, state: Vec<Wide>| {
            let (half, next) = (emitter.code.and(number, 1), emitter.code.add(number, 1));
            let (skipped, other) = (emitter.code.mul(next, depth), emitter.code.and(next, 1));
            let start = emitter.code.add(square.terms.start, skipped);
            let has_next = emitter.code.compare(Compare::Lt, skipped, length);
            let nothing = emitter.nothing_fetched(square);
            let fetched = emitter
                .unless_skipped(has_next, &nothing, |emitter| emitter.fetch_step(square, start));
            let terms = (0..depth).step_by(narrow.map_or(1, |_| CORE_DEPTH as usize));
            let state = terms.fold(state, |state, term| {
                let at = [half, emitter.code.int(term)];
                match narrow {
                    Some(dtype) => vec![emitter.add_on_cores(square, dtype, at, &state[0])],
                    None => emitter.add_staged(square, &reduction, at, &state),
                }
            });
            emitter.when(has_next, |emitter| emitter.stage_step(square, &fetched, [start, other]));
            state
        };
        let whole = Span { start: zero, end: steps };
        let plain_terms = narrow.map_or(PLAIN_ADDITIONS, |_| PLAIN_CORE_TERMS);
        let plain_steps = self.scheduler.shuffle.pick(plain_terms / depth, &[1, 2]);
        let state = match reduction.fold.is_float_sum() {
            true => vec![self.long_tile_sum(whole, plain_steps, &empty[0], step)],
            false => self.carry(whole, 1, &empty, step),
        };
        if narrow.is_some() {
            return state;
        }
        let half = self.code.and(steps, 1);
        self.carry(Span { start: zero, end: left }, 1, &state, |emitter, term, state| {
            emitter.add_staged(square, &reduction, [half, term], &state)
        })
    }

    /// As [`Emitter::long_sums`], but the totals lie in memory, since the tile takes most of the registers.
    pub fn long_tile_sum(
        &mut self,
        steps: Span,
        plain_steps: i64,
        empty: &Wide,
        step: impl Fn(&mut Self, Var, Vec<Wide>) -> Vec<Wide>,
    ) -> Wide {
        let (dtype, count) = (self.code.dtype(empty.parts[0]), empty.parts.len());
        let (ty, bytes) = (Type::scalar(dtype), dtype.bytes());
        // Two copies take turns, or LLVM would keep them in registers after all.
        let totals = self.code.push(Op::Stack(2 * bytes * count), &[Type::Address])[0];
        let places = |emitter: &mut Self, turn: Var| {
            let half = emitter.code.and(turn, 1);
            let first = emitter.code.offset(totals, half, bytes * count);
            let parts =
                (0..count as i64).map(|part| emitter.code.offset(first, part, bytes)).collect();
            Wide { axes: empty.axes, parts }
        };
        let (last, length) = (self.code.add(steps.end, -1), self.code.int(plain_steps));
        let turns = self.code.div(last, plain_steps);
        let is_long = self.code.compare(Compare::Gt, turns, 0);
        self.when(is_long, |emitter| {
            let first = places(emitter, steps.start);
            emitter.each([&first, empty], |emitter, [place, zero]| emitter.code.store(place, zero));
        });
        let rest =
            self.carry(steps, length, std::slice::from_ref(empty), |emitter, start, lost| {
                let piece = emitter.part_of(steps, start, length);
                let running = emitter.carry(piece, 1, &lost, &step);
                let goes_on = emitter.code.compare(Compare::Lt, piece.end, steps.end);
                emitter.unless_skipped(goes_on, &running, |emitter| {
                    let turn = emitter.code.div(start, plain_steps);
                    let next = emitter.code.add(turn, 1);
                    let [from, to] = [turn, next].map(|turn| places(emitter, turn));
                    let (axes, sums) = emitter.each([&from, &to, &running[0]], |_, own| own);
                    let batches = sums.chunks(TOTALS_AT_ONCE);
                    vec![Wide {
                        axes,
                        parts: batches.flat_map(|sums| emitter.set_aside(sums)).collect(),
                    }]
                })
            });
        let sums = self.unless_skipped(is_long, &rest, |emitter| {
            let from = places(emitter, turns);
            let totals = emitter.zip([&from], |code, [from]| code.load(from, ty));
            vec![emitter.binary(Binary::Add, &totals, &rest[0])]
        });
        sums[0].clone()
    }

    /// For each place of a total, place for the next, and running sum: adds, and gives what that loses.
    fn set_aside(&mut self, sums: &[[Var; 3]]) -> Vec<Var> {
        // A load that followed a store would wait for it, as the two might be of one place.
        let load = |&[from, _, running]: &[Var; 3]| self.code.load(from, self.code.ty(running));
        let totals: Vec<Var> = sums.iter().map(load).collect();
        let add = |(&[_, to, running], total): (&[Var; 3], Var)| {
            let (lost, total) = self.add_exactly(&total.into(), &running.into());
            self.code.store(to, total.only());
            lost.only()
        };
        sums.iter().zip(totals).map(add).collect()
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
            let run = square.shape.run(number);
            for (room, &value) in side.staged.iter().enumerate() {
                let (ty, mut parts) = (
                    Type::Data { dtype: self.kernel.ty(value).dtype, lanes: run as usize },
                    Vec::new(),
                );
                for first in square.shape.offsets(number).into_iter().step_by(run as usize) {
                    let slot = self.code.add(square.places[number], first);
                    let address = self.in_room(square, [number, room], [half, slot, term]);
                    let address = self.aligned_for(address, ty);
                    let vector = self.code.load(address, ty);
                    parts.extend((0..run).map(|lane| self.code.lane(vector, lane)));
                }
                self.bind(&[value], vec![Wide { axes: 1 << number, parts }]);
            }
        }
        self.plain_insts(square.product.combining.iter().copied());
        self.append(reduction.fold, state, &self.scalars_of(&reduction.nest.region.results))
    }

    /// Adds the products of sixteen staged terms to the tile's sums, which a warp does together.
    fn add_on_cores(&mut self, square: &Square, dtype: DType, at: [Var; 2], sums: &Wide) -> Wide {
        let (rows, columns) = (self.fragments(square, 0, at, 4), self.fragments(square, 1, at, 2));
        let (mut sums, width) = (sums.clone(), square.shape.copies as usize);
        for (down, rows) in rows.iter().enumerate() {
            let eights = columns
                .iter()
                .flat_map(|sixteen| [0, 1].map(|half| [sixteen[half], sixteen[half + 2]]));
            for (along, columns) in eights.enumerate() {
                let parts = [0, 1, width, width + 1].map(|own| 2 * (down * width + along) + own);
                let operands =
                    [rows.as_slice(), &columns, &parts.map(|part| sums.parts[part])].concat();
                let added = self.code.push(
                    Op::Gpu(GpuOp::MultiplyAdd(dtype), operands),
                    &[Type::scalar(DType::F32); 4],
                );
                parts.into_iter().zip(added).for_each(|(part, sum)| sums.parts[part] = sum);
            }
        }
        sums
    }

    /// This thread's share of sixteen terms, for each sixteen of its warp's rows or columns.
    fn fragments(
        &mut self,
        square: &Square,
        side: usize,
        [half, term]: [Var; 2],
        count: i64,
    ) -> Vec<Vec<Var>> {
        let is_turned = !square.product.sides[side].runs_along_terms;
        let lane = self.code.and(square.thread, WARP - 1);
        let [matrix, line] = self.divide_by_power(lane, 8);
        let [later, lower] = self.divide_by_power(matrix, 2).map(|bit| self.code.mul(bit, 8));
        let first = self.code.and(square.places[side], -16 * count);
        let mut corner = [self.code.add(first, lower), self.code.add(later, term)];
        corner[usize::from(is_turned)] = self.code.add(line, corner[usize::from(is_turned)]);
        let fragment = |number: i64| {
            let slot = self.code.add(corner[0], 16 * number);
            let address = self.in_room(square, [side, 0], [half, slot, corner[1]]);
            self.code.push(
                Op::Gpu(GpuOp::LoadMatrices { is_turned }, vec![address]),
                &[Type::scalar(DType::U32); 4],
            )
        };
        (0..count).map(fragment).collect()
    }
}

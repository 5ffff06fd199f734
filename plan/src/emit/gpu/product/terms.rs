//! Folds staged terms into a thread's tile: one by one, or sixteen at a time on tensor cores.

use super::Square;
use crate::emit::reduce::Reduction;
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{CORE_DEPTH, GpuOp, WARP, core_depth};
use crate::loops::{Binary, Compare, DType, Op, Scalar, Type, Var};
use crate::schedule::gpu::squares::WHOLE_TERMS;

/// The most additions that a running sum takes before it is set aside. One that is not cut into parts
/// can take twice as many, and with fewer than 16 more at its end still err no more than the language allows.
const PLAIN_ADDITIONS: i64 = 512;
/// The same in terms on tensor cores, each step of which rounds about as badly as two additions would.
pub const PLAIN_CORE_TERMS: i64 = PLAIN_ADDITIONS / 2 * CORE_DEPTH;
/// How many totals are fetched together, for which there are registers to spare.
const TOTALS_AT_ONCE: usize = 32;

impl Emitter<'_> {
    /// The product's state for this thread's tile, which is the current one. It ends with a barrier.
    pub(super) fn fold_square(&mut self, square: &Square) -> Vec<Wide> {
        let (reduction, depth) = (self.reduction(square.product.reduction), square.shape.depth);
        let (empty, cores) =
            (self.expand_all(&reduction.empty, self.every_axis()), square.shape.cores);
        let (zero, length) = (self.code.int(0), self.length(square.terms));
        // Every shape takes the same terms in whole steps, so that all group a sum alike.
        let covered = self.code.and(length, -depth.max(WHOLE_TERMS));
        let steps = self.divide_by_power(covered, depth)[0];
        let add_step = |emitter: &mut Self, half: Var, state: Vec<Wide>| {
            let terms = (0..depth).step_by(cores.map_or(1, |dtype| core_depth(dtype) as usize));
            terms.fold(state, |state, term| {
                let at = [half, emitter.code.int(term)];
                match cores {
                    Some(dtype) => vec![emitter.add_on_cores(square, dtype, at, &state[0])],
                    None => emitter.add_staged(square, &reduction, at, &state),
                }
            })
        };
        let start_of = |emitter: &mut Self, step: Var| {
            let skipped = emitter.code.mul(step, depth);
            emitter.code.add(square.terms.start, skipped)
        };
        // A step is fetched a whole turn of the loop before it is staged, since within one turn the assembler
        // would move the loads down to their use.
        let fetch = |emitter: &mut Self, step: Var, stale: &[Wide]| {
            let (start, exists) =
                (start_of(emitter, step), emitter.code.compare(Compare::Lt, step, steps));
            emitter
                .unless_skipped(exists, stale, |emitter| emitter.fetch_step(square, start, false))
        };
        // Past the last step it stages what nothing reads, which is quicker than asking at each.
        let stage_and_fetch = |emitter: &mut Self, step: Var, fetched: &[Wide]| {
            let (half, next) = (emitter.code.and(step, 1), emitter.code.add(step, 1));
            emitter.stage_step(square, fetched, half);
            fetch(emitter, next, fetched)
        };
        self.find_staged_points(square);
        let nothing = self.nothing_fetched(square);
        let first = fetch(self, zero, &nothing);
        let initial = [empty.clone(), stage_and_fetch(self, zero, &first)].concat();
        let step = |emitter: &mut Self, number: Var, mut state: Vec<Wide>| {
            let (half, next) = (emitter.code.and(number, 1), emitter.code.add(number, 1));
            let fetched = state.split_off(1);
            [add_step(emitter, half, state), stage_and_fetch(emitter, next, &fetched)].concat()
        };
        let whole = Span { start: zero, end: steps };
        let plain_terms = square.product.narrow.map_or(PLAIN_ADDITIONS, |_| PLAIN_CORE_TERMS);
        let plain_steps = self.scheduler.shuffle.pick(plain_terms / depth, &[1, 2]);
        let longer = if cores.is_some() { plain_steps } else { 2 * plain_steps };
        let plain_steps = self.code.select(square.is_cut, plain_steps, longer);
        let state = match reduction.fold.is_float_sum() {
            true => self.long_tile_sum(whole, plain_steps, &initial, step),
            false => self.carry(whole, 1, &initial, step).remove(0),
        };
        let state = vec![state];
        let rest = Span { start: start_of(self, steps), end: square.terms.end };
        self.carry(rest, depth, &state, |emitter, start, state| {
            let fetched = emitter.fetch_step(square, start, true);
            emitter.stage_step(square, &fetched, zero);
            let left = emitter.code.sub(rest.end, start);
            let left = Span { start: zero, end: emitter.code.min(left, depth) };
            let state = match cores {
                Some(_) => add_step(emitter, zero, state),
                None => emitter.carry(left, 1, &state, |emitter, term, state| {
                    emitter.add_staged(square, &reduction, [zero, term], &state)
                }),
            };
            emitter.barrier();
            state
        })
    }

    /// As [`Emitter::long_sums`], but the totals lie in memory, since the tile takes most of the registers.
    /// The first of the values that `step` carries is the sum, which starts at zero.
    pub fn long_tile_sum(
        &mut self,
        steps: Span,
        length: Var,
        initial: &[Wide],
        step: impl Fn(&mut Self, Var, Vec<Wide>) -> Vec<Wide>,
    ) -> Wide {
        let empty = &initial[0];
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
        let last = self.code.add(steps.end, -1);
        let turns = self.code.div(last, length);
        let is_long = self.code.compare(Compare::Gt, turns, 0);
        let rest = self.carry(steps, length, initial, |emitter, start, lost| {
            let piece = emitter.part_of(steps, start, length);
            let running = emitter.carry(piece, 1, &lost, &step);
            let goes_on = emitter.code.compare(Compare::Lt, piece.end, steps.end);
            emitter.unless_skipped(goes_on, &running, |emitter| {
                let turn = emitter.code.div(start, length);
                let has_totals = emitter.code.compare(Compare::Gt, turn, 0);
                let next = emitter.code.add(turn, 1);
                let [from, to] = [turn, next].map(|turn| places(emitter, turn));
                let (axes, sums) = emitter.each([&from, &to, &running[0]], |_, own| own);
                let batches = sums.chunks(TOTALS_AT_ONCE);
                let parts = batches.flat_map(|sums| emitter.set_aside(sums, has_totals)).collect();
                [&[Wide { axes, parts }], &running[1..]].concat()
            })
        });
        let sums = self.unless_skipped(is_long, &rest[..1], |emitter| {
            let from = places(emitter, turns);
            let totals = emitter.zip([&from], |code, [from]| code.load(from, ty));
            vec![emitter.binary(Binary::Add, &totals, &rest[0])]
        });
        sums[0].clone()
    }

    /// For each place of a total, place for the next, and running sum: adds, and gives what that loses.
    fn set_aside(&mut self, sums: &[[Var; 3]], has_totals: Var) -> Vec<Var> {
        // A load that followed a store would wait for it, as the two might be of one place.
        let totals = self.either_vars(has_totals, |emitter, has_totals| {
            let code = &mut emitter.code;
            let load = |&[from, _, running]: &[Var; 3]| match has_totals {
                true => code.load(from, code.ty(running)),
                false => code.constant(Scalar::from_int(code.dtype(running), 0)),
            };
            sums.iter().map(load).collect()
        });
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
            let run = square.shape.runs[number];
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

    /// Adds the products of a few staged terms to the tile's sums, which a warp does together.
    fn add_on_cores(&mut self, square: &Square, dtype: DType, at: [Var; 2], sums: &Wide) -> Wide {
        let [rows, columns] = [(0, 4), (1, 2)].map(|(side, count)| match dtype {
            DType::F64 => self.double_fragments(square, side, at, count),
            _ => self.fragments(square, side, at, count),
        });
        let (mut sums, width) = (sums.clone(), square.shape.copies[1] as usize);
        for (down, rows) in rows.iter().enumerate() {
            let eights = columns.iter().flat_map(|sixteen| {
                [0, 1].map(|half| sixteen.iter().copied().skip(half).step_by(2).collect::<Vec<_>>())
            });
            for (along, columns) in eights.enumerate() {
                let parts = [0, 1, width, width + 1].map(|own| 2 * (down * width + along) + own);
                let operands =
                    [rows.as_slice(), &columns, &parts.map(|part| sums.parts[part])].concat();
                let added = self.code.push(
                    Op::Gpu(GpuOp::MultiplyAdd(dtype), operands),
                    &[self.code.ty(sums.parts[0]); 4],
                );
                parts.into_iter().zip(added).for_each(|(part, sum)| sums.parts[part] = sum);
            }
        }
        sums
    }

    /// As [`Emitter::fragments`], of four terms that are `f64`s.
    fn double_fragments(
        &mut self,
        square: &Square,
        side: usize,
        [half, term]: [Var; 2],
        count: i64,
    ) -> Vec<Vec<Var>> {
        let lane = self.code.and(square.thread, WARP - 1);
        let ([slot, later], first) =
            (self.divide_by_power(lane, 4), self.code.and(square.places[side], -16 * count));
        let corner = [self.code.add(first, slot), self.code.add(later, term)];
        let mut load = |skipped: i64| {
            let slot = self.code.add(corner[0], skipped);
            let address = self.in_room(square, [side, 0], [half, slot, corner[1]]);
            self.code.load(address, Type::scalar(DType::F64))
        };
        (0..count).map(|number| vec![load(16 * number), load(16 * number + 8)]).collect()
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

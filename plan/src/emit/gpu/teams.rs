//! Teams: neighbouring threads that share the terms of one reduction.

use tensor_kernel_kir::{Combiner, Index, Value};

use super::launch::{BLOCK, Seat};
use crate::emit::buffers::Buffer;
use crate::emit::fold::{Fold, PLAIN_STEPS};
use crate::emit::wide::Wide;
use crate::emit::{Emitter, Span};
use crate::loops::gpu::{GpuOp, WARP};
use crate::loops::{Binary, Compare, DType, Pure, Type, Unary, Var};
use crate::schedule::Tile;

/// The most threads in a team, which is the most in a block.
pub const LARGEST_TEAM: i64 = 1024;

/// How a launch is cut into teams. Those of up to a warp share a block, and a larger one has its own.
#[derive(Clone, Copy)]
pub struct Teams {
    /// A power of two, or a multiple of the warp.
    pub size: Var,
    /// How many bits the number of a member takes.
    pub shift: Var,
    /// Whether the size may be more than a warp.
    may_span_warps: bool,
}

/// One thread's place in its team.
#[derive(Clone, Copy)]
pub struct Team {
    pub of: Teams,
    pub member: Var,
    /// Its number in the block.
    pub thread: Var,
}

/// Builds the state of the term at the counters that are bound.
pub type Term<'t, 'k> = &'t mut dyn FnMut(&mut Emitter<'k>) -> Vec<Wide>;

impl<'k> Emitter<'k> {
    pub fn teams_of(&mut self, size: i64) -> Teams {
        let (shift, may_span_warps) = (self.code.int(size.ilog2().into()), size > WARP);
        Teams { size: self.code.int(size), shift, may_span_warps }
    }

    /// Teams of the least power of two that is at least `wanted`, up to `most`.
    pub fn teams_for(&mut self, wanted: Var, most: i64) -> Teams {
        let wanted = self.code.clamp(wanted, 1, most);
        if let Some(wanted) = self.code.as_int(wanted) {
            return self.teams_of((wanted as u64).next_power_of_two() as i64);
        }
        let last = self.code.add(wanted, -1);
        let spare_bits = self.code.pure(Pure::Unary(Unary::LeadingZeros, last));
        let shift = self.code.sub(64, spare_bits);
        Teams { size: self.code.binary(Binary::Shl, 1, shift), shift, may_span_warps: most > WARP }
    }

    /// As [`Emitter::teams_for`], but past a warp any multiple of one will do.
    pub fn snug_teams_for(&mut self, wanted: Var, most: i64) -> Teams {
        let (teams, warps) = (self.teams_for(wanted, most), self.code.round_up(wanted, WARP));
        Teams { size: self.code.min(teams.size, warps), ..teams }
    }

    /// How many blocks, and threads in each, make `count` teams.
    pub fn blocks_for(&mut self, teams: Teams, count: Var) -> [Var; 2] {
        let is_large = self.code.compare(Compare::Gt, teams.size, WARP);
        let sharing = self.code.binary(Binary::Shr, BLOCK, teams.shift);
        let sharing = self.code.select(is_large, 1, sharing);
        [self.code.div_ceil(count, sharing), self.code.select(is_large, teams.size, BLOCK)]
    }

    /// The number of a thread's team, and its place in it. Teams past `count` leave.
    pub fn join_team(&mut self, teams: Teams, seat: Seat, count: Var) -> (Var, Team) {
        let code = &mut self.code;
        let is_large = code.compare(Compare::Gt, teams.size, WARP);
        let block_bits = code.select(is_large, teams.shift, i64::from(BLOCK.ilog2()));
        let first = code.binary(Binary::Shl, seat.block, block_bits);
        let own = code.add(first, seat.thread);
        let (number, room) =
            (code.binary(Binary::Shr, own, teams.shift), code.binary(Binary::Shl, 1, teams.shift));
        let mask = code.add(room, -1);
        let member = if code.as_int(mask) == Some(0) { mask } else { code.and(seat.thread, mask) };
        let is_spare = code.compare(Compare::Ge, number, count);
        self.leave_if(is_spare);
        (number, Team { of: teams, member, thread: seat.thread })
    }

    /// `Min` or `Max` within a reduction, where either of two zeros will do.
    pub fn extreme_on_gpu(&mut self, op: Binary, total: &Wide, term: &Wide) -> Wide {
        if self.code.dtype(total.parts[0]) != DType::F32 {
            return self.binary(op, term, total);
        }
        let (axes, parts) = self.each([total, term], |emitter, operands| {
            let operands = emitter.code.spread(operands);
            emitter.gpu_op(GpuOp::Extreme(op), &operands, emitter.code.ty(operands[0]))
        });
        Wide { axes, parts }
    }

    /// The state that thread `source` of this warp has.
    pub fn state_from(&mut self, state: &[Wide], source: Var) -> Vec<Wide> {
        let source = self.code.cast(source, DType::U32);
        let pass = |emitter: &mut Self, var: Var| {
            let (dtype, word) = (emitter.code.dtype(var), emitter.encode_word(var));
            let mut received = emitter.code.constant(0_i64.into());
            for shift in (0..dtype.bits().into()).step_by(32) {
                let word = emitter.code.cast(word, DType::I64);
                let half = emitter.code.binary(Binary::Shr, word, shift);
                let half = emitter.code.cast(half, DType::U32);
                let half =
                    emitter.gpu_op(GpuOp::Exchange, &[half, source], Type::scalar(DType::U32));
                let half = emitter.code.cast(half, DType::I64);
                let half = emitter.code.binary(Binary::Shl, half, shift);
                received = emitter.code.or(received, half);
            }
            emitter.scalar_of_word(received, dtype)
        };
        let each = |wide: &Wide| {
            let (axes, parts) = self.each([wide], |emitter, [var]| pass(emitter, var));
            Wide { axes, parts }
        };
        state.iter().map(each).collect()
    }

    /// Merges the states of each `size` neighbours in a warp. All of them get the same bits.
    pub fn merge_in_warp(
        &mut self,
        fold: Fold,
        mut state: Vec<Wide>,
        thread: Var,
        size: Var,
    ) -> Vec<Wide> {
        for reach in (0..WARP.ilog2()).map(|step| 1_i64 << step) {
            let is_needed = self.code.compare(Compare::Gt, size, reach);
            state = self.unless_skipped(is_needed, &state, |emitter| {
                let partner = emitter.code.binary(Binary::Xor, thread, reach);
                let other = emitter.state_from(&state, partner);
                // The order matters only to which zero is the extreme of two `f64`s.
                let is_extreme =
                    matches!(fold.combiner, Combiner::Operator(Binary::Min | Binary::Max));
                if !is_extreme || fold.dtype != DType::F64 {
                    return emitter.merge(fold, &state, &other);
                }
                let is_first = emitter.code.compare(Compare::Lt, thread, partner).into();
                let (first, second) = (
                    emitter.choose(&is_first, &state, &other),
                    emitter.choose(&is_first, &other, &state),
                );
                emitter.merge(fold, &first, &second)
            });
        }
        state
    }

    /// The state of the whole team, in each of its threads. A thread may come here only once.
    pub fn merge_in_team(&mut self, fold: Fold, state: Vec<Wide>, team: Team) -> Vec<Wide> {
        if self.code.as_int(team.of.size) == Some(1) {
            return state;
        }
        let mut state = self.merge_in_warp(fold, state, team.thread, team.of.size);
        if team.of.may_span_warps {
            let is_large = self.code.compare(Compare::Gt, team.of.size, WARP);
            state = self.unless_skipped(is_large, &state, |emitter| {
                emitter.merge_warps(fold, &state, team)
            });
        }
        self.leave_if_launch_failed();
        state
    }

    fn merge_warps(&mut self, fold: Fold, state: &[Wide], team: Team) -> Vec<Wide> {
        let bytes = 8 * state.len() * (LARGEST_TEAM / WARP) as usize;
        let board = self.gpu_op(GpuOp::Shared(bytes), &[], Type::Address);
        let warp_bits = i64::from(WARP.ilog2());
        let [warp, warps] =
            [team.thread, team.of.size].map(|var| self.code.binary(Binary::Shr, var, warp_bits));
        let lane = self.code.and(team.thread, WARP - 1);
        let is_first = self.code.compare(Compare::Eq, lane, 0);
        self.when(is_first, |emitter| {
            let entry = emitter.code.offset(board, warp, 8 * state.len());
            for (number, wide) in state.iter().enumerate() {
                let address = emitter.code.offset(entry, number as i64, 8);
                let word = emitter.encode_word(wide.only());
                emitter.code.store(address, word);
            }
        });
        self.barrier();
        self.leave_if_launch_failed();
        let (has_warp, empty) =
            (self.code.compare(Compare::Lt, lane, warps), self.empty_state(fold));
        let gathered = self.unless_skipped(has_warp, &empty, |emitter| {
            let entry = emitter.code.offset(board, lane, 8 * state.len());
            let load = |(number, wide): (usize, &Wide)| {
                emitter.decode_word(entry, number, emitter.code.dtype(wide.only())).into()
            };
            state.iter().enumerate().map(load).collect()
        });
        let whole = self.code.int(WARP);
        self.merge_in_warp(fold, gathered, team.thread, whole)
    }

    /// The state of this thread's share of the terms in `loops`. The team, whose size is a power of
    /// two, shares the last loop, `tile` at a time.
    pub fn fold_share(
        &mut self,
        (fold, empty): (Fold, &[Wide]),
        loops: &[(Value, Span)],
        (team, tile): (Team, Tile),
        term: Term<'_, 'k>,
    ) -> Vec<Wide> {
        let (&(counter, span), inner) = loops.split_first().expect("a reduction has a loop");
        if !inner.is_empty() {
            return self.fold_steps(fold, span, empty, |emitter, at, state| {
                emitter.bind(&[counter], vec![at.into()]);
                let row = emitter.fold_share((fold, empty), inner, (team, tile), term);
                emitter.append(fold, &state, &row)
            });
        }
        let length = self.length(span);
        let code = &mut self.code;
        let (round, own) =
            (code.mul(team.of.size, tile.lanes as i64), code.mul(team.member, tile.lanes as i64));
        let (start, step) = (code.add(span.start, own), code.mul(round, tile.copies as i64));
        let step_bits = code.add(team.of.shift, i64::from(tile.size().ilog2()));
        let steps = Span { start: code.int(0), end: code.binary(Binary::Shr, length, step_bits) };
        let mut add = |emitter: &mut Self, at: Var, copies: usize, state: Vec<Wide>| {
            let first = |copy: usize| {
                let skipped = emitter.code.mul(round, copy as i64);
                emitter.code.add(at, skipped)
            };
            let firsts = (0..copies).map(first).collect();
            emitter.with_copies(counter, firsts, tile.lanes, |emitter| {
                let term = term(emitter);
                let copies = emitter.copies_of(&term);
                copies.iter().fold(state, |state, term| emitter.append(fold, &state, term))
            })
        };
        let spread = |wide: &Wide| match tile.lanes {
            1 => wide.clone(),
            lanes => self.zip([wide], |code, [empty]| code.splat(empty, lanes)),
        };
        let empty: Vec<Wide> = empty.iter().map(spread).collect();
        let state = self.fold_steps(fold, steps, &empty, |emitter, number, state| {
            let skipped = emitter.code.mul(number, step);
            let at = emitter.code.add(start, skipped);
            add(emitter, at, tile.copies, state)
        });
        let done = self.code.mul(steps.end, step);
        let rest = Span { start: self.code.add(start, done), end: span.end };
        let state = match self.code.as_int(step) {
            Some(1) => state,
            _ => self.carry(rest, round, &state, |emitter, at, state| add(emitter, at, 1, state)),
        };
        if tile.lanes > 1 { self.merge_lanes(fold, state) } else { state }
    }

    /// Where `copies` copies start, `gap` apart from `first`, and whether each lies before `end`, which
    /// is near enough for 32 bits to tell.
    pub fn copies_before(
        &mut self,
        [first, gap, end]: [Var; 3],
        copies: usize,
    ) -> (Vec<Var>, Vec<Var>) {
        let left = self.code.sub(end, first);
        let left = self.code.cast(left, DType::I32);
        let place = |copy: usize| {
            let skipped = self.code.mul(gap, copy as i64);
            let short = self.code.cast(skipped, DType::I32);
            (self.code.add(first, skipped), self.code.compare(Compare::Lt, short, left))
        };
        (0..copies).map(place).unzip()
    }

    /// Builds `body` for those copies of a loop that are real.
    pub fn with_real_copies<T>(
        &mut self,
        (counter, lanes): (Value, usize),
        (firsts, are_real): &(Vec<Var>, Vec<Var>),
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let active = Wide { axes: 1 << self.axes.len(), parts: are_real.clone() };
        self.with_copies(counter, firsts.clone(), lanes, |emitter| {
            emitter.masked(active, true, body)
        })
    }

    /// Loads for the real copies. In a branch of their own the loads are all issued before any is waited
    /// for; among other code the assembler takes guarded ones one at a time.
    pub fn load_real_copies(&mut self, buffer: &Buffer, indices: &[Index]) -> Wide {
        let Some(mask) = self.mask.clone().filter(|mask| mask.active.parts.len() > 4) else {
            return self.load(buffer, indices);
        };
        let are_all_real = mask.active.parts.iter().copied().reduce(|a, b| self.code.and(a, b));
        let loaded =
            self.either(are_all_real.expect("there are copies"), |emitter, are_all_real| {
                emitter.mask = Some(mask.clone()).filter(|_| !are_all_real);
                vec![emitter.load(buffer, indices)]
            });
        self.mask = Some(mask);
        loaded[0].clone()
    }

    /// Carries a state through `span`, keeping a long sum accurate.
    pub fn fold_steps(
        &mut self,
        fold: Fold,
        span: Span,
        empty: &[Wide],
        mut body: impl FnMut(&mut Self, Var, Vec<Wide>) -> Vec<Wide>,
    ) -> Vec<Wide> {
        let length = self.length(span);
        if !fold.is_float_sum() || self.code.as_int(length).is_some_and(|n| n <= PLAIN_STEPS) {
            return self.carry(span, 1, empty, body);
        }
        self.long_sums(span, 1, empty, |emitter, at, running, _| body(emitter, at, running))
    }
}

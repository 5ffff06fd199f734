//! A softmax that streams. Weights are taken relative to a *base*, an earlier greatest score of their row,
//! which moves only when a new score lies far above it. So the sums seldom have to be rescaled.

use super::outlet::{of_row, row_of};
use crate::emit::Emitter;
use crate::emit::fold::Fold;
use crate::loops::gpu::GpuOp;
use crate::loops::{Binary, Compare, DType, Pure, Type, Unary, Var};
use tensor_kernel_kir::Combiner;

/// No weight is more than two to this power.
const HEADROOM: f64 = 8.0;
/// A base whose own weight is further than two to this power from one is subtracted before the scores are
/// scaled, since rounding it afterwards would show.
const LARGEST_OFFSET: f64 = 128.0;

const SINGLE: Type = Type::scalar(DType::F32);

/// What a thread has of its two rows.
#[derive(Clone)]
pub struct Running {
    pub bases: [Var; 2],
    /// Its share of the sum of the weights, and of the sums of the weighted values.
    pub totals: [Var; 2],
    pub sums: Vec<Var>,
}

impl Running {
    pub fn to_vars(&self) -> Vec<Var> {
        [&self.bases, &self.totals, &self.sums[..]].concat()
    }

    /// One like it from the first of `vars`, and the rest of those.
    pub fn with<'a>(&self, vars: &'a [Var]) -> (Running, &'a [Var]) {
        let (sums, rest) = vars[4..].split_at(self.sums.len());
        (
            Running { bases: [vars[0], vars[1]], totals: [vars[2], vars[3]], sums: sums.to_vec() },
            rest,
        )
    }
}

impl Emitter<'_> {
    /// With this many sums.
    pub(super) fn no_scores_yet(&mut self, count: usize) -> Running {
        let [lowest, zero] = [f64::NEG_INFINITY, 0.0].map(|number| self.single(number));
        Running { bases: [lowest; 2], totals: [zero; 2], sums: vec![zero; count] }
    }

    /// Takes in a tile of scores, and gives their weights. `steepness` turns a difference of scores into a
    /// power of two.
    pub(super) fn weigh(
        &mut self,
        old: &Running,
        scores: &[Var],
        [steepness, thread]: [Var; 2],
    ) -> (Running, Vec<Var>) {
        let (offsets, are_small) = self.offsets_of(old.bases, steepness);
        let headroom = self.single(HEADROOM);
        let stays = (0..2).fold(are_small, |stays, row| {
            let bound = self.upper_bound(&of_row(scores, row));
            let power = self.code.pure(Pure::Fma(bound, steepness, offsets[row]));
            let is_low = self.code.compare(Compare::Le, power, headroom);
            self.code.and(stays, is_low)
        });
        let all_stay = self.gpu_op(GpuOp::AllOfWarp, &[stays], Type::scalar(DType::Bool));
        let ready = self.either_vars(all_stay, |emitter, all_stay| match all_stay {
            true => [&old.to_vars()[..], &offsets, scores].concat(),
            false => emitter.rebased(old, scores, [steepness, thread]),
        });
        let (running, rest) = old.with(&ready);
        let (offsets, scores) = rest.split_at(2);
        let weight = |(sum, &score): (usize, &Var)| {
            let power = self.code.pure(Pure::Fma(score, steepness, offsets[row_of(sum)]));
            self.gpu_op(GpuOp::RoughExp2, &[power], SINGLE)
        };
        let weights: Vec<Var> = scores.iter().enumerate().map(weight).collect();
        let totals = [0, 1].map(|row| {
            let added = self
                .fold_in_chains(&of_row(&weights, row), |emitter, [a, b]| emitter.code.add(a, b));
            self.code.add(running.totals[row], added)
        });
        (Running { totals, ..running }, weights)
    }

    /// What is added to a scaled score of each row, and whether both are small.
    fn offsets_of(&mut self, bases: [Var; 2], steepness: Var) -> ([Var; 2], Var) {
        let (largest, code) = (self.single(LARGEST_OFFSET), &mut self.code);
        let offsets = bases.map(|base| {
            let power = code.mul(base, steepness);
            code.pure(Pure::Unary(Unary::Neg, power))
        });
        let [first, second] = offsets.map(|offset| {
            let size = code.pure(Pure::Unary(Unary::Abs, offset));
            code.compare(Compare::Le, size, largest)
        });
        (offsets, code.and(first, second))
    }

    /// The greatest of `scores` and zero. Positive floats are in the order of their bits, and one
    /// instruction finds the greatest of three integers.
    fn upper_bound(&mut self, scores: &[Var]) -> Var {
        let zero = self.single(0.0);
        let word = |&score: &Var| self.code.pure(Pure::Bitcast(Type::scalar(DType::I32), score));
        let words: Vec<Var> = scores.iter().chain([&zero]).map(word).collect();
        let greatest = self.fold_in_chains(&words, |emitter, [a, b]| emitter.code.max(a, b));
        self.code.pure(Pure::Bitcast(SINGLE, greatest))
    }

    /// Moves the bases that `scores` lie far above. Gives the state, the offsets, and the scores to add them to.
    fn rebased(
        &mut self,
        old: &Running,
        scores: &[Var],
        [steepness, thread]: [Var; 2],
    ) -> Vec<Var> {
        let [zero, lowest, headroom] =
            [0.0, f64::NEG_INFINITY, HEADROOM].map(|number| self.single(number));
        let bases = [0, 1].map(|row| {
            let own = self.fold_in_chains(&of_row(scores, row), |emitter, pair| {
                emitter.gpu_op(GpuOp::Extreme(Binary::Max), &pair, SINGLE)
            });
            let (peak, code) = (self.fold_whole_row(Binary::Max, thread, own), &mut self.code);
            let rise = code.sub(peak, old.bases[row]);
            let power = code.mul(rise, steepness);
            // A row that has met NaN has that for its total, whatever its base becomes.
            let moves = code.compare(Compare::Gt, power, headroom);
            code.select(moves, peak, old.bases[row])
        });
        // Until a row has a score that counts, its weights are zero rather than NaN.
        let finite = bases.map(|base| {
            let is_empty = self.code.compare(Compare::Eq, base, lowest);
            self.code.select(is_empty, zero, base)
        });
        let factors = [0, 1].map(|row| {
            let fall = self.code.sub(old.bases[row], finite[row]);
            let power = self.code.mul(fall, steepness);
            self.gpu_op(GpuOp::RoughExp2, &[power], SINGLE)
        });
        let totals = [0, 1].map(|row| self.code.mul(old.totals[row], factors[row]));
        let running = Running { bases, totals, sums: self.by_row(Binary::Mul, &old.sums, factors) };
        let (offsets, are_small) = self.offsets_of(finite, steepness);
        let shifted = self.either_vars(are_small, |emitter, are_small| match are_small {
            true => [&offsets, scores].concat(),
            false => [vec![zero; 2], emitter.by_row(Binary::Sub, scores, finite)].concat(),
        });
        [running.to_vars(), shifted].concat()
    }

    /// The sums of all the weighted values, divided by the sums of the weights.
    pub(super) fn normalised(&mut self, running: &Running, thread: Var) -> Vec<Var> {
        let reciprocals = running.totals.map(|total| {
            let (one, total) = (self.single(1.0), self.fold_whole_row(Binary::Add, thread, total));
            self.code.div(one, total)
        });
        self.by_row(Binary::Mul, &running.sums, reciprocals)
    }

    fn by_row(&mut self, op: Binary, sums: &[Var], operands: [Var; 2]) -> Vec<Var> {
        sums.iter()
            .enumerate()
            .map(|(number, &sum)| self.code.binary(op, sum, operands[row_of(number)]))
            .collect()
    }

    /// Folds `own` with what the other three threads that share its row have.
    fn fold_whole_row(&mut self, op: Binary, thread: Var, own: Var) -> Var {
        let (combiner, four) = (Combiner::Operator(op), self.code.int(4));
        let fold = Fold { combiner: &combiner, dtype: DType::F32, position_dtype: DType::I64 };
        self.merge_in_warp(fold, vec![own.into()], thread, four)[0].only()
    }

    /// Folds `terms` in two chains, so that neither waits for its last step.
    fn fold_in_chains(
        &mut self,
        terms: &[Var],
        combine: impl Fn(&mut Self, [Var; 2]) -> Var,
    ) -> Var {
        let chains = [0, 1].map(|first| {
            let own = terms.iter().copied().skip(first).step_by(2);
            own.reduce(|a, b| combine(self, [a, b])).expect("a row has many terms")
        });
        combine(self, chains)
    }
}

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

/// For each of a thread's two rows: its base, and the thread's share of the sum of its weights.
#[derive(Clone, Copy)]
pub struct Running {
    pub bases: [Var; 2],
    pub totals: [Var; 2],
}

/// What comes of a tile of scores.
pub struct Weighed {
    pub running: Running,
    pub weights: Vec<Var>,
    /// Whether a base has moved, and what the earlier sums of each row must then be multiplied by.
    has_moved: Var,
    factors: [Var; 2],
}

impl Emitter<'_> {
    pub(super) fn no_scores_yet(&mut self) -> Running {
        Running { bases: [self.single(f64::NEG_INFINITY); 2], totals: [self.single(0.0); 2] }
    }

    /// `steepness` turns a difference of scores into a power of two.
    pub(super) fn weigh(
        &mut self,
        old: Running,
        scores: &[Var],
        [steepness, thread]: [Var; 2],
    ) -> Weighed {
        let [zero, lowest, headroom, largest] =
            [0.0, f64::NEG_INFINITY, HEADROOM, LARGEST_OFFSET].map(|number| self.single(number));
        let peaks = [0, 1].map(|row| {
            let own = self.fold_in_chains(&of_row(scores, row), |emitter, pair| {
                emitter.gpu_op(GpuOp::Extreme(Binary::Max), &pair, SINGLE)
            });
            self.fold_whole_row(Binary::Max, thread, own)
        });
        let code = &mut self.code;
        // A row that has met NaN has that for its total, whatever its base becomes.
        let moves = [0, 1].map(|row| {
            let rise = code.sub(peaks[row], old.bases[row]);
            let power = code.mul(rise, steepness);
            code.compare(Compare::Gt, power, headroom)
        });
        let bases = [0, 1].map(|row| code.select(moves[row], peaks[row], old.bases[row]));
        // Until a row has a score that counts, its weights are zero rather than NaN.
        let finite = bases.map(|base| {
            let is_empty = code.compare(Compare::Eq, base, lowest);
            code.select(is_empty, zero, base)
        });
        let offsets = finite.map(|base| {
            let power = code.mul(base, steepness);
            code.pure(Pure::Unary(Unary::Neg, power))
        });
        let [first, second] = offsets.map(|offset| {
            let size = code.pure(Pure::Unary(Unary::Abs, offset));
            code.compare(Compare::Gt, size, largest)
        });
        let (is_large, has_moved) = (code.or(first, second), code.or(moves[0], moves[1]));
        let shifted = self.either_vars(is_large, |emitter, is_large| match is_large {
            true => [emitter.by_row(Binary::Sub, scores, finite), vec![zero; 2]].concat(),
            false => [scores, &offsets].concat(),
        });
        let (scores, offsets) = shifted.split_at(scores.len());
        let mut weight = |score: Var, offset: Var| {
            let power = self.code.pure(Pure::Fma(score, steepness, offset));
            self.gpu_op(GpuOp::RoughExp2, &[power], SINGLE)
        };
        let weights: Vec<Var> = scores
            .iter()
            .enumerate()
            .map(|(sum, &score)| weight(score, offsets[row_of(sum)]))
            .collect();
        let factors = [0, 1].map(|row| {
            let fall = self.code.sub(old.bases[row], finite[row]);
            let power = self.code.mul(fall, steepness);
            self.gpu_op(GpuOp::RoughExp2, &[power], SINGLE)
        });
        let totals = [0, 1].map(|row| {
            let added = self
                .fold_in_chains(&of_row(&weights, row), |emitter, [a, b]| emitter.code.add(a, b));
            self.code.pure(Pure::Fma(old.totals[row], factors[row], added))
        });
        Weighed { running: Running { bases, totals }, weights, has_moved, factors }
    }

    /// Earlier sums of weighted values, relative to the new bases.
    pub(super) fn rebased(&mut self, sums: &[Var], weighed: &Weighed) -> Vec<Var> {
        self.either_vars(weighed.has_moved, |emitter, has_moved| match has_moved {
            true => emitter.by_row(Binary::Mul, sums, weighed.factors),
            false => sums.to_vec(),
        })
    }

    /// The sums of all the weighted values, divided by the sums of the weights.
    pub(super) fn normalised(&mut self, sums: &[Var], running: Running, thread: Var) -> Vec<Var> {
        let reciprocals = running.totals.map(|total| {
            let (one, total) = (self.single(1.0), self.fold_whole_row(Binary::Add, thread, total));
            self.code.div(one, total)
        });
        self.by_row(Binary::Mul, sums, reciprocals)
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

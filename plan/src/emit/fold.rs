//! The state of a reduction or scan, and how terms and other states enter it.

use tensor_kernel_kir::{Combiner, Nest};

use super::scalars::{contracted, dot};
use super::wide::Wide;
use super::{Emitter, Span};
use crate::loops::{Binary, Compare, DType, Pure, Scalar, Type, Unary, Var};

/// How many additions a running sum takes before it is set aside. Nested loops each take this many,
/// and together stay well within the error that the language allows.
pub const PLAIN_STEPS: i64 = 128;

/// A combiner with its types. The state is the running result, except for a position, where it is
/// the extreme so far and then its position.
#[derive(Clone, Copy)]
pub struct Fold<'a> {
    pub combiner: &'a Combiner,
    pub dtype: DType,
    pub position_dtype: DType,
}

impl Fold<'_> {
    pub fn is_float_sum(&self) -> bool {
        self.combiner.operators().is_some_and(|ops| ops[0] == Binary::Add) && self.dtype.is_float()
    }
}

impl Emitter<'_> {
    pub fn fold<'a>(&self, nest: &Nest, combiner: &'a Combiner) -> Fold<'a> {
        let position_dtype = if self.version.short_positions { DType::I32 } else { DType::I64 };
        Fold { combiner, dtype: self.kernel.ty(nest.region.results[0]).dtype, position_dtype }
    }

    pub fn identity(&mut self, op: Binary, dtype: DType) -> Wide {
        self.code.constant(op.identity(dtype).expect("only operators with identities fold")).into()
    }

    /// `op`, on any type.
    pub fn combine(&mut self, op: Binary, a: &Wide, b: &Wide) -> Wide {
        let (dtype, fuses) = (self.code.dtype(a.parts[0]), self.target.has_fma());
        let working = if dtype.is_half() { DType::F32 } else { dtype };
        let (a, b) = (self.cast(a, working), self.cast(b, working));
        if op == Binary::Rem && working.is_float() && self.target.vector_bytes() > 0 {
            let remainder = self.float_remainder(&a, &b);
            return self.cast(&remainder, dtype);
        }
        if let Some(quotient) = (op == Binary::Div).then(|| self.quotient_of_tile(&a, &b)).flatten()
        {
            return self.cast(&quotient, dtype);
        }
        let result = self.zip([&a, &b], |code, [a, b]| match op {
            Binary::ContractedAdd => contracted(code, fuses, Binary::Add, a, b),
            Binary::ContractedSub => contracted(code, fuses, Binary::Sub, a, b),
            Binary::DotBytes | Binary::DotHalves => dot(code, op, a, b),
            op => code.binary(op, a, b),
        });
        self.cast(&result, dtype)
    }

    pub fn empty_state(&mut self, fold: Fold) -> Vec<Wide> {
        match fold.combiner {
            Combiner::Operator(op) => vec![self.identity(*op, fold.dtype)],
            Combiner::Each(ops) => ops.iter().map(|&op| self.identity(op, fold.dtype)).collect(),
            Combiner::Position(op) => {
                vec![
                    self.identity(*op, fold.dtype),
                    self.code.constant(Scalar::from_int(fold.position_dtype, 0)).into(),
                ]
            }
            Combiner::Custom { identity, .. } => self.scalars_of(identity),
        }
    }

    /// The state of one term, whose position is `counter`.
    pub fn state_of(&mut self, fold: Fold, mut terms: Vec<Wide>, counter: &Wide) -> Vec<Wide> {
        if let Combiner::Position(_) = fold.combiner {
            terms.push(self.cast(counter, fold.position_dtype));
        }
        terms
    }

    /// The state of the terms of `earlier`, then those of `later`.
    pub fn append(&mut self, fold: Fold, earlier: &[Wide], later: &[Wide]) -> Vec<Wide> {
        match fold.combiner {
            Combiner::Operator(op) => vec![self.take_in(*op, &earlier[0], &later[0])],
            Combiner::Each(ops) => (0..ops.len())
                .map(|which| self.take_in(ops[which], &earlier[which], &later[which]))
                .collect(),
            Combiner::Position(op) if fold.dtype.is_float() && self.target.vector_bytes() > 0 => {
                let (extreme, wins) = self.next_extreme(*op, &earlier[0], &later[0]);
                vec![extreme, self.select(&wins, &later[1], &earlier[1])]
            }
            Combiner::Position(op) => {
                let wins = self.beats(*op, &later[0], &earlier[0]);
                self.choose(&wins, later, earlier)
            }
            Combiner::Custom { function, .. } => {
                self.bind(&function.params, [earlier, later].concat());
                self.scalar_region(function)
            }
        }
    }

    fn take_in(&mut self, op: Binary, total: &Wide, term: &Wide) -> Wide {
        match op {
            Binary::Add => self.combine(Binary::ContractedAdd, total, term),
            Binary::Min | Binary::Max if self.is_on_gpu() => self.extreme_on_gpu(op, total, term),
            // With the running value second, `Min` and `Max` can update its register in place.
            op => self.binary(op, term, total),
        }
    }

    /// The state of two sets of terms that may interleave.
    pub fn merge(&mut self, fold: Fold, a: &[Wide], b: &[Wide]) -> Vec<Wide> {
        let Combiner::Position(op) = *fold.combiner else {
            return self.append(fold, a, b);
        };
        let (wins, loses) = (self.beats(op, &b[0], &a[0]), self.beats(op, &a[0], &b[0]));
        let (holds, is_earlier) = (self.not(&loses), self.compare(Compare::Lt, &b[1], &a[1]));
        let wins_tie = self.binary(Binary::And, &holds, &is_earlier);
        let wins = self.binary(Binary::Or, &wins, &wins_tie);
        self.choose(&wins, b, a)
    }

    pub fn choose(&mut self, condition: &Wide, a: &[Wide], b: &[Wide]) -> Vec<Wide> {
        a.iter().zip(b).map(|(a, b)| self.select(condition, a, b)).collect()
    }

    /// Whether `challenger` is the more extreme, where NaN is the most extreme of all.
    fn beats(&mut self, op: Binary, challenger: &Wide, holder: &Wide) -> Wide {
        self.zip([challenger, holder], |code, [challenger, holder]| {
            let no_better = code.compare(op.strict_order().opposite(), challenger, holder);
            let (better_or_nan, holds_number) =
                (code.not(no_better), code.compare(Compare::Eq, holder, holder));
            code.and(better_or_nan, holds_number)
        })
    }

    /// The more extreme of two floats, and whether that is `challenger`. Unlike [`Emitter::beats`], this
    /// lets the next term go on before the comparisons are done. Every NaN that it gives has the same
    /// bits, as `holder` must, so the bits change only when the challenger wins.
    fn next_extreme(&mut self, op: Binary, holder: &Wide, challenger: &Wide) -> (Wide, Wide) {
        let extreme = self.zip([holder, challenger], |code, [holder, challenger]| {
            let is_better = code.compare(op.strict_order(), challenger, holder);
            let better = code.select(is_better, challenger, holder);
            let nan = code.constant(Scalar::from_bits(code.dtype(holder), u64::MAX));
            let is_nan = code.compare(Compare::Ne, challenger, challenger);
            code.select(is_nan, nan, better)
        });
        let wins = self.zip([&extreme, holder], |code, both| {
            let [extreme, holder] = both.map(|float| {
                let bits =
                    Type::Data { dtype: code.dtype(float).unsigned(), lanes: code.lanes(float) };
                code.pure(Pure::Bitcast(bits, float))
            });
            code.compare(Compare::Ne, extreme, holder)
        });
        (extreme, wins)
    }

    /// The results that a final state stands for.
    pub fn results_of(&mut self, fold: Fold, state: Vec<Wide>) -> Vec<Wide> {
        match fold.combiner {
            Combiner::Position(_) => vec![self.cast(&state[1], DType::I64), state[0].clone()],
            _ => state,
        }
    }

    /// Merges the lanes of a state, halving them each time.
    pub fn merge_lanes(&mut self, fold: Fold, state: Vec<Wide>) -> Vec<Wide> {
        let Some(ops) = fold.combiner.operators() else {
            let keeps_order = matches!(fold.combiner, Combiner::Custom { .. });
            return self
                .halve(state, keeps_order, |emitter, low, high| emitter.merge(fold, low, high));
        };
        ops.iter().zip(state).map(|(&op, lanes)| self.fold_lanes(op, lanes)).collect()
    }

    fn fold_lanes(&mut self, op: Binary, lanes: Wide) -> Wide {
        let dtype = self.code.dtype(lanes.parts[0]);
        let is_extreme = matches!(op, Binary::Min | Binary::Max) && dtype.is_float();
        let folded = self.halve(vec![lanes.clone()], false, |emitter, low, high| {
            if !is_extreme {
                return vec![emitter.take_in(op, &low[0], &high[0])];
            }
            let wins = emitter.compare(op.strict_order(), &low[0], &high[0]);
            emitter.choose(&wins, low, high)
        });
        // Looking for NaN once is quicker than passing it on at each step.
        self.zip([&lanes, &folded[0]], |code, [lanes, folded]| {
            if !is_extreme {
                return folded;
            }
            let (is_nan, nan) = (
                code.compare(Compare::Ne, lanes, lanes),
                code.constant(Scalar::from_float(dtype, f64::NAN)),
            );
            let has_nan = code.pure(Pure::Any(is_nan));
            code.select(has_nan, nan, folded)
        })
    }

    /// Merges lanes in pairs until one is left: neighbours if it `keeps_order`, and otherwise halves.
    fn halve(
        &mut self,
        mut state: Vec<Wide>,
        keeps_order: bool,
        merge: impl Fn(&mut Self, &[Wide], &[Wide]) -> Vec<Wide>,
    ) -> Vec<Wide> {
        while let half @ 1.. = self.code.lanes(state[0].parts[0]) / 2 {
            let step = 1 + usize::from(keeps_order);
            let [low, high] = [0, if keeps_order { 1 } else { half }].map(|first| {
                let take = |wide: &Wide| {
                    self.zip([wide], |code, [vector]| match half {
                        1 => code.lane(vector, first as i64),
                        _ => code.pure(Pure::Shuffle(
                            vector,
                            vector,
                            (first..).step_by(step).take(half).collect(),
                        )),
                    })
                };
                state.iter().map(take).collect::<Vec<_>>()
            });
            state = merge(self, &low, &high);
        }
        state
    }

    /// Steps through `span` from `empty`, sums of nothing, keeping their error from growing with the
    /// length. Every so often each running sum is added to a total and starts again from what that
    /// addition lost, as in Kahan's method. `body` takes the counter, the running sums and the totals.
    pub fn long_sums(
        &mut self,
        span: Span,
        step: i64,
        empty: &[Wide],
        body: impl FnMut(&mut Self, Var, Vec<Wide>, &[Wide]) -> Vec<Wide>,
    ) -> Vec<Wide> {
        self.long_sums_of(span, step, PLAIN_STEPS, empty, body)
    }

    /// [`Emitter::long_sums`], setting the running sums aside after every `plain_steps`.
    pub fn long_sums_of(
        &mut self,
        span: Span,
        step: i64,
        plain_steps: i64,
        empty: &[Wide],
        mut body: impl FnMut(&mut Self, Var, Vec<Wide>, &[Wide]) -> Vec<Wide>,
    ) -> Vec<Wide> {
        let length = self.code.int(step * plain_steps);
        let sums = self.carry(span, length, &[empty, empty].concat(), |emitter, start, sums| {
            let (piece, (lost, totals)) =
                (emitter.part_of(span, start, length), sums.split_at(empty.len()));
            let running = emitter.carry(piece, step, lost, |emitter, at, running| {
                body(emitter, at, running, totals)
            });
            let goes_on = emitter.code.compare(Compare::Lt, piece.end, span.end);
            emitter.unless_skipped(goes_on, &[&running, totals].concat(), |emitter| {
                let (lost, totals): (Vec<_>, Vec<_>) = totals
                    .iter()
                    .zip(&running)
                    .map(|(total, running)| emitter.add_exactly(total, running))
                    .unzip();
                [lost, totals].concat()
            })
        });
        let (lost, totals) = sums.split_at(empty.len());
        totals.iter().zip(lost).map(|(total, lost)| self.binary(Binary::Add, total, lost)).collect()
    }

    /// What rounding loses of `total + addend`, and the sum.
    pub fn add_exactly(&mut self, total: &Wide, addend: &Wide) -> (Wide, Wide) {
        let sum = self.binary(Binary::Add, total, addend);
        let lost = self.zip([&sum, total, addend], |code, [sum, total, addend]| {
            let added = code.sub(sum, total);
            let (lost, dtype) = (code.sub(addend, added), code.dtype(sum));
            // Past an infinity nothing is lost, and the difference is not a number.
            let (size, limit) =
                (code.pure(Pure::Unary(Unary::Abs, lost)), code.constant(Scalar::highest(dtype)));
            let (is_finite, zero) =
                (code.compare(Compare::Lt, size, limit), code.constant(Scalar::from_int(dtype, 0)));
            code.select(is_finite, lost, zero)
        });
        (lost, sum)
    }
}

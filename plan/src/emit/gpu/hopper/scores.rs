//! Runs a kernel's own code from the products of queries and keys to the scores, on a tile in registers.

use std::f64::consts::LOG2_E;

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Inst, Op, Value};

use super::outlet::{of_row, row_of};
use crate::emit::Emitter;
use crate::emit::wide::Wide;
use crate::loops::{Binary, Compare, DType, Pure, Scalar, Type, Unary, Var};
use crate::schedule::gpu::attention::Attention;
use crate::schedule::gpu::product::around;
use crate::schedule::gpu::scaling::{Number, Scaling, Sequel};

/// A scale takes a shortcut only if it is no further from one than this factor.
const FARTHEST_SCALE: f64 = 1e4;

/// What those instructions get without computing it as they say.
#[derive(Default)]
pub struct Scores {
    /// The product, and the elements of each plane.
    held: FxHashMap<Value, Wide>,
    /// A scaling that multiplies in place of dividing, or if `true` does nothing yet.
    shortcut: Option<(Scaling, bool)>,
}

/// What the host has found out about a [`Scaling`].
#[derive(Clone, Copy)]
pub struct Scale {
    pub scaling: Option<Scaling>,
    /// Whether the streamed form may run.
    pub is_sound: Var,
    /// Whether the scores are left unscaled. It must be a constant by the time that they are built.
    pub waits: Var,
    /// What the difference of two of them is multiplied by, for the power of two between their weights.
    pub steepness: Var,
}

/// Where a thread's scores lie. Its rows, first key and last real key are `u32`s, which compare faster.
pub struct ScoreTile {
    pub rows: [Var; 2],
    pub first_key: Var,
    /// The last key of all, if the tile may reach past it.
    pub last_key: Option<Var>,
}

impl Emitter<'_> {
    pub(super) fn scale_of(&mut self, attention: &Attention) -> Scale {
        let [yes, no] = [true, false].map(|truth| self.code.constant(truth.into()));
        let plain =
            Scale { scaling: None, is_sound: yes, waits: no, steepness: self.single(LOG2_E) };
        let Some(scaling) = attention.scaling else { return plain };
        let number = match scaling.number {
            Number::Constant(constant) => self.code.constant(constant),
            Number::Outside(value) if !self.gpu.cells.contains_key(&value) => {
                self.scalar(value).only()
            }
            Number::Outside(_) => return plain,
        };
        let scale =
            scaling.conversions().fold(number, |number, dtype| self.code.cast(number, dtype));
        let [one, least, most] =
            [1.0, 1.0 / FARTHEST_SCALE, FARTHEST_SCALE].map(|number| self.single(number));
        let code = &mut self.code;
        let factor = if scaling.divides { code.div(one, scale) } else { scale };
        let mut lies_in = |value: Var, [low, high]: [Var; 2]| {
            let (above, below) =
                (code.compare(Compare::Ge, value, low), code.compare(Compare::Le, value, high));
            code.and(above, below)
        };
        let (is_moderate, shrinks) =
            (lies_in(factor, [least, most]), lies_in(factor, [least, one]));
        let waits = match scaling.sequel {
            Sequel::Masks => yes,
            Sequel::Rounding => {
                let bits = code.pure(Pure::Bitcast(Type::scalar(DType::U32), scale));
                let bits = code.cast(bits, DType::I64);
                let fraction = code.and(bits, (1 << (f32::MANTISSA_DIGITS - 1)) - 1);
                let is_power = code.compare(Compare::Eq, fraction, 0);
                code.and(is_power, shrinks)
            }
            Sequel::Anything => no,
        };
        // The reciprocal of the smallest divisors is infinite.
        let (size, infinity) = (
            code.pure(Pure::Unary(Unary::Abs, factor)),
            code.constant(Scalar::highest(DType::F32)),
        );
        let is_sound = match scaling.sequel {
            Sequel::Masks => is_moderate,
            _ if scaling.divides => code.compare(Compare::Lt, size, infinity),
            _ => yes,
        };
        let steeper = code.mul(factor, plain.steepness);
        Scale {
            scaling: Some(scaling),
            is_sound,
            waits,
            steepness: code.select(waits, steeper, plain.steepness),
        }
    }

    /// The result of `inst`, if it is among what a tile of scores gets in a way of its own.
    pub fn known_in_scores(&mut self, inst: &Inst) -> Option<Wide> {
        let scores = &self.gpu.scores;
        match inst.op {
            Op::Read { tensor, .. } => scores.held.get(&tensor).cloned(),
            Op::Reduce { .. } => scores.held.get(&inst.results[0]).cloned(),
            _ => {
                let (scaling, waits) =
                    scores.shortcut.filter(|(scaling, _)| inst.results == [scaling.result])?;
                if waits || !scaling.divides {
                    return waits.then(|| self.scalar(scaling.product));
                }
                let one = self.single(1.0).into();
                let reciprocal = self.binary(Binary::Div, &one, &self.scalar(scaling.scale));
                Some(self.binary(Binary::Mul, &self.scalar(scaling.product), &reciprocal))
            }
        }
    }

    /// The scores that come from a thread's `dots`, laid out alike. Any past the last key is minus infinity.
    pub(super) fn scores_of(
        &mut self,
        attention: &Attention,
        scale: Scale,
        tile: &ScoreTile,
        dots: &[Var],
    ) -> Vec<Var> {
        let count = dots.len() / 2;
        let key = |own: usize| {
            let skipped =
                self.code.constant(Scalar::from_int(DType::U32, (own / 2 * 8 + own % 2) as i128));
            self.code.add(tile.first_key, skipped)
        };
        let keys: Vec<Var> = (0..count).map(key).collect();
        let real = |&key: &Var| {
            let key = tile.last_key.map_or(key, |last| self.code.min(key, last));
            self.code.cast(key, DType::I64)
        };
        let real_keys = keys.iter().map(real).collect();
        let rows = tile.rows.map(|row| self.code.cast(row, DType::I64)).to_vec();
        let [query, key] = [0, 1].map(|own| attention.factors[own].slots[0].counter);
        let dots = Wide { axes: 3, parts: [of_row(dots, 0), of_row(dots, 1)].concat() };
        let waits = self.code.as_int(scale.waits).expect("the host has chosen") != 0;
        self.gpu.scores.shortcut = scale.scaling.map(|scaling| (scaling, waits));
        let scores = self.with_copies(query, rows, 1, |emitter| {
            emitter.with_copies(key, real_keys, 1, |emitter| {
                let scores = emitter.score_tile(attention, dots);
                emitter.expand(&scores, 3).parts
            })
        });
        self.gpu.scores = Scores::default();
        let lowest = self.single(f64::NEG_INFINITY);
        let score = |sum: usize| {
            let column = sum / 4 * 2 + sum % 2;
            let score = scores[row_of(sum) * count + column];
            let Some(last) = tile.last_key else { return score };
            let is_real = self.code.compare(Compare::Le, keys[column], last);
            self.code.select(is_real, score, lowest)
        };
        (0..2 * count).map(score).collect()
    }

    /// The scores at the points that are bound.
    fn score_tile(&mut self, attention: &Attention, dots: Wide) -> Wide {
        let point =
            self.scalars_of(&attention.planes[0].op.nest().expect("it is a build").region.params);
        self.gpu.scores.held.insert(attention.dot, dots);
        for plane in &attention.planes {
            let region = &plane.op.nest().expect("it is a build").region;
            self.bind(&region.params, point.clone());
            self.plain_insts(&region.body);
            self.gpu.scores.held.insert(plane.results[0], self.scalar(region.results[0]));
        }
        let ((summary, greatest), (key, row)) =
            (attention.peak, point.split_last().expect("it has axes"));
        let zeros = std::iter::repeat_n(Wide::from(self.code.int(0)), summary.extents.len());
        self.bind(&summary.region.params, row.iter().cloned().chain(zeros).collect());
        self.plain_insts(around(summary, greatest).0);
        let terms = &greatest.op.nest().expect("it is a reduction").region;
        self.bind(&terms.params, vec![key.clone()]);
        self.plain_insts(&terms.body);
        self.scalar(terms.results[0])
    }
}

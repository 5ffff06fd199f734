//! The remainder of floats, in lanes.

use super::Emitter;
use super::wide::Wide;
use crate::loops::{Binary, Compare, DType, Pure, Scalar, Unary};

impl Emitter<'_> {
    /// `a % b`. While the quotient is a whole number that a float can hold, it is at most one too large,
    /// and a fused multiply-add takes that many divisors away exactly.
    pub fn float_remainder(&mut self, a: &Wide, b: &Wide) -> Wide {
        let dtype = self.code.dtype(a.parts[0]);
        let digits = if dtype == DType::F32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
        let [zero, largest, infinity] = [0.0, 2_f64.powi(digits as i32 - 1), f64::INFINITY]
            .map(|value| self.code.constant(Scalar::from_float(dtype, value)));
        let [size, divisor] =
            [a, b].map(|x| self.zip([x], |code, [x]| code.pure(Pure::Unary(Unary::Abs, x))));
        let quotient = self.binary(Binary::Div, &size, &divisor);
        let is_unusual = self.zip([&quotient, &divisor], |code, [quotient, divisor]| {
            let is_small = code.compare(Compare::Lt, quotient, largest);
            let is_finite = code.compare(Compare::Lt, divisor, infinity);
            let is_usual = code.and(is_small, is_finite);
            code.not(is_usual)
        });
        let is_unusual = self.where_active(&is_unusual);
        let any = self.any(&is_unusual);
        let remainder = |emitter: &mut Self, is_unusual| match is_unusual {
            true => emitter.binary(Binary::Rem, a, b),
            false => emitter.zip([a, &size, &divisor, &quotient], |code, operands| {
                let [a, size, divisor, quotient] = code.spread(operands);
                let count = code.pure(Pure::Unary(Unary::Trunc, quotient));
                let count = code.pure(Pure::Unary(Unary::Neg, count));
                let left = code.pure(Pure::Fma(count, divisor, size));
                let (is_short, restored) =
                    (code.compare(Compare::Lt, left, zero), code.add(left, divisor));
                let left = code.select(is_short, restored, left);
                code.binary(Binary::CopySign, left, a)
            }),
        };
        self.either(any, |emitter, is_unusual| vec![remainder(emitter, is_unusual)]).remove(0)
    }
}

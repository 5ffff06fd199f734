//! Whether another schedule's results are those of the usual one.

use tensor_kernel_kir::interpret::Tensor;
use tensor_kernel_kir::{DType, Kernel, Op};

/// How many roundings of a tensor's largest element two groupings of a sum may differ by. The
/// language allows each of them this many, of the sum of the terms' sizes, so it errs towards refusing.
const ROUNDINGS: f64 = 512.0;

/// Whether the language lets the schedule decide how floats round.
pub fn may_regroup(kernel: &Kernel) -> bool {
    kernel.body.any(&mut |op| match op {
        Op::Loop(repeat) => repeat.parallel,
        _ => matches!(op, Op::Reduce { .. } | Op::Scan { .. }),
    })
}

/// Bit for bit, but for NaN's payloads and for what regrouping explains, if `may_regroup`.
pub fn agree(expected: &[Tensor], actual: &[Tensor], may_regroup: bool) -> bool {
    expected.iter().zip(actual).all(|(expected, actual)| {
        expected == actual
            || (expected.shape() == actual.shape()
                && expected.dtype().is_float()
                && floats_agree(expected, actual, may_regroup))
    })
}

fn floats_agree(expected: &Tensor, actual: &Tensor, may_regroup: bool) -> bool {
    let sizes = expected.scalars().map(|element| element.to_float().abs());
    let largest = sizes.filter(|size| size.is_finite()).fold(0.0, f64::max);
    let relative = match expected.dtype() {
        // These accumulate in `f32`, so only their last rounding differs.
        DType::F16 => 2f64.powi(-10),
        DType::BF16 => 2f64.powi(-7),
        DType::F32 => ROUNDINGS * f64::from(f32::EPSILON),
        _ => ROUNDINGS * f64::EPSILON,
    };
    expected.scalars().zip(actual.scalars()).all(|(expected, actual)| {
        let (a, b) = (expected.to_float(), actual.to_float());
        expected.bits() == actual.bits()
            || (a.is_nan() && b.is_nan())
            || (may_regroup && (a - b).abs() <= relative * largest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_regrouping_excuses_a_difference() {
        let floats = |values: [f32; 2]| [Tensor::from_values(&[2], values)];
        for (expected, actual, when_exact, when_regrouped) in [
            ([1.0, f32::NAN], [1.0, -f32::NAN], true, true),
            ([1.0, 0.0], [1.0, -0.0], false, true),
            ([1.0, 0.5], [1.0, 0.500_001], false, true),
            ([1.0, 0.5], [1.0, 0.501], false, false),
            ([1.0, 0.5], [1.0, f32::NAN], false, false),
            ([f32::INFINITY, 0.5], [f32::INFINITY, 9.0], false, false),
        ] {
            let verdicts = [false, true].map(|may| agree(&floats(expected), &floats(actual), may));
            assert_eq!(verdicts, [when_exact, when_regrouped], "{expected:?} and {actual:?}");
        }
        let integers = |last: i64| [Tensor::from_values(&[2], [1 << 60, last])];
        assert!(!agree(&integers(1), &integers(2), true));
    }
}

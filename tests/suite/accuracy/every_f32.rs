//! The one-argument functions on all 2^32 inputs.
//!
//! Calling libm that often would take an hour. So each block of neighbouring inputs is first
//! compared with a cheap estimate of it, and libm judges only the blocks that may hold a new worst.

use tensor_kernel_jit::{Argument, View};

use super::{ACTIVATIONS, BOUND, UNARY, Unary, subject, ulps};

const BLOCK: usize = 1024;

/// How far off an estimate may be, as a fraction: under 0.002 ULP.
const SLACK: f64 = 1e-10;

/// Estimates the reference on blocks, whose inputs are evenly spaced.
struct Estimator {
    function: Unary,
    spacing: f64,
    /// The sine and the cosine of each multiple of the spacing.
    turns: (Vec<f64>, Vec<f64>),
    values: [f64; BLOCK],
}

impl Estimator {
    fn estimate(&mut self, x: &[f32; BLOCK]) -> bool {
        let is_circular = matches!(self.function.0, "sin" | "cos" | "tan");
        match is_circular && x[0].is_finite() && x[0].abs() > 1.0 {
            true => self.add_angles(x),
            false => self.interpolate(x),
        }
    }

    /// A parabola through three points, if a fourth confirms it.
    fn interpolate(&mut self, x: &[f32; BLOCK]) -> bool {
        let (middle, probe) = (BLOCK / 2, BLOCK / 5);
        let nodes = [0, middle, BLOCK - 1, probe].map(|k| self.function.1(x[k].into()));
        let [first, centre, last, exact] = nodes;
        if nodes.iter().all(|y| y.to_bits() == first.to_bits() || (y.is_nan() && first.is_nan())) {
            self.values.fill(first);
            return true;
        }
        let (middle, end) = (middle as f64, (BLOCK - 1) as f64);
        let slope = (centre - first) / middle;
        let bend = ((last - centre) / (end - middle) - slope) / end;
        for (value, k) in self.values.iter_mut().zip(0..BLOCK as i32) {
            *value = first + f64::from(k) * (slope + (f64::from(k) - middle) * bend);
        }
        let error = (self.values[probe] - exact).abs();
        // Near a zero, a small error is not small in proportion.
        error <= SLACK * first.abs().min(last.abs()) && first.signum() == last.signum()
    }

    /// The addition formulas, unless a sine or cosine is so small that they lose its digits.
    fn add_angles(&mut self, x: &[f32; BLOCK]) -> bool {
        let spacing = f64::from(x[1] - x[0]);
        if spacing != self.spacing {
            self.spacing = spacing;
            self.turns = (0..BLOCK).map(|k| (k as f64 * spacing).sin_cos()).unzip();
        }
        let (sine, cosine) = f64::from(x[0]).sin_cos();
        let (is_sine, is_cosine) = (self.function.0 == "sin", self.function.0 == "cos");
        let mut accurate = true;
        for ((value, s), c) in self.values.iter_mut().zip(&self.turns.0).zip(&self.turns.1) {
            let (s, c) = (sine * c + cosine * s, cosine * c - sine * s);
            accurate &= (s * c).abs() > 2.0 * f64::EPSILON / SLACK;
            *value = if is_sine {
                s
            } else if is_cosine {
                c
            } else {
                s / c
            };
        }
        accurate
    }
}

/// The largest error, and its input.
fn measure(function: Unary) -> (f64, f32) {
    const BATCH: usize = 8 * BLOCK;
    let subject = subject::<f32>(function.0, &["x"], false);
    let jit = &subject.variants().last().unwrap().jit;
    let mut estimator =
        Estimator { function, spacing: 0.0, turns: Default::default(), values: [0.0; BLOCK] };
    let (mut inputs, mut outputs, mut worst) = ([0.0_f32; BATCH], [0.0_f32; BATCH], (0.0, 0.0));
    for first in (0..=u32::MAX).step_by(BATCH) {
        for (k, x) in inputs.iter_mut().enumerate() {
            *x = f32::from_bits(first | k as u32);
        }
        let [input, output] = [&mut inputs, &mut outputs].map(|data| View {
            data: data.as_mut_ptr().cast(),
            shape: &[BATCH],
            strides: &[1],
        });
        // SAFETY: the kernel takes and gives a vector of `f32`, and these are two separate ones.
        unsafe { jit.call_into(&[Argument::View(input)], &[output], &()) }.unwrap();
        for (x, got) in inputs.as_chunks().0.iter().zip(outputs.chunks(BLOCK)) {
            let is_within = |all, (&got, &estimate)| all & (ulps::<f32>(got, estimate) <= worst.0);
            if estimator.estimate(x) && got.iter().zip(&estimator.values).fold(true, is_within) {
                continue;
            }
            for (&x, &got) in x.iter().zip(got) {
                let error = ulps(got, function.1(x.into()));
                if error > worst.0 {
                    worst = (error, x);
                }
            }
        }
    }
    worst
}

#[test]
#[ignore = "takes minutes, even in a release build"]
fn is_within_the_bound() {
    let errors = UNARY.into_iter().chain(ACTIVATIONS).map(|function| {
        let (error, at) = measure(function);
        println!("{}: {error:.3} ULP at {at:e}", function.0);
        error
    });
    assert!(errors.fold(0.0, f64::max) <= BOUND);
}

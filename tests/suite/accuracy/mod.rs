//! The error of each math function, in units in the last place (ULP), against libm in `f64`.
//!
//! libm is as good as exact for `f32`. For `f64` it is itself off by an ULP or so, and
//! scripts/measure_math.py gives the finer figures.

mod every_f32;

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, SQRT_2};

use tensor_kernel_kir::interpret::{Number, Tensor};

use crate::harness::Subject;

const BOUND: f64 = 4.0;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `x * gate`, which tends to -0 at negative infinity.
fn gated(x: f64, gate: f64) -> f64 {
    x.clamp(f64::MIN, f64::INFINITY) * gate
}

type Unary = (&'static str, fn(f64) -> f64);
type Binary = (&'static str, fn(f64, f64) -> f64);

const UNARY: [Unary; 20] = [
    ("exp", f64::exp),
    ("exp2", f64::exp2),
    ("expm1", f64::exp_m1),
    ("log", f64::ln),
    ("log2", f64::log2),
    ("log10", f64::log10),
    ("log1p", f64::ln_1p),
    ("rsqrt", |x| x.sqrt().recip()),
    ("cbrt", libm::cbrt),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
    ("asin", f64::asin),
    ("acos", f64::acos),
    ("atan", f64::atan),
    ("sinh", f64::sinh),
    ("cosh", f64::cosh),
    ("tanh", f64::tanh),
    ("erf", libm::erf),
    ("erfc", libm::erfc),
];

/// These formulas lose digits in `f64`, so they judge `f32` only.
const ACTIVATIONS: [Unary; 5] = [
    ("sigmoid", sigmoid),
    ("silu", |x| gated(x, sigmoid(x))),
    ("softplus", |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
    ("gelu", |x| gated(x, libm::erfc(-x / SQRT_2) / 2.0)),
    ("gelu_tanh", |x| gated(x, sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)))),
];

const BINARY: [Binary; 3] = [("pow", f64::powf), ("atan2", f64::atan2), ("hypot", f64::hypot)];

trait Float: Number + Into<f64> {
    const EPSILON: f64;
    const SMALLEST_NORMAL: f64;
    const LARGEST: f64;
    fn narrow(value: f64) -> Self;
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Float for $float {
            const EPSILON: f64 = <$float>::EPSILON as f64;
            const SMALLEST_NORMAL: f64 = <$float>::MIN_POSITIVE as f64;
            const LARGEST: f64 = <$float>::MAX as f64;
            fn narrow(value: f64) -> Self {
                value as $float
            }
        }
    )*};
}
floats!(f32, f64);

/// A wrong sign, even of zero, and a wrong NaN or infinity count as an infinite error.
#[inline]
fn ulps<F: Float>(got: F, exact: f64) -> f64 {
    let (got, rounded): (f64, f64) = (got.into(), F::narrow(exact).into());
    let binade = f64::from_bits(exact.to_bits() & f64::INFINITY.to_bits());
    let error = (got - exact).abs() / binade.max(F::SMALLEST_NORMAL) / F::EPSILON;
    // No short circuits, so that a loop over this is vectorised.
    let same_sign = got.is_sign_negative() == exact.is_sign_negative();
    let same_special = (got.is_infinite() & (got == rounded)) | (got.is_nan() & rounded.is_nan());
    match got.is_finite() & rounded.is_finite() & same_sign {
        true => error,
        false if same_special => 0.0,
        false => f64::INFINITY,
    }
}

fn subject<F: Float>(name: &str, params: &[&str], interpret: bool) -> Subject {
    let element = F::DTYPE;
    let typed: Vec<_> = params.iter().map(|p| format!("{p}: {element}[N]")).collect();
    let (typed, params) = (typed.join(", "), params.join(", "));
    let source = format!("pub fn main({typed}) -> {element}[N] {{ {name}({params}) }}");
    Subject::from_text(&source, interpret)
}

fn vector<F: Float>(values: &[F]) -> Tensor {
    Tensor::from_values(&[values.len()], values.iter().copied())
}

fn edges<F: Float>() -> impl Iterator<Item = f64> + Clone {
    let (tiny, normal) = (F::SMALLEST_NORMAL * F::EPSILON, F::SMALLEST_NORMAL);
    let plain = [0.0, 0.5, 1.0, 2.0, 3.0, FRAC_PI_2, 1.0 + F::EPSILON, f64::INFINITY, f64::NAN];
    let extreme = [tiny, normal - tiny, normal, F::LARGEST, F::LARGEST.ln() + 0.5];
    plain.into_iter().chain(extreme).flat_map(|v| [v, -v])
}

/// Numbers near 0, up to where exponentials underflow, and of any magnitude, in turn.
fn samples<F: Float>(count: usize, seed: u64) -> impl Iterator<Item = f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let underflow = -(F::SMALLEST_NORMAL * F::EPSILON).ln();
    (0..count).map(move |i| {
        let reach = match i % 4 {
            0 => 1.0,
            1 => 2.0 * underflow.sqrt(),
            2 => underflow,
            _ => (underflow * (random.f64() * 2.0 - 1.0)).exp(),
        };
        reach * (random.f64() * 2.0 - 1.0)
    })
}

/// The largest error and its position.
fn worst<F: Float>(got: &Tensor, exact: impl Iterator<Item = f64>) -> (f64, usize) {
    let errors = got.values::<F>().zip(exact).map(|(got, exact)| ulps(got, exact));
    errors.zip(0..).fold((0.0, 0), |a, b| if b.0 > a.0 { b } else { a })
}

fn check_unary<F: Float>(functions: &[Unary]) {
    let x: Vec<_> = edges::<F>().chain(samples::<F>(3000, 1)).map(F::narrow).collect();
    for (name, reference) in functions {
        let got = subject::<F>(name, &["x"], true).agreed(&[vector(&x)]);
        let (error, at) = worst::<F>(&got[0], x.iter().map(|&x| reference(x.into())));
        assert!(error <= BOUND, "{name}({:e}) is off by {error} ULP", x[at].into());
    }
}

/// Every pair of edges, unrelated numbers, and pairs whose power is in range.
fn pairs<F: Float>(count: usize, seed: u64) -> (Vec<F>, Vec<F>) {
    let corners = edges::<F>().flat_map(|x| edges::<F>().map(move |y| (x, y)));
    let drawn =
        || samples::<F>(count, seed).zip(samples::<F>(count, !seed).skip(seed as usize % 4));
    let powers = drawn().map(|(x, y)| (x.abs(), y / x.abs().ln()));
    let whole = drawn().map(|(x, y)| (x, y.round()));
    let all = corners.chain(drawn()).chain(powers).chain(whole);
    all.map(|(x, y)| (F::narrow(x), F::narrow(y))).unzip()
}

fn worst_pair<F: Float>(got: &Tensor, x: &[F], y: &[F], (name, reference): Binary) -> f64 {
    let exact = x.iter().zip(y).map(|(&x, &y)| reference(x.into(), y.into()));
    let (error, at) = worst::<F>(got, exact);
    let (x, y): (f64, f64) = (x[at].into(), y[at].into());
    assert!(error <= BOUND, "{name}({x:e}, {y:e}) is off by {error} ULP");
    error
}

fn check_binary<F: Float>() {
    let (x, y) = pairs::<F>(1000, 2);
    for function in BINARY {
        let got = subject::<F>(function.0, &["x", "y"], true).agreed(&[vector(&x), vector(&y)]);
        worst_pair(&got[0], &x, &y, function);
    }
}

#[test]
fn sampled_f32() {
    check_unary::<f32>(&UNARY);
    check_unary::<f32>(&ACTIVATIONS);
    check_binary::<f32>();
}

/// Dividends lie just either side of a multiple of the divisor, where the quotient rounds wrongly.
fn check_remainders<F: Float>() {
    let mut random = fastrand::Rng::with_seed(4);
    let near_multiples = samples::<F>(4000, 5).map(|y| {
        let (y, count) = (F::narrow(y).into(), (-F::EPSILON.log2() * random.f64()).exp2().floor());
        (F::narrow(y * count * (1.0 + F::EPSILON * f64::from(random.i8(-1..=1)))), F::narrow(y))
    });
    let mut all = pairs::<F>(100, 6);
    all.extend(near_multiples);
    let (x, y) = all;
    let element = F::DTYPE;
    let source =
        format!("pub fn main(x: {element}[N], y: {element}[N]) -> {element}[N] {{ x % y }}");
    let got = Subject::from_text(&source, true).agreed(&[vector(&x), vector(&y)]);
    assert_eq!(worst_pair(&got[0], &x, &y, ("%", |x, y| x % y)), 0.0);
}

#[test]
fn remainders_are_exact() {
    check_remainders::<f32>();
    check_remainders::<f64>();
}

#[test]
fn small_literal_powers() {
    let x: Vec<_> = edges::<f32>().chain(samples::<f32>(3000, 3)).map(f32::narrow).collect();
    for y in [2.4, -2.49, 0.4167] {
        let source = format!("pub fn main(x: f32[N]) -> f32[N] {{ x ** {y} }}");
        let got = Subject::from_text(&source, true).agreed(&[vector(&x)]);
        worst_pair(&got[0], &x, &vec![y; x.len()], BINARY[0]);
    }
}

#[test]
fn sampled_f64() {
    check_unary::<f64>(&UNARY);
    check_binary::<f64>();
}

#[test]
fn activations_of_f64() {
    // From mpmath at 200 bits.
    let x = [-700.5, -37.25, -20.5, -6.0, -0.375, 1.5];
    let exact: [[f64; 6]; 5] = [
        [
            5.980196118639791e-305,
            6.64554417291507e-17,
            1.2501528648238605e-09,
            0.0024726231566347743,
            0.4073334000459302,
            0.8175744761936437,
        ],
        [
            -4.189127381107174e-302,
            -2.4754652044108637e-15,
            -2.5628133728889138e-08,
            -0.014835738939808645,
            -0.15275002501722384,
            1.2263617142904655,
        ],
        [
            5.980196118639791e-305,
            6.64554417291507e-17,
            1.2501528656053015e-09,
            0.0024756851377304495,
            0.52312326413984,
            1.7014132779827524,
        ],
        [
            -0.0,
            -1.9734635705229075e-302,
            -2.206758018052147e-92,
            -5.9195258702261885e-09,
            -0.13268633749772857,
            1.399789198096713,
        ],
        [
            -0.0,
            -0.0,
            -1.3502940601643467e-280,
            -8.439646700762297e-11,
            -0.1326922331084884,
            1.3995715769802328,
        ],
    ];
    for ((name, _), exact) in ACTIVATIONS.into_iter().zip(exact) {
        let got = subject::<f64>(name, &["x"], true).agreed(&[vector(&x)]);
        let (error, at) = worst::<f64>(&got[0], exact.into_iter());
        assert!(error <= BOUND, "{name}({}) is off by {error} ULP", x[at]);
    }
}

#[test]
#[ignore = "takes about a minute in a release build"]
fn dense_pairs_of_f32() {
    for function in BINARY {
        let subject = subject::<f32>(function.0, &["x", "y"], false);
        let errors = (0..1000).map(|seed| {
            let (x, y) = pairs::<f32>(33_334, seed);
            worst_pair(&subject.run_once(&[vector(&x), vector(&y)])[0], &x, &y, function)
        });
        println!("{}: {:.3} ULP", function.0, errors.fold(0.0, f64::max));
    }
}

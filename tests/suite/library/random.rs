//! Statistical tests with fixed seeds, each allowing five standard deviations.

use tensor_kernel_kir::interpret::Tensor;

use crate::harness::Subject;

const COUNT: usize = 1 << 16;
const GENERATORS: [(&str, &str); 4] =
    [("rand", "f32"), ("rand", "f64"), ("randn", "f32"), ("randn", "f64")];

/// Draws from a generator, mapped to be uniform in 0..1. Every back end must give the same bits.
fn generator(function: &'static str, element: &str) -> impl Fn(u64, u64) -> Vec<f64> {
    let source = format!(
        "pub fn main(seed: u64, stream: u64) -> f64[_] {{
            let drawn: {element}[{COUNT}] = {function}([{COUNT}], seed, stream = stream);
            drawn as f64
        }}"
    );
    let subject = Subject::from_text(&source, false);
    move |seed, stream| {
        let drawn = subject.agreed(&[seed, stream].map(|n| Tensor::from_values(&[], [n])));
        let flatten = |v: f64| match function {
            "randn" => libm::erfc(-v / 2.0_f64.sqrt()) / 2.0,
            _ => v,
        };
        drawn[0].values().map(flatten).collect()
    }
}

/// The chi-squared test of pairs on a grid of 32 by 32 cells.
fn assert_independent_and_uniform(first: &[f64], second: &[f64], context: &str) {
    let mut cells = [0.0_f64; 1024];
    for (a, b) in first.iter().zip(second) {
        assert!((0.0..1.0).contains(a) && (0.0..1.0).contains(b), "{context}: {a}, {b}");
        cells[(a * 32.0) as usize * 32 + (b * 32.0) as usize] += 1.0;
    }
    let expected = cells.iter().sum::<f64>() / 1024.0;
    let statistic: f64 = cells.iter().map(|n| (n - expected).powi(2) / expected).sum();
    let deviations = (statistic - 1023.0) / 2046.0_f64.sqrt();
    assert!(deviations.abs() < 5.0, "{context}: {deviations} deviations");
}

#[test]
fn positions_seeds_and_streams_are_independent() {
    for (function, element) in GENERATORS {
        let draw = generator(function, element);
        let base = draw(0, 0);
        for lag in [1, 2, 16, 1024] {
            let context = format!("{function} {element}, lag {lag}");
            assert_independent_and_uniform(&base, &base[lag..], &context);
        }
        for (seed, stream) in [(1, 0), (0, 1), (1, 1), (1 << 32, 0), (0, 1 << 63)] {
            let context = format!("{function} {element}, seed {seed}, stream {stream}");
            assert_independent_and_uniform(&base, &draw(seed, stream), &context);
        }
    }
}

#[test]
fn a_value_depends_on_its_position_not_on_the_shape() {
    for (function, element) in GENERATORS {
        let source = format!(
            "pub fn main(seed: u64) -> ({element}[_], {element}[_]) {{
                (flatten({function}([7, 19], seed)), {function}([500], seed)[..133])
            }}"
        );
        let drawn = Subject::from_text(&source, true).agreed(&[Tensor::from_values(&[], [5_u64])]);
        assert_eq!(drawn[0], drawn[1]);
    }
}

//! Runs four kernels, checks each against plain ndarray, and prints both times.
//!
//!     scripts/with-mlir cargo run --release --example quickstart

use std::hint::black_box;
use std::time::{Duration, Instant};

use tensor_kernel::ndarray::{Array, Array1, Array2, Axis, Dimension, ShapeBuilder, s};
use tensor_kernel::tensor_kernel;

tensor_kernel! {
    /// Turns each row of scores into probabilities.
    fn probabilities(x: f32[B, N]) -> f32[B, N] {
        let e = exp(x - max(x, axis = 1, keepdims = true));
        e / sum(e, axis = 1, keepdims = true)
    }

    /// One layer of a neural network.
    fn dense(x: f32[B, K], w: f32[K, N], b: f32[N]) -> f32[B, N] {
        relu(x @ w + b)
    }

    /// The centre that is nearest to each point. The distances are never stored.
    fn nearest(points: f32[N, D], centres: f32[K, D]) -> i64[N] {
        let d[n, k] = sum[j]((points[n, j] - centres[k, j]) ** 2);
        argmin(d, axis = 1)
    }

    /// Lets heat spread over a plate whose edges keep their temperature.
    fn heat(u: &mut f64[H, W], steps: usize) {
        for _ in 0..steps {
            u[1..-1, 1..-1] = 0.25 * (u[2.., 1..-1] + u[..-2, 1..-1] + u[1..-1, 2..] + u[1..-1, ..-2]);
        }
    }
}

fn plain_probabilities(x: &Array2<f32>) -> Array2<f32> {
    let max = x.fold_axis(Axis(1), f32::NEG_INFINITY, |a, &b| a.max(b));
    let e = (x - max.insert_axis(Axis(1))).mapv_into(f32::exp);
    let sum = e.sum_axis(Axis(1));
    e / sum.insert_axis(Axis(1))
}

fn plain_nearest(points: &Array2<f32>, centres: &Array2<f32>) -> Array1<i64> {
    points.map_axis(Axis(1), |point| {
        let distances = (centres - &point).mapv_into(|x| x * x).sum_axis(Axis(1));
        let nearest = (0..).zip(distances).min_by(|a, b| a.1.total_cmp(&b.1));
        nearest.map_or(0, |(number, _)| number)
    })
}

fn plain_heat(u: &mut Array2<f64>, steps: usize) {
    let (h, w) = u.dim();
    for _ in 0..steps {
        let vertical = &u.slice(s![2.., 1..w - 1]) + &u.slice(s![..h - 2, 1..w - 1]);
        let sum = vertical + u.slice(s![1..h - 1, 2..]) + u.slice(s![1..h - 1, ..w - 2]);
        u.slice_mut(s![1..h - 1, 1..w - 1]).assign(&(0.25 * sum));
    }
}

/// Scattered multiples of 1/64 between -1 and 1, whose products and short sums are exact.
fn numbers<D: Dimension>(shape: impl ShapeBuilder<Dim = D>, mut seed: u64) -> Array<f32, D> {
    Array::from_shape_simple_fn(shape, || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 57) as f32 / 64.0 - 1.0
    })
}

/// The result, and the best of several times.
fn time<T>(work: impl Fn() -> T) -> (T, Duration) {
    let once = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    };
    (work(), (0..RUNS).map(once).min().unwrap_or_default())
}

fn compare<T>(
    name: &str,
    kernel: impl Fn() -> T,
    plain: impl Fn() -> T,
    agree: impl Fn(&T, &T) -> bool,
) {
    let ((ours, our_time), (theirs, their_time)) = (time(kernel), time(plain));
    assert!(agree(&ours, &theirs), "{name}: the results differ");
    let speed_up = their_time.div_duration_f64(our_time);
    println!("{name:<28}{our_time:>14.2?}{their_time:>12.2?}{speed_up:>9.1}x");
}

/// Unoptimised ndarray is too slow to repeat, or to give much work.
const RUNS: usize = if cfg!(debug_assertions) { 1 } else { 10 };
const ROWS: usize = if cfg!(debug_assertions) { 50 } else { 1000 };

fn main() {
    println!("{:<28}{:>14}{:>12}{:>10}", "", "tensor-kernel", "ndarray", "speed-up");

    let x = numbers((ROWS, 1000), 1);
    let close = |a: &Array2<f32>, b: &Array2<f32>| {
        a.dim() == b.dim() && a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-5 * b)
    };
    compare("softmax of rows", || probabilities(&x), || plain_probabilities(&x), close);

    let (x, w, b) = (numbers((ROWS, 300), 2), numbers((300, 500), 3), numbers(500, 4));
    let plain_dense = || (x.dot(&w) + &b).mapv_into(|y| y.max(0.0));
    compare("dense layer", || dense(&x, &w, &b), plain_dense, PartialEq::eq);

    let (points, centres) = (numbers((10 * ROWS, 16), 5), numbers((50, 16), 6));
    let plain = || plain_nearest(&points, &centres);
    compare("nearest centre", || nearest(&points, &centres), plain, PartialEq::eq);

    let plate = numbers((ROWS / 2, 500), 7).mapv(f64::from);
    let after = |spread: fn(&mut Array2<f64>)| {
        let mut u = plate.clone();
        spread(&mut u);
        u
    };
    let (kernel, plain) = (|| after(|u| heat(u, 20)), || after(|u| plain_heat(u, 20)));
    compare("heat, 20 steps", kernel, plain, PartialEq::eq);

    println!("\nEvery result agrees with ndarray's.");
}

#[test]
fn the_kernels_agree_with_ndarray() {
    main();
}

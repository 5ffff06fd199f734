//! Times calls on a few elements against inlined plain Rust. Prints one line for each case, between
//! tabs: its name, and the seconds for `f::into`, plain Rust, `f`, and plain Rust with a new vector.

use std::hint::black_box;
use std::time::Instant;

use tensor_kernel::ndarray::{Array1, Array2};
use tensor_kernel::tensor_kernel;

tensor_kernel! {
    fn cross_3(a: f32[3], b: f32[3]) -> f32[3] { cross(a, b) }
    fn axpy_16(x: f32[16], y: f32[16]) -> f32[16] { 2.5 * x + y }
    fn axpy(x: f32[N], y: f32[N]) -> f32[N] { 2.5 * x + y }
    fn matmul_4x4(a: f32[4, 4], b: f32[4, 4]) -> f32[4, 4] { a @ b }
    fn softmax_10(x: f32[10], bias: f32[10]) -> f32[10] { softmax(x + bias) }
    fn project_100(x: f32[100], y: f32[100]) -> f32[100] { dot(x, y) * y }
}

fn seconds_per_call(call: &mut impl FnMut()) -> f64 {
    const CALLS: u32 = 100_000;
    let start = Instant::now();
    (0..CALLS).for_each(|_| call());
    start.elapsed().as_secs_f64() / f64::from(CALLS)
}

/// Runs a kernel on arrays of `$shape` and a closure on Rust arrays, checks, and prints the times.
macro_rules! compare {
    ($name:literal, $kernel:ident, $array:ident $shape:tt, $plain:expr) => {{
        let plain = $plain;
        let a = std::array::from_fn(|i| (i as f32).sin());
        let b = std::array::from_fn(|i| (i as f32).cos());
        let mut expected = plain(&a, &b);
        let [x, y, mut z] = [a, b, a]
            .map(|values| $array::from_shape_vec($shape, values.to_vec()).expect("the shape"));
        let mut ours = || {
            $kernel::into(black_box(&x), black_box(&y), black_box(&mut z)).expect("matching shapes")
        };
        let mut theirs = || *black_box(&mut expected) = plain(black_box(&a), black_box(&b));
        let mut ours_new = || drop(black_box($kernel(black_box(&x), black_box(&y))));
        let mut theirs_new = || drop(black_box(plain(black_box(&a), black_box(&b)).to_vec()));
        let mut best = [f64::INFINITY; 4];
        for _ in 0..10 {
            let times = [
                seconds_per_call(&mut ours),
                seconds_per_call(&mut theirs),
                seconds_per_call(&mut ours_new),
                seconds_per_call(&mut theirs_new),
            ];
            best = std::array::from_fn(|which| best[which].min(times[which]));
        }
        assert!(z.iter().zip(expected).all(|(z, e)| (z - e).abs() < 1e-5), "{} is wrong", $name);
        println!("{}\t{}", $name, best.map(|time| time.to_string()).join("\t"));
    }};
}

fn plain_axpy<const N: usize>(x: &[f32; N], y: &[f32; N]) -> [f32; N] {
    std::array::from_fn(|i| 2.5 * x[i] + y[i])
}

fn plain_cross(a: &[f32; 3], b: &[f32; 3]) -> [f32; 3] {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn plain_matmul(a: &[f32; 16], b: &[f32; 16]) -> [f32; 16] {
    let mut c = [0.0; 16];
    for i in 0..4 {
        for k in 0..4 {
            for j in 0..4 {
                c[4 * i + j] += a[4 * i + k] * b[4 * k + j];
            }
        }
    }
    c
}

fn plain_softmax(x: &[f32; 10], bias: &[f32; 10]) -> [f32; 10] {
    let scores: [f32; 10] = std::array::from_fn(|i| x[i] + bias[i]);
    let top = scores.into_iter().fold(f32::NEG_INFINITY, f32::max);
    let weights = scores.map(|score| (score - top).exp());
    let total: f32 = weights.iter().sum();
    weights.map(|weight| weight / total)
}

fn plain_project(x: &[f32; 100], y: &[f32; 100]) -> [f32; 100] {
    let dot: f32 = x.iter().zip(y).map(|(x, y)| x * y).sum();
    y.map(|y| dot * y)
}

fn main() {
    compare!("`cross`, `f32[3]`", cross_3, Array1 3, plain_cross);
    compare!("`softmax(x + bias)`, `f32[10]`", softmax_10, Array1 10, plain_softmax);
    compare!("`a * x + y`, `f32[16]`", axpy_16, Array1 16, plain_axpy::<16>);
    compare!("`a * x + y`, `f32[N]` of 16", axpy, Array1 16, plain_axpy::<16>);
    compare!("`a @ b`, `f32[4, 4]`", matmul_4x4, Array2(4, 4), plain_matmul);
    compare!("`a * x + y`, `f32[N]` of 100", axpy, Array1 100, plain_axpy::<100>);
    compare!("`dot(x, y) * y`, `f32[100]`", project_100, Array1 100, plain_project);
}

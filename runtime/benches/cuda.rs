//! Times kernels on the first GPU, and checks each result against the CPU's. It prints a name and
//! microseconds on each line, for `benches/gpu.py`. Arguments choose the rows whose names contain them.

use std::time::{Duration, Instant};

use tensor_kernel::cuda::{CudaArray, Device};
use tensor_kernel::half::bf16;
use tensor_kernel::ndarray::{Array, Dimension, IntoDimension};
use tensor_kernel::{Element, Error, tensor_kernel};

tensor_kernel! {
    pub fn noise(n: usize, seed: u64) -> f32[n] { randn([n], seed) }
    pub fn copy(x: f32[M, N]) -> f32[M, N] { x }
    pub fn rms(x: f32[M, N], gain: f32[N]) -> f32[M, N] { rms_norm(x, gain) }
    pub fn softmax_rows(x: f32[M, N]) -> f32[M, N] { softmax(x) }
    pub fn softmax_columns(x: f32[M, N]) -> f32[M, N] { softmax(x, axis = 0) }
    pub fn bias_gelu(x: f32[M, N], bias: f32[N]) -> f32[M, N] { gelu(x + bias) }
    pub fn cumsum_rows(x: f32[M, N]) -> f32[M, N] { cumsum(x) }

    pub fn nearest(points: f32[N, D], centres: f32[K, D]) -> i64[N] {
        let d[n, k] = sum[j]((points[n, j] - centres[k, j]) ** 2);
        argmin(d, axis = 1)
    }

    pub fn nbody(position: f32[N, 3], mass: f32[N]) -> f32[N, 3] {
        let d = position[NewAxis] - position[.., NewAxis];
        let r2 = sum(d ** 2, axis = 2) + 0.01;
        sum(d * (mass / (r2 * sqrt(r2)))[.., .., NewAxis], axis = 1)
    }

    pub fn heat(start: f32[H, W], steps: usize) -> f32[H, W] {
        let mut u = start;
        for _ in 0..steps {
            u[1..-1, 1..-1] = 0.25 * (u[2.., 1..-1] + u[..-2, 1..-1] + u[1..-1, 2..] + u[1..-1, ..-2]);
        }
        u
    }

    pub fn products(a: f32[B, M, K], b: f32[B, K, N]) -> f32[B, M, N] { a @ b }
    pub fn product<T: f32 | bf16 | f64>(a: T[M, K], b: T[K, N]) -> T[M, N] { a @ b }

    pub fn attention<T: f32 | bf16>(q: T[B, H, S, D], k: T[B, H, S, D], v: T[B, H, S, D]) -> T[B, H, S, D] {
        softmax(q @ swap_axes(k, 2, 3) / sqrt(D)) @ v
    }

    pub fn causal(q: bf16[B, H, S, D], k: bf16[B, H, S, D], v: bf16[B, H, S, D]) -> bf16[B, H, S, D] {
        let scores = q @ swap_axes(k, 2, 3) / sqrt(D);
        softmax([b, h, i, j] => if j <= i { scores[b, h, i, j] } else { -INF }) @ v
    }

    pub fn linear(x: f32[M, K], w: f32[N, K], b: f32[N]) -> f32[M, N] { x @ w.t() + b }
    pub fn convolution<T: f32 | bf16>(x: T[N, C, H, W], w: T[O, C, 3, 3]) -> T[N, O, H, W] {
        conv2d(x, w, padding = 1)
    }
    pub fn variance(x: f32[M, N]) -> f32[N] { var(x, axis = 0) }
    pub fn transposed(x: f32[M, N]) -> f32[N, M] { x.t() }
    pub fn sorted(x: f32[M, N]) -> f32[M, N] { sort(x) }

    pub fn histogram(x: f32[N]) -> i32[256] {
        let mut counts = zeros([256]);
        counts[clamp(32 * x + 128, 0, 255) as i64] += 1;
        counts
    }
}

fn random<S: IntoDimension>(shape: S, seed: u64) -> Array<f32, S::Dim> {
    let shape = shape.into_dimension();
    noise(shape.size(), seed).into_shape_with_order(shape).expect("it has that many elements")
}

/// The median time of one call, in batches that are long enough to hide the wait at their end.
fn time<T>(gpu: &Device, mut call: impl FnMut() -> Result<T, Error>) -> Result<Duration, Error> {
    let (mut batch, mut times) = (1, Vec::new());
    while times.len() < 9 {
        let start = Instant::now();
        (0..batch).try_for_each(|_| call().map(drop))?;
        gpu.synchronize()?;
        match start.elapsed() {
            time if time < Duration::from_millis(10) => batch *= 2,
            time => times.push(time / batch),
        }
    }
    times.sort();
    Ok(times[times.len() / 2])
}

/// Panics unless the norm of the difference is at most `tolerance` of the norm of `wanted`. Only a sample
/// of a long array is compared.
fn check<T: Element, D: Dimension>(
    got: &CudaArray<T, D>,
    wanted: &Array<T, D>,
    tolerance: f64,
) -> Result<(), Error> {
    let (got, number) =
        (got.download()?, |x: &T| x.to_string().parse::<f64>().expect("it is a number"));
    assert_eq!(got.shape(), wanted.shape());
    let [got, wanted] =
        [&got, wanted].map(|array| array.as_slice().expect("results are in standard layout"));
    let pairs = got
        .iter()
        .zip(wanted)
        .step_by((wanted.len() / 50_000) | 1)
        .map(|(a, b)| (number(a), number(b)));
    let (error, norm) =
        pairs.fold((0.0, 0.0), |(error, norm), (a, b)| (error + (a - b).powi(2), norm + b * b));
    assert!(error <= tolerance.powi(2) * norm, "the relative error is {}", f64::sqrt(error / norm));
    Ok(())
}

fn main() -> Result<(), Error> {
    let gpu = Device::new(0)?;
    let chosen: Vec<String> =
        std::env::args().skip(1).filter(|text| !text.starts_with("--")).collect();
    macro_rules! row {
        ($name:expr, $tolerance:expr, $kernel:ident($($array:expr),* $(; $scalar:expr)?)) => {
            let name = $name;
            if chosen.is_empty() || chosen.iter().any(|part| name.contains(part)) {
                row!(@ name, $tolerance, $kernel, [$($array),*], [$($scalar)?], []);
            }
        };
        (@ $name:ident, $tolerance:expr, $kernel:ident, [$first:expr $(, $rest:expr)*], $scalar:tt, [$($done:tt)*]) => {
            let here = $first;
            let there = gpu.upload(&here)?;
            row!(@ $name, $tolerance, $kernel, [$($rest),*], $scalar, [$($done)* (here, there)]);
        };
        (@ $name:ident, $tolerance:expr, $kernel:ident, [], [$($scalar:expr)?], [$(($here:ident, $there:ident))*]) => {
            let call = || $kernel::cuda($(&$there,)* $($scalar)?);
            check(&call()?, &$kernel($(&$here,)* $($scalar)?), $tolerance)?;
            println!("{}\t{:.1}", $name, time(&gpu, call)?.as_secs_f64() * 1e6);
        };
    }
    row!("launch 4x4", 0.0, copy(random([4, 4], 0)));
    for (m, n) in [(8192, 4096), (8191, 4099)] {
        let x = || random([m, n], 0);
        row!(format!("copy {m}x{n}"), 0.0, copy(x()));
        row!(format!("rms_norm {m}x{n}"), 1e-5, rms(x(), random(n, 1)));
        row!(format!("softmax {m}x{n}"), 1e-5, softmax_rows(x()));
        row!(format!("bias_gelu {m}x{n}"), 0.0, bias_gelu(x(), random(n, 1)));
        row!(format!("cumsum {m}x{n}"), 1e-5, cumsum_rows(x()));
        row!(format!("softmax_axis_0 {m}x{n}"), 1e-5, softmax_columns(x()));
    }
    row!("softmax 2097152x10", 1e-5, softmax_rows(random([1 << 21, 10], 0)));
    // Where two centres are almost equally near, rounding may choose either.
    row!("nearest 262144x256x16", 1e-2, nearest(random([1 << 18, 16], 0), random([256, 16], 1)));
    row!("nbody 16384", 1e-4, nbody(random([1 << 14, 3], 0), random(1 << 14, 1)));
    for n in [4096, 4001] {
        row!(format!("heat {n}x{n}x20"), 0.0, heat(random([n, n], 0); 20));
        row!(format!("product {n}x{n}x{n}"), 1e-5, product(random([n, n], 0), random([n, n], 1)));
        let narrow = |seed| random([n, n], seed).mapv(bf16::from_f32);
        row!(format!("product_bf16 {n}x{n}x{n}"), 1e-2, product(narrow(0), narrow(1)));
    }
    row!(
        "products 262144x8x8",
        1e-5,
        products(random([1 << 18, 8, 8], 0), random([1 << 18, 8, 8], 1))
    );
    for [b, h, s, d] in [[4, 16, 4096, 64], [4, 16, 4001, 64], [2, 16, 4096, 128]] {
        let heads = |seed| random([b, h, s, d], seed).mapv(bf16::from_f32);
        row!(
            format!("attention_bf16 {b}x{h}x{s}x{d}"),
            2e-2,
            attention(heads(0), heads(1), heads(2))
        );
    }
    let heads = |seed| random([4, 16, 4096, 64], seed).mapv(bf16::from_f32);
    row!("causal_bf16 4x16x4096x64", 2e-2, causal(heads(0), heads(1), heads(2)));
    let heads = |seed| random([4, 8, 1024, 64], seed);
    row!("attention 4x8x1024x64", 1e-5, attention(heads(0), heads(1), heads(2)));
    let wide = |seed| random([2048, 2048], seed).mapv(f64::from);
    row!("product_f64 2048x2048x2048", 1e-13, product(wide(0), wide(1)));
    for [m, k, n] in [[4096, 1536, 384], [4, 4096, 4096]] {
        row!(
            format!("linear {m}x{k}x{n}"),
            1e-5,
            linear(random([m, k], 0), random([n, k], 1), random(n, 2))
        );
    }
    let (image, filters) = (|| random([32, 64, 56, 56], 0), || random([64, 64, 3, 3], 1));
    row!("conv2d 32x64x56x56", 1e-5, convolution(image(), filters()));
    row!(
        "conv2d_bf16 32x64x56x56",
        1e-2,
        convolution(image().mapv(bf16::from_f32), filters().mapv(bf16::from_f32))
    );
    row!("var_axis_0 8192x4096", 1e-5, variance(random([8192, 4096], 0)));
    row!("transpose 8192x4096", 0.0, transposed(random([8192, 4096], 0)));
    row!("histogram 33554432", 0.0, histogram(random(1 << 25, 0)));
    row!("sort 4096x1024", 0.0, sorted(random([4096, 1024], 0)));
    Ok(())
}

//! Times kernels that are compiled at run time against the same kernels in the macro.

use std::hint::black_box;
use std::time::Instant;

use tensor_kernel::builder::Program;
use tensor_kernel::jit::Kernel;
use tensor_kernel::ndarray::Array2;

macro_rules! kernels {
    ($($item:tt)*) => {
        tensor_kernel::tensor_kernel! { $($item)* }
        const SOURCE: &str = stringify!($($item)*);
    };
}

kernels! {
    fn axpy(x: f32[N, N], y: f32[N, N]) -> f32[N, N] { 2.5 * x + y }
    fn attend(x: f32[N, N], y: f32[N, N]) -> f32[N, N] { softmax(x + y) }
    fn product(x: f32[N, N], y: f32[N, N]) -> f32[N, N] { x @ y }
}

/// The best seconds per call of each, over many turns of about 100 µs or one call.
fn best<const N: usize>(mut calls: [&mut dyn FnMut(); N]) -> [f64; N] {
    let time = |call: &mut dyn FnMut(), count: u32| {
        let start = Instant::now();
        (0..count).for_each(|_| call());
        start.elapsed().as_secs_f64() / f64::from(count)
    };
    let mut best = [f64::INFINITY; N];
    for _ in 0..100 {
        for (call, best) in calls.iter_mut().zip(&mut best) {
            *best = best.min(time(call, 1 + (1e-4 / *best) as u32));
        }
    }
    best
}

macro_rules! compare {
    ($kernel:ident) => {{
        let (name, start) = (stringify!($kernel), Instant::now());
        let checked = Program::new().source(SOURCE).check().unwrap();
        let kernel = Kernel::compile(&checked, name).unwrap();
        println!("{name}: checked and compiled in {:.0?}", start.elapsed());
        for n in [4, 61, 700] {
            let x = Array2::from_shape_fn((n, n), |(i, j)| ((i * n + j) as f32).sin());
            let (y, mut a, mut b) = (x.mapv(f32::cos), x.clone(), x.clone());
            let times = best([
                &mut || $kernel::into(black_box(&x), &y, &mut a).unwrap(),
                &mut || kernel.call_into((black_box(&x), &y), &mut b).unwrap(),
                &mut || drop(black_box($kernel(black_box(&x), &y))),
                &mut || drop(black_box(kernel.call::<Array2<f32>>((black_box(&x), &y)).unwrap())),
            ]);
            assert_eq!(a, b);
            let [into, call_into, new, call] = times.map(|seconds| seconds * 1e9);
            println!(
                "  {n}², ns: into {into:.0}, call_into {call_into:.0}; f {new:.0}, call {call:.0}"
            );
        }
    }};
}

fn main() {
    compare!(axpy);
    compare!(attend);
    compare!(product);
}

//! The program of `scripts/test-outside`: a strict crate that has renamed its one dependency.

#![forbid(unsafe_code)]
#![deny(warnings, missing_docs, unreachable_pub, unused_qualifications)]

use renamed::half::f16;
use renamed::ndarray::{array, Array1, Array2};

renamed::tensor_kernel! {
    use "kernels/helpers.tk";

    pub struct Layer[K, N] { w: f32[K, N], b: f32[N] }

    extern fn cube(x: f64) -> f64;

    /// Prints its result.
    pub fn boost(x: f32[N]) {
        print("total:", boosted(x));
    }

    pub fn classify(X: f32[B, K], layer: Layer[K, N]) -> f32[B, N] {
        softmax(X @ layer.w + layer.b)
    }

    /// Uses what an old processor has no instruction for.
    pub(crate) fn awkward(x: f64[N], h: f16[N]) -> f64[N] {
        [i] => fma(floor(x[i]), x[i] % 3, h[i] as f64) + cube(x[i])
    }

    fn never_called<T: i32 | i64>(x: T[N], a: T, b: T, c: T, d: T, e: T, f: T, g: T) -> T[N] {
        x + a + b + c + d + e + f + g
    }
}

fn cube(x: f64) -> f64 {
    x * x * x
}

fn main() {
    boost(&array![1.0, 2.0]);

    let (w, b) = (Array2::ones((70, 64)), Array1::zeros(64));
    let layer = Layer {
        w: w.view(),
        b: b.view(),
    };
    let uniform = Array2::from_elem((90, 64), 1.0 / 64.0);
    assert_eq!(classify(&Array2::ones((90, 70)), &layer), uniform);

    let x = Array1::from_iter((-50..50).map(|n| f64::from(n) * 0.7));
    let expected = x.mapv(|x| x.floor().mul_add(x % 3.0, 1.0) + cube(x));
    assert_eq!(awkward(&x, &Array1::from_elem(100, f16::ONE)), expected);
    println!("right");
}

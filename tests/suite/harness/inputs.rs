//! Seeded inputs.

use std::ops::Range;

use ndarray::{Array, ShapeBuilder};

/// Uniform in -1..1.
pub fn floats<S: ShapeBuilder>(shape: S, seed: u64) -> Array<f64, S::Dim> {
    let mut random = fastrand::Rng::with_seed(seed);
    Array::from_shape_simple_fn(shape, || random.f64() * 2.0 - 1.0)
}

pub fn integers<S: ShapeBuilder>(shape: S, range: Range<i64>, seed: u64) -> Array<i64, S::Dim> {
    let mut random = fastrand::Rng::with_seed(seed);
    Array::from_shape_simple_fn(shape, || random.i64(range.clone()))
}

/// Small whole numbers, whose sums and products are exact however they are grouped.
pub fn whole<S: ShapeBuilder>(shape: S, seed: u64) -> Array<f32, S::Dim> {
    integers(shape, -8..9, seed).mapv(|n| n as f32)
}

//! Each library function against plain Rust or ndarray.

mod elementwise;
mod networks;
mod ordering;
mod products;
mod random;
mod reductions;
mod shapes;

use ndarray::{Array, ArrayView1, Axis, Dimension};

/// What regrouping may cost a short `f64` computation on numbers near 1.
const ROUNDING: f64 = 1e-12;

pub fn first_maximum(lane: ArrayView1<f64>) -> i64 {
    (0..lane.len()).fold(0, |best, i| if lane[i] > lane[best] { i } else { best }) as i64
}

pub fn variance(lane: ArrayView1<f64>, ddof: f64) -> f64 {
    let centred = &lane - lane.sum() / lane.len() as f64;
    centred.dot(&centred) / (lane.len() as f64 - ddof)
}

/// `x` with each lane along `axis` replaced.
fn map_lanes<T, U: Clone + Default, D: Dimension>(
    x: &Array<T, D>,
    axis: usize,
    replace: impl Fn(ArrayView1<T>) -> ndarray::Array1<U>,
) -> Array<U, D> {
    let mut result = Array::default(x.raw_dim());
    for (mut target, lane) in result.lanes_mut(Axis(axis)).into_iter().zip(x.lanes(Axis(axis))) {
        target.assign(&replace(lane));
    }
    result
}

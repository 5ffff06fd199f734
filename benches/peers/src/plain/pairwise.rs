//! One row of pairs at a time, which is faster here than broadcasting them all.

use std::f64::consts::TAU;

use ndarray::prelude::*;

use crate::scalar::SOFTENING;

/// The position of the first smallest value.
fn argmin<'a>(values: impl IntoIterator<Item = &'a f32>) -> i64 {
    let mut best = (0, f32::INFINITY);
    for (position, &value) in (0..).zip(values) {
        if value < best.1 {
            best = (position, value);
        }
    }
    best.0
}

pub fn nearest(points: &ArrayRef2<f32>, centres: &ArrayRef2<f32>) -> Array1<i64> {
    let coordinates = centres.t().as_standard_layout().into_owned();
    points.map_axis(Axis(1), |point| {
        let d = &coordinates - &point.insert_axis(Axis(1));
        argmin(&d.mapv_into(|d| d * d).sum_axis(Axis(0)))
    })
}

pub fn nbody(position: &ArrayRef2<f32>, mass: &ArrayRef1<f32>) -> Array2<f32> {
    let coordinates = position.t().as_standard_layout().into_owned();
    let mut accelerations = Array2::zeros(position.dim());
    for (mut acceleration, body) in accelerations.outer_iter_mut().zip(position.outer_iter()) {
        let d = &coordinates - &body.insert_axis(Axis(1));
        let r2 = d.pow2().sum_axis(Axis(0)) + SOFTENING;
        acceleration.assign(&d.dot(&(mass / &*(r2.sqrt() * r2))));
    }
    accelerations
}

pub fn density(at: &ArrayRef1<f64>, samples: &ArrayRef1<f64>, width: f64) -> Array1<f64> {
    let sums = at.mapv(|x| ((samples - x) / width).mapv_into(|z| (-0.5 * z * z).exp()).sum());
    sums / (samples.len() as f64 * width * TAU.sqrt())
}

pub fn max_plus(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>) -> Array2<f32> {
    let mut c = Array2::from_elem((a.nrows(), b.ncols()), f32::NEG_INFINITY);
    for (mut best, left) in c.outer_iter_mut().zip(a.outer_iter()) {
        for (&x, right) in left.iter().zip(b.outer_iter()) {
            best.zip_mut_with(&right, |best, &y| *best = best.max(x + y));
        }
    }
    c
}

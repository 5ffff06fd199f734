use std::f64::consts::TAU;

use ndarray::prelude::*;
use rayon::prelude::*;

use super::loops::{GRAIN, LANES, fill, flat, larger, row, update};
use crate::scalar::SOFTENING;

pub fn nearest(points: &ArrayRef2<f32>, centres: &ArrayRef2<f32>) -> Array1<i64> {
    // Each lane follows one point, in enough vectors to hide the latency of the sums.
    const BLOCK: usize = 4 * LANES;
    let ((count, dimensions), points, centres) = (points.dim(), flat(points), flat(centres));
    fill(count, BLOCK, centres.len(), |block, best| {
        let mut coordinates = vec![[0.0; BLOCK]; dimensions];
        for l in 0..best.len() {
            let point = row(points, dimensions, block * BLOCK + l);
            coordinates.iter_mut().zip(point).for_each(|(lanes, &x)| lanes[l] = x);
        }
        let (mut least, mut which) = ([f32::INFINITY; BLOCK], [0_i32; BLOCK]);
        for (k, centre) in (0..).zip(centres.chunks_exact(dimensions)) {
            let mut distances = [0.0; BLOCK];
            for (xs, c) in coordinates.iter().zip(centre) {
                update(&mut distances, xs, |sum, x| (x - c).mul_add(x - c, sum));
            }
            for l in 0..BLOCK {
                let closer = distances[l] < least[l];
                which[l] = if closer { k } else { which[l] };
                least[l] = if closer { distances[l] } else { least[l] };
            }
        }
        update(best, &which, |_, k| i64::from(k));
    })
}

pub fn nbody(position: &ArrayRef2<f32>, mass: &ArrayRef1<f32>) -> Array2<f32> {
    // Each lane follows one body.
    let (bodies, mass) = (flat(position).as_chunks::<3>().0, flat(mass));
    fill(position.dim(), 3 * LANES, bodies.len(), |block, accelerations| {
        let lanes = |axis: usize| -> [f32; LANES] {
            std::array::from_fn(|l| bodies.get(block * LANES + l).map_or(0.0, |body| body[axis]))
        };
        let (x, y, z) = (lanes(0), lanes(1), lanes(2));
        let mut sums = [[0.0; LANES]; 3];
        for (other, mass) in bodies.iter().zip(mass) {
            for l in 0..LANES {
                let (dx, dy, dz) = (other[0] - x[l], other[1] - y[l], other[2] - z[l]);
                let r2 = dx * dx + dy * dy + dz * dz + SOFTENING;
                let pull = mass / (r2 * r2.sqrt());
                sums[0][l] += dx * pull;
                sums[1][l] += dy * pull;
                sums[2][l] += dz * pull;
            }
        }
        for (index, acceleration) in accelerations.iter_mut().enumerate() {
            *acceleration = sums[index % 3][index / 3];
        }
    })
}

pub fn density(at: &ArrayRef1<f64>, samples: &ArrayRef1<f64>, width: f64) -> Array1<f64> {
    let (samples, factor) = (flat(samples), -0.5 / (width * width));
    fill(at.len(), 1, samples.len(), |i, y| {
        let x = at[i];
        let total: f64 = samples.iter().map(|sample| (factor * (x - sample).powi(2)).exp()).sum();
        y[0] = total / (samples.len() as f64 * width * TAU.sqrt());
    })
}

/// A product over any semiring, in which `step(total, a, b)` takes in one pair. Four rows of `b`
/// go into each pass over a row of the result.
fn product<X: Copy + Sync, Y: Copy + Default + Send + Sync>(
    a: &ArrayRef2<X>,
    b: &ArrayRef2<X>,
    identity: Y,
    step: impl Fn(Y, X, X) -> Y + Sync,
) -> Array2<Y> {
    let ((m, k), n, a, b) = (a.dim(), b.ncols(), flat(a), flat(b));
    fill((m, n), n, k, |i, y| {
        y.fill(identity);
        let (fours, rest) = row(a, k, i).as_chunks::<4>();
        for (a, b) in fours.iter().zip(b.chunks_exact(4 * n)) {
            let [b0, b1, b2, b3] = [0, 1, 2, 3].map(|r| row(b, n, r));
            for ((((y, &b0), &b1), &b2), &b3) in y.iter_mut().zip(b0).zip(b1).zip(b2).zip(b3) {
                *y = step(step(step(step(*y, a[0], b0), a[1], b1), a[2], b2), a[3], b3);
            }
        }
        for (&a, b) in rest.iter().zip(b[4 * fours.len() * n..].chunks_exact(n)) {
            update(y, b, |y, b| step(y, a, b));
        }
    })
}

pub fn max_plus(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>) -> Array2<f32> {
    product(a, b, f32::NEG_INFINITY, |best, a, b| larger(best, a + b))
}

pub fn matmul_i8(a: &ArrayRef2<i8>, b: &ArrayRef2<i8>) -> Array2<i32> {
    product(a, b, 0, |sum, a, b| sum + i32::from(a) * i32::from(b))
}

pub fn batched_4x4(a: &ArrayRef3<f32>, b: &ArrayRef3<f32>) -> Array3<f32> {
    let (left, right) = (flat(a).as_chunks::<16>().0, flat(b).as_chunks::<16>().0);
    let products: Vec<[f32; 16]> = left
        .par_iter()
        .zip(right)
        .with_min_len(GRAIN / 16)
        .map(|(a, b)| {
            let mut c = [0.0; 16];
            for (c, a) in c.chunks_exact_mut(4).zip(a.chunks_exact(4)) {
                for (&a, b) in a.iter().zip(b.chunks_exact(4)) {
                    update(c, b, |c, b| a.mul_add(b, c));
                }
            }
            c
        })
        .collect();
    Array3::from_shape_vec(a.dim(), products.into_flattened()).expect("the same size")
}

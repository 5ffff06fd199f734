use ndarray::prelude::*;
use rayon::prelude::*;

use super::loops::{GRAIN, fill, flat, flat_mut, larger, row};
use crate::scalar::corner_response;

/// How many rows one task computes, reusing its buffers.
const BAND: usize = 32;

pub fn heat(start: &ArrayRef2<f64>, steps: usize) -> Array2<f64> {
    let (height, width) = start.dim();
    let (mut u, mut next) = (start.to_owned(), start.to_owned());
    for _ in 0..steps {
        let old = flat(&u);
        let rows = flat_mut(&mut next)[width..(height - 1) * width].par_chunks_mut(width);
        rows.with_min_len(GRAIN.div_ceil(width)).enumerate().for_each(|(i, y)| {
            let [above, here, below] = [0, 1, 2].map(|r| row(old, width, i + r));
            let neighbours = below[1..].iter().zip(&above[1..]).zip(&here[2..]).zip(here);
            for (y, (((below, above), right), left)) in y[1..].iter_mut().zip(neighbours) {
                *y = 0.25 * (below + above + right + left);
            }
        });
        std::mem::swap(&mut u, &mut next);
    }
    u
}

pub fn blur(image: &ArrayRef2<f32>, weights: &ArrayRef2<f32>) -> Array2<f32> {
    let ((height, width), image) = (image.dim(), flat(image));
    let weights = flat(weights).as_chunks::<7>().0;
    fill((height, width), BAND * width, 49, |band, rows| {
        let mut padded = Vec::with_capacity((BAND + 6) * (width + 6));
        for i in band * BAND..band * BAND + rows.len() / width + 6 {
            let source = row(image, width, i.saturating_sub(3).min(height - 1));
            padded.extend([source[0]; 3]);
            padded.extend_from_slice(source);
            padded.extend([source[width - 1]; 3]);
        }
        for (i, y) in rows.chunks_exact_mut(width).enumerate() {
            for (r, weights) in weights.iter().enumerate() {
                for (y, window) in y.iter_mut().zip(row(&padded, width + 6, i + r).windows(7)) {
                    *y = weights.iter().zip(window).fold(*y, |sum, (w, x)| w.mul_add(*x, sum));
                }
            }
        }
    })
}

/// The three runs of `length` that start at the first three elements.
#[inline]
fn shifts(x: &[f32], length: usize) -> [&[f32]; 3] {
    [&x[..length], &x[1..][..length], &x[2..][..length]]
}

// These three stay apart so that the compiler knows that what they write overlaps nothing.
#[inline(never)]
fn sobel(gx: &mut [f32], gy: &mut [f32], [a, b, c]: [&[f32]; 3]) {
    let n = gx.len();
    let (gy, a, b, c) = (&mut gy[..n], shifts(a, n), shifts(b, n), shifts(c, n));
    for j in 0..n {
        gx[j] = (a[2][j] - a[0][j]) + 2.0 * (b[2][j] - b[0][j]) + (c[2][j] - c[0][j]);
        gy[j] = (c[0][j] - a[0][j]) + 2.0 * (c[1][j] - a[1][j]) + (c[2][j] - a[2][j]);
    }
}

#[inline(never)]
fn sum_products(sums: &mut [f32], p: &[Vec<f32>; 3], q: &[Vec<f32>; 3]) {
    let n = sums.len();
    let (p, q) = ([&p[0][..n], &p[1][..n], &p[2][..n]], [&q[0][..n], &q[1][..n], &q[2][..n]]);
    for j in 0..n {
        sums[j] = p[0][j] * q[0][j] + p[1][j] * q[1][j] + p[2][j] * q[2][j];
    }
}

#[inline(never)]
fn respond(y: &mut [f32], xx: &[f32], yy: &[f32], xy: &[f32]) {
    let n = y.len();
    let (xx, yy, xy) = (shifts(xx, n), shifts(yy, n), shifts(xy, n));
    for (j, y) in (0..n).zip(y) {
        let window = |x: [&[f32]; 3]| x[0][j] + x[1][j] + x[2][j];
        *y = corner_response(window(xx), window(yy), window(xy));
    }
}

pub fn harris(image: &ArrayRef2<f32>) -> Array2<f32> {
    let ((height, width), image) = (image.dim(), flat(image));
    fill((height - 4, width - 4), BAND * (width - 4), 20, |band, rows| {
        // The last three rows of each gradient, and the sums of their products down each column.
        let three_rows = || [(); 3].map(|()| vec![0.0; width - 2]);
        let (mut gx, mut gy, [mut xx, mut yy, mut xy]) = (three_rows(), three_rows(), three_rows());
        for i in 0..rows.len() / (width - 4) + 2 {
            let source = [0, 1, 2].map(|r| row(image, width, band * BAND + i + r));
            sobel(&mut gx[i % 3], &mut gy[i % 3], source);
            if i >= 2 {
                sum_products(&mut xx, &gx, &gx);
                sum_products(&mut yy, &gy, &gy);
                sum_products(&mut xy, &gx, &gy);
                respond(&mut rows[(i - 2) * (width - 4)..][..width - 4], &xx, &yy, &xy);
            }
        }
    })
}

pub fn max_pool(x: &ArrayRef4<f32>) -> Array4<f32> {
    let ((images, channels, height, width), x) = (x.dim(), flat(x));
    let (rows, columns) = (height / 2, width / 2);
    fill((images, channels, rows, columns), rows * columns, 4, |plane, y| {
        let x = row(x, height * width, plane);
        for (y, x) in y.chunks_exact_mut(columns).zip(x.chunks_exact(2 * width)) {
            let (above, below) = (x[..width].as_chunks::<2>().0, x[width..].as_chunks::<2>().0);
            for ((y, a), b) in y.iter_mut().zip(above).zip(below) {
                *y = larger(larger(a[0], a[1]), larger(b[0], b[1]));
            }
        }
    })
}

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
        rows.with_min_len(GRAIN.div_ceil(width))
            .enumerate()
            .for_each(|(i, y)| {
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
                    *y = weights
                        .iter()
                        .zip(window)
                        .fold(*y, |sum, (w, x)| w.mul_add(*x, sum));
                }
            }
        }
    })
}

/// Calls `body` on each of `ys` with the three rows of its 3 by 3 window.
#[inline]
fn each_window<Y>(
    ys: impl Iterator<Item = Y>,
    [a, b, c]: [&[f32]; 3],
    body: impl Fn(Y, [&[f32]; 3]),
) {
    for (((y, a), b), c) in ys.zip(a.windows(3)).zip(b.windows(3)).zip(c.windows(3)) {
        body(y, [a, b, c]);
    }
}

pub fn harris(image: &ArrayRef2<f32>) -> Array2<f32> {
    let ((height, width), image) = (image.dim(), flat(image));
    fill(
        (height - 4, width - 4),
        BAND * (width - 4),
        20,
        |band, rows| {
            // The last three rows of each gradient, and the sums of their products down each column.
            let [mut gx, mut gy] = [(); 2].map(|()| [(); 3].map(|()| vec![0.0; width - 2]));
            let [mut xx, mut yy, mut xy] = [(); 3].map(|()| vec![0.0; width - 2]);
            for i in 0..rows.len() / (width - 4) + 2 {
                let source = [0, 1, 2].map(|r| row(image, width, band * BAND + i + r));
                each_window(
                    gx[i % 3].iter_mut().zip(&mut gy[i % 3]),
                    source,
                    |(gx, gy), [a, b, c]| {
                        *gx = (a[2] - a[0]) + 2.0 * (b[2] - b[0]) + (c[2] - c[0]);
                        *gy = (c[0] - a[0]) + 2.0 * (c[1] - a[1]) + (c[2] - a[2]);
                    },
                );
                if i < 2 {
                    continue;
                }
                for (sums, p, q) in [
                    (&mut xx, &gx, &gx),
                    (&mut yy, &gy, &gy),
                    (&mut xy, &gx, &gy),
                ] {
                    let [p0, p1, p2, q0, q1, q2] =
                        [&p[0], &p[1], &p[2], &q[0], &q[1], &q[2]].map(|g| &g[..width - 2]);
                    for (j, sum) in sums[..width - 2].iter_mut().enumerate() {
                        *sum = p0[j] * q0[j] + p1[j] * q1[j] + p2[j] * q2[j];
                    }
                }
                let y = &mut rows[(i - 2) * (width - 4)..][..width - 4];
                each_window(y.iter_mut(), [&xx, &yy, &xy], |y, windows| {
                    let [xx, yy, xy] = windows.map(|w| w[0] + w[1] + w[2]);
                    *y = corner_response(xx, yy, xy);
                });
            }
        },
    )
}

pub fn max_pool(x: &ArrayRef4<f32>) -> Array4<f32> {
    let ((images, channels, height, width), x) = (x.dim(), flat(x));
    let (rows, columns) = (height / 2, width / 2);
    fill(
        (images, channels, rows, columns),
        rows * columns,
        4,
        |plane, y| {
            let x = row(x, height * width, plane);
            for (y, x) in y.chunks_exact_mut(columns).zip(x.chunks_exact(2 * width)) {
                let (above, below) = (x[..width].as_chunks::<2>().0, x[width..].as_chunks::<2>().0);
                for ((y, a), b) in y.iter_mut().zip(above).zip(below) {
                    *y = larger(larger(a[0], a[1]), larger(b[0], b[1]));
                }
            }
        },
    )
}

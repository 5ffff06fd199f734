use ndarray::Zip;
use ndarray::prelude::*;
use rayon::prelude::*;

use super::loops::{GRAIN, fill, flat, row, update};
use crate::scalar::{gelu, normal_cdf};

pub fn axpy(a: f32, x: &ArrayRef1<f32>, y: &ArrayRef1<f32>) -> Array1<f32> {
    let pairs = flat(x).par_iter().zip(flat(y)).with_min_len(GRAIN);
    Array1::from_vec(pairs.map(|(x, y)| a * x + y).collect())
}

pub fn bias_gelu(x: &ArrayRef2<f32>, bias: &ArrayRef1<f32>) -> Array2<f32> {
    Zip::from(x)
        .and_broadcast(bias)
        .par_map_collect(|x, bias| gelu(x + bias))
}

pub fn black_scholes(
    spot: &ArrayRef1<f64>,
    strike: &ArrayRef1<f64>,
    years: &ArrayRef1<f64>,
    rate: f64,
    volatility: f64,
) -> Array1<f64> {
    Zip::from(spot)
        .and(strike)
        .and(years)
        .par_map_collect(|spot, strike, years| {
            let spread = volatility * years.sqrt();
            let d =
                ((spot / strike).ln() + (rate + 0.5 * volatility * volatility) * years) / spread;
            spot * normal_cdf(d) - strike * (-rate * years).exp() * normal_cdf(d - spread)
        })
}

pub fn image_to_chw(
    image: &ArrayRef3<u8>,
    centre: &ArrayRef1<f32>,
    scale: &ArrayRef1<f32>,
) -> Array3<f32> {
    let (height, width, channels) = image.dim();
    assert_eq!(channels, 3);
    let pixels = flat(image).as_chunks::<3>().0;
    fill((3, height, width), width, 1, |index, y| {
        let (c, pixels) = (index / height, row(pixels, width, index % height));
        let (centre, scale) = (centre[c], scale[c]);
        update(y, pixels, |_, pixel| (f32::from(pixel[c]) - centre) * scale);
    })
}

/// The side of the square tiles in which a transposition stays in the cache.
const TILE: usize = 32;

/// Fills `y`, whose rows are `width` long, from `value(row, column)`, tile by tile.
#[inline]
fn by_tiles(y: &mut [f32], width: usize, value: impl Fn(usize, usize) -> f32) {
    for (band, rows) in y.chunks_mut(TILE * width).enumerate() {
        for left in (0..width).step_by(TILE) {
            for (i, y) in (band * TILE..).zip(rows.chunks_exact_mut(width)) {
                for (j, y) in (left..).zip(&mut y[left..width.min(left + TILE)]) {
                    *y = value(i, j);
                }
            }
        }
    }
}

pub fn add_transposed(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>) -> Array2<f32> {
    let ((m, n), a, b) = (a.dim(), flat(a), flat(b));
    fill((m, n), TILE * n, 1, |band, y| {
        by_tiles(y, n, |i, j| b[j * m + band * TILE + i]);
        update(y, &a[band * TILE * n..], |y, a| a + y);
    })
}

pub fn permute(x: &ArrayRef4<f32>) -> Array4<f32> {
    let ((images, channels, height, width), x) = (x.dim(), flat(x));
    let pixels = height * width;
    fill(
        (images, height, width, channels),
        pixels * channels,
        1,
        |image, y| {
            let x = row(x, y.len(), image);
            by_tiles(y, channels, |pixel, c| x[c * pixels + pixel]);
        },
    )
}

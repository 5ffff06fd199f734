use ndarray::Zip;
use ndarray::prelude::*;

use super::loops::{fill, flat, row, update};
use crate::scalar::{gelu, normal_cdf};

pub fn axpy(a: f32, x: &ArrayRef1<f32>, y: &ArrayRef1<f32>) -> Array1<f32> {
    Zip::from(x).and(y).par_map_collect(|x, y| a * x + y)
}

pub fn bias_gelu(x: &ArrayRef2<f32>, bias: &ArrayRef1<f32>) -> Array2<f32> {
    Zip::from(x).and_broadcast(bias).par_map_collect(|x, bias| gelu(x + bias))
}

pub fn black_scholes(
    spot: &ArrayRef1<f64>,
    strike: &ArrayRef1<f64>,
    years: &ArrayRef1<f64>,
    rate: f64,
    volatility: f64,
) -> Array1<f64> {
    Zip::from(spot).and(strike).and(years).par_map_collect(|spot, strike, years| {
        let spread = volatility * years.sqrt();
        let d = ((spot / strike).ln() + (rate + 0.5 * volatility * volatility) * years) / spread;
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
        let normalise = |x: u8| (f32::from(x) - centre) * scale;
        // A constant channel lets the loop vectorise.
        match c {
            0 => update(y, pixels, |_, pixel| normalise(pixel[0])),
            1 => update(y, pixels, |_, pixel| normalise(pixel[1])),
            _ => update(y, pixels, |_, pixel| normalise(pixel[2])),
        }
    })
}

/// The side of the square tiles in which a transposition stays in the cache.
const TILE: usize = 64;

pub fn add_transposed(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>) -> Array2<f32> {
    let (m, n) = a.dim();
    fill((m, n), TILE * n, 1, |band, y| {
        let rows = band * TILE..band * TILE + y.len() / n;
        let mut y = ArrayViewMut2::from_shape((rows.len(), n), y).expect("whole rows");
        let (a, b) = (a.slice(s![rows.clone(), ..]), b.slice(s![.., rows]));
        let tiles = a.axis_chunks_iter(Axis(1), TILE).zip(b.axis_chunks_iter(Axis(0), TILE));
        for (y, (a, b)) in y.axis_chunks_iter_mut(Axis(1), TILE).zip(tiles) {
            Zip::from(y).and(a).and(b.t()).for_each(|y, a, b| *y = a + b);
        }
    })
}

pub fn permute(x: &ArrayRef4<f32>) -> Array4<f32> {
    let (images, channels, height, width) = x.dim();
    fill((images, height, width, channels), width * channels, 1, |line, y| {
        let mut y = ArrayViewMut2::from_shape((width, channels), y).expect("a whole line");
        y.assign(&x.slice(s![line / height, .., line % height, ..]).t());
    })
}

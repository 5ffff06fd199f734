use ndarray::prelude::*;

use crate::scalar::{gelu, normal_cdf};

pub fn axpy(a: f32, x: &ArrayRef1<f32>, y: &ArrayRef1<f32>) -> Array1<f32> {
    x * a + y
}

pub fn bias_gelu(x: &ArrayRef2<f32>, bias: &ArrayRef1<f32>) -> Array2<f32> {
    (x + bias).mapv_into(gelu)
}

pub fn black_scholes(
    spot: &ArrayRef1<f64>,
    strike: &ArrayRef1<f64>,
    years: &ArrayRef1<f64>,
    rate: f64,
    volatility: f64,
) -> Array1<f64> {
    let spread = years.sqrt() * volatility;
    let drift = years * (rate + 0.5 * volatility * volatility);
    let d = ((spot / strike).mapv_into(f64::ln) + drift) / &spread;
    let discounted = (years * -rate).mapv_into(f64::exp) * strike;
    d.mapv(normal_cdf) * spot - discounted * (d - spread).mapv_into(normal_cdf)
}

pub fn image_to_chw(
    image: &ArrayRef3<u8>,
    centre: &ArrayRef1<f32>,
    scale: &ArrayRef1<f32>,
) -> Array3<f32> {
    let (height, width, channels) = image.dim();
    let mut planes = Array3::zeros((channels, height, width));
    for (c, mut plane) in planes.outer_iter_mut().enumerate() {
        let (centre, scale) = (centre[c], scale[c]);
        plane.zip_mut_with(&image.index_axis(Axis(2), c), |y, &x| {
            *y = (f32::from(x) - centre) * scale
        });
    }
    planes
}

pub fn add_transposed(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>) -> Array2<f32> {
    a.to_owned() + b.t()
}

pub fn permute(x: &ArrayRef4<f32>) -> Array4<f32> {
    let permuted = x.view().permuted_axes([0, 2, 3, 1]);
    let mut y = Array4::zeros(permuted.dim());
    y.assign(&permuted);
    y
}

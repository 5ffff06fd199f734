use ndarray::Zip;
use ndarray::prelude::*;

use crate::scalar::corner_response;

#[expect(clippy::reversed_empty_ranges, reason = "`s!` counts -1 from the end")]
pub fn heat(start: &ArrayRef2<f64>, steps: usize) -> Array2<f64> {
    let mut u = start.to_owned();
    for _ in 0..steps {
        let vertical = &u.slice(s![2.., 1..-1]) + &u.slice(s![..-2, 1..-1]);
        let next = (vertical + u.slice(s![1..-1, 2..]) + u.slice(s![1..-1, ..-2])) * 0.25;
        u.slice_mut(s![1..-1, 1..-1]).assign(&next);
    }
    u
}

pub fn blur(image: &ArrayRef2<f32>, weights: &ArrayRef2<f32>) -> Array2<f32> {
    let (height, width) = image.dim();
    let padded = Array2::from_shape_fn((height + 6, width + 6), |(i, j)| {
        image[[i.saturating_sub(3).min(height - 1), j.saturating_sub(3).min(width - 1)]]
    });
    let mut blurred = Array2::zeros(image.dim());
    for ((r, s), &weight) in weights.indexed_iter() {
        blurred.scaled_add(weight, &padded.slice(s![r..r + height, s..s + width]));
    }
    blurred
}

/// Sums three neighbours along an axis, weighting the middle one.
fn smooth(x: &Array2<f32>, axis: usize, middle: f32) -> Array2<f32> {
    let length = x.len_of(Axis(axis)) - 2;
    let shifted = |by: usize| x.slice_axis(Axis(axis), (by..by + length).into());
    &shifted(1) * middle + shifted(0) + shifted(2)
}

pub fn harris(image: &ArrayRef2<f32>) -> Array2<f32> {
    let gx = smooth(&(&image.slice(s![.., 2..]) - &image.slice(s![.., ..-2])), 0, 2.0);
    let gy = smooth(&(&image.slice(s![2.., ..]) - &image.slice(s![..-2, ..])), 1, 2.0);
    let box_sum = |x| smooth(&smooth(&x, 0, 1.0), 1, 1.0);
    Zip::from(&box_sum(&gx * &gx))
        .and(&box_sum(&gy * &gy))
        .and(&box_sum(&gx * &gy))
        .map_collect(|&xx, &yy, &xy| corner_response(xx, yy, xy))
}

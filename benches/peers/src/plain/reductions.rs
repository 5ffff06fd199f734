use ndarray::prelude::*;

use crate::scalar::LAYER_NORM_EPSILON;

fn peaks(x: &ArrayRef2<f32>, axis: Axis) -> Array1<f32> {
    match axis {
        Axis(0) => x.fold_axis(axis, f32::NEG_INFINITY, |a, &b| a.max(b)),
        _ => x.map_axis(axis, |row| row.fold(f32::NEG_INFINITY, |a, &b| a.max(b))),
    }
}

fn softmax(x: &ArrayRef2<f32>, axis: Axis) -> Array2<f32> {
    let weights = (x - &*peaks(x, axis).insert_axis(axis)).mapv_into(f32::exp);
    let totals = weights.sum_axis(axis).insert_axis(axis);
    weights / totals
}

pub fn softmax_rows(x: &ArrayRef2<f32>) -> Array2<f32> {
    softmax(x, Axis(1))
}

pub fn softmax_columns(x: &ArrayRef2<f32>) -> Array2<f32> {
    softmax(x, Axis(0))
}

fn row_means(x: &ArrayRef2<f32>) -> Array2<f32> {
    x.sum_axis(Axis(1)).insert_axis(Axis(1)) / x.ncols() as f32
}

pub fn layer_norm_rows(
    x: &ArrayRef2<f32>,
    gain: &ArrayRef1<f32>,
    bias: &ArrayRef1<f32>,
) -> Array2<f32> {
    let centred = x - &*row_means(x);
    let deviation = (row_means(&centred.pow2()) + LAYER_NORM_EPSILON).sqrt();
    centred / deviation * gain + bias
}

pub fn cross_entropy(logits: &ArrayRef2<f32>, labels: &ArrayRef1<i64>) -> f32 {
    let peaks = peaks(logits, Axis(1));
    let weights = (logits - &*peaks.slice(s![.., NewAxis])).mapv_into(f32::exp);
    let chosen = Array1::from_shape_fn(labels.len(), |b| logits[[b, labels[b] as usize]]);
    (weights.sum_axis(Axis(1)).ln() + peaks - chosen).sum() / labels.len() as f32
}

pub fn column_variance(x: &ArrayRef2<f32>) -> Array1<f32> {
    x.var_axis(Axis(0), 0.0)
}

fn cumsum(x: &ArrayRef2<f32>, axis: Axis) -> Array2<f32> {
    let mut y = x.to_owned();
    y.accumulate_axis_inplace(axis, |&before, value| *value += before);
    y
}

pub fn cumsum_rows(x: &ArrayRef2<f32>) -> Array2<f32> {
    cumsum(x, Axis(1))
}

pub fn cumsum_columns(x: &ArrayRef2<f32>) -> Array2<f32> {
    cumsum(x, Axis(0))
}

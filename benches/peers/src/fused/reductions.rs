use ndarray::prelude::*;
use rayon::prelude::*;

use super::loops::{
    GRAIN, accumulate, fill, flat, flat_mut, larger, peak, reduce_pairs, row, sum_of, update,
};
use crate::scalar::LAYER_NORM_EPSILON;

#[inline]
pub fn softmax_in_place(y: &mut [f32]) {
    let top = peak(y);
    y.iter_mut().for_each(|y| *y = (*y - top).exp());
    let scale = sum_of(y, |y| y).recip();
    y.iter_mut().for_each(|y| *y *= scale);
}

pub fn softmax_rows(x: &ArrayRef2<f32>) -> Array2<f32> {
    let ((m, n), x) = (x.dim(), flat(x));
    fill((m, n), n, 4, |i, y| {
        y.copy_from_slice(row(x, n, i));
        softmax_in_place(y);
    })
}

/// One total for each column, after `step(totals, index, row)` has seen every row.
fn fold_columns(
    x: &ArrayRef2<f32>,
    identity: f32,
    merge: impl Fn(f32, f32) -> f32 + Sync,
    step: impl Fn(&mut [f32], usize, &[f32]) + Sync,
) -> Vec<f32> {
    let ((m, n), x) = (x.dim(), flat(x));
    accumulate(m, n, identity, merge, |totals, rows| {
        rows.for_each(|i| step(totals, i, row(x, n, i)))
    })
}

fn column_sums(x: &ArrayRef2<f32>) -> Vec<f32> {
    fold_columns(x, 0.0, |a, b| a + b, |sums, _, x| update(sums, x, |sum, x| sum + x))
}

pub fn softmax_columns(x: &ArrayRef2<f32>) -> Array2<f32> {
    let tops = fold_columns(x, f32::NEG_INFINITY, larger, |tops, _, x| update(tops, x, larger));
    let ((m, n), x) = (x.dim(), flat(x));
    let mut y = fill((m, n), n, 4, |i, y: &mut [f32]| {
        for ((y, x), top) in y.iter_mut().zip(row(x, n, i)).zip(&tops) {
            *y = (x - top).exp();
        }
    });
    let scales: Vec<_> = column_sums(&y).into_iter().map(f32::recip).collect();
    let rows = flat_mut(&mut y).par_chunks_mut(n).with_min_len(GRAIN.div_ceil(n));
    rows.for_each(|y| update(y, &scales, |y, scale| y * scale));
    y
}

pub fn layer_norm_rows(
    x: &ArrayRef2<f32>,
    gain: &ArrayRef1<f32>,
    bias: &ArrayRef1<f32>,
) -> Array2<f32> {
    let ((m, n), x, gain, bias) = (x.dim(), flat(x), flat(gain), flat(bias));
    fill((m, n), n, 1, |i, y| {
        let x = row(x, n, i);
        let mean = sum_of(x, |x| x) / n as f32;
        let variance = sum_of(x, |x| (x - mean) * (x - mean)) / n as f32;
        let scale = (variance + LAYER_NORM_EPSILON).sqrt().recip();
        for (((y, x), gain), bias) in y.iter_mut().zip(x).zip(gain).zip(bias) {
            *y = (x - mean) * scale * gain + bias;
        }
    })
}

pub fn cross_entropy(logits: &ArrayRef2<f32>, labels: &ArrayRef1<i64>) -> f32 {
    let losses = flat(logits).par_chunks(logits.ncols()).zip(flat(labels)).map(|(x, &label)| {
        let top = peak(x);
        sum_of(x, |x| (x - top).exp()).ln() + top - x[label as usize]
    });
    losses.sum::<f32>() / labels.len() as f32
}

pub fn column_variance(x: &ArrayRef2<f32>) -> Array1<f32> {
    let count = x.nrows() as f32;
    let means: Vec<_> = column_sums(x).into_iter().map(|sum| sum / count).collect();
    let squares = fold_columns(
        x,
        0.0,
        |a, b| a + b,
        |sums, _, x| {
            for ((sum, x), mean) in sums.iter_mut().zip(x).zip(&means) {
                *sum += (x - mean) * (x - mean);
            }
        },
    );
    Array1::from_vec(squares) / count
}

pub fn cumsum_rows(x: &ArrayRef2<f32>) -> Array2<f32> {
    let ((m, n), x) = (x.dim(), flat(x));
    fill((m, n), n, 2, |i, y| {
        let mut total = 0.0;
        for (y, x) in y.iter_mut().zip(row(x, n, i)) {
            total += x;
            *y = total;
        }
    })
}

pub fn cumsum_columns(x: &ArrayRef2<f32>) -> Array2<f32> {
    let share = x.ncols().div_ceil(rayon::current_num_threads());
    let mut y = Array2::zeros(x.dim());
    let strips = y.axis_chunks_iter_mut(Axis(1), share).into_par_iter();
    strips.zip(x.axis_chunks_iter(Axis(1), share)).for_each(|(mut y, x)| {
        let mut totals = vec![0.0; x.ncols()];
        for (mut y, x) in y.outer_iter_mut().zip(x.outer_iter()) {
            update(&mut totals, flat(&x), |total, x| total + x);
            flat_mut(&mut y).copy_from_slice(&totals);
        }
    });
    y
}

pub fn matrix_vector(a: &ArrayRef2<f32>, v: &ArrayRef1<f32>) -> Array1<f32> {
    let ((m, n), a, v) = (a.dim(), flat(a), flat(v));
    fill(m, 1, n, |i, y| y[0] = reduce_pairs(row(a, n, i), v, 0.0, |a, b| a + b, |a, v| a * v))
}

pub fn vector_matrix(v: &ArrayRef1<f32>, a: &ArrayRef2<f32>) -> Array1<f32> {
    Array1::from_vec(fold_columns(
        a,
        0.0,
        |a, b| a + b,
        |sums, i, a| {
            let weight = v[i];
            update(sums, a, |sum, a| a.mul_add(weight, sum));
        },
    ))
}

pub fn chain(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>, v: &ArrayRef1<f32>) -> Array1<f32> {
    matrix_vector(a, &matrix_vector(b, v))
}

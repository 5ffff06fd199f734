//! faer for the products, and fused loops for what lies between them.

use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par, Side};
use ndarray::prelude::*;
use rayon::prelude::*;

use crate::fused::loops::{GRAIN, fill, flat, flat_mut, row, update};
use crate::fused::reductions::softmax_in_place;

include!(concat!(env!("OUT_DIR"), "/faer.rs"));

/// Below about a million multiply-adds, faer is faster on one thread.
fn threads(multiply_adds: usize) -> Par {
    if rayon::current_num_threads() == 1 || multiply_adds < 1 << 20 {
        Par::Seq
    } else {
        Par::rayon(0)
    }
}

/// A row-major matrix.
fn matrix<T>(elements: &[T], rows: usize) -> MatRef<'_, T> {
    MatRef::from_row_major_slice(elements, rows, elements.len() / rows)
}

fn multiply_into<T: ComplexField>(
    y: &mut [T],
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    scale: T,
    threads: Par,
) {
    let y = MatMut::from_row_major_slice_mut(y, a.nrows(), b.ncols());
    matmul(y, Accum::Replace, a, b, scale, threads);
}

/// The product of the row-major `a`, which has `m` rows, and `b`.
fn product<T: ComplexField + From<u8>>(a: &[T], m: usize, b: &[T]) -> Array2<T> {
    let (a, b) = (matrix(a, m), matrix(b, a.len() / m));
    let mut y = Array2::from_elem((m, b.ncols()), T::from(0));
    let threads = threads(y.len() * a.ncols());
    multiply_into(flat_mut(&mut y), a, b, T::from(1), threads);
    y
}

pub fn matmul_f32(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>) -> Array2<f32> {
    product(flat(a), a.nrows(), flat(b))
}

pub fn matmul_f64(a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
    product(flat(a), a.nrows(), flat(b))
}

pub fn matrix_vector(a: &ArrayRef2<f32>, v: &ArrayRef1<f32>) -> Array1<f32> {
    product(flat(a), a.nrows(), flat(v)).remove_axis(Axis(1))
}

pub fn vector_matrix(v: &ArrayRef1<f32>, a: &ArrayRef2<f32>) -> Array1<f32> {
    product(flat(v), 1, flat(a)).remove_axis(Axis(0))
}

pub fn chain(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>, v: &ArrayRef1<f32>) -> Array1<f32> {
    matrix_vector(a, &matrix_vector(b, v))
}

fn layer(
    x: &ArrayRef2<f32>,
    w: &ArrayRef2<f32>,
    b: &ArrayRef1<f32>,
    activation: impl Fn(f32) -> f32 + Sync,
) -> Array2<f32> {
    let mut y = matmul_f32(x, w);
    let rows = flat_mut(&mut y).par_chunks_mut(b.len()).with_min_len(GRAIN.div_ceil(b.len()));
    rows.for_each(|y| update(y, flat(b), |y, b| activation(y + b)));
    y
}

pub fn dense(x: &ArrayRef2<f32>, w: &ArrayRef2<f32>, b: &ArrayRef1<f32>) -> Array2<f32> {
    layer(x, w, b, |y| y.max(0.0))
}

pub fn two_layers(
    x: &ArrayRef2<f32>,
    w1: &ArrayRef2<f32>,
    b1: &ArrayRef1<f32>,
    w2: &ArrayRef2<f32>,
    b2: &ArrayRef1<f32>,
) -> Array2<f32> {
    layer(&dense(x, w1, b1), w2, b2, |y| y)
}

pub fn attention(q: &ArrayRef3<f32>, k: &ArrayRef3<f32>, v: &ArrayRef3<f32>) -> Array3<f32> {
    let (_, length, depth) = q.dim();
    fill(q.dim(), length * depth, length, |head, y| {
        let [q, k, v] = [q, k, v].map(|x| matrix(row(flat(x), length * depth, head), length));
        let mut scores = vec![0.0; length * length];
        multiply_into(&mut scores, q, k.transpose(), (depth as f32).sqrt().recip(), Par::Seq);
        scores.chunks_exact_mut(length).for_each(softmax_in_place);
        multiply_into(y, matrix(&scores, length), v, 1.0, Par::Seq);
    })
}

pub fn conv_1x1(x: &ArrayRef4<f32>, w: &ArrayRef4<f32>) -> Array4<f32> {
    let ((images, channels, height, width), outputs) = (x.dim(), w.dim().0);
    fill((images, outputs, height, width), outputs * height * width, channels, |image, y| {
        let image = matrix(row(flat(x), channels * height * width, image), channels);
        multiply_into(y, matrix(flat(w), outputs), image, 1.0, Par::Seq);
    })
}

pub fn cholesky(a: &ArrayRef2<f64>) -> Array2<f64> {
    faer::set_global_parallelism(threads(a.nrows().pow(3) / 6));
    // The matrix is symmetric, so its transpose gives faer the column-major order that it prefers.
    let factors =
        matrix(flat(a), a.nrows()).transpose().llt(Side::Lower).expect("positive definite");
    let l = factors.L();
    let mut y = Array2::zeros(a.dim().f());
    MatMut::from_column_major_slice_mut(
        y.as_slice_memory_order_mut().expect("contiguous"),
        l.nrows(),
        l.ncols(),
    )
    .copy_from(l);
    y
}

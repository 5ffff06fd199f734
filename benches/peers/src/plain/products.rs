use ndarray::linalg::general_mat_mul;
use ndarray::prelude::*;

use super::reductions::softmax_rows;

pub fn matmul_f32(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>) -> Array2<f32> {
    a.dot(b)
}

pub fn matmul_f64(a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
    a.dot(b)
}

pub fn matrix_vector(a: &ArrayRef2<f32>, v: &ArrayRef1<f32>) -> Array1<f32> {
    a.dot(v)
}

pub fn vector_matrix(v: &ArrayRef1<f32>, a: &ArrayRef2<f32>) -> Array1<f32> {
    v.dot(a)
}

pub fn batched_4x4(a: &ArrayRef3<f32>, b: &ArrayRef3<f32>) -> Array3<f32> {
    let mut c = Array3::zeros(a.dim());
    azip!((mut c in c.outer_iter_mut(), a in a.outer_iter(), b in b.outer_iter()) {
        general_mat_mul(1.0, &a, &b, 0.0, &mut c);
    });
    c
}

pub fn chain(a: &ArrayRef2<f32>, b: &ArrayRef2<f32>, v: &ArrayRef1<f32>) -> Array1<f32> {
    a.dot(&b.dot(v))
}

pub fn matmul_i8(a: &ArrayRef2<i8>, b: &ArrayRef2<i8>) -> Array2<i32> {
    // Integer products are dot products of rows and columns, so make the columns contiguous.
    let columns = b.t().as_standard_layout().mapv(i32::from);
    let rows = a.mapv(i32::from);
    Array2::from_shape_fn((a.nrows(), b.ncols()), |(i, j)| rows.row(i).dot(&columns.row(j)))
}

pub fn dense(x: &ArrayRef2<f32>, w: &ArrayRef2<f32>, b: &ArrayRef1<f32>) -> Array2<f32> {
    (x.dot(w) + b).mapv_into(|y| y.max(0.0))
}

pub fn two_layers(
    x: &ArrayRef2<f32>,
    w1: &ArrayRef2<f32>,
    b1: &ArrayRef1<f32>,
    w2: &ArrayRef2<f32>,
    b2: &ArrayRef1<f32>,
) -> Array2<f32> {
    matmul_f32(&dense(x, w1, b1), w2) + b2
}

pub fn attention(q: &ArrayRef3<f32>, k: &ArrayRef3<f32>, v: &ArrayRef3<f32>) -> Array3<f32> {
    let scale = (q.dim().2 as f32).sqrt().recip();
    let mut y = Array3::zeros(q.dim());
    azip!((mut y in y.outer_iter_mut(), q in q.outer_iter(), k in k.outer_iter(), v in v.outer_iter()) {
        general_mat_mul(1.0, &softmax_rows(&(q.dot(&k.t()) * scale)), &v, 0.0, &mut y);
    });
    y
}

/// Multiplies `w` by the matrix that `patches` makes of each image, which has a column per pixel.
fn convolve(
    x: &ArrayRef4<f32>,
    w: &ArrayRef4<f32>,
    patches: impl Fn(ArrayView3<'_, f32>) -> ndarray::CowArray<'_, f32, Ix2>,
) -> Array4<f32> {
    let ((images, _, height, width), outputs) = (x.dim(), w.dim().0);
    let filters = w.to_shape((outputs, w.len() / outputs)).expect("the same size");
    let mut y = Array3::zeros((images, outputs, height * width));
    for (mut y, image) in y.outer_iter_mut().zip(x.outer_iter()) {
        general_mat_mul(1.0, &filters, &patches(image), 0.0, &mut y);
    }
    y.into_shape_with_order((images, outputs, height, width)).expect("the same size")
}

#[expect(clippy::reversed_empty_ranges, reason = "`s!` counts -1 from the end")]
pub fn conv_3x3(x: &ArrayRef4<f32>, w: &ArrayRef4<f32>) -> Array4<f32> {
    let (_, channels, height, width) = x.dim();
    convolve(x, w, |image| {
        let mut padded = Array3::zeros((channels, height + 2, width + 2));
        padded.slice_mut(s![.., 1..-1, 1..-1]).assign(&image);
        let mut patches = Array4::zeros((channels, 9, height, width));
        for (tap, mut patch) in patches.axis_iter_mut(Axis(1)).enumerate() {
            let (r, s) = (tap / 3, tap % 3);
            patch.assign(&padded.slice(s![.., r..r + height, s..s + width]));
        }
        patches.into_shape_with_order((channels * 9, height * width)).expect("the same size").into()
    })
}

pub fn conv_1x1(x: &ArrayRef4<f32>, w: &ArrayRef4<f32>) -> Array4<f32> {
    let (_, channels, height, width) = x.dim();
    convolve(x, w, |image| {
        image.into_shape_with_order((channels, height * width)).expect("contiguous").into()
    })
}

pub fn max_pool(x: &ArrayRef4<f32>) -> Array4<f32> {
    let (_, _, height, width) = x.dim();
    let corner = |i: usize, j: usize| x.slice(s![.., .., i..height / 2 * 2;2, j..width / 2 * 2;2]);
    ndarray::Zip::from(corner(0, 0))
        .and(corner(0, 1))
        .and(corner(1, 0))
        .and(corner(1, 1))
        .map_collect(|&a, &b, &c, &d| a.max(b).max(c.max(d)))
}

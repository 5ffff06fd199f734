use ndarray::{Array2, Array4, ArrayView2, Axis, s};

use super::{ROUNDING, map_lanes};
use crate::harness::{case, floats, whole};

#[test]
fn matrix_products_around_tile_sizes() {
    for (m, k, n) in [(1, 1, 1), (2, 3, 5), (7, 33, 65), (67, 19, 3), (13, 700, 17)] {
        let (a, b) = (whole((m, k), 1), whole((k, n), 2));
        case!("matmul(a, b)", a, b).exact(a.dot(&b));
        case!("a @ b", a, b).literal_sizes().exact(a.dot(&b));
    }
    let (a, b) = (floats((211, 523), 1), floats((523, 277), 2));
    case!("a @ b", a, b).compiled_only().close(a.dot(&b), ROUNDING);
}

#[test]
fn vectors_and_batches() {
    let (a, u, v) = (whole((19, 37), 1), whole(19, 2), whole(37, 3));
    case!("(a @ v, u @ a, dot(v, v))", a, u, v).exact((a.dot(&v), u.dot(&a), v.dot(&v)));
    case!("outer(u, v)", u, v).exact(Array2::from_shape_fn((19, 37), |(i, j)| u[i] * v[j]));
    let (p, q) = (whole((2, 1, 5, 7), 4), whole((3, 7, 19), 5));
    let batched = Array4::from_shape_fn((2, 3, 5, 19), |(m, n, i, j)| {
        (0..7).map(|k| p[[m, 0, i, k]] * q[[n, k, j]]).sum::<f32>()
    });
    case!("p @ q", p, q).exact(batched);
}

#[test]
fn gemm() {
    let (a, b, c) = (whole((19, 7), 1), whole((7, 37), 2), whole((19, 37), 3));
    let product = a.dot(&b);
    case!("(gemm(a, b), gemm(a, b, c = c, alpha = 2, beta = -3))", a, b, c)
        .close((&product, &product * 2.0 - &c * 3.0), 0.0);
    case!("(gemm(a, c, trans_a = true), gemm(c, b, trans_b = true))", a, b, c)
        .exact((a.t().dot(&c), c.dot(&b.t())));
}

#[test]
fn cross_and_normalize() {
    let (a, b) = (floats((37, 3), 1), floats((37, 3), 2));
    let crossed = Array2::from_shape_fn((37, 3), |(n, i)| {
        let (j, k) = ((i + 1) % 3, (i + 2) % 3);
        a[[n, j]] * b[[n, k]] - a[[n, k]] * b[[n, j]]
    });
    let unit = map_lanes(&a, 1, |lane| &lane / lane.dot(&lane).sqrt());
    case!("(cross(a, b), normalize(a))", a, b).literal_sizes().close((crossed, unit), ROUNDING);
}

/// By elimination, where the library uses cofactors.
fn determinant_and_inverse(matrix: ArrayView2<f64>) -> (f64, Array2<f64>) {
    let n = matrix.nrows();
    let mut rows = ndarray::concatenate![Axis(1), matrix, Array2::eye(n)];
    let mut determinant = 1.0;
    for k in 0..n {
        determinant *= rows[[k, k]];
        let pivot_row = &rows.row(k) / rows[[k, k]];
        for mut row in rows.rows_mut() {
            let factor = row[k];
            row.scaled_add(-factor, &pivot_row);
        }
        rows.row_mut(k).assign(&pivot_row);
    }
    (determinant, rows.slice_move(s![.., n..]))
}

#[test]
fn det_and_inv() {
    for n in 1..=4 {
        let a = floats((n, n), 1) + Array2::<f64>::eye(n) * 3.0;
        case!("(det(a), inv(a))", a)
            .literal_sizes()
            .close(determinant_and_inverse(a.view()), ROUNDING);
    }
}

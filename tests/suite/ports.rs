//! Programs as people port them from NumPy and Fortran, against plain Rust.

use ndarray::{Array1, Array2, Axis, s};

use crate::harness::{case, floats, integers, whole};

const ROUNDING: f64 = 1e-11;

#[test]
fn cholesky() {
    let factor = floats((37, 37), 1).tril(-1) * 0.3 + Array2::<f64>::eye(37) * 2.0;
    let a = factor.dot(&factor.t());
    let body = "
        for k in 0..dim(a, 0) {
            a[k, k] = sqrt(a[k, k] - dot(a[k, ..k], a[k, ..k]));
            a[k + 1.., k] = (a[k + 1.., k] - a[k + 1.., ..k] @ a[k, ..k]) / a[k, k];
            a[k, k + 1..] = 0;
        }";
    case!(body; mut a).close(factor, ROUNDING);
}

#[test]
fn lu_with_row_swaps() {
    let a = floats((37, 37), 1);
    let (mut lu, mut order) = (a.clone(), Array1::from_iter(0..37_i64));
    for k in 0..37 {
        let pivot = (k..37).max_by(|&i, &j| lu[[i, k]].abs().total_cmp(&lu[[j, k]].abs())).unwrap();
        order.swap(k, pivot);
        (0..37).for_each(|j| lu.swap([k, j], [pivot, j]));
        for i in k + 1..37 {
            lu[[i, k]] /= lu[[k, k]];
            (k + 1..37).for_each(|j| lu[[i, j]] -= lu[[i, k]] * lu[[k, j]]);
        }
    }
    let body = "
        let mut order = arange(dim(a, 0));
        for k in 0..dim(a, 0) {
            let pivot = k + argmax(abs(a[k.., k]));
            let row = a[k];
            a[k] = a[pivot];
            a[pivot] = row;
            order[[k, pivot]] = order[[pivot, k]];
            a[k + 1.., k] /= a[k, k];
            a[k + 1.., k + 1..] -= outer(a[k + 1.., k], a[k, k + 1..]);
        }
        order";
    case!(body; mut a).exact((order, lu));
}

#[test]
fn back_substitution() {
    let upper = floats((67, 67), 1).triu(1) * 0.2 + Array2::<f64>::eye(67);
    let solution = floats(67, 2);
    let x = upper.dot(&solution);
    let body = "
        for i in (0..dim(x, 0)).rev() {
            x[i] = (x[i] - dot(upper[i, i + 1..], x[i + 1..])) / upper[i, i];
        }";
    case!(body, upper; mut x).close(solution, ROUNDING);
}

#[test]
fn gram_schmidt() {
    let a = floats((41, 19), 1);
    let mut q = a.clone();
    for k in 0..19 {
        let unit = &q.column(k) / q.column(k).pow2().sum().sqrt();
        for mut later in q.columns_mut().into_iter().skip(k) {
            let along = later.dot(&unit);
            later.scaled_add(-along, &unit);
        }
        q.column_mut(k).assign(&unit);
    }
    let body = "
        for k in 0..dim(a, 1) {
            a[.., k] /= norm(a[.., k]);
            for j in k + 1..dim(a, 1) {
                a[.., j] -= dot(a[.., k], a[.., j]) * a[.., k];
            }
        }";
    case!(body; mut a).close(q, ROUNDING);
}

/// The mean of the four neighbours, added in the order that the kernels use.
fn relaxed(u: &Array2<f64>, i: usize, j: usize) -> f64 {
    0.25 * (u[[i + 1, j]] + u[[i - 1, j]] + u[[i, j + 1]] + u[[i, j - 1]])
}

#[test]
fn gauss_seidel_sweeps() {
    let u = floats((19, 37), 1);
    let mut expected = u.clone();
    for (_, i, j) in ndarray::indices((3, 17, 35)) {
        expected[[i + 1, j + 1]] = relaxed(&expected, i + 1, j + 1);
    }
    let body = "
        for _ in 0..3 {
            for i in 1..dim(u, 0) - 1 {
                for j in 1..dim(u, 1) - 1 {
                    u[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]);
                }
            }
        }";
    case!(body; mut u).exact(expected);
}

#[test]
fn time_stepped_stencil() {
    let body = "
        for _ in 0..steps {
            u[1..-1, 1..-1] = 0.25 * (u[2.., 1..-1] + u[..-2, 1..-1] + u[1..-1, 2..] + u[1..-1, ..-2]);
        }";
    for (height, width, steps) in [(2, 5, 1_i64), (19, 37, 4), (263, 301, 3)] {
        let u = floats((height, width), 1);
        let mut expected = u.clone();
        for _ in 0..steps {
            let before = expected.clone();
            for (i, j) in ndarray::indices((height - 2, width - 2)) {
                expected[[i + 1, j + 1]] = relaxed(&before, i + 1, j + 1);
            }
        }
        case!(body, steps; mut u).exact(expected);
    }
}

#[test]
fn leapfrog_with_rotating_buffers() {
    let start = floats(131, 1);
    let (mut before, mut now) = (start.clone(), start.clone());
    for _ in 0..7 {
        let next =
            Array1::from_shape_fn(131, |i| now[(i + 130) % 131] + now[(i + 1) % 131] - before[i]);
        before = std::mem::replace(&mut now, next);
    }
    let body = "
        let mut before = start;
        let mut now = start;
        for _ in 0..7 {
            let next = roll(now, 1, axis = 0) + roll(now, -1, axis = 0) - before;
            before = now;
            now = next;
        }
        (before, now)";
    case!(body, start).exact((before, now));
}

#[test]
fn edit_distance() {
    let (a, b) = (integers(41, 0..4, 1), integers(67, 0..4, 2));
    let mut table = Array2::from_shape_fn((42, 68), |(i, j)| (i + j) as i64);
    for (i, j) in ndarray::indices((41, 67)) {
        let gap = table[[i, j + 1]].min(table[[i + 1, j]]) + 1;
        table[[i + 1, j + 1]] = gap.min(table[[i, j]] + i64::from(a[i] != b[j]));
    }
    let body = "
        let mut table = [i in 0..dim(a, 0) + 1, j in 0..dim(b, 0) + 1] => i + j;
        for i in 0..dim(a, 0) {
            for j in 0..dim(b, 0) {
                let gap = minimum(table[i, j + 1], table[i + 1, j]) + 1;
                table[i + 1, j + 1] = minimum(gap, table[i, j] + (a[i] != b[j]) as i64);
            }
        }
        table";
    case!(body, a, b).exact(table);
}

#[test]
fn knapsack() {
    let (weight, worth) = (integers(19, 1..40, 1), integers(19, 1..99, 2));
    let mut best = Array1::<i64>::zeros(131);
    for (&weight, &worth) in weight.iter().zip(&worth) {
        for room in (weight as usize..131).rev() {
            best[room] = best[room].max(best[room - weight as usize] + worth);
        }
    }
    let body = "
        let mut best = zeros([131]);
        for i in 0..dim(weight, 0) {
            best[weight[i]..] = maximum(best[weight[i]..], best[..-weight[i]] + worth[i]);
        }
        best";
    case!(body, weight, worth).exact(best);
}

#[test]
fn shortest_paths() {
    let d = integers((37, 37), 1..99, 1);
    let mut expected = d.clone();
    for (k, i, j) in ndarray::indices((37, 37, 37)) {
        expected[[i, j]] = expected[[i, j]].min(expected[[i, k]] + expected[[k, j]]);
    }
    case!("for k in 0..dim(d, 0) { d = minimum(d, d[.., k, NewAxis] + d[k]); }"; mut d)
        .exact(&expected);
    case!("for _ in 0..6 { d = minimum(d, [i, j] => min[k](d[i, k] + d[k, j])); }"; mut d)
        .exact(&expected);
}

#[test]
fn ragged_rows() {
    let mut starts = integers(1032, 0..40, 1);
    starts[0] = 0;
    starts.accumulate_axis_inplace(Axis(0), |before, item| *item += before);
    let count = starts[1031] as usize;
    let (value, column, x) = (whole(count, 2), integers(count, 0..67, 3), whole(67, 4));
    let expected = Array1::from_shape_fn(1031, |r| {
        let row = starts[r] as usize..starts[r + 1] as usize;
        row.fold(0.0, |total, p| total + value[p] * x[column[p] as usize])
    });
    for row in [
        "sum[p in starts[r]..starts[r + 1]](value[p] * x[column[p]])",
        "dot(value[starts[r]..starts[r + 1]], x[column[starts[r]..starts[r + 1]]])",
    ] {
        case!(format!("[r in 0..dim(starts, 0) - 1] => {row}"), starts, value, column, x)
            .exact(&expected);
    }
}

#[test]
fn compaction() {
    let x = whole(1031, 1);
    let kept: Array1<f32> = x.iter().copied().filter(|&v| v > 0.0).collect();
    let mut expected = x.clone();
    expected.slice_mut(s![..kept.len()]).assign(&kept);
    let body = "
        let mut count = 0;
        for i in 0..dim(x, 0) {
            if x[i] > 0 {
                x[count] = x[i];
                count += 1;
            }
        }
        count";
    case!(body; mut x).exact((kept.len() as i64, expected));
}

#[test]
fn conjugate_gradients() {
    let root = floats((37, 37), 1);
    let a = root.dot(&root.t()) + Array2::<f64>::eye(37) * 9.0;
    let solution = floats(37, 2);
    let b = a.dot(&solution);
    let body = "
        let mut x = zeros_like(b);
        let mut r = b;
        let mut p = b;
        while norm(r) > 1e-12 {
            let image = a @ p;
            let before = dot(r, r);
            let step = before / dot(p, image);
            x += step * p;
            r -= step * image;
            p = r + dot(r, r) / before * p;
        }
        x";
    case!(body, a, b).close(solution, ROUNDING);
}

#[test]
fn mandelbrot() {
    let (real, imaginary) = (floats(67, 1) * 1.5, floats(19, 2));
    let expected = Array2::from_shape_fn((19, 67), |(i, j)| {
        let (mut x, mut y, mut count) = (0.0, 0.0, 0_i32);
        while count < 50 && x * x + y * y <= 4.0 {
            (x, y) = (x * x - y * y + real[j], 2.0 * x * y + imaginary[i]);
            count += 1;
        }
        count
    });
    let body = "[i, j] => {
        let mut x = 0.0;
        let mut y = 0.0;
        let mut count = 0;
        while count < 50 && x * x + y * y <= 4.0 {
            let next = x * x - y * y + real[j];
            y = 2.0 * x * y + imaginary[i];
            x = next;
            count += 1;
        }
        count
    }";
    case!(body, real, imaginary).exact(expected);
}

#[test]
fn causal_attention() {
    let (q, k, v) = (floats((37, 19), 1), floats((37, 19), 2), floats((37, 21), 3));
    let weights = (q.dot(&k.t()) / 19.0_f64.sqrt()).exp().tril(0);
    let expected = weights.dot(&v) / weights.sum_axis(Axis(1)).insert_axis(Axis(1));
    let body = "
        let scores[i, j] = if j <= i { dot(q[i], k[j]) / sqrt(dim(q, 1)) } else { -INF };
        softmax(scores) @ v";
    case!(body, q, k, v).close(expected, ROUNDING);
}

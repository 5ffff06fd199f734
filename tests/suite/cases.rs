//! Faults of other tensor systems, at sizes that use vectors, tails and threads.
//!
//! programs/cases.tk has the small inputs. The harness supplies the strides: every check runs on
//! Fortran-order, reversed, spaced and broadcast views.

use ndarray::{Array1, Array2, Array4, Axis, s};

use crate::harness::{case, floats, integers, whole};
use crate::library::{first_maximum, variance};

/// A prime, and long enough to be shared between threads.
const LONG: usize = 200_003;

#[test]
fn negative_and_zero_strides() {
    let (a, b) = (whole(LONG, 1), whole(LONG, 2));
    case!("dot(a[..;-1], b)", a, b).exact(a.slice(s![..;-1]).dot(&b));
    let twos = Array1::from_elem(LONG, 2.0_f32);
    case!("dot(twos, b)", twos, b).exact(2.0 * b.sum());
}

#[test]
fn stride_of_an_axis_of_length_one() {
    let (column, b) = (whole((1031, 1), 1), whole(1031, 2));
    case!("column.t() @ b", column, b).exact(column.t().dot(&b));
    let row = whole((1, 77), 3);
    // A sum of one negative zero may keep its sign.
    case!("column @ row", column, row).close(column.dot(&row), 0.0);
}

#[test]
fn mixed_layouts_under_a_reduction() {
    let (a, b) = (floats((263, 301), 1), floats((301, 263), 2));
    let both = &a.t() + &b;
    let places = both.map_axis(Axis(1), first_maximum);
    let spreads = both.map_axis(Axis(1), |row| variance(row, 0.0));
    case!("let c = a.t() + b; (argmax(c, axis = 1), var(c, axis = 1))", a, b)
        .close((places, spreads), 1e-13);
}

#[test]
fn strided_index() {
    let x = whole((303, 517), 1);
    let pooled = Array2::from_shape_fn((151, 258), |(i, j)| {
        x.slice(s![2 * i..2 * i + 2, 2 * j..2 * j + 2]).sum()
    });
    let body = "[i in 0..dim(x, 0) / 2, j in 0..dim(x, 1) / 2] =>
        sum[p in 0..2, q in 0..2](x[2 * i + p, 2 * j + q])";
    case!(body, x).exact(pooled);
}

#[test]
fn colliding_writes() {
    let (w, h, out) = (whole(1009, 1), whole(131, 2), Array1::<f32>::zeros(1139));
    let mut expected = out.clone();
    for (j, &weight) in w.iter().enumerate() {
        expected.slice_mut(s![j..j + 131]).scaled_add(weight, &h);
    }
    for attribute in ["", "#[parallel]"] {
        let body = "for j in 0..dim(w, 0) { for k in 0..dim(h, 0) { out[j + k] += w[j] * h[k]; } }";
        case!(format!("{attribute} {body}"), w, h; mut out).exact(&expected);
    }
    let (keys, counts) = (integers(LONG, 0..5, 3), Array1::<i64>::zeros(5));
    let tally = Array1::from_shape_fn(5, |k| keys.iter().filter(|&&key| key == k as i64).count());
    case!("counts[keys] += 1;", keys; mut counts).exact(tally.mapv(|n| n as i64));
    let last = Array1::from_shape_fn(5, |k| keys.iter().rposition(|&key| key == k as i64));
    case!("counts[keys] = arange(dim(keys, 0));", keys; mut counts)
        .exact(last.mapv(|place| place.unwrap() as i64));
}

#[test]
fn reading_what_is_being_written() {
    let x = whole(LONG, 1);
    let moved = |source: fn(usize) -> usize| Array1::from_shape_fn(LONG, |i| x[source(i)]);
    case!("x[1..] = x[..-1];"; mut x).exact(moved(|i| i.saturating_sub(1)));
    case!("x[..-1] = x[1..];"; mut x).exact(moved(|i| (i + 1).min(LONG - 1)));
    case!("x = x[..;-1];"; mut x).exact(moved(|i| LONG - 1 - i));
    case!("x -= x[7];"; mut x).exact(&x - x[7]);
    let a = whole((67, 67), 2);
    case!("a = a.t();"; mut a).exact(a.t());
    case!("a = a @ a;"; mut a).exact(a.dot(&a));
}

#[test]
fn empty_axes() {
    let (a, b) = (whole((301, 0), 1), whole((0, 517), 2));
    case!("a @ b", a, b).exact(Array2::<f32>::zeros((301, 517)));
    case!("(sum(a, axis = 1), cumsum(a), softmax(b))", a, b).exact((
        Array1::<f32>::zeros(301),
        &a,
        &b,
    ));
}

#[test]
fn nan_and_ties() {
    let mut x = whole(LONG, 1);
    x[[150_001]] = 9.0;
    x[[70_013]] = 9.0;
    x[[70_020]] = 9.0;
    case!("(argmax(x), argmin(-x), max(x))", x).exact((70_013_i64, 70_013_i64, 9.0_f32));
    x[[LONG - 1]] = f32::NAN;
    x[[180_007]] = f32::NAN;
    case!("(argmax(x), argmin(x), min(x))", x).exact((180_007_i64, 180_007_i64, f32::NAN));
    let nan = x.mapv(f32::is_nan);
    case!("(is_nan(tanh(x)), is_nan(exp(x)), is_nan(relu(x)))", x).exact((&nan, &nan, &nan));
}

#[test]
fn masked_softmax() {
    let kept = [4096, 0, 2051];
    let mut x = Array2::from_elem((4, 4097), f32::NEG_INFINITY);
    let mut expected = Array2::zeros(x.raw_dim());
    for (row, column) in kept.into_iter().enumerate() {
        x[[row, column]] = 0.0;
        expected[[row, column]] = 1.0;
    }
    expected.row_mut(3).fill(f32::NAN);
    case!("(softmax(x), softmax(x.t(), axis = 0))", x).exact((&expected, expected.t()));
}

#[test]
fn long_sums() {
    let bound = 532.0 * f64::from(f32::EPSILON);
    let x = Array1::from_elem(1_000_000, 1.0_f32 / 255.0);
    case!("(sum(x), dot(x, ones_like(x)), cumsum(x)[-1])", x)
        .close((3921.57_f32, 3921.57_f32, 3921.57_f32), bound);
    let one = 1.0_f32;
    let means = "(mean(full([20000000, 2], one), axis = 0), mean(full([100000000], one)))";
    case!(means, one).compiled_only().exact((Array1::from_elem(2, one), one));
}

#[test]
fn cancellation() {
    let x = Array2::from_shape_fn((67, 1028), |(_, j)| 40_000.0 + (j % 4) as f32);
    let expected = x.mapv(|v| (v - 40_001.5) / 1.25001_f32.sqrt());
    // Summing in `f32` may leave the mean one step, 1/256, from its exact value.
    case!("layer_norm(x, ones_like(x[0]), zeros_like(x[0]))", x).close(expected, 1.0 / 256.0);
    case!("var(x, axis = 1)", x).close(Array1::from_elem(67, 1.25_f32), 1e-4);
}

#[test]
fn unasked_rewrites() {
    let x = floats(LONG, 1).mapv(|v| v as f32);
    let y = x.clone();
    let as_written = (&x * &x - &y * &y, &x / 3.0, (&x + 1e4) - 1e4);
    case!("(x * x - y * y, x / 3, (x + 1e4) - 1e4)", x, y).exact(as_written);
    let nan = Array1::from_elem(67, f32::NAN);
    case!("(1 + 0 * nan, nan - nan)", nan).exact((&nan, &nan));
}

#[test]
fn math_at_the_edges() {
    // Rare arguments among ordinary ones, so that the lanes of one vector take different paths.
    let x = Array1::from_shape_fn(1031, |i| if i % 37 == 5 { -24_115_104.0_f32 } else { -2.0 });
    let y = Array1::from_shape_fn(1031, |i| (i % 6) as f32);
    let powers = y.mapv(|n| (-2.0_f32).powi(n as i32));
    case!("(sin(x), tanh(x * 50), pow(-2, y))", x, y)
        .close((x.mapv(f32::sin), x.mapv(|_| -1.0_f32), powers), 2e-7);
}

#[test]
fn full_precision_inside_a_large_product() {
    let mut a = Array2::<f32>::zeros((131, 257));
    a.column_mut(3).fill(1.111_111);
    a.column_mut(200).fill(2.222_222);
    case!("a @ a.t()", a).compiled_only().close(Array2::from_elem((131, 131), 6.172_839_f32), 2e-7);
}

#[test]
fn tail_lanes() {
    for length in [6, 17, 67, 1031] {
        let a = integers(length, -999..999, 1).mapv(|n| n as i32);
        let b = integers(length, 1..9, 2).mapv(|n| n as i32);
        let small = integers(length, 3..127, 3).mapv(|n| n as i8);
        let least = *small.iter().min().unwrap();
        case!("(a % b, min(small), max(-small))", a, b, small).exact((&a % &b, least, -least));
    }
}

#[test]
fn integer_corners() {
    let a = Array1::from_elem(1031, i32::MIN);
    let b = Array1::from_elem(1031, -1_i32);
    case!("(a / b, a % b, -b << (31 - b))", a, b).exact((&a, &b + 1, -&b));
}

#[test]
fn axes_swapped() {
    let (x, w) = (Array4::<f32>::ones((1, 1, 28, 31)), Array4::<f32>::ones((1, 1, 3, 5)));
    let taps = |at: usize, reach: i64, step: usize, length: i64| {
        let offsets = (-reach..=reach).step_by(step);
        offsets.filter(|offset| (0..length).contains(&(at as i64 + offset))).count()
    };
    let expected = Array4::from_shape_fn((1, 1, 28, 31), |(_, _, i, j)| {
        (taps(i, 2, 2, 28) * taps(j, 6, 3, 31)) as f32
    });
    case!("conv2d(x, w, dilation = [2, 3], padding = [2, 6])", x, w).exact(expected);
}

#[test]
fn many_small_products() {
    let (a, b) = (whole((65_536, 2, 3), 1), whole((65_536, 3, 2), 2));
    let expected = ndarray::Array3::from_shape_fn((65_536, 2, 2), |(n, i, j)| {
        (0..3).fold(0.0, |total, k| total + a[[n, i, k]] * b[[n, k, j]])
    });
    case!("a @ b", a, b).compiled_only().exact(expected);
}

use ndarray::{Array1, Array2, ArrayView1, s};

use super::{ROUNDING, map_lanes};
use crate::harness::{case, floats, integers, whole};

fn stable_order(lane: ArrayView1<f32>) -> Array1<i64> {
    let mut order: Vec<_> = (0..lane.len()).collect();
    order.sort_by(|&a, &b| lane[a].total_cmp(&lane[b]));
    order.into_iter().map(|place| place as i64).collect()
}

fn sorted(lane: ArrayView1<f32>) -> Array1<f32> {
    stable_order(lane).mapv(|place| lane[place as usize])
}

#[test]
fn sorting_is_stable_with_nan_last() {
    let x = whole((19, 131), 1).mapv(|v| if v == 3.0 { f32::NAN } else { v * 1.1 });
    for (axis, argument) in [(0, ", axis = 0"), (1, "")] {
        case!(format!("(sort(x{argument}), argsort(x{argument}))"), x)
            .exact((map_lanes(&x, axis, sorted), map_lanes(&x, axis, stable_order)));
    }
}

#[test]
fn zeros_of_either_sign_are_equal() {
    for length in [7, 140] {
        let x = Array1::from_shape_fn(length, |at| if at % 3 == 0 { 0.0 } else { -0.0_f64 });
        case!("(argsort(x), to_bits(sort(x)))", x)
            .exact((Array1::from_iter(0..length as i64), x.mapv(f64::to_bits)));
    }
}

#[test]
fn every_type_sorts_over_its_whole_range() {
    let x = integers(150, i64::MIN..i64::MAX, 1);
    macro_rules! check {
        ($($type:ty),*) => {$(
            let mut expected = x.mapv(|v| v as $type).to_vec();
            expected.sort_by(|a, b| a.partial_cmp(b).unwrap());
            case!(format!("sort(x as {})", stringify!($type)), x).exact(Array1::from(expected));
        )*};
    }
    check!(i8, i64, f64);
}

#[test]
fn topk_takes_the_lowest_value_in_order() {
    let mut x = Array1::from_elem(200, i64::MIN);
    (x[1], x[150]) = (-5, 7);
    case!("topk(x, 5).1", x).exact(ndarray::array![150_i64, 1, 0, 2, 3]);
}

#[test]
fn topk() {
    for (length, k) in [(131, 0_i64), (131, 5), (131, 131), (9, 2)] {
        let x = whole((19, length), 1);
        let (values, places) = (-map_lanes(&-&x, 1, sorted), map_lanes(&-&x, 1, stable_order));
        let first = s![.., ..k as usize];
        case!("topk(x, k)", x, k).exact((values.slice(first), places.slice(first)));
    }
}

#[test]
fn searchsorted() {
    for length in [0, 37, 299] {
        let (table, x) = (
            sorted((floats(length, 1) * 40.0).mapv(|v| v.round() as f32).view()),
            whole((3, 67), 2) * 5.5,
        );
        let expected = x.mapv(|v| table.iter().filter(|&&entry| entry < v).count() as i64);
        case!("searchsorted(table, x)", table, x).exact(expected);
    }
}

#[test]
fn sample() {
    let image = floats((7, 19, 3), 1);
    let (y, x) = (floats(67, 2) * 5.0 + 3.0, floats(67, 3) * 12.0 + 9.0);
    let tent = |at: f64, last: f64, pixel: usize| {
        (1.0 - (at.clamp(0.0, last) - pixel as f64).abs()).max(0.0)
    };
    let expected = Array2::from_shape_fn((67, 3), |(n, c)| {
        let plane = image.slice(s![.., .., c]);
        let terms = plane.indexed_iter();
        terms.map(|((i, j), v)| v * tent(y[n], 6.0, i) * tent(x[n], 18.0, j)).sum::<f64>()
    });
    case!("(sample(image, y, x), sample(image[.., .., 1], y, x))", image, y, x)
        .close((&expected, expected.column(1)), ROUNDING);
}

use ndarray::{Array1, ArrayView1, Axis, Ix1, s};

use super::{ROUNDING, first_maximum, map_lanes, variance};
use crate::harness::{case, floats, integers};

type Reducer = fn(ArrayView1<f64>) -> f64;

#[test]
fn along_each_axis_and_all() {
    let reducers: [(&str, &str, Reducer); 9] = [
        ("sum", "", |v| v.sum()),
        ("prod", "", |v| v.product()),
        ("mean", "", |v| v.sum() / v.len() as f64),
        ("max", "", |v| v.fold(f64::MIN, |a, &b| a.max(b))),
        ("min", "", |v| v.fold(f64::MAX, |a, &b| a.min(b))),
        ("logsumexp", "", |v| v.exp().sum().ln()),
        ("norm", "", |v| v.dot(&v).sqrt()),
        ("var", "", |v| variance(v, 0.0)),
        ("std", ", ddof = 1", |v| variance(v, 1.0).sqrt()),
    ];
    let x = floats((3, 19, 37), 1) * 0.2 + 1.0;
    for (name, more, reducer) in reducers {
        let body = format!(
            "({name}(x, axis = 0{more}), {name}(x, axis = -1{more}), {name}(x{more}),
              {name}(x, axis = 1, keepdims = true{more}), {name}(x, axis = [0, 2]{more}))"
        );
        let along = |axis| x.map_axis(Axis(axis), reducer);
        let outer = Array1::from_shape_fn(19, |j| reducer(x.slice(s![.., j, ..]).flatten().view()));
        let whole = reducer(x.flatten().view());
        let expected = ((along(0), along(2), whole), (along(1).insert_axis(Axis(1)), outer));
        case!(body, x).close(expected, ROUNDING);
    }
}

#[test]
fn large_values_survive() {
    let x = floats(67, 1);
    let expected = (x.exp().sum().ln() + 1e4, variance(x.view(), 0.0));
    case!("(logsumexp(x + 1e4), var(x + 1e4))", x).close(expected, 1e-11);
}

#[test]
fn any_and_all() {
    let x = integers((19, 37), 0..30, 1).mapv(|n| n == 0);
    let along = |axis| x.map_axis(Axis(axis), |lane| lane.iter().any(|&set| set));
    case!("(any(x, axis = 0), all(!x, axis = 1), any(x))", x).exact((along(0), !along(1), true));
}

#[test]
fn places_of_extremes() {
    let x = integers((5, 19, 37), 0..9, 1).mapv(|n| n as f64);
    for axis in 0..3 {
        let places = |x: &ndarray::Array3<f64>| x.map_axis(Axis(axis), first_maximum);
        case!(format!("(argmax(x, axis = {axis}), argmin(x, axis = {axis}))"), x)
            .exact((places(&x), places(&-&x)));
    }
}

fn running(lane: ArrayView1<f64>, combine: fn(f64, f64) -> f64) -> ndarray::Array<f64, Ix1> {
    let mut result = lane.to_owned();
    result.accumulate_axis_inplace(Axis(0), |&before, item| *item = combine(before, *item));
    result
}

#[test]
fn scans() {
    let x = floats((3, 19, 67), 1) * 0.2 + 1.0;
    for (axis, argument) in [(0, ", axis = 0"), (1, ", axis = -2"), (2, "")] {
        let scanned = |combine| map_lanes(&x, axis, |lane| running(lane, combine));
        let expected = (scanned(|a, b| a + b), scanned(|a, b| a * b), scanned(f64::max));
        case!(format!("(cumsum(x{argument}), cumprod(x{argument}), cummax(x{argument}))"), x)
            .close(expected, ROUNDING);
    }
}

#[test]
fn exclusive_and_reversed_scans() {
    let x = integers((5, 67), -9..9, 1);
    let sums = |part: fn(usize) -> std::ops::Range<usize>| {
        map_lanes(&x, 1, |lane| (0..67).map(|i| lane.slice(s![part(i)]).sum()).collect())
    };
    let body = "(scan(x, 0, |a, b| a + b, exclusive = true),
        scan(x, 0, |a, b| a + b, reverse = true),
        scan(x, 0, |a, b| a + b, exclusive = true, reverse = true))";
    case!(body, x).exact((sums(|i| 0..i), sums(|i| i..67), sums(|i| i + 1..67)));
}

/// Composing maps `v -> a v + b` is associative but not commutative.
#[test]
fn general_reductions_and_scans_keep_their_order() {
    for shape in [(19, 67), (2, 70_001)] {
        let (a, b) = (integers(shape, -4..4, 1) * 2 + 1, integers(shape, -9..9, 2));
        let mut states = b.clone();
        for ((row, i), &factor) in a.indexed_iter().filter(|((_, i), _)| *i > 0) {
            states[[row, i]] = factor.wrapping_mul(states[[row, i - 1]]).wrapping_add(b[[row, i]]);
        }
        let compose = "(a, b), (1, 0), |(p, q), (r, s)| (p * r, q * r + s), axis = 1";
        case!(format!("(scan({compose}).1, reduce({compose}).1)"), a, b)
            .exact((&states, states.slice(s![.., -1])));
    }
}

#[test]
fn reducers_in_index_notation() {
    let x = integers((19, 37), -3..4, 1).mapv(|n| n as f64);
    let columns = |reducer: Reducer| x.map_axis(Axis(0), reducer);
    let body = "([j] => prod[i](x[i, j] + 4), [j] => min[i](x[i, j]), mean[i, j](x[i, j]),
        [j] => argmax[i](x[i, j]), all[i, j](x[i, j] < 4), any[i, j](x[i, j] > 3))";
    let least = columns(|v| v.fold(f64::MAX, |a, &b| a.min(b)));
    let numbers = (columns(|v| (&v + 4.0).product()), least, x.sum() / 703.0);
    case!(body, x).close((numbers, (x.map_axis(Axis(0), first_maximum), true, false)), ROUNDING);
}

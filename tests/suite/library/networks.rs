use ndarray::{Array4, ArrayView1, s};

use super::{ROUNDING, map_lanes, variance};
use crate::harness::{case, floats};

#[test]
fn softmaxes() {
    let x = floats((3, 19, 67), 1) * 9.0;
    for (axis, argument) in [(0, ", axis = 0"), (1, ", axis = 1"), (2, "")] {
        let expected = map_lanes(&x, axis, |lane| lane.exp() / lane.exp().sum());
        case!(format!("(softmax(x{argument}), log_softmax(x{argument}))"), x)
            .close((&expected, expected.ln()), ROUNDING);
    }
}

#[test]
fn row_norms() {
    let (x, gain, bias) = (floats((2, 19, 67), 1), floats(67, 2), floats(67, 3));
    let layer = |eps: f64| {
        let unit = |v: ArrayView1<f64>| (&v - v.sum() / 67.0) / (variance(v, 0.0) + eps).sqrt();
        map_lanes(&x, 2, unit) * &gain + &bias
    };
    let rms = |eps: f64| map_lanes(&x, 2, |v| &v / (v.dot(&v) / 67.0 + eps).sqrt()) * &gain;
    case!("(layer_norm(x, gain, bias), layer_norm(x, gain, bias, eps = 0.5))", x, gain, bias)
        .close((layer(1e-5), layer(0.5)), ROUNDING);
    case!("(rms_norm(x, gain), rms_norm(x, gain, eps = 0.5))", x, gain)
        .close((rms(1e-5), rms(0.5)), ROUNDING);
}

#[test]
fn batch_norm() {
    let x = floats((2, 3, 5, 19), 1);
    let (centre, spread, gain, bias) =
        (floats(3, 2), floats(3, 3).abs(), floats(3, 4), floats(3, 5));
    let expected = Array4::from_shape_fn(x.dim(), |(n, c, i, j)| {
        (x[[n, c, i, j]] - centre[c]) / (spread[c] + 1e-5).sqrt() * gain[c] + bias[c]
    });
    case!("batch_norm(x, centre, spread, gain, bias)", x, centre, spread, gain, bias)
        .close(expected, ROUNDING);
}

fn padded(x: &Array4<f64>, [top, left]: [usize; 2], value: f64) -> Array4<f64> {
    let (batch, channels, height, width) = x.dim();
    let mut result =
        Array4::from_elem((batch, channels, height + 2 * top, width + 2 * left), value);
    result.slice_mut(s![.., .., top..top + height, left..left + width]).assign(x);
    result
}

/// How many windows fit down and across.
fn windows(x: &Array4<f64>, reach: [usize; 2], stride: [usize; 2]) -> [usize; 2] {
    [0, 1].map(|axis| (x.shape()[axis + 2] - reach[axis]) / stride[axis] + 1)
}

#[test]
fn conv2d() {
    let x = floats((2, 4, 11, 23), 1);
    for (stride, padding, dilation, groups, outputs) in [
        ([1, 1], [0, 0], [1, 1], 1, 19),
        ([2, 1], [1, 3], [1, 2], 2, 6),
        ([1, 3], [4, 0], [3, 1], 4, 8),
    ] {
        let inputs = 4 / groups;
        let (w, bias) = (floats((outputs, inputs, 3, 5), 2), floats(outputs, 3));
        let image = padded(&x, padding, 0.0);
        let reach = [2 * dilation[0] + 1, 4 * dilation[1] + 1];
        let [rows, columns] = windows(&image, reach, stride);
        let expected = Array4::from_shape_fn((2, outputs, rows, columns), |(n, o, i, j)| {
            let (c, top, left) = (o / (outputs / groups) * inputs, i * stride[0], j * stride[1]);
            let window = image.slice(s![
                n, c..c + inputs, top..top + reach[0];dilation[0], left..left + reach[1];dilation[1]
            ]);
            (&window * &w.slice(s![o, .., .., ..])).sum() + bias[o]
        });
        let body = format!(
            "conv2d(x, w, bias = bias, stride = {stride:?}, padding = {padding:?},
                dilation = {dilation:?}, groups = {groups})"
        );
        case!(&body, x, w, bias).literal_sizes().close(&expected, ROUNDING);
        // With one input to a group, a named count of channels plainly differs from `groups`.
        if inputs > 1 {
            case!(body, x, w, bias).close(expected, ROUNDING);
        }
    }
}

#[test]
fn pooling() {
    let x = floats((2, 3, 11, 41), 1) - 1.0;
    for (settings, size, stride, padding) in [
        ("2", [2, 2], [2, 2], [0, 0]),
        ("[3, 5], stride = [2, 1], padding = [1, 2]", [3, 5], [2, 1], [1, 2]),
        ("[2, 3], padding = 1", [2, 3], [2, 3], [1, 1]),
    ] {
        let pool = |start: f64, combine: fn(f64, f64) -> f64| {
            let image = padded(&x, padding, start);
            let [rows, columns] = windows(&image, size, stride);
            Array4::from_shape_fn((2, 3, rows, columns), |(n, c, i, j)| {
                let (top, left) = (i * stride[0], j * stride[1]);
                let window = image.slice(s![n, c, top..top + size[0], left..left + size[1]]);
                window.fold(start, |a, &b| combine(a, b))
            })
        };
        let means = pool(0.0, |a, b| a + b) / (size[0] * size[1]) as f64;
        case!(format!("(max_pool2d(x, {settings}), avg_pool2d(x, {settings}))"), x)
            .close((pool(f64::MIN, f64::max), means), ROUNDING);
    }
}

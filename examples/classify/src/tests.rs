//! A narrow network with random weights against plain loops, and the resizing against `image`'s.

use image::imageops::{self, FilterType};
use image::{Rgb, RgbImage};
use tensor_kernel::ndarray::{
    Array1, Array3, ArrayView, ArrayView3, Axis, Dimension, IntoDimension, indices, s,
};

use crate::model::{Block, Conv, ResNet, Stage, logits, prepare};

fn random<'a, I: Dimension>(shape: impl IntoDimension<Dim = I>, low: f32) -> ArrayView<'a, f32, I> {
    let shape = shape.into_dimension();
    let values: Vec<f32> = (0..shape.size()).map(|_| low + fastrand::f32()).collect();
    ArrayView::from_shape(shape, values.leak()).unwrap()
}

fn random_conv<'a>(inputs: usize, outputs: usize, side: usize) -> Conv<'a> {
    let [mean, var, gain, bias] = [-0.5, 1.0, 0.2, -0.3].map(|low| random(outputs, low));
    Conv { weight: random((outputs, inputs, side, side), -0.5), mean, var, gain, bias }
}

fn random_block<'a>(inputs: usize, outputs: usize) -> Block<'a> {
    Block { first: random_conv(inputs, outputs, 3), second: random_conv(outputs, outputs, 3) }
}

fn random_stage<'a>(c: usize) -> Stage<'a> {
    let shortcut = random_conv(c, 2 * c, 1);
    Stage { entry: random_block(c, 2 * c), shortcut, exit: random_block(2 * c, 2 * c) }
}

fn conv(x: &Array3<f64>, layer: &Conv, stride: usize) -> Array3<f64> {
    let (outputs, inputs, side, _) = layer.weight.dim();
    let shape = (outputs, x.dim().1.div_ceil(stride), x.dim().2.div_ceil(stride));
    Array3::from_shape_fn(shape, |(o, i, j)| {
        let at = |centre: usize, tap: usize| (centre * stride + tap).wrapping_sub(side / 2);
        let term = |(c, r, s)| {
            x.get((c, at(i, r), at(j, s))).unwrap_or(&0.0) * f64::from(layer.weight[[o, c, r, s]])
        };
        let total: f64 = indices((inputs, side, side)).into_iter().map(term).sum();
        let [mean, var, gain, bias] =
            [layer.mean, layer.var, layer.gain, layer.bias].map(|values| f64::from(values[o]));
        (total - mean) / (var + 1e-5).sqrt() * gain + bias
    })
}

fn relu(x: Array3<f64>) -> Array3<f64> {
    x.mapv_into(|x| x.max(0.0))
}

fn residual(x: &Array3<f64>, block: &Block, shortcut: &Array3<f64>, stride: usize) -> Array3<f64> {
    relu(conv(&relu(conv(x, &block.first, stride)), &block.second, 1) + shortcut)
}

fn plain_logits(image: ArrayView3<f32>, net: &ResNet) -> Array1<f64> {
    let stem = relu(conv(&image.mapv(f64::from), &net.stem, 2));
    let (channels, h, w) = stem.dim();
    let mut x = Array3::from_shape_fn((channels, h.div_ceil(2), w.div_ceil(2)), |(c, i, j)| {
        let window = |at: usize, length: usize| (2 * at).saturating_sub(1)..length.min(2 * at + 2);
        stem.slice(s![c, window(i, h), window(j, w)]).fold(f64::MIN, |a, &b| a.max(b))
    });
    for block in net.blocks {
        x = residual(&x, block, &x, 1);
    }
    for stage in [net.half, net.quarter, net.eighth] {
        x = residual(&x, &stage.entry, &conv(&x, &stage.shortcut, 2), 2);
        x = residual(&x, &stage.exit, &x, 1);
    }
    let features: Array1<f64> = x.outer_iter().map(|plane| plane.mean().unwrap()).collect();
    net.weight.mapv(f64::from).dot(&features) + net.bias.mapv(f64::from)
}

#[test]
fn the_network_agrees_with_plain_loops() {
    fastrand::seed(1);
    let net = ResNet {
        stem: random_conv(3, 3, 7),
        blocks: &[random_block(3, 3), random_block(3, 3)],
        half: random_stage(3),
        quarter: random_stage(6),
        eighth: random_stage(12),
        weight: random((10, 24), -0.5),
        bias: random(10, -0.5),
    };
    let images = random((2, 3, 37, 70), -0.5);
    let scores = logits(&images, &net);
    for (image, scores) in images.axis_iter(Axis(0)).zip(scores.rows()) {
        let expected = plain_logits(image, &net);
        let errors = (scores.mapv(f64::from) - &expected).abs() / expected.dot(&expected).sqrt();
        assert!(errors.iter().all(|&error| error < 1e-5), "{scores} should be {expected}");
    }
}

#[test]
fn resizing_agrees_with_the_image_crate() {
    fastrand::seed(2);
    let (mean, deviation) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
    // The picture's size, the size that it is given, and the corner of the square.
    for ((h, w), (rows, columns), (top, left)) in
        [((50, 83), (20, 33), (2, 8)), ((14, 8), (35, 20), (10, 2))]
    {
        // Middling levels, since only Pillow clips between its two passes.
        let picture = RgbImage::from_fn(w, h, |_, _| Rgb([(); 3].map(|()| fastrand::u8(70..190))));
        let expected = imageops::resize(&picture, columns, rows, FilterType::CatmullRom);
        let picture = ArrayView3::from_shape((h as usize, w as usize, 3), &picture).unwrap();
        for ((c, y, x), value) in prepare(&picture, 20, 16).indexed_iter() {
            let level = (value * deviation[c] + mean[c]) * 255.0;
            let expected = expected[(left + x as u32, top + y as u32)][c];
            // It also rounds between them.
            assert!((level - f32::from(expected)).abs() < 1.01, "{level} should be {expected}");
        }
    }
}

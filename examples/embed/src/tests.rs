//! A small model with random weights, against plain ndarray in `f64` on each sentence alone.

use tensor_kernel::ndarray::{Array1, Array2, ArrayView, Axis, Dimension, IntoDimension, array, s};

use crate::model::{Bert, Layer, Linear, Norm, embed};

const D: usize = 24;
const HEADS: usize = 3;

fn random<'a, I: Dimension>(shape: impl IntoDimension<Dim = I>) -> ArrayView<'a, f32, I> {
    let shape = shape.into_dimension();
    let values: Vec<f32> = (0..shape.size()).map(|_| fastrand::f32() - 0.5).collect();
    ArrayView::from_shape(shape, values.leak()).unwrap()
}

fn linear(x: &Array2<f64>, layer: &Linear) -> Array2<f64> {
    x.dot(&layer.weight.mapv(f64::from).t()) + layer.bias.mapv(f64::from)
}

fn normalise(mut x: Array2<f64>, norm: &Norm) -> Array2<f64> {
    for mut row in x.rows_mut() {
        let (mean, variance) = (row.mean().unwrap(), row.var(0.0));
        row.mapv_inplace(|x| (x - mean) / (variance + f64::from(norm.eps)).sqrt());
    }
    x * norm.weight.mapv(f64::from) + norm.bias.mapv(f64::from)
}

fn attention(x: &Array2<f64>, layer: &Layer) -> Array2<f64> {
    let [q, k, v] = [layer.query, layer.key, layer.value].map(|part| linear(x, &part));
    let (mut mixed, width) = (Array2::zeros(x.dim()), D / HEADS);
    for first in (0..D).step_by(width) {
        let head = s![.., first..first + width];
        let weights = (q.slice(head).dot(&k.slice(head).t()) / (width as f64).sqrt()).exp();
        let weights = &weights / weights.sum_axis(Axis(1)).insert_axis(Axis(1));
        mixed.slice_mut(head).assign(&weights.dot(&v.slice(head)));
    }
    linear(&mixed, &layer.merge)
}

fn embed_one(ids: &[u32], bert: &Bert) -> Array1<f64> {
    let x = Array2::from_shape_fn((ids.len(), D), |(s, d)| {
        bert.words[[ids[s] as usize, d]] + bert.positions[[s, d]] + bert.segments[[0, d]]
    });
    let mut x = normalise(x.mapv(f64::from), &bert.norm);
    for layer in bert.layers {
        x = normalise(attention(&x, layer) + x, &layer.attention_norm);
        let hidden = linear(&x, &layer.up).mapv(|x| x * libm::erfc(-x / 2_f64.sqrt()) / 2.0);
        x = normalise(linear(&hidden, &layer.down) + x, &layer.output_norm);
    }
    let mean = x.mean_axis(Axis(0)).unwrap();
    &mean / mean.dot(&mean).sqrt()
}

fn random_bert<'a>() -> Bert<'a> {
    fastrand::seed(1);
    let linear =
        |inputs, outputs| Linear { weight: random((outputs, inputs)), bias: random(outputs) };
    let norm = || Norm { weight: random(D), bias: random(D), eps: 1e-3 };
    let layer = || Layer {
        query: linear(D, D),
        key: linear(D, D),
        value: linear(D, D),
        merge: linear(D, D),
        attention_norm: norm(),
        up: linear(D, 70),
        down: linear(70, D),
        output_norm: norm(),
    };
    Bert {
        words: random((50, D)),
        positions: random((20, D)),
        segments: random((2, D)),
        norm: norm(),
        layers: vec![layer(), layer()].leak(),
        heads: HEADS,
    }
}

#[test]
fn a_padded_batch_gives_what_each_sentence_does_alone() {
    let bert = random_bert();
    for lengths in [&[5][..], &[19, 1, 7, 18, 2]] {
        let shape = (lengths.len(), lengths[0]);
        let ids = Array2::from_shape_simple_fn(shape, || fastrand::u32(..50));
        let vectors = embed(&ids, &Array2::from_shape_fn(shape, |(b, s)| s < lengths[b]), &bert);
        for (b, &length) in lengths.iter().enumerate() {
            let expected = embed_one(&ids.row(b).to_vec()[..length], &bert);
            let errors = (vectors.row(b).mapv(f64::from) - expected).abs();
            assert!(errors.iter().all(|&error| error < 1e-5), "sentence {b} is off by {errors}");
        }
    }
}

#[test]
fn a_word_that_the_model_lacks_is_an_error() {
    let error = embed::checked(&array![[50]], &array![[true]], &random_bert()).unwrap_err();
    assert!(error.message().contains("index 50"), "{error}");
}

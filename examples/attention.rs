//! Attention with a mask of one's own, written as a rule on positions. No mask is ever stored.
//!
//!     scripts/with-mlir cargo run --release --example attention

use tensor_kernel::ndarray::{Array2, Array3, Axis, array};

tensor_kernel::tensor_kernel! {
    /// Each token sees the last `window` tokens up to itself, but none from another document.
    fn attend(q: f32[H, S, D], k: f32[H, S, D], v: f32[H, S, E], document: i32[S], window: i64) -> f32[H, S, E] {
        let visible[i, j] = document[i] == document[j] && j <= i && i - j < window;
        let scores[h, i, j] = sum[d](q[h, i, d] * k[h, j, d]) / sqrt(D);
        softmax(select(visible, scores, -INF)) @ v
    }
}

fn waves(shape: (usize, usize, usize), pace: f32) -> Array3<f32> {
    Array3::from_shape_fn(shape, |(h, s, d)| (pace * (7 * h + 3 * s + d) as f32).sin())
}

fn main() {
    let (q, k) = (waves((1, 8, 16), 0.3), waves((1, 8, 16), 0.4));
    // With the identity for values, the result is the weights themselves.
    let identity = Array2::eye(8).insert_axis(Axis(0));
    let weights = attend(&q, &k, &identity, &array![0, 0, 0, 0, 0, 1, 1, 1], 3);
    println!("What each token attends to:\n{:.2}", weights.index_axis(Axis(0), 0));
}

#[test]
fn it_agrees_with_attention_over_a_slice() {
    use tensor_kernel::ndarray::s;
    let [q, k, v] = [0.3, 0.4, 0.5].map(|pace| waves((2, 40, 9), pace));
    let document = (0..40).map(|token| token / 25).collect::<tensor_kernel::ndarray::Array1<_>>();
    for ((h, i, e), &value) in attend(&q, &k, &v, &document, 6).indexed_iter() {
        let seen = i.saturating_sub(5).max(i / 25 * 25)..=i;
        let weights = (k.slice(s![h, seen.clone(), ..]).dot(&q.slice(s![h, i, ..])) / 3.0).exp();
        assert!((value - weights.dot(&v.slice(s![h, seen, e])) / weights.sum()).abs() < 1e-5);
    }
}

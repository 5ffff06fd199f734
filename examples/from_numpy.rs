//! A NumPy function, ported line by line: logistic regression by gradient descent.
//!
//!     scripts/with-mlir cargo run --release --example from_numpy

use tensor_kernel::ndarray::{Array1, array};

tensor_kernel::tensor_kernel! {
    // def fit(x, y, steps, rate):
    fn fit(x: f64[N, D], y: f64[N], steps: usize, rate: f64) -> (f64[D], f64) {
        // x = (x - x.mean(axis=0)) / x.std(axis=0)
        let x = (x - x.mean(axis = 0)) / x.std(axis = 0);
        // w, b = np.zeros(x.shape[1]), 0.0
        let (mut w, mut b) = (zeros([D]), 0.0);
        // for _ in range(steps):
        for _ in 0..steps {
            // error = 1 / (1 + np.exp(-(x @ w + b))) - y
            let error = 1 / (1 + exp(-(x @ w + b))) - y;
            // w -= rate * (x.T @ error) / len(x)
            w -= rate * (x.t() @ error) / N;
            // b -= rate * error.mean()
            b -= rate * error.mean();
        }
        // return w, np.mean((x @ w + b > 0) == (y > 0.5))
        (w, mean(((x @ w + b > 0) == (y > 0.5)) as f64))
    }
}

/// Who passed, by hours of study and hours of sleep.
fn fit_exam() -> (Array1<f64>, f64) {
    let hours =
        array![[1., 8.], [2., 5.], [3., 7.], [4., 4.], [4., 8.], [5., 6.], [6., 5.], [7., 7.]];
    fit(&hours, &array![0., 0., 1., 0., 0., 1., 1., 1.], 200, 0.5)
}

fn main() {
    let (weights, accuracy) = fit_exam();
    println!("weights {weights:.4}, accuracy {accuracy}");
}

#[test]
fn it_gives_what_numpy_does() {
    let (weights, accuracy) = fit_exam();
    assert!(
        (weights - array![2.326_504_794_713_774, 0.437_245_528_988_086])
            .iter()
            .all(|error| error.abs() < 1e-12)
    );
    assert_eq!(accuracy, 0.75);
}

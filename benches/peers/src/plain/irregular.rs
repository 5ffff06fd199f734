use ndarray::prelude::*;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::scalar::random_payoff;

pub fn mandelbrot(re: &ArrayRef1<f32>, im: &ArrayRef1<f32>, limit: i32) -> Array2<i32> {
    Array2::from_shape_fn((im.len(), re.len()), |(i, j)| {
        let (mut x, mut y, mut steps) = (0.0, 0.0, 0);
        while steps < limit && x * x + y * y <= 4.0 {
            (x, y) = (x * x - y * y + re[j], 2.0 * x * y + im[i]);
            steps += 1;
        }
        steps
    })
}

pub fn histogram(keys: &ArrayRef1<i32>, bins: usize) -> Array1<i64> {
    let mut counts = Array1::zeros(bins);
    keys.for_each(|&key| counts[key as usize] += 1);
    counts
}

pub fn embedding(table: &ArrayRef2<f32>, ids: &ArrayRef1<i64>) -> Array2<f32> {
    table.select(Axis(0), &ids.iter().map(|&id| id as usize).collect::<Vec<_>>())
}

pub fn csr_vector(
    starts: &ArrayRef1<i32>,
    columns: &ArrayRef1<i32>,
    values: &ArrayRef1<f32>,
    x: &ArrayRef1<f32>,
) -> Array1<f32> {
    Array1::from_shape_fn(starts.len() - 1, |r| {
        let entries = starts[r] as usize..starts[r + 1] as usize;
        entries.map(|p| values[p] * x[columns[p] as usize]).sum()
    })
}

pub fn cholesky(a: &ArrayRef2<f64>) -> Array2<f64> {
    let mut l = Array2::<f64>::zeros(a.dim());
    for j in 0..a.nrows() {
        let column = &a.slice(s![j.., j]) - l.slice(s![j.., ..j]).dot(&l.slice(s![j, ..j]));
        let pivot = column[0].sqrt();
        l.slice_mut(s![j.., j]).assign(&(column / pivot));
    }
    l
}

pub fn monte_carlo(paths: usize, seed: u64) -> f32 {
    let mut random = SmallRng::seed_from_u64(seed);
    Array1::from_shape_simple_fn(paths, || random_payoff(&mut random)).sum() / paths as f32
}

use ndarray::prelude::*;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rayon::prelude::*;

use super::loops::{GRAIN, LANES, accumulate, fill, flat, row};
use crate::scalar::random_payoff;

pub fn mandelbrot(re: &ArrayRef1<f32>, im: &ArrayRef1<f32>, limit: i32) -> Array2<i32> {
    fill((im.len(), re.len()), re.len(), 50, |i, counts| {
        let im = im[i];
        for (counts, re) in counts.chunks_mut(LANES).zip(flat(re).chunks(LANES)) {
            let re: [f32; LANES] = std::array::from_fn(|l| re[l.min(re.len() - 1)]);
            let (mut x, mut y, mut steps) = ([0.0_f32; LANES], [0.0_f32; LANES], [0; LANES]);
            for _ in 0..limit {
                // A point that has escaped never comes back, so it need not be held still.
                let mut inside = 0;
                for l in 0..LANES {
                    let stays = i32::from(x[l] * x[l] + y[l] * y[l] <= 4.0);
                    (x[l], y[l]) = (x[l] * x[l] - y[l] * y[l] + re[l], 2.0 * x[l] * y[l] + im);
                    steps[l] += stays;
                    inside |= stays;
                }
                if inside == 0 {
                    break;
                }
            }
            counts.copy_from_slice(&steps[..counts.len()]);
        }
    })
}

pub fn histogram(keys: &ArrayRef1<i32>, bins: usize) -> Array1<i64> {
    let keys = flat(keys);
    Array1::from_vec(accumulate(
        keys.len(),
        bins,
        0,
        |a, b| a + b,
        |counts, share| {
            keys[share].iter().for_each(|&key| counts[key as usize] += 1);
        },
    ))
}

pub fn embedding(table: &ArrayRef2<f32>, ids: &ArrayRef1<i64>) -> Array2<f32> {
    let (width, table, ids) = (table.ncols(), flat(table), flat(ids));
    fill((ids.len(), width), width, 1, |i, y| y.copy_from_slice(row(table, width, ids[i] as usize)))
}

pub fn csr_vector(
    starts: &ArrayRef1<i32>,
    columns: &ArrayRef1<i32>,
    values: &ArrayRef1<f32>,
    x: &ArrayRef1<f32>,
) -> Array1<f32> {
    let (columns, values, x) = (flat(columns), flat(values), flat(x));
    let sums = flat(starts).par_windows(2).with_min_len(GRAIN / 32).map(|ends| {
        let entries = ends[0] as usize..ends[1] as usize;
        let pairs = values[entries.clone()].iter().zip(&columns[entries]);
        pairs.map(|(value, &column)| value * x[column as usize]).sum::<f32>()
    });
    Array1::from_vec(sums.collect())
}

pub fn monte_carlo(paths: usize, seed: u64) -> f32 {
    const BATCH: usize = 4096;
    let sums = (0..paths).into_par_iter().step_by(BATCH).map(|first| {
        let mut random = SmallRng::seed_from_u64(seed + first as u64);
        (first..paths.min(first + BATCH)).map(|_| random_payoff(&mut random)).sum::<f32>()
    });
    sums.sum::<f32>() / paths as f32
}

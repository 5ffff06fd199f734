//! k-means clustering, for `f32` and `f64`. All the arithmetic is in `lloyd.tk`.

#[cfg(test)]
mod tests;

use tensor_kernel::ndarray::{Array2, ArrayRef2};
use tensor_kernel::{Error, Float};

tensor_kernel::tensor_kernel! { use "src/lloyd.tk"; }

/// The centres of `k` clusters of the rows of `points`, once none moves, or after `most_steps`.
///
/// # Errors
///
/// If there are no points, or a step is taken with no centres.
pub fn fit<T: Float>(
    points: &ArrayRef2<T>,
    k: usize,
    most_steps: usize,
    seed: u64,
) -> Result<Array2<T>, Error> {
    let mut centres = choose_centres::checked(points, k, seed)?;
    for _ in 0..most_steps {
        if step::checked(points, &mut centres)? == T::zero() {
            break;
        }
    }
    Ok(centres)
}

//! What the example programs share. None of it is arithmetic.

#[cfg(feature = "models")]
mod hub;
#[cfg(feature = "models")]
pub mod models;
#[cfg(feature = "pictures")]
pub mod pictures;

use std::time::{Duration, Instant};

/// Does `work`. If `is_timed`, goes on repeating it for half a second, and prints its best and
/// median times to standard error.
pub fn run<T, E>(is_timed: bool, mut work: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let result = work()?;
    if is_timed {
        let (mut times, first) = (Vec::new(), Instant::now());
        while times.len() < 3 || first.elapsed() < Duration::from_millis(500) {
            let start = Instant::now();
            work()?;
            times.push(1000.0 * start.elapsed().as_secs_f64());
        }
        times.sort_by(f64::total_cmp);
        eprintln!("best {:.3} ms, median {:.3} ms", times[0], times[times.len() / 2]);
    }
    Ok(result)
}

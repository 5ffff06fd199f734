//! Draws the Mandelbrot set. Each pixel has a `while` loop of its own, yet they run in vector lanes.
//!
//!     scripts/with-mlir cargo run --release --example mandelbrot

use std::{fs, io};

tensor_kernel::tensor_kernel! {
    /// How many steps each point takes to escape, up to `limit`.
    fn escape_times(height: usize, width: usize, limit: i32) -> i32[height, width] {
        let (xs, ys) = (linspace(-2.2, 0.8, width), linspace(-1.0, 1.0, height));
        [row, column] => {
            let (mut x, mut y, mut steps) = (0.0, 0.0, 0);
            while steps < limit && x * x + y * y <= 4 {
                (x, y) = (x * x - y * y + xs[column], 2 * x * y + ys[row]);
                steps += 1;
            }
            steps
        }
    }

    fn paint(steps: i32[H, W], limit: i32) -> u8[H, W, 3] {
        let steps = steps[.., .., NewAxis];
        let colour = 0.5 + 0.5 * cos(0.6 * sqrt(steps as f32) + [3.0, 2.6, 2.0]);
        select(steps < limit, 255 * colour, 0) as u8
    }
}

fn main() -> Result<(), String> {
    let (height, width, limit) = (1000, 1500, 500);
    let mut file = format!("P6 {width} {height} 255\n").into_bytes();
    file.extend(&paint(&escape_times(height, width, limit), limit));
    let failed = |error: io::Error| format!("cannot write mandelbrot.ppm: {error}");
    fs::write("mandelbrot.ppm", file).map_err(failed)?;
    println!("Wrote mandelbrot.ppm.");
    Ok(())
}

#[test]
fn the_times_agree_with_a_plain_loop() {
    for ((row, column), &steps) in escape_times(9, 37, 60).indexed_iter() {
        let c = (-2.2 + column as f64 * (3.0 / 36.0), -1.0 + row as f64 / 4.0);
        let next = |&(x, y): &(f64, f64)| Some((x * x - y * y + c.0, 2.0 * x * y + c.1));
        let orbit = std::iter::successors(Some((0.0, 0.0)), next).take(60);
        assert_eq!(steps as usize, orbit.take_while(|(x, y)| x * x + y * y <= 4.0).count());
    }
}

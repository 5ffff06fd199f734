//! Colour quantisation: k-means on a picture's pixels.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use example_support::pictures;
use tensor_kernel::ndarray::{Array2, Array3};
use tensor_kernel::{Float, tensor_kernel};

tensor_kernel! {
    fn colours<T: f32 | f64>(picture: u8[H, W, 3]) -> T[H * W, 3] {
        reshape(picture, [-1, 3]) as T
    }

    fn repaint<T: f32 | f64>(palette: T[K, 3], labels: i64[h * w], h: usize, w: usize) -> u8[h, w, 3] {
        (round(palette) as u8)[reshape(labels, [h, w])]
    }
}

/// Repaints a picture in a few colours, and prints them.
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG file
    input: PathBuf,
    #[arg(default_value = "quantised.png")]
    output: PathBuf,
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    colours: u16,
    /// Stop after so many steps, even if the colours still change
    #[arg(long, default_value_t = 100)]
    steps: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Compute in f64, not f32
    #[arg(long)]
    double: bool,
    /// Time one step
    #[arg(long)]
    time: bool,
}

fn quantise<T: Float>(picture: &Array3<u8>, options: &Arguments) -> Result<Array3<u8>> {
    let points: Array2<T> = colours::checked(picture)?;
    let palette = kmeans::fit(&points, options.colours.into(), options.steps, options.seed)?;
    if options.time {
        example_support::run(true, || kmeans::step::checked(&points, &mut palette.clone()))?;
    }
    for colour in palette.rows() {
        println!("{:8.4} {:8.4} {:8.4}", colour[0], colour[1], colour[2]);
    }
    let (height, width, _) = picture.dim();
    Ok(repaint::checked(&palette, &kmeans::nearest::checked(&points, &palette)?, height, width)?)
}

fn main() -> Result<()> {
    let options = Arguments::parse();
    let picture = pictures::load(&options.input)?;
    let quantise = if options.double { quantise::<f64> } else { quantise::<f32> };
    pictures::save(&options.output, &quantise(&picture, &options)?)
}

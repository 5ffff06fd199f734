//! Flow past a cylinder. All the arithmetic is in `lattice.tk`.

#[cfg(feature = "mpi")]
mod ranks;
#[cfg(test)]
mod tests;

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use example_support::pictures;
use tensor_kernel::Error;
use tensor_kernel::ndarray::{Array2, Array3};

tensor_kernel::tensor_kernel! { use "src/lattice.tk"; }

/// Of the stream, in cells per step.
const SPEED: f32 = 0.1;

/// Simulates a stream that meets a cylinder, and paints the vortices behind it.
#[derive(Parser)]
struct Channel {
    /// Where to write the picture
    #[arg(default_value = "fluid.png")]
    picture: PathBuf,
    #[arg(long, default_value_t = 1000, value_parser = side())]
    width: usize,
    #[arg(long, default_value_t = 300, value_parser = side())]
    height: usize,
    #[arg(long, default_value_t = 20_000)]
    steps: usize,
    /// The stream's speed times the cylinder's diameter, over the viscosity
    #[arg(long, default_value_t = 150, value_parser = clap::value_parser!(u16).range(1..))]
    reynolds: u16,
    /// Also write the field, as 9 x HEIGHT x WIDTH raw f32
    #[arg(long)]
    field: Option<PathBuf>,
    /// Time the simulation, in one process
    #[arg(long)]
    time: bool,
}

fn side() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(3..=1_000_000)
}

impl Channel {
    fn radius(&self) -> f32 {
        self.height as f32 / 15.0
    }

    fn viscosity(&self) -> f32 {
        SPEED * 2.0 * self.radius() / f32::from(self.reynolds)
    }

    /// Which cells of these rows are solid.
    fn solid(&self, rows: &Range<usize>) -> Result<Array2<bool>, Error> {
        cylinder::checked(rows.start, rows.len(), self.height, self.width, self.radius())
    }

    fn simulate(&self) -> Result<Array3<f32>, Error> {
        let solid = self.solid(&(0..self.height))?;
        let mut f = stream::checked(self.height, self.width, SPEED)?;
        advance::checked(&mut f, &solid, self.viscosity(), self.steps)?;
        Ok(f)
    }

    fn write(&self, f: &Array3<f32>) -> Result<()> {
        ensure!(is_stable(f), "the flow blew up; lower --reynolds, or raise --height");
        if let Some(path) = &self.field {
            let values = f.as_slice().expect("a kernel's result is in standard layout");
            fs::write(path, bytemuck::cast_slice(values))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let picture = paint::checked(f, &self.solid(&(0..self.height))?, SPEED / self.radius())?;
        pictures::save(&self.picture, &picture)?;
        println!("Wrote {}.", self.picture.display());
        Ok(())
    }
}

fn main() -> Result<()> {
    let channel = Channel::parse();
    #[cfg(feature = "mpi")]
    if !channel.time {
        return ranks::simulate(&channel)?.map_or(Ok(()), |f| channel.write(&f));
    }
    channel.write(&example_support::run(channel.time, || channel.simulate())?)
}

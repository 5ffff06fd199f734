//! Names what is in a picture, with ResNet-18. All the arithmetic is in the two `.tk` files.

mod model;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use example_support::models::{self, Weights};
use example_support::{pictures, run};
use serde::Deserialize;
use tensor_kernel::ndarray::Axis;

use crate::model::{likeliest, logits, prepare};

/// The network sees a square with this side, from the middle 95% of the picture's shorter side.
const SIDE: usize = 224;
const RESIZED: usize = SIDE * 100 / 95;

/// Prints the five likeliest ImageNet classes of a picture.
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG file
    picture: PathBuf,
    /// A ResNet-18: a folder, or a name on the Hugging Face hub
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: String,
    /// A folder or a model on the hub whose config.json names the classes, which timm's does not
    #[arg(long, default_value = "microsoft/resnet-50")]
    labels: String,
    /// Time the resizing, then the network
    #[arg(long)]
    time: bool,
}

#[derive(Deserialize)]
struct Labels {
    id2label: HashMap<i64, String>,
}

fn main() -> Result<()> {
    let Arguments { picture, model, labels, time } = Arguments::parse();
    let picture = pictures::load(&picture)?;
    let weights = Weights::open(&model)?;
    let blocks = model::first_blocks(&weights)?;
    let net = model::resnet(&weights, &blocks)?;
    let Labels { id2label } = models::config(&labels)?;

    let images = run(time, || prepare::checked(&picture, RESIZED, SIDE))?.insert_axis(Axis(0));
    let (probabilities, classes) = run(time, || logits::checked(&images, &net))
        .and_then(|scores| likeliest::checked(&scores.row(0), 5))
        .with_context(|| format!("cannot run {}", weights.path.display()))?;
    for (probability, class) in probabilities.iter().zip(classes) {
        let name = id2label.get(&class);
        let name = name.with_context(|| format!("config.json of {labels} has no class {class}"))?;
        println!("{probability:.5} {class:>4}  {name}");
    }
    Ok(())
}

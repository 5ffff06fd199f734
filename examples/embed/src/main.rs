//! Sentence embeddings with MiniLM. All the arithmetic is in `bert.tk`.

mod model;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use example_support::models::{self, Weights};
use tensor_kernel::ndarray::{Array2, Axis, concatenate};
use tokenizers::{EncodeOptions, Encoding, TruncationParams};

use crate::model::{Bert, embed, similarity};

/// The most sentences that are padded to one length and run together.
const BATCH: usize = 32;
/// The model's authors cut longer texts here.
const MOST_TOKENS: usize = 256;

/// Turns sentences into vectors, and prints how alike each two are.
#[derive(Parser)]
struct Arguments {
    #[arg(required = true)]
    sentences: Vec<String>,
    /// Print the vectors instead, as a JSON list
    #[arg(long)]
    json: bool,
    /// A BERT model: a folder, or a name on the Hugging Face hub
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// Run on the first GPU
    #[arg(long)]
    cuda: bool,
    /// Time the model, from tokens to vectors
    #[arg(long)]
    time: bool,
}

/// Each sentence's tokens, and which of them are not padding.
type Batch = (Array2<u32>, Array2<bool>);

fn tokenise(model: &str, sentences: Vec<String>) -> Result<Vec<Batch>> {
    let parse = |text: &str| tokenizers::from_str(text).map_err(|error| anyhow!(error));
    let tokenizer = models::read(model, "tokenizer.json", parse)?;
    let mut cut = TruncationParams::default();
    cut.max_length = MOST_TOKENS;
    let options = EncodeOptions::default().without_padding().with_truncation(cut);
    let tokens = tokenizer.encode(sentences, &options).wait().map_err(|error| anyhow!(error))?;
    Ok(tokens.chunks(BATCH).map(pad).collect())
}

fn pad(sentences: &[Encoding]) -> Batch {
    let shape = (sentences.len(), sentences.iter().map(Encoding::len).max().unwrap_or(0));
    let ids = Array2::from_shape_fn(shape, |(b, s)| sentences[b].ids().get(s).copied());
    (ids.mapv(|id| id.unwrap_or(0)), ids.mapv(|id| id.is_some()))
}

fn on_cpu(batches: &[Batch], bert: &Bert, is_timed: bool) -> Result<Vec<Array2<f32>>> {
    let one = |(ids, mask): &Batch| Ok(embed::checked(ids, mask, bert)?);
    example_support::run(is_timed, || batches.iter().map(one).collect())
}

#[cfg(feature = "cuda")]
fn on_gpu(batches: &[Batch], bert: &Bert, is_timed: bool) -> Result<Vec<Array2<f32>>> {
    let gpu = tensor_kernel::cuda::Device::new(0)?;
    let bert = gpu.upload(bert)?;
    let one = |(ids, mask): &Batch| {
        Ok(embed::cuda(&gpu.upload(ids)?, &gpu.upload(mask)?, &bert)?.download()?)
    };
    example_support::run(is_timed, || batches.iter().map(one).collect())
}

#[cfg(not(feature = "cuda"))]
fn on_gpu(_: &[Batch], _: &Bert, _: bool) -> Result<Vec<Array2<f32>>> {
    anyhow::bail!("this build has no GPU code; give Cargo `--features cuda`")
}

fn print_table(sentences: &[String], vectors: &Array2<f32>) {
    println!("   {}", (1..=sentences.len()).map(|n| format!("{n:>6}")).collect::<String>());
    for ((number, row), sentence) in (1..).zip(similarity(vectors).rows()).zip(sentences) {
        let cosines: String = row.iter().map(|cosine| format!("{cosine:6.2}")).collect();
        println!("{number:>3}{cosines}  {sentence:?}");
    }
}

fn main() -> Result<()> {
    let Arguments { sentences, json, model, cuda, time } = Arguments::parse();
    let config = models::config(&model)?;
    let batches = tokenise(&model, sentences.clone())?;
    let weights = Weights::open(&model)?;
    let layers = model::layers(&weights, &config)?;
    let bert = model::bert(&weights, &config, &layers)?;

    let parts = if cuda { on_gpu } else { on_cpu }(&batches, &bert, time)
        .with_context(|| format!("cannot run {}", weights.path.display()))?;
    let parts: Vec<_> = parts.iter().map(|part| part.view()).collect();
    let vectors = concatenate(Axis(0), &parts)?;
    if json {
        let rows: Vec<_> = vectors.rows().into_iter().map(|row| row.to_vec()).collect();
        println!("{}", serde_json::to_string(&rows)?);
    } else {
        print_table(&sentences, &vectors);
    }
    Ok(())
}

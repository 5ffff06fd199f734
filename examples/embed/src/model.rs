//! The kernels, and where their structs' fields lie in a safetensors file.

use anyhow::Result;
use example_support::models::Weights;
use serde::Deserialize;

tensor_kernel::tensor_kernel! { use "src/bert.tk"; }

#[derive(Deserialize)]
pub struct Config {
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f32,
    #[serde(rename = "model_type")]
    _kind: Kind,
    #[serde(rename = "hidden_act")]
    _activation: Activation,
}

// Other models have tensors of the same names and shapes, but would give wrong vectors.
#[derive(Deserialize)]
enum Kind {
    #[serde(rename = "bert")]
    Bert,
}

#[derive(Deserialize)]
enum Activation {
    #[serde(rename = "gelu")]
    Gelu,
}

fn norm<'a>(weights: &'a Weights, config: &Config, name: &str) -> Result<Norm<'a>> {
    let get = |part| weights.get(&format!("{name}.LayerNorm.{part}"));
    Ok(Norm { weight: get("weight")?, bias: get("bias")?, eps: config.layer_norm_eps })
}

pub fn layers<'a>(weights: &'a Weights, config: &Config) -> Result<Vec<Layer<'a>>> {
    let layer = |number| {
        let path = |name| format!("encoder.layer.{number}.{name}");
        let linear = |name| -> Result<Linear> {
            let weight = weights.get(&(path(name) + ".weight"))?;
            Ok(Linear { weight, bias: weights.get(&(path(name) + ".bias"))? })
        };
        Ok(Layer {
            query: linear("attention.self.query")?,
            key: linear("attention.self.key")?,
            value: linear("attention.self.value")?,
            merge: linear("attention.output.dense")?,
            attention_norm: norm(weights, config, &path("attention.output"))?,
            up: linear("intermediate.dense")?,
            down: linear("output.dense")?,
            output_norm: norm(weights, config, &path("output"))?,
        })
    };
    (0..config.num_hidden_layers).map(layer).collect()
}

pub fn bert<'a>(weights: &'a Weights, config: &Config, layers: &'a [Layer]) -> Result<Bert<'a>> {
    Ok(Bert {
        words: weights.get("embeddings.word_embeddings.weight")?,
        positions: weights.get("embeddings.position_embeddings.weight")?,
        segments: weights.get("embeddings.token_type_embeddings.weight")?,
        norm: norm(weights, config, "embeddings")?,
        layers,
        heads: config.num_attention_heads,
    })
}

//! The kernels, and where their structs' fields lie in a safetensors file.

use anyhow::{Result, ensure};
use example_support::models::Weights;

tensor_kernel::tensor_kernel! {
    use "src/prepare.tk";
    use "src/resnet.tk";
}

fn conv<'a>(weights: &'a Weights, prefix: &str, conv: &str, norm: &str) -> Result<Conv<'a>> {
    let of_norm = |part| weights.get(&format!("{prefix}{norm}.{part}"));
    Ok(Conv {
        weight: weights.get(&format!("{prefix}{conv}.weight"))?,
        mean: of_norm("running_mean")?,
        var: of_norm("running_var")?,
        gain: of_norm("weight")?,
        bias: of_norm("bias")?,
    })
}

fn block<'a>(weights: &'a Weights, name: &str) -> Result<Block<'a>> {
    Ok(Block {
        first: conv(weights, name, ".conv1", ".bn1")?,
        second: conv(weights, name, ".conv2", ".bn2")?,
    })
}

fn stage<'a>(weights: &'a Weights, name: &str) -> Result<Stage<'a>> {
    Ok(Stage {
        entry: block(weights, &format!("{name}.0"))?,
        shortcut: conv(weights, name, ".0.downsample.0", ".0.downsample.1")?,
        exit: block(weights, &format!("{name}.1"))?,
    })
}

pub fn first_blocks(weights: &Weights) -> Result<[Block<'_>; 2]> {
    // A ResNet-34 has every tensor of a ResNet-18, in the same shape.
    let is_deeper = block(weights, "layer1.2").is_ok();
    ensure!(!is_deeper, "{} has more layers than a ResNet-18", weights.path.display());
    Ok([block(weights, "layer1.0")?, block(weights, "layer1.1")?])
}

pub fn resnet<'a>(weights: &'a Weights, blocks: &'a [Block]) -> Result<ResNet<'a>> {
    Ok(ResNet {
        stem: conv(weights, "", "conv1", "bn1")?,
        blocks,
        half: stage(weights, "layer2")?,
        quarter: stage(weights, "layer3")?,
        eighth: stage(weights, "layer4")?,
        weight: weights.get("fc.weight")?,
        bias: weights.get("fc.bias")?,
    })
}

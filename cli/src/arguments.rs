//! From the `NAME=VALUE` words of a command line to a kernel's arguments.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tensor_kernel_kir::interpret::{Argument, Tensor};
use tensor_kernel_kir::{DType, Param, Scalar};

use crate::files::has_extension;
use crate::npy;
use crate::source::quoted;

enum Input {
    Text(String),
    Array { tensor: Tensor, file: String },
}

/// What was given for each parameter, by name.
pub struct Inputs(BTreeMap<String, Input>);

impl Inputs {
    pub fn read(words: &[String], params: &[Param]) -> Result<Self> {
        let is_param = |name: &str| params.iter().any(|param| param.name == name);
        let (mut named, mut archived) = (BTreeMap::new(), BTreeMap::new());
        for word in words {
            let Some((name, value)) = word.split_once('=') else {
                ensure!(has_extension(word, "npz"), "`{word}` should be NAME=VALUE or a .npz file");
                for (name, tensor) in npy::read_npz(word.as_ref(), is_param)? {
                    archived.insert(name, Input::Array { tensor, file: word.clone() });
                }
                continue;
            };
            let names = quoted(params.iter().map(|param| &param.name));
            ensure!(is_param(name), "there is no parameter `{name}`; the kernel has: {names}");
            let repeat = named.insert(name.to_owned(), Input::read(name, value)?);
            ensure!(repeat.is_none(), "`{name}` is given twice");
        }
        archived.extend(named);
        let missing: Vec<_> = params.iter().filter(|p| !archived.contains_key(&p.name)).collect();
        ensure!(missing.is_empty(), "give NAME=FILE.npy or NAME=NUMBER for {}", quoted(missing));
        Ok(Self(archived))
    }

    /// The arguments for `params`, if the inputs have their types.
    pub fn arguments(&self, params: &[Param]) -> Result<Vec<Argument>> {
        params.iter().map(|param| self.0[&param.name].argument(param)).collect()
    }
}

impl Input {
    fn read(name: &str, value: &str) -> Result<Self> {
        let tensor = if has_extension(value, "npy") {
            npy::read_npy(value.as_ref())?
        } else if has_extension(value, "npz") {
            let found = npy::read_npz(value.as_ref(), |array| array == name)?.pop();
            found.with_context(|| format!("{value} has no array `{name}`"))?.1
        } else {
            return Ok(Self::Text(value.to_owned()));
        };
        Ok(Self::Array { tensor, file: value.to_owned() })
    }

    fn argument(&self, param: &Param) -> Result<Argument> {
        let axes = param.lists + param.rank;
        match self {
            Self::Text(text) if axes > 0 && text.starts_with('[') => {
                let tensor = parse_elements(text, param.dtype, axes);
                Ok(split(
                    tensor.with_context(|| format!("`{param}` cannot be `{text}`"))?,
                    param.lists,
                ))
            }
            Self::Text(text) if axes > 0 => {
                let Some((shape, range)) =
                    parse_random(text).filter(|(shape, _)| shape.len() == axes)
                else {
                    let example = vec!["100"; axes].join("x");
                    bail!(
                        "`{param}` needs a .npy or .npz file, its elements in brackets, or a shape such as {example}, not `{text}`"
                    );
                };
                Ok(split(random(param, &shape, range)?, param.lists))
            }
            Self::Text(text) => {
                let scalar = parse(text, param.dtype);
                Ok(Tensor::from(scalar.ok_or_else(|| anyhow!("`{param}` cannot be `{text}`"))?)
                    .into())
            }
            Self::Array { tensor, file } => {
                let (dtype, shape) = (tensor.dtype(), tensor.shape());
                let is_for_bf16 = (dtype, param.dtype) == (DType::F32, DType::BF16);
                let fits = (dtype == param.dtype || is_for_bf16) && shape.len() == axes;
                ensure!(fits, "the kernel takes `{param}`, but {file} holds {dtype}{shape:?}");
                let tensor =
                    if is_for_bf16 { npy::convert(tensor, DType::BF16) } else { tensor.clone() };
                Ok(split(tensor, param.lists))
            }
        }
    }
}

/// Makes the first `lists` axes into lists.
fn split(tensor: Tensor, lists: usize) -> Argument {
    if lists == 0 {
        return tensor.into();
    }
    let (count, shape) = (tensor.shape()[0], &tensor.shape()[1..]);
    let items = (0..count).map(|item| {
        let length = tensor.bytes().len() / count;
        let bytes = tensor.bytes()[item * length..][..length].to_vec();
        split(Tensor::from_bytes(tensor.dtype(), shape, bytes), lists - 1)
    });
    Argument::List(items.collect())
}

fn parse(text: &str, dtype: DType) -> Option<Scalar> {
    match dtype {
        DType::Bool => text.parse::<bool>().ok().map(Scalar::from),
        DType::F32 => Some(Scalar::from_float(dtype, text.parse::<f32>().ok()?.into())),
        _ if dtype.is_float() => Some(Scalar::from_float(dtype, text.parse().ok()?)),
        _ => {
            let number = text.parse().ok()?;
            Some(Scalar::from_int(dtype, number)).filter(|scalar| scalar.to_int() == number)
        }
    }
}

/// Lists in JSON, nested `axes` deep. An element in quotes may be `"nan"` or `"inf"`.
fn parse_elements(text: &str, dtype: DType, axes: usize) -> Result<Tensor> {
    let whole: serde_json::Value = serde_json::from_str(text)?;
    let (mut items, mut shape) = (vec![&whole], Vec::new());
    for _ in 0..axes {
        let lists: Option<Vec<_>> = items.iter().map(|item| item.as_array()).collect();
        let lists = lists.with_context(|| format!("the brackets should be {axes} deep"))?;
        let length = lists.first().map_or(0, |list| list.len());
        ensure!(lists.iter().all(|list| list.len() == length), "its rows differ in length");
        shape.push(length);
        items = lists.into_iter().flatten().collect();
    }
    let elements = items.iter().map(|item| {
        parse(&unquoted(item), dtype).with_context(|| format!("{item} is not of type {dtype}"))
    });
    Ok(Tensor::from_scalars(dtype, &shape, elements.collect::<Result<Vec<_>>>()?))
}

pub fn unquoted(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// `100x50`, or `100x50:-1..1` with the range of the elements.
fn parse_random(text: &str) -> Option<(Vec<usize>, Option<Range<f64>>)> {
    let (shape, range) = match text.split_once(':') {
        None => (text, None),
        Some((shape, range)) => {
            let (low, high) = range.split_once("..")?;
            (shape, Some(low.parse().ok()?..high.parse().ok()?))
        }
    };
    Some((shape.split('x').map(|size| size.parse().ok()).collect::<Option<_>>()?, range))
}

/// Uniform elements, which are the same on every run.
fn random(param: &Param, shape: &[usize], range: Option<Range<f64>>) -> Result<Tensor> {
    /// The elements repeat after this prime number of them, which no tile or row lines up with.
    const PERIOD: usize = 100_003;
    let dtype = param.dtype;
    let Range { start: low, end: high } = range.unwrap_or(match dtype {
        DType::Bool => 0.0..2.0,
        _ if dtype.is_float() => 0.0..1.0,
        _ => 0.0..100.0,
    });
    let length = shape.iter().fold(dtype.bytes(), |length, &size| length.saturating_mul(size));
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).with_context(|| format!("cannot allocate {dtype}{shape:?}"))?;

    let seed = param.name.bytes().fold(0, |seed: u64, byte| seed.rotate_left(8) ^ u64::from(byte));
    let mut generator = fastrand::Rng::with_seed(seed);
    for _ in 0..PERIOD.min(length / dtype.bytes()) {
        let number = low + (high - low) * generator.f64();
        let element =
            Scalar::from_float(dtype, if dtype.is_float() { number } else { number.floor() });
        bytes.extend(&element.bits().to_le_bytes()[..dtype.bytes()]);
    }
    while bytes.len() < length {
        bytes.extend_from_within(..bytes.len().min(length - bytes.len()));
    }
    Ok(Tensor::from_bytes(dtype, shape, bytes))
}

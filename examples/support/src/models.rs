//! A model's files, from a folder or the Hugging Face hub.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use memmap2::{Mmap, MmapMut};
use ndarray::{ArrayView, Dimension};
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;

use crate::hub;

/// The file `name` of `model`, which is a folder or else a name on the hub.
fn locate(model: &str, name: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(name));
    }
    let is_word = |part: &str| part.starts_with(char::is_alphanumeric);
    ensure!(
        model.split('/').all(is_word) && !Path::new(model).exists(),
        "{model} is not a folder, and should be the one that holds {name}"
    );
    hub::fetch(model, name)
        .with_context(|| format!("{model} is not a folder, and the hub gave no {name}"))
}

/// Reads the text file `name` of `model` with `parse`.
pub fn read<T>(model: &str, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let path = locate(model, name)?;
    let text = fs::read_to_string(&path).map_err(Into::into);
    text.and_then(|text| parse(text.trim_start_matches('\u{feff}')))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// The `config.json` of `model`.
pub fn config<T: DeserializeOwned>(model: &str) -> Result<T> {
    read(model, "config.json", |text| Ok(serde_json::from_str(text)?))
}

/// A `model.safetensors`. It is mapped, so only what a kernel reads is ever loaded.
pub struct Weights {
    pub path: PathBuf,
    /// It ends with the tensors.
    file: Mmap,
    header: Metadata,
}

impl Weights {
    pub fn open(model: &str) -> Result<Weights> {
        let path = locate(model, "model.safetensors")?;
        let cannot_read = || format!("cannot read {}", path.display());
        let file = File::open(&path).with_context(cannot_read)?;
        // SAFETY: nothing may write to the file while it is mapped. A download appears only
        // when it is whole, and the examples' README asks the same of a folder.
        let mut file = unsafe { Mmap::map(&file) }.with_context(cannot_read)?;
        let (_, header) = SafeTensors::read_metadata(&file)
            .with_context(|| format!("{} is cut off, or is not safetensors", path.display()))?;
        // Older writers did not pad the header, which leaves the floats misaligned.
        let data = &file[file.len() - header.data_len()..];
        if !data.as_ptr().cast::<f32>().is_aligned() {
            let mut copy = MmapMut::map_anon(data.len())?;
            copy.copy_from_slice(data);
            file = copy.make_read_only()?;
        }
        Ok(Weights { path, file, header })
    }

    /// The tensor called `name`, which must be of `f32` and have the rank of `D`.
    pub fn get<D: Dimension>(&self, name: &str) -> Result<ArrayView<'_, f32, D>> {
        self.view(name).with_context(|| format!("cannot use {name} of {}", self.path.display()))
    }

    fn view<D: Dimension>(&self, name: &str) -> Result<ArrayView<'_, f32, D>> {
        let info = self.header.info(name).context("it is missing; is this another model?")?;
        ensure!(info.dtype == Dtype::F32, "it holds {}, not F32", info.dtype);
        let data = &self.file[self.file.len() - self.header.data_len()..];
        let elements = bytemuck::try_cast_slice(&data[info.data_offsets.0..info.data_offsets.1])
            .map_err(|_| anyhow!("it is not aligned"))?;
        let view = ArrayView::from_shape(info.shape.as_slice(), elements)?;
        view.into_dimensionality()
            .map_err(|_| anyhow!("its shape {:?} has the wrong rank", info.shape))
    }
}

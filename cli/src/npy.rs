//! NumPy's .npy and .npz files.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, WriterBuilder};
use tensor_kernel_kir::interpret::Tensor;
use tensor_kernel_kir::{DType, scalar};
use zip::write::SimpleFileOptions;

/// NumPy's name for a type, without a byte order. It has none for `bf16`.
fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BF16 => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.bytes()))
}

pub fn convert(tensor: &Tensor, dtype: DType) -> Tensor {
    Tensor::from_scalars(dtype, tensor.shape(), tensor.scalars().map(|x| scalar::cast(x, dtype)))
}

pub fn read_npy(path: &Path) -> Result<Tensor> {
    let read = || decode(BufReader::new(File::open(path)?));
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The arrays whose names are `wanted`.
pub fn read_npz(path: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<(String, Tensor)>> {
    let read = || -> Result<_> {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(path)?))?;
        let mut arrays = Vec::new();
        for number in 0..archive.len() {
            let entry = archive.by_index(number)?;
            let name =
                String::from_utf8_lossy(entry.name_raw()).trim_end_matches(".npy").to_owned();
            if wanted(&name) {
                arrays.push((
                    name.clone(),
                    decode(entry).with_context(|| format!("array `{name}`"))?,
                ));
            }
        }
        Ok(arrays)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn decode(mut reader: impl Read) -> Result<Tensor> {
    let header = NpyHeader::from_reader(&mut reader).context("it has no valid .npy header")?;
    let npyz::DType::Plain(ty) = header.dtype() else {
        bail!("it holds records, not numbers");
    };
    let code = format!("{}{}", ty.type_char().to_str(), ty.size_field());
    let dtype = DType::ALL.into_iter().find(|&dtype| type_code(dtype).as_ref() == Some(&code));
    let dtype = dtype.with_context(|| format!("no kernel takes NumPy's type `{ty}`"))?;
    let shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();

    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    let (found, width) = (bytes.len(), dtype.bytes());
    let wanted = shape.iter().fold(width, |length, &size| length.saturating_mul(size));
    ensure!(
        found >= wanted,
        "it is cut off: {dtype}{shape:?} needs {wanted} bytes, and it has {found}"
    );
    bytes.truncate(wanted);

    if ty.endianness() == Endianness::Big {
        bytes.chunks_mut(width).for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    let stored = Tensor::from_bytes(dtype, &shape, bytes);
    if header.order() == Order::C {
        return Ok(stored);
    }
    let elements = (0..wanted / width).map(|mut rest| {
        let mut position = 0;
        for (&size, &stride) in shape.iter().zip(header.strides()).rev() {
            position += rest % size * stride as usize;
            rest /= size;
        }
        stored.get(position)
    });
    Ok(Tensor::from_scalars(dtype, &shape, elements))
}

pub fn encode_npy(tensor: &Tensor) -> Result<Vec<u8>> {
    let Some(code) = type_code(tensor.dtype()) else {
        return encode_npy(&convert(tensor, DType::F32));
    };
    let order = if tensor.dtype().bytes() == 1 { '|' } else { '<' };
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as u64).collect();
    let mut bytes = Vec::new();
    npyz::WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(format!("{order}{code}").parse()?))
        .shape(&shape)
        .writer(&mut bytes)
        .write_header_only()?;
    bytes.extend(tensor.bytes());
    Ok(bytes)
}

pub fn encode_npz(names: &[String], tensors: &[Tensor]) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, tensor) in names.iter().zip(tensors) {
        archive.start_file(format!("{name}.npy"), options.large_file(true))?;
        archive.write_all(&encode_npy(tensor)?)?;
    }
    Ok(archive.finish()?.into_inner())
}

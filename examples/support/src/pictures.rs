//! PNG and JPEG files, as `[height, width, 3]` arrays.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result};
use image::{ColorType, DynamicImage, ImageDecoder, ImageReader};
use ndarray::{Array3, ArrayRef3};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::options::DecoderOptions;

const JPEG_START: [u8; 2] = [0xFF, 0xD8];
const JPEG_END: [u8; 2] = [0xFF, 0xD9];

/// Reads a picture, and turns it upright if the camera was not.
pub fn load(path: &Path) -> Result<Array3<u8>> {
    decode(path).with_context(|| format!("cannot read the picture {}", path.display()))
}

fn decode(path: &Path) -> Result<Array3<u8>> {
    let bytes = fs::read(path)?;
    // `image` would fill a missing part with grey. Some cameras append data, so only decoding tells.
    if bytes.starts_with(&JPEG_START) && !bytes.ends_with(&JPEG_END) {
        let strict = DecoderOptions::default().set_strict_mode(true);
        JpegDecoder::new_with_options(Cursor::new(&bytes), strict)
            .decode()
            .context("it is cut off")?;
    }
    let mut decoder =
        ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let shape = (picture.height() as usize, picture.width() as usize, 3);
    Ok(Array3::from_shape_vec(shape, picture.into_rgb8().into_raw())?)
}

/// Writes a picture, in the format that the end of `path` names.
pub fn save(path: &Path, picture: &ArrayRef3<u8>) -> Result<()> {
    let (height, width, _) = picture.dim();
    let bytes: Vec<u8> = picture.iter().copied().collect();
    image::save_buffer(path, &bytes, width.try_into()?, height.try_into()?, ColorType::Rgb8)
        .with_context(|| format!("cannot write the picture {}", path.display()))
}

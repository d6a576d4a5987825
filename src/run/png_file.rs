//! Encodes a picture as PNG.

use crate::base::error::{Error, Result};

/// `pixels` are in rows with no padding, and are luma unless they are RGB.
pub(super) fn encode(pixels: &[u8], (width, height): (u32, u32), is_rgb: bool) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(if is_rgb { png::ColorType::Rgb } else { png::ColorType::Grayscale });
    encoder.set_compression(png::Compression::Fast);
    let written = encoder.write_header().and_then(|mut writer| {
        writer.write_image_data(pixels)?;
        writer.finish()
    });
    written.map_err(|error| Error::system("cannot encode a picture", error))?;
    Ok(bytes)
}

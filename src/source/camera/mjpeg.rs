//! Decodes MJPEG frames, allowing for the ways in which webcams bend the format.

use std::borrow::Cow;

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

const START_OF_IMAGE: u8 = 0xd8;
const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;

/// Decodes one frame of this `size` into `rgb`. A frame without Huffman tables gets the standard ones.
pub(super) fn decode(jpeg: &[u8], size: (u32, u32), rgb: &mut [u8]) -> Result<(), DecodeErrors> {
    let jpeg = without_empty_images(jpeg);
    let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGB);
    // The headers are read leniently, because cameras pad them as they like. The picture is read
    // strictly, so that damage is an error and is not painted over.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(&*jpeg), options.set_strict_mode(false));
    decoder.decode_headers()?;
    if decoder.output_dimensions() != Some((size.0 as usize, size.1 as usize)) {
        return Err(DecodeErrors::FormatStatic("it has another size than the camera's mode"));
    }
    decoder.set_options(options.set_strict_mode(true));
    decoder.decode_into(rgb)
}

/// Merges an image with no scan, which some cameras put first, into the real image. The empty image
/// may hold tables that the real one lacks, so only the markers between the two are removed. Any
/// other input is returned as it is.
fn without_empty_images(jpeg: &[u8]) -> Cow<'_, [u8]> {
    let mut segments: Vec<&[u8]> = Vec::new();
    let mut images = 0;
    let mut rest = jpeg;
    loop {
        rest = match rest {
            [0xff, START_OF_IMAGE, after @ ..] => {
                images += 1;
                after
            }
            [0xff, END_OF_IMAGE, after @ ..] => after,
            [0xff, START_OF_SCAN, ..] if images > 1 => {
                let headers = segments.concat();
                return [&[0xff, START_OF_IMAGE], &headers[..], rest].concat().into();
            }
            [0xff, START_OF_SCAN, ..] => return jpeg.into(),
            // Padding between segments.
            [0xff, 0xff, ..] | [0, ..] => &rest[1..],
            // Any other marker begins a segment, whose length does not count the marker.
            &[0xff, _, high, low, ..] => {
                let length = 2 + usize::from(u16::from_be_bytes([high, low]));
                let Some((segment, after)) = rest.split_at_checked(length) else {
                    return jpeg.into();
                };
                segments.push(segment);
                after
            }
            _ => return jpeg.into(),
        };
    }
}

//! Works out the format of frames that have no header, from the user's options and a file's length.

use super::input::Input;
use crate::base::error::{Error, Result};
use crate::image::{FrameFormat, PixelFormat};
use crate::source::settings::Source;

/// Returns the format that the options describe, and adds a warning for each guess that was needed.
pub(super) fn format(
    source: &Source,
    input: &Input,
    warnings: &mut Vec<String>,
) -> Result<FrameFormat> {
    let name = &input.name;
    let size = source.size.ok_or_else(|| {
        Error::input(format!(
            "{name} has no Y4M header. If it holds raw frames, give their --size and --format. \
             If it is compressed, pipe it in:\n  {}",
            input.ffmpeg_command()
        ))
    })?;
    let from_extension =
        input.path.as_ref().and_then(|path| path.extension()?.to_str()?.parse().ok());
    let format = source.frame_format(size, from_extension.unwrap_or(PixelFormat::Yuyv))?;
    if source.format.or(from_extension).is_none() {
        warnings.push(format!("{name} is read as yuyv, the default; say what it is with --format"));
    }
    if let Some(length) = input.length()
        && !holds_whole_frames(length, &format)
    {
        return Err(length_error(name, length, &format));
    }
    if source.padding.is_none() && may_have_gstreamer_padding(source, input, &format) {
        warnings.push(format!(
            "GStreamer would pad the frames of {name} otherwise than they are read: if it wrote \
             them, give --padding gstreamer, and if not, --padding none"
        ));
    }
    Ok(format)
}

fn holds_whole_frames(length: usize, format: &FrameFormat) -> bool {
    length.is_multiple_of(format.frame_bytes())
}

/// Returns whether GStreamer's layout differs from `format`, and neither the stride nor the length
/// rules it out.
fn may_have_gstreamer_padding(source: &Source, input: &Input, format: &FrameFormat) -> bool {
    let padded = format.padded_as_gstreamer();
    padded != *format
        && source.stride.is_none_or(|stride| stride as usize == padded.planes()[0].stride)
        && input.length().is_none_or(|length| holds_whole_frames(length, &padded))
}

/// Returns the error for a file whose length does not fit `format`. It names the options that would
/// fit.
fn length_error(name: &str, length: usize, format: &FrameFormat) -> Error {
    let size = (format.width, format.height);
    let fits_as = |pixels, stride| {
        FrameFormat::new(pixels, size, stride).is_ok_and(|other| holds_whole_frames(length, &other))
    };
    let frame_bytes = format.frame_bytes();
    let frames = length / frame_bytes;
    let over = length % frame_bytes;
    let mut message = format!(
        "{name} does not hold whole frames of {format}: its {length} bytes are {frames} × \
         {frame_bytes}, and {over} over. Check --size, --format, --stride and --padding"
    );
    let other_formats: Vec<_> = PixelFormat::ALL
        .iter()
        .filter(|pixels| pixels.is_raw() == format.pixels.is_raw() && fits_as(**pixels, None))
        .map(|pixels| pixels.name())
        .collect();
    if !other_formats.is_empty() {
        message += &format!(" (unpadded, at this size it would fit {})", other_formats.join(", "));
    }
    // Other writers pad rows to a multiple of a power of two. A Jetson uses 32 bytes or more.
    let mut strides =
        (2..=8).map(|bits| format.planes()[0].row_bytes.next_multiple_of(1 << bits) as u32);
    if holds_whole_frames(length, &format.padded_as_gstreamer()) {
        message += ". It fits GStreamer's layout: give --padding gstreamer, and no --stride";
    } else if let Some(stride) = strides.find(|&stride| fits_as(format.pixels, Some(stride))) {
        message +=
            &format!(". If its rows are padded, --stride {stride} with no --padding would fit");
    } else if frames > 0 && other_formats.is_empty() {
        message += ". If only its last frame is cut off, pipe it into --source -";
    }
    Error::input(message)
}

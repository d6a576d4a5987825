//! The syntax of a YUV4MPEG2 (Y4M) stream: a header line, then a `FRAME` line before each frame.
//! The `y4m` crate is not used, because it lacks 4:1:1 and alpha, and copies each frame.

use std::sync::atomic::AtomicBool;

use super::input::{Input, NEVER_STOP};
use crate::base::error::{Error, Result};
use crate::image::{FrameFormat, PixelFormat, Range};

pub(super) const MAGIC: &[u8] = b"YUV4MPEG2";
const FRAME_MARKER: &[u8] = b"FRAME";
/// The limit for the header's line, and for each frame's. Real ones stay under 200 bytes.
const MAX_LINE_BYTES: usize = 4096;

/// A line of the stream, without its line end.
pub(super) struct Line {
    bytes: Vec<u8>,
    /// False if the input ended first, or the line is too long.
    is_complete: bool,
}

impl Line {
    pub(super) fn read(input: &mut Input, stop: &AtomicBool) -> Result<Self> {
        let mut bytes = Vec::new();
        let mut byte = [0];
        while bytes.len() < MAX_LINE_BYTES && input.read(&mut byte, stop)? == 1 {
            if byte == *b"\n" {
                return Ok(Self { bytes, is_complete: true });
            }
            bytes.push(byte[0]);
        }
        Ok(Self { bytes, is_complete: false })
    }

    /// Returns whether the input ended before this line's first byte.
    pub(super) fn is_empty_at_end(&self) -> bool {
        self.bytes.is_empty() && !self.is_complete
    }

    pub(super) fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    /// Returns whether this is a `FRAME` line, or the start of one at which the input ended.
    pub(super) fn is_frame_marker(&self) -> bool {
        match self.bytes.strip_prefix(FRAME_MARKER) {
            Some(parameters) => {
                parameters.first().is_none_or(u8::is_ascii_whitespace)
                    && self.bytes.len() < MAX_LINE_BYTES
            }
            None => !self.is_complete && FRAME_MARKER.starts_with(&self.bytes),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Header {
    pub(super) size: (u32, u32),
    pub(super) pixels: PixelFormat,
    /// Each frame has a fourth plane, which is skipped.
    pub(super) has_alpha: bool,
    pub(super) fps: Option<f64>,
    pub(super) range: Option<Range>,
    pub(super) is_interlaced: bool,
}

impl Header {
    /// Reads the first line of a stream.
    pub(super) fn read(input: &mut Input) -> Result<Self> {
        let line = Line::read(input, &NEVER_STOP)?;
        let header = if line.is_complete {
            Self::parse(&line.bytes)
        } else {
            Err(format!("it is cut off, or longer than {MAX_LINE_BYTES} bytes"))
        };
        header.map_err(|fault| {
            Error::input(format!(
                "cannot use the Y4M header of {}: {fault}. Convert it from its original:\n  {}",
                input.name,
                input.ffmpeg_command()
            ))
        })
    }

    /// Parses the header's line. An error says what is wrong with it.
    fn parse(line: &[u8]) -> Result<Self, String> {
        let line = String::from_utf8_lossy(line);
        let tag = |prefix: &str| {
            line.split_ascii_whitespace().skip(1).find_map(|tag| tag.strip_prefix(prefix))
        };
        let side = |prefix: &str| match tag(prefix) {
            Some(value) => {
                value.parse().map_err(|_| format!("{prefix} is {value:?}, not a number of pixels"))
            }
            None => Err(format!("it has no {prefix} tag")),
        };

        // Old MJPEG tools name the chroma only in an extension tag.
        let chroma = tag("C").or(tag("XYSCSS=")).unwrap_or("420").to_ascii_lowercase();
        let pixels = match chroma.as_str() {
            "420" | "420jpeg" | "420mpeg2" | "420paldv" => PixelFormat::Yuv420,
            "411" => PixelFormat::Yuv411,
            "422" => PixelFormat::Yuv422,
            "444" | "444alpha" => PixelFormat::Yuv444,
            "mono" => PixelFormat::Grey,
            _ => {
                return Err(format!("its chroma is {chroma:?}, and only the 8-bit kinds are read"));
            }
        };
        Ok(Self {
            size: (side("W")?, side("H")?),
            pixels,
            has_alpha: chroma == "444alpha",
            fps: tag("F").map_or(Ok(None), parse_rate)?,
            range: tag("XCOLORRANGE=").and_then(|range| range.parse().ok()),
            is_interlaced: matches!(tag("I"), Some("t" | "b" | "m")),
        })
    }
}

/// Parses a rate such as `30000:1001`. Returns `None` for `0:0`, which means that it is not known.
fn parse_rate(text: &str) -> Result<Option<f64>, String> {
    let (frames, seconds) = text.split_once(':').unwrap_or((text, "1"));
    match (frames.parse::<u32>(), seconds.parse::<u32>()) {
        (Ok(0), Ok(_)) | (Ok(_), Ok(0)) => Ok(None),
        (Ok(frames), Ok(seconds)) => Ok(Some(f64::from(frames) / f64::from(seconds))),
        _ => Err(format!("F is {text:?}, not a rate such as 30000:1001")),
    }
}

/// Returns GStreamer's layout of the format if the first frame has that, and otherwise `unpadded`.
/// GStreamer's `y4menc` pads rows without saying so, but the padding shows in where the frame ends.
pub(super) fn detect_padding(unpadded: FrameFormat, input: &mut Input) -> Result<FrameFormat> {
    const PLAIN_MARKER: &[u8] = b"FRAME\n";
    let padded = unpadded.padded_as_gstreamer();
    if padded == unpadded {
        return Ok(unpadded);
    }
    let ahead = input.peek(padded.frame_bytes() + 2 * PLAIN_MARKER.len())?;
    let fits = |format: &FrameFormat| {
        let rest = ahead.get(PLAIN_MARKER.len() + format.frame_bytes()..);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(FRAME_MARKER))
    };
    let is_padded = ahead.starts_with(PLAIN_MARKER) && fits(&padded) && !fits(&unpadded);
    Ok(if is_padded { padded } else { unpadded })
}

//! The header of a YUV4MPEG2 stream. The `y4m` crate lacks 4:1:1 and alpha, and copies each frame.

use crate::image::{PixelFormat, Range};

pub(super) const MAGIC: &[u8] = b"YUV4MPEG2";
pub(super) const FRAME_MARKER: &[u8] = b"FRAME";

#[derive(Debug, PartialEq)]
pub(super) struct Header {
    pub(super) size: (u32, u32),
    pub(super) pixels: PixelFormat,
    /// A fourth plane, which we pass over.
    pub(super) has_alpha: bool,
    pub(super) fps: Option<f64>,
    pub(super) range: Option<Range>,
    pub(super) is_interlaced: bool,
}

impl Header {
    /// The error says what is wrong with the line.
    pub(super) fn parse(line: &[u8]) -> Result<Self, String> {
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

/// `0:0` means that the rate is not known.
fn parse_rate(text: &str) -> Result<Option<f64>, String> {
    let (frames, seconds) = text.split_once(':').unwrap_or((text, "1"));
    match (frames.parse::<u32>(), seconds.parse::<u32>()) {
        (Ok(0), Ok(_)) | (Ok(_), Ok(0)) => Ok(None),
        (Ok(frames), Ok(seconds)) => Ok(Some(f64::from(frames) / f64::from(seconds))),
        _ => Err(format!("F is {text:?}, not a rate such as 30000:1001")),
    }
}

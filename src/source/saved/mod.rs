//! Frames saved with their timing. `docs/saving.md` describes the file.

mod player;
mod saver;

use serde::{Deserialize, Serialize};

pub(super) use player::open;
pub(crate) use saver::{Offers, Saver, Saving};

use crate::error::{Error, Result};
use crate::image::FrameFormat;
use crate::time::Nanos;

/// The version and a line end follow it.
pub(super) const MAGIC: &[u8] = b"steadyframe frames ";
const VERSION: u32 = 1;

/// The second line.
#[derive(Serialize, Deserialize)]
struct Header {
    source: String,
    width: u32,
    height: u32,
    format: String,
    /// Each one's offset and stride.
    planes: Vec<(usize, usize)>,
    frame_bytes: usize,
    matrix: String,
    range: String,
    fps: f64,
    unix_offset_ns: i64,
}

/// The line before each frame.
#[derive(Serialize, Deserialize)]
struct Label {
    frame: u64,
    at_ns: Nanos,
}

impl Header {
    fn new(source: &str, format: &FrameFormat, fps: f64) -> Self {
        Self {
            source: source.into(),
            width: format.width,
            height: format.height,
            format: format.pixels.to_string(),
            planes: format.planes().iter().map(|plane| (plane.offset, plane.stride)).collect(),
            frame_bytes: format.frame_bytes(),
            matrix: format.matrix.to_string(),
            range: format.range.to_string(),
            fps,
            unix_offset_ns: crate::time::unix_offset(),
        }
    }

    fn frame_format(&self) -> Result<FrameFormat> {
        let format = FrameFormat::new(self.format.parse()?, (self.width, self.height), None)?
            .with_planes_at(self.planes.iter().copied())?
            .with_colour(Some(self.matrix.parse()?), Some(self.range.parse()?))?;
        match format.frame_bytes() == self.frame_bytes {
            true => Ok(format),
            false => {
                Err(Error::input(format!("{format} does not take {} bytes", self.frame_bytes)))
            }
        }
    }
}

fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("every key is a string");
    line.push(b'\n');
    line
}

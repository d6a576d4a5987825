//! The JSON lines in a file of saved frames. `docs/reference/saved-frames-format.md` describes the file.

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::time::{self, Nanos};
use crate::image::{FrameFormat, Gains, Lens, PixelFormat, RawSettings, Scale, View};
use crate::raw::Origin;
use crate::timing::{Assumption, RawInfo, SourceInfo};

/// The start of the first line. The version and a line end follow it.
pub(in crate::source) const MAGIC: &[u8] = b"steadyframe frames ";
pub(super) const VERSION: u32 = 1;

/// The second line of the file.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    source: String,
    width: u32,
    height: u32,
    format: String,
    /// Each plane's offset and stride.
    planes: Vec<(usize, usize)>,
    pub(super) frame_bytes: usize,
    matrix: String,
    range: String,
    /// The settings that were only assumed, as in the report of the run that saved the file.
    #[serde(default)]
    assumed: Vec<Assumption>,
    pub(super) fps: f64,
    pub(super) unix_offset_ns: i64,
    view: Option<View>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lens: Option<Lens>,
    raw: Option<SavedRaw>,
}

#[derive(Serialize, Deserialize)]
struct SavedRaw {
    shift: u32,
    black_level: u32,
    gamma: String,
}

/// The line before each frame.
#[derive(Serialize, Deserialize)]
pub(super) struct FrameLabel {
    pub(super) frame: u64,
    pub(super) at_ns: Nanos,
    /// The white balance of a Bayer frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    gains: Option<[f32; 3]>,
    /// The scale of a raw frame. Without it, the header's `raw` applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    scale: Option<SavedScale>,
}

#[derive(Serialize, Deserialize)]
struct SavedScale {
    shift: u32,
    black: u32,
    white: u32,
}

impl FrameLabel {
    pub(super) fn new(
        frame: u64,
        at_ns: Nanos,
        pixels: PixelFormat,
        settings: RawSettings,
    ) -> Self {
        let Scale { shift, black, white, .. } = settings.scale;
        Self {
            frame,
            at_ns,
            gains: pixels.is_bayer().then(|| settings.gains.to_rgb()),
            scale: pixels.is_raw().then_some(SavedScale { shift, black, white }),
        }
    }

    /// Returns the frame's raw settings, or `None` if they are impossible, which means damage.
    pub(super) fn settings(&self, pixels: PixelFormat) -> Option<RawSettings> {
        let gains = self.gains.map(Gains::nearest).unwrap_or_default();
        let Some(SavedScale { shift, black, white }) = self.scale else {
            return Some(RawSettings { gains, ..RawSettings::default() });
        };
        let scale = Scale { bits: pixels.bits(), shift, black, white };
        scale.is_valid().then_some(RawSettings { gains, scale })
    }
}

impl Header {
    pub(super) fn new(source: &SourceInfo, format: &FrameFormat) -> Self {
        let saved_raw = |raw: &RawInfo| SavedRaw {
            shift: raw.shift,
            black_level: raw.black_level,
            gamma: raw.gamma.clone(),
        };
        Self {
            source: source.name.clone(),
            width: format.width,
            height: format.height,
            format: format.pixels.to_string(),
            planes: format.planes().iter().map(|plane| (plane.offset, plane.stride)).collect(),
            frame_bytes: format.frame_bytes(),
            matrix: format.matrix.to_string(),
            range: format.range.to_string(),
            assumed: source.assumed.clone().unwrap_or_default(),
            fps: source.fps,
            unix_offset_ns: time::unix_offset(),
            view: source.view,
            lens: source.lens,
            raw: source.raw.as_ref().map(saved_raw),
        }
    }

    /// Returns the origin that gives playback the raw settings of the saving run as its defaults.
    pub(super) fn origin(&self, has_window: bool) -> Result<Origin> {
        let Some(SavedRaw { shift, black_level, gamma }) = &self.raw else {
            return Ok(Origin::File);
        };
        Ok(Origin::Saved {
            shift: *shift,
            black_level: *black_level,
            gamma: gamma.parse()?,
            has_window,
        })
    }

    pub(super) fn frame_format(&self) -> Result<FrameFormat> {
        // A matrix or a range that the saving run only assumed is left out, so that playback takes
        // the same default and reports it as assumed too.
        let matrix =
            Some(self.matrix.parse()?).filter(|_| !self.assumed.contains(&Assumption::Matrix));
        let range =
            Some(self.range.parse()?).filter(|_| !self.assumed.contains(&Assumption::Range));
        let mut format = FrameFormat::new(self.format.parse()?, (self.width, self.height), None)?
            .with_planes_at(self.planes.iter().copied())?
            .with_colour(matrix, range)?;
        if format.frame_bytes() != self.frame_bytes {
            return Err(Error::input(format!("{format} does not take {} bytes", self.frame_bytes)));
        }
        format.lens = self.lens;
        match self.view {
            Some(view) => format.with_view(view),
            None => Ok(format),
        }
    }
}

pub(super) fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("every key is a string");
    line.push(b'\n');
    line
}

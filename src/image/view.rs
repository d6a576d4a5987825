//! The crop and the rotation that make the picture from a frame.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The part of a frame that becomes the picture, in the sensor's pixels, and which way up it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct View {
    pub(crate) left: u32,
    pub(crate) top: u32,
    pub(crate) width: u32,
    pub(crate) height: u32,
    /// In degrees, after the crop: 0 or 180.
    pub(crate) rotation: u32,
}

impl View {
    /// Returns the view of a whole frame, with no rotation.
    pub(crate) fn whole((width, height): (u32, u32)) -> Self {
        Self { width, height, ..Self::default() }
    }

    pub(crate) fn is_turned(&self) -> bool {
        self.rotation == 180
    }

    /// Maps a point of the picture to the sensor's pixels. Both count from the corner of the first
    /// pixel.
    pub(crate) fn to_sensor(self, x: f32, y: f32) -> (f32, f32) {
        let x = if self.is_turned() { self.width as f32 - x } else { x };
        let y = if self.is_turned() { self.height as f32 - y } else { y };
        (self.left as f32 + x, self.top as f32 + y)
    }
}

/// Formats the crop as `--crop` takes it.
impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}+{}+{}", self.width, self.height, self.left, self.top)
    }
}

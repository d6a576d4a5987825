//! Which part of a frame becomes the picture, and which way up.

use std::fmt;

use serde::{Deserialize, Serialize};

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
    pub(crate) fn whole((width, height): (u32, u32)) -> Self {
        Self { width, height, ..Self::default() }
    }

    pub(crate) fn is_turned(&self) -> bool {
        self.rotation == 180
    }

    /// Both are counted from the corner of the first pixel.
    pub(crate) fn to_sensor(self, x: f32, y: f32) -> (f32, f32) {
        let (x, y) =
            if self.is_turned() { (self.width as f32 - x, self.height as f32 - y) } else { (x, y) };
        (self.left as f32 + x, self.top as f32 + y)
    }
}

/// As `--crop` takes it.
impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}+{}+{}", self.width, self.height, self.left, self.top)
    }
}

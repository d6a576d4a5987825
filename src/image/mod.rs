//! Pixel formats and geometry.

mod colour;
mod encode;
mod format;
mod letterbox;

pub(crate) use colour::{COLOUR_SHIFT, Colour, luma_of};
pub use colour::{Matrix, Range};
pub(crate) use encode::encode;
pub use format::PixelFormat;
pub(crate) use format::{FrameFormat, Packing, Plane};
pub use letterbox::{Letterbox, TensorMemory, TensorSpec, TensorType};
pub(crate) use letterbox::{Tap, WEIGHT_BITS};

/// The side of a corner's cell, and of a tile of `stats`, in pixels.
pub(crate) const CELL: u32 = 32;

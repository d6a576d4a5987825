//! Describes frames and the arithmetic on their pixels. Nothing here touches a device.
//!
//! | File | Holds |
//! |---|---|
//! | `pixels.rs` | The pixel formats and their families. A new pixel format starts here |
//! | `format.rs` | A frame's size, planes and strides |
//! | `view.rs` | The crop and the rotation |
//! | `colour.rs` | The coefficients that turn Y'CbCr into RGB |
//! | `levels.rs` | The arithmetic that turns raw samples into 8-bit levels |
//! | `letterbox.rs` | A tensor's shape, and where the picture lies in it |
//! | `lens.rs` | The lens models, which map a corrected frame to the sensor |
//! | `calibration/` | Reads a lens from a calibration file of ROS or OpenCV |
//! | `encode.rs` | Draws a frame in any format, for the synthetic scene and for tests |

mod calibration;
mod colour;
mod encode;
mod format;
mod lens;
mod letterbox;
mod levels;
mod pixels;
mod view;

pub(crate) use calibration::read_calibration;
pub(crate) use colour::{COLOUR_SHIFT, Colour, luma_of};
pub use colour::{Matrix, Range};
pub(crate) use encode::encode;
pub use format::Padding;
pub(crate) use format::{FrameFormat, Plane};
pub(crate) use lens::{Lens, LensModel};
pub use letterbox::{Letterbox, TensorMemory, TensorSpec, TensorType};
pub(crate) use letterbox::{Tap, WEIGHT_BITS};
pub use levels::Gamma;
pub(crate) use levels::{Gains, Levels, RawSettings, Scale, Tones};
pub use pixels::PixelFormat;
pub(crate) use pixels::{Component, Packing};
pub(crate) use view::View;

/// The side of a corner's cell, and of a tile of `stats`, in pixels.
pub(crate) const CELL: u32 = 32;

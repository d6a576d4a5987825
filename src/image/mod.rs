//! Describes frames and the arithmetic on their pixels. Nothing here touches a device.
//!
//! | File | Holds |
//! |---|---|
//! | `pixels.rs` | The pixel formats and their families. A new pixel format starts here |
//! | `format.rs` | A frame's size, planes and strides |
//! | `view.rs` | The crop, the rotation and the flip |
//! | `lens.rs`, `calibration/` | The lens models, and the files that describe a lens |
//! | `lens_map.rs` | The table that undistorts a picture |
//! | `colour.rs` | The coefficients that turn Y'CbCr into RGB |
//! | `levels.rs` | The arithmetic that turns raw samples into 8-bit levels |
//! | `tensor.rs` | A tensor's shape and elements |
//! | `letterbox.rs` | Where the picture lies in a tensor |
//! | `filters.rs` | The weights that resize the picture |
//! | `encode.rs` | Draws a frame in any format, for the synthetic scene and for tests |

mod calibration;
#[cfg(feature = "run")]
mod camera_info;
mod colour;
mod encode;
mod filters;
mod format;
mod lens;
mod lens_map;
mod letterbox;
mod levels;
mod pixels;
mod tensor;
mod view;

pub(crate) use calibration::read_calibration;
#[cfg(feature = "run")]
pub(crate) use calibration::read_calibration_of_crop;
#[cfg(feature = "run")]
pub(crate) use camera_info::CameraInfo;
pub(crate) use colour::{COLOUR_SHIFT, Colour, luma_of};
pub use colour::{Matrix, Range};
pub(crate) use encode::encode;
#[cfg(test)]
pub(crate) use filters::Footprint;
pub(crate) use filters::{FOOTPRINT_BITS, Footprints, Tap, Taps, WEIGHT_BITS};
pub use format::Padding;
pub(crate) use format::{FrameFormat, MAX_PLANES, Plane};
pub(crate) use lens::{Lens, LensModel};
pub(crate) use lens_map::{LENS_BITS, LensMap, OUTSIDE};
pub use letterbox::Letterbox;
#[cfg(feature = "publish")]
pub(crate) use letterbox::map_to_sensor;
pub(crate) use letterbox::picture_to_sensor;
pub use levels::Gamma;
pub(crate) use levels::{Gains, Levels, RawSettings, Scale, Tones};
pub use pixels::PixelFormat;
pub(crate) use pixels::{Component, Packing};
pub(crate) use tensor::Region;
pub use tensor::{ChannelOrder, Filter, Fit, TensorLayout, TensorMemory, TensorSpec, TensorType};
pub use view::Flip;
pub(crate) use view::{Affine, View, transform};

/// The side of a corner's cell, and of a tile of `stats`, in pixels.
pub(crate) const CELL: u32 = 32;

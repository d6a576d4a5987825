//! The work done on each frame, and where its results lie in a slot.

mod layout;

pub use layout::{Branch, DevicePicture};
pub(crate) use layout::{
    GUARD, Geometry, HIGHEST_CORNER_THRESHOLD, Layout, OutputRegion, PLACE_BITS, Signal, Totals,
};

//! Capture buffers and result slots, and the atomic hand-overs that say whose they are.
#![allow(unsafe_code)]

mod block;
mod input;
mod layout;
mod loan;
mod pool;
mod slot;
mod slots;

pub(crate) use block::{Allocator, DeviceBlock, HostBlock, is_shared};
pub(crate) use input::{ExternalFrame, FrameInput};
#[cfg(test)]
pub(crate) use layout::Signal;
pub use layout::{Branch, DevicePicture};
pub(crate) use layout::{
    Geometry, HIGHEST_CORNER_THRESHOLD, Layout, OutputRegion, PLACE_BITS, Totals,
};
pub(crate) use loan::{AtLoanCap, Loan};
pub(crate) use pool::{Filling, Pool, Shortage, Stamps, Taken};
pub(crate) use slot::{Slot, StageState};
pub(crate) use slots::{FrameMeta, InFlight, Slots};

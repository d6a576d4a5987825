//! The wrapper around V4L2. Every call to a camera's driver goes through a [`Device`].
//!
//! Only the `v4l` crate's structs and ioctl function are used. Its streams hold one frame at a
//! time, cannot take our buffers, and panic on values that they do not know.

mod controls;
mod device;
mod format;
mod modes;
mod node;
mod queue;
pub(crate) mod signal;

pub(crate) use controls::ControlInfo;
pub(crate) use device::{ACTIVITY_NAMES, COPYING, DECODING, Device, Identity};
pub(crate) use format::{Format, FourCc};
pub(crate) use modes::{ModeInfo, Rates, SizeSteps};
#[cfg(test)]
pub(crate) use node::{Node, Request};
pub(crate) use node::{Opener, real_opener};
pub(crate) use queue::{DataOffsets, Dequeued, Memory};
pub(crate) use signal::Signal;

//! Capture buffers and result slots, and the lock-free protocols that pass them between threads.
//!
//! | File | Contents |
//! |---|---|
//! | `block` | Allocation of host and device memory |
//! | `input` | The frame that a backend reads |
//! | `pool` | The capture buffers of a source that has no driver to own them |
//! | `slot`, `ticket` | One frame's picture and results, and how the host learns that they are ready |
//! | `slots`, `loan` | The ownership of slots: the frame thread's side, and the consumer's |
//! | `results` | Reading the results of a published slot |
//! | `packed_picture` | A loan's picture without its padding, for the consumer |
//! | `picture_copy` | A slot's picture in host memory, for the live page |
#![allow(unsafe_code)]

mod block;
mod input;
mod loan;
mod packed_picture;
#[cfg_attr(not(feature = "run"), allow(dead_code))]
mod picture_copy;
mod pool;
mod results;
mod slot;
mod slots;
#[cfg(test)]
mod tests;
mod ticket;

pub(crate) use block::{Allocator, DeviceBlock, HostBlock, PAGE};
pub(crate) use input::{ExternalFrame, FrameInput, HostPlanes};
pub(crate) use loan::{AtLoanCap, Loan};
pub(crate) use packed_picture::PinnedDownload;
pub(crate) use picture_copy::{PictureCopy, Pixels};
pub(crate) use pool::{Filling, Pool, Shortage, Stamps, Taken, is_shared};
pub(crate) use slot::Slot;
pub(crate) use slots::{FrameMeta, InFlight, Slots};
pub(crate) use ticket::{RGB_REQUEST, StageState};

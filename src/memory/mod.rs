//! Capture buffers and result slots, and the atomic hand-overs that say whose they are.
#![allow(unsafe_code)]

mod block;
mod input;
mod loan;
mod pool;
mod slot;
mod slots;

pub(crate) use block::{Allocator, DeviceBlock, HostBlock, is_shared};
pub(crate) use input::{ExternalFrame, FrameInput};
pub(crate) use loan::{AtLoanCap, Loan};
pub(crate) use pool::{Filling, Pool, Shortage, Stamps, Taken};
pub(crate) use slot::{Slot, StageState};
pub(crate) use slots::{FrameMeta, InFlight, Slots};

//! Capture buffers and result slots, and the atomic hand-overs that say whose they are.
#![allow(unsafe_code)]

mod block;
mod layout;
mod pool;
mod slots;

pub(crate) use block::{Allocator, DeviceBlock, HostBlock, is_shared};
pub use layout::Branch;
#[cfg(test)]
pub(crate) use layout::Signal;
pub(crate) use layout::{Geometry, Layout, PLACE_BITS, Totals};
pub(crate) use pool::{Filling, Pool, Shortage, Stamps, Taken};
pub(crate) use slots::{AtLoanCap, Delivery, InFlight, Loan, Slot, Slots, StageState};

//! The public [`Monitor`], which times a loop that has no pipeline of ours.
//!
//! ```text
//! the user's threads ─ frame ─► ledger ─ records, in order ─► recorder
//!                                  ▲                             │
//!                                  └──── hangs ◄── source ◄──────┘
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `builder`, `running` | [`MonitorBuilder`] and [`Monitor`] |
//! | `frame` | [`MonitoredFrame`], which the user's threads hold |
//! | `ledger` | Numbers the frames, and counts each in its turn |
//! | `pace` | Finds the gaps between frames |
//! | `record` | Turns a frame's spans into a record |
//! | `source` | The recorder's view of the loop, which also watches for hangs |
// Only the user's threads and the recorder take the locks here, never a frame thread.
#![allow(clippy::disallowed_types)]

mod builder;
mod frame;
mod ledger;
mod pace;
mod record;
mod running;
mod source;
#[cfg(test)]
mod tests;

pub use builder::MonitorBuilder;
pub use frame::MonitoredFrame;
pub use running::Monitor;

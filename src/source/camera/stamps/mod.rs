//! What a driver's timestamps and sequence numbers say about its frames.
//!
//! A [`Stamper`] works out when each frame was complete, which is where its latency begins. A
//! [`LossDetector`] works out how many frames were lost before it. `docs/guide/camera-timing.md`
//! describes the rules for users.

mod arrival;
mod clock;
mod lead;
mod losses;
mod stamper;
#[cfg(test)]
mod tests;

pub(super) use losses::{LossDetector, LossEvidence};
pub(super) use stamper::{FrameEnd, StampCheck, StampPoint, Stamper};

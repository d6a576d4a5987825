//! V4L2 cameras. The frame thread dequeues the frames itself, so that no other thread's wake-up
//! comes between a frame and its results.
//!
//! | When | What | Where |
//! |---|---|---|
//! | Opening | Find the device, choose a mode, and set it and the controls | `open.rs`, `discovery.rs`, `choice.rs`, `negotiate.rs`, `controls.rs` |
//! | Starting | Start a stream on the best route that works | `start.rs`, `connector.rs`, `stream.rs` |
//! | Each frame | Wait for it and dequeue it | `receiver.rs`, `stream.rs` |
//! | Each frame | Work out when it was complete, and count the frames lost before it | `counter.rs`, `stamps/` |
//! | Each MJPEG or packed frame | Decode it, on a thread that takes the frame thread's place | `decoder.rs`, `mjpeg.rs`, `packed.rs` |
//! | After an outage | Find the camera again and restart it, on a thread of its own | `reconnector.rs` |
//!
//! `formats.rs` lists the pixel formats that can be read, and `tegra.rs` has what is particular to a
//! Jetson's CSI cameras. `listing.rs` is behind `steadyframe cameras`.

mod buffer_cache;
mod choice;
mod connector;
mod controls;
mod counter;
mod decoder;
mod discovery;
mod exposure;
mod formats;
mod listing;
mod mjpeg;
mod mode;
mod negotiate;
mod open;
mod packed;
mod receiver;
mod reconnector;
mod slow_rate;
mod stamps;
mod start;
mod state;
mod stream;
mod tegra;

pub use listing::CameraInfo;
pub(super) use open::open;
pub(crate) use start::Camera;
pub(crate) use stream::BUFFERS;

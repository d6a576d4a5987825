//! `steadyframe watch`: finds and explains the stalls of another CUDA program. This module serves the
//! command, and is not part of the API.
//!
//! A small library, `injected/`, runs inside the watched program. It only writes each thread's driver
//! calls to a ring buffer in shared memory. Everything else happens here, in the watcher:
//!
//! 1. `launch` starts the program with that library, as `settings` describes.
//! 2. `session` polls for new rings, new records, signals and processes that have ended.
//! 3. `reader` turns a ring's records into events.
//! 4. `thread` compares each call, and each gap between calls, with its `usual` time.
//! 5. `process` decides which slow calls are stalls, and adds what the other threads were doing.
//!    `frames` picks the stall to blame for a late frame.
//! 6. `crate::diagnose::Stall` gives each stall its cause.

mod frames;
mod host_memory;
mod launch;
mod no_ring;
mod process;
mod procfs;
mod reader;
#[path = "injected/ring.rs"]
mod ring;
mod session;
mod settings;
mod thread;
mod thresholds;
mod usual;

pub use session::{Outcome, Signal, Watching};
pub use settings::{FrameMark, Watch};

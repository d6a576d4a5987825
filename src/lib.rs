//! A zero-copy camera frame pipeline that checks every frame against a deadline, and explains a
//! late one down to the API call.
//!
//! A run goes through four types:
//!
//! 1. A [`Pipeline`] describes the [`Source`] and the work to do on each frame.
//! 2. [`Pipeline::prepare`] opens the source, allocates all memory and returns a [`Ready`].
//! 3. [`Ready::start`] returns a [`Live`] run, which lends you each frame's results as a [`Frame`].
//! 4. [`Live::stop`] returns the [`Report`].
//!
//! [`Ready::run`] combines the last two steps:
//!
//! ```
//! use std::time::Duration;
//! use steadyframe::{Pipeline, Source};
//!
//! let source = Source::synthetic().size(640, 480).fps(60.0);
//! let ready = Pipeline::new(source).deadline(Duration::from_millis(8)).frames(10).prepare()?;
//! let report = ready.run(|frame| {
//!     let corners = frame.corners().map_or(0, Iterator::count);
//!     println!("frame {}: {corners} corners after {:?}", frame.number(), frame.latency());
//! })?;
//! assert_eq!(report.frames().total, 10);
//! println!("{report}");
//! # Ok::<(), steadyframe::Error>(())
//! ```
//!
//! A [`Monitor`] gives the same report to a loop that uses none of this pipeline.
//!
//! The library logs through the `log` crate. It never exits the process, sets its environment or
//! handles its signals.

mod backend;
mod base;
mod board;
mod diagnose;
mod image;
mod memory;
mod monitor;
#[cfg(feature = "flags")]
#[doc(hidden)]
pub mod options;
mod pipeline;
mod plan;
mod raw;
mod recording;
mod report;
#[cfg(feature = "run")]
#[doc(hidden)]
pub mod run;
mod source;
mod sys;
#[cfg(test)]
mod testing;
mod timing;
mod tools;

pub use backend::custom::{Enqueue, Kernel, Plain};
pub use backend::{Backend, Submit, Wait};
pub use base::error::{Error, ErrorKind};
pub use image::{
    ChannelOrder, Filter, Fit, Flip, Gamma, Letterbox, Matrix, Padding, PixelFormat, Range,
    TensorLayout, TensorMemory, TensorSpec, TensorType,
};
pub use monitor::{Monitor, MonitorBuilder, MonitoredFrame};
#[cfg(feature = "flags")]
#[doc(hidden)]
pub use options::release_1 as flags;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use pipeline::overhead::measure as measure_overhead;
#[cfg(feature = "publish")]
pub use pipeline::{Array, Reader, Received, Sample};
pub use pipeline::{
    Corner, CrashNote, Failure, Frame, FrameSet, Live, Next, NextSet, Overdue, Pipeline, Plan,
    Progress, Ready, Stats, Tensor,
};
pub use plan::{Branch, DevicePicture};
pub use report::{Comparison, Metrics, Percentiles, Recording, Report};
#[doc(hidden)]
pub use report::{History, When};
#[cfg(feature = "run")]
#[doc(inline)]
pub use run::{MonitorOptions, MonitorRun, Options, Run};
pub use source::camera::CameraInfo;
pub use source::{Feeder, GpuImport, Source};
pub use timing::{Culprits, Fates};
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use tools::prolong::prolong;
pub use tools::selftest;
#[cfg(feature = "watch")]
#[doc(hidden)]
pub use tools::watch;
#[doc(hidden)]
pub use tools::{bench, doctor};

#[cfg(test)]
#[global_allocator]
static ALLOCATOR: assert_no_alloc::AllocDisabler = assert_no_alloc::AllocDisabler;

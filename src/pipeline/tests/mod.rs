//! Tests of whole runs.
//!
//! No test depends on the machine's speed. Most runs are unpaced, a delay is a jump of the frame
//! thread's clock, and a paced run is held only to what is true at any speed.
#![allow(clippy::disallowed_types)]

mod armed;
mod boards;
mod budget;
mod calls;
mod camera;
mod consumer;
mod culprits;
mod custom;
mod custom_on_gpu;
mod early;
mod fed;
mod gaps;
mod gpu;
mod gstreamer;
mod hangs;
mod levels;
mod loans;
mod mjpeg;
mod modes;
mod overload;
mod raw;
#[cfg(feature = "publish")]
mod readers;
mod recorded;
mod saved;
mod sets;
mod several;
mod signal;
mod simulation;
mod stamps;
mod support;
mod tegra;
mod tensors;
mod throttled;

// What nearly every test needs. The test files take it with `use super::*`.
use std::time::Duration;

use serde_json::Value;

use self::support::pipelines::*;
use self::support::waiting::*;
use crate::pipeline::Hooks;
use crate::testing::checks::*;
use crate::testing::cuda::{OK, Script};
use crate::testing::{WAIT_LIMIT, eventually};
use crate::{
    Backend, Branch, ErrorKind, Failure, Fates, Frame, Live, Next, Pipeline, PixelFormat, Report,
    Source, Submit, TensorSpec,
};

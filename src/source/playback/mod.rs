//! Makes a file, a pipe or the synthetic scene behave like a camera.
//!
//! A [`Filler`] thread reads frames from a [`FrameReader`] into capture buffers, at a [`Pace`] that
//! does not wait for the pipeline. The frame thread takes the newest complete one (`receiver.rs`).
//! [`Playback`] is the state between the two.

mod filler;
mod pace;
mod reader;
mod receiver;
mod start;
mod state;
mod synthetic;
mod timetable;

pub(crate) use filler::Filler;
pub(crate) use pace::Pace;
pub(crate) use reader::{Backlog, Fetched, FrameReader};
pub(crate) use start::ScheduleStart;
pub(crate) use state::Playback;
pub(crate) use synthetic::Scene;
pub(crate) use timetable::{SavedTime, Timetable};

use super::receiver::{HelperThread, Started};
use crate::memory::Pool;

impl Playback {
    /// Returns a started source. Frames come once the caller has spawned its one helper thread.
    pub(crate) fn start(
        pool: Pool,
        pace: Pace,
        limit: Option<u64>,
        reader: Box<dyn FrameReader>,
    ) -> Started {
        let playback = Self::new(pool, pace, limit);
        let receiver = playback.receiver();
        let control = playback.clone();
        let fill = move || Filler::new(playback, reader).run();
        Started { receiver, control, helpers: vec![HelperThread::new("feeder", fill)] }
    }
}

//! Makes a file, a pipe or a drawing act like a camera: a thread fills the capture buffers, on a
//! schedule that does not wait for the pipeline, and the frame thread takes the newest frame.

mod filler;
mod pace;
mod reader;
mod state;
mod synthetic;
mod timetable;

pub(crate) use filler::Filler;
pub(crate) use pace::Pace;
pub(crate) use reader::{Backlog, Fetched, FrameReader};
pub(crate) use state::Playback;
pub(crate) use synthetic::Scene;
pub(crate) use timetable::Timetable;

use super::receiver::Started;
use crate::memory::Pool;

impl Playback {
    pub(crate) fn start(
        pool: Pool,
        pace: Pace,
        limit: Option<u64>,
        frames: Box<dyn FrameReader>,
    ) -> Started {
        let playback = Self::new(pool, pace, limit);
        let receiver = playback.receiver();
        let control = playback.clone();
        let fill = Box::new(move || Filler::new(playback, frames).run());
        Started { receiver, control, helpers: vec![("feeder", fill)] }
    }
}

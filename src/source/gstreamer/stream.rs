//! A source that is open, and its start.

use std::sync::Arc;

use super::connection::Connection;
use super::mapper::Mapper;
use super::origin::{Origin, Producer};
use super::publisher::Publisher;
use super::puller::Puller;
use super::recipe::Recipe;
use super::state::StreamState;
use super::timing::{LiveTiming, Readout, Schedule, Timing};
use crate::base::time::{self, Nanos};
use crate::image::FrameFormat;
use crate::memory::Pool;
use crate::source::cadence::{Cadence, Rate};
use crate::source::playback::{Pace, Playback, ScheduleStart};
use crate::source::receiver::{HelperThread, Started};
use crate::sys::gstreamer::{MemoryKind, Sample};
use crate::timing::{GstreamerInfo, RunInfo};

/// A pipeline that is playing. Its samples and imports are dropped before it is stopped.
pub(crate) struct Stream {
    /// The first frame of a source that is not live.
    pub(super) first: Option<Sample>,
    pub(super) mapper: Mapper,
    pub(super) connection: Connection,
    pub(super) recipe: Recipe,
    pub(super) origin: Origin,
    pub(crate) info: GstreamerInfo,
    /// Where the kernels read the frames. Those in system memory are copied first.
    pub(super) memory: MemoryKind,
    pub(super) format: FrameFormat,
    /// It applies only to a source that is not live.
    pub(crate) start: ScheduleStart,
}

impl Stream {
    /// Starts the source, and describes its route in `info`. Frames come once its helper runs.
    pub(crate) fn start(
        self,
        pool: Pool,
        pace: Pace,
        limit: Option<u64>,
        info: &mut RunInfo,
    ) -> Started {
        let period = (1e9 / info.source.fps) as Nanos;
        let (timing, rate) = match pace {
            Pace::FreeRunning(rate) if self.info.is_live => {
                (Timing::Live(LiveTiming::new(self.readout(period))), rate)
            }
            Pace::Unpaced => (Timing::Unpaced, Rate::None),
            _ => {
                let is_even = self.recipe.wanted.fps.is_some();
                (Timing::Scheduled(Schedule::new(period, is_even, self.start.clone())), Rate::None)
            }
        };
        self.describe_route(&timing, info);

        let name = info.source.name.clone();
        let cadence = Cadence::new(rate);
        let playback = Playback::new(pool, pace, None);
        let receiver = playback.receiver();
        let state = Arc::new(StreamState::new(name, playback, cadence.shared(), limit));
        let control = state.clone();
        let Self { first, mapper, connection, recipe, origin, info, memory, format, .. } = self;
        let pull = move || {
            let publisher = Publisher::new(state.clone(), format, memory, timing, cadence, period);
            Puller::new(state, publisher, mapper, recipe, origin, info.is_live, period)
                .run(connection, first);
        };
        Started { receiver, control, helpers: vec![HelperThread::new("puller", pull)] }
    }

    fn readout(&self, period: Nanos) -> Readout {
        match self.recipe.wanted.readout {
            Some(readout) => Readout::Given(time::nanos(readout)),
            None if self.origin.producer == Producer::V4l2 => Readout::LeastDelay(period),
            None => Readout::Given(0),
        }
    }

    fn describe_route(&self, timing: &Timing, info: &mut RunInfo) {
        let route = match self.memory {
            MemoryKind::System => "gstreamer_copy",
            MemoryKind::Cuda => "cuda_memory",
            MemoryKind::Nvmm => "nvmm",
        };
        info.source.capture_route = route.into();
        if self.memory == MemoryKind::System {
            info.copied_bytes_per_frame = self.format.frame_bytes() as u64;
        }
        if let Timing::Live(live) = timing {
            info.source.timestamp.estimated = live.is_estimated();
        }
    }
}

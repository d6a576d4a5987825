//! What the pipeline asks of any source, once it has been started.

use std::sync::Arc;

use super::{Feeder, FrameWait};
use crate::base::error::Error;
use crate::base::time::Nanos;
use crate::image::RawSettings;
use crate::memory::{FrameInput, HostBlock};
use crate::timing::{Observed, SourceCounts};

/// A frame in the frame thread's hands.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CapturedFrame {
    pub(crate) number: u64,
    /// The camera's own number for it, or else the same.
    pub(crate) sequence: u64,
    /// The frames before this one.
    pub(crate) before: SourceCounts,
    pub(crate) complete_at: Nanos,
    /// How long before that it was stamped.
    pub(crate) readout: Nanos,
    /// When the first frame after the last one taken was complete, or was due to be.
    pub(crate) pending_since: Nanos,
    /// When the first of those frames could be had.
    pub(crate) delivered_at: Nanos,
    /// When that frame was complete, if its driver is known to have handed it over only later.
    pub(crate) withheld_since: Option<Nanos>,
    /// The source does not wait for the frame thread, so a late delivery is its own.
    pub(crate) is_free_running: bool,
    /// It was due in a gap, and so is late whatever its latency.
    pub(crate) is_overdue: bool,
    /// When it had been decoded. Zero if it needed none.
    pub(crate) decoded_at: Nanos,
    pub(crate) dequeued_at: Nanos,
    /// What it was saved with, if anything.
    pub(crate) saved: RawSettings,
}

impl CapturedFrame {
    /// The same, given that no frame could be had at that moment, whatever its stamp says.
    pub(crate) fn absent_until(self, moment: Nanos) -> Self {
        let withheld_since = (self.delivered_at < moment).then_some(self.delivered_at);
        Self { delivered_at: self.delivered_at.max(moment), withheld_since, ..self }
    }
}

/// Called before each wait for a frame. It says by when it wants to be called again, if at all.
pub(crate) type Idle<'a> = &'a mut dyn FnMut() -> Option<Nanos>;

/// The frame thread's end. No method allocates, or takes a lock.
pub(crate) trait FrameReceiver {
    /// Waits for the newest frame, and holds it; or `None` at the end. The thread's spans begin
    /// afresh at the dequeue.
    fn next(&mut self, frame_wait: &mut FrameWait, idle: Idle) -> Option<CapturedFrame>;

    /// The frame that is held. The backend can read it, and nothing writes to it, until it is
    /// released.
    fn input(&self) -> FrameInput<'_>;

    /// The same frame, for another thread. Its buffer is not filled again while this lives.
    /// `None` if the source has none to spare.
    fn share(&self) -> Option<Arc<HostBlock>>;

    /// How long a camera driver's own threads, or a pipe's reader, have waited for a CPU since the last call.
    fn driver_run_queue(&mut self) -> Nanos {
        0
    }

    /// Hands the frame back, once the backend has finished reading it.
    fn release(&mut self);
}

/// The other threads' end.
pub(crate) trait SourceControl: Send + Sync {
    fn stop(&self);

    fn is_stopped(&self) -> bool;

    /// Stops the source, and returns its own count of its frames, its warnings and its error. It
    /// needs no other thread to be alive.
    fn close(&self) -> (SourceCounts, Vec<String>, Option<Error>);

    /// Whether the run's last frame has been due, in a gap that goes on.
    fn is_past_its_limit(&self) -> bool {
        false
    }

    /// What the source has shown of itself so far.
    fn observed(&self) -> Observed {
        Observed::default()
    }

    /// Once, if the program feeds this source.
    fn feeder(self: Arc<Self>) -> Option<Feeder> {
        None
    }
}

pub(crate) struct Started {
    pub(crate) receiver: Box<dyn FrameReceiver>,
    pub(crate) control: Arc<dyn SourceControl>,
    pub(crate) helpers: Vec<Helper>,
}

/// The name and the body of one of the source's own threads. It ends after a stop.
pub(crate) type Helper = (&'static str, Box<dyn FnOnce() + Send>);

//! The interface between the frame loop and a backend.

use super::fault::Fault;
use crate::base::time::Nanos;
use crate::base::usage::Usage;
use crate::image::Levels;
use crate::memory::{FrameInput, Slot};
use crate::sys::cuda::CallError;

/// The work on one frame: what to read, and where to write.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) input: FrameInput<'a>,
    /// The slot that receives the picture and the results.
    pub(crate) slot: &'a Slot,
    /// The slot that holds the last frame's picture.
    pub(crate) previous: Option<&'a Slot>,
    /// The conversion of this frame's samples to linear light. Only raw formats use it.
    pub(crate) levels: Levels,
    /// Whether the picture's RGB is wanted, under a routing that writes it only on request.
    pub(crate) requests_rgb: bool,
    /// The frame's number, or `None` for a warm-up frame.
    pub(crate) number: Option<u64>,
    /// Called with a stage's index once its result is visible. The call may come from any thread,
    /// and may come twice for one stage.
    pub(crate) on_done: &'a (dyn Fn(usize) + Sync),
}

/// The times of one arming. If a frame arrives during the arming, they show which step delayed it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ArmingTimes {
    /// When the arming began.
    pub(crate) began: Nanos,
    /// When the graph of the previous arming, if there was one, had finished.
    pub(crate) disarmed: Nanos,
    /// When the call that launched the new graph returned.
    pub(crate) since: Nanos,
    /// When [`Engine::ensure_armed`] must be called again, if no job has come by then.
    pub(crate) until: Nanos,
}

/// A backend that is set up for one layout. All its methods are called on the frame thread.
pub(crate) trait Engine {
    /// Runs every stage, and blocks until all results are visible. It allocates nothing and takes
    /// no lock. Its time is recorded in the calling thread's spans.
    ///
    /// # Safety
    /// The job's memory must come from this engine's allocator and layout, except for an external
    /// input, which must be a whole frame that this engine can read. Nothing else may use the slot,
    /// or write to the input or the previous slot, until this returns `Ok` or the engine has been
    /// dropped. After an error the engine may only be dropped.
    unsafe fn process(&mut self, job: Job) -> Result<(), Fault>;

    /// Restores the initial value of all state that lasts from one job to the next, so that the
    /// warm-up leaves no trace.
    fn reset_state(&mut self) -> Result<(), CallError> {
        Ok(())
    }

    /// Arms the engine for the next job, while there is no job to run. Returns `None` if the engine
    /// is not armed afterwards.
    ///
    /// It allocates nothing and takes no lock. If it fails, the next call of
    /// [`process`](Self::process) or [`disarm_at_end`](Self::disarm_at_end) returns the error.
    fn ensure_armed(&mut self) -> Option<ArmingTimes> {
        None
    }

    /// Disarms the engine when no further job will come, and returns any error from arming it.
    fn disarm_at_end(&mut self) -> Result<(), CallError> {
        Ok(())
    }

    /// Returns the counters and the id of the host thread that ran a branch of the last job. They are
    /// zero if the branch ran on the GPU.
    fn usage_of(&self, _stage: usize) -> (Usage, u32) {
        (Usage::default(), 0)
    }
}

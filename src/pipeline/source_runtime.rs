//! Owns one source's threads: its frame thread, and helpers such as a decoder or a publisher.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::realtime::{FrameThreadHandle, SourceResources};
use crate::base::error::Result;
use crate::base::latch::Latch;
use crate::monitor::{PanicGuard, SourceState};
use crate::source::HelperThread;
use crate::sys::sched;
use crate::timing::LoanRecord;

/// The longest wait for the helper threads at the end. One that is stuck on a dead disk, or in a
/// driver, is then detached.
const HELPER_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// One source's part of a run.
///
/// The order of the fields matters. `resources` is dropped before `frame_thread`, which makes the
/// frame thread the last owner of the GPU's memory. Freeing it is then covered by the watchdog.
pub(crate) struct SourceRuntime {
    pub(crate) state: Arc<SourceState>,
    pub(crate) resources: SourceResources,
    /// Carries the record of each measured loan to the recorder.
    pub(crate) loan_records: Sender<LoanRecord>,
    pub(crate) hang_limit: Duration,
    /// `None` until the helpers have been spawned.
    pub(crate) helpers_ended: Option<Latch>,
    pub(crate) frame_thread: Option<FrameThreadHandle>,
}

impl SourceRuntime {
    /// Spawns a thread for each helper. They run once `start_latch` has opened.
    pub(crate) fn spawn_helpers(
        &mut self,
        helpers: Vec<HelperThread>,
        start_latch: &Latch,
    ) -> Result<()> {
        let (helpers_ended, running) = Latch::closed();
        self.helpers_ended = Some(helpers_ended);
        for HelperThread { name, body } in helpers {
            let running = running.clone();
            let panic_guard = PanicGuard(vec![self.state.clone()]);
            let start_latch = start_latch.clone();
            sched::spawn(name, move || {
                let _running = running;
                let _panic_guard = panic_guard;
                start_latch.wait();
                body();
            })?;
        }
        Ok(())
    }
}

impl Drop for SourceRuntime {
    fn drop(&mut self) {
        if let Some(helpers_ended) = &self.helpers_ended {
            helpers_ended.wait_timeout(HELPER_EXIT_TIMEOUT);
        }
    }
}

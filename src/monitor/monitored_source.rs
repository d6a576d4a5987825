//! What the recorder asks of whatever supplies a loop's frames and holds its results.

use crate::base::error::Error;
use crate::timing::{Observed, SourceCounts, Warning};

/// One source of frames, as the recorder thread sees it.
///
/// No method may wait for the frame thread, which can be stuck in a driver.
pub(crate) trait MonitoredSource: Send {
    /// Asks the source to deliver no more frames.
    fn stop(&self);

    /// Whether the source is in a gap that has lasted past the due time of the run's last frame.
    fn is_past_last_frame(&self) -> bool;

    /// Returns what has been measured of the source so far, and the warnings that apply now.
    fn observe(&mut self) -> (Observed, Vec<Warning>);

    /// How many results were replaced by newer ones before the consumer took them.
    fn untaken_results(&self) -> u64;

    /// Whether a loan is still waiting for the consumer's work on a CUDA stream to end.
    fn has_draining_loans(&self) -> bool;

    /// Stops the source for good. It is called once, when the frame loop has ended or hung.
    fn close(&mut self) -> SourceEnd;

    /// Waits until the source's own files are written, and returns warnings for the report. It is
    /// called once, after every source has been closed.
    fn finish(&mut self, frames_processed: u64) -> Vec<String>;
}

/// What a source reports when it is closed.
pub(crate) struct SourceEnd {
    /// The source's own count of its frames, which includes those that the loop never saw.
    pub(crate) counts: SourceCounts,
    pub(crate) warnings: Vec<String>,
    pub(crate) error: Option<Error>,
}

//! What the recorder asks of whatever supplies a loop's frames and holds its results.

use crate::base::error::Error;
use crate::base::span::Activity;
use crate::timing::{Observed, Readers, SetRecord, SourceCounts, SpanUsage, Warning};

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

    /// Does the source's own periodic work, and returns messages for the log. It is called before
    /// each look at the records.
    fn tick(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Returns the ids of the threads that deliver the frames, so far as they are known.
    fn threads(&self) -> Vec<u32> {
        Vec::new()
    }

    /// Returns the names of a monitored loop's activities, if there are more than `known`.
    fn new_activities(&self, _known: usize) -> Option<Vec<String>> {
        None
    }

    /// Returns the usage of the spans of the next record in the ring, for a monitored loop.
    fn next_span_usage(&mut self) -> Option<Vec<(Activity, SpanUsage)>> {
        None
    }

    /// Returns what is known of the readers in other processes, if the results are published.
    fn readers(&self) -> Option<Readers> {
        None
    }

    /// Whether a reader that was keeping up has yet to report on the last results.
    fn awaits_readers(&self) -> bool {
        false
    }

    /// Returns what has become of frames in the run's frame sets since the last call. `is_last` is
    /// set once every source has been closed.
    fn set_records(&self, _is_last: bool) -> Vec<SetRecord> {
        Vec::new()
    }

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

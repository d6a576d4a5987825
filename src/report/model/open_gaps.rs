//! Finds the gaps that are still open where a recording stops. No record tells of these, since a
//! gap is recorded with the frame that ends it, or with the end of the run.

use crate::base::time::{Nanos, SECOND};
use crate::recording::{Entry, Header};
use crate::timing::{Interval, RunInfo};

/// A shorter silence could be that of records which were still on their way to the file.
const SHORTEST_GAP: Nanos = 2 * SECOND;

/// Follows every entry of a file, whether or not it is in the period that is read.
pub(super) struct LastFrames {
    each: Vec<LastFrame>,
    checkpoint_at: Nanos,
}

#[derive(Clone, Copy)]
struct LastFrame {
    /// No frame of the source is later than this.
    at: Nanos,
    /// The number of frames up to that one.
    total: u64,
}

impl LastFrames {
    pub(super) fn new(header: &Header) -> Self {
        let mut each = vec![LastFrame { at: header.started_at, total: 0 }; header.sources.len()];
        if let Some(part) = &header.part {
            for (last, (&at, totals)) in
                each.iter_mut().zip(part.last_frames.iter().zip(&part.totals))
            {
                *last = LastFrame { at, total: totals.fates().total };
            }
        }
        Self { each, checkpoint_at: header.clocks().at }
    }

    pub(super) fn follow(&mut self, source: usize, entry: &Entry) {
        let last = &mut self.each[source];
        match entry {
            Entry::Checkpoint(checkpoint) => self.checkpoint_at = checkpoint.clocks.at,
            Entry::Record(record) => {
                last.at = last.at.max(record.done_at);
                last.total = last.total.max(record.number.saturating_add(1));
            }
            // These count frames whose records were dropped, or were passed over.
            Entry::Totals(totals) if totals.fates().total > last.total => {
                *last = LastFrame { at: self.checkpoint_at, total: totals.fates().total };
            }
            _ => {}
        }
    }

    /// Returns the time from when the source's next frame was due until the last checkpoint, if
    /// that is a gap.
    pub(super) fn open_gap(&self, source: usize, info: &RunInfo) -> Option<Interval> {
        // Beside others, a file or a pipe may have ended. That is recorded only with the run's end.
        let may_have_ended = self.each.len() > 1 && !info.source.is_from_camera();
        if may_have_ended || info.source.triggered || info.watched.is_some() {
            return None;
        }
        let period = info.period()?;
        let start = self.each[source].at.saturating_add(period);
        let is_gap = self.checkpoint_at.saturating_sub(start) >= SHORTEST_GAP.max(period);
        is_gap.then_some(Interval { start, end: self.checkpoint_at })
    }
}

//! The writer's side of a file in a folder: when the file is to end, its digest, and the header of
//! the part that follows it.

use super::entry::{Entry, Header, Part};
use super::replay::Replay;
use super::store::PartLimits;
use crate::base::time::{Nanos, SECOND};
use crate::base::wall_clock::ClockReading;
use crate::diagnose::{Analyses, Analysis};
use crate::timing::FrameCounters;

/// A smaller file is read quickly enough without a digest.
const MIN_BYTES_FOR_DIGEST: u64 = 1_000_000;
/// A consumer that has ended no loan for this long may have gone for good. Every later file would
/// then have to be read for any period since.
const LONGEST_LOAN_AWAITED: Nanos = 3 * 3600 * SECOND;

/// The file that is being written.
pub(super) struct CurrentPart {
    header: Header,
    /// It gets every entry of the file, so its state is the one that a reader would reach.
    replay: Replay,
    pub(super) bytes: u64,
}

impl CurrentPart {
    pub(super) fn new(header: Header) -> Self {
        Self { replay: Replay::new(&header), header, bytes: 0 }
    }

    pub(super) fn follow(&mut self, source: usize, entry: &Entry) {
        self.replay.apply(source, entry);
    }

    /// Returns whether the next part is to begin. That waits for the end of an incident, which would
    /// otherwise count twice, but only until the part is a sixteenth over its limits.
    pub(super) fn is_full(&self, limits: PartLimits, now: Nanos) -> bool {
        let mut analyses = self.replay.analyses.each.iter();
        let is_in_incident = analyses.any(|analysis| analysis.aggregates.has_incident_under_way());
        let extended = |limit: u64| if is_in_incident { limit + limit / 16 } else { limit };
        let age = now.saturating_sub(self.replay.began_at);
        self.bytes >= extended(limits.bytes) || age >= extended(limits.age)
    }

    /// Returns the entries that sum the file up, each with its source, or none for a small file.
    pub(super) fn digest(&self) -> Vec<(usize, Entry)> {
        if self.bytes < MIN_BYTES_FOR_DIGEST {
            return Vec::new();
        }
        let mut entries = Vec::new();
        for (source, analysis) in self.replay.analyses.each.iter().enumerate() {
            entries.push((source, Entry::Aggregates(analysis.aggregates.clone().into())));
        }
        entries.push((0, Entry::Digest(self.replay.digest().into())));
        entries
    }

    /// Returns the header of the next part. `analyses` and `totals` are those of the whole run.
    pub(super) fn next_header(
        &self,
        analyses: &Analyses,
        totals: &[FrameCounters],
        now: ClockReading,
    ) -> Header {
        let started_at = self.header.started_at;
        let last_frame = |analysis: &Analysis| analysis.last_complete_at().unwrap_or(started_at);
        let last_frames: Vec<_> = analyses.each.iter().map(last_frame).collect();
        let last_loans = analyses
            .each
            .iter()
            .filter_map(|analysis| analysis.aggregates.loans.consumer_reaches_back_to())
            .filter(|&at| now.at.saturating_sub(at) < LONGEST_LOAN_AWAITED);
        let part = Part {
            number: self.header.part_number() + 1,
            began_at: now.at,
            reaches_back_to: last_loans.chain(last_frames.clone()).min().unwrap_or(started_at),
            last_frames,
            totals: totals.into(),
            loans: analyses.each.iter().map(|each| each.aggregates.loans.emptied()).collect(),
        };
        Header {
            unix_offset: now.unix_offset,
            suspended: now.suspended,
            part: Some(part),
            ..self.header.clone()
        }
    }
}

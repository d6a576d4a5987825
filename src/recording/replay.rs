//! Runs a file's entries through the same diagnosis that the live run had.

use std::sync::Arc;

use super::entry::{CrashRecord, Digest, End, Entry, Header};
use crate::base::time::Nanos;
use crate::base::wall_clock::WallClock;
use crate::diagnose::{Aggregates, Analyses, Analysis, Finding};
use crate::timing::{FrameCounters, Record};

/// All that has been gathered from the entries of one file.
pub(crate) struct Replay {
    pub(crate) analyses: Analyses,
    pub(crate) sources: Vec<ReplayedSource>,
    pub(crate) clock: WallClock,
    /// When the file began, which for a run's first file is when the run did.
    pub(crate) began_at: Nanos,
    /// Whether the run goes on in another file.
    pub(crate) is_continued: bool,
}

/// What has been read of one source.
#[derive(Clone, Default)]
pub(crate) struct ReplayedSource {
    /// The counts since the start of the run.
    pub(super) totals: FrameCounters,
    /// The counts at the point where the aggregates begin.
    earlier_totals: FrameCounters,
    /// The counts of those frames since that point which have records.
    recorded: FrameCounters,
    pub(crate) records_read: u64,
    /// The source's end entry or, until that is read, the best guess at it.
    pub(crate) end: End,
    pub(crate) has_ended: bool,
    pub(crate) crash: Option<CrashRecord>,
}

impl Replay {
    pub(crate) fn new(header: &Header) -> Self {
        let infos: Vec<_> = header.sources.iter().cloned().map(Arc::new).collect();
        let source = ReplayedSource { end: End::at(header.clocks()), ..ReplayedSource::default() };
        let mut replay = Self {
            analyses: Analyses::new(&infos),
            sources: vec![source; infos.len()],
            clock: WallClock::default(),
            began_at: header.clocks().at,
            is_continued: false,
        };
        replay.clock.observe(header.clocks());
        if let Some(part) = &header.part {
            for (source, &totals) in replay.sources.iter_mut().zip(&part.totals) {
                source.totals = totals;
                source.earlier_totals = totals;
            }
            for (analysis, loans) in replay.analyses.each.iter_mut().zip(&part.loans) {
                analysis.aggregates.loans = loans.clone();
            }
        }
        replay
    }

    /// Takes the next entry. Returns a finding if it is the record of a frame in trouble.
    pub(crate) fn apply(&mut self, index: usize, entry: &Entry) -> Option<Finding> {
        let source = &mut self.sources[index];
        match entry {
            // This is the spare copy of the header.
            Entry::Header(_) => {}
            Entry::Checkpoint(checkpoint) => {
                self.clock.observe(checkpoint.clocks);
                // The block that had its record may be missing. If not, this block repeats it.
                self.analyses.each.iter_mut().for_each(Analysis::forget_contention);
                for source in self.sources.iter_mut().filter(|source| !source.has_ended) {
                    let records_unwritten = checkpoint.records_unwritten;
                    source.end = End { records_unwritten, ..End::at(checkpoint.clocks) };
                }
            }
            Entry::Totals(totals) => source.totals = *totals,
            Entry::Circumstance(circumstance) => self.analyses.note(index, circumstance.clone()),
            Entry::Record(record) => {
                source.add_record(record);
                return self.analyses.observe(index, record);
            }
            Entry::Loan(loan) => _ = self.analyses.each[index].observe_loan(loan),
            Entry::Set(record) => self.analyses.each[index].aggregates.sets.add(record),
            Entry::Stall(stall) => {
                self.analyses.each[index].aggregates.stalls.add((**stall).clone());
            }
            Entry::CrashRecord(crash) => {
                source.crash = Some(*crash);
                source.end.at = crash.at;
            }
            Entry::Aggregates(aggregates) => {
                self.analyses.each[index].aggregates = (**aggregates).clone();
            }
            Entry::Digest(digest) => self.apply_digest(digest),
            Entry::Continued => self.is_continued = true,
            Entry::End(end) => {
                source.end = end.clone();
                source.has_ended = true;
            }
        }
        None
    }

    /// Forgets a source's frames so far, but not what is needed to diagnose its next ones.
    pub(super) fn begin_afresh(&mut self, index: usize) {
        let source = &mut self.sources[index];
        source.earlier_totals = source.totals;
        source.recorded = FrameCounters::default();
        source.records_read = 0;
        let aggregates = &mut self.analyses.each[index].aggregates;
        *aggregates = Aggregates { loans: aggregates.loans.emptied(), ..Aggregates::default() };
    }

    pub(super) fn digest(&self) -> Digest {
        Digest {
            began_at: self.began_at,
            clock: self.clock.clone(),
            recorded: self.sources.iter().map(|source| source.recorded).collect(),
            records: self.sources.iter().map(|source| source.records_read).collect(),
        }
    }

    fn apply_digest(&mut self, digest: &Digest) {
        let later_booted_unix = self.clock.later_booted_unix;
        self.clock = digest.clock.clone();
        self.clock.later_booted_unix = later_booted_unix;
        let counts = digest.recorded.iter().zip(&digest.records);
        for (source, (&recorded, &records)) in self.sources.iter_mut().zip(counts) {
            source.recorded = recorded;
            source.records_read = records;
        }
    }
}

impl ReplayedSource {
    /// Returns the counts of the frames that the aggregates cover.
    pub(crate) fn counters(&self) -> FrameCounters {
        self.totals.since(&self.earlier_totals, &self.recorded)
    }

    /// Returns how many of the run's frames came before those.
    pub(crate) fn frames_before(&self) -> u64 {
        self.earlier_totals.fates().total
    }

    fn add_record(&mut self, record: &Record) {
        self.totals.settle(record);
        // The frames' numbers bound the sum of their gaps, unless the file is damaged.
        if self.recorded.fates().total <= record.number {
            self.recorded.add(record);
        }
        self.records_read += 1;
        self.end.at = self.end.at.max(record.done_at);
        // If a call was stuck in this frame or an earlier one, it has returned after all.
        if let Some(crash) = self.crash
            && crash.signal.is_none()
            && crash.frame <= Some(record.number)
        {
            self.crash = None;
        }
    }
}

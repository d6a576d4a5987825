//! Runs a recording through the same diagnosis that the live run had.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::recording::RecordingSummary;
use super::summaries::Summaries;
use super::summarize::FinalState;
use crate::base::error::Error;
use crate::base::time::Nanos;
use crate::base::wall_clock::WallClock;
use crate::diagnose::{Analyses, Analysis, Finding};
use crate::recording::{CrashRecord, End, Entry, Header, Reader};
use crate::timing::{FrameCounters, Record, RunInfo};

const ANOTHER_RUN_FOLLOWS: &str =
    "another run follows in this file, and is not read: keep each in a file of its own";

/// Reads a recording to its end, and returns its summaries.
///
/// `on_record` gets the index of each record's source, the record with its kernels on the host's
/// clock, and the finding if the frame was in trouble.
pub(crate) fn replay<E: From<Error>>(
    mut reader: Reader<impl Read>,
    path: &Path,
    mut on_record: impl FnMut(usize, &Record, Option<&Finding>) -> Result<(), E>,
) -> Result<Summaries, E> {
    let started_at = reader.header.started_at;
    let infos: Vec<_> = reader.header.sources.iter().cloned().map(Arc::new).collect();
    let mut analyses = Analyses::new(&infos);
    let mut sources = vec![SourceState::new(&reader.header); infos.len()];
    let mut clock = WallClock::default();
    clock.observe(reader.header.clocks());
    let mut damage_before_last_entry = 0;

    while let Some((index, entry)) = reader.next()? {
        let source = &mut sources[index];
        match entry {
            Entry::Header(header) if header.started_at != started_at => {
                source.end.warnings.push(ANOTHER_RUN_FOLLOWS.into());
                break;
            }
            // This is the spare copy of the header.
            Entry::Header(_) => {}
            Entry::Checkpoint(checkpoint) => {
                clock.observe(checkpoint.clocks);
                // The block that had its record may be missing. If not, this block repeats it.
                analyses.each.iter_mut().for_each(Analysis::forget_contention);
                for source in sources.iter_mut().filter(|source| !source.has_ended) {
                    source.end.at = checkpoint.clocks.at;
                    source.end.unix_offset = checkpoint.clocks.unix_offset;
                    source.end.suspended = checkpoint.clocks.suspended;
                    source.end.records_unwritten = checkpoint.records_unwritten;
                }
            }
            Entry::Totals(totals) => source.counters = totals,
            Entry::Circumstance(circumstance) => analyses.note(index, circumstance),
            Entry::Record(record) => {
                source.add_record(&record);
                let finding = analyses.observe(index, &record);
                on_record(index, &analyses.each[index].on_host_clock(&record), finding.as_ref())?;
            }
            Entry::Loan(loan) => {
                analyses.each[index].observe_loan(&loan);
            }
            Entry::Stall(stall) => analyses.each[index].aggregates.stalls.add(*stall),
            Entry::CrashRecord(crash) => {
                source.crash = Some(crash);
                source.end.at = crash.at;
            }
            Entry::Aggregates(aggregates) => analyses.each[index].aggregates = *aggregates,
            Entry::End(end) => {
                source.end = end;
                source.has_ended = true;
            }
        }
        damage_before_last_entry = reader.damaged_blocks;
    }

    // A monitored loop's span names have been added since the header.
    let infos: Vec<_> = analyses.each.iter().map(|analysis| analysis.info.clone()).collect();
    let states = sources.into_iter().zip(&infos).map(|(source, info)| {
        // Damage after a clean end has cost nothing, so it is not reported.
        let damaged_blocks =
            if source.has_ended { damage_before_last_entry } else { reader.damaged_blocks };
        source.finish(info, path, started_at, damaged_blocks)
    });
    Ok(Summaries::new(analyses, clock, states))
}

/// What has been read of one source.
#[derive(Clone, Default)]
struct SourceState {
    counters: FrameCounters,
    /// The source's end entry or, until that is read, the best guess at it.
    end: End,
    has_ended: bool,
    records_read: u64,
    crash: Option<CrashRecord>,
}

impl SourceState {
    fn new(header: &Header) -> Self {
        Self { end: End::at(header.clocks()), ..Self::default() }
    }

    fn add_record(&mut self, record: &Record) {
        self.counters.settle(record);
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

    fn finish(
        self,
        info: &RunInfo,
        path: &Path,
        started_at: Nanos,
        damaged_blocks: u64,
    ) -> FinalState {
        let mut recording = RecordingSummary {
            ended_cleanly: self.has_ended,
            records_read: Some(self.records_read),
            damaged_blocks,
            ..RecordingSummary::new(path, &self.end)
        };
        if !self.has_ended
            && let Some(crash) = self.crash
        {
            recording.add_crash(info, crash);
        }
        FinalState {
            counters: self.counters,
            started_at,
            end: self.end,
            recording: Some(recording),
        }
    }
}

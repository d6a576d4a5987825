//! A recording, read back through the diagnosis that the live run had.

use std::io::{self, Read, Write};
use std::ops::{Range, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::summary::{Closing, RecordingSummary};
use super::{Report, csv, trace};
use crate::base::error::Result;
use crate::diagnose::{Analyses, Finding};
use crate::recording::{self, CrashRecord, End, Entry, Reader};
use crate::timing::{FrameCounters, LoanRecord, Record};

/// A file that a run recorded. It may be cut off, damaged, or still growing.
///
/// Opening it reads it once, for its report. An export reads it again.
#[derive(Clone, Debug)]
pub struct Recording {
    path: PathBuf,
    report: Report,
    pub(super) frames: Option<Range<u64>>,
}

impl Recording {
    /// Reads the file, in time that follows its size and in bounded memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let report = replay(Reader::open(path)?, path, |_, _, _| Ok::<_, crate::Error>(()))?;
        Ok(Self { path: path.into(), report, frames: None })
    }

    /// Whether the file begins as a recording does.
    pub fn is_at(path: impl AsRef<Path>) -> bool {
        recording::is_recording(path.as_ref())
    }

    /// The live run's report, and what became of the recording itself.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Narrows the CSV and the trace to these frames of each source.
    #[must_use]
    pub fn frames(self, frames: impl RangeBounds<u64>) -> Self {
        Self { frames: Some(crate::timing::frame_range(frames)), ..self }
    }

    /// Whether it can have a CSV and a trace, which that of a watched program cannot.
    pub fn check_exportable(&self) -> Result<()> {
        match self.report.whole.info.watched {
            None => Ok(()),
            Some(_) => Err(crate::Error::settings(
                "a watched program's recording lacks the steps of each frame that --csv and --trace show: use --json or --html",
            )),
        }
    }

    /// Writes a row for each frame that has a record. It does its own buffering.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        self.check_exportable()?;
        csv::write(self, out)
    }

    /// Writes a trace for Perfetto or `chrome://tracing`. Of a long run it has the frames around the
    /// worst incidents, unless [`frames`](Self::frames) chooses others. It does its own buffering.
    pub fn write_trace(&self, out: impl Write) -> io::Result<()> {
        self.check_exportable()?;
        trace::write(self, out)
    }

    pub(super) fn is_chosen(&self, frame: u64) -> bool {
        self.frames.as_ref().is_none_or(|frames| frames.contains(&frame))
    }

    /// The loans of the chosen frames, each after its source's index, in the order in which they ended.
    pub(super) fn loans(&self) -> Result<impl Iterator<Item = Result<(usize, LoanRecord)>>> {
        let mut reader =
            self.report.whole.loans.as_ref().map(|_| Reader::open(&self.path)).transpose()?;
        Ok(std::iter::from_fn(move || {
            let reader = reader.as_mut()?;
            loop {
                match reader.next().transpose()? {
                    Ok((source, Entry::Loan(loan))) if self.is_chosen(loan.number) => {
                        return Some(Ok((source, loan)));
                    }
                    Ok((_, Entry::Header(other)))
                        if other.started_at != reader.header.started_at =>
                    {
                        return None;
                    }
                    Ok(_) => {}
                    Err(error) => return Some(Err(error)),
                }
            }
        })
        .fuse())
    }

    /// `each` gets the chosen frames, after their source's index and with their kernels on the host's clock.
    pub(super) fn for_each(
        &self,
        mut each: impl FnMut(usize, &Record, Option<&Finding>) -> io::Result<()>,
    ) -> io::Result<()> {
        let chosen = |source, record: &Record, finding: Option<&Finding>| {
            if self.is_chosen(record.number) { each(source, record, finding) } else { Ok(()) }
        };
        replay(Reader::open(&self.path)?, &self.path, chosen).map(drop)
    }
}

impl From<crate::Error> for io::Error {
    fn from(error: crate::Error) -> Self {
        Self::other(error)
    }
}

/// What has been read of one source.
#[derive(Clone, Default)]
struct Account {
    counters: FrameCounters,
    end: End,
    has_ended: bool,
    records_read: u64,
    crash_record: Option<CrashRecord>,
}

pub(crate) fn replay<E: From<crate::Error>>(
    mut reader: Reader<impl Read>,
    path: &Path,
    mut each: impl FnMut(usize, &Record, Option<&Finding>) -> Result<(), E>,
) -> Result<Report, E> {
    let sources: Vec<_> = reader.header.sources.iter().cloned().map(Arc::new).collect();
    let mut analyses = Analyses::new(&sources);
    let started_at = reader.header.started_at;
    let end = End { at: started_at, unix_offset: reader.header.unix_offset, ..End::default() };
    let mut accounts = vec![Account { end, ..Account::default() }; sources.len()];
    let mut damaged_blocks = 0;
    while let Some((source, entry)) = reader.next()? {
        let account = &mut accounts[source];
        match entry {
            Entry::Header(other) if other.started_at != started_at => {
                account.end.warnings.push("another run follows in this file, and is not read: keep each in a file of its own".into());
                break;
            }
            Entry::Header(_) => {}
            Entry::Checkpoint(it) => {
                for Account { end, .. } in accounts.iter_mut().filter(|account| !account.has_ended)
                {
                    end.at = it.at;
                    end.unix_offset = it.unix_offset;
                    end.records_unwritten = it.records_unwritten;
                }
            }
            Entry::Totals(totals) => account.counters = totals,
            Entry::Circumstance(circumstance) => analyses.note(source, circumstance),
            Entry::Record(record) => {
                account.counters.settle(&record);
                let finding = analyses.observe(source, &record);
                each(source, &analyses.each[source].on_host_clock(&record), finding.as_ref())?;
                account.records_read += 1;
                account.end.at = account.end.at.max(record.done_at);
                // A call that was stuck has come back after all.
                account
                    .crash_record
                    .take_if(|words| words.signal.is_none() && words.frame <= Some(record.number));
            }
            Entry::Loan(loan) => _ = analyses.each[source].observe_loan(&loan),
            Entry::Stall(stall) => analyses.each[source].aggregates.stalls.add(*stall),
            Entry::CrashRecord(words) => {
                (account.crash_record, account.end.at) = (Some(words), words.at)
            }
            Entry::Aggregates(aggregates) => analyses.each[source].aggregates = *aggregates,
            Entry::End(end) => (account.end, account.has_ended) = (end, true),
        }
        damaged_blocks = reader.damaged_blocks;
    }
    let closing = |(account, info): (Account, &Arc<_>)| {
        let Account { counters, end, has_ended, records_read, crash_record } = account;
        let recording = RecordingSummary {
            ended_cleanly: has_ended,
            records_read: Some(records_read),
            // What comes after the end has cost nothing.
            damaged_blocks: if has_ended { damaged_blocks } else { reader.damaged_blocks },
            ..RecordingSummary::new(path, &end)
                .with_crash_record(info, crash_record.filter(|_| !has_ended))
        };
        Closing { counters, started_at, end, recording: Some(recording) }
    };
    Ok(Report::new(analyses, accounts.into_iter().zip(&sources).map(closing)))
}

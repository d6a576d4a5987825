//! The frames of a recording that go into a CSV or a trace. They are read from the file again, since
//! a report does not keep every frame.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use crate::base::error::Result;
use crate::diagnose::Finding;
use crate::recording::{Entry, Reader};
use crate::report::model::{Reading, Scope, Summaries};
use crate::timing::{LoanRecord, Outcome, Record};

pub(crate) struct FrameSelection<'a> {
    pub(crate) path: &'a Path,
    /// The report from the first reading of the file.
    pub(crate) summaries: &'a Summaries,
    /// `None` unless the user chose frames.
    pub(crate) range: Option<Range<u64>>,
    /// The scope of that reading.
    pub(crate) scope: Scope,
}

impl FrameSelection<'_> {
    fn contains(&self, source: usize, frame: u64) -> bool {
        let first = self.summaries.sources().get(source).map_or(0, |source| source.frames_before);
        frame >= first && self.range.as_ref().is_none_or(|range| range.contains(&frame))
    }

    /// Calls `on_record` for each selected frame, as [`Reading::summarize_with`] does.
    pub(super) fn for_each_record(
        &self,
        mut on_record: impl FnMut(usize, &Record, Option<&Finding>) -> io::Result<()>,
    ) -> io::Result<()> {
        Reading::open(self.path, self.scope)?.summarize_with(|source, record, finding| {
            if self.contains(source, record.number) {
                on_record(source, record, finding)
            } else {
                Ok(())
            }
        })?;
        Ok(())
    }

    pub(super) fn loans(&self) -> Result<LoanReader<'_>> {
        if self.summaries.combined.loans.is_none() {
            return Ok(LoanReader { selection: self, reader: None });
        }
        let mut reader = Reader::open(self.path)?;
        if let Some(period) = self.scope.period {
            reader.seek_to(period.since, self.scope.booted_unix)?;
        }
        Ok(LoanReader { selection: self, reader: Some(reader) })
    }
}

/// Reads the loans of the selected frames, in the order in which the loans ended.
pub(super) struct LoanReader<'a> {
    selection: &'a FrameSelection<'a>,
    /// `None` if there are no more loans.
    reader: Option<Reader<File>>,
}

impl LoanReader<'_> {
    /// Returns the next loan, with the index of its source.
    pub(super) fn next(&mut self) -> Result<Option<(usize, LoanRecord)>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        while let Some((source, entry)) = reader.next()? {
            match entry {
                Entry::Loan(loan) if self.selection.contains(source, loan.number) => {
                    return Ok(Some((source, loan)));
                }
                // Another run follows in the same file.
                Entry::Header(header) if !header.is_copy_of(&reader.header) => break,
                _ => {}
            }
        }
        self.reader = None;
        Ok(None)
    }
}

/// Returns the name of a frame's fate, as the CSV and the trace give it.
pub(super) fn fate_name(record: &Record) -> &'static str {
    match record.outcome {
        Outcome::OnTime | Outcome::WarmUp => "on_time",
        Outcome::Late => "late",
        Outcome::NoSlot => "skipped",
        Outcome::Failed => "failed",
    }
}

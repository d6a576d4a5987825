//! The frames of a recording that go into a CSV or a trace. They are read from the file again, since
//! a report does not keep every frame.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use crate::base::error::Result;
use crate::diagnose::Finding;
use crate::recording::{Entry, Reader};
use crate::report::model::{self, Summaries};
use crate::timing::{LoanRecord, Outcome, Record};

pub(crate) struct FrameSelection<'a> {
    pub(crate) path: &'a Path,
    /// The report from the first reading of the file.
    pub(crate) summaries: &'a Summaries,
    /// `None` unless the user chose frames.
    pub(crate) range: Option<Range<u64>>,
}

impl FrameSelection<'_> {
    fn contains(&self, frame: u64) -> bool {
        self.range.as_ref().is_none_or(|range| range.contains(&frame))
    }

    /// Calls `on_record` for each selected frame, as [`model::replay`] does.
    pub(super) fn for_each_record(
        &self,
        mut on_record: impl FnMut(usize, &Record, Option<&Finding>) -> io::Result<()>,
    ) -> io::Result<()> {
        model::replay(Reader::open(self.path)?, self.path, |source, record, finding| {
            if self.contains(record.number) { on_record(source, record, finding) } else { Ok(()) }
        })?;
        Ok(())
    }

    pub(super) fn loans(&self) -> Result<LoanReader<'_>> {
        let reader = match self.summaries.combined.loans {
            Some(_) => Some(Reader::open(self.path)?),
            None => None,
        };
        Ok(LoanReader { selection: self, reader })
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
                Entry::Loan(loan) if self.selection.contains(loan.number) => {
                    return Ok(Some((source, loan)));
                }
                // Another run follows in the same file.
                Entry::Header(header) if header.started_at != reader.header.started_at => break,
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

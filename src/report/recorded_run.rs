//! The public [`Recording`].

use std::io::{self, Write};
use std::ops::{Range, RangeBounds};
use std::path::{Path, PathBuf};

use super::export::{self, FrameSelection};
use super::model::{Reading, Scope};
use super::run_report::Report;
use crate::base::error::{Error, Result};
use crate::recording;

/// A file that a run recorded. It may be cut off, damaged, or still growing.
///
/// Opening the file reads it once, for its report. Each export reads it again.
#[derive(Clone, Debug)]
pub struct Recording {
    path: PathBuf,
    report: Report,
    frames: Option<Range<u64>>,
}

impl Recording {
    /// Reads the file, in time proportional to its size and in bounded memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let report = Report { summaries: Reading::open(path, Scope::default())?.summarize()? };
        Ok(Self { path: path.into(), report, frames: None })
    }

    /// Returns whether the file begins as a recording does.
    pub fn is_at(path: impl AsRef<Path>) -> bool {
        recording::is_recording(path.as_ref())
    }

    /// Returns the report that the live run gave, with the state of the recording itself.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Narrows the CSV and the trace to these frames of each source.
    #[must_use]
    pub fn frames(self, frames: impl RangeBounds<u64>) -> Self {
        Self { frames: Some(crate::timing::frame_range(frames)), ..self }
    }

    /// Returns the numbers of the frames in the file, for all sources together.
    #[doc(hidden)]
    pub fn frame_numbers(&self) -> Range<u64> {
        let sources = self.report.summaries.sources();
        let first = sources.iter().map(|source| source.frames_before).min();
        let end = sources.iter().map(|source| source.frames_before + source.frames.total).max();
        first.unwrap_or(0)..end.unwrap_or(0)
    }

    /// Checks that the recording can give a CSV and a trace. That of a watched program cannot.
    pub fn check_exportable(&self) -> Result<()> {
        if self.report.summaries.combined.info.watched.is_some() {
            return Err(Error::settings(
                "a watched program's recording lacks the steps of each frame that --csv and \
                 --trace show: use --json or --html",
            ));
        }
        Ok(())
    }

    /// Writes a row for each frame that has a record. `out` need not be buffered.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        self.check_exportable()?;
        export::csv::write(&self.selection(), out)
    }

    /// Writes a trace for Perfetto or `chrome://tracing`. `out` need not be buffered.
    ///
    /// The trace of a long run has only the frames around the worst incidents, unless
    /// [`frames`](Self::frames) chooses others.
    pub fn write_trace(&self, out: impl Write) -> io::Result<()> {
        self.check_exportable()?;
        export::trace::write(&self.selection(), out)
    }

    fn selection(&self) -> FrameSelection<'_> {
        FrameSelection {
            path: &self.path,
            summaries: &self.report.summaries,
            range: self.frames.clone(),
            scope: Scope::default(),
        }
    }
}

/// Reads a recording from anywhere into a report. See [`Reading::summarize_with`].
#[cfg(test)]
pub(crate) fn replay(
    reader: recording::Reader<impl io::Read>,
    path: &Path,
    mut on_record: impl FnMut(&crate::timing::Record),
) -> Result<Report> {
    let summaries = Reading::new(reader, path).summarize_with(|_, record, _| {
        on_record(record);
        Ok::<_, Error>(())
    })?;
    Ok(Report { summaries })
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

//! The CSV export, which has a row for each recorded frame.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use super::selection::{FrameSelection, LoanReader, fate_name};
use crate::base::error::Result;
use crate::base::local_time::LocalTime;
use crate::base::span::SpanKey;
use crate::base::time::Nanos;
use crate::diagnose::Finding;
use crate::report::model::history::HistorySummary;
use crate::report::model::{Summaries, Summary};
use crate::timing::Record;

/// The columns that every CSV has. A column for each span and for each stage follows them.
const FIXED_COLUMNS: [&str; 18] = [
    "source",
    "frame",
    "fate",
    "time_unix_ms",
    "latency_us",
    "processing_us",
    "skipped_before",
    "lost_before",
    "corrupt_before",
    "span",
    "stage",
    "cause",
    "cpu",
    "run_queue_us",
    "minor_faults",
    "major_faults",
    "preemptions",
    "end_to_end_us",
];

/// The columns that a folder's CSV has after all the others.
const HISTORY_COLUMNS: [&str; 2] = ["run", "local_time"];

pub(crate) fn write(selection: &FrameSelection, out: impl Write) -> io::Result<()> {
    let mut out = CsvWriter::new(out);
    let columns = TimeColumns::of(selection.summaries);
    out.csv.write_record(columns.header())?;
    write_rows(selection, &columns, None, &mut out)?;
    out.csv.flush()
}

/// Writes the frames of all the runs in a folder's report.
pub(crate) fn write_history(history: &HistorySummary, out: impl Write) -> io::Result<()> {
    let mut out = CsvWriter::new(out);
    let (spans, stages) = &history.time_columns;
    let columns = TimeColumns {
        spans: spans.iter().map(String::as_str).collect(),
        stages: stages.iter().map(String::as_str).collect(),
    };
    out.csv.write_record(columns.header().iter().map(String::as_str).chain(HISTORY_COLUMNS))?;
    for piece in &history.pieces {
        let summaries = match piece.summarize() {
            Ok(summaries) if summaries.combined.info.watched.is_some() => continue,
            Ok(summaries) => summaries,
            // A budget may have deleted the file since the report was made.
            Err(error) => {
                log::warn!("the CSV lacks a file's frames: {error}");
                continue;
            }
        };
        let selection = FrameSelection {
            path: &piece.path,
            summaries: &summaries,
            range: None,
            scope: piece.scope,
        };
        write_rows(&selection, &columns, Some(piece.run), &mut out)?;
    }
    out.csv.flush()
}

/// With a `run`, the rows have the [`HISTORY_COLUMNS`] too.
fn write_rows(
    selection: &FrameSelection,
    columns: &TimeColumns,
    run: Option<u64>,
    out: &mut CsvWriter<impl Write>,
) -> io::Result<()> {
    let sources: Vec<_> =
        selection.summaries.sources().iter().map(|source| columns.for_source(source)).collect();
    let mut end_to_end_times = EndToEndTimes { loans: selection.loans()?, ahead: BTreeMap::new() };
    selection.for_each_record(|index, record, finding| {
        // The source is missing only if the file has been replaced since it was opened.
        let Some(source) = sources.get(index) else { return Ok(()) };
        source.write_outcome(out, record)?;
        source.write_blame(out, finding)?;
        source.write_counters(out, record)?;
        out.time(end_to_end_times.take(index, record.number)?)?;
        source.write_times(out, record)?;
        if let Some(run) = run {
            out.cell(run)?;
            out.cell(LocalTime(source.summary.unix_ms(record.complete_at)).rfc_3339())?;
        }
        out.end_row()
    })
}

/// The names of the spans and the stages of all sources, each of which gets a column.
struct TimeColumns<'a> {
    spans: Vec<&'a str>,
    stages: Vec<&'a str>,
}

impl<'a> TimeColumns<'a> {
    fn of(summaries: &'a Summaries) -> Self {
        let spans = summaries.combined.spans.iter().map(|span| span.name.as_str()).collect();
        let mut stages = Vec::new();
        for stage in summaries.sources().iter().flat_map(|source| &source.info.stages) {
            if !stages.contains(&stage.as_str()) {
                stages.push(stage.as_str());
            }
        }
        Self { spans, stages }
    }

    fn header(&self) -> Vec<String> {
        let mut header = Vec::from(FIXED_COLUMNS.map(String::from));
        header.extend(self.spans.iter().map(|span| escape_formula(&format!("{span} us"))));
        header.extend(self.stages.iter().map(|stage| format!("kernel({stage}) us")));
        header
    }

    fn for_source(&self, summary: &'a Summary) -> SourceColumns<'a> {
        let info = &summary.info;
        let key_of = |name: &&str| {
            let mut keys = summary.aggregates.statistics.spans.iter().map(|(key, _)| *key);
            keys.find(|&key| info.span_name(key) == *name)
        };
        let index_of = |name: &&str| info.stages.iter().position(|stage| stage == name);
        SourceColumns {
            summary,
            name: escape_formula(&info.source.name),
            span_keys: self.spans.iter().map(key_of).collect(),
            stage_indexes: self.stages.iter().map(index_of).collect(),
        }
    }
}

/// How one source's records fill the columns.
struct SourceColumns<'a> {
    summary: &'a Summary,
    name: String,
    /// For each span's column, this source's key of that span, if it has the span.
    span_keys: Vec<Option<SpanKey>>,
    /// For each stage's column, this source's index of that stage, if it has the stage.
    stage_indexes: Vec<Option<usize>>,
}

impl SourceColumns<'_> {
    /// Writes the columns from `source` to `corrupt_before`.
    fn write_outcome(&self, out: &mut CsvWriter<impl Write>, record: &Record) -> io::Result<()> {
        out.cell(&self.name)?;
        out.cell(record.number)?;
        out.cell(fate_name(record))?;
        out.cell(self.summary.unix_ms(record.complete_at))?;
        out.time(record.has_results().then_some(record.latency()))?;
        out.time(record.has_results().then_some(record.processing()))?;
        out.cell(record.gap.skipped)?;
        out.cell(record.gap.lost)?;
        out.cell(record.gap.corrupt)
    }

    /// Writes the columns `span`, `stage` and `cause`.
    fn write_blame(
        &self,
        out: &mut CsvWriter<impl Write>,
        finding: Option<&Finding>,
    ) -> io::Result<()> {
        let Some(Finding { blame, .. }) = finding else {
            out.cell("")?;
            out.cell("")?;
            return out.cell("");
        };
        let info = &self.summary.info;
        out.cell(escape_formula(&info.span_name(blame.key())))?;
        out.cell(escape_formula(info.stage_name(blame.key().stage).unwrap_or_default()))?;
        out.cell(blame.cause())
    }

    /// Writes the columns from `cpu` to `preemptions`.
    fn write_counters(&self, out: &mut CsvWriter<impl Write>, record: &Record) -> io::Result<()> {
        let usage = record.usage;
        let has_run_queue = self.summary.info.counts_run_queue();
        out.cell(record.cpu)?;
        out.time(has_run_queue.then_some(usage.run_queue))?;
        out.cell(usage.minor_faults)?;
        out.cell(usage.major_faults)?;
        out.cell(usage.preemptions)
    }

    /// Writes the column of each span and each stage.
    fn write_times(&self, out: &mut CsvWriter<impl Write>, record: &Record) -> io::Result<()> {
        for &key in &self.span_keys {
            let span = record.own_spans().find(|span| Some(span.key) == key);
            out.time(span.map(|span| span.took))?;
        }
        for &index in &self.stage_indexes {
            let kernel = index.and_then(|index| record.kernels().get(index));
            out.time(kernel.map(|kernel| kernel.interval().length()))?;
        }
        Ok(())
    }
}

/// Looks up each frame's end-to-end time by reading ahead in the file.
///
/// A loan is recorded when it ends, which is after its frame's record and maybe after later loans.
struct EndToEndTimes<'a> {
    loans: LoanReader<'a>,
    /// The times that have been read ahead, by source and frame.
    ahead: BTreeMap<(usize, u64), Nanos>,
}

impl EndToEndTimes<'_> {
    const MAX_READ_AHEAD: usize = 100_000;

    /// Returns a frame's end-to-end time. Each source's frames must be asked for in their order.
    fn take(&mut self, source: usize, frame: u64) -> Result<Option<Nanos>> {
        for _ in self.ahead.len()..Self::MAX_READ_AHEAD {
            let Some((loan_source, loan)) = self.loans.next()? else { break };
            self.ahead.insert((loan_source, loan.number), loan.end_to_end());
        }
        // Forget the loans of earlier frames, which nobody will ask for any more.
        while let Some((&earlier, _)) = self.ahead.range((source, 0)..(source, frame)).next() {
            self.ahead.remove(&earlier);
        }
        Ok(self.ahead.remove(&(source, frame)))
    }
}

/// Writes rows cell by cell, and reuses one buffer for the text of the cells.
struct CsvWriter<W: Write> {
    csv: ::csv::Writer<W>,
    buffer: Vec<u8>,
}

impl<W: Write> CsvWriter<W> {
    fn new(out: W) -> Self {
        let csv = ::csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(out);
        Self { csv, buffer: Vec::new() }
    }

    fn cell(&mut self, value: impl Display) -> io::Result<()> {
        self.buffer.clear();
        write!(self.buffer, "{value}")?;
        self.csv.write_field(&self.buffer).map_err(to_io_error)
    }

    /// Writes a time in microseconds, or an empty cell.
    fn time(&mut self, time: Option<Nanos>) -> io::Result<()> {
        match time {
            Some(time) => self.cell(format_args!("{}.{:03}", time / 1000, time % 1000)),
            None => self.cell(""),
        }
    }

    fn end_row(&mut self) -> io::Result<()> {
        self.csv.write_record(None::<&[u8]>).map_err(to_io_error)
    }
}

/// Keeps the kind of an I/O error, by which the caller recognises a closed pipe.
fn to_io_error(error: ::csv::Error) -> io::Error {
    match error.into_kind() {
        ::csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
fn escape_formula(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text.into() }
}

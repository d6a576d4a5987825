//! A row for each frame.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{Recording, Report};
use crate::base::error::Result;
use crate::base::time::Nanos;
use crate::diagnose::Finding;
use crate::timing::{LoanRecord, Outcome, Record};

const COLUMNS: [&str; 18] = [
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

pub(super) fn fate(record: &Record) -> &'static str {
    match record.outcome {
        Outcome::OnTime | Outcome::WarmUp => "on_time",
        Outcome::Late => "late",
        Outcome::NoSlot => "skipped",
        Outcome::Failed => "failed",
    }
}

/// A spreadsheet would run text that looks like a formula.
fn text(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

pub(super) fn write(recording: &Recording, out: impl Write) -> io::Result<()> {
    let Report { whole, .. } = recording.report();
    let mut out = Cells {
        csv: ::csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(out),
        cell: Vec::new(),
    };
    let mut stages: Vec<_> = Vec::new();
    for stage in recording.report().parts().iter().flat_map(|part| &part.info.stages) {
        stages.extend(Some(stage).filter(|stage| !stages.contains(stage)));
    }
    let spans = whole.spans.iter().map(|row| &row.name);
    let times = spans.clone().cloned().chain(stages.iter().map(|stage| format!("kernel({stage})")));
    out.csv.write_record(
        COLUMNS.map(String::from).into_iter().chain(times.map(|name| text(&format!("{name} us")))),
    )?;

    // What each source has under each of those columns.
    let columns = recording.report().parts().iter().map(|part| {
        let info = &part.info;
        let keys = part.aggregates.statistics.spans.iter().map(|(key, _)| *key);
        let keys: Vec<_> = spans
            .clone()
            .map(|name| keys.clone().find(|&key| info.span_name(key) == *name))
            .collect();
        let kernels: Vec<_> =
            stages.iter().map(|&name| info.stages.iter().position(|stage| stage == name)).collect();
        (part, text(&info.source.name), keys, kernels)
    });
    let columns: Vec<_> = columns.collect();
    let mut loans = LoansAhead { rest: recording.loans()?, ends: BTreeMap::new() };
    recording.for_each(|source, record, finding: Option<&Finding>| {
        // The file may have been replaced since it was opened.
        let Some((summary, name, keys, kernels)) = columns.get(source) else { return Ok(()) };
        let info = &summary.info;
        let usage = record.usage;
        let blame = finding.map(|finding| finding.blame);
        out.put(name)?;
        out.put(record.number)?;
        out.put(fate(record))?;
        out.put(summary.unix_ms(record.complete_at))?;
        [record.latency(), record.processing()]
            .into_iter()
            .try_for_each(|time| out.time(record.has_results().then_some(time)))?;
        [record.gap.skipped, record.gap.lost, record.gap.corrupt]
            .iter()
            .try_for_each(|count| out.put(count))?;
        out.put(blame.map(|blame| text(&info.span_name(blame.key()))).unwrap_or_default())?;
        out.put(
            blame
                .and_then(|blame| info.stage_name(blame.key().stage))
                .map(text)
                .unwrap_or_default(),
        )?;
        out.put(blame.map(|blame| blame.cause().to_string()).unwrap_or_default())?;
        out.put(record.cpu)?;
        out.time(
            Some(usage.run_queue)
                .filter(|_| !info.missing_evidence.iter().any(|name| name == "run_queue")),
        )?;
        [usage.minor_faults, usage.major_faults, usage.preemptions]
            .iter()
            .try_for_each(|count| out.put(count))?;
        out.time(loans.take(source, record.number)?)?;
        keys.iter().try_for_each(|&key| {
            out.time(record.own_spans().find(|span| Some(span.key) == key).map(|span| span.took))
        })?;
        kernels.iter().try_for_each(|stage| {
            out.time(
                stage
                    .and_then(|stage| record.kernels().get(stage))
                    .map(|kernel| kernel.interval().length()),
            )
        })?;
        out.csv.write_record(None::<&[u8]>).map_err(unwrapped)
    })?;
    out.csv.flush()
}

/// A loan is written when it ends, so after its frame's record, and maybe after later loans.
struct LoansAhead<I> {
    rest: I,
    ends: BTreeMap<(usize, u64), Nanos>,
}

impl<I: Iterator<Item = Result<(usize, LoanRecord)>>> LoansAhead<I> {
    const MOST: usize = 100_000;

    /// A frame's end-to-end time. Each source's frames must be asked for in their order.
    fn take(&mut self, source: usize, frame: u64) -> Result<Option<Nanos>> {
        for loan in self.rest.by_ref().take(Self::MOST - self.ends.len()) {
            let (source, loan) = loan?;
            self.ends.insert((source, loan.number), loan.end_to_end());
        }
        while let Some((&passed, _)) = self.ends.range((source, 0)..(source, frame)).next() {
            self.ends.remove(&passed);
        }
        Ok(self.ends.remove(&(source, frame)))
    }
}

/// Keeps the kind, by which a caller knows a closed pipe.
fn unwrapped(error: ::csv::Error) -> io::Error {
    match error.into_kind() {
        ::csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

struct Cells<W: Write> {
    csv: ::csv::Writer<W>,
    cell: Vec<u8>,
}

impl<W: Write> Cells<W> {
    fn put(&mut self, value: impl std::fmt::Display) -> io::Result<()> {
        self.cell.clear();
        write!(self.cell, "{value}")?;
        self.csv.write_field(&self.cell).map_err(unwrapped)
    }

    /// In microseconds.
    fn time(&mut self, time: Option<Nanos>) -> io::Result<()> {
        match time {
            Some(time) => self.put(format_args!("{}.{:03}", time / 1000, time % 1000)),
            None => self.put(""),
        }
    }
}

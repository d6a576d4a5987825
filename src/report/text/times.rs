//! The table of percentiles.

use std::fmt::{self, Formatter};

use super::layout::{format_time, write_cells};
use crate::report::model::{NamedTimes, Summary};
use crate::timing::Figures;

const HEADINGS: [&str; 6] = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];
/// A watched program can make any number of different calls, so only the slowest are listed.
const MAX_WATCHED_CALLS: usize = 12;

/// Writes the times of whole frames, and then those of each span, stage and loan span.
pub(super) fn write_table(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let times = &summary.times;
    writeln!(f)?;
    write_cells(f, "", HEADINGS)?;
    write_row(f, "latency", times.latency_us)?;
    if times.age_us.max > times.latency_us.max {
        write_row(f, "age", times.age_us)?;
    }
    write_row(f, "processing", times.processing_us)?;

    let spans_heading = if summary.info.is_own_loop() { "spans" } else { "calls and waits" };
    write_group(f, spans_heading, spans_to_show(summary))?;
    let stages_heading = if summary.info.backend == "cpu" { "stages" } else { "kernels" };
    write_group(f, stages_heading, &summary.kernels)?;
    if let Some(loans) = &summary.loans {
        write_row(f, "end to end", times.end_to_end_us)?;
        for span in &loans.spans {
            write_indented_row(f, span)?;
        }
    }
    if times.latency_us.p99_99.is_none() {
        writeln!(f, "(a dash: too few frames for that percentile)")?;
    }
    Ok(())
}

/// Writes the table for a watched program that has no frames.
pub(super) fn write_slowest_calls(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    writeln!(f)?;
    write_cells(f, "the slowest calls", HEADINGS)?;
    for call in spans_to_show(summary) {
        write_indented_row(f, call)?;
    }
    Ok(())
}

fn spans_to_show(summary: &Summary) -> &[NamedTimes] {
    match summary.process {
        Some(_) => &summary.spans[..summary.spans.len().min(MAX_WATCHED_CALLS)],
        None => &summary.spans,
    }
}

/// Writes a heading, and under it the rows that ever took any time.
fn write_group(f: &mut Formatter, heading: &str, rows: &[NamedTimes]) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(f, "{heading}")?;
    for row in rows {
        if row.took_us.max > Some(0.0) {
            write_indented_row(f, row)?;
        }
    }
    Ok(())
}

fn write_indented_row(f: &mut Formatter, row: &NamedTimes) -> fmt::Result {
    write_row(f, &format!("  {}", row.name), row.took_us)
}

fn write_row(f: &mut Formatter, name: &str, figures: Figures) -> fmt::Result {
    let Figures { p50, p90, p99, p99_9, p99_99, max, .. } = figures;
    write_cells(f, name, [p50, p90, p99, p99_9, p99_99, max].map(format_time))
}

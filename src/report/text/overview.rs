//! The section that sets several sources side by side.

use std::fmt::{self, Display, Formatter};

use super::layout::{format_time, write_cells, write_line};
use super::sets::SetLines;
use crate::base::time::Micros;
use crate::report::model::{Summaries, Summary};

pub(crate) const SOURCE_HEADINGS: [&str; 6] = ["frames", "missed", "p50", "p99", "max", "deadline"];

pub(crate) struct Overview<'a>(pub(crate) &'a Summaries);

impl Display for Overview<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(summaries) = self;
        let sources = summaries.sources();
        write_line(f, "sources", format!("all {}", sources.len()))?;
        write_line(f, "verdict", &summaries.combined.verdict.text)?;
        write_frame_counts(f, &summaries.combined)?;
        writeln!(f)?;
        write_cells(f, "latency", SOURCE_HEADINGS)?;
        for source in sources {
            write_source_row(f, source)?;
        }
        for source in sources {
            write_skew(f, source, &sources[0].info.source.name)?;
        }
        summaries.combined.sets.as_ref().map_or(Ok(()), |sets| SetLines(sets).fmt(f))
    }
}

/// Writes the `frames` line, which counts each fate.
pub(super) fn write_frame_counts(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let frames = summary.frames;
    let duration = Micros(summary.duration_us);
    write_line(f, "frames", format!("{} in {duration}: {frames}", frames.total))
}

fn write_source_row(f: &mut Formatter, source: &Summary) -> fmt::Result {
    let latency = source.times.latency_us;
    let cells = [
        source.frames.total.to_string(),
        source.frames.missed().to_string(),
        format_time(latency.p50),
        format_time(latency.p99),
        format_time(latency.max),
        Micros::of(source.info.deadline).to_string(),
    ];
    write_cells(f, &source.info.source.name, cells)
}

fn write_skew(f: &mut Formatter, source: &Summary, first_name: &str) -> fmt::Result {
    let Some(skew) = source.sources[0].skew_us else { return Ok(()) };
    let name = &source.info.source.name;
    let mean = Micros(skew.mean.abs());
    let direction = if skew.mean < 0.0 { "before" } else { "after" };
    let p99 = format_time(skew.distances.p99);
    let max = format_time(skew.distances.max);
    let pairs = skew.distances.count;
    let text = format!(
        "{name} is {mean} {direction} {first_name} on average; apart by p99 {p99}, max {max}, in \
         {pairs} pairs"
    );
    write_line(f, "skew", text)
}

//! The page's structure, its headline and its tables.

use std::fmt::{self, Display, Formatter};

use super::escape::Escaped;
use super::incidents::write_incidents;
use super::{charts, frames};
use crate::base::time::Micros;
use crate::report::model::{IncidentSummary, RankedCause, RankedCulprit, Summaries, Summary};
use crate::report::text::{self, Overview, RunDetails, format_time};
use crate::timing::{Fates, Figures, SourceInfo};

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#;
const STYLE: &str = include_str!("page.css");

pub(crate) struct Page<'a>(pub(crate) &'a Summaries);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(summaries) = self;
        let sources = summaries.sources();
        let names: Vec<_> = sources.iter().map(|source| source.info.source.name.as_str()).collect();
        write_head(f, &names.join(", "))?;
        if summaries.has_several_sources() {
            write_headline(f, &summaries.combined, &format!("{} sources", sources.len()))?;
            writeln!(f, "<pre>{}</pre>", Escaped(Overview(summaries)))?;
            for source in sources {
                writeln!(f, "<hr>")?;
                write_source(f, source)?;
            }
        } else {
            write_source(f, &summaries.combined)?;
        }
        writeln!(f, "</html>")
    }
}

pub(super) fn write_head(f: &mut Formatter, subject: &str) -> fmt::Result {
    writeln!(f, "{HEAD}")?;
    writeln!(f, "<title>steadyframe: {}</title>", Escaped(subject))?;
    writeln!(f, "<style>\n{STYLE}</style>")
}

fn write_source(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let SourceInfo { name, width, height, format, .. } = &summary.info.source;
    let subject = match summary.process {
        Some(_) => name.clone(),
        None if summary.info.is_own_loop() => name.clone(),
        None => format!("{name}, {width}x{height} {format}"),
    };
    write_headline(f, summary, &subject)?;
    if summary.times.latency_us.count > 0 {
        writeln!(f, "<h2>Latency over time</h2>")?;
        charts::latency_over_time(f, summary)?;
        writeln!(f, "<h2>The tail</h2>")?;
        charts::tail(f, summary)?;
    }
    write_causes(f, &summary.verdict.causes)?;
    write_culprits(f, &summary.culprits)?;
    let shown = IncidentSummary::worst_in_order(&summary.incidents, text::INCIDENTS_SHOWN);
    write_incidents(f, &shown, summary.incident_count(), false)?;
    frames::write_worst(f, summary)?;
    write_times(f, summary)?;
    writeln!(f, "<h2>The run</h2>")?;
    writeln!(f, "<pre>{}</pre>", Escaped(RunDetails(summary)))
}

/// Writes the verdict, the notes and the key figures. `subject` names the source or the sources.
fn write_headline(f: &mut Formatter, summary: &Summary, subject: &str) -> fmt::Result {
    let info = &summary.info;
    let has_missed_loans = summary.loans.as_ref().is_some_and(|loans| loans.missed() > 0);
    let has_unmatched = summary.sets.as_ref().is_some_and(|sets| sets.has_fault());
    let is_bad =
        summary.frames.missed() > 0 || has_missed_loans || has_unmatched || summary.has_failed;
    let class = if is_bad { "bad" } else { "" };
    writeln!(f, r#"<h1 class="{class}">{}</h1>"#, Escaped(&summary.verdict.text))?;

    let duration = Micros(summary.duration_us);
    let mut run = format!("{subject} for {duration}");
    if !info.is_own_loop() {
        run += &format!(", on {} ({})", info.backend, info.submit);
    }
    let time = text::describe_time(summary);
    writeln!(f, r#"<p class="faint">{}<br>{}</p>"#, Escaped(run), Escaped(time))?;
    for note in text::notes(summary) {
        writeln!(f, r#"<p class="note"><b>{}</b> {}</p>"#, note.label, Escaped(note.text))?;
    }
    write_key_figures(f, summary.frames, summary.times.latency_us)
}

pub(super) fn write_key_figures(f: &mut Formatter, frames: Fates, latency: Figures) -> fmt::Result {
    let misses = [
        ("late", frames.late),
        ("skipped", frames.skipped),
        ("lost", frames.lost),
        ("corrupt", frames.corrupt),
        ("failed", frames.failed),
    ];
    writeln!(f, "<dl>")?;
    write_key_figure(f, "on time", frames.on_time)?;
    for (fate, count) in misses {
        if count > 0 {
            write_key_figure(f, fate, count)?;
        }
    }
    write_key_figure(f, "latency p50", format_time(latency.p50))?;
    write_key_figure(f, "p99", format_time(latency.p99))?;
    write_key_figure(f, "max", format_time(latency.max))?;
    writeln!(f, "</dl>")
}

fn write_key_figure(f: &mut Formatter, name: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "<div><dt>{name}</dt><dd>{value}</dd></div>")
}

pub(super) fn write_causes(f: &mut Formatter, causes: &[RankedCause]) -> fmt::Result {
    let Some(costliest) = causes.first() else { return Ok(()) };
    writeln!(f, "<h2>Causes, by the frames they cost</h2>")?;
    writeln!(f, r#"<table class="causes">"#)?;
    for entry in causes {
        write!(f, "<tr><td>{}<td>{}", entry.cause, Escaped(text::describe_cost(entry)))?;
        write_bar(f, entry.frames_missed, costliest.frames_missed)?;

        let worst = &entry.worst;
        let evidence = match &entry.example {
            Some(example) => format!("See {example}: {worst}; {}.", worst.explanation),
            None => format!("{}.", worst.explanation),
        };
        writeln!(f, "<td>{}<br><b>{}.</b>", Escaped(evidence), Escaped(&worst.remedy))?;
        for line in worst.culprit_lines() {
            writeln!(f, "<br>{}", Escaped(line))?;
        }
    }
    writeln!(f, "</table>")
}

pub(super) fn write_culprits(f: &mut Formatter, culprits: &[RankedCulprit]) -> fmt::Result {
    let Some(costliest) = culprits.first() else { return Ok(()) };
    writeln!(f, "<h2>Culprits, by the frames they cost</h2>")?;
    writeln!(f, r#"<table class="causes">"#)?;
    for entry in culprits.iter().take(text::CULPRITS_SHOWN) {
        write!(f, "<tr><td>{}<td>{}", Escaped(&entry.label), entry.describe_cost())?;
        write_bar(f, entry.frames_missed, costliest.frames_missed)?;
        writeln!(f, "<td>At its worst, {}.", Escaped(&entry.worst))?;
    }
    writeln!(f, "</table>")
}

fn write_bar(f: &mut Formatter, frames: u64, most_frames: u64) -> fmt::Result {
    let width = 100.0 * frames as f64 / most_frames.max(1) as f64;
    writeln!(f, r#"<div class="share" style="width: {width:.1}%"></div>"#)
}

fn write_times(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let heading = if summary.info.is_own_loop() { "Spans" } else { "Calls, waits and kernels" };
    writeln!(f, "<h2>{heading}</h2>")?;
    writeln!(f, r#"<table class="times">"#)?;
    writeln!(f, "<tr><th><th>p50<th>p90<th>p99<th>p99.9<th>p99.99<th>max")?;
    write_times_row(f, "latency", summary.times.latency_us)?;
    write_times_row(f, "processing", summary.times.processing_us)?;
    for span in &summary.spans {
        write_times_row(f, &span.name, span.took_us)?;
    }
    for kernel in &summary.kernels {
        write_times_row(f, &format!("kernel({})", kernel.name), kernel.took_us)?;
    }
    if let Some(loans) = &summary.loans {
        write_times_row(f, "end to end", summary.times.end_to_end_us)?;
        for span in &loans.spans {
            write_times_row(f, &span.name, span.took_us)?;
        }
    }
    writeln!(f, "</table>")?;
    writeln!(f, r#"<p class="faint">A dash: too few frames for that percentile.</p>"#)
}

fn write_times_row(f: &mut Formatter, name: &str, figures: Figures) -> fmt::Result {
    let Figures { p50, p90, p99, p99_9, p99_99, max, .. } = figures;
    let cells = [p50, p90, p99, p99_9, p99_99, max].map(format_time);
    writeln!(f, "<tr><td>{}<td>{}", Escaped(name), cells.join("<td>"))
}

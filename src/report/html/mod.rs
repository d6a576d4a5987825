//! The report as one page, with no script and nothing to fetch.

mod charts;
mod frames;

use std::fmt::{self, Display, Formatter};

use super::Report;
use super::plan::Setting;
use super::summary::Summary;
use super::text::{self, time};
use super::verdict::RankedCause;
use crate::timing::Figures;

pub(super) struct Page<'a>(pub(super) &'a Report);

/// Whatever comes from a run goes through this, in elements and in attributes.
struct Text<T>(T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => write!(f, "{c}"),
        })
    }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.0;
        let whole = &self.0.whole;
        let names: Vec<_> =
            report.parts().iter().map(|part| part.info.source.name.as_str()).collect();
        writeln!(f, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(f, r#"<meta name="viewport" content="width=device-width">"#)?;
        writeln!(
            f,
            r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#
        )?;
        writeln!(
            f,
            "<title>steadyframe: {}</title>\n<style>\n{}</style>",
            Text(names.join(", ")),
            include_str!("page.css")
        )?;
        if !report.parts.is_empty() {
            write_verdict(f, whole, &format!("{} sources", names.len()))?;
            writeln!(f, "<pre>{}</pre>", Text(text::Overview(report)))?;
        }
        for part in report.parts() {
            f.write_str(if report.parts.is_empty() { "" } else { "<hr>\n" })?;
            write_source(f, part)?;
        }
        writeln!(f, "</html>")
    }
}

fn write_source(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let source = &summary.info.source;
    write_verdict(
        f,
        summary,
        &match summary.process {
            Some(_) => source.name.clone(),
            None => {
                format!("{}, {}x{} {}", source.name, source.width, source.height, source.format)
            }
        },
    )?;
    if summary.times.latency_us.count > 0 {
        writeln!(f, "<h2>Latency over time</h2>")?;
        charts::latency_over_time(f, summary)?;
        writeln!(f, "<h2>The tail</h2>")?;
        charts::tail(f, summary)?;
    }
    write_causes(f, &summary.verdict.causes)?;
    frames::write_worst(f, summary)?;
    write_times(f, summary)?;
    writeln!(f, "<h2>The run</h2>\n<pre>{}</pre>", Text(Setting(summary)))
}

fn write_verdict(f: &mut Formatter, summary: &Summary, subject: &str) -> fmt::Result {
    let info = &summary.info;
    let frames = summary.frames;
    let latency = summary.times.latency_us;
    let run = format!(
        "{subject} for {}, on {} ({})",
        time(Some(summary.duration_us)),
        info.backend,
        info.submit
    );
    let notes = text::notes(summary);
    let class = if frames.missed() > 0
        || summary.has_failed
        || summary.loans.as_ref().is_some_and(|it| it.missed() > 0)
    {
        "bad"
    } else {
        ""
    };
    writeln!(
        f,
        "<h1 class=\"{class}\">{}</h1>\n<p class=\"faint\">{}</p>",
        Text(&summary.verdict.verdict),
        Text(run)
    )?;
    notes.iter().try_for_each(|(label, note)| {
        writeln!(f, "<p class=\"note\"><b>{label}</b> {}</p>", Text(note))
    })?;

    let fates = [
        ("on time", frames.on_time),
        ("late", frames.late),
        ("skipped", frames.skipped),
        ("lost", frames.lost),
        ("corrupt", frames.corrupt),
        ("failed", frames.failed),
    ];
    let fates = fates
        .into_iter()
        .filter(|&(fate, count)| count > 0 || fate == "on time")
        .map(|(fate, count)| (fate, count.to_string()));
    let times = [("latency p50", latency.p50), ("p99", latency.p99), ("max", latency.max)]
        .map(|(name, us)| (name, time(us)));
    writeln!(f, "<dl>")?;
    fates
        .chain(times)
        .try_for_each(|(name, value)| writeln!(f, "<div><dt>{name}</dt><dd>{value}</dd></div>"))?;
    writeln!(f, "</dl>")
}

fn write_causes(f: &mut Formatter, causes: &[RankedCause]) -> fmt::Result {
    let Some(first) = causes.first() else { return Ok(()) };
    writeln!(f, "<h2>Causes, by the frames they cost</h2>\n<table class=\"causes\">")?;
    for cause in causes {
        let share = 100.0 * cause.frames_missed as f64 / first.frames_missed.max(1) as f64;
        let worst = &cause.worst;
        writeln!(
            f,
            "<tr><td>{}<td>{}<div class=\"share\" style=\"width: {share:.1}%\"></div>",
            cause.cause,
            Text(cause.cost())
        )?;
        let example = match &cause.see {
            Some(see) => format!("See {see}: {worst}; {}.", worst.explanation),
            None => format!("{}.", worst.explanation),
        };
        writeln!(f, "<td>{}<br><b>{}.</b>", Text(example), Text(&worst.remedy))?;
    }
    writeln!(f, "</table>")
}

fn write_times(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    writeln!(
        f,
        "<h2>Calls, waits and kernels</h2>\n<table class=\"times\">\n<tr><th><th>p50<th>p90<th>p99<th>p99.9<th>p99.99<th>max"
    )?;
    let whole =
        [("latency", summary.times.latency_us), ("processing", summary.times.processing_us)]
            .map(|(name, times)| (name.into(), times));
    let spans = summary.spans.iter().map(|row| (row.name.clone(), row.took_us));
    let kernels = summary.kernels.iter().map(|row| (format!("kernel({})", row.name), row.took_us));
    let loans = summary.loans.iter().flat_map(|loans| {
        let spans = loans.spans.iter().map(|row| (row.name.clone(), row.took_us));
        [("end to end".into(), summary.times.end_to_end_us)].into_iter().chain(spans)
    });
    for (name, Figures { p50, p90, p99, p99_9, p99_99, max, .. }) in
        whole.into_iter().chain(spans).chain(kernels).chain(loans)
    {
        writeln!(
            f,
            "<tr><td>{}<td>{}",
            Text(name),
            [p50, p90, p99, p99_9, p99_99, max].map(time).join("<td>")
        )?;
    }
    writeln!(f, "</table>\n<p class=\"faint\">A dash: too few frames for that percentile.</p>")
}

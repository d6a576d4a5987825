//! The report for people. Columns are aligned with spaces, which survive being pasted.

use std::fmt::{self, Display, Formatter};

use super::Report;
use super::plan::{write_amendments, write_board, write_missing_evidence, write_plans};
use super::summary::{Blamed, RecordingSummary, Row, Skew, Summary};
use crate::base::printable::printable;
use crate::base::time::Micros;
use crate::diagnose::Evidence;
use crate::timing::Figures;

const NAME_WIDTH: usize = 30;
/// Of a watched program's.
const CALLS_SHOWN: usize = 12;

pub(super) fn line(f: &mut Formatter, label: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "{label:<10}{}", text.to_string().replace('\n', "\n          "))
}

/// A dash stands for a figure that too few frames support.
pub(super) fn time(us: Option<f64>) -> String {
    us.map_or("-".into(), |us| Micros(us).to_string())
}

pub(super) fn write_report(f: &mut Formatter, report: &Report) -> fmt::Result {
    if !f.alternate() {
        write_plans(f, report.parts().iter().map(|part| &*part.info))?;
        writeln!(f)?;
    }
    let write_source = |f: &mut Formatter, source| {
        if f.alternate() {
            write_amendments(f, source)?;
        }
        write_figures(f, source)
    };
    for part in &report.parts {
        line(f, "source", &part.info.source.name)?;
        write_source(f, part)?;
        writeln!(f)?;
    }
    let whole = &report.whole;
    match report.parts.is_empty() {
        true => write_source(f, whole)?,
        false => write!(f, "{}", Overview(report))?,
    }
    writeln!(f)?;
    write_board(f, &whole.info)?;
    write_missing_evidence(f, &whole.info)?;
    whole
        .recording
        .iter()
        .try_for_each(|recording| line(f, "recording", printable(&recording.path)))?;
    notes(whole).iter().try_for_each(|(label, note)| line(f, label, note))
}

/// Several sources, side by side.
pub(super) struct Overview<'a>(pub(super) &'a Report);

impl Display for Overview<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Report { whole, parts } = self.0;
        line(f, "sources", format_args!("all {}", parts.len()))?;
        line(f, "verdict", &whole.verdict.verdict)?;
        line(
            f,
            "frames",
            format_args!(
                "{} in {}: {}",
                whole.frames.total,
                Micros(whole.duration_us),
                whole.frames
            ),
        )?;
        writeln!(f)?;
        write_cells(f, "latency", ["frames", "missed", "p50", "p99", "max", "deadline"])?;
        for Summary { info, frames, times, .. } in parts {
            let Figures { p50, p99, max, .. } = times.latency_us;
            let deadline = Micros::of(info.deadline).to_string();
            write_cells(
                f,
                &info.source.name,
                [
                    frames.total.to_string(),
                    frames.missed().to_string(),
                    time(p50),
                    time(p99),
                    time(max),
                    deadline,
                ],
            )?;
        }
        for part in parts {
            let Some(Skew { mean, distances: Figures { count, p99, max, .. } }) =
                part.sources[0].skew_us
            else {
                continue;
            };
            let name = &part.info.source.name;
            let first = &whole.info.source.name;
            let way = if mean < 0.0 { "before" } else { "after" };
            let mean = Micros(mean.abs());
            let p99 = time(p99);
            let max = time(max);
            line(
                f,
                "skew",
                format_args!(
                    "{name} is {mean} {way} {first} on average; apart by p99 {p99}, max {max}, in {count} pairs"
                ),
            )?;
        }
        Ok(())
    }
}

fn write_figures(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    line(f, "verdict", &summary.verdict.verdict)?;
    if let Some(process) = &summary.process {
        process.write(f)?;
        if summary.frames.total == 0 {
            writeln!(f)?;
            write_cells(f, "the slowest calls", ["p50", "p90", "p99", "p99.9", "p99.99", "max"])?;
            summary
                .spans
                .iter()
                .take(CALLS_SHOWN)
                .try_for_each(|row| write_row(f, &format!("  {}", row.name), row.took_us))?;
            return write_causes(f, summary);
        }
    }
    let frames = summary.frames;
    let duration = Micros(summary.duration_us);
    line(f, "frames", format_args!("{} in {duration}: {frames}", frames.total))?;
    let incidents = summary.incidents.len() as u64 + summary.incidents_omitted;
    let run = summary.longest_miss_run;
    line(
        f,
        "trouble",
        format_args!("longest run of misses {run}; incidents {incidents}, spikes included"),
    )?;
    if summary.times.latency_us.count > 0 {
        write_times(f, summary)?;
        write_worst_frames(f, summary)?;
    }
    write_causes(f, summary)
}

/// All that qualifies the figures, each with its label.
pub(super) fn notes(summary: &Summary) -> Vec<(&'static str, String)> {
    let mut notes =
        Vec::from_iter(summary.verdict.steadily_late.clone().map(|why| ("too slow", why)));
    notes.extend(summary.notes.iter().map(|note| ("note", note.clone())));
    let dropped = summary.records_dropped;
    notes.extend((dropped > 0).then(|| {
        (
            "note",
            match summary.process {
                Some(_) => format!(
                    "{dropped} records came too fast to read, so stalls and frames may be missing"
                ),
                None => format!(
                    "{dropped} frames came too fast to examine: only fates and maxima have them"
                ),
            },
        )
    }));
    notes.extend(summary.warnings.iter().map(|warning| ("warning", warning.clone())));
    if let Some(recording) = &summary.recording {
        let examined = summary.times.latency_us.count.saturating_add(dropped);
        let absent = summary.frames.processed().saturating_sub(examined);
        let damaged = recording.damaged_blocks;
        notes.extend((damaged > 0).then(|| {
            ("warning", format!("the file is damaged, and blocks were skipped: {damaged}"))
        }));
        notes.extend((absent > 0).then(|| {
            (
                "note",
                format!(
                    "{absent} frames have no record in the file: only fates and maxima have them"
                ),
            )
        }));
        notes.extend((!recording.ended_cleanly).then(|| ("failed", unclean_end(recording))));
    }
    notes.extend(summary.error.clone().map(|error| ("failed", error)));
    notes
}

fn unclean_end(recording: &RecordingSummary) -> String {
    let how = match recording.signal {
        Some(signal) => format!("it crashed with signal {signal}"),
        None => "it was killed, or is still running, or the file is cut off".into(),
    };
    let frame =
        recording.frame_in_progress.map(|frame| format!(" in frame {frame}")).unwrap_or_default();
    let call = match &recording.call_in_progress {
        Some(call) => {
            format!("{call} had been in progress for {}{frame}", time(recording.in_progress_for_us))
        }
        None => format!("No call is known to have been in progress{frame}"),
    };
    format!("the run did not end cleanly: {how}. {call}")
}

fn write_causes(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    if !summary.verdict.causes.is_empty() {
        writeln!(f, "\ncauses, by the frames they cost")?;
    }
    summary.verdict.causes.iter().try_for_each(|cause| {
        let worst = &cause.worst;
        writeln!(f, "  {:<16}{}", cause.cause, cause.cost())?;
        if let Some(see) = &cause.see {
            writeln!(f, "{:18}see {see}: {worst}", "")?;
        }
        writeln!(f, "{:18}{}. {}", "", worst.explanation, worst.remedy)
    })
}

fn write_times(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let jitter = summary.times.jitter_us;
    let [p99, max, deviation] =
        [jitter.p99_minus_p50, jitter.max_minus_p50, jitter.deviation].map(time);
    line(
        f,
        "jitter",
        format_args!("p99 over p50 {p99}; max over p50 {max}; standard deviation {deviation}"),
    )?;
    if let Some(overlap) = summary.overlap {
        let mean = overlap.concurrency;
        let all = overlap.branches;
        let share = 100.0 * overlap.all_at_once_share;
        line(
            f,
            "overlap",
            format_args!(
                "{mean:.1} branches at once on average; all {all} in {share:.0}% of frames"
            ),
        )?;
    }

    writeln!(f)?;
    write_cells(f, "", ["p50", "p90", "p99", "p99.9", "p99.99", "max"])?;
    write_row(f, "latency", summary.times.latency_us)?;
    if summary.times.age_us.max > summary.times.latency_us.max {
        write_row(f, "age", summary.times.age_us)?;
    }
    write_row(f, "processing", summary.times.processing_us)?;
    let kernels = if summary.info.backend == "cpu" { "stages" } else { "kernels" };
    let calls = &summary.spans
        [..summary.spans.len().min(summary.process.as_ref().map_or(usize::MAX, |_| CALLS_SHOWN))];
    for (heading, rows) in [("calls and waits", calls), (kernels, &summary.kernels)]
        .into_iter()
        .filter(|(_, rows)| !rows.is_empty())
    {
        writeln!(f, "{heading}")?;
        for Row { name, took_us } in rows.iter().filter(|row| row.took_us.max > Some(0.0)) {
            write_row(f, &format!("  {name}"), *took_us)?;
        }
    }
    if let Some(loans) = &summary.loans {
        write_row(f, "end to end", summary.times.end_to_end_us)?;
        loans
            .spans
            .iter()
            .try_for_each(|row| write_row(f, &format!("  {}", row.name), row.took_us))?;
    }
    if summary.times.latency_us.p99_99.is_none() {
        writeln!(f, "(a dash: too few frames for that percentile)")?;
    }
    Ok(())
}

fn write_row(f: &mut Formatter, name: &str, figures: Figures) -> fmt::Result {
    let Figures { p50, p90, p99, p99_9, p99_99, max, .. } = figures;
    write_cells(f, name, [p50, p90, p99, p99_9, p99_99, max].map(time))
}

fn write_cells(f: &mut Formatter, name: &str, cells: [impl Display; 6]) -> fmt::Result {
    write!(f, "{name:<NAME_WIDTH$}")?;
    cells.iter().try_for_each(|cell| write!(f, "{cell:>10}"))?;
    writeln!(f)
}

fn write_worst_frames(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    if summary.worst_frames.is_empty() {
        return Ok(());
    }
    writeln!(f, "\nworst frames")?;
    let (of_loans, of_results): (Vec<_>, Vec<_>) =
        summary.worst_frames.iter().partition(|worst| worst.end_to_end_us.is_some());
    of_loans.into_iter().chain(of_results).try_for_each(|worst| {
        let time = Micros(worst.time_us());
        let fate = if worst.on_time { "on time" } else { "late" };
        let path = if worst.end_to_end_us.is_some() { "end to end, " } else { "" };
        let blamed = &worst.blamed;
        writeln!(f, "{:>8}{time:>11}  {fate:<7}  {path}{blamed}: {}", worst.frame, blamed.cause)
    })
}

impl Display for Blamed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.evidence {
            Some(Evidence::CatchingUp) => return f.write_str("it was due in a gap"),
            _ if self.took_us == 0.0 => return f.write_str("no measured delay goes with it"),
            _ => {}
        }
        write!(f, "{} took {}", self.span, Micros(self.took_us))?;
        self.usual_us.map_or(Ok(()), |usual| write!(f, ", usually {}", Micros(usual)))
    }
}

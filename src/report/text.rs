//! The report for people. Columns are aligned with spaces, which survive being pasted.

use std::fmt::{self, Display, Formatter};

use super::summary::{Blamed, Row, Summary};
use crate::ledger::{Figures, RunInfo, Timestamp};
use crate::time::Micros;

const NAME_WIDTH: usize = 30;

fn line(f: &mut Formatter, label: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "{label:<10}{}", text.to_string().replace('\n', "\n          "))
}

/// A dash stands for a figure that too few frames support.
fn time(us: Option<f64>) -> String {
    us.map_or("-".into(), |us| Micros(us).to_string())
}

pub(crate) fn write_plan(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let (source, scheduling) = (&info.source, &info.scheduling);
    let fps = (source.fps * 1e3).round() / 1e3;
    let pace = match source.timestamp.point.as_str() {
        Timestamp::SCHEDULE => format!("at {fps} fps"),
        Timestamp::LAST_BYTE => "at its own pace".into(),
        _ => "unpaced".into(),
    };
    let frames = format!("{}x{} {}", source.width, source.height, source.format);
    let deadline = Micros::of(info.deadline);
    line(f, "source", format_args!("{}: {frames} {pace}, deadline {deadline}", source.name))?;
    line(f, "backend", format_args!("{} ({})", info.backend, info.device))?;
    line(f, "submit", format_args!("{} ({})", info.submit, info.submit_reason))?;
    let copied = info.copied_bytes_per_frame;
    line(
        f,
        "copies",
        format_args!("{copied} bytes a frame (filling the buffer stands for a camera's DMA)"),
    )?;

    let mut thread = vec![format!("{} wait", scheduling.wait)];
    thread.push(
        scheduling
            .fifo_priority
            .map_or("ordinary priority".into(), |at| format!("SCHED_FIFO {at}")),
    );
    thread.push(scheduling.cpu.map_or("any CPU".into(), |cpu| format!("CPU {cpu}")));
    thread.extend(scheduling.memory_locked.then(|| "memory locked".into()));
    line(f, "thread", thread.join(", "))?;
    let (frames, slowest) = (info.warm_up.frames, Micros(info.warm_up.slowest_us));
    let set_up = Micros(info.warm_up.set_up_us);
    line(
        f,
        "set-up",
        format_args!("{set_up}, with {frames} warm-up frames of up to {slowest}, not counted"),
    )
}

pub(super) fn write_report(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    if !f.alternate() {
        write_plan(f, &summary.info)?;
        writeln!(f)?;
    }
    let (frames, duration) = (summary.frames, Micros(summary.duration_us));
    line(f, "frames", format_args!("{} in {duration}: {frames}", frames.total))?;
    let incidents = summary.incidents.len() as u64 + summary.incidents_omitted;
    let run = summary.longest_miss_run;
    line(
        f,
        "trouble",
        format_args!("longest run of misses {run}; incidents {incidents}, spikes included"),
    )?;
    if frames.processed() > 0 {
        write_times(f, summary)?;
        write_worst_frames(f, summary)?;
    }

    if !summary.warnings.is_empty() || summary.records_dropped > 0 || summary.error.is_some() {
        writeln!(f)?;
    }
    if summary.records_dropped > 0 {
        let dropped = summary.records_dropped;
        line(
            f,
            "note",
            format_args!(
                "{dropped} frames came too fast to examine: only fates and maxima have them"
            ),
        )?;
    }
    summary.warnings.iter().try_for_each(|warning| line(f, "warning", warning))?;
    summary.error.iter().try_for_each(|error| line(f, "failed", error))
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
        let (mean, all, share) =
            (overlap.concurrency, overlap.branches, 100.0 * overlap.all_at_once_share);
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
    write_row(f, "processing", summary.times.processing_us)?;
    let kernels = if summary.info.backend == "cpu" { "stages" } else { "kernels" };
    for (heading, rows) in [("calls and waits", &summary.spans), (kernels, &summary.kernels)] {
        writeln!(f, "{heading}")?;
        for Row { name, took_us } in rows.iter().filter(|row| row.took_us.max > Some(0.0)) {
            write_row(f, &format!("  {name}"), *took_us)?;
        }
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
    writeln!(f, "\nworst frames")?;
    summary.worst_frames.iter().try_for_each(|worst| {
        let fate = if worst.on_time { "on time" } else { "late" };
        writeln!(
            f,
            "{:>8}{:>11}  {fate:<7}  {}",
            worst.frame,
            Micros(worst.latency_us),
            worst.blamed
        )
    })
}

impl Display for Blamed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} took {}", self.span, Micros(self.took_us))?;
        self.usual_us.map_or(Ok(()), |usual| write!(f, ", usually {}", Micros(usual)))
    }
}

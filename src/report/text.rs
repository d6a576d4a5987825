//! The report for people. Columns are aligned with spaces, which survive being pasted.

use std::fmt::{self, Display, Formatter};

use super::summary::{Blamed, RecordingSummary, Row, Summary};
use crate::ledger::{Figures, Machine, RunInfo, Timestamp};
use crate::time::Micros;

const NAME_WIDTH: usize = 30;

fn line(f: &mut Formatter, label: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "{label:<10}{}", text.to_string().replace('\n', "\n          "))
}

/// A dash stands for a figure that too few frames support.
pub(super) fn time(us: Option<f64>) -> String {
    us.map_or("-".into(), |us| Micros(us).to_string())
}

pub(crate) fn write_plan(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let (source, scheduling) = (&info.source, &info.scheduling);
    let fps = (source.fps * 1e3).round() / 1e3;
    let pace = match source.timestamp.point.as_str() {
        Timestamp::SCHEDULE | Timestamp::START_OF_FRAME | Timestamp::END_OF_FRAME => {
            format!("at {fps} fps")
        }
        Timestamp::LAST_BYTE => "at its own pace".into(),
        _ => "unpaced".into(),
    };
    let frames = format!("{}x{} {}", source.width, source.height, source.format);
    let deadline = Micros::of(info.deadline);
    line(f, "source", format_args!("{}: {frames} {pace}, deadline {deadline}", source.name))?;
    write_machine(f, &info.machine)?;
    line(f, "backend", format_args!("{} ({})", info.backend, info.device))?;
    line(f, "submit", format_args!("{} ({})", info.submit, info.submit_reason))?;
    write_capture(f, info)?;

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

/// The plan, the machine, and what could not be known of it.
pub(super) struct Setting<'a>(pub(super) &'a Summary);

impl Display for Setting<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_plan(f, &self.0.info)?;
        write_missing_evidence(f, &self.0.info)
    }
}

fn write_capture(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let (source, copied) = (&info.source, info.copied_bytes_per_frame);
    let Some(driver) = &source.driver else {
        return line(
            f,
            "copies",
            format_args!("{copied} bytes a frame (filling the buffer stands for a camera's DMA)"),
        );
    };
    let own_copy =
        if driver == "uvcvideo" { ", which makes a copy of its own from USB" } else { "" };
    line(
        f,
        "copies",
        format_args!("{copied} bytes a frame, by {} from {driver}{own_copy}", source.capture_route),
    )?;
    let Timestamp { clock, point, estimated } = &source.timestamp;
    let estimate =
        if *estimated { "; a frame's end is estimated, as the least delay seen" } else { "" };
    line(f, "stamps", format_args!("{}, on the {clock} clock{estimate}", point.replace('_', " ")))
}

fn write_machine(
    f: &mut Formatter,
    Machine { host, model, cpus, kernel, l4t, power_mode, .. }: &Machine,
) -> fmt::Result {
    let (kernel, power_mode) = (
        kernel.as_ref().map(|it| format!("Linux {it}")),
        power_mode.map(|it| format!("power mode {it}")),
    );
    let facts = [
        host.clone(),
        model.clone(),
        Some(format!("{cpus} CPUs")),
        kernel,
        l4t.clone(),
        power_mode,
    ];
    line(f, "machine", facts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn write_missing_evidence(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    match info.missing_evidence.join(", ") {
        missing if missing.is_empty() => Ok(()),
        missing => line(f, "evidence", format_args!("this machine does not tell: {missing}")),
    }
}

pub(super) fn write_report(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    if !f.alternate() {
        write_plan(f, &summary.info)?;
        writeln!(f)?;
    }
    line(f, "verdict", &summary.verdict.verdict)?;
    let (frames, duration) = (summary.frames, Micros(summary.duration_us));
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
    write_causes(f, summary)?;

    writeln!(f)?;
    write_missing_evidence(f, &summary.info)?;
    summary.recording.iter().try_for_each(|recording| line(f, "recording", &recording.path))?;
    notes(summary).iter().try_for_each(|(label, note)| line(f, label, note))
}

/// All that qualifies the figures, each with its label.
pub(super) fn notes(summary: &Summary) -> Vec<(&'static str, String)> {
    let mut notes =
        Vec::from_iter(summary.verdict.steadily_late.clone().map(|why| ("too slow", why)));
    let dropped = summary.records_dropped;
    notes.extend((dropped > 0).then(|| {
        (
            "note",
            format!("{dropped} frames came too fast to examine: only fates and maxima have them"),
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
        writeln!(f, "{:18}see frame {}: {worst}", "", cause.worst_frame)?;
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
    if summary.times.age_us.max > summary.times.latency_us.max {
        write_row(f, "age", summary.times.age_us)?;
    }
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
        let cause = worst.blamed.cause;
        let fate = if worst.on_time { "on time" } else { "late" };
        writeln!(
            f,
            "{:>8}{:>11}  {fate:<7}  {}: {cause}",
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

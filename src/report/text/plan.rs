//! What a pipeline was granted, for people.

use std::fmt::{self, Display, Formatter};

use super::checkup::{self, Status};
use super::summary::Summary;
use super::text::line;
use crate::base::time::Micros;
use crate::image::PixelFormat;
use crate::timing::{
    Assumption, Machine, Published, RawInfo, RunInfo, SourceInfo, SourceKind, Timestamp,
};

pub(crate) fn write_plans<'a>(
    f: &mut Formatter,
    sources: impl Iterator<Item = &'a RunInfo>,
) -> fmt::Result {
    sources.enumerate().try_for_each(|(index, info)| {
        f.write_str(if index > 0 { "\n" } else { "" })?;
        write_plan(f, info)
    })
}

fn write_plan(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    if let Some(process) = &info.watched {
        line(f, "process", process)?;
        return write_machine(f, &info.machine);
    }
    let source = &info.source;
    let scheduling = &info.scheduling;
    let fps = (source.fps * 1e3).round() / 1e3;
    let pace = match source.timestamp.point.as_str() {
        Timestamp::SCHEDULE
        | Timestamp::START_OF_FRAME
        | Timestamp::END_OF_FRAME
        | Timestamp::ARMING => {
            format!("at {fps} fps")
        }
        Timestamp::LAST_BYTE => "at its own pace".into(),
        _ => "unpaced".into(),
    };
    let frames = format!("{}x{} {}", source.width, source.height, source.format);
    let deadline = Micros::of(info.deadline);
    line(f, "source", format_args!("{}: {frames} {pace}, deadline {deadline}", source.name))?;
    write_picture(f, source)?;
    write_machine(f, &info.machine)?;
    line(f, "backend", format_args!("{} ({})", info.backend, info.device))?;
    line(f, "submit", format_args!("{} ({})", info.submit, info.submit_reason))?;
    write_capture(f, info)?;
    line(f, "branches", info.work.branches.join(", "))?;
    if let Some(Published { name, copied_bytes_per_frame }) = &source.published {
        line(
            f,
            "publish",
            format_args!(
                "as {name}, by one copy of {copied_bytes_per_frame} bytes a frame on a thread of its own"
            ),
        )?;
    }

    let mut thread = vec![format!("{} wait", scheduling.wait)];
    thread.push(
        scheduling
            .fifo_priority
            .map_or("ordinary priority".into(), |at| format!("SCHED_FIFO {at}")),
    );
    thread.push(scheduling.cpu.map_or("any CPU".into(), |cpu| format!("CPU {cpu}")));
    if scheduling.future_memory_locked {
        thread.push("memory locked".into());
    } else if scheduling.memory_locked {
        thread.push("memory locked except later mappings".into());
    }
    line(f, "thread", thread.join(", "))?;
    let frames = info.warm_up.frames;
    let slowest = Micros(info.warm_up.slowest_us);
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
        write_missing_evidence(f, &self.0.info)?;
        self.0.process.iter().try_for_each(|process| process.write(f))?;
        findings(&self.0.info).iter().try_for_each(|finding| write!(f, "\n{finding}"))
    }
}

pub(super) fn findings(info: &RunInfo) -> Vec<checkup::Finding> {
    info.board.iter().flat_map(|board| checkup::findings(&info.machine, board)).collect()
}

/// Those findings that can bear on a run which did start, unless they are fine.
pub(super) fn write_board(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let mut findings = findings(info);
    findings.retain(|finding| !["cuda", "cameras"].contains(&finding.name));
    let with = |status| findings.iter().filter(move |finding| finding.status == status);
    let mut lines: Vec<_> =
        with(Status::Warning).map(|it| format!("{}: {}", it.name, it.found)).collect();
    let unknown: Vec<_> = with(Status::Unknown).map(|finding| finding.name).collect();
    lines.extend((!unknown.is_empty()).then(|| format!("unknown: {}", unknown.join(", "))));
    if lines.is_empty() {
        return Ok(());
    }
    line(f, "board", lines.join("\n") + " (see `steadyframe doctor`)")
}

fn write_picture(f: &mut Formatter, source: &SourceInfo) -> fmt::Result {
    write_colour(f, source)?;
    if let Some(view) = source.view {
        line(f, "view", format_args!("{view}, rotated by {}°", view.rotation))?;
    }
    source.raw.iter().try_for_each(|raw| write_raw(f, raw))
}

fn write_colour(f: &mut Formatter, source: &SourceInfo) -> fmt::Result {
    let basis = |setting| match source.is_assumed(setting) {
        Some(true) => " (assumed)",
        Some(false) => " (stated)",
        None => "",
    };
    let matrix = format!("{}{}", source.matrix, basis(Assumption::Matrix));
    let range = format!("{} range{}", source.range, basis(Assumption::Range));
    let colour = match source.format.parse::<PixelFormat>() {
        _ if source.format == SourceInfo::MJPEG => "bt601, full range, as JPEG has it".into(),
        Ok(pixels) if pixels.is_always_full_range() => "full range, with no matrix".into(),
        Ok(PixelFormat::Grey) => format!("{range}, with no matrix"),
        _ => format!("{matrix}, {range}"),
    };
    line(f, "colour", colour)
}

/// The lines of the plan that the run has outdated, as they are at its end.
pub(super) fn write_amendments(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let source = &summary.info.source;
    if let Some(raw) = source.raw.as_ref().filter(|_| source.raw != summary.planned_raw) {
        write_raw(f, raw)?;
    }
    if source.timestamp.rejected > 0 {
        write_stamps(f, &source.timestamp)?;
    }
    Ok(())
}

fn write_raw(f: &mut Formatter, raw: &RawInfo) -> fmt::Result {
    let RawInfo { shift, shift_reason, gamma, white_balance, .. } = raw;
    let levels = match &raw.level_window {
        Some(window) => format!("level window {window}"),
        None => format!("black level {}", raw.black_level),
    };
    let exposure = if raw.auto_exposure { "auto" } else { "off" };
    line(
        f,
        "raw",
        format_args!(
            "shift {shift} ({shift_reason})\n{levels}, gamma {gamma}, white balance {white_balance}, exposure {exposure}"
        ),
    )
}

fn write_capture(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let source = &info.source;
    let copied = info.copied_bytes_per_frame;
    if source.kind() == SourceKind::Fed {
        return line(f, "copies", format_args!("{copied} bytes a frame, which the program feeds"));
    }
    if source.kind() == SourceKind::Pipe {
        // Release 1 recorded that copy as zero bytes.
        let size = if copied > 0 { format!("{copied} bytes") } else { "one".into() };
        return line(f, "copies", format_args!("{size} a frame, out of the pipe"));
    }
    let Some(driver) = &source.driver else {
        return line(
            f,
            "copies",
            format_args!("{copied} bytes a frame (filling the buffer stands for a camera's DMA)"),
        );
    };
    let own_copy =
        if driver == "uvcvideo" { ", which makes a copy of its own from USB" } else { "" };
    let decoded = match source.format.as_str() {
        SourceInfo::MJPEG => "decoded from MJPEG that comes ",
        _ if source.packed => "decoded from packed samples that come ",
        _ => "",
    };
    line(
        f,
        "copies",
        format_args!(
            "{copied} bytes a frame, {decoded}by {} from {driver}{own_copy}",
            source.capture_route
        ),
    )?;
    write_stamps(f, &source.timestamp)
}

fn write_stamps(f: &mut Formatter, timestamp: &Timestamp) -> fmt::Result {
    let Timestamp { clock, point, estimated, rejected } = timestamp;
    let estimate = match point.as_str() {
        Timestamp::ARMING => "; a frame's end is estimated, from its arrival".into(),
        _ if *rejected > 0 => format!("; {rejected} could not be true, so times are estimated"),
        _ if *estimated => "; a frame's end is estimated, as the least delay seen".into(),
        _ => String::new(),
    };
    line(f, "stamps", format_args!("{}, on the {clock} clock{estimate}", point.replace('_', " ")))
}

fn write_machine(
    f: &mut Formatter,
    Machine { host, model, cpus, kernel, l4t, power_mode, .. }: &Machine,
) -> fmt::Result {
    let kernel = kernel.as_ref().map(|it| format!("Linux {it}"));
    let power_mode = power_mode.map(|it| format!("power mode {it}"));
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

pub(super) fn write_missing_evidence(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    match info.missing_evidence.join(", ") {
        missing if missing.is_empty() => Ok(()),
        missing => line(f, "evidence", format_args!("this machine does not tell: {missing}")),
    }
}

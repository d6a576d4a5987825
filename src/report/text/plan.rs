//! The plan: the settings that a run was granted, which are printed before it starts.

use std::fmt::{self, Formatter};

use super::layout::{split_line, write_line};
use crate::base::time::Micros;
use crate::image::{Flip, PixelFormat, View};
use crate::plan::Branch;
use crate::report::model::Summary;
use crate::timing::{
    Assumption, GstreamerInfo, Machine, Published, RawInfo, RunInfo, Scheduling, SourceInfo,
    SourceKind, TensorInfo, Timestamp, WarmUp,
};

/// Writes the plan of each source, with a blank line between them.
pub(crate) fn write_plans<'a>(
    f: &mut Formatter,
    sources: impl Iterator<Item = &'a RunInfo>,
) -> fmt::Result {
    for (index, info) in sources.enumerate() {
        if index > 0 {
            writeln!(f)?;
        }
        write_plan(f, info)?;
    }
    Ok(())
}

/// Returns the lines of a source's plan, each as its label and its text.
pub(crate) fn plan_rows(info: &RunInfo) -> Vec<(String, String)> {
    struct Plan<'a>(&'a RunInfo);

    impl fmt::Display for Plan<'_> {
        fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
            write_plan(f, self.0)?;
            if self.0.is_own_loop() {
                Ok(())
            } else {
                write_line(f, "route", &self.0.source.capture_route)
            }
        }
    }

    Plan(info).to_string().lines().map(split_line).collect()
}

pub(super) fn write_plan(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    if let Some(process) = &info.watched {
        write_line(f, "process", process)?;
        return write_machine(f, &info.machine);
    }
    if info.is_own_loop() {
        write_own_loop(f, info)?;
        return write_machine(f, &info.machine);
    }
    let source = &info.source;
    write_source(f, info)?;
    if let Some(gstreamer) = &source.gstreamer {
        write_gstreamer(f, gstreamer)?;
    }
    write_colour(f, source)?;
    if let Some(lens) = &source.lens {
        write_line(f, "lens", format!("undistorted, by the {} model", lens.model))?;
    }
    if let Some(view) = source.view {
        write_view(f, view)?;
    }
    if let Some(raw) = &source.raw {
        write_raw(f, raw)?;
    }
    write_machine(f, &info.machine)?;
    write_line(f, "backend", format!("{} ({})", info.backend, info.device))?;
    write_line(f, "submit", format!("{} ({})", info.submit, info.submit_reason))?;
    write_capture(f, info)?;
    write_line(f, "branches", info.work.branches.join(", "))?;
    for tensor in info.work.tensors().iter().filter(|tensor| tensor.name != Branch::Tensor.name()) {
        write_tensor(f, tensor)?;
    }
    if let Some(published) = &source.published {
        write_published(f, published)?;
    }
    if let Some(sets) = &info.sets {
        let [tolerance, timeout] = [sets.tolerance, sets.timeout].map(Micros::of);
        let depth = sets.depth;
        write_line(
            f,
            "sets",
            format!("within {tolerance}; up to {depth} frames wait, for {timeout}"),
        )?;
    }
    write_scheduling(f, &info.scheduling)?;
    write_set_up(f, info.warm_up)
}

/// Writes the lines of the plan that changed during the run, as they are at its end.
pub(super) fn write_changed_lines(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let source = &summary.info.source;
    if let Some(raw) = &source.raw
        && source.raw != summary.planned_raw
    {
        write_raw(f, raw)?;
    }
    if source.timestamp.rejected > 0 {
        write_stamps(f, &source.timestamp)?;
    }
    Ok(())
}

fn write_source(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let SourceInfo { name, width, height, format, fps, timestamp, .. } = &info.source;
    let pace = match timestamp.point.as_str() {
        Timestamp::SCHEDULE
        | Timestamp::START_OF_FRAME
        | Timestamp::END_OF_FRAME
        | Timestamp::ARMING => format!("at {} fps", (fps * 1e3).round() / 1e3),
        Timestamp::PTS if info.source.is_assumed(Assumption::Fps) == Some(false) => {
            format!("live at {} fps", (fps * 1e3).round() / 1e3)
        }
        Timestamp::LAST_BYTE | Timestamp::PTS => "at its own pace".into(),
        _ => "unpaced".into(),
    };
    let deadline = Micros::of(info.deadline);
    write_line(
        f,
        "source",
        format!("{name}: {width}x{height} {format} {pace}, deadline {deadline}"),
    )
}

fn write_gstreamer(f: &mut Formatter, gstreamer: &GstreamerInfo) -> fmt::Result {
    let mut text = format!("{}: {}", gstreamer.version, gstreamer.pipeline);
    if let Some(decoder) = &gstreamer.decoder {
        text += &format!("\ndecoded by {decoder}");
    }
    for conversion in &gstreamer.conversions {
        text += &format!("\nconverted {conversion}");
    }
    write_line(f, "gstreamer", text)
}

fn write_own_loop(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let SourceInfo { name, fps, .. } = &info.source;
    let pace = match info.period() {
        Some(_) => format!("at {} fps", (fps * 1e3).round() / 1e3),
        None => "with no stated rate".into(),
    };
    write_line(f, "monitor", format!("{name} {pace}, deadline {}", Micros::of(info.deadline)))
}

fn write_colour(f: &mut Formatter, source: &SourceInfo) -> fmt::Result {
    let origin = |setting| match source.is_assumed(setting) {
        Some(true) => " (assumed)",
        Some(false) => " (stated)",
        None => "",
    };
    let matrix = format!("{}{}", source.matrix, origin(Assumption::Matrix));
    let range = format!("{} range{}", source.range, origin(Assumption::Range));
    let colour = match source.format.parse::<PixelFormat>() {
        _ if source.format == SourceInfo::MJPEG => "bt601, full range, as JPEG has it".into(),
        Ok(pixels) if pixels.is_always_full_range() => "full range, with no matrix".into(),
        Ok(PixelFormat::Grey) => format!("{range}, with no matrix"),
        _ => format!("{matrix}, {range}"),
    };
    write_line(f, "colour", colour)
}

fn write_view(f: &mut Formatter, view: View) -> fmt::Result {
    let mut text = format!("{view}, rotated by {}°", view.rotation);
    if view.flip != Flip::None {
        text += &format!(", with a {} flip", view.flip);
    }
    write_line(f, "view", text)
}

fn write_tensor(f: &mut Formatter, tensor: &TensorInfo) -> fmt::Result {
    let TensorInfo { name, size, element, layout, order, fit, filter, memory, .. } = tensor;
    let region = tensor.region.as_ref().map_or(String::new(), |region| format!(" of {region}"));
    let mut text = format!(
        "{name}: {size} {element} {layout} {order}, {fit}{region}, {filter}, in {memory} memory"
    );
    if tensor.mean != [0.0; 3] || tensor.deviation != [1.0; 3] {
        text += &format!("\nmean {:?}, deviation {:?}", tensor.mean, tensor.deviation);
    }
    write_line(f, "tensor", text)
}

fn write_raw(f: &mut Formatter, raw: &RawInfo) -> fmt::Result {
    let RawInfo { shift, shift_reason, gamma, white_balance, .. } = raw;
    let levels = match &raw.level_window {
        Some(window) => format!("level window {window}"),
        None => format!("black level {}", raw.black_level),
    };
    let exposure = if raw.auto_exposure { "auto" } else { "off" };
    let text = format!(
        "shift {shift} ({shift_reason})\n\
         {levels}, gamma {gamma}, white balance {white_balance}, exposure {exposure}"
    );
    write_line(f, "raw", text)
}

fn write_machine(f: &mut Formatter, machine: &Machine) -> fmt::Result {
    let facts = [
        machine.host.clone(),
        machine.model.clone(),
        Some(format!("{} CPUs", machine.cpus)),
        machine.kernel.as_ref().map(|release| format!("Linux {release}")),
        machine.l4t.clone(),
        machine.power_mode.map(|mode| format!("power mode {mode}")),
    ];
    let known_facts: Vec<_> = facts.into_iter().flatten().collect();
    write_line(f, "machine", known_facts.join(", "))
}

/// Writes how many bytes are copied for each frame and, for a camera, how its frames are stamped.
fn write_capture(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let source = &info.source;
    let copied = info.copied_bytes_per_frame;
    let text = match (source.kind(), &source.driver) {
        (SourceKind::Fed, _) => format!("{copied} bytes a frame, which the program feeds"),
        (SourceKind::Gstreamer, _) if copied > 0 => {
            format!("{copied} bytes a frame, out of GStreamer's buffer")
        }
        (SourceKind::Gstreamer, _) => {
            format!("0 bytes a frame, read in place ({})", source.capture_route)
        }
        // Release 1 recorded the copy out of a pipe as zero bytes.
        (SourceKind::Pipe, _) if copied == 0 => "one a frame, out of the pipe".into(),
        (SourceKind::Pipe, _) => format!("{copied} bytes a frame, out of the pipe"),
        (_, None) => {
            format!("{copied} bytes a frame (filling the buffer stands for a camera's DMA)")
        }
        (_, Some(driver)) => {
            let route = describe_camera_route(source, driver);
            write_line(f, "copies", format!("{copied} bytes a frame, {route}"))?;
            return write_stamps(f, &source.timestamp);
        }
    };
    write_line(f, "copies", text)
}

fn describe_camera_route(source: &SourceInfo, driver: &str) -> String {
    let decoding = if source.format == SourceInfo::MJPEG {
        "decoded from MJPEG that comes "
    } else if source.packed {
        "decoded from packed samples that come "
    } else {
        ""
    };
    let driver_copy =
        if driver == "uvcvideo" { ", which makes a copy of its own from USB" } else { "" };
    format!("{decoding}by {} from {driver}{driver_copy}", source.capture_route)
}

fn write_stamps(f: &mut Formatter, timestamp: &Timestamp) -> fmt::Result {
    let Timestamp { clock, point, estimated, rejected } = timestamp;
    let mut text = format!("{}, on the {clock} clock", point.replace('_', " "));
    if point == Timestamp::ARMING {
        text += "; a frame's end is estimated, from its arrival";
    } else if *rejected > 0 {
        text += &format!("; {rejected} could not be true, so times are estimated");
    } else if *estimated {
        text += "; a frame's end is estimated, as the least delay seen";
    }
    write_line(f, "stamps", text)
}

fn write_published(f: &mut Formatter, published: &Published) -> fmt::Result {
    let text = format!(
        "as {}, by one copy of {} bytes a frame on a thread of its own",
        published.name, published.copied_bytes_per_frame
    );
    write_line(f, "publish", text)
}

fn write_scheduling(f: &mut Formatter, scheduling: &Scheduling) -> fmt::Result {
    let priority = match scheduling.fifo_priority {
        Some(priority) => format!("SCHED_FIFO {priority}"),
        None => "ordinary priority".into(),
    };
    let cpu = match scheduling.cpu {
        Some(cpu) => format!("CPU {cpu}"),
        None => "any CPU".into(),
    };
    let mut text = format!("{} wait, {priority}, {cpu}", scheduling.wait);
    if scheduling.future_memory_locked {
        text += ", memory locked";
    } else if scheduling.memory_locked {
        text += ", memory locked except later mappings";
    }
    write_line(f, "thread", text)
}

fn write_set_up(f: &mut Formatter, warm_up: WarmUp) -> fmt::Result {
    let set_up = Micros(warm_up.set_up_us);
    let frames = warm_up.frames;
    let slowest = Micros(warm_up.slowest_us);
    let text = format!("{set_up}, with {frames} warm-up frames of up to {slowest}, not counted");
    write_line(f, "set-up", text)
}

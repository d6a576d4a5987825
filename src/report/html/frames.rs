//! Each of the worst frames as a timeline, over a usual frame's on the same scale.

use std::fmt::{self, Formatter};

use super::Text;
use crate::base::span::{Activity, SpanKey};
use crate::base::time::{Micros, Nanos};
use crate::diagnose::{Finding, FrameTimeline};
use crate::report::summary::{Blamed, Summary};
use crate::timing::{Interval, RunInfo};

const LEFT: f64 = 215.0;
const WIDTH: f64 = 610.0;
const ROW: f64 = 20.0;

pub(super) fn write_worst(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let aggregates = &summary.aggregates;
    let usual = summary.aggregates.usual_frame.as_ref();
    if aggregates.worst_frames.is_empty() {
        return Ok(());
    }
    writeln!(f, "<h2>The worst frames</h2>")?;
    for worst in summary.worst_frames.iter().filter(|worst| worst.end_to_end_us.is_some()) {
        writeln!(
            f,
            "<h3>Frame {}: {} end to end, late</h3>",
            worst.frame,
            Micros(worst.time_us())
        )?;
        write_blame(f, &worst.blamed)?;
    }
    if let Some(usual) = usual {
        writeln!(
            f,
            "<p class=\"faint\">In grey below each bar is a usual frame: number {}, of {}.</p>",
            usual.frame,
            Micros::of(usual.latency)
        )?;
    }
    for ((finding, timeline), worst) in aggregates.worst_frames.iter().zip(&summary.worst_frames) {
        let fate = if worst.on_time { "on time" } else { "late" };
        writeln!(f, "<h3>Frame {}: {}, {fate}</h3>", worst.frame, Micros(worst.latency_us))?;
        write_blame(f, &worst.blamed)?;
        draw(f, &summary.info, finding, timeline, usual)?;
    }
    Ok(())
}

fn write_blame(f: &mut Formatter, blamed: &Blamed) -> fmt::Result {
    let text = format!("{blamed}. Cause: {}; {}.", blamed.cause, blamed.explanation);
    writeln!(f, "<p>{}</p>", Text(text))
}

/// The spans and then the kernels, counted from when the frame was complete.
fn bars(timeline: &FrameTimeline) -> Vec<(SpanKey, Interval)> {
    // Our own code is many small pieces, with no one place.
    let spans = timeline.spans.iter().filter(|span| {
        span.took > 0
            && (span.key.activity != Activity::OWN_CODE || span.took > timeline.latency / 4)
    });
    let kernels = timeline
        .kernels
        .iter()
        .enumerate()
        .map(|(stage, kernel)| (SpanKey::of_stage(Activity::KERNEL, stage), kernel.interval()));
    let from_start = |moment: Nanos| moment.saturating_sub(timeline.complete_at);
    let all = spans.map(|span| (span.key, Interval::of(span))).chain(kernels);
    all.map(|(key, time)| {
        (key, Interval { start: from_start(time.start), end: from_start(time.end) })
    })
    .collect()
}

fn draw(
    f: &mut Formatter,
    info: &RunInfo,
    finding: &Finding,
    frame: &FrameTimeline,
    usual: Option<&FrameTimeline>,
) -> fmt::Result {
    let rows = bars(frame);
    let usual_rows = usual.map(bars).unwrap_or_default();
    let scale = WIDTH / frame.latency.max(usual.map_or(1, |usual| usual.latency)) as f64;
    let bar = |f: &mut Formatter, class: &str, time: Interval, y: f64, height: u32| {
        let x = LEFT + time.start as f64 * scale;
        let width = (time.length() as f64 * scale).max(1.5);
        write!(
            f,
            r#"<rect class="{class}" x="{x:.1}" y="{y}" width="{width:.1}" height="{height}"/>"#
        )
    };
    let bottom = ROW * (rows.len() + 1) as f64;
    writeln!(
        f,
        r#"<svg viewBox="0 0 1000 {}" role="img" aria-label="The timeline of frame {}">"#,
        bottom + 4.0,
        frame.frame
    )?;
    writeln!(
        f,
        r#"<text class="end" x="910" y="14">took</text><text class="end" x="995" y="14">usual frame</text>"#
    )?;
    if info.deadline <= frame.latency {
        let x = LEFT + info.deadline as f64 * scale;
        writeln!(
            f,
            r#"<path class="deadline" d="M{x:.1} {ROW}V{bottom}"/><text class="bad middle" x="{x:.1}" y="14">deadline</text>"#
        )?;
    }
    for (row, &(key, time)) in (1..).zip(&rows) {
        let y = ROW * f64::from(row);
        let is_blamed = key == finding.blame.key();
        let class = match key.activity {
            _ if is_blamed => "bad",
            Activity::KERNEL => "gpu",
            _ => "host",
        };
        let text_y = y + 14.0;
        let ink = if is_blamed { "bad" } else { "" };
        write!(
            f,
            r#"<path class="grid" d="M0 {y}H1000"/><text class="{ink}" y="{text_y}">{}</text>"#,
            Text(info.span_name(key))
        )?;
        write!(
            f,
            r#"<text class="end {ink}" x="910" y="{text_y}">{}</text>"#,
            Micros::of(time.length())
        )?;
        bar(f, class, time, y + 3.0, 9)?;
        if let Some(&(_, usual)) = usual_rows.iter().find(|(other, _)| *other == key) {
            bar(f, "usual", usual, y + 13.0, 5)?;
            write!(
                f,
                r#"<text class="end" x="995" y="{text_y}">{}</text>"#,
                Micros::of(usual.length())
            )?;
        }
        writeln!(f)?;
    }
    writeln!(f, "</svg>")
}

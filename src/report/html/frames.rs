//! Draws each of the worst frames as a timeline, with a usual frame on the same scale.

use std::fmt::{self, Formatter};

use super::escape::Escaped;
use crate::base::local_time::LocalTime;
use crate::base::span::{Activity, SpanKey};
use crate::base::time::{Micros, Nanos};
use crate::diagnose::FrameTimeline;
use crate::report::model::history::SlowFrame;
use crate::report::model::{Against, Bar, Summary, WorstFrame, bars};
use crate::timing::{Interval, RunInfo};

/// The layout, in SVG units. Each row has a name, a bar, its time, and the usual frame's time.
const BARS_LEFT: f64 = 215.0;
const BARS_WIDTH: f64 = 610.0;
const TOOK_RIGHT: f64 = 910.0;
const USUAL_RIGHT: f64 = 995.0;
const ROW_HEIGHT: f64 = 20.0;
/// From the top of a row to the baseline of its text.
const TEXT_OFFSET: f64 = 14.0;

pub(super) fn write_worst(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let aggregates = &summary.aggregates;
    if aggregates.worst_frames.is_empty() {
        return Ok(());
    }
    writeln!(f, "<h2>The worst frames</h2>")?;
    for worst in summary.worst_frames.iter().filter(|worst| worst.against == Against::EndToEnd) {
        let time = Micros(worst.time_us());
        writeln!(f, "<h3>Frame {}: {time} end to end, late</h3>", worst.frame)?;
        write_blame(f, worst)?;
    }

    let usual = aggregates.usual_frame.as_ref();
    if let Some(usual) = usual {
        let caption = format!(
            "In grey below each bar is a usual frame: number {}, of {}.",
            usual.frame,
            Micros::of(usual.latency)
        );
        writeln!(f, r#"<p class="faint">{caption}</p>"#)?;
    }
    for ((finding, timeline), worst) in aggregates.worst_frames.iter().zip(&summary.worst_frames) {
        let time = LocalTime(summary.unix_ms(timeline.complete_at));
        write_heading(f, worst, &time.time_of_day())?;
        let blamed = finding.blame.key();
        Chart { info: &summary.info, frame: timeline, usual, blamed }.draw(f)?;
    }
    Ok(())
}

/// Writes the slowest frames of a folder's recordings.
pub(super) fn write_slowest(f: &mut Formatter, frames: &[SlowFrame]) -> fmt::Result {
    if frames.is_empty() {
        return Ok(());
    }
    writeln!(f, "<h2>The worst frames</h2>")?;
    writeln!(
        f,
        r#"<p class="faint">In grey below each bar is a usual frame of the same file.</p>"#
    )?;
    for SlowFrame { time, file, summary, info, timeline, usual, blamed } in frames {
        write_heading(f, summary, &format!("{time}, in {file}"))?;
        Chart { info, frame: timeline, usual: usual.as_ref(), blamed: *blamed }.draw(f)?;
    }
    Ok(())
}

fn write_heading(f: &mut Formatter, worst: &WorstFrame, when: &str) -> fmt::Result {
    let fate = if worst.on_time { "on time" } else { "late" };
    let latency = Micros(worst.time_us());
    writeln!(f, "<h3>Frame {}: {latency}, {fate}, at {}</h3>", worst.frame, Escaped(when))?;
    write_blame(f, worst)
}

fn write_blame(f: &mut Formatter, worst: &WorstFrame) -> fmt::Result {
    let blame = &worst.blame;
    let text = format!("{blame}. Cause: {}; {}.", blame.cause, blame.explanation);
    write!(f, "<p>{}", Escaped(text))?;
    for line in blame.culprit_lines() {
        write!(f, "<br>{}", Escaped(line))?;
    }
    writeln!(f, "</p>")
}

/// The timeline of one frame.
struct Chart<'a> {
    info: &'a RunInfo,
    frame: &'a FrameTimeline,
    usual: Option<&'a FrameTimeline>,
    /// The span that is drawn in red.
    blamed: SpanKey,
}

impl Chart<'_> {
    fn draw(&self, f: &mut Formatter) -> fmt::Result {
        let frame_bars = bars(self.frame);
        let usual_bars = self.usual.map(bars).unwrap_or_default();
        let bottom = ROW_HEIGHT * (frame_bars.len() + 1) as f64;
        let height = bottom + 4.0;
        let title = format!("The timeline of frame {}", self.frame.frame);
        writeln!(f, r#"<svg viewBox="0 0 1000 {height}" role="img" aria-label="{title}">"#)?;
        self.draw_headings(f, bottom)?;
        for (index, bar) in frame_bars.iter().enumerate() {
            let top = ROW_HEIGHT * (index + 1) as f64;
            let usual_bar = usual_bars.iter().find(|usual| usual.key == bar.key);
            self.draw_row(f, top, bar, usual_bar)?;
        }
        writeln!(f, "</svg>")
    }

    /// Draws the headings of the columns, and the deadline if the frame reached it.
    fn draw_headings(&self, f: &mut Formatter, bottom: f64) -> fmt::Result {
        let y = TEXT_OFFSET;
        write!(f, r#"<text class="end" x="{TOOK_RIGHT}" y="{y}">took</text>"#)?;
        writeln!(f, r#"<text class="end" x="{USUAL_RIGHT}" y="{y}">usual frame</text>"#)?;
        if self.info.deadline <= self.frame.latency {
            let x = BARS_LEFT + self.width_of(self.info.deadline);
            write!(f, r#"<path class="deadline" d="M{x:.1} {ROW_HEIGHT}V{bottom}"/>"#)?;
            writeln!(f, r#"<text class="bad middle" x="{x:.1}" y="{y}">deadline</text>"#)?;
        }
        Ok(())
    }

    fn draw_row(&self, f: &mut Formatter, top: f64, bar: &Bar, usual: Option<&Bar>) -> fmt::Result {
        let is_blamed = bar.key == self.blamed;
        let text_class = if is_blamed { "bad" } else { "" };
        let bar_class = match bar.key.activity {
            _ if is_blamed => "bad",
            Activity::KERNEL => "gpu",
            _ => "host",
        };
        let y = top + TEXT_OFFSET;
        let name = Escaped(self.info.span_name(bar.key));
        let took = Micros::of(bar.time.length());
        write!(f, r#"<path class="grid" d="M0 {top}H1000"/>"#)?;
        write!(f, r#"<text class="{text_class}" y="{y}">{name}</text>"#)?;
        write!(f, r#"<text class="end {text_class}" x="{TOOK_RIGHT}" y="{y}">{took}</text>"#)?;
        self.draw_bar(f, bar_class, bar.time, top + 3.0, 9)?;
        if let Some(usual) = usual {
            let took = Micros::of(usual.time.length());
            self.draw_bar(f, "usual", usual.time, top + 13.0, 5)?;
            write!(f, r#"<text class="end" x="{USUAL_RIGHT}" y="{y}">{took}</text>"#)?;
        }
        writeln!(f)
    }

    fn draw_bar(
        &self,
        f: &mut Formatter,
        class: &str,
        time: Interval,
        y: f64,
        height: u32,
    ) -> fmt::Result {
        let x = BARS_LEFT + self.width_of(time.start);
        let width = self.width_of(time.length()).max(1.5);
        write!(f, r#"<rect class="{class}" x="{x:.1}" y="{y}" "#)?;
        write!(f, r#"width="{width:.1}" height="{height}"/>"#)
    }

    /// Converts a time to SVG units. The slower of the two frames fills the width.
    fn width_of(&self, time: Nanos) -> f64 {
        let longest = self.frame.latency.max(self.usual.map_or(1, |usual| usual.latency));
        time as f64 * (BARS_WIDTH / longest as f64)
    }
}

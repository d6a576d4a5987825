//! The two charts of a whole run: latency over time, and the tail of its distribution.

use std::fmt::{self, Formatter};
use std::ops::Range;

use super::axis::{LEFT, LatencyAxis, RIGHT, TOP, tick_label};
use crate::base::time::{Micros, Nanos, micros};
use crate::report::model::Summary;
use crate::timing::Bucket;

const MAX_TIME_TICKS: f64 = 10.0;
const TAIL_SAMPLES: u32 = 120;

/// Returns the x coordinate at this share of the plot area's width.
pub(super) fn x_at(share: f64) -> f64 {
    LEFT + share * (RIGHT - LEFT)
}

pub(super) fn latency_over_time(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let timeline = &summary.aggregates.timeline;
    let length_us = micros(timeline.bucket_length()) * timeline.buckets.len().max(1) as f64;
    let draw_ticks = |f: &mut Formatter, axis: &LatencyAxis| draw_time_ticks(f, axis, length_us);
    draw_buckets(f, &timeline.buckets, summary.info.deadline, draw_ticks, &[])
}

/// Draws the latency in each stretch of time. The line covers the range from the lowest to the
/// highest, so that no spike is averaged away. `blanks` are the shares of the width that have no run.
pub(super) fn draw_buckets(
    f: &mut Formatter,
    buckets: &[Bucket],
    deadline: Nanos,
    draw_ticks: impl FnOnce(&mut Formatter, &LatencyAxis) -> fmt::Result,
    blanks: &[Range<f64>],
) -> fmt::Result {
    let axis = LatencyAxis::new(buckets, deadline, 270.0);
    let bucket_x = |index: usize| x_at((index as f64 + 0.5) / buckets.len() as f64);
    axis.begin_chart(f, "Latency over time")?;
    draw_ticks(f, &axis)?;
    for blank in blanks {
        let x = x_at(blank.start);
        let width = (x_at(blank.end) - x).max(1.0);
        write!(f, r#"<rect class="blank" x="{x:.1}" y="{TOP}" width="{width:.1}" "#)?;
        writeln!(f, r#"height="{}"><title>no run</title></rect>"#, axis.bottom() - TOP)?;
    }

    write!(f, r#"<path class="range" d=""#)?;
    let mut blanks_ahead = blanks.iter().peekable();
    let mut command = 'M';
    for (index, bucket) in buckets.iter().enumerate().filter(|(_, bucket)| bucket.frames > 0) {
        let x = bucket_x(index);
        while blanks_ahead.next_if(|blank| x_at(blank.start.midpoint(blank.end)) < x).is_some() {
            command = 'M';
        }
        let low = axis.y(micros(bucket.min));
        let high = axis.y(micros(bucket.max));
        write!(f, "{command}{x:.1} {low:.1}V{high:.1}V{low:.1}")?;
        command = 'L';
    }
    writeln!(f, r#""/>"#)?;

    for (index, bucket) in buckets.iter().enumerate().filter(|(_, bucket)| bucket.missed > 0) {
        let x = bucket_x(index);
        let mark_y = axis.bottom() + 4.0;
        write!(f, r#"<rect class="bad" x="{:.1}" y="{mark_y}" width="2" height="7">"#, x - 1.0)?;
        writeln!(f, "<title>{} missed</title></rect>", bucket.missed)?;
        if bucket.max > deadline {
            let y = axis.y(micros(bucket.max));
            let latency = Micros::of(bucket.max);
            write!(f, r#"<circle class="bad" cx="{x:.1}" cy="{y:.1}" r="3">"#)?;
            writeln!(f, "<title>frame {}: {latency}</title></circle>", bucket.slowest)?;
        }
    }
    writeln!(f, "</svg>")?;
    let caption = "The line reaches the slowest frame of every moment. Dots are late frames, and \
                   the marks below are all misses.";
    writeln!(f, r#"<p class="faint">{caption}</p>"#)
}

fn draw_time_ticks(f: &mut Formatter, axis: &LatencyAxis, length_us: f64) -> fmt::Result {
    let interval_us = tick_interval_us(length_us);
    for tick in 0..=(length_us / interval_us) as u32 {
        let at_us = f64::from(tick) * interval_us;
        let label = if tick == 0 { "0".into() } else { tick_label(at_us) };
        axis.draw_x_tick(f, x_at(at_us / length_us), &label)?;
    }
    Ok(())
}

/// Returns the shortest round interval that divides a run into at most [`MAX_TIME_TICKS`] parts.
fn tick_interval_us(length_us: f64) -> f64 {
    const MINUTE_US: f64 = 60e6;
    let mut shortest = length_us.max(1e3) * 10.0;
    for unit in [1e3, 1e6, MINUTE_US, 3600e6, 86_400e6] {
        for multiple in [1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0] {
            let interval = multiple * unit;
            // Intervals such as 100 s are left out in favour of whole minutes.
            let is_round = !(61e6..=500e6).contains(&interval) || interval % MINUTE_US == 0.0;
            if is_round && length_us / interval <= MAX_TIME_TICKS {
                shortest = shortest.min(interval);
            }
        }
    }
    shortest
}

/// Draws the latency by percentile, from the median to the slowest frame.
///
/// The x axis counts a percentile's nines, so p90, p99 and p99.9 are evenly spaced. One frame in
/// 10^nines is slower than that percentile.
pub(super) fn tail(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let axis = LatencyAxis::new(&summary.aggregates.timeline.buckets, summary.info.deadline, 200.0);
    let figures = summary.times.latency_us;
    let min_nines = 2_f64.log10();
    let max_nines = (figures.count as f64).log10().max(1.0) + 0.3;
    let x_of = |nines: f64| x_at((nines - min_nines) / (max_nines - min_nines));

    axis.begin_chart(f, "The tail of the latency")?;
    axis.draw_x_tick(f, LEFT, "p50")?;
    for nines in 1..=figures.count.ilog10() as usize {
        axis.draw_x_tick(f, x_of(nines as f64), &percentile_name(nines))?;
    }
    axis.draw_x_tick(f, RIGHT, "max")?;

    write!(f, r#"<polyline class="curve" points=""#)?;
    let latency = &summary.aggregates.statistics.latency;
    for sample in 0..=TAIL_SAMPLES {
        let offset = (max_nines - min_nines) * f64::from(sample) / f64::from(TAIL_SAMPLES);
        let one_in = 10_f64.powf(min_nines + offset).round();
        if let Some(us) = latency.exceeded_by_one_in(one_in as u64) {
            write!(f, "{:.1},{:.1} ", x_of(one_in.log10()), axis.y(us))?;
        }
    }
    if let Some(max) = figures.max {
        write!(f, "{RIGHT:.1},{:.1} ", axis.y(max))?;
    }
    writeln!(f, r#""/>"#)?;
    writeln!(f, "</svg>")
}

fn percentile_name(nines: usize) -> String {
    match nines {
        1 => "p90".into(),
        2 => "p99".into(),
        _ => format!("p99.{}", "9".repeat(nines - 2)),
    }
}

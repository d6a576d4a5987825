//! The logarithmic axis of latency that both charts have, with its grid and the deadline's line.
//!
//! Coordinates are in SVG units, and every chart is 1000 units wide.

use std::fmt::{self, Formatter};

use crate::base::time::{Micros, Nanos, micros};
use crate::timing::Bucket;

/// The edges of the plot area.
pub(super) const LEFT: f64 = 70.0;
pub(super) const RIGHT: f64 = 975.0;
pub(super) const TOP: f64 = 12.0;
/// The room under the plot area for the labels of the x axis.
const BOTTOM_MARGIN: f64 = 34.0;

/// A `log_` value is the base-10 logarithm of a time in microseconds.
pub(super) struct LatencyAxis {
    log_low: f64,
    log_high: f64,
    deadline: Nanos,
    /// Where the deadline is labelled. That is the deadline itself, unless it is off the chart.
    log_deadline_label: f64,
    height: f64,
}

impl LatencyAxis {
    /// Fits an axis to these latencies, for a chart of this height.
    pub(super) fn new(buckets: &[Bucket], deadline: Nanos, height: f64) -> Self {
        let filled = || buckets.iter().filter(|bucket| bucket.frames > 0);
        let max = filled().map(|bucket| bucket.max).max().unwrap_or(0);
        let min = filled().map(|bucket| bucket.min).fold(max, u64::min);
        let log_min = log_us(min);
        let log_max = log_us(max);

        // Making room for a deadline that is far from every frame would flatten the curve.
        let log_deadline_label = log_us(deadline).clamp(log_min - 1.0, log_max + 2.0);
        Self {
            log_low: log_min.min(log_deadline_label) - 0.1,
            log_high: log_max.max(log_deadline_label) + 0.15,
            deadline,
            log_deadline_label,
            height,
        }
    }

    /// Returns the y coordinate of the plot area's lower edge.
    pub(super) fn bottom(&self) -> f64 {
        self.height - BOTTOM_MARGIN
    }

    /// Returns the y coordinate of a latency.
    pub(super) fn y(&self, us: f64) -> f64 {
        let share = (us.max(0.1).log10() - self.log_low) / (self.log_high - self.log_low);
        self.bottom() - share * (self.bottom() - TOP)
    }

    /// Opens the `svg` element, and draws the horizontal grid and the deadline.
    pub(super) fn begin_chart(&self, f: &mut Formatter, title: &str) -> fmt::Result {
        let height = self.height;
        writeln!(f, r#"<svg viewBox="0 0 1000 {height}" role="img" aria-label="{title}">"#)?;
        self.draw_grid(f)?;
        self.draw_deadline(f)
    }

    /// Draws a vertical grid line, with its label under the plot area.
    pub(super) fn draw_x_tick(&self, f: &mut Formatter, x: f64, label: &str) -> fmt::Result {
        let bottom = self.bottom();
        write!(f, r#"<path class="grid" d="M{x:.1} {TOP}V{bottom}"/>"#)?;
        writeln!(f, r#"<text class="middle" x="{x:.1}" y="{}">{label}</text>"#, bottom + 28.0)
    }

    fn draw_grid(&self, f: &mut Formatter) -> fmt::Result {
        let decades = self.log_high - self.log_low;
        let steps: &[f64] = if decades > 2.5 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        for power in self.log_low.floor() as i32..=self.log_high as i32 {
            for step in steps {
                let us = step * 10_f64.powi(power);
                if !(self.log_low..self.log_high).contains(&us.log10()) {
                    continue;
                }
                let y = self.y(us);
                let label = tick_label(us);
                write!(f, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
                writeln!(f, r#"<text class="end" x="62" y="{:.1}">{label}</text>"#, y + 4.0)?;
            }
        }
        Ok(())
    }

    fn draw_deadline(&self, f: &mut Formatter) -> fmt::Result {
        let y = self.y(10_f64.powf(self.log_deadline_label));
        let mut label = format!("deadline {}", Micros::of(self.deadline));
        let is_on_chart = self.log_deadline_label == log_us(self.deadline);
        if is_on_chart {
            writeln!(f, r#"<path class="deadline" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
        } else {
            label += ", off this chart";
        }
        writeln!(f, r#"<text class="bad" x="{}" y="{:.1}">{label}</text>"#, LEFT + 4.0, y - 5.0)
    }
}

fn log_us(time: Nanos) -> f64 {
    micros(time.max(100)).log10()
}

/// Returns a round time in the largest unit that divides it, as in "2 min".
pub(super) fn tick_label(us: f64) -> String {
    let units = [(86_400e6, "d"), (3600e6, "h"), (60e6, "min"), (1e6, "s"), (1e3, "ms")];
    let divides = |&(size, _): &(f64, &str)| us >= size && us % size == 0.0;
    let (size, unit) = units.into_iter().find(divides).unwrap_or((1.0, "µs"));
    format!("{} {unit}", (us / size * 1e3).round() / 1e3)
}

//! The two charts of a whole run. They share a logarithmic axis of latency.

use std::fmt::{self, Formatter};

use crate::base::time::{Micros, micros};
use crate::report::summary::Summary;

const LEFT: f64 = 70.0;
const RIGHT: f64 = 975.0;
const TOP: f64 = 12.0;

struct Axis {
    /// Logarithms of microseconds.
    low: f64,
    high: f64,
    bottom: f64,
}

impl Axis {
    /// Opens the chart, and draws its grid and the deadline.
    fn begin(
        f: &mut Formatter,
        summary: &Summary,
        title: &str,
        height: f64,
    ) -> Result<Self, fmt::Error> {
        let buckets = summary.aggregates.timeline.buckets.iter().filter(|bucket| bucket.frames > 0);
        let (least, most) = buckets.fold((u64::MAX, 0), |(least, most), bucket| {
            (least.min(bucket.min), most.max(bucket.max))
        });
        let [least, most, deadline] = [least.min(most), most, summary.info.deadline]
            .map(|time| micros(time.max(100)).log10());
        // A deadline that is far from every frame would flatten them all.
        let near = deadline.clamp(least - 1.0, most + 2.0);
        let axis =
            Self { low: least.min(near) - 0.1, high: most.max(near) + 0.15, bottom: height - 34.0 };

        writeln!(f, r#"<svg viewBox="0 0 1000 {height}" role="img" aria-label="{title}">"#)?;
        let steps: &[f64] = if axis.high - axis.low > 2.5 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let ticks = (axis.low.floor() as i32..=axis.high as i32)
            .flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power)));
        for us in ticks.filter(|us| (axis.low..axis.high).contains(&us.log10())) {
            let y = axis.y(us);
            writeln!(
                f,
                r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/><text class="end" x="62" y="{:.1}">{}</text>"#,
                y + 4.0,
                round_time(us)
            )?;
        }
        let y = axis.y(10_f64.powf(near));
        let label = Micros::of(summary.info.deadline);
        if near == deadline {
            writeln!(f, r#"<path class="deadline" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
        }
        let beyond = if near == deadline { "" } else { ", off this chart" };
        writeln!(
            f,
            r#"<text class="bad" x="{}" y="{:.1}">deadline {label}{beyond}</text>"#,
            LEFT + 4.0,
            y - 5.0
        )?;
        Ok(axis)
    }

    fn y(&self, us: f64) -> f64 {
        self.bottom
            - (us.max(0.1).log10() - self.low) / (self.high - self.low) * (self.bottom - TOP)
    }

    fn tick(&self, f: &mut Formatter, x: f64, label: &str) -> fmt::Result {
        writeln!(
            f,
            r#"<path class="grid" d="M{x:.1} {TOP}V{}"/><text class="middle" x="{x:.1}" y="{}">{label}</text>"#,
            self.bottom,
            self.bottom + 28.0
        )
    }
}

/// With no needless digits.
fn round_time(us: f64) -> String {
    let units = [(86_400e6, "d"), (3600e6, "h"), (60e6, "min"), (1e6, "s"), (1e3, "ms")];
    let (size, unit) =
        units.into_iter().find(|&(size, _)| us >= size && us % size == 0.0).unwrap_or((1.0, "µs"));
    format!("{} {unit}", (us / size * 1e3).round() / 1e3)
}

/// The line runs from the least to the greatest latency of each stretch of time, so no spike is lost.
pub(super) fn latency_over_time(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let axis = Axis::begin(f, summary, "Latency over time", 270.0)?;
    let timeline = &summary.aggregates.timeline;
    let length = micros(timeline.bucket_length()) * timeline.buckets.len().max(1) as f64;
    let x = |share: f64| LEFT + share * (RIGHT - LEFT);
    let steps = [1e3, 1e6, 60e6, 3600e6, 86_400e6].into_iter().flat_map(|unit| {
        [1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0].map(|step| step * unit)
    });
    let is_round = |&step: &f64| !(61e6..=500e6).contains(&step) || step % 60e6 == 0.0;
    let step = steps
        .filter(is_round)
        .filter(|step| length / step <= 10.0)
        .fold(length.max(1e3) * 10.0, f64::min);
    (0..=(length / step) as u32).map(f64::from).try_for_each(|turn| {
        axis.tick(f, x(turn * step / length), &round_time(turn * step).replace("0 µs", "0"))
    })?;

    let placed = || {
        timeline.buckets.iter().enumerate().map(|(index, bucket)| {
            (x((index as f64 + 0.5) / timeline.buckets.len() as f64), bucket)
        })
    };
    write!(f, r#"<polyline class="range" points=""#)?;
    for (x, bucket) in placed().filter(|(_, bucket)| bucket.frames > 0) {
        let [low, high] = [bucket.min, bucket.max].map(|time| axis.y(micros(time)));
        write!(f, "{x:.1},{low:.1} {x:.1},{high:.1} {x:.1},{low:.1} ")?;
    }
    writeln!(f, r#""/>"#)?;
    for (x, bucket) in placed().filter(|(_, bucket)| bucket.missed > 0) {
        writeln!(
            f,
            r#"<rect class="bad" x="{:.1}" y="{}" width="2" height="7"><title>{} missed</title></rect>"#,
            x - 1.0,
            axis.bottom + 4.0,
            bucket.missed
        )?;
        if bucket.max > summary.info.deadline {
            let y = axis.y(micros(bucket.max));
            let title = format!("frame {}: {}", bucket.slowest, Micros::of(bucket.max));
            writeln!(
                f,
                r#"<circle class="bad" cx="{x:.1}" cy="{y:.1}" r="3"><title>{title}</title></circle>"#
            )?;
        }
    }
    writeln!(
        f,
        "</svg>\n<p class=\"faint\">The line reaches the slowest frame of every moment. Dots are late frames, and the marks below are all misses.</p>"
    )
}

/// Each nine of a percentile gets the same room, out to the slowest frame.
pub(super) fn tail(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let axis = Axis::begin(f, summary, "The tail of the latency", 200.0)?;
    let figures = summary.times.latency_us;
    let first = 2_f64.log10();
    let last = (figures.count as f64).log10().max(1.0) + 0.3;
    let x = |nines: f64| LEFT + (nines - first) / (last - first) * (RIGHT - LEFT);
    axis.tick(f, LEFT, "p50")?;
    for nines in 1..=figures.count.ilog10() as usize {
        let label = if nines == 1 {
            "p90".into()
        } else {
            format!("p99{:.<1$}{2:9<3$}", "", usize::from(nines > 2), "", nines - 2)
        };
        axis.tick(f, x(nines as f64), &label)?;
    }
    axis.tick(f, RIGHT, "max")?;

    let samples =
        (0..=120).map(|step| 10_f64.powf(first + (last - first) * f64::from(step) / 120.0).round());
    let points = samples.filter_map(|one_in| {
        Some((
            x(one_in.log10()),
            summary.aggregates.statistics.latency.exceeded_by_one_in(one_in as u64)?,
        ))
    });
    write!(f, r#"<polyline class="curve" points=""#)?;
    points
        .chain(figures.max.map(|max| (RIGHT, max)))
        .try_for_each(|(x, us)| write!(f, "{x:.1},{:.1} ", axis.y(us)))?;
    writeln!(f, "\"/>\n</svg>")
}

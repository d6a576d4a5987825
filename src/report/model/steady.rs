//! Decides whether even the usual frame is late, and whether the pipeline or the source is at fault.

use crate::base::span::Activity;
use crate::base::time::{Micros, micros};
use crate::timing::{Names, Role, RunInfo, Statistics};

/// A stage or a decoding step, with its median time.
struct Step {
    name: String,
    median_us: f64,
}

/// Returns a sentence for the verdict if the usual frame is late because of the source. That holds
/// if the source's delay covers the time beyond the deadline, or is most of the latency.
pub(super) fn late_source(info: &RunInfo, statistics: &Statistics) -> Option<String> {
    let latency = statistics.latency.figures().p50?;
    let deadline = micros(info.deadline);
    let source_delay = median_us(Activity::SOURCE, statistics);
    let is_at_fault = latency > deadline && source_delay > (latency - deadline).min(latency / 2.0);
    if !is_at_fault {
        return None;
    }
    Some(format!(
        "The source is steadily late: {} delivers the usual frame {} after it is due.",
        info.source.name,
        Micros(source_delay)
    ))
}

/// Returns why the pipeline would be too slow even for frames that came evenly and on time.
pub(super) fn slow_pipeline(info: &RunInfo, statistics: &Statistics) -> Option<String> {
    if info.is_own_loop() {
        return slow_loop(info, statistics);
    }
    let processing = statistics.processing.figures().p50?;
    let own_latency = own_latency_us(info, statistics)?;
    let problem = match info.period() {
        Some(period) if processing > micros(period) => format!(
            "the usual frame takes {}, but one comes every {}",
            Micros(processing),
            Micros::of(period)
        ),
        _ if own_latency > micros(info.deadline) => {
            format!("the usual frame takes {}, which is past the deadline", Micros(own_latency))
        }
        _ => return None,
    };

    let longest = longest_step(info, statistics)?;
    let waking = median_us(Activity::WAKING, statistics);
    if waking > processing.max(longest.median_us) {
        return Some(format!(
            "{problem}. Most of that is waking up, with {}: give it more time",
            Micros(waking)
        ));
    }
    Some(format!(
        "{problem}. Its longest stage is {}, with {}: give it less work or more time",
        longest.name,
        Micros(longest.median_us)
    ))
}

/// Returns why even the usual frame of a monitored loop is late.
fn slow_loop(info: &RunInfo, statistics: &Statistics) -> Option<String> {
    let latency = statistics.latency.figures().p50.filter(|&us| us > micros(info.deadline))?;
    // A span that few frames have is no part of the usual one.
    let frames = statistics.latency.count();
    let common = statistics.spans.iter().filter(|(_, times)| times.count() > frames / 2);
    let medians = common.filter_map(|(key, times)| Some((key, times.figures().p50?)));
    let (&longest, median_us) = medians.max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(format!(
        "the usual frame takes {}, which is past the deadline. Its longest span is {}, with {}: \
         give it less work or more time",
        Micros(latency),
        info.span_name(longest),
        Micros(median_us)
    ))
}

/// Returns the median latency without the delay that the source causes.
fn own_latency_us(info: &RunInfo, statistics: &Statistics) -> Option<f64> {
    let latency = statistics.latency.figures().p50?;
    // Waiting for the previous frame is the source's doing too. A frame that takes less than a
    // period delays the next one only if the two come in a burst.
    let source_share =
        median_us(Activity::SOURCE, statistics) + median_us(Activity::PREVIOUS_FRAME, statistics);
    if source_share <= latency / 10.0 {
        return Some(latency);
    }
    // The pipeline's parts are summed, because the difference of two large medians means nothing.
    let processing = statistics.processing.figures().p50?;
    let decoding: f64 = decoding_steps(info, statistics).iter().map(|step| step.median_us).sum();
    Some(processing + median_us(Activity::WAKING, statistics) + decoding)
}

/// Returns the median time of a span, or zero if there is none.
fn median_us(activity: Activity, statistics: &Statistics) -> f64 {
    let span = statistics.spans.iter().find(|(key, _)| *key == activity.into());
    span.and_then(|(_, times)| times.figures().p50).unwrap_or(0.0)
}

fn longest_step(info: &RunInfo, statistics: &Statistics) -> Option<Step> {
    let mut steps = Vec::new();
    for (name, times) in info.stages.iter().zip(&statistics.kernels) {
        if let Some(median_us) = times.figures().p50 {
            steps.push(Step { name: name.clone(), median_us });
        }
    }
    steps.extend(decoding_steps(info, statistics));
    steps.into_iter().max_by(|a, b| a.median_us.total_cmp(&b.median_us))
}

fn decoding_steps(info: &RunInfo, statistics: &Statistics) -> Vec<Step> {
    let names = Names::new(info);
    let mut steps = Vec::new();
    for (key, times) in &statistics.spans {
        if names.role(key.activity) == Role::Decoding
            && let Some(median_us) = times.figures().p50
        {
            steps.push(Step { name: info.span_name(*key), median_us });
        }
    }
    steps
}

//! Whether the usual frame is late, and whether that is the pipeline's doing or the source's.

use crate::base::span::Activity;
use crate::base::time::{Micros, micros};
use crate::timing::{Names, Role, RunInfo, Statistics};

fn usual_time_in(activity: Activity, statistics: &Statistics) -> f64 {
    let times = statistics.spans.iter().find(|(key, _)| *key == activity.into());
    times.and_then(|(_, times)| times.figures().p50).unwrap_or(0.0)
}

/// A sentence, if the source alone has the usual frame miss its deadline or takes most of its time.
pub(super) fn late_source(info: &RunInfo, statistics: &Statistics) -> Option<String> {
    let latency = statistics.latency.figures().p50?;
    let deadline = micros(info.deadline);
    let late_by = usual_time_in(Activity::SOURCE, statistics);
    let is_to_blame = latency > deadline && late_by > (latency - deadline).min(latency / 2.0);
    is_to_blame.then(|| {
        format!(
            "The source is steadily late: {} delivers the usual frame {} after it is due.",
            info.source.name,
            Micros(late_by)
        )
    })
}

/// Why the pipeline would be too slow even for frames that came evenly and on time.
pub(super) fn slow_pipeline(info: &RunInfo, statistics: &Statistics) -> Option<String> {
    let latency = statistics.latency.figures().p50?;
    let processing = statistics.processing.figures().p50?;
    // A frame that takes less than a period holds the next one up only if they come in a burst.
    let sources_share = usual_time_in(Activity::SOURCE, statistics)
        + usual_time_in(Activity::PREVIOUS_FRAME, statistics);
    let waking = usual_time_in(Activity::WAKING, statistics);
    let own_latency = if sources_share > latency / 10.0 {
        // Medians do not add up, so the difference of two large ones would say nothing.
        processing + waking + usual_decoding(info, statistics).map(|(_, took)| took).sum::<f64>()
    } else {
        latency
    };
    let fault = match info.period().filter(|&period| processing > micros(period)) {
        Some(period) => format!(
            "the usual frame takes {}, but one comes every {}",
            Micros(processing),
            Micros::of(period)
        ),
        None if own_latency > micros(info.deadline) => {
            format!("the usual frame takes {}, which is past the deadline", Micros(own_latency))
        }
        None => return None,
    };
    let (stage, took) =
        usual_steps(info, statistics).into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    if waking > processing.max(took) {
        return Some(format!(
            "{fault}. Most of that is waking up, with {}: give it more time",
            Micros(waking)
        ));
    }
    Some(format!(
        "{fault}. Its longest stage is {stage}, with {}: give it less work or more time",
        Micros(took)
    ))
}

fn usual_steps(info: &RunInfo, statistics: &Statistics) -> Vec<(String, f64)> {
    let stages = info.stages.iter().zip(&statistics.kernels);
    let stages = stages.filter_map(|(name, times)| Some((name.clone(), times.figures().p50?)));
    stages.chain(usual_decoding(info, statistics)).collect()
}

fn usual_decoding(info: &RunInfo, statistics: &Statistics) -> impl Iterator<Item = (String, f64)> {
    let names = Names::new(info);
    let decoding =
        statistics.spans.iter().filter(move |(key, _)| names.role(key.activity) == Role::Decoding);
    decoding.filter_map(|(key, times)| Some((info.span_name(*key), times.figures().p50?)))
}

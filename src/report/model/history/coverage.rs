//! The verdict's sentences on what the recordings cover: the runs, and the time without any.

use std::collections::HashSet;

use super::catalogue::Ending;
use super::runs::{Downtime, RunSummary};
use crate::base::plural::{count_of, was_or_were};
use crate::base::time::Elapsed;
use crate::recording::Period;

/// Says how many runs there were, and how they ended.
pub(super) fn describe_runs(runs: &[RunSummary], period: Period) -> String {
    let count = runs.iter().map(|run| run.number).collect::<HashSet<_>>().len() as u64;
    let mut parts = vec![format!("There {} {}", was_or_were(count), count_of(count, "run"))];
    // Each has its words for one run, and for several.
    let endings = [
        (Ending::Crashed, "crashed", "crashed"),
        (Ending::Failed, "failed", "failed"),
        (Ending::CutOff, "ended abruptly", "ended abruptly"),
        (Ending::Running, "is still going", "are still going"),
    ];
    for (ending, of_one, of_several) in endings {
        let is_counted = |run: &&RunSummary| run.ending == ending && run.ended <= period.until;
        match runs.iter().filter(is_counted).count() {
            0 => {}
            _ if count == 1 => parts.push(format!("it {of_one}")),
            1 => parts.push(format!("1 {of_one}")),
            ended => parts.push(format!("{ended} {of_several}")),
        }
    }
    parts.join("; ") + "."
}

/// Says which parts of the period have no recording. `recorded` is the extent of the whole folder.
pub(super) fn describe_absences(
    runs: &[RunSummary],
    downtimes: &[Downtime],
    period: Period,
    recorded: Period,
) -> Vec<String> {
    let mut sentences = Vec::new();
    if period.since != Period::ALWAYS.since && period.since < recorded.since {
        sentences.push(format!("Nothing is recorded before {}.", recorded.since));
    }
    let (within_runs, between_runs): (Vec<_>, Vec<_>) =
        downtimes.iter().partition(|downtime| downtime.after_run == downtime.before_run);
    if !between_runs.is_empty() {
        let length = length_within(&between_runs, period);
        sentences.push(format!("For {length} between runs, nothing is recorded."));
    }
    if !within_runs.is_empty() {
        let length = length_within(&within_runs, period);
        let absent = within_runs.iter().map(|downtime| downtime.absent);
        let total = absent.clone().map(|frames| frames.total).fold(0, u64::saturating_add);
        let missed = absent.map(|frames| frames.missed).fold(0, u64::saturating_add);
        sentences.push(format!(
            "For {length} of a run, files are missing or cut off. They held {} with {missed} \
             missed, which are not counted.",
            count_of(total, "frame")
        ));
    }
    let is_asked_beyond = period != Period::ALWAYS && period.until > recorded.until;
    if is_asked_beyond && runs.iter().all(|run| run.ending != Ending::Running) {
        sentences.push(format!("Nothing is recorded after {}.", recorded.until));
    }
    sentences
}

fn length_within(downtimes: &[&Downtime], period: Period) -> Elapsed {
    let within = |downtime: &&Downtime| {
        downtime.until.min(period.until).0.saturating_sub(downtime.since.max(period.since).0)
    };
    Elapsed(downtimes.iter().map(within).fold(0, i64::saturating_add) as f64 * 1e3)
}

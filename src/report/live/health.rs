//! One source's present state in a few figures, for the ROS node's diagnostics. This is no interface:
//! it changes with the Python package.

use serde::Serialize;

use super::recent::{Recent, RecentIncident};
use super::state::{LiveIncident, SourceStatus, StatusKind};
use super::window::Times;
use crate::base::time::micros;
use crate::base::wall_clock::WallClock;
use crate::diagnose::{Analysis, Evidence};
use crate::report::model::UnmatchedSummary;
use crate::timing::{Fates, FatesInJson, Mismatch};

/// What the recorder knows of a source beside its analysis.
pub(crate) struct Present {
    pub(crate) status: SourceStatus,
    pub(crate) frames: Fates,
    pub(crate) untaken: u64,
    /// The last frame that a fault left without a partner.
    pub(crate) unmatched: Option<(u64, Mismatch)>,
}

#[derive(Serialize)]
pub(crate) struct Health {
    name: String,
    status: SourceStatus,
    /// `None` unless the source has a steady rate that is known.
    expected_fps: Option<f64>,
    fps: Option<f64>,
    deadline_us: f64,
    latency_us: Option<Times>,
    /// False for a monitored loop, whose latency covers all its work.
    has_loans: bool,
    end_to_end_deadline_us: f64,
    end_to_end_us: Option<Times>,
    #[serde(with = "FatesInJson")]
    frames: Fates,
    /// As the report would count them now.
    missed: u64,
    late_end_to_end: u64,
    not_taken: u64,
    sets: Option<SetHealth>,
    /// The latest incident that cost a frame.
    incident: Option<LiveIncident>,
}

#[derive(Serialize)]
struct SetHealth {
    complete: u64,
    skew_p50_us: Option<f64>,
    /// The frames that a fault left without a partner.
    unmatched: u64,
    latest: Option<UnmatchedSummary>,
}

impl Health {
    pub(crate) fn new(
        analysis: &Analysis,
        recent: &Recent,
        present: Present,
        clock: &WallClock,
    ) -> Self {
        let Present { status, frames, untaken, unmatched } = present;
        let info = &analysis.info;
        let loans = &analysis.aggregates.loans;
        let sets = &analysis.aggregates.sets;
        let late_results = frames.late.saturating_sub(sets.dropped_late);
        let missed = frames.missed()
            + loans.further_misses_with(untaken, late_results)
            + sets.further_misses;
        let has_frames = !matches!(status.kind, StatusKind::Trouble | StatusKind::Quiet);
        let faults = sets.unmatched.iter().filter(|row| row.mismatch.reason.is_fault());
        Self {
            name: info.source.name.clone(),
            status,
            expected_fps: info.known_period().map(|_| info.source.fps),
            fps: if has_frames { recent.latencies.rate() } else { Some(0.0) },
            deadline_us: micros(info.deadline),
            latency_us: recent.latencies.times().filter(|_| has_frames),
            has_loans: !info.is_own_loop(),
            end_to_end_deadline_us: micros(info.loan_deadline()),
            end_to_end_us: recent.end_to_end_times.times().filter(|_| has_frames),
            frames,
            missed: missed.min(frames.total),
            late_end_to_end: loans.late,
            not_taken: untaken,
            sets: info.sets.as_ref().map(|_| SetHealth {
                complete: sets.skew.count(),
                skew_p50_us: sets.skew.figures().p50,
                unmatched: faults.map(|row| row.frames).sum(),
                latest: unmatched.and_then(|(frame, why)| UnmatchedSummary::new(info, why, frame)),
            }),
            incident: latest_miss(recent, frames).map(|it| LiveIncident::new(it, analysis, clock)),
        }
    }
}

fn latest_miss(recent: &Recent, frames: Fates) -> Option<&RecentIncident> {
    // A loan that is late because its results were has the cause of their incident.
    let repeats_another = |recent: &RecentIncident| {
        let evidence = &recent.incident.main.blame.evidence;
        matches!(evidence, Some(Evidence::SlowResults { .. })) && frames.missed() > 0
    };
    let misses = recent.incidents.iter().filter(|recent| recent.incident.frames_missed > 0);
    misses
        .filter(|recent| !repeats_another(recent))
        .max_by_key(|recent| recent.incident.main.blame.span.start)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::invented::{self, Run};

    /// Returns the misses after 50 timely loans, and then 10 frames that a hung consumer never took.
    fn missed_during_a_hang(late_results: u64) -> u64 {
        let mut run = Run::new(invented::info(), None);
        for _ in 0..50 {
            run.loan(&[("inference", 10)]);
        }
        let on_time = 60 - late_results;
        let present = Present {
            status: SourceStatus { kind: StatusKind::Untaken, text: String::new() },
            frames: Fates { total: 60, on_time, late: late_results, ..Fates::default() },
            untaken: 10,
            unmatched: None,
        };
        let analysis = &run.analyzer.analyses.each[0];
        Health::new(analysis, &Recent::default(), present, &WallClock::default()).missed
    }

    #[test]
    fn a_result_that_is_both_late_and_untaken_is_one_miss() {
        assert_eq!([0, 4, 10].map(missed_during_a_hang), [10, 10, 10]);
    }
}

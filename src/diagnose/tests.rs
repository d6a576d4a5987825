//! The rules, on invented records.

use super::*;
use crate::ledger::Gap;
use crate::span::{Activity, Spans};
use crate::time::MILLISECOND;

const DEADLINE: Nanos = 8 * MILLISECOND;
const LAUNCH: Activity = Activity(20);

/// In microseconds: the previous frame's overrun, a launch, and the wait for results.
type Times = [u64; 3];
const USUAL: Times = [0, 6, 2000];

fn analysis_of(frames: impl IntoIterator<Item = (u64, Times)>) -> Analysis {
    let info = RunInfo {
        deadline: DEADLINE,
        stages: vec!["unpack".into()],
        backend: "cpu".into(),
        ..RunInfo::default()
    };
    let (mut analysis, mut next) = (Analysis::new(&info), 0);
    for (number, times) in frames {
        let (mut spans, mut done_at) = (Spans::default(), 0);
        for (activity, took) in
            [Activity::PREVIOUS_FRAME, LAUNCH, Activity::WAITING].into_iter().zip(times)
        {
            spans.add(activity.into(), done_at, done_at + took * MICROSECOND);
            done_at += took * MICROSECOND;
        }
        let outcome = if done_at > DEADLINE { Outcome::Late } else { Outcome::OnTime };
        let gap =
            Gap { skipped: number - std::mem::replace(&mut next, number + 1), ..Gap::default() };
        analysis.observe(&Record { number, outcome, gap, done_at, spans, ..Record::default() });
    }
    analysis
}

fn after_usual_frames(frames: &[(u64, Times)]) -> Vec<Incident> {
    analysis_of((0..100).map(|number| (number, USUAL)).chain(frames.iter().copied()))
        .incidents
        .kept()
}

#[test]
fn the_blame_goes_to_the_largest_excess_and_not_the_longest_span() {
    let [incident] = after_usual_frames(&[(100, [0, 2600, 3000])])[..] else { panic!() };
    let Blame { span, took, usual, .. } = incident.culprit.blame;
    assert_eq!((span.activity, took, usual), (LAUNCH, 2600 * MICROSECOND, Some(6 * MICROSECOND)));
    assert_eq!(
        (incident.frames_missed, incident.culprit.trouble),
        (0, Some(Trouble::Spike { usual: 2006 * MICROSECOND }))
    );
}

#[test]
fn less_than_twice_the_usual_is_no_spike() {
    assert_eq!(after_usual_frames(&[(100, [0, 6, 4000])]), []);
}

#[test]
fn a_stall_and_the_frames_that_it_cost_are_one_incident() {
    let frames =
        [(100, [0, 90_000, 2000]), (105, [95_000, 6, 2000]), (106, USUAL), (107, [0, 6, 9000])];
    let [stall, other] = after_usual_frames(&frames)[..] else { panic!() };
    assert_eq!((stall.first_frame, stall.last_frame, stall.frames_missed), (100, 105, 6));
    assert_eq!((stall.culprit.blamed_frame(), stall.culprit.blame.span.activity), (100, LAUNCH));
    assert_eq!((other.first_frame, other.culprit.blame.span.activity), (107, Activity::WAITING));
}

#[test]
fn a_pipeline_that_is_always_late_is_blamed_on_its_longest_span() {
    let analysis = analysis_of((0..200).map(|number| (number, [0, 6 + number % 50, 9000])));
    assert!(
        analysis.worst_frames.iter().all(|frame| frame.blame.span.activity == Activity::WAITING)
    );
    assert_eq!(
        analysis.incidents.kept().iter().map(|incident| incident.frames_missed).collect::<Vec<_>>(),
        [200]
    );
}

#[test]
fn the_worst_incidents_are_kept_and_the_rest_are_counted() {
    let times = |number: u64| if number % 4 == 3 { [0, 50_000 - number, 2000] } else { USUAL };
    let analysis = analysis_of((0..6000).map(|number| (number, times(number))));
    let kept = analysis.incidents.kept();
    assert_eq!(kept.len() as u64 + analysis.incidents.omitted(), 1500);
    assert!(kept.len() <= 1001 && kept[999].first_frame == 3999);
    assert_eq!(
        analysis.worst_frames.iter().map(|worst| worst.frame).collect::<Vec<_>>(),
        [3, 7, 11, 15, 19]
    );
}

//! The rules, on invented records. `selftest::drills` holds them to recorded ones.

use super::*;
use crate::base::span::Activity;
use crate::base::time::MILLISECOND;
use crate::testing::invented::{self, Frame, Run};
use crate::timing::Kernel;

const MS: u64 = 1000;

/// The one incident of a run in which `change` alters frame 200.
fn verdict(change: impl Fn(&mut Frame)) -> (String, Cause) {
    verdict_in(None, change)
}

fn verdict_in(conditions: Option<Conditions>, change: impl Fn(&mut Frame)) -> (String, Cause) {
    let mut run = Run::new(invented::info(), None);
    run.analyzer.note(Circumstance::Conditions(COOL));
    run.usual_frames(200);
    conditions.into_iter().for_each(|it| run.analyzer.note(Circumstance::Conditions(it)));
    run.frame(change);
    run.usual_frames(3);
    let report = run.close();
    let (info, aggregates) = report.details();
    let [incident] = aggregates.incidents.worst_first() else { panic!("{report}") };
    (info.span_name(incident.culprit.blame.key()), incident.culprit.blame.cause())
}

#[track_caller]
fn assert_verdict(span: &str, cause: Cause, change: impl Fn(&mut Frame)) {
    assert_eq!(verdict(change), (span.into(), cause));
}

const COOL: Conditions = Conditions {
    gpu_hz: Some(1_000_000_000),
    cpu_limit_khz: Some(2_000_000),
    millidegrees: Some(50_000),
    over_current_events: Some(0),
    was_rail_gated: false,
};

#[test]
fn the_same_slow_launch_gets_the_cause_that_its_counters_show() {
    let slow_launch = |cause, counters: fn(&mut Frame)| {
        assert_verdict("cuGraphLaunch", cause, |frame| {
            frame.launch += 11 * MS;
            counters(frame);
        });
    };
    slow_launch(Cause::Preempted, |frame| (frame.away, frame.run_queue) = (11 * MS, 11 * MS));
    slow_launch(Cause::Preempted, |frame| frame.away = 11 * MS);
    slow_launch(Cause::PageFault, |frame| {
        (frame.away, frame.sleeps, frame.faults) = (11 * MS, 1, (0, 1))
    });
    slow_launch(Cause::PageFault, |frame| frame.faults = (3000, 0));
    slow_launch(Cause::DriverBlocked, |frame| (frame.away, frame.sleeps) = (11 * MS, 1));
    // Counters that account for little of the time are no evidence.
    slow_launch(Cause::DriverBlocked, |frame| (frame.run_queue, frame.faults) = (MS, (5, 0)));
}

#[test]
fn a_wait_is_explained_by_the_kernels_or_else_by_the_thread() {
    const WAIT: &str = "waiting for results";
    assert_verdict("kernel(corners)", Cause::SlowKernel, |frame| frame.ran[2] += 4 * MS);
    assert_verdict("kernel(unpack)", Cause::SlowKernel, |frame| frame.ran[0] += 4 * MS);
    assert_verdict(WAIT, Cause::GpuBusy, |frame| frame.queued[0] += 4 * MS);
    assert_verdict(WAIT, Cause::GpuBusy, |frame| frame.queued[3] += 4 * MS);
    assert_verdict(WAIT, Cause::GpuBusy, |frame| {
        frame.ran[1..].iter_mut().for_each(|ran| *ran += 4 * MS)
    });
    assert_verdict(WAIT, Cause::Preempted, |frame| (frame.unseen, frame.away) = (4 * MS, 4 * MS));
    assert_verdict(WAIT, Cause::Unknown, |frame| frame.unseen = 4 * MS);
    // Preempted for a while, but the kernel would have been as late anyway.
    assert_verdict("kernel(tensor)", Cause::SlowKernel, |frame| {
        (frame.ran[1], frame.away, frame.run_queue) = (9 * MS, 6 * MS, 6 * MS)
    });
}

#[test]
fn a_frame_that_a_starved_driver_hands_over_late_is_not_the_cameras_fault() {
    for (driver_run_queue, cause, remedy) in [
        (0, "camera", "cable"),
        (MS, "camera", "cable"),
        (9 * MS, "preempted", "raises the driver's threads"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut info = invented::info();
        info.source.driver = Some("tegra-video".into());
        let mut run = Run::new(info, invented::writer(file.path(), None));
        run.usual_frames(200);
        run.frame(|frame| {
            frame.waking += 10 * MS;
            frame.driver_run_queue = driver_run_queue;
        });
        let live = run.close();
        for report in [&live, crate::Recording::open(file.path()).unwrap().report()] {
            let text = report.to_string();
            assert!(
                text.contains(&format!("Main cause: {cause}")) && text.contains(remedy),
                "{text}"
            );
        }
    }
}

#[test]
fn a_kernel_that_waits_for_room_is_not_slow() {
    let kernel = Kernel { start: 10, last_block: 4000, end: 4030 };
    assert_eq!((kernel.ran(), kernel.interval().length()), (30, 4020));
    assert_verdict("waiting for results", Cause::GpuBusy, |frame| frame.short_of_room = 4 * MS);
}

#[test]
fn throttling_is_blamed_only_if_it_accounts_for_the_time() {
    let slower = |frame: &mut Frame| frame.ran.iter_mut().for_each(|ran| *ran *= 10);
    let cause = |conditions, change: fn(&mut Frame)| verdict_in(Some(conditions), change).1;
    assert_eq!(cause(Conditions { gpu_hz: Some(100_000_000), ..COOL }, slower), Cause::Throttled);
    assert_eq!(
        cause(Conditions { over_current_events: Some(2), ..COOL }, slower),
        Cause::Throttled
    );
    assert_eq!(
        cause(Conditions { was_rail_gated: true, ..COOL }, |frame| frame.queued[0] += 9 * MS),
        Cause::Throttled
    );
    assert_eq!(
        cause(Conditions { cpu_limit_khz: Some(100_000), ..COOL }, |frame| frame.launch *= 20),
        Cause::Throttled
    );
    assert_eq!(
        cause(Conditions { gpu_hz: Some(900_000_000), ..COOL }, |frame| frame.ran[1] += 9 * MS),
        Cause::SlowKernel
    );
}

#[test]
fn the_blame_goes_to_the_largest_excess_and_not_the_longest_span() {
    let mut run = Run::new(invented::info(), None);
    (0..200).for_each(|_| _ = run.frame(|frame| frame.ran[0] = 2 * MS));
    assert_eq!(
        run.frame(|frame| frame.ran[0] = 4 * MS),
        None,
        "less than twice the usual is no spike"
    );
    let finding = run.frame(|frame| (frame.ran[0], frame.launch) = (3 * MS, 2600)).unwrap();
    assert!(matches!(finding.trouble, Some(Trouble::Spike { .. })) && finding.missed() == 0);
    assert_eq!(
        (finding.blame.span.took, finding.blame.usual),
        (2600 * MICROSECOND, Some(50 * MICROSECOND))
    );
}

#[test]
fn a_stall_and_the_frames_that_it_cost_are_one_incident() {
    let mut run = Run::new(invented::info(), None);
    run.usual_frames(100);
    run.frame(|frame| frame.launch = 99 * MS);
    let follower = run.frame(|_| {}).unwrap();
    assert_eq!((follower.frame, follower.blame.cause()), (105, Cause::Backlog));
    run.usual_frames(1);
    run.frame(|frame| frame.ran[1] = 9 * MS);
    let report = run.close();
    let [stall, other] = report.details().1.incidents.in_order()[..] else { panic!("{report}") };
    assert_eq!((stall.first_frame, stall.last_frame, stall.frames_missed), (100, 105, 6));
    assert_eq!(
        (stall.culprit.blamed_frame(report.details().0), stall.culprit.blame.cause()),
        (100, Cause::DriverBlocked)
    );
    assert_eq!((other.first_frame, other.culprit.blame.key().activity), (107, Activity::KERNEL));
}

#[test]
fn a_stop_of_the_process_is_not_laid_at_the_drivers_door() {
    let mut run = Run::new(invented::info(), None);
    run.usual_frames(100);
    let start = run.next_due_at();
    run.analyzer.note(Circumstance::Stop(Interval { start, end: start + 12 * MILLISECOND }));
    let asleep =
        |frame: &mut Frame| (frame.launch, frame.away, frame.sleeps) = (11 * MS, 11 * MS, 1);
    assert_eq!(
        [run.frame(asleep), run.frame(asleep)].map(|it| it.unwrap().blame.cause()),
        [Cause::Preempted, Cause::DriverBlocked]
    );
}

#[test]
fn a_slow_call_in_the_first_frame_is_start_up() {
    let finding = Run::new(invented::info(), None).frame(|frame| frame.launch = 30 * MS);
    assert_eq!(finding.unwrap().blame.cause(), Cause::Startup);
}

#[test]
fn a_trouble_that_has_become_usual_keeps_its_cause() {
    let cause_in_the_end = |change: fn(&mut Frame)| {
        let mut run = Run::new(invented::info(), None);
        (0..400).map(|_| run.frame(change)).last().flatten().unwrap().blame.cause()
    };
    assert_eq!(cause_in_the_end(|frame| frame.queued[0] = 9 * MS), Cause::GpuBusy);
    assert_eq!(cause_in_the_end(|frame| frame.ran[2] = 9 * MS), Cause::SlowKernel);
    assert_eq!(cause_in_the_end(|frame| frame.launch = 9 * MS), Cause::Unknown);
}

#[test]
fn the_worst_incidents_are_kept_and_all_are_counted() {
    let mut run = Run::new(invented::info(), None);
    for turn in 0..1500 {
        run.usual_frames(3);
        run.frame(|frame| frame.launch = 12 * MS - turn);
    }
    let report = run.close();
    let Aggregates { incidents, worst_frames, .. } = report.details().1;
    assert_eq!((incidents.in_order()[999].first_frame, incidents.omitted()), (3999, 500));
    assert_eq!(
        incidents.causes_ranked().iter().map(|cost| cost.frames_missed).collect::<Vec<_>>(),
        [1500]
    );
    assert_eq!(
        worst_frames.iter().map(|(worst, _)| worst.frame).collect::<Vec<_>>(),
        [3, 7, 11, 15, 19]
    );
}

#[test]
fn one_stall_in_a_steadily_late_run_does_not_answer_for_all_its_frames() {
    let mut run = Run::new(invented::info(), None);
    for number in 0..500 {
        let stall = if number == 300 { 30 * MS } else { 0 };
        run.frame(|frame| {
            (frame.ran[1], frame.waking, frame.run_queue) = (9 * MS, 60 + stall, stall)
        });
    }
    let ranked = run.close().details().1.incidents.causes_ranked();
    let ranked: Vec<_> = ranked
        .iter()
        .map(|cost| (cost.worst.culprit.blame.cause(), cost.frames_missed > 490))
        .collect();
    assert_eq!(ranked, [(Cause::SlowKernel, true), (Cause::Preempted, false)]);
}

#[test]
fn one_stall_in_a_long_steady_loss_answers_only_for_its_own_frames() {
    let mut run = Run::new(RunInfo { deadline: 999 * MILLISECOND, ..invented::info() }, None);
    for turn in 0..300 {
        let stall = if turn == 200 { 500 * MS } else { 0 };
        run.frame(|frame| {
            frame.lost_before = 3;
            frame.waking += stall;
            frame.run_queue = stall;
        });
    }
    let report = run.close();
    let ranked = report.details().1.incidents.causes_ranked();
    let cost = |cause| {
        ranked.iter().find(|it| it.worst.culprit.blame.cause() == cause).unwrap().frames_missed
    };
    assert!((28..=40).contains(&cost(Cause::Preempted)), "{report}");
    assert_eq!(cost(Cause::Camera) + cost(Cause::Preempted), report.frames().missed());
}

#[test]
fn a_burst_that_queued_while_the_process_was_stopped_is_not_the_writers_doing() {
    let mut info = RunInfo { deadline: 999 * MILLISECOND, ..invented::info() };
    info.source.fps = 10.0;
    info.source.timestamp.point = crate::timing::Timestamp::LAST_BYTE.into();
    let mut run = Run::new(info, None);
    run.usual_frames(20);
    let end = run.next_due_at();
    run.frame(|frame| frame.ran[0] = 60 * MS);
    run.analyzer.note(Circumstance::Stop(Interval { start: end - 300 * MILLISECOND, end }));
    assert_eq!(run.frame(|_| {}).unwrap().blame.cause(), Cause::Preempted);
}

#[test]
fn frames_that_a_pipe_sends_in_a_burst_are_the_sources_doing() {
    let cause_at = |nominal_fps| {
        let mut info = RunInfo { deadline: 999 * MILLISECOND, ..invented::info() };
        info.source.fps = nominal_fps;
        info.source.timestamp.point = crate::timing::Timestamp::LAST_BYTE.into();
        let mut run = Run::new(info, None);
        run.usual_frames(20);
        run.frame(|frame| frame.ran[0] = 60 * MS);
        run.frame(|_| {}).unwrap().blame.cause()
    };
    assert_eq!([cause_at(10.0), cause_at(60.0)], [Cause::Camera, Cause::Backlog]);
}

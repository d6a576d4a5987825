//! Tests of the comparison of two runs.

use super::{report_of, report_of_loans};
use crate::testing::invented::{self, Run};
use crate::{Comparison, Report};

/// Returns what got worse by more than a tenth.
fn regressions(before: &Report, after: &Report) -> Vec<String> {
    Comparison::new(before, after).allowing(0.1).regressions().to_vec()
}

#[test]
fn a_comparison_fails_on_what_got_worse_and_on_nothing_else() {
    let run = |launch_us, late_every| {
        report_of(4000, |number, frame| {
            frame.launch = if number % late_every == 99 { 9000 } else { launch_us }
        })
    };
    let before = run(50, 1000);

    let slightly_worse = run(60, 800);
    assert!(regressions(&before, &slightly_worse).is_empty());
    let better = run(10, 1);
    assert!(regressions(&before, &better).is_empty());

    let slower = run(100, 1000);
    assert!(regressions(&before, &slower)[0].starts_with("latency p50 rose by 21."));
    assert!(Comparison::new(&before, &slower).regressions().is_empty(), "no share was given");
    let more_misses = run(50, 200);
    assert_eq!(
        regressions(&before, &more_misses),
        ["20 frames were missed, where 4 were to be expected"]
    );
    let empty = report_of(0, |_, _| {});
    assert_eq!(regressions(&before, &empty), ["the later run did not finish"]);
}

#[test]
fn a_comparison_judges_the_end_to_end_time_and_each_of_the_users_spans() {
    let run = |inference, tracking, logging| {
        let spans = [("inference", inference), ("tracking", tracking), ("logging", logging)];
        report_of_loans(20, &spans)
    };
    let before = run(10_000, 4000, 10);
    // `logging` takes three times as long, but it is too short to count.
    assert!(regressions(&before, &run(10_500, 4000, 30)).is_empty());

    let same_total = regressions(&before, &run(12_000, 2000, 10));
    assert_eq!(same_total.len(), 1);
    assert!(same_total[0].starts_with("loan(inference) p50 rose by 20."));

    let slower = regressions(&before, &run(25_000, 4000, 10));
    assert!(slower[0].starts_with("end to end p50 rose by 105."), "{slower:?}");
    assert_eq!(slower[3], "200 frames were missed end to end, where 0 were to be expected");

    let without_loans = regressions(&before, &report_of(200, |_, _| {}));
    assert_eq!(without_loans[0], "the later run did not measure its end to end p50");
}

#[test]
fn a_comparison_of_different_sources_says_so_once() {
    let mut info = invented::info();
    info.source.name = "other".into();
    info.source.width = 640;
    info.source.fps = 30.0;
    let mut run = Run::new(info, None);
    run.usual_frames(9);
    let text = Comparison::new(&report_of(9, |_, _| {}), &run.close()).to_string();
    let changes: Vec<_> = text.lines().filter(|line| line.starts_with("changed")).collect();
    assert_eq!(changes.len(), 1, "{text}");
    assert!(changes[0].contains("sources: \"invented"), "{text}");
}

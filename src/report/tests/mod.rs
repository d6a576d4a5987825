//! What reports make of invented runs.

use serde_json::Value;

use super::*;
use crate::testing::invented::{self, Frame, Run};

fn report_of(frames: u64, change: impl Fn(u64, &mut Frame)) -> Report {
    let mut run = Run::new(invented::info(), None);
    (0..frames).for_each(|number| _ = run.frame(|frame| change(number, frame)));
    run.close()
}

fn json(report: &Report) -> Value {
    serde_json::from_str(&report.to_json()).unwrap()
}

#[test]
fn causes_are_ranked_by_the_frames_they_cost_and_a_period_is_pointed_out() {
    let report = report_of(3000, |number, frame| match number {
        _ if number % 120 == 50 => frame.queued[0] = 2000,
        1000 => (frame.waking, frame.run_queue) = (9000, 9000),
        2000 => frame.ran[2] = 70_000,
        _ => {}
    });
    let causes = json(&report)["causes"].as_array().unwrap().clone();
    let ranked: Vec<_> = causes
        .iter()
        .map(|it| (it["cause"].as_str().unwrap(), it["frames_missed"].as_u64().unwrap()))
        .collect();
    assert_eq!(ranked, [("slow_kernel", 4), ("preempted", 1), ("gpu_busy", 0)]);
    assert!(
        causes[0]["period_us"].is_null()
            && (causes[2]["period_us"].as_f64().unwrap() - 2e6).abs() < 1e4
    );
    assert_eq!(
        causes[1]["worst"]["evidence"],
        serde_json::json!({ "kind": "run_queue", "waited_us": 9000.0, "cpu": 0, "preemptions": 0 })
    );
    assert!(
        report.to_string().contains("25 spikes, every 2.00 s")
            && json(&report)["steadily_late"].is_null()
    );
}

#[test]
fn a_pipeline_that_is_steadily_late_is_called_so() {
    let why = |took| {
        json(&report_of(100, |_, frame| frame.ran[2] = took))["steadily_late"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(why(9000).contains("past the deadline. Its longest stage is corners"));
    assert!(why(20_000).contains("one comes every 16.67 ms"));
}

#[test]
fn a_source_that_is_steadily_late_is_not_a_slow_pipeline() {
    let report = report_of(100, |_, frame| frame.delivery = 9000);
    let json = json(&report);
    assert!(json["steadily_late"].is_null(), "{report}");
    assert_eq!(
        json["verdict"],
        "100 of 100 frames missed the deadline of 8.00 ms. Main cause: camera (100). The source is \
         steadily late: invented delivers the usual frame 9.00 ms after it is due."
    );
}

#[test]
fn a_comparison_fails_on_what_got_worse_and_on_nothing_else() {
    let run = |launch, late_every| {
        report_of(4000, |number, frame| {
            frame.launch = if number % late_every == 99 { 9000 } else { launch }
        })
    };
    let regressions = |before: &Report, after: &Report| {
        Comparison::new(before, after).allowing(0.1).regressions().join("; ")
    };
    let before = run(50, 1000);
    assert_eq!([run(60, 800), run(10, 1)].map(|after| regressions(&before, &after)), ["", ""]);
    assert!(regressions(&before, &run(100, 1000)).starts_with("latency p50 rose by 21."));
    assert_eq!(
        regressions(&before, &run(50, 200)),
        "20 frames were missed, where 4 were to be expected"
    );
    assert_eq!(regressions(&before, &report_of(0, |_, _| {})), "the later run did not finish");
    assert!(Comparison::new(&before, &run(100, 1000)).regressions().is_empty());
}

/// One frame is late by its latency, and then each has a loan with these spans.
fn report_of_loans(deadline_ms: u64, spans: &[(&str, u64)]) -> Report {
    let mut info = invented::info();
    info.end_to_end_deadline = Some(deadline_ms * crate::base::time::MILLISECOND);
    let mut run = Run::new(info, None);
    run.usual_frames(20);
    run.frame(|frame| frame.ran[2] = 9000);
    (0..200).for_each(|_| run.loan(spans));
    run.close()
}

#[test]
fn end_to_end_misses_are_ranked_with_the_others_and_are_among_the_worst_frames() {
    let report = report_of_loans(10, &[("inference", 15_000)]);
    let json = json(&report);
    let ranked = json["causes"].as_array().unwrap().iter().map(|it| it["cause"].as_str().unwrap());
    assert_eq!(ranked.collect::<Vec<_>>(), ["slow_consumer", "slow_kernel"]);
    let verdict = json["verdict"].as_str().unwrap();
    assert!(verdict.starts_with("End to end, 200 of 200 frames missed 10.00 ms"), "{verdict}");
    assert!(verdict.ends_with("Main cause: slow_consumer (200)."), "{verdict}");

    // The five slowest by their latency keep their places.
    let worst = &json["worst_frames"];
    assert_eq!((&worst[0]["frame"], &worst[0]["against"]), (&20.into(), &"latency".into()));
    assert_eq!(
        (&worst[5]["span"], &worst[5]["against"]),
        (&"inference".into(), &"end_to_end".into())
    );
    assert!(worst[5]["end_to_end_us"].as_f64() > Some(15e3) && worst[5]["on_time"] == false);
    assert!(report.to_string().contains("late     end to end, inference took 15.00 ms"));
    assert!(report.to_html().contains("end to end, late</h3>"));
}

#[test]
fn a_comparison_judges_the_whole_path_and_each_of_the_users_spans() {
    let before = report_of_loans(20, &[("inference", 10_000), ("tracking", 4000), ("logging", 10)]);
    let regressions =
        |after: Report| Comparison::new(&before, &after).allowing(0.1).regressions().to_vec();
    let with = |inference, tracking, logging| {
        let spans = [("inference", inference), ("tracking", tracking), ("logging", logging)];
        regressions(report_of_loans(20, &spans))
    };
    assert_eq!(with(10_500, 4000, 30), [""; 0]);
    assert_eq!(with(12_000, 2000, 10).len(), 1);
    assert!(with(12_000, 2000, 10)[0].starts_with("loan(inference) p50 rose by 20."));
    let slower = with(25_000, 4000, 10);
    assert!(slower[0].starts_with("end to end p50 rose by 105."), "{slower:?}");
    assert_eq!(slower[3], "200 frames were missed end to end, where 0 were to be expected");
    assert_eq!(
        regressions(report_of(200, |_, _| {}))[0],
        "the later run did not measure its end to end p50"
    );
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
    assert!(changes.len() == 1 && changes[0].contains("sources: \"invented"), "{text}");
}

#[test]
fn names_stay_text_in_the_page_the_csv_and_the_trace() {
    const SCRIPT: &str = "<script>alert('\"')</script>";
    for name in [SCRIPT, "=1+1"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut info = invented::info();
        info.source.name = name.into();
        info.stages[2] = name.into();
        info.device = name.into();
        info.activities[3] = name.into();
        info.warnings.push(name.into());
        let mut run = Run::new(info, invented::writer(file.path(), None));
        run.usual_frames(20);
        run.frame(|frame| frame.ran[2] = 9000);
        run.close();
        let recording = Recording::open(&file).unwrap();
        let mut csv = Vec::new();
        let mut trace = Vec::new();
        recording.write_csv(&mut csv).and(recording.write_trace(&mut trace)).unwrap();

        let page = recording.report().to_html();
        assert!(
            !page.contains("<script")
                && page.matches(if name == SCRIPT { "&#60;script&#62;" } else { name }).count()
                    > 10
        );
        let rows: Vec<_> = ::csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(&csv[..])
            .into_records()
            .map(Result::unwrap)
            .collect();
        assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')));
        assert_eq!(
            [&rows[21][0], &rows[21][10]].map(|cell| cell.trim_start_matches('\'')),
            [name; 2]
        );
        let trace: Value = serde_json::from_slice(&trace).unwrap();
        assert_eq!(
            trace["traceEvents"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|event| event["name"] == name && event["tid"] == 4)
                .count(),
            21
        );
    }
}

#[test]
fn the_page_stays_small_however_long_and_bad_the_run() {
    let page = report_of(200_000, |number, frame| {
        frame.launch += if number % 3 == 2 { 8000 + number % 5000 } else { 0 }
    })
    .to_html();
    assert!(page.len() < 400_000 && page.matches("<circle").count() > 500, "{}", page.len());
}

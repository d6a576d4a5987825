//! Tests of the verdict and of the ranking of causes.

use serde_json::Value;

use super::{json, report_of, report_of_loans};

/// Returns each cause of a JSON report, with the frames that it cost.
fn ranking(json: &Value) -> Vec<(&str, u64)> {
    let mut ranking = Vec::new();
    for entry in json["causes"].as_array().unwrap() {
        ranking.push((entry["cause"].as_str().unwrap(), entry["frames_missed"].as_u64().unwrap()));
    }
    ranking
}

#[test]
fn causes_are_ranked_by_the_frames_they_cost_and_a_period_is_pointed_out() {
    let report = report_of(3000, |number, frame| match number {
        _ if number % 120 == 50 => frame.queued[0] = 2000,
        1000 => {
            frame.waking = 9000;
            frame.run_queue = 9000;
        }
        2000 => frame.ran[2] = 70_000,
        _ => {}
    });
    let json = json(&report);
    assert_eq!(ranking(&json), [("slow_kernel", 4), ("preempted", 1), ("gpu_busy", 0)]);
    assert!(json["steadily_late"].is_null());

    let causes = &json["causes"];
    assert!(causes[0]["period_us"].is_null());
    assert_eq!(
        causes[1]["worst"]["evidence"],
        serde_json::json!({ "kind": "run_queue", "waited_us": 9000.0, "cpu": 0, "preemptions": 0 })
    );
    assert!((causes[2]["period_us"].as_f64().unwrap() - 2e6).abs() < 1e4);
    assert!(report.to_string().contains("25 spikes, every 2.00 s"), "{report}");
}

#[test]
fn a_pipeline_that_is_steadily_late_is_called_so() {
    let reason_with_corners_at = |us| {
        let report = report_of(100, |_, frame| frame.ran[2] = us);
        json(&report)["steadily_late"].as_str().unwrap().to_owned()
    };
    let past_deadline = reason_with_corners_at(9000);
    assert!(past_deadline.contains("past the deadline. Its longest stage is corners"));
    let past_period = reason_with_corners_at(20_000);
    assert!(past_period.contains("one comes every 16.67 ms"));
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
fn end_to_end_misses_are_ranked_with_the_others_and_are_among_the_worst_frames() {
    let report = report_of_loans(10, &[("inference", 15_000)]);
    let json = json(&report);
    assert_eq!(ranking(&json), [("slow_consumer", 200), ("slow_kernel", 1)]);
    let verdict = json["verdict"].as_str().unwrap();
    assert!(verdict.starts_with("End to end, 200 of 200 frames missed 10.00 ms"), "{verdict}");
    assert!(verdict.ends_with("Main cause: slow_consumer (200)."), "{verdict}");

    // The five slowest frames by latency come first, and the loans follow them.
    let slowest_frame = &json["worst_frames"][0];
    assert_eq!(slowest_frame["frame"], 20);
    assert_eq!(slowest_frame["against"], "latency");
    let slowest_loan = &json["worst_frames"][5];
    assert_eq!(slowest_loan["span"], "inference");
    assert_eq!(slowest_loan["against"], "end_to_end");
    assert_eq!(slowest_loan["on_time"], false);
    assert!(slowest_loan["end_to_end_us"].as_f64() > Some(15e3));
    assert!(report.to_string().contains("late     end to end, inference took 15.00 ms"));
    assert!(report.to_html().contains("end to end, late</h3>"));
}

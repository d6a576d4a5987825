//! End-to-end timing: loans that end late, that end on a stream, or that are never taken.

use super::support::script::{end_stream_work, finish_on_scripted_stream};
use super::*;
use crate::Recording;

fn exceeds_an_hour(microseconds: f64) -> bool {
    microseconds > HOUR.as_micros() as f64
}

/// Returns the frames whose end-to-end time in the recording's CSV is over an hour.
fn late_frames_in_csv(recording: &Recording) -> Vec<usize> {
    let mut csv = Vec::new();
    recording.write_csv(&mut csv).unwrap();
    let mut reader = csv::Reader::from_reader(&csv[..]);
    let column = reader.headers().unwrap().iter().position(|name| name == "end_to_end_us").unwrap();
    let times: Vec<f64> =
        reader.records().map(|row| row.unwrap()[column].parse().unwrap()).collect();
    (0..times.len()).filter(|&frame| exceeds_an_hour(times[frame])).collect()
}

/// Returns the events of the recording's trace with which a loan begins.
fn loans_in_trace(recording: &Recording) -> Vec<Value> {
    let mut trace = Vec::new();
    recording.write_trace(&mut trace).unwrap();
    let trace: Value = serde_json::from_slice(&trace).unwrap();
    let begins_loan = |event: &&Value| event["cat"] == "loan" && event["ph"] == "b";
    items(&trace["traceEvents"]).filter(begins_loan).cloned().collect()
}

#[test]
fn work_that_ends_late_is_blamed_by_its_name_live_and_in_the_recording() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.sfr");
    let pipeline = small_on_cpu(30).keep(..).end_to_end_deadline(HOUR).record(&path);
    let ready = pipeline.prepare().unwrap();
    let metrics = ready.metrics();
    assert_says(&metrics, &["late_end_to_end_total{source=\"synthetic\"} 0"]);

    let consume = |frame: &Frame| {
        frame.time("tracking", || {});
        frame.time("inference", || {
            if frame.number() == 28 {
                stall_past_deadline();
            }
        });
    };
    let report = ready.run(consume).unwrap();
    assert_eq!(report.frames().on_time, 30);
    assert_eq!(report.end_to_end().count, 30);
    // This thread's clock stays ahead, so frame 29 is late too: it seems to have waited.
    assert_eq!(report.late_end_to_end(), 2);

    let miss = only_miss(&report);
    assert_eq!(miss["span"], "inference");
    assert_eq!(miss["cause"], "slow_consumer");
    assert_eq!(miss["against"], "end_to_end");
    assert_eq!(miss["frame"], 28);
    assert_eq!(miss["last_frame"], 29);
    assert_says(&report, &["End to end, 2 of 30 frames missed", "  tracking"]);
    assert_says(metrics, &["late_end_to_end_total{source=\"synthetic\"} 2"]);

    assert_recording_agrees(&path, &report, &["loans", "end_to_end_us", "incidents", "causes"]);
    let recording = Recording::open(&path).unwrap();
    assert_eq!(late_frames_in_csv(&recording), [28, 29]);
    let loans = loans_in_trace(&recording);
    assert_eq!(loans.len(), 30);
    assert!(exceeds_an_hour(loans[28]["args"]["spans_us"]["inference"].as_f64().unwrap()));
}

#[test]
fn results_that_the_consumer_never_took_are_counted_and_have_a_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let pipeline = fed_pipeline(Source::fed()).backend(Backend::Cpu).end_to_end_deadline(HOUR);
    let ready = pipeline.record(file.path()).overwrite(true).prepare().unwrap();
    let metrics = ready.metrics();
    let mut live = ready.start();
    let mut feeder = live.feeder(0).unwrap();
    let mut feed = |frames| {
        for _ in 0..frames {
            feeder.feed(&FED_FRAME, 0, None).unwrap();
        }
    };

    feed(1);
    next_frame(&mut live).time("inference", || feed(4));
    next_frame(&mut live).finish();
    // The last of these three is still on offer at the stop, and so is not a miss.
    feed(3);
    let report = live.stop().unwrap();

    assert_says(metrics, &["not_taken_total{source=\"fed\"} 5"]);
    for report in [&report, Recording::open(file.path()).unwrap().report()] {
        assert_adds_up(report.frames(), 8);
        let json = json(report);
        assert_eq!(json["loans"]["not_taken"], 5);
        assert_eq!(json["loans"]["unfinished"], 6);
        let cause = &json["causes"][0];
        assert_eq!(cause["against"], "end_to_end");
        assert_eq!(cause["frames_missed"], 5);
        assert_eq!(cause["worst"]["evidence"]["kind"], "never_taken");
        assert_says(
            &json["verdict"],
            &["5 more were never taken", "Main cause: slow_consumer (5)"],
        );
        assert!(!report.to_string().contains("All 8 frames"));
    }
}

#[test]
fn a_loan_that_is_only_dropped_is_not_measured() {
    let report = small_on_cpu(3).prepare().unwrap().run(|_| {}).unwrap();
    assert_eq!(json(&report)["loans"], Value::Null);
}

#[test]
fn the_number_of_span_names_is_bounded() {
    let time_many_spans = |frame: &Frame| {
        for index in 0..500 {
            // Each name is new and long, and has a line break and multi-byte characters.
            let name = format!("{index} {}\n{}", frame.number(), "é".repeat(99));
            frame.time(&name, || {});
        }
    };
    let report = small_on_cpu(3).keep(..).prepare().unwrap().run(time_many_spans).unwrap();
    assert_eq!(items(&json(&report)["loans"]["spans"]).len(), 64);
    assert_eq!(report.end_to_end().count, 3);
}

#[test]
fn a_loan_on_a_stream_holds_its_slot_until_that_work_has_ended() {
    let script = Script::new(|_| OK);
    let mut live = small(u64::MAX).max_loans(1).prepare_with(script.driver()).unwrap().start();
    finish_on_scripted_stream(next_frame(&mut live));
    assert!(matches!(live.wait(Duration::from_millis(20)), Ok(Next::Timeout)));
    end_stream_work(script);

    // The stop waits for the second loan, whose work ends two hours late on this thread's clock.
    finish_on_scripted_stream(next_frame(&mut live));
    let report = std::thread::scope(|scope| {
        let stopping = scope.spawn(|| live.stop().unwrap());
        stall_past_deadline();
        std::thread::sleep(Duration::from_millis(50));
        end_stream_work(script);
        stopping.join().unwrap()
    });
    assert_eq!(report.end_to_end().count, 2);
    assert_eq!(only_miss(&report)["span"], "work on the stream");
}

#[test]
fn a_consumer_behind_a_stream_that_never_ends_gets_an_error_and_one_that_gains_room_is_woken() {
    let pipeline = fed_pipeline(Source::fed()).hang_limit(Duration::from_secs(2));
    let mut live = prepare_scripted(pipeline).unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    let mut feed = || feeder.feed(&FED_FRAME, 0, None).unwrap();

    feed();
    let on_stream = next_frame(&mut live);
    feed();
    let held = next_frame(&mut live);
    finish_on_scripted_stream(on_stream);
    feed();
    let error = live.wait(WAIT_LIMIT).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Hang);
    assert_says(error, &["for work on a loan"]);

    let event_count = live.runtime.consumer.clone();
    let epoch = event_count.epoch();
    drop(held);
    assert_ne!(event_count.epoch(), epoch);
    assert_eq!(next_frame(&mut live).number(), 2);
}

#[test]
fn a_retained_frame_keeps_its_results_and_its_place_but_not_its_time() {
    let pipeline = fed_pipeline(Source::fed()).backend(Backend::Cpu).max_loans(1);
    let mut live = pipeline.end_to_end_deadline(HOUR).prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    feeder.feed(&FED_FRAME, 0, None).unwrap();
    let frame = next_frame(&mut live);
    let before = frame.copy_rgb().unwrap();
    let retained = frame.retain();
    frame.finish();

    for _ in 0..10 {
        feeder.feed(&FED_FRAME.map(|sample| !sample), 0, None).unwrap();
    }
    assert_eq!(live.wait(WAIT_LIMIT).unwrap_err().kind(), ErrorKind::TooManyLoans);
    assert_eq!(retained.copy_rgb().unwrap(), before);
    drop(retained);
    assert_ne!(next_frame(&mut live).copy_rgb().unwrap(), before);
    let report = live.stop().unwrap();
    assert_eq!((report.frames().on_time, report.end_to_end().count), (11, 2));
    assert_eq!((report.missed(), report.longest_miss_run_end_to_end()), (9, 9));
}

#[test]
fn a_frame_that_misses_both_deadlines_is_one_miss() {
    let instant = Duration::from_nanos(1);
    let pipeline = fed_pipeline(Source::fed()).backend(Backend::Cpu).deadline(instant);
    let mut live = pipeline.end_to_end_deadline(instant).prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    for _ in 0..3 {
        feeder.feed(&FED_FRAME, 0, None).unwrap();
    }
    next_frame(&mut live).finish();
    let report = live.stop().unwrap();
    assert_eq!(report.details().1.loans.further_misses(report.frames().late), 0);
    assert_eq!(report.missed(), 3);
}

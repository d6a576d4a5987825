//! Readers of published results, and what their reports do to the verdict.

use super::*;
use crate::{Feeder, Reader, Received, Sample};

/// A fed run that publishes under a name of its own.
struct Publishing {
    name: String,
    live: Live,
    feeder: Feeder,
}

impl Publishing {
    fn start(test: &str, change: impl FnOnce(Pipeline) -> Pipeline) -> Self {
        let name = format!("steadyframe-test-{}-{test}", std::process::id());
        let pipeline = fed_pipeline(Source::fed()).backend(Backend::Cpu).publish(&name);
        let pipeline = pipeline.end_to_end_deadline(HOUR).measure_only_readers(true);
        // The stop waits for a reader that is behind, up to the hang limit.
        let pipeline = pipeline.hang_limit(Duration::from_secs(10));
        let live = change(pipeline).prepare().unwrap().start();
        let feeder = live.feeder(0).unwrap();
        Self { name, live, feeder }
    }

    fn connect(&self, open: fn(&str) -> Result<Reader, crate::Error>) -> Reader {
        let mut reader = open(&self.name).unwrap();
        assert!(matches!(reader.wait(Duration::ZERO), Ok(Received::Timeout)));
        reader
    }

    fn feed(&mut self, frames: u64) {
        for _ in 0..frames {
            self.feeder.feed(&FED_FRAME, 0, None).unwrap();
        }
    }

    /// Waits until the recorder has counted this many loans.
    fn wait_for_loans(&self, count: u64) {
        let line = format!("end_to_end_seconds_count{{source=\"fed\"}} {count}\n");
        eventually(|| self.live.runtime.metrics.to_string().contains(&line));
    }
}

fn next_sample(reader: &mut Reader) -> Sample {
    match reader.wait(WAIT_LIMIT).unwrap() {
        Received::Sample(sample) => sample,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_readers_slow_span_is_a_miss_of_the_run_live_and_in_the_recording() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut run = Publishing::start("slow", |it| it.record(file.path()).overwrite(true));
    let mut reader = run.connect(Reader::new);
    for number in 0..10 {
        run.feed(1);
        let sample = next_sample(&mut reader);
        sample.span(Some("inference"));
        if number == 9 {
            stall_past_deadline();
        }
    }
    let report = run.live.stop().unwrap();
    assert_says(&report, &["End to end, 1 of 10 frames missed"]);
    assert_eq!(only_miss(&report)["span"], "inference");
    assert_eq!((report.frames().missed(), report.missed()), (0, 1));
    assert_recording_agrees(file.path(), &report, &["loans", "readers", "incidents", "verdict"]);
    assert!(matches!(reader.wait(WAIT_LIMIT), Ok(Received::End)));
}

#[test]
fn results_that_a_reader_passes_over_are_misses_but_not_those_before_it_came_or_after_it_left() {
    let mut run = Publishing::start("passing", |it| it);
    run.feed(3);
    let mut reader = run.connect(Reader::new);
    run.feed(1);
    // The third frame may still be on its way when the reader connects.
    let mut taken = 1;
    while next_sample(&mut reader).number() < 3 {
        taken += 1;
    }
    run.feed(5);
    let mut taken_of_five = 1;
    while next_sample(&mut reader).number() < 8 {
        taken_of_five += 1;
    }
    run.wait_for_loans(taken + taken_of_five);
    drop(reader);
    run.feed(4);
    let report = run.live.stop().unwrap();
    let loans = &json(&report)["loans"];
    assert!(taken > 1 || loans["not_taken"] == 5 - taken_of_five, "{loans}");
    assert_eq!(json(&report)["readers"]["left_behind"], 0);
    assert_says(report.verdict(), &["more were not measured"]);
}

#[test]
fn the_results_after_a_reader_has_failed_are_misses() {
    let mut run = Publishing::start("failing", |it| it);
    let mut reader = run.connect(Reader::new);
    run.feed(1);
    next_sample(&mut reader);
    run.wait_for_loans(1);
    reader.fail();
    run.feed(2);
    // The recorder must not forget the reader once it has seen it go.
    eventually(|| {
        run.live.runtime.metrics.to_string().contains("not_taken_total{source=\"fed\"} 2")
    });
    run.feed(4);
    let report = run.live.stop().unwrap();
    assert_eq!(report.missed(), 6);
    assert_eq!(only_miss(&report)["evidence"]["kind"], "reader_gone");
}

#[test]
fn one_readers_misses_are_not_hidden_by_another_that_keeps_up() {
    let mut run = Publishing::start("two", |it| it);
    let mut quick = run.connect(Reader::new);
    let mut slow = run.connect(Reader::new);
    for _ in 0..4 {
        run.feed(1);
        next_sample(&mut quick);
        let sample = next_sample(&mut slow);
        // Only the other thread's clock jumps.
        let finish_late = move || {
            stall_past_deadline();
            drop(sample);
        };
        std::thread::spawn(finish_late).join().unwrap();
    }
    let report = run.live.stop().unwrap();
    assert_eq!(report.longest_miss_run_end_to_end(), 4);
    assert_says(report.verdict(), &["There were 2 readers"]);
}

#[test]
fn a_reader_that_does_not_report_is_said_to_be_unmeasured() {
    let mut run = Publishing::start("silent", |it| it);
    let mut viewer = run.connect(Reader::unmeasured);
    run.feed(1);
    next_sample(&mut viewer).span(Some("drawing"));
    let report = run.live.stop().unwrap();
    assert_says(report.verdict(), &["The one frame kept", "were not measured: none reported"]);
    assert_eq!(json(&report)["loans"], Value::Null);
}

#[test]
fn a_sample_has_the_frames_results_and_its_picture_if_that_is_asked_for() {
    for has_picture in [false, true] {
        let mut run = Publishing::start("picture", |it| it.publish_picture(has_picture));
        let mut reader = run.connect(Reader::unmeasured);
        run.feed(1);
        let frame = next_frame(&mut run.live);
        let sample = next_sample(&mut reader);
        let tensor = frame.tensor().unwrap();
        assert_eq!(sample.array("tensor").unwrap().bytes, tensor.bytes().unwrap());
        let to_sensor = sample.to_sensor(Some("tensor")).unwrap();
        assert_eq!(to_sensor(3.0, 9.0), tensor.letterbox().to_sensor(3.0, 9.0));
        let picture = sample.array("unpack.rgb").map(|array| array.bytes.to_vec());
        assert_eq!(picture, has_picture.then(|| frame.copy_rgb().unwrap()));
    }
}

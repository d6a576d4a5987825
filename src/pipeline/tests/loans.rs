//! The whole path: fed frames, early results, overdue frames, and loans that end late.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::consumer::next_frame;
use super::*;
use crate::base::time;
use crate::testing::cuda::OK;
use crate::{Branch, ErrorKind, Live, Next, PixelFormat, Recording};

fn fed(source: Source) -> Pipeline {
    Pipeline::new(source.size(32, 16).format(PixelFormat::Grey))
        .tensor(TensorSpec::new(8, 8))
        .deadline(HOUR)
        .hang_limit(HOUR)
}

#[test]
fn fed_frames_keep_their_numbers_and_their_times() {
    let mut live = fed(Source::fed())
        .backend(Backend::Cpu)
        .deadline(Duration::from_secs(20))
        .prepare()
        .unwrap()
        .start();
    let mut feeder = live.feeder(0).unwrap();
    assert_says(live.feeder(0).unwrap_err(), &["has been taken"]);
    assert_says(feeder.feed(&[0; 511], 0, None).unwrap_err(), &["511 bytes", "512"]);
    let now = || Duration::from_nanos(time::now());
    assert_says(feeder.feed(&[0; 512], 0, Some(now() + HOUR)).unwrap_err(), &["CLOCK_MONOTONIC"]);
    // The camera drops two frames, and then starts to count again.
    for (sequence, number, age) in [(7, 0, 0), (10, 3, 0), (0, 4, 21)] {
        let captured_at = now().saturating_sub(Duration::from_secs(age));
        feeder.feed(&[number as u8; 512], sequence, Some(captured_at)).unwrap();
        let frame = next_frame(&mut live);
        assert_eq!(
            (frame.sequence(), frame.number(), frame.captured_at_monotonic()),
            (sequence, number, captured_at)
        );
        assert_eq!(frame.stats().unwrap().histogram()[number as usize], 512);
        assert!(
            frame.captured_at().elapsed().unwrap().abs_diff(now() - captured_at)
                < Duration::from_secs(10)
        );
    }
    let report = live.stop().unwrap();
    assert_eq!(feeder.feed(&[0; 512], 1, None).unwrap_err().kind(), ErrorKind::Ended);
    assert_eq!((report.frames().total, report.frames().lost), (5, 2));
    assert_eq!(json(&report)["copied_bytes_per_frame"], 512);
}

#[test]
fn a_frame_that_is_fed_in_place_is_read_where_it_lies_and_a_hang_is_told() {
    let sticks = Arc::new(AtomicBool::new(false));
    let theirs = sticks.clone();
    let script = Script::new(move |step| {
        std::thread::sleep(if step.text == "kernel(unpack)" && theirs.load(SeqCst) {
            HOUR
        } else {
            Duration::ZERO
        });
        OK
    });
    let live = fed(Source::fed_in_place())
        .hang_limit(Duration::from_secs(2))
        .prepare_with(script.driver())
        .unwrap()
        .start();
    let mut feeder = live.feeder(0).unwrap();
    // SAFETY: the scripted driver reads no frame.
    let mut feed = || unsafe { feeder.feed_in_place(0x1000, 0, None) };
    feed().unwrap();
    assert_eq!(script.input(), Some(0x1000));
    sticks.store(true, SeqCst);
    assert_eq!(feed().unwrap_err().kind(), ErrorKind::Cuda);
    assert_eq!(live.stop().unwrap_err().report().frames().failed, 1);
}

/// A run whose one frame stays inside `step` until the sender is dropped.
fn held_in(step: &'static str, pipeline: Pipeline) -> (Live, crossbeam_channel::Sender<()>) {
    let (go_on, told) = crossbeam_channel::bounded(0);
    let is_running = Arc::new(AtomicBool::new(false));
    let theirs = is_running.clone();
    let script = Script::new(move |it| {
        if it.text == step && theirs.load(SeqCst) {
            _ = told.recv();
        }
        OK
    });
    let ready = pipeline.prepare_with(script.driver()).unwrap();
    script.await_graph();
    is_running.store(true, SeqCst);
    (ready.start(), go_on)
}

#[test]
fn a_branchs_result_is_lent_while_the_others_are_still_at_work() {
    for (submit, step) in
        [(Submit::Armed, "kernel(tensor)"), (Submit::Streams, "cuStreamSynchronize(stream 1)")]
    {
        let (mut live, go_on) = held_in(step, small(1).submit(submit).early(Branch::Corners));
        let Ok(Next::Early(early)) = live.wait(HOUR) else { panic!() };
        assert!(early.corners().is_some() && early.tensor().is_none() && early.stats().is_none());
        assert!(matches!(live.wait(Duration::from_millis(5)), Ok(Next::Timeout)));
        drop(go_on);
        let whole = std::iter::repeat_with(|| live.wait(HOUR).unwrap())
            .find(|next| !matches!(next, Next::Early(_)));
        assert!(
            matches!(whole, Some(Next::Frame(frame)) if frame.tensor().is_some() && frame.number() == early.number())
        );
    }
}

#[test]
fn an_early_result_never_changes_and_costs_no_frame() {
    let mut live = on_cpu(u64::MAX).early("Stats").prepare().unwrap().start();
    let early = std::iter::repeat_with(|| live.wait(HOUR).unwrap())
        .find_map(|next| if let Next::Early(frame) = next { Some(frame) } else { None })
        .unwrap();
    let before = (*early.stats().unwrap().histogram(), early.copy_rgb().unwrap());
    while live.progress().frames.total < early.number() + 200 {
        drop(live.wait(HOUR).unwrap());
    }
    assert!(before == (*early.stats().unwrap().histogram(), early.copy_rgb().unwrap()));
    assert_eq!(live.stop().unwrap().frames().missed(), 0);
}

#[test]
fn a_frame_is_called_overdue_once_while_the_frame_thread_is_stuck() {
    let pipeline =
        small(1).submit(Submit::Graph).deadline(Duration::from_millis(1)).tell_overdue(true);
    let (mut live, go_on) = held_in("cuGraphLaunch(stream 0)", pipeline);
    assert!(matches!(live.wait(HOUR), Ok(Next::Overdue(it)) if it.number == 0 && it.has_begun));
    assert!(matches!(live.wait(Duration::from_millis(5)), Ok(Next::Timeout)));
    drop(go_on);
    assert!(!next_frame(&mut live).is_on_time());
}

#[test]
fn work_that_ends_late_is_blamed_by_its_name_live_and_in_the_recording() {
    let folder = tempfile::tempdir().unwrap();
    let ready = on_cpu(30)
        .keep(..)
        .end_to_end_deadline(HOUR)
        .record(folder.path().join("a.sfr"))
        .prepare()
        .unwrap();
    let metrics = ready.metrics();
    assert_says(&metrics, &["late_end_to_end_total{source=\"synthetic\"} 0"]);
    let report = ready
        .run(|frame| {
            frame.time("tracking", || {});
            frame.time("inference", || {
                time::skip_ahead(if frame.number() == 28 { time::nanos(2 * HOUR) } else { 0 })
            });
        })
        .unwrap();
    // This thread's clock stays ahead, so the last frame seems to have waited for it.
    assert_eq!(
        (report.frames().on_time, report.end_to_end().count, report.late_end_to_end()),
        (30, 30, 2)
    );
    let miss = the_miss(&report);
    assert_eq!(
        ["span", "cause", "against"].map(|key| miss[key].clone()),
        ["inference", "slow_consumer", "end_to_end"]
    );
    assert_eq!((&miss["frame"], &miss["last_frame"]), (&28.into(), &29.into()));
    assert_says(&report, &["End to end, 2 of 30 frames missed", "  tracking"]);
    assert_says(metrics, &["late_end_to_end_total{source=\"synthetic\"} 2"]);
    let recording = Recording::open(folder.path().join("a.sfr")).unwrap();
    let mut csv = Vec::new();
    let mut trace = Vec::new();
    recording.write_csv(&mut csv).and_then(|()| recording.write_trace(&mut trace)).unwrap();
    let is_late = |us: f64| us > HOUR.as_micros() as f64;
    let mut rows = csv::Reader::from_reader(&csv[..]);
    let column = rows.headers().unwrap().iter().position(|name| name == "end_to_end_us").unwrap();
    let late: Vec<_> =
        rows.records().map(|row| is_late(row.unwrap()[column].parse().unwrap())).collect();
    assert_eq!(late, [[false; 28].as_slice(), &[true; 2]].concat());
    let trace: Value = serde_json::from_slice(&trace).unwrap();
    let loans: Vec<_> = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["cat"] == "loan" && it["ph"] == "b")
        .collect();
    assert!(
        loans.len() == 30 && is_late(loans[28]["args"]["spans_us"]["inference"].as_f64().unwrap())
    );
    let replayed = json(recording.report());
    assert!(
        ["loans", "end_to_end_us", "incidents", "causes"]
            .iter()
            .all(|key| replayed[key] == json(&report)[key])
    );
}

#[test]
fn results_that_the_consumer_never_took_are_counted_and_have_a_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let pipeline = fed(Source::fed()).backend(Backend::Cpu).end_to_end_deadline(HOUR);
    let ready = pipeline.record(file.path()).overwrite(true).prepare().unwrap();
    let metrics = ready.metrics();
    let mut live = ready.start();
    let mut feeder = live.feeder(0).unwrap();
    let mut feed = |frames| (0..frames).for_each(|_| feeder.feed(&[0; 512], 0, None).unwrap());
    feed(1);
    next_frame(&mut live).time("inference", || feed(4));
    next_frame(&mut live).finish();
    // The last of these is still on offer at the stop, and so no miss.
    feed(3);
    let report = live.stop().unwrap();

    assert_says(metrics, &["not_taken_total{source=\"fed\"} 5"]);
    for report in [&report, Recording::open(file.path()).unwrap().report()] {
        let json = json(report);
        assert_eq!(
            (&json["loans"]["not_taken"], &json["loans"]["unfinished"]),
            (&5.into(), &6.into())
        );
        let cause = &json["causes"][0];
        assert_eq!((&cause["against"], &cause["frames_missed"]), (&"end_to_end".into(), &5.into()));
        assert_eq!(cause["worst"]["evidence"]["kind"], "never_taken");
        assert_says(
            &json["verdict"],
            &["5 more were never taken", "Main cause: slow_consumer (5)"],
        );
        assert!(!report.to_string().contains("All 8 frames"));
    }
}

#[test]
fn a_loan_that_is_only_dropped_does_not_count_and_any_number_of_spans_is_bounded() {
    assert_eq!(json(&on_cpu(3).prepare().unwrap().run(|_| {}).unwrap())["loans"], Value::Null);
    let report = on_cpu(3)
        .keep(..)
        .prepare()
        .unwrap()
        .run(|frame| {
            (0..500).for_each(|index| {
                frame.time(&format!("{index} {}\n{:é<99}", frame.number(), ""), || {})
            })
        })
        .unwrap();
    assert_eq!(
        (json(&report)["loans"]["spans"].as_array().unwrap().len(), report.end_to_end().count),
        (64, 3)
    );
}

#[test]
fn a_loan_on_a_stream_holds_its_slot_until_that_work_has_ended() {
    let script = Script::new(|_| OK);
    let mut live = small(u64::MAX).max_loans(1).prepare_with(script.driver()).unwrap().start();
    let end_the_work = || {
        let (function, argument) = script.state().host_functions.pop().unwrap();
        function(argument);
    };
    // SAFETY: the scripted driver ignores the stream.
    let finish = |frame: crate::Frame| unsafe { frame.finish_on(std::ptr::null_mut()) }.unwrap();
    finish(next_frame(&mut live));
    assert!(matches!(live.wait(Duration::from_millis(20)), Ok(Next::Timeout)));
    end_the_work();
    finish(next_frame(&mut live));
    let report = std::thread::scope(|scope| {
        let stopped = scope.spawn(|| live.stop().unwrap());
        time::skip_ahead(time::nanos(2 * HOUR));
        std::thread::sleep(Duration::from_millis(50));
        end_the_work();
        stopped.join().unwrap()
    });
    assert_eq!(
        (report.end_to_end().count, &the_miss(&report)["span"]),
        (2, &"work on the stream".into())
    );
}

#[test]
fn work_on_a_loan_that_never_ends_holds_up_neither_the_wait_nor_the_stop() {
    let pipeline = small(3)
        .submit(Submit::Streams)
        .early(Branch::Corners)
        .max_loans(1)
        .hang_limit(Duration::from_secs(3));
    let (mut live, go_on) = held_in("cuStreamSynchronize(stream 1)", pipeline);
    let early = std::iter::repeat_with(|| live.wait(HOUR).unwrap())
        .find_map(|next| if let Next::Early(frame) = next { Some(frame) } else { None });
    // SAFETY: the scripted driver ignores the stream.
    unsafe { early.unwrap().finish_on(std::ptr::null_mut()) }.unwrap();
    drop(go_on);
    while !matches!(live.wait(HOUR).unwrap(), Next::End) {}
    assert_says(live.stop().unwrap(), &["work on a loan had not ended"]);
}

#[test]
fn frames_that_were_never_fed_are_the_cameras_fault() {
    let live = fed(Source::fed()).backend(Backend::Cpu).prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    for sequence in [0, 10] {
        feeder.feed(&[0; 512], sequence, None).unwrap();
        std::thread::sleep(Duration::from_millis(500));
    }
    assert_eq!(the_miss(&live.stop().unwrap())["cause"], "camera");
}

#[test]
fn run_refuses_a_source_that_it_could_never_feed() {
    let failure = fed(Source::fed()).backend(Backend::Cpu).prepare().unwrap().run(|_| {});
    assert_says(failure.unwrap_err(), &["use start"]);
}

#[test]
fn a_consumer_behind_a_stream_that_never_ends_is_told_and_one_that_gains_room_is_woken() {
    let mut live = fed(Source::fed())
        .hang_limit(Duration::from_secs(2))
        .prepare_with(Script::new(|_| OK).driver())
        .unwrap()
        .start();
    let mut feeder = live.feeder(0).unwrap();
    let mut feed = || feeder.feed(&[0; 512], 0, None).unwrap();
    let [draining, held] = [(); 2].map(|()| {
        feed();
        next_frame(&mut live)
    });
    // SAFETY: the scripted driver ignores the stream.
    unsafe { draining.finish_on(std::ptr::null_mut()) }.unwrap();
    feed();
    let error = live.wait(HOUR).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Hang);
    assert_says(error, &["for work on a loan"]);

    let event_count = live.runtime.consumer.clone();
    let epoch = event_count.epoch();
    drop(held);
    assert_ne!(event_count.epoch(), epoch);
    assert_eq!(next_frame(&mut live).number(), 2);
}

#[test]
fn no_frame_comes_after_the_end_from_a_thread_that_was_given_up() {
    let pipeline = small(1).submit(Submit::Streams).hang_limit(Duration::from_secs(2));
    let (mut live, go_on) = held_in("cuStreamSynchronize(stream 1)", pipeline);
    assert!(matches!(live.wait(HOUR), Ok(Next::End)));
    drop(go_on);
    while live.progress().frames.total == 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(matches!(live.wait(HOUR), Ok(Next::End)));
}

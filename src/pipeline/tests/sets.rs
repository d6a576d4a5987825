//! Runs with frame sets. `pipeline/sets/tests.rs` has the matching itself.

use super::support::script::{
    DeferredScript, GRAPH_LAUNCH, end_stream_work, finish_on_scripted_stream,
};
use super::*;
use crate::base::time;
use crate::testing::cuda::ILLEGAL_ADDRESS;
use crate::{Feeder, FrameSet, Metrics, NextSet, Ready, Recording};

const TOLERANCE: Duration = Duration::from_millis(2);

/// Two fed sources on one trigger, whose stamps the test chooses.
struct Rig {
    live: Live,
    feeders: [Feeder; 2],
    metrics: Metrics,
    origin: Duration,
}

fn stereo() -> Pipeline {
    let camera =
        |name| fed_pipeline(Source::fed().name(name).triggered(true)).backend(Backend::Cpu);
    camera("left").beside(camera("right")).sync_tolerance(TOLERANCE)
}

/// A timeout that no stall of the machine reaches.
fn patient_stereo() -> Pipeline {
    stereo().sync_timeout(Duration::from_secs(60))
}

impl Rig {
    fn new(pipeline: Pipeline) -> Self {
        Self::start(pipeline.prepare().unwrap())
    }

    /// A rig whose second set is held back, because a scripted stream still reads the first one's
    /// left frame. The right source is on the CPU.
    fn behind_a_stream(script: &'static Script, hang_limit: Duration) -> Self {
        let camera = |name| fed_pipeline(Source::fed().name(name).triggered(true));
        let left = camera("left").submit(Submit::Graph).max_loans(1).hang_limit(hang_limit);
        let pair = left.beside(camera("right").backend(Backend::Cpu)).sync_tolerance(TOLERANCE);
        let pair = pair.sync_timeout(Duration::from_secs(60));
        let mut rig = Self::start(pair.prepare_with(script.driver()).unwrap());
        rig.feed_both(0);
        finish_on_scripted_stream(rig.next_set().into_frames().remove(0));
        rig.feed_both(1);
        assert!(matches!(rig.live.wait_set(Duration::ZERO), Ok(NextSet::Timeout)));
        rig
    }

    fn start(ready: Ready) -> Self {
        let metrics = ready.metrics();
        let live = ready.start();
        let feeders = [0, 1].map(|source| live.feeder(source).unwrap());
        Self {
            live,
            feeders,
            metrics,
            origin: Duration::from_nanos(time::now()) - Duration::from_secs(5),
        }
    }

    /// Feeds the frame of one moment, whose pixels are its number and its source.
    fn feed(&mut self, source: usize, moment: u8, late_by_us: u64) {
        let stamp = self.origin + Duration::from_micros(10_000 * u64::from(moment) + late_by_us);
        let pixels = [2 * moment + source as u8; FED_FRAME.len()];
        self.feeders[source].feed(&pixels, moment.into(), Some(stamp)).unwrap();
    }

    fn feed_both(&mut self, moment: u8) {
        self.feed(0, moment, 0);
        self.feed(1, moment, 300);
    }

    fn next_set(&mut self) -> FrameSet {
        match self.live.wait_set(WAIT_LIMIT).unwrap() {
            NextSet::Set(set) => set,
            other => panic!("expected a set, but got {other:?}"),
        }
    }
}

fn levels(set: &FrameSet) -> Vec<u8> {
    set.frames().iter().map(|frame| frame.copy_rgb().unwrap()[0]).collect()
}

#[test]
fn a_set_has_the_frames_of_one_moment_and_all_else_is_reported_and_recorded() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.sfr");
    let mut rig = Rig::new(patient_stereo().record(&path));

    // The left camera is three frames ahead.
    (0..4).for_each(|moment| rig.feed(0, moment, 0));
    assert!(matches!(rig.live.wait_set(Duration::ZERO).unwrap(), NextSet::Timeout));
    rig.feed(1, 0, 300);
    let first = rig.next_set();
    assert_eq!(levels(&first), [0, 1]);
    assert!(first.is_complete());
    assert_eq!(first.skew(), Duration::from_micros(300));
    assert_eq!(first.captured_at_monotonic(), rig.origin);

    // The right one loses a frame, and stamps another too late.
    rig.feed(1, 2, 300);
    assert_eq!(levels(&rig.next_set()), [4, 5]);
    rig.feed(1, 3, 2001);
    (4..12).for_each(|moment| rig.feed_both(moment));
    let newest = rig.next_set();
    assert_eq!(levels(&newest), [22, 23]);
    assert_eq!(levels(&first), [0, 1], "a loan is not overwritten");

    rig.feed_both(12);
    assert_eq!(rig.live.wait_set(WAIT_LIMIT).unwrap_err().kind(), ErrorKind::TooManyLoans);
    newest.finish();
    assert_eq!(levels(&rig.next_set()), [24, 25]);
    first.finish();

    let report = rig.live.stop().unwrap();
    assert_eq!((report.complete_sets(), report.unmatched()), (11, 3));
    assert_eq!(report.set_skew().max, Some(Duration::from_micros(300)));
    let lost_and_unmatched_and_not_taken = 1 + 3 + 2 * 7;
    assert_eq!(report.missed(), lost_and_unmatched_and_not_taken);
    assert_says(
        report.verdict(),
        &["11 frame sets were complete, and 3 frames had no partner (mainly out_of_tolerance)."],
    );
    assert_says(
        &report,
        &["1 frame of left, from frame 1: partner_missed, right's frame of that moment was lost"],
    );
    assert_says(
        &rig.metrics,
        &[
            r#"unmatched_frames_total{reason="partner_missed",source="left"} 1"#,
            r#"unmatched_frames_total{reason="out_of_tolerance",source="right"} 1"#,
            r#"set_skew_seconds_count{source="right"} 11"#,
        ],
    );
    let replayed = Recording::open(&path).unwrap().report().clone();
    assert_eq!(json(&replayed)["sets"], json(&report)["sets"]);
    assert_eq!(replayed.verdict(), report.verdict());
}

#[test]
fn a_silent_source_is_left_out_and_its_frame_is_then_too_late() {
    let mut rig = Rig::new(stereo().sync_timeout(Duration::from_millis(1)));
    rig.feed(1, 0, 0);
    drop(rig.next_set());
    rig.feed(0, 1, 0);
    let alone = rig.next_set();
    assert!(!alone.is_complete() && alone.frame(1).is_none());
    assert_eq!(levels(&alone), [2]);
    drop(alone);

    rig.feed(1, 1, 0);
    let Rig { mut live, feeders, .. } = rig;
    drop(feeders);
    assert!(matches!(live.wait_set(WAIT_LIMIT).unwrap(), NextSet::End));
    let report = live.stop().unwrap();
    let sets = &json(&report)["sets"];
    let reasons = sets["reasons"].as_array().unwrap().iter().map(|row| row["reason"].clone());
    assert_eq!(Vec::from_iter(reasons), ["source_silent", "before_start", "too_late"]);
    // The frame that the consumer got is no miss.
    assert_eq!(sets["missed"], 1);
}

#[test]
fn a_late_set_is_blamed_on_the_wait_for_a_partner_or_on_the_named_span() {
    for (is_partner_late, span) in [(true, "waiting for its partners"), (false, "depth")] {
        let camera = || {
            let pipeline = fed_pipeline(Source::fed().triggered(true)).backend(Backend::Cpu);
            pipeline.end_to_end_deadline(Duration::from_nanos(1))
        };
        let stereo = camera().beside(camera()).sync_tolerance(Duration::from_secs(60));
        let mut rig = Rig::new(stereo.sync_timeout(Duration::from_secs(60)));
        rig.feeders[0].feed(&FED_FRAME, 0, None).unwrap();
        if is_partner_late {
            std::thread::sleep(Duration::from_secs(1));
        }
        rig.feeders[1].feed(&FED_FRAME, 0, None).unwrap();
        let set = rig.next_set();
        set.time("depth", || (!is_partner_late).then(stall_past_deadline));
        set.finish();

        let report = rig.live.stop().unwrap();
        assert_eq!(report.late_end_to_end(), 2);
        assert_eq!(json(&report.of_source(0).unwrap())["incidents"][0]["span"], span);
    }
}

#[test]
fn the_sets_of_a_consumer_that_stays_away_are_counted_meanwhile() {
    let camera = || {
        fed_pipeline(Source::fed().triggered(true)).backend(Backend::Cpu).end_to_end_deadline(HOUR)
    };
    let stereo =
        camera().beside(camera()).sync_tolerance(TOLERANCE).sync_timeout(Duration::from_secs(60));
    let mut rig = Rig::new(stereo);
    (0..10).for_each(|moment| rig.feed_both(moment));
    eventually(|| rig.metrics.to_string().contains(r#"not_taken_total{source="fed#1"} 9"#));
}

#[test]
fn a_set_behind_a_stream_that_hangs_is_an_error_until_that_work_ends() {
    let script = Script::new(|_| OK);
    let mut rig = Rig::behind_a_stream(script, Duration::from_secs(2));
    let error = rig.live.wait_set(WAIT_LIMIT).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Hang);
    assert_says(error, &["left", "for work on a loan"]);

    end_stream_work(script);
    let numbers: Vec<_> = rig.next_set().frames().iter().map(Frame::number).collect();
    assert_eq!(numbers, [1, 1]);
}

#[test]
fn after_a_gpu_fault_no_set_waits_for_a_stream() {
    let faulting =
        DeferredScript::new(|_, step| if step.text == GRAPH_LAUNCH { ILLEGAL_ADDRESS } else { OK });
    let rig = Rig::behind_a_stream(faulting.script, 2 * WAIT_LIMIT);
    let Rig { mut live, feeders: [mut left, right], .. } = rig;
    faulting.activate();
    assert_eq!(left.feed(&FED_FRAME, 2, None).unwrap_err().kind(), ErrorKind::Ended);
    drop(right);
    assert!(matches!(live.wait_set(WAIT_LIMIT), Ok(NextSet::End)));
    assert_says(live.stop().unwrap_err(), &["ILLEGAL_ADDRESS"]);
}

#[test]
fn files_that_were_saved_side_by_side_play_in_step() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["left", "right"].map(|name| folder.path().join(name));
    // The right camera's file begins two frames later.
    for (path, first) in paths.iter().zip([0_u8, 2]) {
        let mut file = b"steadyframe frames 1\n".to_vec();
        file.extend(br#"{"source":"x","width":32,"height":16,"format":"grey","matrix":"bt601","range":"full","fps":10,"frame_bytes":512,"planes":[[0,32]],"unix_offset_ns":0}"#);
        file.push(b'\n');
        for moment in first..12 {
            let at_ns = 100_000_000 * u64::from(moment);
            file.extend(format!("{{\"frame\":{},\"at_ns\":{at_ns}}}\n", moment - first).bytes());
            file.extend([moment; 512]);
        }
        std::fs::write(path, file).unwrap();
    }
    let [left, right] = paths.map(|path| cpu_pipeline(Source::file(path), 12));
    let stereo =
        left.beside(right).sync_tolerance(Duration::ZERO).sync_timeout(Duration::from_secs(60));
    let mut live = stereo.prepare().unwrap().start();
    let mut sets = 0;
    while let NextSet::Set(set) = live.wait_set(WAIT_LIMIT).unwrap() {
        let levels = levels(&set);
        assert_eq!(levels[0], levels[1]);
        sets += 1;
    }
    assert!(sets > 0);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let camera = || cpu_pipeline(Source::synthetic().size(64, 48).fps(30.0), 1);
    let pair = || camera().beside(camera());
    let cases = [
        (camera().sync_tolerance(TOLERANCE), "needs several sources"),
        (pair().sync_depth(8), "add --sync-tolerance"),
        (pair().sync_tolerance(Duration::from_millis(50)), "16.67 ms is enough"),
        (pair().sync_tolerance(Duration::MAX), "can be up to 60s"),
        (pair().sync_tolerance(TOLERANCE).sync_timeout(Duration::ZERO), "raise it"),
        (pair().sync_tolerance(TOLERANCE).sync_depth(1), "2 to 64"),
        (pair().sync_tolerance(TOLERANCE).unpaced(true), "--unpaced"),
        (camera().keep(..).beside(camera().sync_tolerance(TOLERANCE)), "--keep-all"),
    ];
    for (pipeline, words) in cases {
        assert_says(pipeline.prepare().unwrap_err(), &[words]);
    }

    let mut without = pair().prepare().unwrap().start();
    assert_says(without.wait_set(WAIT_LIMIT).unwrap_err(), &["--sync-tolerance"]);
    let loose = || pair().sync_tolerance(Duration::from_millis(25)).prepare().unwrap();
    assert_says(loose().start().wait(WAIT_LIMIT).unwrap_err(), &["wait_set"]);
    let failure = loose().run(|_| {}).unwrap_err();
    assert_says(failure.error(), &["wait_set"]);
    assert_says(&failure.report().warnings()[0], &["two partners"]);
}

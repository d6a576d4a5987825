//! Seeded runs of a pipe on an invented clock. The feeder, the frame loop, the accounts and the
//! recording are the real ones, and take turns on one thread.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fastrand::Rng;

use super::*;
use crate::backend::{Engine, Fault, Job};
use crate::base::error::Result;
use crate::base::span::{self, Activity};
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::diagnose::Tail;
use crate::image::FrameFormat;
use crate::memory::{Allocator, FrameInput, HostBlock, Pool, Slots};
use crate::monitor::analyzer::Analyzer;
use crate::pipeline::realtime::FrameLoop;
use crate::plan::Layout;
use crate::recording::End;
use crate::source::{
    CapturedFrame, Fetched, Filler, FrameReader, FrameReceiver, FrameWait, Idle, Pace, Playback,
    Rate, SourceControl,
};
use crate::testing::invented;
use crate::timing::{Interval, SharedCounters, SourceKind, Timestamp};
use crate::{Branch, PixelFormat, Recording};

const PERIOD: Nanos = 20 * MILLISECOND;
const WORK: Nanos = MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Closed,
    CutOff,
    Stopped,
}

/// What the writer does, and what the frames cost.
#[derive(Clone, Debug)]
struct Story {
    /// Before each frame.
    intervals: Vec<Nanos>,
    /// After the last one.
    last_silence: Nanos,
    ending: Ending,
    /// The processing of the frames that are taken, in turn.
    work: Vec<Nanos>,
    /// A smaller one drops records.
    ring_records: usize,
}

impl Story {
    fn of(parts: &[&[Nanos]]) -> Self {
        Self {
            intervals: parts.concat(),
            last_silence: 0,
            ending: Ending::Closed,
            work: vec![WORK],
            ring_records: 4096,
        }
    }

    /// A start-up, and then frames that are each up to a period late.
    fn undisturbed(random: &mut Rng) -> Self {
        let mut intervals = vec![random.u64(..9 * SECOND), random.u64(..3 * SECOND)];
        let mut late_by = 0;
        for _ in 0..random.usize(..200) {
            let next_late_by = random.u64(..PERIOD - 2 * WORK);
            intervals.push(PERIOD + next_late_by - late_by);
            late_by = next_late_by;
        }
        intervals[1] += PERIOD;
        let (ending, last_silence) = match random.bool() {
            true => (Ending::Closed, random.u64(..SECOND)),
            false => (Ending::Stopped, random.u64(..2 * PERIOD)),
        };
        Self { ending, last_silence, ..Self::of(&[&intervals]) }
    }

    fn disturbed(random: &mut Rng) -> Self {
        let mut intervals = vec![PERIOD; random.usize(1..6)];
        for _ in 0..random.usize(..8) {
            let count = random.usize(1..60);
            match random.u8(..5) {
                0 => intervals.push(random.u64(PERIOD..3 * SECOND)),
                1 => intervals.extend((0..count).map(|_| random.u64(1..PERIOD / 4))),
                2 => intervals.extend(vec![random.u64(PERIOD..9 * PERIOD); count]),
                _ => intervals.extend(vec![PERIOD; count]),
            }
        }
        let work =
            |random: &mut Rng| if random.u8(..20) == 0 { random.u64(..SECOND) } else { WORK };
        Self {
            intervals,
            last_silence: if random.bool() { 0 } else { random.u64(..3 * SECOND) },
            ending: [Ending::Closed, Ending::CutOff, Ending::Stopped][random.usize(..3)],
            work: (0..random.usize(1..40)).map(|_| work(random)).collect(),
            ring_records: if random.u8(..5) == 0 { 16 } else { 4096 },
        }
    }
}

struct Writer {
    frames_left: usize,
    ending: Fetched,
}

impl FrameReader for Writer {
    fn next(&mut self, _: Option<&mut [u8]>, _: &AtomicBool) -> Result<Fetched> {
        let Some(fewer) = self.frames_left.checked_sub(1) else { return Ok(self.ending) };
        self.frames_left = fewer;
        Ok(Fetched::Frame)
    }
}

/// The clock, and the feeder's side of the pipe.
struct World {
    playback: Arc<Playback>,
    filler: Filler,
    /// Of each frame, and last of the end.
    moments: VecDeque<Nanos>,
    is_stopped_at_end: bool,
    has_news: bool,
}

impl World {
    fn pass_until(&mut self, until: Nanos) {
        while let Some(&moment) = self.moments.front().filter(|&&moment| moment <= until) {
            self.moments.pop_front();
            time::skip_ahead(moment - time::now());
            if self.moments.is_empty() && self.is_stopped_at_end {
                self.playback.stop();
            }
            let _ = self.filler.step();
            self.has_news = true;
        }
        time::skip_ahead(until - time::now());
    }
}

struct WaitingReceiver<'a>(Box<dyn FrameReceiver>, &'a RefCell<World>);

impl FrameReceiver for WaitingReceiver<'_> {
    fn next(&mut self, frame_wait: &mut FrameWait, idle: Idle) -> Option<CapturedFrame> {
        let mut world = self.1.borrow_mut();
        if let Some(&moment) = world.moments.front().filter(|_| !world.has_news) {
            world.pass_until(moment);
        }
        world.has_news = false;
        self.0.next(frame_wait, idle)
    }

    fn input(&self) -> FrameInput<'_> {
        self.0.input()
    }

    fn share(&self) -> Option<Arc<HostBlock>> {
        None
    }

    fn release(&mut self) {
        self.0.release();
    }
}

struct TimedEngine<'a, I>(I, &'a RefCell<World>);

impl<I: Iterator<Item = Nanos>> Engine for TimedEngine<'_, I> {
    unsafe fn process(&mut self, _: Job) -> Result<(), Fault> {
        let until = time::now() + self.0.next().unwrap();
        span::timed(Activity::COMPUTING, || self.1.borrow_mut().pass_until(until));
        Ok(())
    }
}

/// The live report, which that of the recording is held against.
fn simulate(story: &Story) -> Report {
    time::freeze();
    let started_at = time::now();
    let format = FrameFormat::new(PixelFormat::Grey, (16, 16), None).unwrap();
    let layout = Layout::new(format, &[Branch::Stats], TensorSpec::new(1, 1), 20).unwrap();
    let pool = Pool::new(&Allocator::Plain, 256).unwrap();
    let playback = Playback::new(pool, Pace::FreeRunning(Rate::Stated(PERIOD)), None);
    let ending = if story.ending == Ending::CutOff { Fetched::CutOff } else { Fetched::End };
    let writer = Box::new(Writer { frames_left: story.intervals.len(), ending });
    let moments = story.intervals.iter().chain([&story.last_silence]).scan(started_at, |at, by| {
        *at += by;
        Some(*at)
    });
    let world = RefCell::new(World {
        filler: Filler::new(playback.clone(), writer),
        playback: playback.clone(),
        moments: moments.collect(),
        is_stopped_at_end: story.ending == Ending::Stopped,
        has_news: false,
    });
    let (mut records, mut recorded) = rtrb::RingBuffer::new(story.ring_records);
    let shared_counters = SharedCounters::default();
    let frame_loop = FrameLoop {
        receiver: &mut WaitingReceiver(playback.receiver(), &world),
        control: playback.as_ref(),
        slots: &Slots::new(&Allocator::Plain, Arc::new(layout), 3, 1).unwrap(),
        engine: &mut TimedEngine(story.work.iter().copied().cycle(), &world),
        records: &mut records,
        save_queue: None,
        shared_counters: &shared_counters,
        consumer: &Default::default(),
        deadline_tracker: None,
        deadline: PERIOD,
        frame_wait: FrameWait::default(),
        is_unpaced: false,
        kept: &[],
        meter: crate::sys::usage::Meter::new(),
        tuning: Default::default(),
    };
    frame_loop.run().unwrap();

    let mut info = invented::info();
    info.backend = "cpu".into();
    info.deadline = PERIOD;
    info.source.kind = Some(SourceKind::Pipe);
    info.source.fps = 1e9 / PERIOD as f64;
    info.source.timestamp.point = Timestamp::LAST_BYTE.into();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut analyzer = Analyzer::new(&[Arc::new(info)], invented::writer(file.path(), None));
    analyzer.writer.as_mut().unwrap().start(started_at, &analyzer.analyses, 1..2);
    let mut since_last_frame = Interval { start: started_at, end: time::now() };
    while let Ok((record, totals)) = recorded.pop() {
        analyzer.examine(0, &record, totals);
        since_last_frame.start = record.done_at;
    }
    let mut counters = shared_counters.read();
    let after_last_frame = counters.close(playback.close().0, shared_counters.last_begun());
    let observed = playback.observed();
    let tail = Tail::of_source(after_last_frame, &counters, since_last_frame, observed.gap);
    let end = End { at: time::now(), observed, tail, ..End::default() };
    let report = analyzer.close(started_at, vec![(counters, end)]);

    let replayed = json(Recording::open(file.path()).unwrap().report());
    for field in ["verdict", "frames", "causes", "incidents", "gaps"] {
        assert_eq!(json(&report)[field], replayed[field], "{story:?}");
    }
    report
}

fn causes(report: &Report) -> Vec<(String, u64)> {
    let causes = json(report)["causes"].as_array().unwrap().clone();
    let cost =
        |it: &Value| (it["cause"].as_str().unwrap().into(), it["frames_missed"].as_u64().unwrap());
    causes.iter().map(cost).filter(|&(_, frames)| frames > 0).collect()
}

#[test]
fn the_fates_add_up_to_the_writers_count_and_the_causes_to_the_misses() {
    let mut with_gaps = 0;
    for seed in 0..300 {
        let story = Story::disturbed(&mut Rng::with_seed(seed));
        let report = simulate(&story);
        let fates = report.frames();
        assert_adds_up(fates);
        let written = story.intervals.len() as u64;
        assert_eq!(fates.processed() + fates.skipped, written, "seed {seed}");
        assert_eq!(fates.corrupt, u64::from(story.ending == Ending::CutOff), "seed {seed}");
        assert_causes_add_up(&report);

        // No more frames are lost than were due, and a long silence costs all of its own.
        let silences = || story.intervals.iter().skip(1).chain([&story.last_silence]);
        let due: u64 = silences().map(|silence| silence / PERIOD).sum();
        assert!(fates.lost <= due, "seed {seed}: {report}");
        let longest = silences().skip(2).max().map_or(0, |&silence| silence);
        if longest > SECOND + PERIOD {
            assert!(fates.missed() + 2 >= longest / PERIOD, "seed {seed}: {report}");
            with_gaps += 1;
        }
        // Only a dropped record or a frame's own work can leave the source out of the blame.
        if story.ring_records > 16 && story.work.iter().all(|&work| work == WORK) {
            assert!(
                causes(&report).iter().all(|(cause, _)| cause == "camera"),
                "seed {seed}: {report}"
            );
            assert!(longest <= SECOND + PERIOD || !json(&report)["gaps"].is_null(), "seed {seed}");
        }
    }
    assert!(with_gaps > 100);
}

#[test]
fn an_undisturbed_writer_raises_no_alarm() {
    for seed in 0..200 {
        let story = Story::undisturbed(&mut Rng::with_seed(seed));
        let report = simulate(&story);
        let frames = story.intervals.len();
        let expected = format!("All {frames} frames kept the deadline of 20.00 ms.");
        assert_eq!(json(&report)["verdict"], expected, "seed {seed}");
    }
}

#[test]
fn a_freeze_is_one_incident_that_costs_the_frames_that_were_due() {
    const STEADY: &[Nanos] = &[PERIOD; 50];
    const FREEZE: &[Nanos] = &[2 * SECOND + PERIOD];
    for (story, total) in [
        (Story::of(&[STEADY, FREEZE, STEADY]), 201),
        // The writer catches up, so the frames that were due are among those that it sent.
        (Story::of(&[STEADY, FREEZE, &[1000; 100], STEADY]), 201),
        (Story::of(&[STEADY, FREEZE]), 151),
        (Story { last_silence: FREEZE[0], ending: Ending::Stopped, ..Story::of(&[STEADY]) }, 150),
    ] {
        let report = simulate(&story);
        let fates = report.frames();
        assert_eq!((fates.total, fates.missed(), report.longest_miss_run()), (total, 100, 100));
        let incident = the_miss(&report);
        assert_eq!(incident["evidence"], serde_json::json!({ "kind": "silent", "for_us": 2e6 }));
        let gap = "no frame came from invented for 2.00 s, starting 1.02 s into the run";
        assert_says(&report, &["Main cause: camera (100)", gap]);
    }
}

#[test]
fn a_writer_that_slows_down_is_named_and_the_pipeline_is_not() {
    let report = simulate(&Story::of(&[&[PERIOD; 100], &[2 * PERIOD; 100]]));
    assert_says(&report, &["The rate fell short", "sent 25.0 fps rather than 50.0"]);
    assert!(json(&report)["steadily_late"].is_null());
}

#[test]
fn frames_that_come_in_bursts_are_not_a_backlog() {
    // Each takes well under a period, but the later ones of a burst wait for the first.
    for burst in [&[2 * PERIOD, 1000][..], &[4 * PERIOD, 1000, 1000, 1000]] {
        let story = Story { work: vec![PERIOD / 10 * 7], ..Story::of(&[&burst.repeat(40)]) };
        let report = simulate(&story);
        assert_eq!(causes(&report), [("camera".into(), report.frames().missed())]);
        assert_eq!(json(&report)["causes"][0]["worst"]["evidence"]["kind"], "burst");
        assert!(json(&report)["steadily_late"].is_null());
    }
}

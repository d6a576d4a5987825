//! Seeded runs of a pipe on a simulated clock. The source's filler, the frame loop, the analysis and
//! the recording are the real ones, and take turns on one thread.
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
use crate::timing::{Interval, RunInfo, SharedCounters, SourceKind, Timestamp};

const PERIOD: Nanos = 20 * MILLISECOND;
/// The usual time that a frame takes to process.
const WORK: Nanos = MILLISECOND;

/// How a run ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// The writer closes the pipe between two frames.
    Closed,
    /// The writer closes the pipe in the middle of a frame.
    CutOff,
    /// The user stops the run.
    Stopped,
}

/// When the pipe's writer sends its frames, and how long they take to process.
#[derive(Clone, Debug)]
struct Scenario {
    /// The time before each frame.
    intervals: Vec<Nanos>,
    /// The time between the last frame and the end.
    last_silence: Nanos,
    ending: Ending,
    /// The processing times of the frames that are taken. The list is repeated as needed.
    work: Vec<Nanos>,
    /// Nothing reads the queue during the run, so a short one drops records.
    record_queue_length: usize,
}

impl Scenario {
    /// Returns a scenario with these intervals, one part after another, and no other disturbance.
    fn of(parts: &[&[Nanos]]) -> Self {
        Self {
            intervals: parts.concat(),
            last_silence: 0,
            ending: Ending::Closed,
            work: vec![WORK],
            record_queue_length: 4096,
        }
    }

    /// Returns a scenario with a slow start, and then frames that are each up to a period late.
    fn undisturbed(random: &mut Rng) -> Self {
        let mut intervals = vec![random.u64(..9 * SECOND), random.u64(..3 * SECOND)];
        let mut late_by = 0;
        for _ in 0..random.usize(..200) {
            let next_late_by = random.u64(..PERIOD - 2 * WORK);
            intervals.push(PERIOD + next_late_by - late_by);
            late_by = next_late_by;
        }
        intervals[1] += PERIOD;
        let ending = if random.bool() { Ending::Closed } else { Ending::Stopped };
        let longest_harmless_silence = if ending == Ending::Closed { SECOND } else { 2 * PERIOD };
        let last_silence = random.u64(..longest_harmless_silence);
        Self { ending, last_silence, ..Self::of(&[&intervals]) }
    }

    /// Returns a scenario with freezes, bursts, slow stretches and slow frames.
    fn disturbed(random: &mut Rng) -> Self {
        let mut intervals = vec![PERIOD; random.usize(1..6)];
        for _ in 0..random.usize(..8) {
            let count = random.usize(1..60);
            match random.u8(..5) {
                // The writer freezes, sends a burst, slows down, or keeps its rate.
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
            record_queue_length: if random.u8(..5) == 0 { 16 } else { 4096 },
        }
    }
}

/// Stands in for the pipe, and has a frame whenever it is read.
struct PipeWriter {
    frames_left: usize,
    ending: Fetched,
}

impl FrameReader for PipeWriter {
    fn next(&mut self, _: Option<&mut [u8]>, _: &AtomicBool) -> Result<Fetched> {
        let Some(fewer) = self.frames_left.checked_sub(1) else { return Ok(self.ending) };
        self.frames_left = fewer;
        Ok(Fetched::Frame)
    }
}

/// Moves the clock, and lets the filler read the pipe whenever the writer has sent something.
struct Simulator {
    playback: Arc<Playback>,
    filler: Filler,
    /// When each remaining frame is sent, followed by when the run ends.
    event_times: VecDeque<Nanos>,
    is_stopped_at_end: bool,
    /// Something has happened since the frame loop last asked for a frame.
    has_new_event: bool,
}

impl Simulator {
    /// Returns a simulator whose scenario starts at the current time.
    fn new(scenario: &Scenario, playback: Arc<Playback>) -> Self {
        let ending = if scenario.ending == Ending::CutOff { Fetched::CutOff } else { Fetched::End };
        let writer = PipeWriter { frames_left: scenario.intervals.len(), ending };

        let mut event_times = VecDeque::new();
        let mut at = time::now();
        for interval in &scenario.intervals {
            at += interval;
            event_times.push_back(at);
        }
        event_times.push_back(at + scenario.last_silence);

        Self {
            filler: Filler::new(playback.clone(), Box::new(writer)),
            playback,
            event_times,
            is_stopped_at_end: scenario.ending == Ending::Stopped,
            has_new_event: false,
        }
    }

    fn advance_to(&mut self, until: Nanos) {
        while let Some(&event_time) = self.event_times.front()
            && event_time <= until
        {
            self.event_times.pop_front();
            time::skip_ahead(event_time - time::now());
            if self.event_times.is_empty() && self.is_stopped_at_end {
                self.playback.stop();
            }
            let _ = self.filler.step();
            self.has_new_event = true;
        }
        time::skip_ahead(until - time::now());
    }
}

/// A receiver that moves the clock to the next event, where the real one would wait for it.
struct SimulatedReceiver<'a> {
    real: Box<dyn FrameReceiver>,
    simulator: &'a RefCell<Simulator>,
}

impl FrameReceiver for SimulatedReceiver<'_> {
    fn next(&mut self, frame_wait: &mut FrameWait, idle: Idle) -> Option<CapturedFrame> {
        let mut simulator = self.simulator.borrow_mut();
        if !simulator.has_new_event
            && let Some(&event_time) = simulator.event_times.front()
        {
            simulator.advance_to(event_time);
        }
        simulator.has_new_event = false;
        self.real.next(frame_wait, idle)
    }

    fn input(&self) -> FrameInput<'_> {
        self.real.input()
    }

    fn share(&self) -> Option<Arc<HostBlock>> {
        None
    }

    fn release(&mut self) {
        self.real.release();
    }
}

/// An engine that computes nothing, and moves the clock by each of `work` in turn.
struct SimulatedEngine<'a, I> {
    work: I,
    simulator: &'a RefCell<Simulator>,
}

impl<I: Iterator<Item = Nanos>> Engine for SimulatedEngine<'_, I> {
    unsafe fn process(&mut self, _: Job) -> Result<(), Fault> {
        let until = time::now() + self.work.next().unwrap();
        span::timed(Activity::COMPUTING, || self.simulator.borrow_mut().advance_to(until));
        Ok(())
    }
}

fn run_info() -> RunInfo {
    let mut info = invented::info();
    info.backend = "cpu".into();
    info.deadline = PERIOD;
    info.source.kind = Some(SourceKind::Pipe);
    info.source.fps = 1e9 / PERIOD as f64;
    info.source.timestamp.point = Timestamp::LAST_BYTE.into();
    info
}

/// Runs the scenario and returns its report, after checking that its recording gives the same.
fn simulate(scenario: &Scenario) -> Report {
    time::freeze();
    let started_at = time::now();
    let format = FrameFormat::new(PixelFormat::Grey, (16, 16), None).unwrap();
    let layout = Layout::new(format, &[Branch::Stats], TensorSpec::new(1, 1), 20).unwrap();
    let pool = Pool::new(&Allocator::Plain, 256).unwrap();
    let playback = Playback::new(pool, Pace::FreeRunning(Rate::Stated(PERIOD)), None);
    let simulator = RefCell::new(Simulator::new(scenario, playback.clone()));
    let (mut records, mut recorded) = rtrb::RingBuffer::new(scenario.record_queue_length);
    let shared_counters = SharedCounters::default();
    let frame_loop = FrameLoop {
        receiver: &mut SimulatedReceiver { real: playback.receiver(), simulator: &simulator },
        control: playback.as_ref(),
        slots: &Slots::new(&Allocator::Plain, Arc::new(layout), 3, 1).unwrap(),
        engine: &mut SimulatedEngine {
            work: scenario.work.iter().copied().cycle(),
            simulator: &simulator,
        },
        records: &mut records,
        save_queue: None,
        shared_counters: &shared_counters,
        consumer: &Default::default(),
        deadline_tracker: None,
        arrivals: None,
        deadline: PERIOD,
        frame_wait: FrameWait::default(),
        is_unpaced: false,
        kept: &[],
        meter: crate::sys::usage::Meter::new(),
        tuning: Default::default(),
    };
    frame_loop.run().unwrap();

    // The rest does what the recorder does, after the run instead of during it.
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut analyzer = Analyzer::new(&[Arc::new(run_info())], invented::writer(file.path(), None));
    analyzer.writer.as_mut().unwrap().start(started_at, &analyzer.analyses, 1..2);
    let mut since_last_frame = Interval { start: started_at, end: time::now() };
    while let Ok((record, totals)) = recorded.pop() {
        analyzer.analyze(0, &record, totals);
        since_last_frame.start = record.done_at;
    }
    let mut counters = shared_counters.read();
    let after_last_frame = counters.close(playback.close().0, shared_counters.last_begun());
    let observed = playback.observed();
    let tail = Tail::of_source(after_last_frame, &counters, since_last_frame, observed.gap);
    let end = End { at: time::now(), observed, tail, ..End::default() };
    let report = analyzer.close(started_at, vec![(counters, end)]);

    let fields = ["verdict", "frames", "causes", "incidents", "gaps"];
    assert_recording_agrees(file.path(), &report, &fields);
    report
}

/// Returns the causes that cost frames, each with the number of those frames.
fn causes(report: &Report) -> Vec<(String, u64)> {
    let mut causes = Vec::new();
    for entry in items(&json(report)["causes"]) {
        let frames_missed = entry["frames_missed"].as_u64().unwrap();
        if frames_missed > 0 {
            causes.push((entry["cause"].as_str().unwrap().to_owned(), frames_missed));
        }
    }
    causes
}

#[test]
fn the_fates_add_up_to_the_writers_count_and_the_causes_to_the_misses() {
    let mut with_gaps = 0;
    for seed in 0..300 {
        let scenario = Scenario::disturbed(&mut Rng::with_seed(seed));
        let report = simulate(&scenario);
        let fates = report.frames();
        let written = scenario.intervals.len() as u64;
        assert_eq!(fates.processed() + fates.skipped, written, "seed {seed}");
        assert_eq!(fates.corrupt, u64::from(scenario.ending == Ending::CutOff), "seed {seed}");
        assert_eq!(fates.failed, 0, "seed {seed}");
        assert_causes_add_up(&report);

        // No more frames are lost than were due, and a long silence costs all that were due in it.
        let silences = || scenario.intervals.iter().skip(1).chain([&scenario.last_silence]);
        let due: u64 = silences().map(|silence| silence / PERIOD).sum();
        assert!(fates.lost <= due, "seed {seed}: {report}");
        let longest = silences().skip(2).copied().max().unwrap_or(0);
        let has_gap = longest > SECOND + PERIOD;
        if has_gap {
            assert!(fates.missed() + 2 >= longest / PERIOD, "seed {seed}: {report}");
            with_gaps += 1;
        }
        // Only a dropped record or a frame's own work can leave the source out of the blame.
        if scenario.record_queue_length > 16 && scenario.work.iter().all(|&work| work == WORK) {
            assert!(
                causes(&report).iter().all(|(cause, _)| cause == "camera"),
                "seed {seed}: {report}"
            );
            assert!(!has_gap || !json(&report)["gaps"].is_null(), "seed {seed}");
        }
    }
    assert!(with_gaps > 100);
}

#[test]
fn an_undisturbed_writer_raises_no_alarm() {
    for seed in 0..200 {
        let scenario = Scenario::undisturbed(&mut Rng::with_seed(seed));
        let report = simulate(&scenario);
        let frames = scenario.intervals.len();
        let expected = format!("All {frames} frames kept the deadline of 20.00 ms.");
        assert_eq!(json(&report)["verdict"], expected, "seed {seed}");
    }
}

#[test]
fn a_freeze_is_one_incident_that_costs_the_frames_that_were_due() {
    const STEADY: &[Nanos] = &[PERIOD; 50];
    const FREEZE: &[Nanos] = &[2 * SECOND + PERIOD];
    for (scenario, total) in [
        (Scenario::of(&[STEADY, FREEZE, STEADY]), 201),
        // The writer catches up, so the frames that were due are among those that it sent.
        (Scenario::of(&[STEADY, FREEZE, &[1000; 100], STEADY]), 201),
        (Scenario::of(&[STEADY, FREEZE]), 151),
        (
            Scenario {
                last_silence: FREEZE[0],
                ending: Ending::Stopped,
                ..Scenario::of(&[STEADY])
            },
            150,
        ),
    ] {
        let report = simulate(&scenario);
        let fates = report.frames();
        assert_adds_up(fates, total);
        assert_eq!(fates.missed(), 100);
        assert_eq!(report.longest_miss_run(), 100);
        let incident = only_miss(&report);
        assert_eq!(incident["evidence"], serde_json::json!({ "kind": "silent", "for_us": 2e6 }));
        let gap = "no frame came from invented for 2.00 s, starting 1.02 s into the run";
        assert_says(&report, &["Main cause: camera (100)", gap]);
    }
}

#[test]
fn a_writer_that_slows_down_is_named_and_the_pipeline_is_not() {
    let report = simulate(&Scenario::of(&[&[PERIOD; 100], &[2 * PERIOD; 100]]));
    assert_says(&report, &["The rate fell short", "sent 25.0 fps rather than 50.0"]);
    assert!(json(&report)["steadily_late"].is_null());
}

#[test]
fn frames_that_come_in_bursts_are_not_a_backlog() {
    // Each frame takes well under a period, but the later ones of a burst wait for the first.
    for burst in [&[2 * PERIOD, 1000][..], &[4 * PERIOD, 1000, 1000, 1000]] {
        let scenario =
            Scenario { work: vec![PERIOD / 10 * 7], ..Scenario::of(&[&burst.repeat(40)]) };
        let report = simulate(&scenario);
        assert_eq!(causes(&report), [("camera".into(), report.frames().missed())]);
        assert_eq!(json(&report)["causes"][0]["worst"]["evidence"]["kind"], "burst");
        assert!(json(&report)["steadily_late"].is_null());
    }
}

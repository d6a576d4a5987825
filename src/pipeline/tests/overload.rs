//! Whatever goes wrong, and whenever the run is stopped, every frame has one fate.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::support::script::{DeferredScript, GRAPH_LAUNCH, assert_all_freed, count_steps};
use super::*;
use crate::Wait;
use crate::backend::cpu::CpuEngine;
use crate::image::FrameFormat;
use crate::memory::{Allocator, Pool, Slots};
use crate::pipeline::realtime::FrameLoop;
use crate::plan::Layout;
use crate::source::{HelperThread, Pace, Playback, Scene};
use crate::testing::cuda::UNKNOWN;
use crate::timing::SharedCounters;

/// A paced run that cannot keep up.
#[derive(Clone, Debug)]
struct Overload {
    fps: f64,
    frames: u64,
    /// How long each launch takes, in turn.
    stalls: Vec<Duration>,
    deadline: Duration,
    /// The launch that fails, counted from 0.
    failing_launch: Option<usize>,
    /// When the run is stopped. Without this, a slow consumer takes results until the end.
    stop_after: Option<Duration>,
    keeps_all_frames: bool,
    wait: Wait,
}

prop_compose! {
    fn any_overload()(
        fps in prop::sample::select(&[2000.0, 10_000.0, 100_000.0][..]),
        frames in 1..120_u64,
        stalls_us in prop::collection::vec(prop_oneof![4 => 0..200_u64, 1 => 0..8000_u64], 1..12),
        deadline_us in 1..3000_u64,
        failing_launch in prop::option::weighted(0.3, 0..10_usize),
        stop_after_us in prop::option::weighted(0.3, 0..10_000_u64),
        keeps_all_frames in any::<bool>(),
        wait in prop::sample::select(&[Wait::Spin, Wait::Hybrid][..]),
    ) -> Overload {
        Overload {
            fps,
            frames,
            stalls: stalls_us.into_iter().map(Duration::from_micros).collect(),
            deadline: Duration::from_micros(deadline_us),
            failing_launch,
            stop_after: stop_after_us.map(Duration::from_micros),
            keeps_all_frames,
            wait,
        }
    }
}

impl Overload {
    fn script(&self) -> DeferredScript {
        let Self { stalls, failing_launch, .. } = self.clone();
        DeferredScript::new(move |_, step| {
            if step.text != GRAPH_LAUNCH {
                return OK;
            }
            std::thread::sleep(stalls[step.repeat % stalls.len()]);
            if Some(step.repeat) == failing_launch { UNKNOWN } else { OK }
        })
    }

    fn run(&self, deferred: &DeferredScript) -> Result<Report, Failure> {
        let kept_frames = if self.keeps_all_frames { self.frames } else { 0 };
        let pipeline = Pipeline::new(Source::synthetic().size(16, 16).fps(self.fps))
            .tensor(TensorSpec::new(1, 1))
            .frames(self.frames)
            .deadline(self.deadline)
            .hang_limit(HOUR)
            .wait(self.wait)
            .keep(0..kept_frames);
        let ready = pipeline.prepare_with(deferred.script.driver()).unwrap();
        deferred.script.take_log();
        deferred.activate();

        let mut live = ready.start();
        match self.stop_after {
            Some(time) => std::thread::sleep(time),
            // The pause between two polls makes this a slow consumer.
            None => eventually(|| matches!(next_event(&mut live), Next::End)),
        }
        live.stop()
    }

    fn check(&self) {
        let deferred = self.script();
        let outcome = self.run(&deferred);
        let report = outcome.as_ref().unwrap_or_else(Failure::report);
        let fates = report.frames();

        if outcome.is_ok() && self.stop_after.is_none() {
            assert_adds_up(fates, self.frames);
        } else {
            assert!(fates.total <= self.frames, "{fates}");
        }
        assert_causes_add_up(report);

        let finished = count_steps(&deferred.script.take_log(), "kernel(stats)") as u64;
        assert_eq!(fates.processed(), finished);
        assert_eq!(report.latency().count, finished);
        assert_eq!(fates.failed, u64::from(outcome.is_err()));
        assert_eq!(fates.late > 0, report.latency().max > Some(self.deadline));
        assert_all_freed(deferred.script);
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 96,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_fates_add_up_under_any_overload(overload in any_overload()) {
        overload.check();
    }
}

#[test]
fn a_full_record_queue_loses_detail_but_no_count() {
    let format = FrameFormat::new(PixelFormat::Grey, (16, 16), None).unwrap();
    let layout = Layout::new(format.clone(), &[Branch::Stats], TensorSpec::default(), 20);
    let layout = Arc::new(layout.unwrap());
    let pool = Pool::new(&Allocator::Plain, 256).unwrap();
    let scene = Box::new(Scene::new(&format));
    let mut source = Playback::start(pool, Pace::Unpaced, Some(100), scene);
    // Nothing reads the records, so the queue is full after eight frames.
    let (mut records, unread) = rtrb::RingBuffer::new(8);
    let counters = SharedCounters::default();

    std::thread::scope(|scope| {
        for HelperThread { body, .. } in source.helpers {
            scope.spawn(body);
        }
        let frame_loop = FrameLoop {
            save_queue: None,
            deadline_tracker: None,
            arrivals: None,
            tuning: Default::default(),
            receiver: source.receiver.as_mut(),
            control: source.control.as_ref(),
            slots: &Slots::new(&Allocator::Plain, layout.clone(), 3, 1).unwrap(),
            engine: &mut CpuEngine::new(layout.clone(), false).unwrap(),
            records: &mut records,
            shared_counters: &counters,
            consumer: &Default::default(),
            deadline: u64::MAX,
            frame_wait: Default::default(),
            is_unpaced: true,
            kept: &[],
            meter: crate::sys::usage::Meter::new(),
        };
        frame_loop.run().unwrap();
    });
    assert_eq!(counters.read().fates().on_time, 100);
    assert_eq!(unread.slots(), 8);
    assert_eq!(counters.read().records_dropped, 92);
}

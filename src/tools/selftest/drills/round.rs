//! One round of a drill: a recorded run, with stalls of varied lengths at varied moments.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::child::cannot;
use super::drill::{Drill, PERIOD};
use super::injector::FaultInjector;
use super::readers::{StallRequest, sleep};
use crate::backend::open_gpu;
use crate::base::error::{ErrorKind, Result};
use crate::base::time::{self, Nanos, SECOND};
use crate::pipeline::Hooks;
use crate::sys::cuda::Api;
use crate::timing::Interval;
use crate::{Backend, Branch, Live, Next, Pipeline, Source, Submit, TensorSpec, Wait};

/// The rounds take these settings in turn, so that stalls land in every kind of span.
pub(super) const SETTINGS: [(Submit, Wait); 5] = [
    (Submit::Armed, Wait::Hybrid),
    (Submit::Graph, Wait::Hybrid),
    (Submit::Streams, Wait::Hybrid),
    (Submit::Graph, Wait::Spin),
    (Submit::Streams, Wait::Sleep),
];

pub(super) struct Round<'a> {
    pub(super) drill: Drill,
    pub(super) backend: Backend,
    /// The round's number within its drill, which selects the settings.
    pub(super) index: u64,
    /// How many stalls to provoke.
    pub(super) stalls: u64,
    /// Where to write the recording. The stalls' times go beside it, as JSON.
    pub(super) recording: &'a Path,
}

/// Runs a round in this process.
pub(super) fn run(round: &Round) -> Result<()> {
    let &Round { drill, backend, index, stalls, recording } = round;
    let (submit, wait) = SETTINGS[index as usize % SETTINGS.len()];
    let gpu = open_gpu(backend, wait, Api::load)?;
    let pipeline = describe_pipeline(drill, gpu.is_some(), submit).backend(backend).wait(wait);
    let mut hooks = Hooks::default();
    let mut injector = FaultInjector::new(drill, gpu, recording.with_extension("swap"))?;
    let pipeline = injector.install(pipeline.record(recording).overwrite(true), &mut hooks);
    let mut live = pipeline.prepare_with(hooks)?.start();

    let is_over = AtomicBool::new(false);
    let consumer_stall = injector.consumer_stall();
    let times = std::thread::scope(|scope| {
        scope.spawn(|| consume(&mut live, &is_over, &consumer_stall));
        let times = provoke(&mut injector, stalls);
        is_over.store(true, SeqCst);
        times
    });

    if let Err(failure) = live.stop() {
        let is_expected = drill == Drill::StuckCall && failure.error().kind() == ErrorKind::Hang;
        if !is_expected {
            return Err(failure.into());
        }
    }
    let json = serde_json::json!(times?).to_string();
    std::fs::write(recording.with_extension("json"), json)
        .map_err(cannot("write the stalls' times"))
}

fn describe_pipeline(drill: Drill, has_gpu: bool, submit: Submit) -> Pipeline {
    // The frames are small enough for the slowest board, or for two cores, to keep the pace.
    let side = if has_gpu { 320 } else { 160 };
    // `Auto` arms where it can, and gives graphs on a driver that cannot.
    let submit = if has_gpu && submit != Submit::Armed { submit } else { Submit::Auto };
    let source = Source::synthetic().size(2 * side, 3 * side / 2).fps((SECOND / PERIOD) as f64);
    let pipeline = Pipeline::new(source).submit(submit).alone_on_gpu(true);
    if matches!(drill, Drill::OtherStream | Drill::OtherProcess) {
        // This gives `unpack` two passes, so that the other work can also come between those.
        let tensor = TensorSpec::new(side / 2, side / 2);
        return pipeline.tensor(tensor).omit_picture(true).early(Branch::Tensor);
    }
    pipeline.tensor(TensorSpec::new(side, side))
}

/// Takes and drops the results until the round is over, and sleeps whenever `stall` asks.
fn consume(live: &mut Live, is_over: &AtomicBool, stall: &StallRequest) {
    while !is_over.load(SeqCst) {
        if matches!(live.wait(Duration::from_millis(10)), Ok(Next::End)) {
            return;
        }
        stall.sleep_if_requested();
    }
}

/// Provokes `count` stalls, and returns their times.
fn provoke(injector: &mut FaultInjector, count: u64) -> Result<Vec<Interval>> {
    let mut random = fastrand::Rng::with_seed(time::now());
    // The run needs some undisturbed frames to learn its baseline.
    sleep(40 * PERIOD);
    let mut times = Vec::new();
    for _ in 0..count {
        let start = time::now();
        // The lengths go from 1.5 ms to 30 ms, evenly on a logarithmic scale.
        let length = (1.5e6 * 20_f64.powf(random.f64())) as Nanos;
        injector.stall(length, &mut random)?;
        times.push(Interval { start, end: time::now() });
        sleep(random.u64(6 * PERIOD..10 * PERIOD));
    }
    Ok(times)
}

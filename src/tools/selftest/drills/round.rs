//! One recorded run, with stalls of varied lengths at varied moments.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::stalls::FaultInjector;
use super::{Drill, cannot};
use crate::backend::open_gpu;
use crate::base::error::{ErrorKind, Result};
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::pipeline::Hooks;
use crate::sys::cuda::Api;
use crate::timing::Interval;
use crate::{Backend, Live, Next, Pipeline, Source, Submit, TensorSpec, Wait};

pub(super) const PERIOD: Nanos = 5 * MILLISECOND;
/// The rounds take these in turn, so that stalls land in every kind of span.
pub(super) const SETTINGS: [(Submit, Wait); 5] = [
    (Submit::Armed, Wait::Hybrid),
    (Submit::Graph, Wait::Hybrid),
    (Submit::Streams, Wait::Hybrid),
    (Submit::Graph, Wait::Spin),
    (Submit::Streams, Wait::Sleep),
];

/// Writes the recording to `path`, and beside it when each stall was.
pub(super) fn play(
    drill: Drill,
    backend: Backend,
    index: u64,
    stalls: u64,
    path: &Path,
) -> Result<()> {
    let (submit, wait) = SETTINGS[index as usize % SETTINGS.len()];
    let gpu = open_gpu(backend, wait, Api::load)?;
    // Small enough for the slowest board, and for two cores, to keep the pace.
    let (side, submit) = if gpu.is_some() { (320, submit) } else { (160, Submit::Auto) };
    let source = Source::synthetic().size(2 * side, 3 * side / 2).fps((SECOND / PERIOD) as f64);
    let pipeline = Pipeline::new(source)
        .tensor(TensorSpec::new(side, side))
        .backend(backend)
        // So that a driver which cannot arm gets graphs.
        .submit(if submit == Submit::Armed { Submit::Auto } else { submit })
        .alone_on_gpu(true)
        .wait(wait);
    let mut hooks = Hooks::default();
    let mut injector = FaultInjector::new(drill, gpu, path.with_extension("swap"))?;
    let pipeline = injector.resources(pipeline.record(path).overwrite(true), &mut hooks);
    let mut live = pipeline.prepare_with(hooks)?.start();
    let is_over = AtomicBool::new(false);

    let consumer = injector.consumer_nap();
    let times = std::thread::scope(|scope| {
        scope.spawn(|| consume(&mut live, &is_over, || consumer.take()));
        let times = provoke(&mut injector, stalls);
        is_over.store(true, SeqCst);
        times
    });
    match live.stop() {
        Err(failure)
            if !(drill == Drill::StuckCall && failure.error().kind() == ErrorKind::Hang) =>
        {
            Err(failure.into())
        }
        _ => std::fs::write(path.with_extension("json"), serde_json::json!(times?).to_string())
            .map_err(cannot("write the stalls' times")),
    }
}

fn consume(live: &mut Live, is_over: &AtomicBool, dawdle: impl Fn()) {
    while !is_over.load(SeqCst) && !matches!(live.wait(Duration::from_millis(10)), Ok(Next::End)) {
        dawdle();
    }
}

fn provoke(injector: &mut FaultInjector, stalls: u64) -> Result<Vec<Interval>> {
    let mut random = fastrand::Rng::with_seed(time::now());
    let pause = |nanos| std::thread::sleep(Duration::from_nanos(nanos));
    // Time to learn what is usual.
    pause(40 * PERIOD);
    let stall = |_| {
        // From 1.5 ms to 30 ms, with as many short as long.
        let start = time::now();
        let length = (1.5e6 * 20_f64.powf(random.f64())) as Nanos;
        injector.stall(length, &mut random)?;
        let end = time::now();
        pause(random.u64(6 * PERIOD..10 * PERIOD));
        Ok(Interval { start, end })
    };
    (0..stalls).map(stall).collect()
}

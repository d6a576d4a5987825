//! The body of `benches/accounting.rs`: the real frame loop under `graph`, with the accounting
//! switched on and off from one frame to the next.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::Arc;

use super::frame_loop::FrameLoop;
use super::warm_up::WarmUpRun;
use crate::backend::cuda::{CudaEngine, Launch};
use crate::backend::open_gpu;
use crate::backend::{Backend, Engine, Fault, Job, Wait};
use crate::base::error::{Error, Result};
use crate::base::{span, time};
use crate::image::{FrameFormat, PixelFormat, TensorSpec};
use crate::memory::{Allocator, Pool, Slots};
use crate::plan::{Branch, Layout};
use crate::source::{Pace, Playback, Scene, Started, Timetable};
use crate::sys;
use crate::sys::cuda::Api;
use crate::sys::usage::Meter;
use crate::timing::Record;

/// Each is an engine, and whether spans are taken. Engine 1 reads no timer in its kernels, and
/// engine 2 is a twin of engine 0.
const ARMS: [(usize, bool); 4] = [(0, true), (0, false), (1, false), (2, false)];
const DIFFERENCES: [(&str, usize, usize); 3] = [
    ("spans on the host", 0, 1),
    ("the kernels' stamps", 1, 2),
    ("control: two equal engines", 1, 3),
];

struct InTurn {
    engines: Vec<CudaEngine>,
    /// The arm of each frame. They are shuffled, so that none always follows another.
    order: Vec<usize>,
    done: usize,
}

impl Engine for InTurn {
    unsafe fn process(&mut self, job: Job) -> Result<(), Fault> {
        // SAFETY: the caller's promise is the same, and all engines share one layout.
        let processed = unsafe { self.engines[ARMS[self.order[self.done]].0].process(job) };
        self.done += 1;
        span::IS_ON.set(ARMS[self.order[self.done]].1);
        processed
    }
}

fn without_stamps(launches: &mut [Launch]) {
    for launch in launches {
        let ptx = launch
            .ptx
            .to_string_lossy()
            .replace("%globaltimer_hi", "0")
            .replace("%globaltimer_lo", "0");
        launch.ptx = Box::leak(CString::new(ptx).unwrap_or_default().into_boxed_c_str());
    }
}

/// Runs 1080p YUYV frames, and says what the accounting adds to their processing.
pub fn measure(fps: f64, frames: usize) -> Result<String> {
    let gpu = open_gpu(Backend::Cuda, Wait::Hybrid, Api::load)?.ok_or(Error::settings("no GPU"))?;
    let format = FrameFormat::new(PixelFormat::Yuyv, (1920, 1080), None)?;
    let layout = Arc::new(Layout::new(format.clone(), Branch::ALL, TensorSpec::default(), 20)?);
    let allocator = Allocator::Cuda(gpu.clone());
    let mut pool = Pool::new(&allocator, format.frame_bytes())?;
    let slots = Slots::new(&allocator, layout.clone(), 4, 2)?;
    let mut warm_up_run = WarmUpRun::new(&mut pool, &slots);
    let engine = |index| {
        let mut engine = CudaEngine::new(
            &gpu,
            layout.clone(),
            Wait::Hybrid,
            if index == 1 { without_stamps } else { |_: &mut [Launch]| {} },
        )?;
        warm_up_run.round(&mut engine)?;
        engine.capture_graph()?;
        warm_up_run.round(&mut engine).map(|_| engine)
    };
    let engines = (0..3).map(engine).collect::<Result<_>>()?;
    warm_up_run.finish();

    let mut order: Vec<_> = (0..=frames).map(|frame| frame % ARMS.len()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order[1..]);
    let scene = Box::new(Scene::new(&format));
    let mut engine = InTurn { engines, order, done: 0 };
    let Started { mut receiver, control, helpers } =
        Playback::start(pool, Pace::Scheduled(Timetable::even(fps)), Some(frames as u64), scene);
    let (mut records, recorded) = rtrb::RingBuffer::new(frames);
    span::post_calls_on(Arc::default());
    span::IS_ON.set(true);
    sys::sched::wake_punctually();
    std::thread::scope(|scope| {
        helpers.into_iter().for_each(|(_, body)| _ = scope.spawn(body));
        let shared_counters = &Default::default();
        let consumer = &Default::default();
        let meter = Meter::new();
        let receiver = receiver.as_mut();
        let control = control.as_ref();
        let slots = &slots;
        let engine = &mut engine;
        let records = &mut records;
        FrameLoop {
            receiver,
            control,
            slots,
            engine,
            records,
            save_queue: None,
            deadline_tracker: None,
            shared_counters,
            consumer,
            deadline: 0,
            frame_wait: Default::default(),
            is_unpaced: false,
            kept: &[],
            meter,
            tuning: Default::default(),
        }
        .run()
        .inspect_err(|_| control.stop())
    })?;
    Ok(format!(
        "{}, {frames} frames at {fps} fps\n{}",
        gpu.device,
        tabulate(recorded, &engine.order)
    ))
}

fn tabulate(
    mut recorded: rtrb::Consumer<(Record, crate::timing::FrameCounters)>,
    order: &[usize],
) -> String {
    let mut times = ARMS.map(|_| Vec::new());
    for ((record, _), &arm) in std::iter::from_fn(|| recorded.pop().ok()).zip(order) {
        times[arm].push(time::micros(record.processing()));
    }
    // A median, and its standard error: half the distance between the ranks one deviation away.
    let medians = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        let middle = times.len() / 2;
        let deviation = times.len().isqrt() / 2;
        (times[middle], (times[middle + deviation] - times[middle - deviation]) / 2.0)
    });
    let line = |(name, with, without): (&str, usize, usize)| {
        let (with, a) = medians[with];
        let (without, b) = medians[without];
        format!(
            "  {name:<28}{:+6.2} ± {:.2} µs  (p50 {with:.1} against {without:.1}: {:.3}×)\n",
            with - without,
            f64::hypot(a, b),
            with / without
        )
    };
    DIFFERENCES.map(line).concat()
}

//! The body of `benches/accounting.rs`, which measures what timing a frame costs. It runs the real
//! frame loop under `graph`, and switches the timing on and off from one frame to the next.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::Arc;

use super::frame_loop::FrameLoop;
use super::warm_up::WarmUpRun;
use crate::backend::cuda::{CudaEngine, Launch};
use crate::backend::{Backend, Engine, Fault, Job, Wait, open_gpu};
use crate::base::error::{Error, Result};
use crate::base::{span, time};
use crate::image::{FrameFormat, PixelFormat, TensorSpec};
use crate::memory::{Allocator, Pool, Slots};
use crate::monitor::records;
use crate::plan::{Branch, Layout};
use crate::source::{HelperThread, Pace, Playback, Scene, Started, Timetable};
use crate::sys::cuda::{Api, Context};
use crate::sys::sched;
use crate::sys::usage::Meter;

/// One way to process a frame.
struct Variant {
    engine: usize,
    has_spans: bool,
}

/// Engine 2 is identical to engine 0, and shows how much two engines differ by chance.
const ENGINES: usize = 3;
const ENGINE_WITHOUT_STAMPS: usize = 1;
const VARIANTS: [Variant; 4] = [
    Variant { engine: 0, has_spans: true },
    Variant { engine: 0, has_spans: false },
    Variant { engine: ENGINE_WITHOUT_STAMPS, has_spans: false },
    Variant { engine: 2, has_spans: false },
];
/// The table's rows: a name, and the two variants whose times are subtracted.
const DIFFERENCES: [(&str, usize, usize); 3] = [
    ("spans on the host", 0, 1),
    ("the kernels' stamps", 1, 2),
    ("control: two equal engines", 1, 3),
];

/// An engine that processes each frame with another variant.
struct AlternatingEngine {
    engines: Vec<CudaEngine>,
    /// The variant of each frame. They are shuffled, so that none always follows another.
    order: Vec<usize>,
    frames_done: usize,
}

impl AlternatingEngine {
    fn next_variant(&self) -> &'static Variant {
        &VARIANTS[self.order[self.frames_done]]
    }
}

impl Engine for AlternatingEngine {
    unsafe fn process(&mut self, job: Job) -> Result<(), Fault> {
        let engine = self.next_variant().engine;
        // SAFETY: the caller has made the same promise, and all engines share one layout.
        let result = unsafe { self.engines[engine].process(job) };
        self.frames_done += 1;
        span::IS_ON.set(self.next_variant().has_spans);
        result
    }
}

/// Rewrites the kernels so that they do not read the GPU's timer.
fn remove_stamps(launches: &mut [Launch]) {
    for launch in launches {
        let ptx = launch.ptx.to_string_lossy();
        let ptx = ptx.replace("%globaltimer_hi", "0").replace("%globaltimer_lo", "0");
        launch.ptx = Box::leak(CString::new(ptx).unwrap_or_default().into_boxed_c_str());
    }
}

/// Runs 1080p YUYV frames, and returns a table of what timing adds to their processing.
pub fn measure(fps: f64, frames: usize) -> Result<String> {
    let gpu = open_gpu(Backend::Cuda, Wait::Hybrid, Api::load)?.ok_or(Error::settings("no GPU"))?;
    let format = FrameFormat::new(PixelFormat::Yuyv, (1920, 1080), None)?;
    let layout = Arc::new(Layout::new(format.clone(), Branch::ALL, TensorSpec::default(), 20)?);
    let allocator = Allocator::Cuda(gpu.clone());
    let mut pool = Pool::new(&allocator, format.frame_bytes())?;
    let slots = Slots::new(&allocator, layout, 4, 2)?;
    let engines = warm_engines(&gpu, &mut pool, &slots)?;

    let mut order: Vec<_> = (0..=frames).map(|frame| frame % VARIANTS.len()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order[1..]);
    let mut engine = AlternatingEngine { engines, order, frames_done: 0 };
    let pace = Pace::Scheduled(Timetable::even(fps));
    let scene = Box::new(Scene::new(&format));
    let Started { mut receiver, control, helpers } =
        Playback::start(pool, pace, Some(frames as u64), scene);
    let (mut records, recorded) = rtrb::RingBuffer::new(frames);
    span::post_calls_on(Arc::default());
    span::IS_ON.set(true);
    sched::minimize_timer_slack();
    std::thread::scope(|scope| {
        for HelperThread { body, .. } in helpers {
            scope.spawn(body);
        }
        let frame_loop = FrameLoop {
            receiver: receiver.as_mut(),
            control: control.as_ref(),
            slots: &slots,
            engine: &mut engine,
            records: &mut records,
            save_queue: None,
            deadline_tracker: None,
            arrivals: None,
            shared_counters: &Default::default(),
            consumer: &Default::default(),
            deadline: 0,
            frame_wait: Default::default(),
            is_unpaced: false,
            kept: &[],
            meter: Meter::new(),
            tuning: Default::default(),
        };
        frame_loop.run().inspect_err(|_| control.stop())
    })?;
    let table = tabulate(recorded, &engine.order);
    Ok(format!("{}, {frames} frames at {fps} fps\n{table}", gpu.device))
}

fn warm_engines(gpu: &Arc<Context>, pool: &mut Pool, slots: &Slots) -> Result<Vec<CudaEngine>> {
    let mut warm_up = WarmUpRun::new(pool, slots);
    let mut engines = Vec::new();
    for index in 0..ENGINES {
        let edit_launches = |launches: &mut [Launch]| {
            if index == ENGINE_WITHOUT_STAMPS {
                remove_stamps(launches);
            }
        };
        let mut engine = CudaEngine::new(gpu, slots.layout.clone(), Wait::Hybrid, edit_launches)?;
        warm_up.round(&mut engine)?;
        engine.capture_graph()?;
        warm_up.round(&mut engine)?;
        engines.push(engine);
    }
    warm_up.finish();
    Ok(engines)
}

/// A median and its standard error, in microseconds.
#[derive(Clone, Copy)]
struct Median {
    value: f64,
    error: f64,
}

impl Median {
    /// The error is half the distance between the ranks one standard deviation from the middle.
    fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let middle = times.len() / 2;
        let deviation = times.len().isqrt() / 2;
        let error = (times[middle + deviation] - times[middle - deviation]) / 2.0;
        Self { value: times[middle], error }
    }
}

fn tabulate(mut recorded: records::Consumer, order: &[usize]) -> String {
    let mut times = VARIANTS.map(|_| Vec::new());
    for &variant in order {
        let Ok((record, _)) = recorded.pop() else { break };
        times[variant].push(time::micros(record.processing()));
    }
    let medians = times.map(Median::of);
    let mut table = String::new();
    for (name, with, without) in DIFFERENCES {
        let error = f64::hypot(medians[with].error, medians[without].error);
        let with = medians[with].value;
        let without = medians[without].value;
        table += &format!(
            "  {name:<28}{:+6.2} ± {error:.2} µs  (p50 {with:.1} against {without:.1}: {:.3}×)\n",
            with - without,
            with / without
        );
    }
    table
}

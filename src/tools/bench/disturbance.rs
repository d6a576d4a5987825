//! The loads that can run beside a benchmark. Each acts in bursts, with pauses between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::Sender;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::named::named_enum;
use crate::base::time::{MILLISECOND, Nanos};
use crate::pipeline::Pipeline;
use crate::sys::cuda::{Context, DeviceMemory};
use crate::sys::sched;
use crate::tools::selftest::drills::{Drill, FaultInjector};

const BURST: Nanos = 30 * MILLISECOND;
/// The pause is no multiple of a common frame period, so bursts hit every phase of a frame.
const PAUSE: Duration = Duration::from_millis(37);
const ALLOCATION_BYTES: usize = 256 << 20;

named_enum! {
    /// What runs beside the benchmark.
    pub enum Disturbance as "disturbance" {
        /// Threads that spin on the frame thread's CPU.
        BusyThread = "busy-thread",
        /// A thread that allocates and frees device memory.
        Malloc = "malloc",
        /// Long kernels on another stream.
        OtherStream = "other-stream",
        /// Long kernels from another process.
        OtherProcess = "other-process",
    }
}

/// Runs `work` while another thread makes the disturbance. `work` receives the pipeline with any
/// changes that the disturbance needs, such as the CPU that its frame thread runs on.
pub(super) fn during(
    disturbance: Option<Disturbance>,
    gpu: &Arc<Context>,
    pipeline: Pipeline,
    work: impl FnOnce(Pipeline) -> Result<()>,
) -> Result<()> {
    let Some(disturbance) = disturbance else { return work(pipeline) };
    let (pipeline_sender, pipeline_receiver) = crossbeam_channel::bounded(1);
    let stop = Arc::new(AtomicBool::new(false));
    let thread = sched::spawn("disturbance", {
        let gpu = gpu.clone();
        let stop = stop.clone();
        move || disturb(disturbance, &gpu, pipeline, &pipeline_sender, &stop)
    })?;

    let work_result = match pipeline_receiver.recv() {
        Ok(pipeline) => work(pipeline),
        // The thread failed to set up, and joining it returns the error.
        Err(_) => Ok(()),
    };
    stop.store(true, SeqCst);
    // After a hang the thread may be stuck in the driver as well, so it is not joined.
    if work_result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Hang) {
        return work_result;
    }
    let thread_result = thread
        .join()
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::System, "the disturbing thread panicked")));
    work_result.and(thread_result)
}

/// The body of the disturbing thread. It sends the pipeline back once it is ready, and then makes
/// bursts of load until `stop` is set.
fn disturb(
    disturbance: Disturbance,
    gpu: &Arc<Context>,
    pipeline: Pipeline,
    pipeline_sender: &Sender<Pipeline>,
    stop: &AtomicBool,
) -> Result<()> {
    gpu.make_current();
    // Each disturbance has the name of the drill that makes the same load.
    let drill = disturbance.name().parse::<Drill>()?;
    let mut injector = FaultInjector::new(drill, Some(gpu.clone()), Default::default())?;
    let _ = pipeline_sender.send(injector.install(pipeline, &mut Default::default()));
    while !stop.load(SeqCst) {
        match disturbance {
            Disturbance::Malloc => DeviceMemory::allocate_and_free(gpu, ALLOCATION_BYTES)?,
            _ => injector.stall(BURST, &mut fastrand::Rng::with_seed(1))?,
        }
        std::thread::sleep(PAUSE);
    }
    Ok(())
}

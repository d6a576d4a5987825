//! What can run beside a benchmark. Each acts in bursts, with a pause that no frame rate divides.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::named::named_enum;
use crate::base::time::{MILLISECOND, Nanos};
use crate::pipeline::Pipeline;
use crate::sys::cuda::{Context, DeviceMemory};
use crate::sys::sched;
use crate::tools::selftest::drills::{Drill, FaultInjector};

const BURST: Nanos = 30 * MILLISECOND;
const PAUSE: Duration = Duration::from_millis(37);
const ALLOCATION: usize = 256 << 20;

named_enum! {
    /// What runs beside the benchmark.
    pub enum Disturbance as "disturbance" {
        /// Threads that spin on the frame thread's CPU.
        BusyThread = "busy-thread",
        /// A thread that allocates and frees device memory.
        Malloc = "malloc",
        /// Long kernels on another stream.
        OtherStream = "other-stream",
        /// The same, from another process.
        OtherProcess = "other-process",
    }
}

/// Runs `work`, which gets the pipeline as the disturbance needs it.
pub(super) fn during(
    disturbance: Option<Disturbance>,
    gpu: &Arc<Context>,
    pipeline: Pipeline,
    work: impl FnOnce(Pipeline) -> Result<()>,
) -> Result<()> {
    let Some(disturbance) = disturbance else { return work(pipeline) };
    let (ready, readied) = crossbeam_channel::bounded(1);
    let stop = Arc::new(AtomicBool::new(false));
    let gpu = gpu.clone();
    let is_over = stop.clone();
    let disturb = move || {
        gpu.make_current();
        let mut injector = FaultInjector::new(
            disturbance.name().parse::<Drill>()?,
            Some(gpu.clone()),
            Default::default(),
        )?;
        let _ = ready.send(injector.resources(pipeline, &mut Default::default()));
        while !is_over.load(SeqCst) {
            match disturbance {
                Disturbance::Malloc => DeviceMemory::allocate_and_free(&gpu, ALLOCATION)?,
                _ => injector.stall(BURST, &mut fastrand::Rng::with_seed(1))?,
            }
            std::thread::sleep(PAUSE);
        }
        Ok(())
    };
    let thread = sched::spawn("disturbance", disturb)?;
    let worked = readied.recv().map_or(Ok(()), work);
    stop.store(true, SeqCst);
    // After a hang the thread may be stuck in the driver as well.
    if worked.as_ref().is_err_and(|error| error.kind() == ErrorKind::Hang) {
        return worked;
    }
    let panicked = |_| Err(Error::new(ErrorKind::System, "the disturbing thread panicked"));
    worked.and(thread.join().unwrap_or_else(panicked))
}

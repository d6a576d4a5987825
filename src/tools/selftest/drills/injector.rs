//! How each drill provokes its stalls.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::child::{ChildProcess, cannot, helper_command};
use super::drill::{Drill, PERIOD};
use super::readers::{SleepingReader, StallRequest, SwappingReader, sleep};
use crate::backend::open_gpu;
use crate::base::error::{Error, Result};
use crate::base::time::{self, MICROSECOND, Nanos, SECOND};
use crate::pipeline::Hooks;
use crate::sys::cuda::{Api, Context, DeviceMemory};
use crate::sys::{paging, sched};
use crate::tools::selftest::faulty::{Fault, FaultSwitch, Hog};
use crate::{Backend, Pipeline, Wait};

/// The hang limit of the drill `stuck-call`.
const HANG_LIMIT: Duration = Duration::from_millis(400);
/// The number of busy threads. Linux lets a thread that wakes go before one that has been running,
/// but not before several.
const BUSY_THREADS: usize = 4;
/// The time that the capture buffers, or the slots, can cover. A shorter sleep delays no frame.
const BUFFERED: Nanos = 4 * PERIOD;

/// The argument that makes a helper process run [`serve_as_hog`].
pub(super) const HOG_ROLE: &str = "hog";
/// A [`ChildProcess`] that stops and continues its parent. It must outlive a Ctrl-C, or the parent
/// might never be continued.
const STOP_SCRIPT: &str = r#"trap '' INT TERM HUP; echo; while read -r us; do
    kill -STOP $PPID; sleep "${us}e-6"; kill -CONT $PPID; echo; done"#;

/// The means of one [`Drill`].
pub(crate) enum FaultInjector {
    BusyThreads {
        cpu: usize,
    },
    Sigstop(ChildProcess),
    /// The GPU's buffers are pinned, so on that backend it is code that is evicted.
    EvictCode,
    EvictBuffer {
        stall: Arc<StallRequest>,
        swap_file: PathBuf,
    },
    Malloc(Arc<Context>),
    OtherStream(Hog),
    OtherProcess(ChildProcess),
    SlowKernel {
        switch: Arc<FaultSwitch>,
        hangs: bool,
    },
    SlowConsumer(Arc<StallRequest>),
    LateSource(Arc<StallRequest>),
}

impl FaultInjector {
    /// Prepares a drill. `swap_file` is a path that `evicted-pages` may use for a temporary file.
    pub(crate) fn new(drill: Drill, gpu: Option<Arc<Context>>, swap_file: PathBuf) -> Result<Self> {
        let has_gpu = gpu.is_some();
        let gpu = || gpu.clone().ok_or_else(|| Error::settings(format!("{drill} needs a GPU")));
        Ok(match drill {
            Drill::BusyThread => {
                Self::BusyThreads { cpu: sched::allowed_cpus().pop().unwrap_or(0) }
            }
            Drill::Sigstop => {
                Self::Sigstop(ChildProcess::start(Command::new("sh").args(["-c", STOP_SCRIPT]))?)
            }
            Drill::EvictedPages if has_gpu => Self::EvictCode,
            Drill::EvictedPages => Self::EvictBuffer { stall: Arc::default(), swap_file },
            Drill::Malloc => Self::Malloc(gpu()?),
            Drill::OtherStream => Self::OtherStream(Hog::new(&gpu()?)?),
            Drill::OtherProcess => {
                Self::OtherProcess(ChildProcess::start(helper_command()?.arg(HOG_ROLE))?)
            }
            Drill::SlowKernel | Drill::StuckCall => Self::SlowKernel {
                switch: Arc::new(FaultSwitch::new(&gpu()?)?),
                hangs: drill == Drill::StuckCall,
            },
            Drill::SlowConsumer => Self::SlowConsumer(Arc::default()),
            Drill::LateSource => Self::LateSource(Arc::default()),
        })
    }

    /// Gives the pipeline the settings and the hooks that the drill needs.
    pub(crate) fn install(&self, pipeline: Pipeline, hooks: &mut Hooks) -> Pipeline {
        match self {
            Self::BusyThreads { cpu } => pipeline.cpu(*cpu),
            Self::SlowConsumer(_) => pipeline.keep(..),
            Self::SlowKernel { switch, hangs } => {
                let switch = switch.clone();
                hooks.edit_launches = Box::new(move |launches| switch.install(launches));
                if *hangs { pipeline.hang_limit(HANG_LIMIT) } else { pipeline }
            }
            Self::LateSource(stall) => {
                let stall = stall.clone();
                hooks.wrap_reader =
                    Some(Box::new(|inner| Box::new(SleepingReader { inner, stall })));
                pipeline
            }
            Self::EvictBuffer { stall, swap_file } => {
                let stall = stall.clone();
                let swap_file = swap_file.clone();
                hooks.wrap_reader =
                    Some(Box::new(|inner| Box::new(SwappingReader { inner, stall, swap_file })));
                pipeline
            }
            _ => pipeline,
        }
    }

    /// Returns the requests that the consumer is to obey. Only `slow-consumer` makes any.
    pub(super) fn consumer_stall(&self) -> Arc<StallRequest> {
        if let Self::SlowConsumer(stall) = self { stall.clone() } else { Arc::default() }
    }

    /// Provokes a stall of about this length, and blocks until it is over.
    pub(crate) fn stall(&mut self, length: Nanos, random: &mut fastrand::Rng) -> Result<()> {
        let until = time::now() + length;
        match self {
            Self::BusyThreads { cpu } => std::thread::scope(|scope| {
                for _ in 0..BUSY_THREADS {
                    scope.spawn(|| spin_on(*cpu, until));
                }
            }),
            Self::Sigstop(process) | Self::OtherProcess(process) => process.stall(length)?,
            Self::EvictBuffer { stall, .. } => {
                stall.request(length);
                sleep(BUFFERED + PERIOD);
            }
            Self::EvictCode => {
                paging::evict_code().map_err(cannot("evict pages"))?;
                sleep(2 * PERIOD);
            }
            Self::Malloc(gpu) => {
                while time::now() < until {
                    DeviceMemory::allocate_and_free(gpu, random.usize(16..=512) << 20)?;
                }
            }
            Self::OtherStream(hog) => hog.run(length)?,
            Self::SlowKernel { switch, hangs } => {
                let length = if *hangs { SECOND + length } else { length };
                // The fault is on for one period, so that one frame meets it.
                switch.set(Fault::Delay(Duration::from_nanos(length)));
                sleep(PERIOD);
                switch.set(Fault::Delay(Duration::ZERO));
                sleep(length);
            }
            Self::SlowConsumer(stall) | Self::LateSource(stall) => stall.request(BUFFERED + length),
        }
        Ok(())
    }
}

fn spin_on(cpu: usize, until: Nanos) {
    let _ = sched::pin_to(cpu);
    while time::now() < until {
        std::hint::spin_loop();
    }
}

/// The body of the [`ChildProcess`] that occupies the GPU for `other-process`.
pub(super) fn serve_as_hog() -> Result<()> {
    let Some(gpu) = open_gpu(Backend::Cuda, Wait::Sleep, Api::load)? else {
        return Ok(());
    };
    let hog = Hog::new(&gpu)?;
    let report_ready =
        || writeln!(std::io::stdout()).map_err(cannot("write to the parent process"));
    report_ready()?;
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let Ok(microseconds) = line.parse::<u32>() else { break };
        hog.run(Nanos::from(microseconds) * MICROSECOND)?;
        report_ready()?;
    }
    Ok(())
}

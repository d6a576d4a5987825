//! The means of each drill.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::round::PERIOD;
use super::{Drill, cannot, helper_command};
use crate::backend::open_gpu;
use crate::base::error::{Error, Result};
use crate::base::time::{self, MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::pipeline::Hooks;
use crate::source::{Fetched, FrameReader};
use crate::sys::cuda::{Api, Context, DeviceMemory};
use crate::sys::{paging, sched};
use crate::tools::selftest::faulty::{Fault, FaultSwitch, Hog};
use crate::{Backend, Pipeline, Wait};

const HANG_LIMIT: Duration = Duration::from_millis(400);
/// Linux lets a thread that wakes go before one that has been running, but not before several.
const SPINNERS: usize = 4;
/// The frames that the capture buffers, or the slots, hold. A shorter sleep delays none.
const BUFFERED: Nanos = 4 * PERIOD;

pub(crate) enum FaultInjector {
    Spinners {
        cpu: usize,
    },
    Stopper(ChildProcess),
    /// The GPU's buffers are pinned, so there it is code that is evicted.
    CodeEvictor,
    BufferEvictor {
        order: Arc<Nap>,
        swap: PathBuf,
    },
    Allocator(Arc<Context>),
    Stream(Hog),
    Process(ChildProcess),
    Kernel {
        switch: Arc<FaultSwitch>,
        hangs: bool,
    },
    Consumer(Arc<Nap>),
    Source(Arc<Nap>),
}

fn sleep(time: Nanos) {
    std::thread::sleep(Duration::from_nanos(time));
}

impl FaultInjector {
    pub(crate) fn new(drill: Drill, gpu: Option<Arc<Context>>, scratch: PathBuf) -> Result<Self> {
        let has_gpu = gpu.is_some();
        let gpu = || gpu.clone().ok_or_else(|| Error::settings(format!("{drill} needs a GPU")));
        Ok(match drill {
            Drill::BusyThread => Self::Spinners { cpu: sched::allowed_cpus().pop().unwrap_or(0) },
            Drill::Sigstop => {
                // It must outlive a Ctrl-C, or we might never be continued.
                let script = r#"trap '' INT TERM HUP; echo; while read -r us; do
                    kill -STOP $PPID; sleep "${us}e-6"; kill -CONT $PPID; echo; done"#;
                Self::Stopper(ChildProcess::new(Command::new("sh").args(["-c", script]))?)
            }
            Drill::EvictedPages if has_gpu => Self::CodeEvictor,
            Drill::EvictedPages => Self::BufferEvictor { order: Arc::default(), swap: scratch },
            Drill::Malloc => Self::Allocator(gpu()?),
            Drill::OtherStream => Self::Stream(Hog::new(&gpu()?)?),
            Drill::OtherProcess => Self::Process(ChildProcess::new(helper_command()?.arg("hog"))?),
            Drill::SlowKernel | Drill::StuckCall => Self::Kernel {
                switch: Arc::new(FaultSwitch::new(&gpu()?)?),
                hangs: drill == Drill::StuckCall,
            },
            Drill::SlowConsumer => Self::Consumer(Arc::default()),
            Drill::LateSource => Self::Source(Arc::default()),
        })
    }

    pub(crate) fn resources(&self, pipeline: Pipeline, hooks: &mut Hooks) -> Pipeline {
        match self {
            Self::Spinners { cpu } => pipeline.cpu(*cpu),
            Self::Consumer(_) => pipeline.keep(..),
            Self::Kernel { switch, hangs } => {
                let switch = switch.clone();
                hooks.edit_launches = Box::new(move |launches| switch.install(launches));
                if *hangs { pipeline.hang_limit(HANG_LIMIT) } else { pipeline }
            }
            Self::Source(nap) => {
                let nap = nap.clone();
                hooks.wrap_reader = Some(Box::new(|frames| Box::new(Drowsy(frames, nap))));
                pipeline
            }
            Self::BufferEvictor { order, swap } => {
                let order = order.clone();
                let swap = swap.clone();
                hooks.wrap_reader =
                    Some(Box::new(|frames| Box::new(Swapped { frames, order, swap })));
                pipeline
            }
            _ => pipeline,
        }
    }

    pub(super) fn consumer_nap(&self) -> Arc<Nap> {
        if let Self::Consumer(nap) = self { nap.clone() } else { Arc::default() }
    }

    /// Returns when the stall is over.
    pub(crate) fn stall(&mut self, length: Nanos, random: &mut fastrand::Rng) -> Result<()> {
        let until = time::now() + length;
        match self {
            Self::Spinners { cpu } => std::thread::scope(|scope| {
                (0..SPINNERS).for_each(|_| _ = scope.spawn(|| spin_on(*cpu, until)))
            }),
            Self::Stopper(child_process) | Self::Process(child_process) => {
                child_process.act_for(length)?
            }
            Self::BufferEvictor { order, .. } => {
                order.impose(length);
                sleep(BUFFERED + PERIOD);
            }
            Self::CodeEvictor => {
                paging::evict_code().map_err(cannot("evict pages"))?;
                sleep(2 * PERIOD);
            }
            Self::Allocator(gpu) => {
                while time::now() < until {
                    DeviceMemory::allocate_and_free(gpu, random.usize(16..=512) << 20)?;
                }
            }
            Self::Stream(hog) => hog.run(length)?,
            Self::Kernel { switch, hangs } => {
                let length = if *hangs { SECOND + length } else { length };
                switch.set(Fault::Delay(Duration::from_nanos(length)));
                sleep(PERIOD);
                switch.set(Fault::Delay(Duration::ZERO));
                sleep(length);
            }
            Self::Consumer(nap) | Self::Source(nap) => nap.impose(BUFFERED + length),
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

/// A sleep that one thread asks of another.
#[derive(Default)]
pub(crate) struct Nap(AtomicU64);

impl Nap {
    fn impose(&self, length: Nanos) {
        self.0.store(length, SeqCst);
        let give_up_at = time::now() + length + SECOND;
        while self.0.load(SeqCst) != 0 && time::now() < give_up_at {
            sleep(MILLISECOND);
        }
    }

    pub(super) fn take(&self) {
        if let length @ 1.. = self.0.load(SeqCst) {
            sleep(length);
            self.0.store(0, SeqCst);
        }
    }
}

struct Drowsy(Box<dyn FrameReader>, Arc<Nap>);

impl FrameReader for Drowsy {
    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        self.1.take();
        self.0.next(into, stop)
    }
}

/// Swaps a frame out once it is filled: the longer the ordered stall, the more of it.
struct Swapped {
    frames: Box<dyn FrameReader>,
    order: Arc<Nap>,
    swap: PathBuf,
}

impl FrameReader for Swapped {
    #[allow(unsafe_code)]
    fn next(&mut self, mut into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        let fetched = self.frames.next(into.as_deref_mut(), stop);
        if let (Some(frame), length @ 1..) = (into, self.order.0.swap(0, SeqCst)) {
            let bytes = (frame.len() / 2 + length as usize / 256).min(frame.len());
            let file = File::create_new(&self.swap)
                .and_then(|file| std::fs::remove_file(&self.swap).map(|()| file));
            // SAFETY: this drill runs on the CPU backend, whose buffers are plain.
            file.and_then(|file| unsafe { paging::swap_out(&mut frame[..bytes], file) })
                .map_err(cannot("swap a frame out"))?;
        }
        fetched
    }
}

/// A process that is sent microseconds, a line each, and answers with a line when it is ready for
/// more. It ends with its input.
pub(crate) struct ChildProcess {
    child: Child,
    answers: Option<BufReader<ChildStdout>>,
}

impl ChildProcess {
    fn new(command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(cannot("start a process"))?;
        let mut child_process = Self { answers: child.stdout.take().map(BufReader::new), child };
        child_process.await_answer().map(|()| child_process)
    }

    fn act_for(&mut self, length: Nanos) -> Result<()> {
        let order = format!("{}\n", length / MICROSECOND);
        self.child
            .stdin
            .iter_mut()
            .try_for_each(|input| input.write_all(order.as_bytes()))
            .map_err(cannot("reach a process"))?;
        self.await_answer()
    }

    fn await_answer(&mut self) -> Result<()> {
        let answer = self.answers.as_mut().and_then(|answers| answers.lines().next());
        answer
            .unwrap_or(Err(std::io::ErrorKind::UnexpectedEof.into()))
            .map(drop)
            .map_err(cannot("hear from a process"))
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.child.wait();
    }
}

pub(super) fn serve_as_hog() -> Result<()> {
    let Some(gpu) = open_gpu(Backend::Cuda, Wait::Sleep, Api::load)? else {
        return Ok(());
    };
    let hog = Hog::new(&gpu)?;
    let answer = || writeln!(std::io::stdout()).map_err(cannot("answer"));
    answer()?;
    for microseconds in std::io::stdin().lines().map_while(|line| line.ok()?.parse::<u32>().ok()) {
        hog.run(Nanos::from(microseconds) * MICROSECOND)?;
        answer()?;
    }
    Ok(())
}

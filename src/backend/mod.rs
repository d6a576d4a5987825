//! What computes a frame's results: the GPU, or the CPU that is its reference.
#![allow(unsafe_code)]

pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod custom;
mod open;

pub(crate) use open::open_gpu;

use crate::base::error::{Error, ErrorKind};
use crate::base::named::named_enum;
use crate::base::time::Nanos;
use crate::base::usage::Usage;
use crate::image::Levels;
use crate::memory::{FrameInput, Slot, StageState};
use crate::plan::{Layout, OutputRegion};
use crate::sys::cuda::CallError;

named_enum! {
    /// What computes the results.
    #[derive(Default)]
    pub enum Backend as "backend" {
        /// CUDA if its driver is installed, and otherwise the CPU. A driver that is there but
        /// fails is an error.
        #[default]
        Auto = "auto",
        /// The first visible GPU.
        Cuda = "cuda",
        /// The CPU, with a thread for each branch.
        Cpu = "cpu",
    }
}

named_enum! {
    /// How a frame's work is given to the GPU. The results are the same.
    #[derive(Default)]
    pub enum Submit as "way to submit" {
        /// The quickest way that this driver allows. It arms only a pipeline that is
        /// [alone](crate::Pipeline::alone_on_gpu).
        #[default]
        Auto = "auto",
        /// A call for each launch, event and synchronize, which shows the one that stalls.
        Streams = "streams",
        /// One launch of a graph, and then no call: the host watches the done words.
        Graph = "graph",
        /// No call between a frame and its results: the graph is queued ahead, behind a gate that one
        /// store opens. Meanwhile any device-wide synchronize in the process, `cudaFree` included,
        /// waits for the next frame, or 100 ms at most.
        Armed = "armed",
    }
}

named_enum! {
    /// How the frame thread waits.
    #[derive(Default)]
    pub enum Wait as "wait policy" {
        /// Sleeps until just before a frame is due, and spins from then until its results are out.
        #[default]
        Hybrid = "hybrid",
        /// Never spins: the least CPU, for some tens of microseconds of latency.
        Sleep = "sleep",
        /// Spins between frames too: the least latency, for a whole core.
        Spin = "spin",
    }
}

/// One frame's work.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) input: FrameInput<'a>,
    pub(crate) slot: &'a Slot,
    /// The slot with the last frame's picture.
    pub(crate) previous: Option<&'a Slot>,
    /// For raw samples.
    pub(crate) levels: Levels,
    /// `None` for a scratch frame.
    pub(crate) number: Option<u64>,
    /// Told of each stage whose result is visible, from any thread and perhaps twice.
    pub(crate) on_done: &'a (dyn Fn(usize) + Sync),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Readiness {
    /// When it began to get ready.
    pub(crate) began: Nanos,
    /// When the graph that was armed before had run through, if there was one.
    pub(crate) disarmed: Nanos,
    /// When the call that armed it returned.
    pub(crate) since: Nanos,
    /// When it is to stand by again, if no job has come.
    pub(crate) until: Nanos,
}

/// A backend that is set up for one layout.
pub(crate) trait Engine {
    /// Runs every stage, and returns when all results are visible. It allocates nothing and takes
    /// no lock. Its time goes into the calling thread's spans.
    ///
    /// # Safety
    /// The job's memory must come from this engine's allocator and layout, except for an external
    /// input, which must be a whole frame that this engine can read. Nothing else may use the slot,
    /// or write to the input or the previous slot, until this returns `Ok` or the engine has been
    /// dropped. After an error the engine may only be dropped.
    unsafe fn process(&mut self, job: Job) -> Result<(), Fault>;

    /// Puts back all state that lasts from one job to the next.
    fn reset_state(&mut self) -> Result<(), CallError> {
        Ok(())
    }

    /// Gets ready for the next job while there is none. It promises what `process` does of memory
    /// and locks, and leaves any error for that to return.
    fn stand_by(&mut self) -> Option<Readiness> {
        None
    }

    /// Undoes that, if no job is to come, and returns that error.
    fn stand_down(&mut self) -> Result<(), CallError> {
        Ok(())
    }

    /// The counters of the host thread that ran a branch of the last job, if one did.
    fn usage_of(&self, _stage: usize) -> Usage {
        Usage::default()
    }
}

/// Why a job was not finished. Making one allocates nothing, unless a user's code failed.
#[derive(Debug)]
pub(crate) enum Fault {
    Call(CallError),
    /// The driver says that the work has ended, but a stage's done word does not.
    NotSignalled,
    /// A user's branch, by its place, wrote just outside its result.
    Overrun(usize),
    Users(Error),
    /// The watchdog gave the work up.
    Abandoned,
}

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

impl Fault {
    /// `slot` is the one that the job was using.
    pub(crate) fn explain(self, layout: &Layout, slot: &Slot) -> Error {
        let unfinished = unfinished_work(layout, slot).unwrap_or("no stage was running".into());
        let stages = unfinished_stages(layout, slot).map(|(_, stages)| stages).unwrap_or_default();
        let suspect = stages
            .iter()
            .filter_map(|stage| layout.regions.get(stage.checked_sub(1)?))
            .find(|region| region.branch.is_none());
        let advice = suspect
            .map(|region| {
                format!(
                    ". If {} reaches outside its memory, compute-sanitizer shows where",
                    region.name
                )
            })
            .unwrap_or_default();
        let (kind, message) = match self {
            Self::Users(error) => return error,
            Self::Overrun(region) => {
                let OutputRegion { name, bytes, .. } = &layout.regions[region];
                (
                    ErrorKind::Cuda,
                    format!(
                        "{name} wrote outside its result, which has {} bytes: check its indexes, or make the result larger",
                        bytes.len()
                    ),
                )
            }
            Self::Call(error) if error.is_sticky() => (
                ErrorKind::Cuda,
                format!(
                    "the GPU faulted while {unfinished}; {}{advice}",
                    error.describe(&layout.stage_names())
                ),
            ),
            Self::Call(error) => (ErrorKind::Cuda, error.describe(&layout.stage_names())),
            Self::NotSignalled => (
                ErrorKind::Cuda,
                format!(
                    "the driver called the work done while {unfinished}. Mapped memory cannot be \
                     trusted here: run `steadyframe selftest`{advice}"
                ),
            ),
            Self::Abandoned => {
                (ErrorKind::Hang, format!("the work was given up while {unfinished}"))
            }
        };
        Error::new(kind, message)
    }
}

/// The stages that hold a job up: those that run, or else those that have yet to start.
pub(crate) fn unfinished_stages(layout: &Layout, slot: &Slot) -> Option<(StageState, Vec<usize>)> {
    [StageState::Running, StageState::Queued].into_iter().find_map(|state| {
        let stages = (0..layout.stage_count()).filter(|&stage| slot.state_of(stage) == state);
        Some((state, stages.collect::<Vec<_>>())).filter(|(_, stages)| !stages.is_empty())
    })
}

/// "corners was running", from a slot's signals.
pub(crate) fn unfinished_work(layout: &Layout, slot: &Slot) -> Option<String> {
    let (state, stages) = unfinished_stages(layout, slot)?;
    let names: Vec<_> = stages.iter().map(|&stage| layout.stage_names()[stage]).collect();
    let verb = match (state, names.len()) {
        (StageState::Running, 1) => "was running",
        (StageState::Running, _) => "were running",
        _ => "had not started",
    };
    Some(format!("{} {verb}", names.join(" and ")))
}

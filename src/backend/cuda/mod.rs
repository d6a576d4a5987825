//! The GPU backend: `unpack` on one stream, and behind its event a stream for each branch.

mod arming;
mod copying;
mod custom;
mod gate;
mod launches;
pub(crate) mod params;
mod probe;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use arming::Arming;
use copying::Staging;
use custom::CustomStage;
use gate::Gate;
use launches::Scratch;
pub(crate) use launches::{Launch, ptx};

use super::{Engine, Fault, Job, Readiness, Wait};
use crate::base::error::Result;
use crate::base::span::{self, Activity, MAX_STAGES, UNPACK};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::{Allocator, Slot, StageState};
use crate::plan::Layout;
use crate::sys::cuda::{CallError, Context, Event, Graph, Kernel, Module, Stream};
use crate::sys::fence;

/// A frame that takes longer than this is not worth a core: the wait turns to naps.
const LONGEST_SPIN: Nanos = 5 * MILLISECOND;
const NAP: Duration = Duration::from_micros(40);
/// A faulted kernel never sets its done word, so a long wait asks the driver this often.
const CHECK_EVERY: Nanos = 50 * MILLISECOND;

struct Stage {
    stream: Stream,
    kernel: Kernel,
    blocks: u32,
    argument: Vec<u64>,
    own: Option<CustomStage>,
}

pub(crate) struct CudaEngine {
    context: Arc<Context>,
    layout: Arc<Layout>,
    wait: Wait,
    /// `None` under `--submit streams`.
    graph: Option<Graph>,
    /// On this GPU the done words alone do not show that a graph's results are visible.
    needs_synchronize: bool,
    stages: Vec<Stage>,
    unpacked: Event,
    scratch: Scratch,
    arming: Option<Arming>,
    staging: Option<Staging>,
}

impl CudaEngine {
    /// Sets up `--submit streams`. `edit` may swap a stage's kernel for another.
    pub(crate) fn new(
        context: &Arc<Context>,
        layout: Arc<Layout>,
        wait: Wait,
        edit: impl FnOnce(&mut [Launch]),
    ) -> Result<Self> {
        let scratch = Scratch::new(&Allocator::Cuda(context.clone()), &layout)?;
        let mut launches = scratch.launches(&layout, context.device.multiprocessors);
        edit(&mut launches);
        let stage = |(index, Launch { ptx, entry, blocks, argument })| {
            let kernel = Module::load(context, ptx)?.kernel(&entry)?;
            // A block that does not fit would start only when another had ended, and then do as much
            // work again. Kernels loop over their work, so a smaller grid shares it out evenly.
            let blocks = u32::min(blocks, kernel.resident_blocks(params::BLOCK)?);
            Ok(Stage { stream: Stream::new(context, index)?, kernel, blocks, argument, own: None })
        };
        let stages = launches.into_iter().enumerate().map(stage).collect::<Result<_>>()?;
        let (context, unpacked) = (context.clone(), Event::new(context)?);
        Ok(Self {
            context,
            layout,
            wait,
            graph: None,
            needs_synchronize: false,
            stages,
            unpacked,
            scratch,
            arming: None,
            staging: None,
        })
    }

    /// Changes to `--submit graph`, captured from the same streams and events.
    pub(crate) fn capture_graph(&mut self) -> Result<()> {
        self.graph = Some(self.capture(None)?);
        Ok(())
    }

    /// A gate goes inside the graph: between two calls, another thread's could deadlock behind it.
    fn capture(&self, gate: Option<&Gate>) -> Result<Graph, CallError> {
        let first = &self.stages[UNPACK].stream;
        let branches = &self.stages[1..];
        let joins =
            branches.iter().map(|_| Event::new(&self.context)).collect::<Result<Vec<_>, _>>()?;
        first.capture(|| {
            // SAFETY: captured work does not run, and the gate is kept as long as its graph.
            unsafe {
                gate.map_or(Ok(()), |gate| first.wait_for_word(gate.address()))?;
                self.enqueue()?;
            }
            // A capture has to end on the stream where it began.
            branches.iter().zip(&joins).try_for_each(|(branch, join)| {
                branch.stream.record(join)?;
                first.wait_for(join)
            })
        })
    }

    /// # Safety
    /// The mapped job must be a skip, or name memory that is the GPU's until the work has ended.
    unsafe fn enqueue(&self) -> Result<(), CallError> {
        // SAFETY: the arguments point into `scratch`, which outlives all work, and the caller
        // vouches for the job.
        let launch = |stage: &Stage| unsafe {
            stage.stream.launch(&stage.kernel, stage.blocks, params::BLOCK, &stage.argument)
        };
        launch(&self.stages[UNPACK])?;
        self.stages[UNPACK].stream.record(&self.unpacked)?;
        // `tensor` goes last: on a PCIe card, a launch waits behind the writes of those before it.
        let branches = self.stages[1..].iter().skip(1).chain(self.stages.get(1));
        branches
            .filter(|branch| !matches!(branch.own, Some(CustomStage::Cuda { .. })))
            .try_for_each(|branch| {
                branch.stream.wait_for(&self.unpacked)?;
                launch(branch)
            })
    }

    /// # Safety
    /// As for [`Engine::process`].
    unsafe fn submit(&mut self, job: Job, skip: bool) -> Result<(), CallError> {
        let mut described = params::Job {
            ticket: job.slot.next_ticket(),
            skip: skip.into(),
            input: job.input.address(),
            picture: job.slot.picture.address(),
            previous: job.previous.map_or(0, |slot| slot.picture.address()),
            results: job.slot.results.address(),
            levels: job.levels,
        };
        // SAFETY: the caller vouches for the job's memory.
        unsafe {
            if self.fire(described)? {
                return Ok(());
            }
            if let Some(staging) = &self.staging {
                described = staging.upload(self, job, described)?;
            }
            self.scratch.post(described);
            match &self.graph {
                Some(graph) => self.stages[UNPACK].stream.launch_graph(graph),
                None => self.enqueue(),
            }
        }
    }

    fn synchronize(&self) -> Result<(), CallError> {
        match self.graph {
            Some(_) => self.stages[UNPACK].stream.synchronize_graph(),
            None => self.stages[1..].iter().try_for_each(|branch| branch.stream.synchronize()),
        }
    }

    fn is_done(&self, slot: &Slot) -> bool {
        (0..self.stages.len()).all(|stage| slot.state_of(stage) == StageState::Done)
    }

    fn watch_done_words(&self, slot: &Slot, mut on_done: impl FnMut(usize)) -> Result<(), Fault> {
        let start = time::now();
        let mut seen = [false; MAX_STAGES];
        let seen = &mut seen[..self.stages.len()];
        let mut check_at = start + CHECK_EVERY;
        loop {
            for (stage, seen) in seen.iter_mut().enumerate() {
                if !*seen && slot.state_of(stage) == StageState::Done {
                    *seen = true;
                    fence::with_gpu();
                    on_done(stage);
                }
            }
            if !seen.contains(&false) {
                return Ok(());
            }
            let now = time::now();
            if now >= check_at {
                let has_ended = self.stages[UNPACK].stream.has_graph_ended()?;
                if has_ended && !self.is_done(slot) {
                    return Err(Fault::NotSignalled);
                }
                if self.context.is_abandoned() {
                    return Err(Fault::Abandoned);
                }
                check_at = now + CHECK_EVERY;
            }
            match self.wait {
                Wait::Spin => std::hint::spin_loop(),
                Wait::Hybrid if now - start < LONGEST_SPIN => std::hint::spin_loop(),
                Wait::Hybrid | Wait::Sleep => std::thread::sleep(NAP),
            }
        }
    }

    /// Runs a job, and calls `on_done` with each stage as soon as its results are visible.
    ///
    /// # Safety
    /// As for [`Engine::process`].
    pub(crate) unsafe fn process_by_stage(
        &mut self,
        job: Job,
        mut on_done: impl FnMut(usize),
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            self.submit(job, false)?;
            self.enqueue_users_work(job)?;
        }
        if self.graph.is_some() && !self.needs_synchronize {
            return span::timed(Activity::WAITING, || self.watch_done_words(job.slot, on_done));
        }
        let is_early =
            |&stage: &usize| self.graph.is_none() && self.layout.regions[stage - 1].is_early;
        for stage in (1..self.stages.len()).filter(is_early) {
            self.stages[stage].stream.synchronize()?;
            if job.slot.state_of(stage) == StageState::Done {
                fence::with_gpu();
                on_done(stage);
            }
        }
        self.synchronize()?;
        if let Some(staging) = &self.staging {
            // SAFETY: as above, and the kernels have ended.
            unsafe { staging.download(job, self.layout.result_bytes) }?;
        }
        if !self.is_done(job.slot) {
            return Err(Fault::NotSignalled);
        }
        fence::with_gpu();
        (0..self.stages.len()).for_each(on_done);
        Ok(())
    }

    /// Runs a skip job, which is to touch none of the memory that it names.
    ///
    /// # Safety
    /// As for [`Engine::process`].
    pub(crate) unsafe fn skip(&mut self, job: Job) -> Result<(), CallError> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(job, true) }?;
        self.synchronize()
    }
}

impl Engine for CudaEngine {
    unsafe fn process(&mut self, job: Job) -> Result<(), Fault> {
        // SAFETY: the caller's promise is the same, and the work has ended when the guards are read.
        unsafe {
            self.process_by_stage(job, job.on_done)?;
            self.check_guards(job)
        }
    }

    fn reset_state(&mut self) -> Result<(), CallError> {
        self.reset_states()
    }

    fn stand_by(&mut self) -> Option<Readiness> {
        self.keep_armed()
    }

    fn stand_down(&mut self) -> Result<(), CallError> {
        self.arming_error().and_then(|()| self.disarm())
    }
}

impl Drop for CudaEngine {
    /// A failure may have left work running. It must end before its memory is freed.
    fn drop(&mut self) {
        if let Some(arming) = &self.arming {
            arming.gate.let_through();
        }
        if !self.context.is_abandoned()
            && self.stages.iter().any(|stage| stage.stream.synchronize().is_err())
        {
            self.context.abandon();
        }
    }
}

/// For the tests that are ignored where there is no GPU.
#[cfg(test)]
pub(crate) fn real_gpu() -> Arc<Context> {
    let api = crate::sys::cuda::Api::load().unwrap().expect("there is no CUDA driver");
    Context::open(api, crate::sys::cuda::Waiting::Spin).unwrap()
}

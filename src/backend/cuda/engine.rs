//! The GPU backend's state, its set-up, and the CUDA calls that every submit mode shares.

use std::sync::Arc;
use std::time::Duration;

use super::gate::Gate;
use super::launches::{self, Gpu, Launch, Scratch};
use super::stage::{FIRST_BRANCH, Modules, Stage};
use super::staging::Staging;
use crate::backend::{ArmingTimes, Wait};
use crate::base::error::Result;
use crate::base::span::UNPACK;
use crate::memory::Allocator;
use crate::plan::Layout;
use crate::sys::cuda::{CallError, Context, Event, Graph, Stream};

/// How long a wait for the GPU sleeps between two checks, when it does not spin.
pub(super) const POLL_INTERVAL: Duration = Duration::from_micros(40);

/// The GPU backend, set up for one layout. It starts in the submit mode `streams`, and can then be
/// changed to `graph`, and from there to `armed`.
pub(crate) struct CudaEngine {
    pub(super) context: Arc<Context>,
    pub(super) layout: Arc<Layout>,
    pub(super) wait: Wait,
    /// `None` under `--submit streams`.
    pub(super) graph: Option<Graph>,
    /// On this GPU the done words alone do not show that a graph's results are visible.
    pub(super) needs_synchronize: bool,
    /// `unpack`, then the branches in the order of the layout's regions.
    pub(super) stages: Vec<Stage>,
    /// Recorded after `unpack`. The branches wait for it.
    pub(super) unpacked: Event,
    /// Recorded between the passes of `unpack`, if the first has kept all the rows that the tensors
    /// read. The tensors then wait for this instead.
    rows_kept: Option<Event>,
    pub(super) scratch: Scratch,
    /// `Some` under `--submit armed`.
    pub(super) arming: Option<Arming>,
    /// `Some` in the copying pipeline of `bench`.
    pub(super) staging: Option<Staging>,
}

/// The state of `--submit armed`.
pub(super) struct Arming {
    pub(super) gate: Gate,
    /// `Some` while a graph is queued ahead of its frame.
    pub(super) armed: Option<ArmingTimes>,
    /// An error from arming between frames, which the next job returns.
    pub(super) error: Option<CallError>,
}

impl CudaEngine {
    /// Sets up `--submit streams`. `edit` may swap a stage's kernel for another.
    pub(crate) fn new(
        context: &Arc<Context>,
        layout: Arc<Layout>,
        wait: Wait,
        edit: impl FnOnce(&mut [Launch]),
    ) -> Result<Self> {
        Self::set_up(context, layout, wait, None, edit)
    }

    /// Sets up the copying pipeline of `bench`, which stays with `--submit streams`.
    pub(crate) fn copying(context: &Arc<Context>, layout: Arc<Layout>, wait: Wait) -> Result<Self> {
        let staging = Staging::new(context, &layout)?;
        Self::set_up(context, layout, wait, Some(staging), |_| {})
    }

    fn set_up(
        context: &Arc<Context>,
        layout: Arc<Layout>,
        wait: Wait,
        staging: Option<Staging>,
        edit: impl FnOnce(&mut [Launch]),
    ) -> Result<Self> {
        let mut scratch = Scratch::new(&Allocator::Cuda(context.clone()), &layout)?;
        let gpu = Gpu {
            multiprocessors: context.device.multiprocessors,
            writes_across_bus: !context.device.is_integrated && staging.is_none(),
        };
        let mut launches = launches::plan(&mut scratch, &layout, gpu)?;
        edit(&mut launches);
        let starts_tensors_early = launches::starts_tensors_early(&layout, &launches[UNPACK]);
        let mut modules = Modules::new(context);
        let mut stages = Vec::new();
        for (index, launch) in launches.into_iter().enumerate() {
            stages.push(Stage::built_in(&mut modules, index, launch)?);
        }
        let unpacked = Event::new(context)?;
        let rows_kept = starts_tensors_early.then(|| Event::new(context)).transpose()?;
        Ok(Self {
            context: context.clone(),
            layout,
            wait,
            graph: None,
            needs_synchronize: false,
            stages,
            unpacked,
            rows_kept,
            scratch,
            arming: None,
            staging,
        })
    }

    /// Changes from `streams` to `graph`. The graph is captured from the same streams and events.
    pub(crate) fn capture_graph(&mut self) -> Result<()> {
        self.graph = Some(self.capture(None)?);
        Ok(())
    }

    /// Returns `unpack`'s stream, on which graphs are captured and launched.
    pub(super) fn main_stream(&self) -> &Stream {
        &self.stages[UNPACK].stream
    }

    fn branches(&self) -> &[Stage] {
        &self.stages[FIRST_BRANCH..]
    }

    /// Captures one frame's work as a graph, which first waits at `gate` if there is one.
    ///
    /// The wait is inside the graph so that one call queues both. If they took two calls, another
    /// thread's call could come between them and deadlock behind the closed gate.
    pub(super) fn capture(&self, gate: Option<&Gate>) -> Result<Graph, CallError> {
        let main_stream = self.main_stream();
        let mut joins = Vec::new();
        for _ in self.branches() {
            joins.push(Event::new(&self.context)?);
        }
        main_stream.capture(|| {
            if let Some(gate) = gate {
                // SAFETY: the gate, and so its word, is kept for as long as its graph is launched.
                unsafe { main_stream.wait_for_word(gate.word().address()) }?;
            }
            // SAFETY: captured work does not run.
            unsafe { self.enqueue_kernels() }?;
            // A capture has to end on the stream where it began.
            for (branch, join) in self.branches().iter().zip(&joins) {
                branch.stream.record(join)?;
                main_stream.wait_for(join)?;
            }
            Ok(())
        })
    }

    /// Launches every stage's kernel, except those of branches that the user's code enqueues.
    ///
    /// # Safety
    /// The posted job must be a skip, or name memory that is the GPU's until the work has ended.
    pub(super) unsafe fn enqueue_kernels(&self) -> Result<(), CallError> {
        let unpack = &self.stages[UNPACK];
        // SAFETY: the argument points into `scratch`, which outlives all work, and the caller
        // vouches for the job.
        unsafe { unpack.pass.launch(&unpack.stream) }?;
        if let Some(rows_kept) = &self.rows_kept {
            unpack.stream.record(rows_kept)?;
        }
        if let Some(second_pass) = &unpack.second_pass {
            // SAFETY: as for the first pass.
            unsafe { second_pass.launch(&unpack.stream) }?;
        }
        unpack.stream.record(&self.unpacked)?;

        let launch_after = |event: &Event, branches: &[Stage]| {
            for branch in branches.iter().filter(|branch| !branch.is_enqueued_by_user()) {
                branch.stream.wait_for(event)?;
                // SAFETY: as for `unpack`.
                unsafe { branch.pass.launch(&branch.stream) }?;
            }
            Ok(())
        };
        let (tensors, others) = self.branches().split_at(self.layout.tensors.len());
        if let Some(rows_kept) = &self.rows_kept {
            launch_after(rows_kept, tensors)?;
            launch_after(&self.unpacked, others)
        } else {
            // The tensors are launched last. They write the most, and on a PCIe card a launch waits
            // behind the writes of the kernels before it.
            launch_after(&self.unpacked, others)?;
            launch_after(&self.unpacked, tensors)
        }
    }

    /// Blocks in the driver until the submitted work has ended.
    pub(super) fn synchronize(&self) -> Result<(), CallError> {
        if self.graph.is_some() {
            return self.main_stream().synchronize_graph();
        }
        for branch in self.branches() {
            branch.stream.synchronize()?;
        }
        Ok(())
    }
}

impl Drop for CudaEngine {
    /// A failure may have left work running, which must end before its memory is freed. If it
    /// cannot be waited for, the context is abandoned, and the memory is leaked.
    fn drop(&mut self) {
        if let Some(arming) = &self.arming {
            arming.gate.open_as_skip();
        }
        if !self.context.is_abandoned()
            && self.stages.iter().any(|stage| stage.stream.synchronize().is_err())
        {
            self.context.abandon();
        }
    }
}

/// Opens the machine's GPU, for the tests that are ignored where there is none.
#[cfg(test)]
pub(crate) fn real_gpu() -> Arc<Context> {
    let api = crate::sys::cuda::Api::load().unwrap().expect("there is no CUDA driver");
    Context::open(api, crate::sys::cuda::Waiting::Spin).unwrap()
}

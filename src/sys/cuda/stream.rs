//! Streams, and the events and graphs that are enqueued on them.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUevent, CUevent_flags, CUgraph, CUgraphExec, CUstream, CUstream_flags, CUstreamCaptureMode,
};

use super::api::TimedApi;
use super::context::Context;
use super::error::CallError;
use super::module::Kernel;
use super::owned::Owned;

/// An event for ordering streams. It records no timestamp.
pub(crate) struct Event(Owned<CUevent>);

impl Event {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, CallError> {
        const FLAGS: u32 = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: `cuEventDestroy` frees what `cuEventCreate` makes.
        let owned = unsafe {
            Owned::new(
                context,
                |cuda, event| cuda.cuEventCreate(event, FLAGS),
                |cuda, event| cuda.cuEventDestroy(event),
            )
        }?;
        Ok(Self(owned))
    }
}

/// An instantiated graph, ready to be launched.
pub(crate) struct Graph(Owned<CUgraphExec>);

/// One stage's stream. Its calls are timed under that stage's name.
pub(crate) struct Stream {
    owned: Owned<CUstream>,
    stage: u8,
}

impl Stream {
    /// Creates a stream of the highest priority, which does not synchronize with the default stream.
    pub(crate) fn new(context: &Arc<Context>, stage: usize) -> Result<Self, CallError> {
        const FLAGS: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let mut lowest_priority = 0;
        let mut highest_priority = 0;
        // SAFETY: the outputs are valid for writing, and `cuStreamDestroy` frees a stream.
        let owned = unsafe {
            context
                .timed()
                .cuCtxGetStreamPriorityRange(&mut lowest_priority, &mut highest_priority)?;
            Owned::new(
                context,
                |cuda, stream| cuda.cuStreamCreateWithPriority(stream, FLAGS, highest_priority),
                |cuda, stream| cuda.cuStreamDestroy(stream),
            )
        }?;
        Ok(Self { owned, stage: stage as u8 })
    }

    /// Returns a handle for calls that are timed under this stream's stage.
    fn timed(&self) -> TimedApi<'_> {
        self.owned.context.api.timed(Some(self.stage))
    }

    /// Returns the `CUstream`, for a user's code.
    pub(crate) fn handle(&self) -> *mut c_void {
        self.owned.handle.cast()
    }

    /// Launches `blocks` blocks of `threads` threads. `argument` holds the kernel's one parameter.
    ///
    /// # Safety
    /// `argument` must have the layout that the kernel expects. All the memory that the kernel
    /// reaches through it must stay valid, and free of conflicting accesses, until the kernel has ended.
    pub(crate) unsafe fn launch(
        &self,
        kernel: &Kernel,
        blocks: u32,
        threads: u32,
        argument: &[u64],
    ) -> Result<(), CallError> {
        let mut arguments = [argument.as_ptr().cast_mut().cast::<c_void>()];
        let stream = self.owned.handle;
        let arguments = arguments.as_mut_ptr();
        let cuda = self.timed();
        let function = kernel.function;
        // SAFETY: the handles are live, and the driver copies the argument before it returns. The
        // caller promises that the argument is valid.
        unsafe {
            cuda.cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                arguments,
                null_mut(),
            )
        }
    }

    /// Enqueues `event`, which completes when the stream's earlier work has ended.
    pub(crate) fn record(&self, event: &Event) -> Result<(), CallError> {
        // SAFETY: both handles are live.
        unsafe { self.timed().cuEventRecord(event.0.handle, self.owned.handle) }
    }

    /// Makes the stream's later work wait for `event`. The host does not wait.
    pub(crate) fn wait_for(&self, event: &Event) -> Result<(), CallError> {
        // SAFETY: both handles are live.
        unsafe { self.timed().cuStreamWaitEvent(self.owned.handle, event.0.handle, 0) }
    }

    /// Makes the stream's later work wait until the word at `address` is at least 1.
    ///
    /// # Safety
    /// The word must be mapped memory that outlives the wait, and the host must eventually set it.
    pub(crate) unsafe fn wait_for_word(&self, address: u64) -> Result<(), CallError> {
        /// `CU_STREAM_WAIT_VALUE_GEQ`.
        const AT_LEAST: u32 = 0;
        // SAFETY: the handle is live, and the caller promises that the word is valid.
        unsafe {
            self.owned.context.timed().cuStreamWaitValue32(self.owned.handle, address, 1, AT_LEAST)
        }
    }

    /// Enqueues a copy from host memory to device memory.
    ///
    /// # Safety
    /// Both ranges must stay valid, and nothing else may change them, until the copy has ended.
    pub(crate) unsafe fn upload(
        &self,
        to: u64,
        from: *const u8,
        bytes: usize,
    ) -> Result<(), CallError> {
        // SAFETY: the handle is live, and the caller promises that the ranges are valid.
        unsafe { self.timed().cuMemcpyHtoDAsync(to, from.cast(), bytes, self.owned.handle) }
    }

    /// Blocks until all the stream's work has ended.
    pub(crate) fn synchronize(&self) -> Result<(), CallError> {
        // SAFETY: the handle is live.
        unsafe { self.timed().cuStreamSynchronize(self.owned.handle) }
    }

    /// Makes a graph of the work that `enqueue` gives to this stream, and to streams that wait for it.
    pub(crate) fn capture(
        &self,
        enqueue: impl FnOnce() -> Result<(), CallError>,
    ) -> Result<Graph, CallError> {
        // In the stricter modes, a capture can make the program's unrelated CUDA calls fail.
        const MODE: u32 = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        let context = &self.owned.context;
        let stream = self.owned.handle;
        // SAFETY: the stream is live, each `Owned` gets the call that frees its handle, and
        // `cuGraphInstantiate` accepts null for the failed node and the log.
        unsafe {
            context.timed().cuStreamBeginCapture(stream, MODE)?;
            let enqueued = enqueue();
            // The capture must end even after a failure, or the streams would stay unusable.
            let graph: Result<Owned<CUgraph>, _> = Owned::new(
                context,
                |cuda, graph| cuda.cuStreamEndCapture(stream, graph),
                |cuda, graph| cuda.cuGraphDestroy(graph),
            );
            let graph = enqueued.and(graph)?;
            let executable = Owned::new(
                context,
                |cuda, executable| {
                    cuda.cuGraphInstantiate(executable, graph.handle, null_mut(), null_mut(), 0)
                },
                |cuda, executable| cuda.cuGraphExecDestroy(executable),
            )?;
            Ok(Graph(executable))
        }
    }

    /// Launches a graph. The graph holds all the stages, so the call is timed under no stage's name.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch), for every kernel in the graph.
    pub(crate) unsafe fn launch_graph(&self, graph: &Graph) -> Result<(), CallError> {
        // SAFETY: both handles are live, and the caller promises that the kernels may run.
        unsafe { self.owned.context.timed().cuGraphLaunch(graph.0.handle, self.owned.handle) }
    }

    /// Blocks until a launched graph has ended. Like the launch, this is timed under no stage's name.
    pub(crate) fn synchronize_graph(&self) -> Result<(), CallError> {
        // SAFETY: the handle is live.
        unsafe { self.owned.context.timed().cuStreamSynchronize(self.owned.handle) }
    }

    /// Returns whether a launched graph has ended, or its error if it failed. This does not block.
    pub(crate) fn has_graph_ended(&self) -> Result<bool, CallError> {
        // SAFETY: the handle is live.
        match unsafe { self.owned.context.timed().cuStreamQuery(self.owned.handle) } {
            Ok(()) => Ok(true),
            Err(error) if error.code == CallError::NOT_READY => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// Has one of the driver's threads run `callback`, once all the work on a user's stream has ended.
/// The callback must not call CUDA. It is leaked if the work never ends, or after an error.
///
/// # Safety
/// `stream` must be live, and belong to this context.
pub(crate) unsafe fn after_work_on<F: FnOnce() + Send + 'static>(
    context: &Context,
    stream: *mut c_void,
    callback: F,
) -> Result<(), CallError> {
    extern "C" fn call<F: FnOnce()>(callback: *mut c_void) {
        // SAFETY: this is the box from below, and the driver calls only once.
        let callback = unsafe { Box::from_raw(callback.cast::<F>()) };
        // A panic must not unwind into the driver.
        let _ = catch_unwind(AssertUnwindSafe(callback));
    }
    let callback = Box::into_raw(Box::new(callback));
    // SAFETY: the caller promises that the stream is valid, and `call` expects this type of box.
    context
        .enter(|cuda| unsafe { cuda.cuLaunchHostFunc(stream.cast(), call::<F>, callback.cast()) })
}

/// Returns whether all the work on the default stream is known to have ended.
pub(crate) fn is_default_stream_idle(context: &Context) -> bool {
    // SAFETY: null is the default stream, which always exists.
    context.enter(|cuda| unsafe { cuda.cuStreamQuery(null_mut()) }).is_ok()
}

/// Blocks until the work that is now on any of the context's streams has ended.
pub(crate) fn wait_for_all_work(context: &Context) -> Result<(), CallError> {
    // SAFETY: the call has no arguments.
    context.enter(|cuda| unsafe { cuda.cuCtxSynchronize() })
}

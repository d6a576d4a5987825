//! Kernels, streams, events and graphs. They stay on the thread that opened their context.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUevent, CUevent_flags, CUfunction, CUgraph, CUgraphExec, CUjit_option, CUmodule, CUstream,
    CUstream_flags, CUstreamCaptureMode,
};

use super::api::TimedApi;
use super::{CallError, Context, DeviceMemory};

/// Owns a handle, and frees it with the call that goes with its type.
struct Owned<Handle: Copy> {
    context: Arc<Context>,
    handle: Handle,
    free: unsafe fn(TimedApi, Handle) -> Result<(), CallError>,
}

impl<T> Owned<*mut T> {
    /// # Safety
    /// `free` must be the way to free what `create` stores.
    unsafe fn new(
        context: &Arc<Context>,
        create: impl FnOnce(TimedApi, &mut *mut T) -> Result<(), CallError>,
        free: unsafe fn(TimedApi, *mut T) -> Result<(), CallError>,
    ) -> Result<Self, CallError> {
        let mut handle = null_mut();
        create(context.timed(), &mut handle)?;
        Ok(Self { context: context.clone(), handle, free })
    }
}

impl<Handle: Copy> Drop for Owned<Handle> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and `new` was promised that this call frees it.
        self.context.release(|cuda| unsafe { (self.free)(cuda, self.handle) });
    }
}

pub(crate) struct Module(Rc<Owned<CUmodule>>);

pub(crate) struct Kernel {
    function: CUfunction,
    module: Module,
}

impl Kernel {
    /// How many blocks of so many `threads` the GPU runs at once, given the kernel's registers and
    /// shared memory.
    pub(crate) fn resident_blocks(&self, threads: u32) -> Result<u32, CallError> {
        let context = &self.module.0.context;
        let mut blocks = 0;
        // SAFETY: the function's module is live, and `blocks` is valid for writing.
        unsafe {
            context.timed().cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.function,
                threads as i32,
                0,
            )
        }?;
        // If not even one block fits, the launch's error says why.
        Ok(blocks.max(1) as u32 * context.device.multiprocessors)
    }
}

impl Module {
    /// Has the driver compile the PTX, which can take seconds the first time.
    pub(crate) fn load(context: &Arc<Context>, ptx: &CStr) -> Result<Self, CallError> {
        Self::load_with_log(context, ptx).map_err(|(error, _)| error)
    }

    /// An error comes with the compiler's message.
    pub(crate) fn load_with_log(
        context: &Arc<Context>,
        ptx: &CStr,
    ) -> Result<Self, (CallError, String)> {
        let mut log = [0_u8; 2048];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        .map(|option| option as u32);
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len() - 1)];
        // SAFETY: the text ends in a zero, the log has room, and a module is freed by unloading it.
        let module = unsafe {
            Owned::new(
                context,
                |cuda, module| {
                    cuda.cuModuleLoadDataEx(
                        module,
                        ptx.as_ptr().cast(),
                        2,
                        options.as_mut_ptr(),
                        values.as_mut_ptr(),
                    )
                },
                |cuda, module| cuda.cuModuleUnload(module),
            )
        };
        let log = || CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into();
        module.map(|module| Self(Rc::new(module))).map_err(|error| (error, log()))
    }

    /// A variable of the module's, if it has one of that name.
    ///
    /// # Safety
    /// It must not be used once the module and its kernels are gone.
    pub(crate) unsafe fn variable(&self, name: &CStr) -> Result<Option<DeviceMemory>, CallError> {
        let module = &self.0;
        let mut address = 0;
        let mut bytes = 0;
        // SAFETY: the module is live, the name ends in a zero, and both outputs are valid for writing.
        match unsafe {
            module.context.timed().cuModuleGetGlobal(
                &mut address,
                &mut bytes,
                module.handle,
                name.as_ptr(),
            )
        } {
            Err(error) if error.code == CallError::NOT_FOUND => Ok(None),
            found => found.map(|()| Some(DeviceMemory::of_module(&module.context, address, bytes))),
        }
    }

    /// With lazy loading this is when the kernel is loaded, so no launch will have to.
    pub(crate) fn kernel(&self, name: &CStr) -> Result<Kernel, CallError> {
        let module = &self.0;
        let mut function = null_mut();
        // SAFETY: the module is live, the name ends in a zero, and `function` is valid for writing.
        unsafe {
            module.context.timed().cuModuleGetFunction(&mut function, module.handle, name.as_ptr())
        }?;
        Ok(Kernel { function, module: Self(module.clone()) })
    }
}

/// Orders streams, and keeps no time.
pub(crate) struct Event(Owned<CUevent>);

impl Event {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, CallError> {
        const FLAGS: u32 = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the two calls are a pair.
        unsafe {
            Owned::new(
                context,
                |cuda, event| cuda.cuEventCreate(event, FLAGS),
                |cuda, event| cuda.cuEventDestroy(event),
            )
        }
        .map(Self)
    }
}

pub(crate) struct Graph(Owned<CUgraphExec>);

/// One stage's stream. Its calls are timed under that stage's name.
pub(crate) struct Stream {
    owned: Owned<CUstream>,
    stage: u8,
}

impl Stream {
    /// Of the highest priority, and independent of the default stream.
    pub(crate) fn new(context: &Arc<Context>, stage: usize) -> Result<Self, CallError> {
        const FLAGS: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let mut least = 0;
        let mut greatest = 0;
        // SAFETY: the outputs are valid for writing, and the last two calls are a pair.
        let owned = unsafe {
            context.timed().cuCtxGetStreamPriorityRange(&mut least, &mut greatest)?;
            Owned::new(
                context,
                |cuda, stream| cuda.cuStreamCreateWithPriority(stream, FLAGS, greatest),
                |cuda, stream| cuda.cuStreamDestroy(stream),
            )
        }?;
        Ok(Self { owned, stage: stage as u8 })
    }

    fn timed(&self) -> TimedApi<'_> {
        self.owned.context.api.timed(Some(self.stage))
    }

    pub(crate) fn handle(&self) -> *mut c_void {
        self.owned.handle.cast()
    }

    /// Launches `blocks` of `threads`. `argument` holds the kernel's one parameter.
    ///
    /// # Safety
    /// `argument` must be what the kernel takes, and all that the kernel reaches through it must be
    /// its to use until it has ended.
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
        // SAFETY: the driver copies the argument before it returns; the caller vouches for the rest.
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

    pub(crate) fn record(&self, event: &Event) -> Result<(), CallError> {
        // SAFETY: both handles are live.
        unsafe { self.timed().cuEventRecord(event.0.handle, self.owned.handle) }
    }

    pub(crate) fn wait_for(&self, event: &Event) -> Result<(), CallError> {
        // SAFETY: both handles are live.
        unsafe { self.timed().cuStreamWaitEvent(self.owned.handle, event.0.handle, 0) }
    }

    /// Holds the stream until the word at `address` is not zero.
    ///
    /// # Safety
    /// The word must be mapped memory that outlives the wait, and somebody must set it.
    pub(crate) unsafe fn wait_for_word(&self, address: u64) -> Result<(), CallError> {
        const AT_LEAST: u32 = 0;
        // SAFETY: the handle is live; the caller vouches for the word.
        unsafe {
            self.owned.context.timed().cuStreamWaitValue32(self.owned.handle, address, 1, AT_LEAST)
        }
    }

    /// # Safety
    /// Both ranges must be valid, and left alone, until the stream has got this far.
    pub(crate) unsafe fn upload(
        &self,
        to: u64,
        from: *const u8,
        bytes: usize,
    ) -> Result<(), CallError> {
        // SAFETY: the handle is live; the caller vouches for the memory.
        unsafe { self.timed().cuMemcpyHtoDAsync(to, from.cast(), bytes, self.owned.handle) }
    }

    pub(crate) fn synchronize(&self) -> Result<(), CallError> {
        // SAFETY: the handle is live.
        unsafe { self.timed().cuStreamSynchronize(self.owned.handle) }
    }

    /// Captures the work that `enqueue` gives to this stream, and to those that wait for it.
    pub(crate) fn capture(
        &self,
        enqueue: impl FnOnce() -> Result<(), CallError>,
    ) -> Result<Graph, CallError> {
        // The other modes would make calls fail on threads that know nothing of us.
        const MODE: u32 = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        let context = &self.owned.context;
        let stream = self.owned.handle;
        // SAFETY: the stream is live, each `Owned` gets a pair of calls, and the log is optional.
        unsafe {
            context.timed().cuStreamBeginCapture(stream, MODE)?;
            let enqueued = enqueue();
            // Ended even after a failure, or the streams would stay unusable.
            let graph: Result<Owned<CUgraph>, _> = Owned::new(
                context,
                |cuda, graph| cuda.cuStreamEndCapture(stream, graph),
                |cuda, graph| cuda.cuGraphDestroy(graph),
            );
            let graph = enqueued.and(graph)?;
            Owned::new(
                context,
                |cuda, ready| {
                    cuda.cuGraphInstantiate(ready, graph.handle, null_mut(), null_mut(), 0)
                },
                |cuda, ready| cuda.cuGraphExecDestroy(ready),
            )
            .map(Graph)
        }
    }

    /// # Safety
    /// As for [`launch`](Self::launch), for every kernel in the graph.
    pub(crate) unsafe fn launch_graph(&self, graph: &Graph) -> Result<(), CallError> {
        // SAFETY: both handles are live; the caller vouches for the kernels.
        unsafe { self.owned.context.timed().cuGraphLaunch(graph.0.handle, self.owned.handle) }
    }

    /// Waits for a launched graph. Like its launch, this is timed under no one stage's name.
    pub(crate) fn synchronize_graph(&self) -> Result<(), CallError> {
        // SAFETY: the handle is live.
        unsafe { self.owned.context.timed().cuStreamSynchronize(self.owned.handle) }
    }

    /// Whether a launched graph has ended, or else its error. It does not wait.
    pub(crate) fn has_graph_ended(&self) -> Result<bool, CallError> {
        // SAFETY: the handle is live.
        match unsafe { self.owned.context.timed().cuStreamQuery(self.owned.handle) } {
            Err(error) if error.code == CallError::NOT_READY => Ok(false),
            result => result.map(|()| true),
        }
    }
}

/// Has a thread of the driver's run `then`, once all the work that is on a user's stream has ended.
/// If that never happens, or after an error, `then` is leaked. It may not call CUDA.
///
/// # Safety
/// `stream` must be live, and of this context.
pub(crate) unsafe fn after_work_on<F: FnOnce() + Send + 'static>(
    context: &Context,
    stream: *mut c_void,
    then: F,
) -> Result<(), CallError> {
    extern "C" fn call<F: FnOnce()>(then: *mut c_void) {
        // SAFETY: this is the box from below, and the driver calls only once.
        let then = unsafe { Box::from_raw(then.cast::<F>()) };
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(then));
    }
    let then = Box::into_raw(Box::new(then));
    // SAFETY: the caller vouches for the stream, and `call` takes what it is given.
    context.enter(|cuda| unsafe { cuda.cuLaunchHostFunc(stream.cast(), call::<F>, then.cast()) })
}

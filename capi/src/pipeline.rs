//! Describing a pipeline.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use steadyframe::Kernel;

use crate::boundary::{Status, cleared, given, guarded, start_log, text_at};
use crate::frame::Picture;

/// Settings, which `steadyframe_start` turns into a run.
pub struct Pipeline(pub(crate) Vec<steadyframe::Pipeline>);

/// What a branch of your own CUDA code is given. The addresses are the GPU's.
#[repr(C)]
pub struct Enqueue {
    /// Of this struct in the library that made it. Later releases may add fields at its end.
    pub size: usize,
    /// Counted from 0. The calls for several sources come from several threads, and overlap.
    pub source: usize,
    /// The `cudaStream_t` that all the work must go to, or be joined to.
    pub stream: *mut c_void,
    /// The frame's number, or -1 for a scratch frame of the warm-up.
    pub number: i64,
    /// To read.
    pub picture: Picture,
    /// To read. Null if that branch is off.
    pub tensor: *const c_void,
    /// To write. It is mapped host memory.
    pub result: *mut c_void,
}

impl Pipeline {
    fn change(
        &mut self,
        change: impl Fn((usize, steadyframe::Pipeline)) -> steadyframe::Pipeline,
    ) -> Status {
        self.0 = self.0.drain(..).enumerate().map(change).collect();
        Status::Ok
    }
}

/// Makes a pipeline from flags, as in `{"--source", "/dev/video0", "--deadline", "8ms", NULL}`.
///
/// # Safety
/// The list must end in null. Any `--kernel` is trusted as in `steadyframe_add_kernel`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_pipeline_new(
    flags: *const *const c_char,
    pipeline: Option<&mut *mut Pipeline>,
) -> Status {
    guarded(|| {
        start_log(None);
        let (pipeline, _) = (given(cleared(pipeline))?, given((!flags.is_null()).then_some(()))?);
        // SAFETY: the caller vouches for the list, up to its null.
        let flags = (0..).map_while(|index| unsafe { text_at(*flags.add(index)) });
        let flags = flags.map(|flag| OsStr::from_bytes(flag.to_bytes()).into()).collect();
        // SAFETY: the caller vouches for the kernels.
        let pipelines = unsafe { crate::flags::pipelines(flags) }?;
        *pipeline = Box::into_raw(Box::new(Pipeline(pipelines)));
        Ok(Status::Ok)
    })
}

/// For one that is not started after all. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_pipeline_free(pipeline: Option<Box<Pipeline>>) {
    drop(pipeline);
}

/// Adds a `.cu` or `.ptx` file as a branch of each source, named after the file. With null
/// `parameters` it keeps its defaults.
///
/// # Safety
/// The kernel is trusted to write only to its own result and state. `parameters` must have `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_add_kernel(
    pipeline: Option<&mut Pipeline>,
    path: *const c_char,
    parameters: *const c_void,
    bytes: usize,
) -> Status {
    guarded(|| {
        // SAFETY: the caller vouches for the path, the kernel and the parameters.
        let kernel = unsafe {
            let kernel = Kernel::from_file(OsStr::from_bytes(given(text_at(path))?.to_bytes()));
            match parameters.is_null() {
                true => kernel,
                false => {
                    kernel.parameter_bytes(std::slice::from_raw_parts(parameters.cast(), bytes))
                }
            }
        };
        Ok(given(pipeline)?.change(|(_, pipeline)| pipeline.kernel(kernel.clone())))
    })
}

/// Adds your own CUDA code as a branch of each source, whose frame thread calls `enqueue` for each
/// frame. Anything but 0 from that ends the run.
///
/// # Safety
/// The work is trusted to write to none of the pipeline's memory but `result_bytes` of its result.
/// `enqueue` must not throw, and `context` must suit it on any thread until the run has been stopped.
/// If stopping it gives `HANG`, no call begins after that, but one that was stuck may go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_add_cuda_branch(
    pipeline: Option<&mut Pipeline>,
    name: *const c_char,
    result_bytes: usize,
    enqueue: Option<unsafe extern "C" fn(given: &Enqueue, context: *mut c_void) -> c_int>,
    context: *mut c_void,
) -> Status {
    guarded(|| {
        // SAFETY: the caller vouches for the name.
        let name = given(unsafe { text_at(name) })?.to_string_lossy();
        let enqueue = given(enqueue)?;
        let context = context.expose_provenance();
        let call = move |source, it: &steadyframe::Enqueue| {
            let given = Enqueue {
                size: size_of::<Enqueue>(),
                source,
                stream: it.stream,
                number: it.number.map_or(-1, |number| number as i64),
                picture: it.picture.into(),
                tensor: it.tensor.unwrap_or(0) as _,
                result: it.result as _,
            };
            // SAFETY: the caller vouches for the function and its context.
            match unsafe { enqueue(&given, std::ptr::with_exposed_provenance_mut(context)) } {
                0 => Ok(()),
                status => Err(format!("it returned {status}").into()),
            }
        };
        let add = |(source, pipeline): (usize, steadyframe::Pipeline)| {
            // SAFETY: the caller vouches for the work.
            unsafe { pipeline.cuda_branch(name.clone(), result_bytes, move |it| call(source, it)) }
        };
        Ok(given(pipeline)?.change(add))
    })
}

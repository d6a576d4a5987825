//! The functions that describe a pipeline before it is started.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use steadyframe::{Kernel, Options};

use crate::boundary::{Status, c_str_at, catch_errors, cleared, copy_strings, required};
use crate::frame::Picture;
use crate::logging::start_default_logger;

/// The settings of a pipeline, which `steadyframe_start` turns into a run.
pub struct Pipeline(pub(crate) Options);

/// What the callback of `steadyframe_add_cuda_branch` gets. The addresses are the GPU's.
#[repr(C)]
pub struct Enqueue {
    /// The size of this struct in the library that made it. Later releases may add fields at its end.
    pub size: usize,
    /// The source, counted from 0. Each source calls from its own thread, so calls can overlap.
    pub source: usize,
    /// The `cudaStream_t` that all the work must go to, or be joined to.
    pub stream: *mut c_void,
    /// The frame's number, or -1 for a scratch frame of the warm-up.
    pub number: i64,
    /// The unpacked picture, to read.
    pub picture: Picture,
    /// The first tensor, to read. It is null if there is none.
    pub tensor: *const c_void,
    /// The branch's result, to write. It is in mapped host memory.
    pub result: *mut c_void,
    /// The address of each tensor, to read, in the order of the `--tensor` flags.
    pub tensors: *const *const c_void,
    pub tensor_count: usize,
}

impl Enqueue {
    fn new(source: usize, branch: &steadyframe::Enqueue) -> Self {
        Self {
            size: size_of::<Self>(),
            source,
            stream: branch.stream,
            number: branch.number.map_or(-1, |number| number as i64),
            picture: branch.picture.into(),
            tensor: branch.tensor.unwrap_or(0) as _,
            result: branch.result as _,
            // The library is for 64-bit machines only, where an address is a `u64`.
            tensors: branch.tensors().as_ptr().cast(),
            tensor_count: branch.tensors().len(),
        }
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
    catch_errors(|| {
        start_default_logger();
        let output = required(cleared(pipeline))?;
        // SAFETY: the caller vouches that the list ends in null, and for the kernels.
        let mut options = unsafe { Options::from_flags_with_kernels(copy_strings(flags)?) }?;
        // A program of release 1 that is a service notifies systemd itself.
        options.make_service_opt_in();
        *output = Box::into_raw(Box::new(Pipeline(options)));
        Ok(Status::Ok)
    })
}

/// Frees a pipeline that was not passed to `steadyframe_start`. Null is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_pipeline_free(pipeline: Option<Box<Pipeline>>) {
    drop(pipeline);
}

/// Adds a `.cu` or `.ptx` file as a branch of each source. The branch is named after the file. If
/// `parameters` is null, the kernel keeps its default parameters.
///
/// # Safety
/// The kernel is trusted to write only to its own result and state. Unless it is null, `parameters`
/// must point to `bytes` readable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_add_kernel(
    pipeline: Option<&mut Pipeline>,
    path: *const c_char,
    parameters: *const c_void,
    bytes: usize,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches that the path is null or a C string.
        let path = required(unsafe { c_str_at(path) })?;
        // SAFETY: the caller vouches for the kernel.
        let mut kernel = unsafe { Kernel::from_file(OsStr::from_bytes(path.to_bytes())) };
        if !parameters.is_null() {
            // SAFETY: the pointer is not null, and the caller vouches for its length.
            let parameters = unsafe { std::slice::from_raw_parts(parameters.cast(), bytes) };
            kernel = kernel.parameter_bytes(parameters);
        }
        required(pipeline)?.0.change_each(|_, pipeline| pipeline.kernel(kernel.clone()));
        Ok(Status::Ok)
    })
}

/// Adds your own CUDA code as a branch of each source. The source's frame thread calls `enqueue` for
/// each frame. If `enqueue` returns anything but 0, the run ends.
///
/// # Safety
/// The work is trusted to write to none of the pipeline's memory but `result_bytes` of its result.
/// `enqueue` must not throw, and `context` must be valid for it on any thread until the run has been
/// stopped. If `steadyframe_stop` returns `HANG`, no call begins after that, but a call that was
/// stuck may go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_add_cuda_branch(
    pipeline: Option<&mut Pipeline>,
    name: *const c_char,
    result_bytes: usize,
    enqueue: Option<unsafe extern "C" fn(given: &Enqueue, context: *mut c_void) -> c_int>,
    context: *mut c_void,
) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches that the name is null or a C string.
        let name = required(unsafe { c_str_at(name) })?.to_string_lossy();
        let enqueue = required(enqueue)?;
        // The context is kept as an address, because a raw pointer cannot go to the frame threads.
        let context = context.expose_provenance();

        required(pipeline)?.0.change_each(|source, pipeline| {
            let call_enqueue = move |branch: &steadyframe::Enqueue| {
                let context = std::ptr::with_exposed_provenance_mut(context);
                // SAFETY: the caller vouches for the function and its context.
                match unsafe { enqueue(&Enqueue::new(source, branch), context) } {
                    0 => Ok(()),
                    status => Err(format!("it returned {status}").into()),
                }
            };
            // SAFETY: the caller vouches for the work that `enqueue` starts.
            unsafe { pipeline.cuda_branch(name.clone(), result_bytes, call_enqueue) }
        });
        Ok(Status::Ok)
    })
}

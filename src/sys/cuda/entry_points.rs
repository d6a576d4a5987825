//! The list of the driver's functions that steadyframe calls.
//!
//! Two macros expand the list. The one here declares [`Call`] and the tables of names. The one in
//! `api.rs` declares a method that makes each call.

use std::ops::RangeInclusive;

use crate::base::span::Activity;

/// Passes the list to the macro `$expand`. An entry is a function's name, then the symbols to try
/// for it if they differ from the name, best first, and then its arguments.
///
/// The order matters: see [`FIRST_OPTIONAL_CALL`] and [`GRAPH_CALLS`].
macro_rules! with_entry_points {
    ($expand:ident) => {
        $expand! {
            cuInit(flags: c_uint);
            cuDriverGetVersion(version: *mut c_int);
            cuGetErrorName(code: u32, name: *mut *const c_char);
            cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
            cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice);
            cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: CUdevice);
            cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, active: *mut c_int);
            cuDevicePrimaryCtxSetFlags in ["cuDevicePrimaryCtxSetFlags_v2", "cuDevicePrimaryCtxSetFlags"]
                (device: CUdevice, flags: c_uint);
            cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
            cuDevicePrimaryCtxRelease in ["cuDevicePrimaryCtxRelease_v2", "cuDevicePrimaryCtxRelease"]
                (device: CUdevice);
            cuCtxGetCurrent(context: *mut CUcontext);
            cuCtxSetCurrent(context: CUcontext);
            cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
            cuMemAlloc in ["cuMemAlloc_v2"] (address: *mut CUdeviceptr, bytes: usize);
            cuMemFree in ["cuMemFree_v2"] (address: CUdeviceptr);
            cuMemsetD8 in ["cuMemsetD8_v2"] (address: CUdeviceptr, value: u8, bytes: usize);
            cuMemcpyHtoD in ["cuMemcpyHtoD_v2"] (to: CUdeviceptr, from: *const c_void, bytes: usize);
            cuMemcpyDtoH in ["cuMemcpyDtoH_v2"] (to: *mut c_void, from: CUdeviceptr, bytes: usize);
            cuMemcpyHtoDAsync in ["cuMemcpyHtoDAsync_v2"]
                (to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
            cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
            cuMemFreeHost(host: *mut c_void);
            cuMemHostRegister in ["cuMemHostRegister_v2"] (host: *mut c_void, bytes: usize, flags: c_uint);
            cuMemHostUnregister(host: *mut c_void);
            cuMemHostGetDevicePointer in ["cuMemHostGetDevicePointer_v2"]
                (address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
            cuModuleLoadDataEx(
                module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut c_uint, values: *mut *mut c_void
            );
            cuModuleGetGlobal in ["cuModuleGetGlobal_v2"]
                (address: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char);
            cuModuleUnload(module: CUmodule);
            cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
            cuOccupancyMaxActiveBlocksPerMultiprocessor(
                blocks: *mut c_int, function: CUfunction, threads: c_int, dynamic_shared_bytes: usize
            );
            cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
            cuStreamDestroy in ["cuStreamDestroy_v2"] (stream: CUstream);
            cuStreamSynchronize(stream: CUstream);
            cuCtxSynchronize();
            cuStreamQuery(stream: CUstream);
            cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
            cuEventCreate(event: *mut CUevent, flags: c_uint);
            cuEventDestroy in ["cuEventDestroy_v2"] (event: CUevent);
            cuEventRecord(event: CUevent, stream: CUstream);
            cuLaunchKernel(
                function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
                block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
                stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
            );
            cuStreamBeginCapture in ["cuStreamBeginCapture_v2"] (stream: CUstream, mode: c_uint);
            cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
            cuGraphInstantiate in ["cuGraphInstantiate_v2", "cuGraphInstantiate"] (
                executable: *mut CUgraphExec, graph: CUgraph,
                failed_node: *mut CUgraphNode, log: *mut c_char, log_bytes: usize
            );
            cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
            cuGraphExecDestroy(executable: CUgraphExec);
            cuGraphDestroy(graph: CUgraph);
            cuLaunchHostFunc(stream: CUstream, function: extern "C" fn(*mut c_void), argument: *mut c_void);
            // The unsuffixed symbol cannot be captured in a graph, and is disabled by default.
            cuStreamWaitValue32 in ["cuStreamWaitValue32_v2"]
                (stream: CUstream, address: CUdeviceptr, value: u32, flags: c_uint);
            cuDeviceGetDevResource(device: CUdevice, resource: *mut Resource, kind: c_uint);
            cuDevSmResourceSplitByCount(
                parts: *mut Resource, count: *mut c_uint, whole: *const Resource, rest: *mut Resource,
                flags: c_uint, least: c_uint
            );
            cuDevResourceGenerateDesc(description: *mut *mut c_void, resources: *mut Resource, count: c_uint);
            cuGreenCtxCreate(green: *mut *mut c_void, description: *mut c_void, device: CUdevice, flags: c_uint);
            cuCtxFromGreenCtx(context: *mut CUcontext, green: *mut c_void);
            cuGreenCtxDestroy(green: *mut c_void);
            cuPointerGetAttribute(value: *mut c_void, attribute: c_uint, address: CUdeviceptr);
            cuGraphicsEGLRegisterImage(resource: *mut *mut c_void, image: *mut c_void, flags: c_uint);
            cuGraphicsResourceGetMappedEglFrame(
                frame: *mut EglFrame, resource: *mut c_void, index: c_uint, level: c_uint
            );
            cuGraphicsUnregisterResource(resource: *mut c_void);
            cuMemcpyDtoHAsync in ["cuMemcpyDtoHAsync_v2"]
                (to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
            cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
        }
    };
}
pub(super) use with_entry_points;

macro_rules! declare_calls {
    ($($call:ident $(in [$($symbol:literal),+])? ($($argument:ident: $type:ty),*);)+) => {
        /// One of the driver's functions. As a number, it is an index into the two tables below.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Call { $($call,)+ }

        pub(crate) const CALL_NAMES: &[&str] = &[$(stringify!($call),)+];

        /// The symbols to try for each call, best first.
        pub(super) const SYMBOLS: &[&[&str]] =
            &[$(declare_calls!(@symbols $call $($($symbol)+)?),)+];
    };
    (@symbols $call:ident) => { &[stringify!($call)] };
    (@symbols $call:ident $($symbol:literal)+) => { &[$($symbol),+] };
}
with_entry_points!(declare_calls);

/// A driver may lack this call and those after it. Only the features that need them are then lost.
pub(super) const FIRST_OPTIONAL_CALL: usize = Call::cuStreamBeginCapture as usize;

/// The calls that the `graph` submit mode needs.
pub(super) const GRAPH_CALLS: RangeInclusive<usize> =
    Call::cuStreamBeginCapture as usize..=Call::cuGraphDestroy as usize;

/// The number of activities that are either steadyframe's own or CUDA calls.
pub(crate) const ACTIVITY_COUNT: u8 = (Activity::NAMES.len() + CALL_NAMES.len()) as u8;

impl Call {
    /// Returns the activity under which this call is timed.
    pub(super) fn activity(self) -> Activity {
        Activity(Activity::NAMES.len() as u8 + self as u8)
    }
}

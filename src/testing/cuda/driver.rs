//! The scripted driver's entry points, which stand in for those of `libcuda`.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

use cudarc::driver::sys::CUdevice_attribute;

use super::script::{
    Function, HostFunction, ILLEGAL_ADDRESS, Kernel, NOT_READY, OK, Script, UNSUPPORTED_PTX_VERSION,
};
use crate::backend::cuda::params;
use crate::base::span::UNPACK;
use crate::pipeline::Hooks;
use crate::sys::cuda::Api;

thread_local! {
    /// The script that serves this thread's calls. It stands for CUDA's current context.
    static CURRENT: Cell<*const Script> = const { Cell::new(null()) };
}

impl Script {
    /// Returns the hooks that make a pipeline load this script as its driver.
    pub(crate) fn driver(&'static self) -> Hooks {
        self.driver_with(|_| true)
    }

    /// Does what [`driver`](Self::driver) does, for a driver with only the symbols that `has` accepts.
    pub(crate) fn driver_with(&'static self, has: impl Fn(&str) -> bool + Send + 'static) -> Hooks {
        self.driver_from(move |name| symbol(name).filter(|_| has(name)))
    }

    /// Does what [`driver`](Self::driver) does, and takes the calls that it lacks from `library`.
    pub(crate) fn driver_and(&'static self, library: &'static libloading::Library) -> Hooks {
        // SAFETY: a symbol is only taken as an address, in a library that stays loaded.
        self.driver_from(|name| symbol(name).or_else(|| Some(*unsafe { library.get(name) }.ok()?)))
    }

    fn driver_from(
        &'static self,
        find: impl Fn(&str) -> Option<*mut c_void> + Send + 'static,
    ) -> Hooks {
        let load = move || {
            CURRENT.set(self);
            Api::resolve(find).map(Some)
        };
        Hooks { load_driver: Box::new(load), ..Hooks::default() }
    }
}

/// Logs a call and passes it to the hook. If the hook returns `OK`, this runs the call's `effect`.
fn call(text: impl FnOnce(&Script) -> String, effect: impl FnOnce(&'static Script) -> u32) -> u32 {
    // SAFETY: a script lives for ever.
    let Some(script) = (unsafe { CURRENT.get().as_ref() }) else { return OK };
    // The promise not to allocate does not cover a driver.
    assert_no_alloc::permit_alloc(|| match script.step(text(script)) {
        OK => effect(script),
        code => code,
    })
}

/// Declares the entry points, and `scripted_symbol` to look them up.
///
/// Each entry has a call's name, any other symbols for it, its arguments, the details to log in
/// square brackets, and its effect. The call's result is `OK` unless the effect returns another.
macro_rules! calls {
    ($script:ident; $($name:ident $($symbol:literal)* ($($argument:tt: $type:ty),*) $([$($detail:expr),+])? $effect:block)+) => {
        fn scripted_symbol(wanted: &str) -> Option<*mut c_void> {
            $(
                #[allow(non_snake_case, unused_variables, unused_unsafe, unreachable_code)]
                unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
                    let text = |$script: &Script| {
                        let details: &[String] = &[$($($detail),+)?];
                        format!("{}({})", stringify!($name), details.join(", "))
                    };
                    // SAFETY: the host code keeps the contract of the real call.
                    call(text, |$script| unsafe { $effect; OK })
                }
                if [stringify!($name) $(, $symbol)*].contains(&wanted) {
                    return Some($name as *mut c_void);
                }
            )+
            None
        }
    };
}

calls! {
    script;
    cuInit(_: u32) {}
    cuDriverGetVersion(version: *mut u32) { *version = script.state().gpu.driver_version }
    cuDeviceGet(_: usize, _: i32) {}
    cuDeviceGetName(name: *mut [u8; 9], _: i32, _: i32) { *name = *b"Scripted\0" }
    cuDeviceGetAttribute(value: *mut u32, attribute: CUdevice_attribute, _: i32) {
        *value = script.state().gpu.attribute(attribute)
    }
    cuDevicePrimaryCtxGetState(_: i32, _: usize, _: usize) {}
    cuDevicePrimaryCtxSetFlags "cuDevicePrimaryCtxSetFlags_v2" (_: i32, _: u32) {}
    cuDevicePrimaryCtxRetain(context: *mut *const Script, _: i32) {
        *context = script;
        script.create("context", Some(usize::MAX))
    }
    cuDevicePrimaryCtxRelease "cuDevicePrimaryCtxRelease_v2" (_: i32) { script.free(usize::MAX) }
    cuCtxGetCurrent(context: *mut *const Script) { *context = script }
    cuCtxGetStreamPriorityRange(_: usize, _: usize) {}
    cuMemAlloc "cuMemAlloc_v2" (address: *mut usize, bytes: usize) { *address = script.allocate(bytes) }
    cuMemFree "cuMemFree_v2" (address: usize) { script.free(address) }
    cuMemsetD8 "cuMemsetD8_v2" (to: *mut u8, value: u8, bytes: usize) { to.write_bytes(value, bytes) }
    cuMemcpyHtoD "cuMemcpyHtoD_v2" (to: *mut u8, from: *const u8, bytes: usize) { to.copy_from(from, bytes) }
    cuMemcpyDtoH "cuMemcpyDtoH_v2" (to: *mut u8, from: *const u8, bytes: usize) { to.copy_from(from, bytes) }
    cuMemcpyHtoDAsync "cuMemcpyHtoDAsync_v2" (to: *mut u8, from: *const u8, bytes: usize, _: usize) { to.copy_from(from, bytes) }
    cuMemcpyDtoHAsync "cuMemcpyDtoHAsync_v2" (to: *mut u8, from: *const u8, bytes: usize, _: usize) { to.copy_from(from, bytes) }
    cuMemHostAlloc(host: *mut usize, bytes: usize, _: u32) { *host = script.allocate(bytes) }
    cuMemHostRegister "cuMemHostRegister_v2" (host: usize, _: usize, _: u32) { script.create("registration", Some(host)) }
    cuMemHostUnregister(host: usize) { script.free(host) }
    cuMemFreeHost(host: usize) { script.free(host) }
    cuMemHostGetDevicePointer "cuMemHostGetDevicePointer_v2" (address: *mut usize, host: usize, _: u32) { *address = host }
    cuModuleGetGlobal_v2(address: *mut usize, bytes: *mut usize, _: usize, name: *const c_char) {
        let is_state = CStr::from_ptr(name) == c"steadyframe_state";
        *address = script.state().variables[usize::from(is_state)].as_ptr() as usize;
        *bytes = 4
    }
    cuLaunchHostFunc(_: usize, function: HostFunction, argument: usize) {
        script.state().host_functions.push((function, argument))
    }
    cuModuleLoadDataEx(module: *mut usize, image: *const c_char, _: u32, _: usize, _: usize) {
        let ptx = CStr::from_ptr(image).to_str().unwrap();
        if !script.state().gpu.knows_version_of(ptx) {
            return UNSUPPORTED_PTX_VERSION;
        }
        *module = script.create("module", None);
        script.state().modules.insert(*module, ptx.into())
    }
    cuModuleUnload(module: usize) { script.free(module) }
    cuModuleGetFunction(function: *mut usize, module: usize, name: *const c_char) {
        let functions = &mut script.state().functions;
        *function = functions.len();
        functions.push(Function { module, entry: CStr::from_ptr(name).to_str().unwrap().into() })
    }
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut u32, function: usize, threads: u32, _: usize) {
        let state = script.state();
        let Function { module, entry } = &state.functions[function];
        *blocks = state.gpu.occupancy(&state.modules[module], entry, threads)
    }
    cuStreamCreateWithPriority(stream: *mut usize, _: u32, _: i32) { *stream = script.create("stream", None) }
    cuStreamDestroy "cuStreamDestroy_v2" (stream: usize) { script.free(stream) }
    cuStreamSynchronize(stream: usize) [script.name(stream)] {
        script.block_while_queued();
        let hidden = script.state().hidden.as_mut().map(std::mem::take);
        script.run_all(&hidden.unwrap_or_default());
        // A kernel that hangs blocks this call for good, as it would in the real driver.
        while script.state().kernel_result == NOT_READY {
            std::thread::park();
        }
        return script.state().kernel_result
    }
    cuCtxSynchronize() {}
    cuStreamQuery(stream: usize) [script.name(stream)] {
        let state = script.state();
        return if state.is_queued { NOT_READY } else { state.kernel_result }
    }
    cuStreamWaitValue32_v2(_: usize, word: usize, _: u32, _: u32) { script.state().gate = Some(word) }
    cuStreamWaitEvent(stream: usize, event: usize, _: u32) [script.name(stream), script.name(event)] {}
    cuEventCreate(event: *mut usize, _: u32) { *event = script.create("event", None) }
    cuEventDestroy "cuEventDestroy_v2" (event: usize) { script.free(event) }
    cuEventRecord(event: usize, stream: usize) [script.name(event), script.name(stream)] {}
    cuLaunchKernel(
        function: usize, blocks: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32,
        stream: usize, arguments: *const *const params::Unpack, _: usize
    ) [script.kernel_name(function), script.name(stream)] {
        let name = script.kernel_name(function);
        // Every kernel's argument begins with its stage. Only that of `unpack` has the other fields.
        let stage = (**arguments).stage.index as usize;
        script.state().grids.insert(name.clone(), blocks);
        let pass = if stage == UNPACK { Some(**arguments) } else { None };
        let mapped_job = pass.map(|pass| pass.mapped_job).filter(|&address| address != 0);
        let ends_stage = pass.is_none_or(|pass| pass.is_last_pass != 0);
        let kernel = Kernel { name, stage, mapped_job, ends_stage };
        let is_capturing = script.state().is_capturing;
        if is_capturing { script.state().captured.push(kernel) } else { script.run(&kernel) }
    }
    cuStreamBeginCapture "cuStreamBeginCapture_v2" (stream: usize, _: u32) [script.name(stream)] {
        let mut state = script.state();
        state.is_capturing = true;
        state.captured.clear()
    }
    cuStreamEndCapture(stream: usize, graph: *mut usize) [script.name(stream)] {
        script.state().is_capturing = false;
        *graph = script.create("graph", None)
    }
    cuGraphInstantiate "cuGraphInstantiate_v2" (executable: *mut usize, _: usize, _: usize, _: usize, _: usize) {
        let kernels = script.state().captured.clone();
        script.state().instantiated = kernels;
        *executable = script.create("executable", None);
        script.state().executable = *executable
    }
    cuGraphLaunch(_: usize, stream: usize) [script.name(stream)] {
        let mut kernels = script.state().instantiated.clone();
        if let Some(hidden) = &mut script.state().hidden {
            hidden.append(&mut kernels);
        }
        script.run_graph(kernels)
    }
    cuGraphExecDestroy(executable: usize) {
        let is_last = script.state().executable == executable;
        if is_last {
            script.state().gate = None;
        }
        script.free(executable)
    }
    cuGraphDestroy(graph: usize) { script.free(graph) }
}

/// Returns the address of the entry point with this name, as `dlsym` would.
fn symbol(name: &str) -> Option<*mut c_void> {
    // A context's handle is the address of its script, so this call is how other threads find the script.
    extern "C" fn set_current(context: *const Script) -> u32 {
        if !context.is_null() {
            CURRENT.set(context);
        }
        call(|_| "cuCtxSetCurrent()".into(), |_| OK)
    }
    extern "C" fn error_name(code: u32, name: &mut *const c_char) -> u32 {
        let text = match code {
            ILLEGAL_ADDRESS => c"CUDA_ERROR_ILLEGAL_ADDRESS",
            _ => c"CUDA_ERROR_UNKNOWN",
        };
        *name = text.as_ptr();
        OK
    }
    match name {
        "cuCtxSetCurrent" => Some(set_current as *mut c_void),
        "cuGetErrorName" => Some(error_name as *mut c_void),
        _ => scripted_symbol(name),
    }
}

//! A driver for tests, behind the same door as the real one. It keeps a log and an inventory, and
//! lets a test delay, fail or hold any call. Its kernels signal, but compute nothing.
#![allow(clippy::disallowed_types)]

mod gpu;

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, with_exposed_provenance};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};

use cudarc::driver::sys::CUdevice_attribute;
use memmap2::MmapMut;

pub(crate) use self::gpu::Gpu;
use crate::backend::cuda::params;
use crate::base::time;
use crate::pipeline::Hooks;
use crate::plan::Signal;
use crate::sys::cuda::Api;

const NAP: std::time::Duration = std::time::Duration::from_micros(20);
pub(crate) const OK: u32 = 0;
pub(crate) const UNSUPPORTED_PTX_VERSION: u32 = 222;
/// From a kernel: it never ends.
pub(crate) const NOT_READY: u32 = 600;
pub(crate) const ILLEGAL_ADDRESS: u32 = 700;
pub(crate) const UNKNOWN: u32 = 999;

/// A call such as `cuEventRecord(event 0, stream 0)`, or a kernel's run: `kernel(corners)`.
pub(crate) struct Step<'a> {
    pub(crate) text: &'a str,
    /// Its place in the log.
    pub(crate) index: usize,
    /// How often the same text is in the log already.
    pub(crate) repeat: usize,
}

type HostFunction = extern "C" fn(usize);

/// Returns the step's result.
type Hook = Box<dyn Fn(&Step) -> u32 + Send + Sync>;

pub(crate) struct Script {
    hook: Hook,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) gpu: Gpu,
    pub(crate) log: Vec<String>,
    repeats: HashMap<String, usize>,
    /// What has been created and not yet freed, by handle.
    pub(crate) inventory: HashMap<usize, String>,
    pub(crate) bad_frees: usize,
    created: HashMap<&'static str, usize>,
    memory: HashMap<usize, MmapMut>,
    /// Each module's PTX, by handle.
    modules: HashMap<usize, String>,
    functions: Vec<Function>,
    /// The blocks in each kernel's last launch, by its name.
    pub(crate) grids: HashMap<String, u32>,
    job: Option<params::Job>,
    captured: Vec<Kernel>,
    /// Of the last graph that was made.
    instantiated: Vec<Kernel>,
    is_capturing: bool,
    /// The word that the captured graph waits for.
    gate: Option<usize>,
    /// The last executable that was made, whose gate goes with it.
    executable: usize,
    /// A graph is at its gate, or past it and running.
    is_queued: bool,
    /// Its graphs run through their gates.
    pub(crate) ignores_gates: bool,
    /// If there is a list, a graph's kernels wait in it for a synchronize.
    pub(crate) hidden: Option<Vec<Kernel>>,
    /// A user's kernel's parameters and state.
    pub(crate) variables: [AtomicU32; 2],
    /// They wait for a test to call them.
    pub(crate) host_functions: Vec<(HostFunction, usize)>,
    /// What a kernel left the GPU in.
    condition: u32,
}

struct Function {
    module: usize,
    entry: String,
}

#[derive(Clone)]
pub(crate) struct Kernel {
    name: String,
    stage: usize,
    /// Only `unpack` has it.
    mapped_job: Option<u64>,
}

thread_local!(static CURRENT: Cell<*const Script> = const { Cell::new(null()) });

impl Script {
    /// It is never freed, as a thread that hung may still be inside it.
    pub(crate) fn new(hook: impl Fn(&Step) -> u32 + Send + Sync + 'static) -> &'static Self {
        Box::leak(Box::new(Self { hook: Box::new(hook), state: Mutex::default() }))
    }

    pub(crate) fn on(gpu: Gpu) -> &'static Self {
        let script = Self::new(|_| OK);
        script.state().gpu = gpu;
        script
    }

    /// Like a GPU whose caches keep a graph's writes from the host until it synchronizes.
    pub(crate) fn hiding_results() -> &'static Self {
        let script = Self::new(|_| OK);
        script.state().hidden = Some(Vec::new());
        script
    }

    pub(crate) fn driver(&'static self) -> Hooks {
        self.driver_with(|_| true)
    }

    /// A driver that has only some of the symbols.
    pub(crate) fn driver_with(&'static self, has: impl Fn(&str) -> bool + Send + 'static) -> Hooks {
        let load = move || {
            CURRENT.set(self);
            Api::resolve(|name| symbol(name).filter(|_| has(name))).map(Some)
        };
        Hooks { load: Box::new(load), ..Hooks::default() }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The address that the last job's `unpack` reads.
    pub(crate) fn input(&self) -> Option<usize> {
        self.state().job.map(|job| job.input as usize)
    }

    /// The address of the last job's results.
    pub(crate) fn results(&self) -> Option<usize> {
        self.state().job.map(|job| job.results as usize)
    }

    /// Starts the log afresh, and returns it as it was.
    pub(crate) fn take_log(&self) -> Vec<String> {
        let mut state = self.state();
        state.repeats.clear();
        std::mem::take(&mut state.log)
    }

    fn step(&self, text: String) -> u32 {
        let mut state = self.state();
        let repeat =
            *state.repeats.entry(text.clone()).and_modify(|count| *count += 1).or_default();
        let index = state.log.len();
        state.log.push(text.clone());
        drop(state);
        (self.hook)(&Step { text: &text, index, repeat })
    }

    fn create(&self, kind: &'static str, handle: Option<usize>) -> usize {
        let mut state = self.state();
        let number = *state.created.entry(kind).and_modify(|count| *count += 1).or_default();
        let handle = handle.unwrap_or(state.created.values().map(|last| last + 1).sum());
        state.inventory.insert(handle, format!("{kind} {number}"));
        handle
    }

    fn allocate(&self, bytes: usize) -> usize {
        let memory = MmapMut::map_anon(bytes).unwrap();
        let address = memory.as_ptr().expose_provenance();
        self.state().memory.insert(address, memory);
        self.create("memory", Some(address))
    }

    fn free(&self, handle: usize) {
        let mut state = self.state();
        state.memory.remove(&handle);
        state.modules.remove(&handle);
        state.bad_frees += usize::from(state.inventory.remove(&handle).is_none());
    }

    fn name(&self, handle: usize) -> String {
        self.state().inventory.get(&handle).cloned().unwrap_or("default".into())
    }

    /// A kernel is called by the first word of its entry point.
    fn function(&self, handle: usize) -> String {
        self.state().functions[handle].entry.split('_').next().unwrap().into()
    }

    /// Behind a gate, on a thread of its own, as on a GPU.
    fn run_graph(&'static self, kernels: Vec<Kernel>) {
        self.await_graph();
        let gate =
            Some(self.state()).filter(|state| !state.ignores_gates).and_then(|state| state.gate);
        if gate.is_none() {
            return kernels.iter().for_each(|kernel| self.run(kernel));
        }
        self.state().is_queued = true;
        std::thread::spawn(move || {
            self.await_open_gate();
            kernels.iter().for_each(|kernel| self.run(kernel));
            self.state().is_queued = false;
        });
    }

    pub(crate) fn await_open_gate(&self) {
        let gate = self.state().gate.unwrap();
        // SAFETY: the host keeps the word until its graph has ended.
        while unsafe { &*with_exposed_provenance::<AtomicU32>(gate) }.load(SeqCst) == 0 {
            std::thread::sleep(NAP);
        }
    }

    /// As a device-wide synchronize does.
    pub(crate) fn await_graph(&self) {
        while self.state().is_queued {
            std::thread::sleep(NAP);
        }
    }

    fn run(&self, kernel: &Kernel) {
        if let Some(address) = kernel.mapped_job {
            // SAFETY: the host has put a job there.
            self.state().job = Some(unsafe { *with_exposed_provenance(address as usize) });
        }
        let job = self.state().job.unwrap();
        if job.skip != 0 {
            self.step(format!("skip({})", kernel.name));
            return;
        }
        // SAFETY: a slot's results begin with a signal for each stage.
        let signal =
            unsafe { &*with_exposed_provenance::<Signal>(job.results as usize).add(kernel.stage) };
        signal.started_at.store(time::now(), SeqCst);
        signal.last_block_at.store(time::now(), SeqCst);
        signal.started.store(job.ticket, SeqCst);
        match self.step(format!("kernel({})", kernel.name)) {
            OK => {
                signal.ended_at.store(time::now(), SeqCst);
                signal.done.store(job.ticket, SeqCst);
            }
            condition => self.state().condition = condition,
        }
    }
}

/// Logs a call, asks the hook, and unless that fails it, has its `effect`.
fn call(text: impl FnOnce(&Script) -> String, effect: impl FnOnce(&'static Script) -> u32) -> u32 {
    // SAFETY: a script lives for ever.
    let Some(script) = (unsafe { CURRENT.get().as_ref() }) else { return OK };
    // The promise not to allocate does not cover a driver.
    assert_no_alloc::permit_alloc(|| match script.step(text(script)) {
        OK => effect(script),
        code => code,
    })
}

/// Each entry is a call's name with its further symbols, its arguments, the details for the log,
/// and its effect. The effect's `return` is the call's result.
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
    cuMemHostAlloc(host: *mut usize, bytes: usize, _: u32) { *host = script.allocate(bytes) }
    cuMemHostRegister "cuMemHostRegister_v2" (host: usize, _: usize, _: u32) { script.create("registration", Some(host)) }
    cuMemHostUnregister(host: usize) { script.free(host) }
    cuMemFreeHost(host: usize) { script.free(host) }
    cuMemHostGetDevicePointer "cuMemHostGetDevicePointer_v2" (address: *mut usize, host: usize, _: u32) { *address = host }
    cuModuleGetGlobal_v2(address: *mut usize, bytes: *mut usize, _: usize, name: *const c_char) {
        let is_state = CStr::from_ptr(name) == c"steadyframe_state";
        (*address, *bytes) = (script.state().variables[usize::from(is_state)].as_ptr() as usize, 4)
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
        script.await_graph();
        let hidden = script.state().hidden.as_mut().map(std::mem::take);
        hidden.iter().flatten().for_each(|kernel| script.run(kernel));
        while script.state().condition == NOT_READY {
            std::thread::park();
        }
        return script.state().condition
    }
    cuStreamQuery(stream: usize) [script.name(stream)] {
        let state = script.state();
        return if state.is_queued { NOT_READY } else { state.condition }
    }
    cuStreamWaitValue32_v2(_: usize, word: usize, _: u32, _: u32) { script.state().gate = Some(word) }
    cuStreamWaitEvent(stream: usize, event: usize, _: u32) [script.name(stream), script.name(event)] {}
    cuEventCreate(event: *mut usize, _: u32) { *event = script.create("event", None) }
    cuEventDestroy "cuEventDestroy_v2" (event: usize) { script.free(event) }
    cuEventRecord(event: usize, stream: usize) [script.name(event), script.name(stream)] {}
    cuLaunchKernel(
        function: usize, blocks: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32,
        stream: usize, arguments: *const *const params::Unpack, _: usize
    ) [script.function(function), script.name(stream)] {
        let name = script.function(function);
        let stage = (**arguments).stage.index as usize;
        script.state().grids.insert(name.clone(), blocks);
        let kernel = Kernel { name, stage, mapped_job: (stage == 0).then(|| (**arguments).mapped_job) };
        let is_capturing = script.state().is_capturing;
        if is_capturing { script.state().captured.push(kernel) } else { script.run(&kernel) }
    }
    cuStreamBeginCapture "cuStreamBeginCapture_v2" (stream: usize, _: u32) [script.name(stream)] {
        let mut state = script.state();
        (state.is_capturing, state.captured) = (true, Vec::new())
    }
    cuStreamEndCapture(stream: usize, graph: *mut usize) [script.name(stream)] {
        script.state().is_capturing = false;
        *graph = script.create("graph", None)
    }
    cuGraphInstantiate "cuGraphInstantiate_v2" (ready: *mut usize, _: usize, _: usize, _: usize, _: usize) {
        let kernels = script.state().captured.clone();
        script.state().instantiated = kernels;
        *ready = script.create("executable", None);
        script.state().executable = *ready
    }
    cuGraphLaunch(_: usize, stream: usize) [script.name(stream)] {
        let mut kernels = script.state().instantiated.clone();
        script.state().hidden.iter_mut().for_each(|hidden| hidden.append(&mut kernels));
        script.run_graph(kernels)
    }
    cuGraphExecDestroy(ready: usize) {
        let is_last = script.state().executable == ready;
        script.state().gate.take_if(|_| is_last);
        script.free(ready)
    }
    cuGraphDestroy(graph: usize) { script.free(graph) }
}

fn symbol(name: &str) -> Option<*mut c_void> {
    // A context is its script, so this is how a thread of the consumer's finds it.
    extern "C" fn set_current(context: *const Script) -> u32 {
        if !context.is_null() {
            CURRENT.set(context);
        }
        call(|_| "cuCtxSetCurrent()".into(), |_| OK)
    }
    extern "C" fn error_name(code: u32, name: &mut *const c_char) -> u32 {
        *name = if code == ILLEGAL_ADDRESS {
            c"CUDA_ERROR_ILLEGAL_ADDRESS"
        } else {
            c"CUDA_ERROR_UNKNOWN"
        }
        .as_ptr();
        OK
    }
    match name {
        "cuCtxSetCurrent" => Some(set_current as *mut c_void),
        "cuGetErrorName" => Some(error_name as *mut c_void),
        _ => scripted_symbol(name),
    }
}

//! The state of the scripted driver, and a test's means to inspect and steer it.

use std::collections::HashMap;
use std::ptr::with_exposed_provenance;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use memmap2::MmapMut;

use super::gpu::Gpu;
use crate::backend::cuda::params;
use crate::base::time;
use crate::plan::Signal;
use crate::testing::eventually;

// The result codes that a hook can return.
pub(crate) const OK: u32 = 0;
pub(crate) const UNSUPPORTED_PTX_VERSION: u32 = 222;
/// As the result of a kernel's step, this makes the kernel hang.
pub(crate) const NOT_READY: u32 = 600;
pub(crate) const ILLEGAL_ADDRESS: u32 = 700;
pub(crate) const UNKNOWN: u32 = 999;

/// One entry of the log: a call such as `cuEventRecord(event 0, stream 0)`, or the run of a kernel,
/// such as `kernel(corners)`.
pub(crate) struct Step<'a> {
    pub(crate) text: &'a str,
    /// The step's index in the log.
    pub(crate) index: usize,
    /// How often the same text is in the log already.
    pub(crate) repeat: usize,
}

pub(super) type HostFunction = extern "C" fn(usize);

/// A test's function, which is called for each step and returns the step's result code.
type Hook = Box<dyn Fn(&Step) -> u32 + Send + Sync>;

/// One scripted driver, with its GPU.
pub(crate) struct Script {
    hook: Hook,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) gpu: Gpu,
    pub(crate) log: Vec<String>,
    /// How often each text is in the log.
    repeats: HashMap<String, usize>,
    /// The name of everything that has been created and not yet freed, by its handle.
    pub(crate) inventory: HashMap<usize, String>,
    /// The number of attempts to free something that was not in the inventory.
    pub(crate) bad_frees: usize,
    /// How many objects of each kind have been created.
    created: HashMap<&'static str, usize>,
    /// Each allocation, by its address.
    memory: HashMap<usize, MmapMut>,
    /// Each module's PTX, by its handle.
    pub(super) modules: HashMap<usize, String>,
    /// A function's handle is its index here.
    pub(super) functions: Vec<Function>,
    /// The number of blocks in each kernel's last launch, by the kernel's name.
    pub(crate) grids: HashMap<String, u32>,
    /// The job that `unpack` read last.
    job: Option<params::Job>,
    /// The kernels of the current or last capture.
    pub(super) captured: Vec<Kernel>,
    /// The kernels of the last graph that was instantiated.
    pub(super) instantiated: Vec<Kernel>,
    pub(super) is_capturing: bool,
    /// The address of the word that the captured graph waits for.
    pub(super) gate: Option<usize>,
    /// The handle of the last graph that was instantiated. Destroying it removes the gate.
    pub(super) executable: usize,
    /// Whether a graph is waiting at its gate, or is past the gate and running.
    pub(super) is_queued: bool,
    /// Whether graphs run without waiting at their gates, as they would on a faulty driver.
    pub(crate) ignores_gates: bool,
    /// If this is a list, a graph's kernels are put in it, and run only at the next synchronize.
    pub(crate) hidden: Option<Vec<Kernel>>,
    /// The parameters and the state of a custom kernel, in that order.
    pub(crate) variables: [AtomicU32; 2],
    /// The functions given to `cuLaunchHostFunc`, with their arguments. The test has to call them.
    pub(crate) host_functions: Vec<(HostFunction, usize)>,
    /// The result code of the last kernel that failed or hung, which synchronizes and queries return.
    pub(super) kernel_result: u32,
}

pub(super) struct Function {
    pub(super) module: usize,
    pub(super) entry: String,
}

/// One launch of a kernel.
#[derive(Clone)]
pub(crate) struct Kernel {
    pub(super) name: String,
    pub(super) stage: usize,
    /// The address of the job. Only `unpack` is given it.
    pub(super) mapped_job: Option<u64>,
    /// False for the first of two passes, which sets no done word.
    pub(super) ends_stage: bool,
}

impl Script {
    /// Returns a driver that calls `hook` for each step. The script is never freed, because a thread
    /// that hung may still be using it.
    pub(crate) fn new(hook: impl Fn(&Step) -> u32 + Send + Sync + 'static) -> &'static Self {
        Box::leak(Box::new(Self { hook: Box::new(hook), state: Mutex::default() }))
    }

    /// Returns a driver for the given GPU, on which every call succeeds.
    pub(crate) fn on(gpu: Gpu) -> &'static Self {
        let script = Self::new(|_| OK);
        script.state().gpu = gpu;
        script
    }

    /// Returns a driver for a GPU whose caches keep a graph's writes from the host until it synchronizes.
    pub(crate) fn hiding_results() -> &'static Self {
        let script = Self::new(|_| OK);
        script.state().hidden = Some(Vec::new());
        script
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns the address that the last job's `unpack` reads.
    pub(crate) fn input(&self) -> Option<usize> {
        self.state().job.map(|job| job.input as usize)
    }

    /// Returns how far the last job's second plane lies from its offset.
    pub(crate) fn plane_shift(&self) -> Option<isize> {
        let levels = self.state().job?.levels;
        Some(bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&levels)[..size_of::<isize>()]))
    }

    /// Returns the address of the last job's results.
    pub(crate) fn results(&self) -> Option<usize> {
        self.state().job.map(|job| job.results as usize)
    }

    /// Returns the log, and empties it.
    pub(crate) fn take_log(&self) -> Vec<String> {
        let mut state = self.state();
        state.repeats.clear();
        std::mem::take(&mut state.log)
    }

    /// Logs a step, and returns the result that the hook chooses for it.
    pub(super) fn step(&self, text: String) -> u32 {
        let mut state = self.state();
        let count = state.repeats.entry(text.clone()).or_default();
        let repeat = *count;
        *count += 1;
        let index = state.log.len();
        state.log.push(text.clone());
        drop(state);
        (self.hook)(&Step { text: &text, index, repeat })
    }

    /// Adds an object to the inventory, and returns its handle. That is `handle`, if one is given.
    pub(super) fn create(&self, kind: &'static str, handle: Option<usize>) -> usize {
        let mut state = self.state();
        let count = state.created.entry(kind).or_default();
        let number = *count;
        *count += 1;
        let handle = handle.unwrap_or(state.created.values().sum());
        state.inventory.insert(handle, format!("{kind} {number}"));
        handle
    }

    pub(super) fn allocate(&self, bytes: usize) -> usize {
        let memory = MmapMut::map_anon(bytes).unwrap();
        let address = memory.as_ptr().expose_provenance();
        self.state().memory.insert(address, memory);
        self.create("memory", Some(address))
    }

    pub(super) fn free(&self, handle: usize) {
        let mut state = self.state();
        state.memory.remove(&handle);
        state.modules.remove(&handle);
        if state.inventory.remove(&handle).is_none() {
            state.bad_frees += 1;
        }
    }

    /// Returns an object's name in the log, such as `stream 0`.
    pub(super) fn name(&self, handle: usize) -> String {
        self.state().inventory.get(&handle).cloned().unwrap_or("default".into())
    }

    /// Returns a kernel's name in the log, which is the first word of its entry point.
    pub(super) fn kernel_name(&self, handle: usize) -> String {
        self.state().functions[handle].entry.split('_').next().unwrap().into()
    }

    /// Runs a graph's kernels. A graph with a gate runs on a thread of its own, as it would on a GPU.
    pub(super) fn run_graph(&'static self, kernels: Vec<Kernel>) {
        self.block_while_queued();
        let mut state = self.state();
        if state.ignores_gates || state.gate.is_none() {
            drop(state);
            self.run_all(&kernels);
            return;
        }
        state.is_queued = true;
        drop(state);
        std::thread::spawn(move || {
            poll_until(self.gate_probe());
            self.run_all(&kernels);
            self.state().is_queued = false;
        });
    }

    /// Returns a function that tests whether the current graph's gate is open.
    fn gate_probe(&self) -> impl Fn() -> bool {
        let gate = self.state().gate.unwrap();
        // SAFETY: the host keeps the word until its graph has ended.
        move || unsafe { &*with_exposed_provenance::<AtomicU32>(gate) }.load(SeqCst) != 0
    }

    /// Lets a test wait until the host has opened the gate.
    pub(crate) fn await_open_gate(&self) {
        eventually(self.gate_probe());
    }

    /// Lets a test wait until no graph is queued, as a device-wide synchronize would.
    pub(crate) fn await_graph(&self) {
        eventually(|| !self.state().is_queued);
    }

    /// The driver's own wait for a queued graph.
    pub(super) fn block_while_queued(&self) {
        poll_until(|| !self.state().is_queued);
    }

    pub(super) fn run_all(&self, kernels: &[Kernel]) {
        for kernel in kernels {
            self.run(kernel);
        }
    }

    /// Stands in for a kernel. It signals its start, and then its end unless the hook fails the step.
    pub(super) fn run(&self, kernel: &Kernel) {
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
            OK if !kernel.ends_stage => {}
            OK => {
                signal.ended_at.store(time::now(), SeqCst);
                signal.done.store(job.ticket, SeqCst);
            }
            code => self.state().kernel_result = code,
        }
    }
}

/// Blocks until `condition` holds. Like a wait in the real driver, this has no time limit: tests
/// leave threads hanging here on purpose, and the pipeline's watchdog has to notice them.
fn poll_until(condition: impl Fn() -> bool) {
    const INTERVAL: Duration = Duration::from_micros(20);
    while !condition() {
        std::thread::sleep(INTERVAL);
    }
}

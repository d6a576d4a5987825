//! Runs a frame's stages on the CPU. The frame thread unpacks, and then hands the job to one worker
//! thread for each branch.

use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::JoinHandle;

use super::picture::Picture;
use super::tensor::Resizer;
use super::unpack::Unpacker;
use super::{corners, stats};
use crate::backend::{Engine, Fault, Job};
use crate::base::error::Result;
use crate::base::span::{self, Activity, MAX_STAGES, SpanKey, UNPACK};
use crate::base::time;
use crate::base::usage::Usage;
use crate::memory::Slot;
use crate::plan::{Branch, Layout, stage_of_branch};
use crate::sys::event_count::EventCount;
use crate::sys::sched;
use crate::sys::usage::Meter;

/// A job, and the ticket that its stages store in their done words.
#[derive(Clone, Copy)]
struct Task<'a> {
    job: Job<'a>,
    ticket: u32,
}

/// The state that the frame thread shares with the workers.
#[derive(Default)]
struct Shared {
    /// Points into the frame thread's stack, and is valid while `busy_workers` is not zero.
    task: AtomicPtr<Task<'static>>,
    /// The number of tasks so far. A worker that has done fewer has a task waiting.
    tasks_posted: AtomicU64,
    busy_workers: AtomicUsize,
    /// For each stage, its worker's [`Usage`] from the end of one task to the end of the next.
    usage: [[AtomicU64; Usage::WORDS]; MAX_STAGES],
    is_stopping: AtomicBool,
    /// Wakes the workers for a task, or to stop.
    task_posted: EventCount,
    /// Wakes the frame thread when the last worker has finished.
    task_finished: EventCount,
}

pub(crate) struct CpuEngine {
    layout: Arc<Layout>,
    unpacker: Unpacker,
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl CpuEngine {
    /// Starts the workers. With `realtime` they ask for `SCHED_FIFO`, as the frame thread does.
    pub(crate) fn new(layout: Arc<Layout>, realtime: bool) -> Result<Self> {
        let unpacker = Unpacker::new(&layout.frame);
        // The engine exists first, so that dropping it stops the workers if a later one fails to start.
        let mut engine = Self { layout, unpacker, shared: Arc::default(), workers: Vec::new() };
        let branches = engine.layout.regions.iter().filter_map(|region| region.branch);
        for (index, branch) in branches.enumerate() {
            let layout = engine.layout.clone();
            let shared = engine.shared.clone();
            let worker = sched::spawn(branch.name(), move || {
                if realtime {
                    // If this is refused, so is the frame thread's request, which is reported.
                    let _ = sched::set_realtime_priority();
                }
                run_worker(&layout, index, branch, &shared);
            })?;
            engine.workers.push(worker);
        }
        Ok(engine)
    }

    /// Runs `unpack` on the calling thread.
    ///
    /// # Safety
    /// As for [`Engine::process`], and the workers must be idle.
    unsafe fn unpack(&mut self, Task { job, ticket }: Task) {
        let geometry = self.layout.geometry;
        // SAFETY: the caller promises that nothing writes to the input.
        let input = unsafe { job.input.host_bytes() };
        // SAFETY: the caller promises that nothing else uses the slot, which has this layout.
        let picture = unsafe { bytes_at(job.slot.picture.address(), self.layout.picture_bytes) };
        let (luma, rgb) = picture.split_at_mut(geometry.rgb_offset as usize);
        let rgb = bytemuck::cast_slice_mut(&mut rgb[..geometry.rgb_bytes()]);
        span::timed(SpanKey::of_stage(Activity::COMPUTING, UNPACK), || {
            run_stage(job.slot, UNPACK, ticket, || {
                self.unpacker.run(input, &job.levels, geometry, luma, rgb);
            });
        });
    }

    /// Posts the task to the workers, and blocks until all of them have finished it.
    ///
    /// # Safety
    /// As for [`Engine::process`].
    unsafe fn run_branches(&self, task: &Task) {
        let shared = &self.shared;
        shared.task.store(std::ptr::from_ref(task).cast_mut().cast(), SeqCst);
        shared.busy_workers.store(self.workers.len(), SeqCst);
        shared.tasks_posted.fetch_add(1, SeqCst);
        shared.task_posted.notify();
        shared.task_finished.wait_for(|| shared.busy_workers.load(SeqCst) == 0);
    }
}

impl Engine for CpuEngine {
    unsafe fn process(&mut self, job: Job) -> Result<(), Fault> {
        let task = Task { job, ticket: job.slot.next_ticket() };
        // SAFETY: the caller makes the same promise, and the last call waited for the workers.
        unsafe { self.unpack(task) };
        // SAFETY: the caller makes the same promise.
        span::timed(Activity::WAITING, || unsafe { self.run_branches(&task) });
        Ok(())
    }

    fn usage_of(&self, stage: usize) -> Usage {
        let words = self.shared.usage[stage].each_ref().map(|word| word.load(Relaxed));
        bytemuck::cast(words)
    }
}

impl Drop for CpuEngine {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, SeqCst);
        self.shared.task_posted.notify();
        for worker in self.workers.drain(..) {
            let _ = worker.join();
        }
    }
}

/// The loop of one branch's worker thread. `index` is the branch's index in [`Layout::regions`].
fn run_worker(layout: &Layout, index: usize, branch: Branch, shared: &Shared) {
    let stage = stage_of_branch(index);
    let region = &layout.regions[index];
    let resizer = Resizer::new(layout);
    let mut meter = Meter::new();
    for tasks_done in 0.. {
        let has_task = || shared.tasks_posted.load(SeqCst) > tasks_done;
        shared.task_posted.wait_for(|| has_task() || shared.is_stopping.load(SeqCst));
        if !has_task() {
            return;
        }

        // SAFETY: `run_branches` keeps the task in place until this worker decrements `busy_workers`.
        let Task { job, ticket } = unsafe { *shared.task.load(SeqCst) };
        // SAFETY: the caller of `process` gave the slot to this task, and each branch writes only
        // its own region.
        let result = unsafe { bytes_at(job.slot.address_of(region), region.bytes.len()) };
        // SAFETY: `unpack` has finished, and nothing writes to either picture until `process` returns.
        let picture_in = |slot| unsafe { Picture::in_slot(slot, layout.geometry) };
        let picture = picture_in(job.slot);
        let previous = job.previous.map_or(picture, picture_in);

        run_stage(job.slot, stage, ticket, || match branch {
            Branch::Tensor => resizer.run(picture, result),
            Branch::Corners => {
                corners::run(picture, layout.corner_threshold, bytemuck::cast_slice_mut(result));
            }
            Branch::Stats => stats::run(picture, previous.luma, result),
        });
        (job.on_done)(stage);
        publish_usage(&mut meter, job.slot, &shared.usage[stage]);
        if shared.busy_workers.fetch_sub(1, SeqCst) == 1 {
            shared.task_finished.notify();
        }
    }
}

/// Stores the calling worker's counters for the task that it has just finished.
fn publish_usage(meter: &mut Meter, slot: &Slot, words: &[AtomicU64; Usage::WORDS]) {
    // The worker was idle until `unpack` ended. That time, and its one sleep, are not part of the task.
    let unpacked_at = slot.signals()[UNPACK].ended_at.load(Relaxed);
    let busy = time::now().saturating_sub(unpacked_at);
    let usage = Usage { busy, ..meter.lap().without_idling(0, 1) };
    let values: [u64; Usage::WORDS] = bytemuck::cast(usage);
    for (word, value) in words.iter().zip(values) {
        word.store(value, Relaxed);
    }
}

/// Runs `work`, and writes the stage's signal as a kernel does, for the frame's record and the
/// watchdog. Relaxed stores are enough, because the atomics in [`Shared`] order the results.
fn run_stage(slot: &Slot, stage: usize, ticket: u32, work: impl FnOnce()) {
    let signal = &slot.signals()[stage];
    let now = time::now();
    signal.started_at.store(now, Relaxed);
    signal.last_block_at.store(now, Relaxed);
    signal.started.store(ticket, Relaxed);
    work();
    signal.ended_at.store(time::now(), Relaxed);
    signal.done.store(ticket, Relaxed);
}

/// # Safety
/// The range must lie in a block of ordinary host memory, and nothing else may use it during `'a`.
unsafe fn bytes_at<'a>(address: u64, length: usize) -> &'a mut [u8] {
    // SAFETY: the address of such a block is its pointer, and the caller promises exclusive access.
    unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(address as usize), length) }
}

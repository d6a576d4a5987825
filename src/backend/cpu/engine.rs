//! Runs a frame's stages on the CPU. The frame thread unpacks, and then hands the job to one worker
//! thread for each branch.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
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

/// A job that is unpacked, and the ticket that its stages store in their done words.
#[derive(Clone, Copy)]
struct Task<'a> {
    job: Job<'a>,
    ticket: u32,
    picture: Picture<'a>,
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
    /// The id of each stage's worker.
    threads: [AtomicU32; MAX_STAGES],
    is_stopping: AtomicBool,
    /// Wakes the workers for a task, or to stop.
    task_posted: EventCount,
    /// Wakes the frame thread when the last worker has finished.
    task_finished: EventCount,
}

/// The planes that the branches read in place of those that a slot lacks. The others are empty.
struct OwnPlanes {
    luma: Vec<u8>,
    rgb: Vec<u32>,
}

impl OwnPlanes {
    fn new(Layout { geometry, routing, .. }: &Layout) -> Self {
        let luma_bytes = if routing.writes_luma { 0 } else { geometry.plane_bytes() };
        let rgb_words = if routing.writes_rgb { 0 } else { geometry.plane_bytes() };
        Self { luma: vec![0; luma_bytes], rgb: vec![0; rgb_words] }
    }
}

pub(crate) struct CpuEngine {
    layout: Arc<Layout>,
    unpacker: Unpacker,
    own_planes: OwnPlanes,
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl CpuEngine {
    /// Starts the workers. With `realtime` they ask for `SCHED_FIFO`, as the frame thread does.
    pub(crate) fn new(layout: Arc<Layout>, realtime: bool) -> Result<Self> {
        let unpacker = Unpacker::new(&layout);
        let own_planes = OwnPlanes::new(&layout);
        // The engine exists first, so that dropping it stops the workers if a later one fails to start.
        let mut engine =
            Self { layout, unpacker, own_planes, shared: Arc::default(), workers: Vec::new() };
        let branches = engine.layout.regions.iter().filter_map(|region| region.branch);
        for (index, branch) in branches.enumerate() {
            let layout = engine.layout.clone();
            let shared = engine.shared.clone();
            let worker = sched::spawn(&engine.layout.regions[index].name, move || {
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
    unsafe fn unpack(&mut self, job: Job, ticket: u32) {
        let Layout { geometry, routing, .. } = *self.layout;
        let start = job.slot.picture.address();
        // SAFETY: the caller promises that the input is a whole frame, and that nothing writes to it.
        let input = unsafe { job.input.host_planes(&self.layout.frame) };
        let mut luma = &mut self.own_planes.luma[..];
        if routing.writes_luma {
            // SAFETY: the caller promises that nothing else uses the slot, which has this plane.
            luma = unsafe { bytes_at(start, geometry.plane_bytes()) };
        }
        let mut rgb = &mut self.own_planes.rgb[..];
        if routing.writes_rgb {
            // SAFETY: as for luma, which ends before this plane starts.
            let bytes =
                unsafe { bytes_at(start + u64::from(geometry.rgb_offset), geometry.rgb_bytes()) };
            rgb = bytemuck::cast_slice_mut(bytes);
        }
        // SAFETY: as for RGB, which ends before this plane starts.
        let distorted = job
            .slot
            .distorted_offset(&self.layout)
            .map(|offset| unsafe { bytes_at(start + u64::from(offset), geometry.rgb_bytes()) });
        span::timed(SpanKey::of_stage(Activity::COMPUTING, UNPACK), || {
            run_stage(job.slot, UNPACK, ticket, || {
                self.unpacker.run(&input, &job.levels, luma, rgb);
                if let Some(bytes) = distorted {
                    self.unpacker.write_distorted(bytemuck::cast_slice_mut(bytes));
                }
            });
        });
    }

    /// Borrows the picture that `unpack` has made for a slot.
    ///
    /// # Safety
    /// The slot must have this engine's layout, and nothing may write to its picture while the result
    /// lives.
    unsafe fn picture_in<'a>(&'a self, slot: &'a Slot) -> Picture<'a> {
        let Layout { geometry, routing, .. } = *self.layout;
        let mut picture =
            Picture { geometry, luma: &self.own_planes.luma, rgb: &self.own_planes.rgb };
        if routing.writes_luma {
            // SAFETY: the layout writes luma, and the caller vouches for the rest.
            picture.luma = unsafe { luma_in(slot, &self.layout) };
        }
        if routing.writes_rgb {
            let address = slot.picture.address() as usize + geometry.rgb_offset as usize;
            // SAFETY: the slot has this plane, which is aligned, and the caller rules out writers.
            picture.rgb = unsafe {
                std::slice::from_raw_parts(with_exposed_provenance(address), geometry.plane_bytes())
            };
        }
        picture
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
        let ticket = job.slot.next_ticket(job.requests_rgb);
        // SAFETY: the caller makes the same promise, and the last call waited for the workers.
        unsafe { self.unpack(job, ticket) };
        // SAFETY: `unpack` has finished, and nothing writes to the picture until this returns.
        let task = Task { job, ticket, picture: unsafe { self.picture_in(job.slot) } };
        // SAFETY: the caller makes the same promise.
        span::timed(Activity::WAITING, || unsafe { self.run_branches(&task) });
        Ok(())
    }

    fn usage_of(&self, stage: usize) -> (Usage, u32) {
        let words = self.shared.usage[stage].each_ref().map(|word| word.load(Relaxed));
        (bytemuck::cast(words), self.shared.threads[stage].load(Relaxed))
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
    let mut resizer = layout.tensors.get(index).map(Resizer::new);
    let mut meter = Meter::new();
    shared.threads[stage].store(sched::thread_id(), Relaxed);
    for tasks_done in 0.. {
        let has_task = || shared.tasks_posted.load(SeqCst) > tasks_done;
        shared.task_posted.wait_for(|| has_task() || shared.is_stopping.load(SeqCst));
        if !has_task() {
            return;
        }

        // SAFETY: `run_branches` keeps the task in place until this worker decrements `busy_workers`.
        let Task { job, ticket, picture } = unsafe { *shared.task.load(SeqCst) };
        // SAFETY: the caller of `process` gave the slot to this task, and each branch writes only
        // its own region.
        let result = unsafe { bytes_at(job.slot.address_of(region), region.bytes.len()) };

        run_stage(job.slot, stage, ticket, || match branch {
            Branch::Tensor => {
                resizer.as_mut().expect("a tensor has a resizer").run(picture, result)
            }
            Branch::Corners => {
                corners::run(picture, layout.corner_threshold, bytemuck::cast_slice_mut(result));
            }
            Branch::Stats => {
                // SAFETY: `stats` makes every slot have luma, and the caller of `process` rules out
                // writes to the previous slot.
                let previous = job.previous.map(|slot| unsafe { luma_in(slot, layout) });
                stats::run(picture, previous.unwrap_or(picture.luma), result);
            }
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

/// Borrows a slot's luma plane, with its margin.
///
/// # Safety
/// The slot must be in ordinary host memory and have this layout, which must write luma. Nothing may
/// write to its picture while the slice lives.
unsafe fn luma_in<'a>(slot: &'a Slot, layout: &Layout) -> &'a [u8] {
    let start = with_exposed_provenance(slot.picture.address() as usize);
    // SAFETY: the address of such a block is its pointer, and the layout makes the block this long.
    unsafe { std::slice::from_raw_parts(start, layout.geometry.luma_bytes_with_margin()) }
}

/// # Safety
/// The range must lie in a block of ordinary host memory, and nothing else may use it during `'a`.
unsafe fn bytes_at<'a>(address: u64, length: usize) -> &'a mut [u8] {
    // SAFETY: the address of such a block is its pointer, and the caller promises exclusive access.
    unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(address as usize), length) }
}

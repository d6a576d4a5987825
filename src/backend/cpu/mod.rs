//! The CPU backend: the calling thread unpacks, then a thread for each branch does the rest.

mod corners;
mod raw;
mod stats;
mod tensor;
mod unpack;

use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::JoinHandle;

use super::{Engine, Fault, Job};
use crate::base::error::Result;
use crate::base::span::{self, Activity, MAX_STAGES, SpanKey, UNPACK};
use crate::base::time;
use crate::base::usage::Usage;
use crate::memory::Slot;
use crate::plan::{Branch, Geometry, Layout};
use crate::sys::event_count::EventCount;
use crate::sys::sched;
use crate::sys::usage::Meter;

/// The unpacked picture. `luma` runs on past its last row, so vector loads need no tail.
#[derive(Clone, Copy)]
struct Picture<'a> {
    geometry: Geometry,
    luma: &'a [u8],
    rgb: &'a [u32],
}

/// How the calling thread hands a job to the branches.
#[derive(Default)]
struct Handover {
    /// Points into the caller's stack, and is valid while `working` is not zero.
    job: AtomicPtr<(Job<'static>, u32)>,
    jobs_given: AtomicU64,
    working: AtomicUsize,
    /// For each stage, since its last job.
    usage: [[AtomicU64; Usage::WORDS]; MAX_STAGES],
    closing: AtomicBool,
    given: EventCount,
    finished: EventCount,
}

pub(crate) struct CpuEngine {
    layout: Arc<Layout>,
    unpacker: unpack::Unpacker,
    handover: Arc<Handover>,
    threads: Vec<JoinHandle<()>>,
}

impl CpuEngine {
    /// With `realtime` the branches' threads ask for `SCHED_FIFO`, as the frame thread does.
    pub(crate) fn new(layout: Arc<Layout>, realtime: bool) -> Result<Self> {
        let unpacker = unpack::Unpacker::new(&layout.frame);
        let mut engine = Self { layout, unpacker, handover: Arc::default(), threads: Vec::new() };
        for (index, branch) in
            engine.layout.regions.iter().filter_map(|region| region.branch).enumerate()
        {
            let layout = engine.layout.clone();
            let handover = engine.handover.clone();
            engine.threads.push(sched::spawn(branch.name(), move || {
                if realtime {
                    // The frame thread meets the same refusal, and reports it.
                    let _ = sched::run_first();
                }
                serve(&layout, index, branch, &handover);
            })?);
        }
        Ok(engine)
    }
}

impl Engine for CpuEngine {
    unsafe fn process(&mut self, job: Job) -> Result<(), Fault> {
        let geometry = self.layout.geometry;
        let ticket = job.slot.next_ticket();
        // SAFETY: the caller gives us the slot and a steady input, and the branches are idle.
        let (input, picture) = unsafe {
            (
                job.input.host_bytes(),
                bytes_at(job.slot.picture.address(), self.layout.picture_bytes),
            )
        };
        let (luma, rgb) = picture.split_at_mut(geometry.rgb_offset as usize);
        let rgb = bytemuck::cast_slice_mut(&mut rgb[..4 * geometry.plane_bytes()]);
        span::timed(SpanKey::of_stage(Activity::COMPUTING, UNPACK), || {
            run_stage(job.slot, UNPACK, ticket, || {
                self.unpacker.run(input, &job.levels, geometry, luma, rgb)
            });
        });

        let handover = &self.handover;
        let order = (job, ticket);
        span::timed(Activity::WAITING, || {
            handover.job.store(std::ptr::from_ref(&order).cast_mut().cast(), SeqCst);
            handover.working.store(self.threads.len(), SeqCst);
            handover.jobs_given.fetch_add(1, SeqCst);
            handover.given.notify();
            handover.finished.wait_for(|| handover.working.load(SeqCst) == 0);
        });
        Ok(())
    }

    fn usage_of(&self, stage: usize) -> Usage {
        bytemuck::cast(self.handover.usage[stage].each_ref().map(|word| word.load(Relaxed)))
    }
}

impl Drop for CpuEngine {
    fn drop(&mut self) {
        self.handover.closing.store(true, SeqCst);
        self.handover.given.notify();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// A branch's thread.
fn serve(layout: &Layout, index: usize, branch: Branch, handover: &Handover) {
    let region = &layout.regions[index];
    let resizer = tensor::Resizer::new(layout);
    let mut meter = Meter::new();
    for jobs_done in 0.. {
        let has_job = || handover.jobs_given.load(SeqCst) > jobs_done;
        handover.given.wait_for(|| has_job() || handover.closing.load(SeqCst));
        if !has_job() {
            return;
        }
        // SAFETY: `process` waits, with the job in place, until we have counted ourselves out.
        // Meanwhile the pictures are only read, and each branch writes a range of its own.
        let (job, ticket, picture, previous, result) = unsafe {
            let (job, ticket) = *handover.job.load(SeqCst);
            let result = bytes_at(job.slot.address_of(region), region.bytes.len());
            let picture_in = |slot| picture_in(slot, layout.geometry);
            (job, ticket, picture_in(job.slot), job.previous.map(picture_in), result)
        };
        run_stage(job.slot, index + 1, ticket, || match branch {
            Branch::Tensor => resizer.run(picture, result),
            Branch::Corners => {
                corners::run(picture, layout.corner_threshold, bytemuck::cast_slice_mut(result));
            }
            Branch::Stats => stats::run(picture, previous.unwrap_or(picture).luma, result),
        });
        (job.on_done)(index + 1);
        // It was idle until `unpack` ended, and slept once.
        let busy = time::now().saturating_sub(job.slot.signals()[UNPACK].ended_at.load(Relaxed));
        let usage: [u64; Usage::WORDS] =
            bytemuck::cast(Usage { busy, ..meter.lap().without_idling(0, 1) });
        handover.usage[index + 1]
            .iter()
            .zip(usage)
            .for_each(|(word, value)| word.store(value, Relaxed));
        if handover.working.fetch_sub(1, SeqCst) == 1 {
            handover.finished.notify();
        }
    }
}

/// Signals as a kernel does, for the accounts and the watchdog. The handover orders the results.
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
/// The range must lie in a plain block, and be the caller's alone for `'a`.
unsafe fn bytes_at<'a>(address: u64, length: usize) -> &'a mut [u8] {
    // SAFETY: a plain block's address is its pointer; the caller vouches for the rest.
    unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(address as usize), length) }
}

/// # Safety
/// The slot must be plain and have this geometry, and nothing may write its luma or RGB meanwhile.
unsafe fn picture_in(slot: &Slot, geometry: Geometry) -> Picture<'_> {
    let rgb_offset = geometry.rgb_offset as usize;
    let start = with_exposed_provenance_mut::<u8>(slot.picture.address() as usize);
    // SAFETY: a plain block's address is its pointer; the caller vouches for the rest.
    let luma =
        unsafe { std::slice::from_raw_parts(start, rgb_offset + 4 * geometry.plane_bytes()) };
    Picture { geometry, luma, rgb: bytemuck::cast_slice(&luma[rgb_offset..]) }
}

//! A camera that is streaming, on the best route into the backend's memory that it really takes.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::buffer_cache::BufferCache;
use super::formats::Encoding;
use super::mode::Mode;
use crate::base::span;
use crate::base::time::{self, MILLISECOND, Micros, Nanos, SECOND};
use crate::image::Plane;
use crate::memory::{Allocator, HostBlock, is_shared};
use crate::sys::v4l2::{self, DataOffsets, Dequeued, Device, Memory};

/// One is being read, and a stall may last for the others before a frame is lost.
pub(crate) const BUFFERS: u32 = 6;
/// A chip that joins its signal in mid-frame writes only a part of its first frames. A route is
/// refused once so many have not arrived whole.
const FRAMES_BEFORE_REFUSAL: u32 = 8;
const POISON: [u8; 8] = *b"\xa5\x00\xff\x5a\x3c\xc3\x01\xfe";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// The driver writes into the backend's memory.
    UserPointer,
    /// The backend reads the driver's memory.
    Mapped,
    Copied,
}

impl Route {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::UserPointer => "userptr",
            Self::Mapped => "mmap",
            Self::Copied => "mmap_copy",
        }
    }

    fn memory(self) -> Memory {
        if self == Self::UserPointer { Memory::UserPtr } else { Memory::Mmap }
    }
}

pub(super) struct Stream {
    pub(super) route: Route,
    mode: Mode,
    cache: Arc<BufferCache>,
    buffers: Vec<Arc<HostBlock>>,
    /// When each buffer was last given to the driver.
    queued_at: Vec<Cell<Nanos>>,
    /// A bit for each buffer that is due back, but that another thread was still reading.
    owed: u64,
    copy: Option<HostBlock>,
    pub(super) device: Device,
}

/// Why a route was not taken.
pub(super) enum Refusal {
    /// Nor will any other be.
    Device(io::Error),
    Route(String),
    /// The driver failed while it streamed, which need not be the route's fault.
    Stream(String),
}

/// A stream's first good frame, which is back in the queue.
pub(super) struct Proof {
    pub(super) frame: Dequeued,
    /// The frames that were dequeued before it.
    pub(super) frames_before: u32,
}

impl Stream {
    pub(super) fn new(device: Device, mode: Mode, cache: Arc<BufferCache>) -> Self {
        Self {
            route: Route::UserPointer,
            mode,
            cache,
            buffers: Vec::new(),
            queued_at: Vec::new(),
            owed: 0,
            copy: None,
            device,
        }
    }

    /// Starts streaming, and waits for a good frame.
    pub(super) fn start(
        &mut self,
        route: Route,
        patience: Nanos,
        stop: &AtomicBool,
    ) -> Result<Proof, Refusal> {
        let mut attempt = || self.begin(route).and_then(|()| self.await_proof(patience, stop));
        match attempt() {
            Err(Refusal::Stream(_)) => attempt(),
            result => result,
        }
    }

    /// Only a frame shows them, so this streams until it has one.
    pub(super) fn find_data_offsets(mut self, patience: Nanos) -> Option<DataOffsets> {
        let give_up_at = time::now() + patience;
        self.begin(Route::Mapped).ok()?;
        while time::now() < give_up_at {
            self.device.wait(50 * MILLISECOND);
            match self.dequeue().ok()? {
                Some(frame) if !self.is_filled(&frame) => self.queue(frame.index).ok()?,
                Some(frame) => return Some(frame.data_offsets),
                None => {}
            }
        }
        None
    }

    fn begin(&mut self, route: Route) -> Result<(), Refusal> {
        self.halt();
        self.route = route;
        let count = self
            .device
            .request_buffers(route.memory(), BUFFERS)
            .map_err(refused("VIDIOC_REQBUFS"))?;
        if !(2..=u64::BITS as usize).contains(&count) {
            return Err(Refusal::Route(format!("the driver gave {count} buffers")));
        }
        let bytes = self.mode.places.last().map_or(0, |place| place.end);
        let no_memory = |error: crate::Error| Refusal::Route(error.to_string());
        // Decoding is the one copy of a frame that needs it.
        self.copy = (route == Route::Copied && self.mode.encoding == Encoding::Plain)
            .then(|| self.cache.take(bytes))
            .transpose()
            .map_err(no_memory)?;
        for index in 0..count {
            let block = match route {
                Route::UserPointer => self.cache.take(bytes),
                _ => Allocator::Plain.host(bytes),
            };
            let mut block = block.map_err(no_memory)?;
            if route != Route::UserPointer {
                // SAFETY: the block is new, and as long as the places.
                unsafe { self.device.map_buffer(index, block.as_ptr(), &self.mode.places) }
                    .map_err(refused("mmap"))?;
            }
            self.marks().for_each(|mark| {
                block.bytes_mut()[mark..][..POISON.len()].copy_from_slice(&POISON)
            });
            if route == Route::Mapped {
                block = self.cache.allocator.adopt(block).map_err(no_memory)?;
            }
            self.buffers.push(Arc::new(block));
        }
        self.queued_at = vec![Cell::new(0); count];
        (0..count).try_for_each(|index| self.queue(index)).map_err(refused("VIDIOC_QBUF"))?;
        self.device.set_streaming(true).map_err(refused("VIDIOC_STREAMON"))
    }

    /// The start and the end of the picture in each plane. Where a JPEG ends is not known.
    fn marks(&self) -> impl Iterator<Item = usize> {
        let ends = |plane: &Plane| [plane.offset, plane.row(plane.rows - 1).end - POISON.len()];
        let start_of_jpeg = (self.mode.encoding == Encoding::Jpeg).then_some(0);
        self.mode.planes.iter().flat_map(ends).chain(start_of_jpeg)
    }

    /// A driver can accept our memory and then write somewhere else.
    fn await_proof(&self, patience: Nanos, stop: &AtomicBool) -> Result<Proof, Refusal> {
        let give_up_at = time::now() + patience;
        let mut damaged = 0;
        let mut unwritten = 0;
        while time::now() < give_up_at && !stop.load(SeqCst) && unwritten < FRAMES_BEFORE_REFUSAL {
            self.device.wait(50 * MILLISECOND);
            // An event that is left waiting would end every wait at once.
            self.device.has_signal_changed();
            let frame = self.dequeue().map_err(|error| match refused("VIDIOC_DQBUF")(error) {
                Refusal::Route(reason) => Refusal::Stream(reason),
                other => other,
            })?;
            let Some(frame) = frame else { continue };
            // SAFETY: the buffer is dequeued, so the driver does not write to it.
            let bytes = unsafe { self.buffers[frame.index].bytes() };
            let has_arrived = self.marks().all(|mark| !bytes[mark..].starts_with(&POISON));
            self.queue(frame.index).map_err(refused("VIDIOC_QBUF"))?;
            match (self.is_whole(&frame), has_arrived) {
                (true, true) => return Ok(Proof { frame, frames_before: damaged + unwritten }),
                (true, false) => unwritten += 1,
                (false, _) => damaged += 1,
            }
        }
        Err(Refusal::Route(if unwritten > 0 {
            format!("{unwritten} frames were announced, but none arrived whole in its buffer")
        } else {
            format!("no good frame came in {}, and {damaged} damaged ones", Micros::of(patience))
        }))
    }

    fn is_filled(&self, frame: &Dequeued) -> bool {
        let mut planes = self.mode.needed.iter().zip(frame.bytes_used);
        !frame.is_flagged_bad && planes.all(|(&needed, used)| used as usize >= needed)
    }

    pub(super) fn is_whole(&self, frame: &Dequeued) -> bool {
        self.is_filled(frame) && frame.data_offsets == self.mode.data_offsets
    }

    pub(super) fn queued_at(&self, index: usize) -> Nanos {
        self.queued_at[index].get()
    }

    pub(super) fn buffer_count(&self) -> usize {
        self.buffers.len()
    }

    pub(super) fn dequeue(&self) -> io::Result<Option<Dequeued>> {
        match self.device.dequeue(self.route.memory())? {
            Some(frame) if frame.index >= self.buffers.len() => {
                Err(io::Error::from_raw_os_error(libc::EPROTO))
            }
            frame => Ok(frame),
        }
    }

    /// Queues the buffer as soon as no other thread reads it, and any from before that none does.
    pub(super) fn hand_back(&mut self, index: usize) -> io::Result<()> {
        self.owed |= 1 << index;
        for index in 0..self.buffers.len() {
            if self.owed & 1 << index != 0 && !is_shared(&self.buffers[index]) {
                self.owed &= !(1 << index);
                self.queue(index)?;
            }
        }
        Ok(())
    }

    /// `None` if the driver would be left with too few buffers to go on.
    pub(super) fn share(&self, index: usize) -> Option<Arc<HostBlock>> {
        (self.owed.count_ones() as usize + 2 <= self.buffers.len())
            .then(|| self.buffers[index].clone())
    }

    /// Nothing may still be reading the buffer.
    pub(super) fn queue(&self, index: usize) -> io::Result<()> {
        self.queued_at[index].set(time::now());
        // SAFETY: the block has these places, and outlives the streaming.
        unsafe {
            self.device.queue(
                self.route.memory(),
                index,
                self.buffers[index].as_ptr(),
                &self.mode.places,
            )
        }
    }

    /// Shows whole frames to `is_enough` until that says so. A sensor's first ones are often flat,
    /// but it does not wait for more than a few.
    pub(super) fn preview(&self, mut is_enough: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
        let give_up_at = time::now() + SECOND;
        let mut frames = 0;
        while frames < BUFFERS && time::now() < give_up_at {
            self.device.wait(50 * MILLISECOND);
            let Some(frame) = self.dequeue()? else { continue };
            // SAFETY: the buffer is dequeued, so the driver does not write to it.
            let bytes = unsafe { self.buffers[frame.index].bytes() };
            let is_done = self.is_whole(&frame) && is_enough(bytes);
            self.queue(frame.index)?;
            if is_done {
                break;
            }
            frames += 1;
        }
        Ok(())
    }

    /// Makes a dequeued frame ready for [`block`](Self::block). The backend must be idle.
    pub(super) fn prepare(&mut self, index: usize) {
        if let Some(copy) = &mut self.copy {
            let length = self.mode.format.frame_bytes();
            // SAFETY: the buffer is dequeued, so the driver does not write to it.
            let frame = &unsafe { self.buffers[index].bytes() }[..length];
            span::timed(v4l2::COPYING, || copy.bytes_mut()[..length].copy_from_slice(frame));
        }
    }

    pub(super) fn block(&self, index: usize) -> &HostBlock {
        self.copy.as_ref().unwrap_or(&self.buffers[index])
    }

    /// Should the driver not stop, it has the pages pinned, so freeing them is still safe.
    fn halt(&mut self) {
        let _ = self.device.set_streaming(false);
        let ours = self.buffers.drain(..).filter(|_| self.route == Route::UserPointer);
        self.cache.put_back(ours.chain(self.copy.take().map(Arc::new)));
        let _ = self.device.request_buffers(self.route.memory(), 0);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.halt();
    }
}

fn refused(call: &'static str) -> impl Fn(io::Error) -> Refusal {
    move |error| match error.raw_os_error() {
        Some(libc::EBUSY | libc::ENODEV) => Refusal::Device(error),
        Some(libc::ENOSPC) => Refusal::Route(format!(
            "{call} found too little USB bandwidth: lower --size or --fps, or use another port"
        )),
        _ => Refusal::Route(format!("{call} failed: {error}")),
    }
}

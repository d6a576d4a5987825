//! A camera's stream and its capture buffers, on one of the three routes into the backend's memory.
//!
//! A driver can accept a buffer and then write somewhere else. So each buffer is first marked with
//! a poison pattern, and a route counts as working only once a frame has overwritten the marks.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::buffer_cache::BufferCache;
use super::formats::Encoding;
use super::mode::Mode;
use crate::base::error::Error;
use crate::base::span;
use crate::base::time::{self, MILLISECOND, Micros, Nanos, SECOND};
use crate::memory::{Allocator, HostBlock, is_shared};
use crate::sys::v4l2::{self, DataOffsets, Dequeued, Device, Memory};

/// How many capture buffers to ask for. While the backend reads one, the driver can fill the
/// others, so a stall can last that many periods before a frame is lost.
pub(crate) const BUFFERS: u32 = 6;
/// One buffer is being read while the driver fills another.
const MIN_BUFFERS: usize = 2;
/// `Stream::awaiting_requeue` has one bit for each buffer.
const MAX_BUFFERS: usize = u64::BITS as usize;
/// A route is given up after this many frames that left poison behind. One would be too few, as a
/// chip that joins its signal in mid-frame writes only a part of its first frames.
const MAX_UNWRITTEN_FRAMES: u32 = 8;
const POISON: [u8; 8] = *b"\xa5\x00\xff\x5a\x3c\xc3\x01\xfe";
/// The longest wait for the driver during set-up, before the time and the stop flag are checked.
const POLL_TIMEOUT: Nanos = 50 * MILLISECOND;

/// The way in which frames reach memory that the backend can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// The driver writes into the backend's memory.
    UserPtr,
    /// The backend reads the driver's memory.
    Mmap,
    /// The CPU copies each frame from the driver's memory into the backend's.
    MmapCopy,
}

impl Route {
    /// Returns the name that the report gives as `capture_route`.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::UserPtr => "userptr",
            Self::Mmap => "mmap",
            Self::MmapCopy => "mmap_copy",
        }
    }

    fn memory(self) -> Memory {
        match self {
            Self::UserPtr => Memory::UserPtr,
            Self::Mmap | Self::MmapCopy => Memory::Mmap,
        }
    }
}

/// Why a stream did not start.
pub(super) enum StartError {
    /// The device is busy or gone, so no route will work.
    Device(io::Error),
    /// This route does not work, but another may.
    Route(String),
    /// The driver failed while it streamed, which need not be the route's fault.
    Dequeue(String),
}

impl StartError {
    /// Classifies the failure of a `call` to the driver.
    fn of_call(call: &str, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EBUSY | libc::ENODEV) => Self::Device(error),
            Some(libc::ENOSPC) => Self::Route(format!(
                "{call} found too little USB bandwidth: lower --size or --fps, or use another port"
            )),
            _ => Self::Route(format!("{call} failed: {error}")),
        }
    }

    fn of_dequeue(error: io::Error) -> Self {
        match Self::of_call("VIDIOC_DQBUF", error) {
            Self::Route(reason) => Self::Dequeue(reason),
            other => other,
        }
    }

    fn of_memory(error: Error) -> Self {
        Self::Route(error.to_string())
    }
}

/// The first good frame of a stream, which shows that its route works. The frame's buffer is
/// already back with the driver.
pub(super) struct FirstFrame {
    pub(super) frame: Dequeued,
    /// How many frames were dequeued before it.
    pub(super) frames_before: u32,
}

/// Dropping a stream stops it.
pub(super) struct Stream {
    pub(super) route: Route,
    mode: Mode,
    cache: Arc<BufferCache>,
    buffers: Vec<Arc<HostBlock>>,
    /// When each buffer was last given to the driver.
    queued_at: Vec<Cell<Nanos>>,
    /// A bit for each buffer that has been released, but that another thread was still reading.
    awaiting_requeue: u64,
    /// The block into which [`Route::MmapCopy`] copies each frame.
    copy: Option<HostBlock>,
    pub(super) device: Device,
}

/// Starting and stopping. These methods block and allocate.
impl Stream {
    /// Returns a stream that has yet to be started.
    pub(super) fn new(device: Device, mode: Mode, cache: Arc<BufferCache>) -> Self {
        Self {
            route: Route::UserPtr,
            mode,
            cache,
            buffers: Vec::new(),
            queued_at: Vec::new(),
            awaiting_requeue: 0,
            copy: None,
            device,
        }
    }

    /// Starts streaming on a `route`, and blocks until a good frame has come, the `timeout` has
    /// passed or `stop` is set. If a dequeue fails, the route gets one more attempt.
    pub(super) fn start(
        &mut self,
        route: Route,
        timeout: Nanos,
        stop: &AtomicBool,
    ) -> Result<FirstFrame, StartError> {
        let mut attempt = || {
            self.stream_on(route)?;
            self.wait_for_first_frame(timeout, stop)
        };
        match attempt() {
            Err(StartError::Dequeue(_)) => attempt(),
            result => result,
        }
    }

    /// Streams until one frame has come, and returns the offsets of its data.
    pub(super) fn find_data_offsets(mut self, timeout: Nanos) -> Option<DataOffsets> {
        let give_up_at = time::now() + timeout;
        self.stream_on(Route::Mmap).ok()?;
        while time::now() < give_up_at {
            self.device.wait(POLL_TIMEOUT);
            let Some(frame) = self.dequeue().ok()? else { continue };
            if self.is_filled(&frame) {
                return Some(frame.data_offsets);
            }
            self.queue(frame.index).ok()?;
        }
        None
    }

    /// Shows whole frames to `examine` until it returns true, since a sensor's first frames are
    /// often blank. Gives up after [`BUFFERS`] frames or one second.
    pub(super) fn preview(&self, mut examine: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
        let give_up_at = time::now() + SECOND;
        let mut frames = 0;
        while frames < BUFFERS && time::now() < give_up_at {
            self.device.wait(POLL_TIMEOUT);
            let Some(frame) = self.dequeue()? else { continue };
            // SAFETY: the buffer is dequeued, so the driver does not write to it.
            let bytes = unsafe { self.buffers[frame.index].bytes() };
            let is_done = self.is_whole(&frame) && examine(bytes);
            self.queue(frame.index)?;
            if is_done {
                break;
            }
            frames += 1;
        }
        Ok(())
    }

    /// Stops any earlier attempt, creates and queues the buffers, and switches streaming on.
    fn stream_on(&mut self, route: Route) -> Result<(), StartError> {
        self.stream_off();
        self.route = route;
        let count = self
            .device
            .request_buffers(route.memory(), BUFFERS)
            .map_err(|error| StartError::of_call("VIDIOC_REQBUFS", error))?;
        if !(MIN_BUFFERS..=MAX_BUFFERS).contains(&count) {
            return Err(StartError::Route(format!("the driver gave {count} buffers")));
        }
        // A frame that is decoded needs no further copy.
        if route == Route::MmapCopy && self.mode.encoding == Encoding::Plain {
            let copy = self.cache.take(self.mode.buffer_bytes()).map_err(StartError::of_memory)?;
            self.copy = Some(copy);
        }
        for index in 0..count {
            let buffer = self.create_buffer(index)?;
            self.buffers.push(Arc::new(buffer));
        }
        self.queued_at = vec![Cell::new(0); count];
        for index in 0..count {
            self.queue(index).map_err(|error| StartError::of_call("VIDIOC_QBUF", error))?;
        }
        self.device
            .set_streaming(true)
            .map_err(|error| StartError::of_call("VIDIOC_STREAMON", error))
    }

    /// Allocates or maps one capture buffer, and poisons it.
    fn create_buffer(&self, index: usize) -> Result<HostBlock, StartError> {
        let bytes = self.mode.buffer_bytes();
        let mut block;
        if self.route == Route::UserPtr {
            block = self.cache.take(bytes).map_err(StartError::of_memory)?;
        } else {
            // The block reserves one range of addresses, over which the driver's planes are mapped.
            block = Allocator::Plain.host(bytes).map_err(StartError::of_memory)?;
            // SAFETY: the block is new, so nothing else uses its pages, and it covers the ranges.
            unsafe { self.device.map_buffer(index, block.as_ptr(), &self.mode.plane_ranges) }
                .map_err(|error| StartError::of_call("mmap", error))?;
        }
        for offset in self.poison_offsets() {
            block.bytes_mut()[offset..][..POISON.len()].copy_from_slice(&POISON);
        }
        if self.route == Route::Mmap {
            block = self.cache.allocator.adopt(block).map_err(StartError::of_memory)?;
        }
        Ok(block)
    }

    /// Returns where a buffer is poisoned: at the start and the end of each plane of the picture.
    fn poison_offsets(&self) -> Vec<usize> {
        // Where a JPEG will end is not known.
        if self.mode.encoding == Encoding::Jpeg {
            return vec![0];
        }
        let mut offsets = Vec::new();
        for plane in &self.mode.planes {
            offsets.push(plane.offset);
            offsets.push(plane.row(plane.rows - 1).end - POISON.len());
        }
        offsets
    }

    /// Blocks until a whole frame has overwritten all the poison in its buffer.
    fn wait_for_first_frame(
        &self,
        timeout: Nanos,
        stop: &AtomicBool,
    ) -> Result<FirstFrame, StartError> {
        let give_up_at = time::now() + timeout;
        let poison_offsets = self.poison_offsets();
        let mut damaged = 0;
        let mut unwritten = 0;
        while time::now() < give_up_at && !stop.load(SeqCst) && unwritten < MAX_UNWRITTEN_FRAMES {
            self.device.wait(POLL_TIMEOUT);
            // An event that is left waiting would end every wait at once.
            self.device.take_signal_change();
            let Some(frame) = self.dequeue().map_err(StartError::of_dequeue)? else { continue };
            // SAFETY: the buffer is dequeued, so the driver does not write to it.
            let bytes = unsafe { self.buffers[frame.index].bytes() };
            let has_poison = poison_offsets.iter().any(|&at| bytes[at..].starts_with(&POISON));
            self.queue(frame.index).map_err(|error| StartError::of_call("VIDIOC_QBUF", error))?;
            if !self.is_whole(&frame) {
                damaged += 1;
            } else if has_poison {
                unwritten += 1;
            } else {
                return Ok(FirstFrame { frame, frames_before: damaged + unwritten });
            }
        }
        Err(StartError::Route(if unwritten > 0 {
            format!("{unwritten} frames were announced, but none arrived whole in its buffer")
        } else {
            format!("no good frame came in {}, and {damaged} damaged ones", Micros::of(timeout))
        }))
    }

    /// Stops streaming, and gives up the buffers. If the driver does not stop, it still has their
    /// pages pinned, so freeing them is safe even then.
    fn stream_off(&mut self) {
        let _ = self.device.set_streaming(false);
        for buffer in self.buffers.drain(..) {
            // The buffers of the other routes are the driver's, and dropping them unmaps them.
            if self.route == Route::UserPtr {
                self.cache.put_back(buffer);
            }
        }
        if let Some(copy) = self.copy.take() {
            self.cache.put_back(Arc::new(copy));
        }
        let _ = self.device.request_buffers(self.route.memory(), 0);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.stream_off();
    }
}

/// What the frame thread calls for each frame. These methods neither block nor allocate.
impl Stream {
    /// Takes the oldest filled buffer from the driver. Returns `None` if no frame is ready.
    pub(super) fn dequeue(&self) -> io::Result<Option<Dequeued>> {
        match self.device.dequeue(self.route.memory())? {
            Some(frame) if frame.index >= self.buffers.len() => {
                Err(io::Error::from_raw_os_error(libc::EPROTO))
            }
            frame => Ok(frame),
        }
    }

    /// Returns whether the frame is undamaged, and lies where the backend expects it.
    pub(super) fn is_whole(&self, frame: &Dequeued) -> bool {
        self.is_filled(frame) && frame.data_offsets == self.mode.data_offsets
    }

    fn is_filled(&self, frame: &Dequeued) -> bool {
        let mut planes = self.mode.min_bytes_used.iter().zip(frame.bytes_used);
        !frame.has_error_flag && planes.all(|(&needed, used)| used as usize >= needed)
    }

    /// Makes the copy of a dequeued frame, if the route needs one. Call this before
    /// [`block`](Self::block), and only while the backend is not reading the previous copy.
    pub(super) fn copy_if_needed(&mut self, index: usize) {
        if let Some(copy) = &mut self.copy {
            let length = self.mode.format.frame_bytes();
            // SAFETY: the buffer is dequeued, so the driver does not write to it.
            let frame = &unsafe { self.buffers[index].bytes() }[..length];
            span::timed(v4l2::COPYING, || copy.bytes_mut()[..length].copy_from_slice(frame));
        }
    }

    /// Returns the memory from which the backend reads a dequeued frame.
    pub(super) fn block(&self, index: usize) -> &HostBlock {
        self.copy.as_ref().unwrap_or(&self.buffers[index])
    }

    /// Returns a dequeued buffer for another thread to read. The buffer is not queued again until
    /// that thread drops it. Returns `None` if the driver would be left with too few buffers.
    pub(super) fn share(&self, index: usize) -> Option<Arc<HostBlock>> {
        let available = self.buffers.len() - self.awaiting_requeue.count_ones() as usize;
        (available >= MIN_BUFFERS).then(|| self.buffers[index].clone())
    }

    /// Gives a buffer back to the driver, unless another thread is still reading it. A later call
    /// then gives it back, once that thread has finished.
    pub(super) fn release(&mut self, index: usize) -> io::Result<()> {
        self.awaiting_requeue |= 1 << index;
        for index in 0..self.buffers.len() {
            let bit = 1 << index;
            if self.awaiting_requeue & bit != 0 && !is_shared(&self.buffers[index]) {
                self.awaiting_requeue &= !bit;
                self.queue(index)?;
            }
        }
        Ok(())
    }

    /// Gives a buffer to the driver at once. Nothing may still be reading it.
    pub(super) fn queue(&self, index: usize) -> io::Result<()> {
        self.queued_at[index].set(time::now());
        let start = self.buffers[index].as_ptr();
        // SAFETY: the block covers these ranges, and is kept until streaming has stopped.
        unsafe { self.device.queue(self.route.memory(), index, start, &self.mode.plane_ranges) }
    }

    pub(super) fn queued_at(&self, index: usize) -> Nanos {
        self.queued_at[index].get()
    }

    pub(super) fn buffer_count(&self) -> usize {
        self.buffers.len()
    }
}

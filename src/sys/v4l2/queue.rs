//! A device's queue of capture buffers. Queueing and dequeueing neither block nor allocate.

use std::io;
use std::ops::Range;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc;

use super::device::Device;
use super::node::Request;
use crate::base::time::{MICROSECOND, Nanos, SECOND};

const MAX_PLANES: usize = abi::VIDEO_MAX_PLANES as usize;

type Planes = [abi::v4l2_plane; MAX_PLANES];

/// Where the data begin in each plane. Only multi-planar drivers can put something before them.
pub(crate) type DataOffsets = [u32; MAX_PLANES];

/// V4L2's I/O method, which says who allocates the buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    /// The program allocates them, and gives the driver their addresses.
    UserPtr,
    /// The driver allocates them, and the program maps them.
    Mmap,
}

impl Memory {
    fn code(self) -> u32 {
        match self {
            Self::UserPtr => abi::v4l2_memory_V4L2_MEMORY_USERPTR,
            Self::Mmap => abi::v4l2_memory_V4L2_MEMORY_MMAP,
        }
    }
}

/// What the driver says about a buffer that it has filled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dequeued {
    pub(crate) index: usize,
    pub(crate) sequence: u32,
    /// The timestamp, on the driver's clock. The driver's flags do not reliably name that clock.
    pub(crate) stamp: Nanos,
    /// The driver claims that the stamp marks the start of the frame.
    pub(crate) is_stamped_at_start: bool,
    pub(crate) has_error_flag: bool,
    /// The bytes used in each plane, including those before its data offset.
    pub(crate) bytes_used: [u32; MAX_PLANES],
    pub(crate) data_offsets: DataOffsets,
}

impl Device {
    /// Asks for `count` buffers, and returns how many the driver grants. A count of zero frees them.
    pub(crate) fn request_buffers(&self, memory: Memory, count: u32) -> io::Result<usize> {
        let fill = |request: &mut abi::v4l2_requestbuffers| {
            request.count = count;
            request.type_ = self.buffer_type();
            request.memory = memory.code();
        };
        // SAFETY: the request takes this struct, which has no pointers.
        let granted = unsafe { self.ioctl(vidioc::VIDIOC_REQBUFS, fill) }?;
        Ok(granted.count as usize)
    }

    /// Starts or stops streaming. Once streaming has stopped, the driver writes to no buffer.
    pub(crate) fn set_streaming(&self, is_on: bool) -> io::Result<()> {
        let request = if is_on { vidioc::VIDIOC_STREAMON } else { vidioc::VIDIOC_STREAMOFF };
        // SAFETY: both requests take the buffer type, as a 32-bit number.
        unsafe { self.ioctl(request, |kind: &mut u32| *kind = self.buffer_type()) }?;
        Ok(())
    }

    /// Maps each plane of one of the driver's buffers at its range of bytes after `start`.
    ///
    /// # Safety
    /// Those pages must be the caller's to replace.
    pub(crate) unsafe fn map_buffer(
        &self,
        index: usize,
        start: *mut u8,
        plane_ranges: &[Range<usize>],
    ) -> io::Result<()> {
        // SAFETY: the driver is given no address to write to.
        let (_, planes) =
            unsafe { self.buffer_ioctl(vidioc::VIDIOC_QUERYBUF, Memory::Mmap, index, |_| {}) }?;
        for (plane, range) in planes.iter().zip(plane_ranges) {
            let length = range.len().min(plane.length as usize);
            // SAFETY: the union holds a plain number. The mapping stays within the range, whose
            // pages the caller gives up.
            unsafe { self.node.map(plane.m.mem_offset, length, start.add(range.start)) }?;
        }
        Ok(())
    }

    /// Gives a buffer to the driver. Its planes are at these ranges of bytes after `start`.
    ///
    /// # Safety
    /// Those bytes must be the driver's to write to, until the buffer is dequeued or streaming
    /// stops.
    pub(crate) unsafe fn queue(
        &self,
        memory: Memory,
        index: usize,
        start: *mut u8,
        plane_ranges: &[Range<usize>],
    ) -> io::Result<()> {
        let fill = |planes: &mut Planes| {
            if memory == Memory::UserPtr {
                for (plane, range) in planes.iter_mut().zip(plane_ranges) {
                    plane.m.userptr = (start.expose_provenance() + range.start) as _;
                    plane.length = range.len() as u32;
                }
            }
        };
        // SAFETY: the caller lets the driver write to these addresses.
        unsafe { self.buffer_ioctl(vidioc::VIDIOC_QBUF, memory, index, fill) }?;
        Ok(())
    }

    /// Takes the oldest filled buffer from the driver. Returns `None` if no frame is ready.
    pub(crate) fn dequeue(&self, memory: Memory) -> io::Result<Option<Dequeued>> {
        // SAFETY: the driver is given no address to write to.
        let result = unsafe { self.buffer_ioctl(vidioc::VIDIOC_DQBUF, memory, 0, |_| {}) };
        let (buffer, planes) = match result {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            result => result?,
        };
        let seconds = buffer.timestamp.tv_sec as u64;
        let micros = buffer.timestamp.tv_usec as u64;
        let stamp_source = buffer.flags & abi::V4L2_BUF_FLAG_TSTAMP_SRC_MASK;
        Ok(Some(Dequeued {
            index: buffer.index as usize,
            sequence: buffer.sequence,
            stamp: seconds.wrapping_mul(SECOND).wrapping_add(micros.wrapping_mul(MICROSECOND)),
            is_stamped_at_start: stamp_source == abi::V4L2_BUF_FLAG_TSTAMP_SRC_SOE,
            has_error_flag: buffer.flags & abi::V4L2_BUF_FLAG_ERROR != 0,
            bytes_used: planes.map(|plane| plane.bytesused),
            data_offsets: planes.map(|plane| plane.data_offset),
        }))
    }

    /// Makes an ioctl that takes a `v4l2_buffer`. A single-planar buffer is presented as a buffer
    /// with one plane, both to `fill` and in the result, so that callers need only one case.
    ///
    /// # Safety
    /// `request` must take a `v4l2_buffer`. Any address that `fill` stores must be the driver's to
    /// write to, until the buffer is dequeued.
    unsafe fn buffer_ioctl(
        &self,
        request: Request,
        memory: Memory,
        index: usize,
        fill: impl FnOnce(&mut Planes),
    ) -> io::Result<(abi::v4l2_buffer, Planes)> {
        // SAFETY: all zeros is a valid plane, the planes outlive the call, and the unions that are
        // read hold plain numbers. The caller vouches for the request and the addresses.
        unsafe {
            let mut planes: Planes = std::mem::zeroed();
            fill(&mut planes);
            let buffer = self.ioctl(request, |buffer: &mut abi::v4l2_buffer| {
                buffer.index = index as u32;
                buffer.type_ = self.buffer_type();
                buffer.memory = memory.code();
                if self.is_multi_planar {
                    buffer.m.planes = planes.as_mut_ptr();
                    buffer.length = MAX_PLANES as u32;
                } else {
                    buffer.m.userptr = planes[0].m.userptr;
                    buffer.length = planes[0].length;
                }
            })?;
            if !self.is_multi_planar {
                planes[0].bytesused = buffer.bytesused;
                planes[0].length = buffer.length;
                planes[0].m.mem_offset = buffer.m.offset;
            }
            Ok((buffer, planes))
        }
    }
}

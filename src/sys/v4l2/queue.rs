//! The queue of buffers. Queueing and dequeueing allocate nothing.

use std::io;
use std::ops::Range;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc;

use super::{Device, Request};
use crate::base::time::{MICROSECOND, Nanos, SECOND};

const MAX_PLANES: usize = abi::VIDEO_MAX_PLANES as usize;

/// Whose the buffers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    UserPtr,
    Mmap,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Dequeued {
    pub(crate) index: usize,
    pub(crate) sequence: u32,
    /// On whatever clock the driver uses, whatever its flags say.
    pub(crate) stamp: Nanos,
    pub(crate) is_stamped_at_start: bool,
    pub(crate) is_flagged_bad: bool,
    /// In each plane, with those before the data.
    pub(crate) bytes_used: [u32; MAX_PLANES],
    pub(crate) data_offsets: DataOffsets,
}

/// Where the data begin in each plane. Only multi-planar drivers can put something before them.
pub(crate) type DataOffsets = [u32; MAX_PLANES];

type Planes = [abi::v4l2_plane; MAX_PLANES];

impl Memory {
    fn code(self) -> u32 {
        match self {
            Self::UserPtr => abi::v4l2_memory_V4L2_MEMORY_USERPTR,
            Self::Mmap => abi::v4l2_memory_V4L2_MEMORY_MMAP,
        }
    }
}

impl Device {
    /// Returns how many there are. Zero frees them.
    pub(crate) fn request_buffers(&self, memory: Memory, count: u32) -> io::Result<usize> {
        let fill = |it: &mut abi::v4l2_requestbuffers| {
            (it.count, it.type_, it.memory) = (count, self.buffer_type(), memory.code())
        };
        // SAFETY: the request takes this struct, which has no pointers.
        unsafe { self.ask(vidioc::VIDIOC_REQBUFS, fill) }.map(|it| it.count as usize)
    }

    /// Once it is off, the driver writes to no buffer.
    pub(crate) fn set_streaming(&self, is_on: bool) -> io::Result<()> {
        let request = if is_on { vidioc::VIDIOC_STREAMON } else { vidioc::VIDIOC_STREAMOFF };
        // SAFETY: both requests take the buffer type.
        unsafe { self.ask(request, |it: &mut u32| *it = self.buffer_type()) }.map(drop)
    }

    /// Treats a single-planar buffer as one with one plane.
    ///
    /// # Safety
    /// Any address that `fill` stores must be the driver's to write to, until it is dequeued.
    unsafe fn with_buffer(
        &self,
        request: Request,
        memory: Memory,
        index: usize,
        fill: impl FnOnce(&mut Planes),
    ) -> io::Result<(abi::v4l2_buffer, Planes)> {
        // SAFETY: these requests take this struct, the planes outlive the call, and the unions hold
        // plain numbers. The caller vouches for the addresses.
        unsafe {
            let mut planes: Planes = super::zeroed();
            fill(&mut planes);
            let buffer = self.ask(request, |it: &mut abi::v4l2_buffer| {
                it.index = index as u32;
                it.type_ = self.buffer_type();
                it.memory = memory.code();
                match self.is_multi_planar {
                    true => (it.m.planes, it.length) = (planes.as_mut_ptr(), MAX_PLANES as u32),
                    false => (it.m.userptr, it.length) = (planes[0].m.userptr, planes[0].length),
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

    /// Maps each plane of one of the driver's buffers into its `place` after `start`.
    ///
    /// # Safety
    /// Those pages must be the caller's to replace.
    pub(crate) unsafe fn map_buffer(
        &self,
        index: usize,
        start: *mut u8,
        places: &[Range<usize>],
    ) -> io::Result<()> {
        // SAFETY: no address is given; the caller vouches for the pages, and no more are mapped.
        unsafe {
            let (_, planes) =
                self.with_buffer(vidioc::VIDIOC_QUERYBUF, Memory::Mmap, index, |_| {})?;
            let map = |(plane, place): (&abi::v4l2_plane, &Range<usize>)| {
                self.node.map(
                    plane.m.mem_offset,
                    place.len().min(plane.length as usize),
                    start.add(place.start),
                )
            };
            planes.iter().zip(places).try_for_each(map)
        }
    }

    /// # Safety
    /// The `places` after `start` must be the driver's to write to, until the buffer is dequeued or
    /// streaming is off.
    pub(crate) unsafe fn queue(
        &self,
        memory: Memory,
        index: usize,
        start: *mut u8,
        places: &[Range<usize>],
    ) -> io::Result<()> {
        let fill = |planes: &mut Planes| {
            for (plane, place) in
                planes.iter_mut().zip(places).filter(|_| memory == Memory::UserPtr)
            {
                plane.m.userptr = (start.expose_provenance() + place.start) as _;
                plane.length = place.len() as u32;
            }
        };
        // SAFETY: the caller's promise is the same.
        unsafe { self.with_buffer(vidioc::VIDIOC_QBUF, memory, index, fill) }.map(drop)
    }

    /// `None` if no frame is ready.
    pub(crate) fn dequeue(&self, memory: Memory) -> io::Result<Option<Dequeued>> {
        // SAFETY: no address is given.
        let (buffer, planes) =
            match unsafe { self.with_buffer(vidioc::VIDIOC_DQBUF, memory, 0, |_| {}) } {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                result => result?,
            };
        let seconds = buffer.timestamp.tv_sec as u64;
        let micros = buffer.timestamp.tv_usec as u64;
        Ok(Some(Dequeued {
            index: buffer.index as usize,
            sequence: buffer.sequence,
            stamp: seconds.wrapping_mul(SECOND).wrapping_add(micros.wrapping_mul(MICROSECOND)),
            is_stamped_at_start: buffer.flags & abi::V4L2_BUF_FLAG_TSTAMP_SRC_MASK
                == abi::V4L2_BUF_FLAG_TSTAMP_SRC_SOE,
            is_flagged_bad: buffer.flags & abi::V4L2_BUF_FLAG_ERROR != 0,
            bytes_used: planes.map(|plane| plane.bytesused),
            data_offsets: planes.map(|plane| plane.data_offset),
        }))
    }
}

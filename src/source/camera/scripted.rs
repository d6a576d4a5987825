//! A camera for tests, behind the same door as a real one. It takes a frame whenever it is waited
//! for, so nothing depends on the time, and it scribbles over each buffer as soon as it gets it.
#![allow(unsafe_code, clippy::disallowed_types)]

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::sync::{Arc, Mutex, MutexGuard};

use memmap2::MmapRaw;
use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc::*;

use crate::image::{FrameFormat, PixelFormat};
use crate::source::Scene;
use crate::sys::v4l2::{Node, Opener, Request};
use crate::time::{self, MILLISECOND, Nanos, SECOND};

pub(crate) const SIZE: (u32, u32) = (848, 480);
/// Each buffer of the driver's has so much room.
const ROOM: usize = 1 << 20;
const CONTROLS: [(u32, &str, i64, i64); 6] = [
    (0x0098_0913, "Gain", 16, 170),
    (0x009a_200a, "Exposure", 2495, 683_710),
    (0x009a_200b, "Frame Rate", 30_000_000, 60_000_000),
    (0x009a_2064, "Bypass Mode", 1, 1),
    (0x009a_206d, "Low Latency Mode", 0, 1),
    (0x009a_206e, "Preferred Stride", 0, 65535),
];

/// What happens in one wait, once the script has begun. Good frames follow its end.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Frames(usize),
    Dropped,
    Flagged,
    Short,
    Fails(i32),
    /// For an hour of the frame thread's clock.
    Silence,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) is_tegra: bool,
    /// How many requests for buffers it refuses first.
    pub(crate) refusals: u32,
    /// It takes our buffers, but writes elsewhere.
    pub(crate) ignores_our_memory: bool,
    pub(crate) events: VecDeque<Event>,
    /// If there are any, it offers only MJPEG, and sends these in turn after its proof.
    pub(crate) jpegs: Vec<Vec<u8>>,
    /// It is a RAW10 sensor with this shift, which sees grey with a green cast, by its exposure.
    pub(crate) raw_shift: Option<u32>,
    /// Each frame has its own number in its first row.
    pub(crate) numbers_its_frames: bool,
    pub(crate) controls: BTreeMap<&'static str, i64>,
    /// How many attempts to open it fail first.
    pub(crate) absent_for: u32,
    pub(crate) open_count: usize,
    /// Each with its address.
    pub(crate) queued: VecDeque<(u32, usize)>,
    /// All addresses of ours that it was given.
    pub(crate) addresses: Vec<usize>,
    done: VecDeque<abi::v4l2_buffer>,
    stride: u32,
    is_streaming: bool,
    error: Option<i32>,
    sequence: u32,
    sensor_frames: u64,
    picture: Vec<u8>,
}

// SAFETY: the buffers in `done` are single-planar, and so hold no pointers.
unsafe impl Send for State {}

#[derive(Clone)]
pub(crate) struct ScriptedCamera {
    state: Arc<Mutex<State>>,
    memory: Arc<(File, MmapRaw)>,
}

struct Handle(ScriptedCamera);

/// The same in every frame.
pub(crate) fn picture(stride: u32) -> Vec<u8> {
    let format = FrameFormat::new(PixelFormat::Yuyv, SIZE, Some(stride)).unwrap();
    let mut picture = vec![0xee; format.frame_bytes()];
    Scene::new(&format).draw(0, &mut picture);
    picture
}

impl ScriptedCamera {
    pub(crate) fn new(change: impl FnOnce(&mut State)) -> Self {
        let mut state = State {
            stride: 2 * SIZE.0,
            controls: CONTROLS.map(|(_, name, value, _)| (name, value)).into(),
            ..State::default()
        };
        change(&mut state);
        // SAFETY: the descriptor is new, and so ours alone.
        let file =
            unsafe { File::from_raw_fd(libc::memfd_create(c"camera".as_ptr(), libc::MFD_CLOEXEC)) };
        file.set_len(8 * ROOM as u64).unwrap();
        let mapping = MmapRaw::map_raw(&file).unwrap();
        Self { state: Arc::new(Mutex::new(state)), memory: Arc::new((file, mapping)) }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn opener(&self) -> Opener {
        let camera = self.clone();
        Arc::new(move |_| {
            let mut state = camera.state();
            if let Some(fewer) = state.absent_for.checked_sub(1) {
                state.absent_for = fewer;
                return Err(io::Error::from_raw_os_error(libc::ENOENT));
            }
            (state.error, state.open_count) = (None, state.open_count + 1);
            Ok(Box::new(Handle(camera.clone())))
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.state().open_count -= 1;
    }
}

impl State {
    fn capture(&mut self, flags: u32, missing_bytes: u32) {
        self.sensor_frames += 1;
        let Some((index, address)) = self.queued.pop_front() else { return };
        if let Some(turn) = (self.sequence.saturating_sub(1) as usize).checked_rem(self.jpegs.len())
        {
            self.picture = self.jpegs[turn].clone();
        } else if let Some(shift) = self.raw_shift {
            let green = (self.controls["Exposure"] / 100) as usize;
            let word = |at: usize| {
                let is_green = (at + at / (self.stride as usize / 2)) % 2 == 1;
                ((64 + at % 7 + if is_green { green } else { green / 2 }).min(1023) as u16) << shift
            };
            self.picture =
                (0..self.picture.len() / 2).flat_map(|at| word(at).to_le_bytes()).collect();
        } else if self.numbers_its_frames {
            self.picture[..2 * SIZE.0 as usize].fill(self.sequence as u8);
        }
        // Tegra's stamps are on a clock of their own, and even.
        let stamp = if self.is_tegra {
            9_000_000 * SECOND + self.sensor_frames * 33 * MILLISECOND
        } else {
            time::now()
        };
        // SAFETY: all zeros is a valid buffer, and a queued one is the driver's to write to.
        let mut buffer: abi::v4l2_buffer = unsafe {
            if !(self.ignores_our_memory && self.addresses.contains(&address)) {
                std::ptr::with_exposed_provenance_mut::<u8>(address)
                    .copy_from(self.picture.as_ptr(), self.picture.len());
            }
            std::mem::zeroed()
        };
        (buffer.index, buffer.flags, buffer.bytesused) =
            (index, flags, self.picture.len() as u32 - missing_bytes);
        (buffer.timestamp.tv_sec, buffer.timestamp.tv_usec) =
            ((stamp / SECOND) as _, (stamp % SECOND / 1000) as _);
        buffer.sequence = if self.is_tegra { self.sequence } else { self.sensor_frames as u32 };
        self.sequence += 1;
        self.done.push_back(buffer);
    }

    fn code(&self) -> u32 {
        u32::from_le_bytes(if self.raw_shift.is_some() {
            *b"RG10"
        } else if self.jpegs.is_empty() {
            *b"YUYV"
        } else {
            *b"MJPG"
        })
    }

    fn fill_in(&self, format: &mut abi::v4l2_pix_format) {
        (format.pixelformat, format.width, format.height) = (self.code(), SIZE.0, SIZE.1);
        (format.bytesperline, format.sizeimage) = (self.stride, self.stride * SIZE.1);
    }

    /// # Safety
    /// As for [`Node::ioctl`].
    unsafe fn answer(
        &mut self,
        request: Request,
        argument: *mut c_void,
        own_memory: usize,
    ) -> Result<(), i32> {
        let listed = |index: u32| if index == 0 { Ok(()) } else { Err(libc::EINVAL) };
        // SAFETY: each request has its struct.
        unsafe {
            match request {
                VIDIOC_QUERYCAP => {
                    let (it, name) = (
                        &mut *argument.cast::<abi::v4l2_capability>(),
                        if self.is_tegra { "tegra-video" } else { "uvcvideo" },
                    );
                    it.driver[..name.len()].copy_from_slice(name.as_bytes());
                    it.capabilities = abi::V4L2_CAP_VIDEO_CAPTURE | abi::V4L2_CAP_STREAMING;
                }
                VIDIOC_ENUM_FMT => {
                    let it = &mut *argument.cast::<abi::v4l2_fmtdesc>();
                    listed(it.index).map(|()| it.pixelformat = self.code())?;
                }
                VIDIOC_G_FMT => self.fill_in(&mut (*argument.cast::<abi::v4l2_format>()).fmt.pix),
                VIDIOC_S_FMT => {
                    let it = &mut (*argument.cast::<abi::v4l2_format>()).fmt.pix;
                    self.stride = it.bytesperline.max(2 * SIZE.0);
                    self.picture = picture(self.stride);
                    self.fill_in(it);
                }
                VIDIOC_G_PARM | VIDIOC_S_PARM if !self.is_tegra => {
                    (*argument.cast::<abi::v4l2_streamparm>()).parm.capture.timeperframe =
                        abi::v4l2_fract { numerator: 1, denominator: 30 };
                }
                VIDIOC_QUERY_EXT_CTRL => {
                    let it = &mut *argument.cast::<abi::v4l2_query_ext_ctrl>();
                    let &(id, name, _, most) = CONTROLS
                        .iter()
                        .find(|control| control.0 > it.id & 0x0fff_ffff)
                        .ok_or(libc::EINVAL)?;
                    (it.id, it.type_, it.maximum) =
                        (id, abi::v4l2_ctrl_type_V4L2_CTRL_TYPE_INTEGER64, most);
                    it.name[..name.len()].copy_from_slice(bytemuck::cast_slice(name.as_bytes()));
                }
                VIDIOC_G_EXT_CTRLS | VIDIOC_S_EXT_CTRLS => {
                    let it = &mut *(*argument.cast::<abi::v4l2_ext_controls>()).controls;
                    let name =
                        CONTROLS.iter().find(|control| control.0 == it.id).ok_or(libc::EINVAL)?.1;
                    self.controls.extend(
                        (request == VIDIOC_S_EXT_CTRLS)
                            .then_some((name, it.__bindgen_anon_1.value64)),
                    );
                    it.__bindgen_anon_1.value64 = self.controls[name];
                }
                VIDIOC_REQBUFS
                    if (*argument.cast::<abi::v4l2_requestbuffers>()).count > 0
                        && self.refusals > 0 =>
                {
                    self.refusals -= 1;
                    return Err(libc::EINVAL);
                }
                VIDIOC_REQBUFS => {}
                VIDIOC_QUERYBUF => {
                    let it = &mut *argument.cast::<abi::v4l2_buffer>();
                    (it.m.offset, it.length) = (it.index * ROOM as u32, self.picture.len() as u32);
                }
                VIDIOC_QBUF => {
                    let it = &*argument.cast::<abi::v4l2_buffer>();
                    let is_ours = it.memory == abi::v4l2_memory_V4L2_MEMORY_USERPTR;
                    let address = if is_ours {
                        it.m.userptr as usize
                    } else {
                        own_memory + it.index as usize * ROOM
                    };
                    if is_ours && (address % 4096 != 0 || it.length % 4096 != 0)
                        || self.queued.iter().any(|(index, _)| *index == it.index)
                    {
                        return Err(libc::EINVAL);
                    }
                    self.addresses.extend(
                        is_ours.then_some(address).filter(|it| !self.addresses.contains(it)),
                    );
                    std::ptr::with_exposed_provenance_mut::<u8>(address + 64)
                        .write_bytes(0x33, 4096);
                    self.queued.push_back((it.index, address));
                }
                VIDIOC_DQBUF => {
                    *argument.cast() =
                        self.error.map_or(self.done.pop_front().ok_or(libc::EAGAIN), Err)?
                }
                VIDIOC_STREAMON => (self.is_streaming, self.sequence) = (true, 0),
                VIDIOC_STREAMOFF => {
                    (self.is_streaming, self.queued, self.done) = Default::default()
                }
                _ => return Err(libc::ENOTTY),
            }
        }
        Ok(())
    }
}

impl Node for Handle {
    unsafe fn ioctl(&self, request: Request, argument: *mut c_void) -> io::Result<()> {
        let own_memory = self.0.memory.1.as_mut_ptr().expose_provenance();
        // SAFETY: the caller's promise is the same.
        assert_no_alloc::permit_alloc(|| unsafe {
            self.0.state().answer(request, argument, own_memory)
        })
        .map_err(io::Error::from_raw_os_error)
    }

    fn wait(&self, timeout: Nanos) -> bool {
        assert_no_alloc::permit_alloc(|| {
            let mut state = self.0.state();
            if timeout == 0
                || !state.is_streaming
                || state.is_tegra && state.controls["Bypass Mode"] != 0
            {
                return false;
            }
            // A stream's first frame is its proof, which is no part of the script.
            match (state.sequence > 0)
                .then(|| state.events.pop_front())
                .flatten()
                .unwrap_or(Event::Frames(1))
            {
                Event::Frames(count) => (0..count).for_each(|_| state.capture(0, 0)),
                Event::Dropped => state.sensor_frames += 1,
                Event::Flagged => state.capture(abi::V4L2_BUF_FLAG_ERROR, 0),
                Event::Short => state.capture(0, 1),
                Event::Fails(error) => {
                    (state.error, state.absent_for) = (Some(error), 2);
                    state.controls.extend([("Gain", 16), ("Exposure", 2495)]);
                }
                Event::Silence => time::skip_ahead(3600 * SECOND),
            }
            state.error.is_some() || !state.done.is_empty()
        })
    }

    unsafe fn map(&self, offset: u32, length: usize, at: *mut u8) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.memory.0.map(offset, length, at) }
    }
}

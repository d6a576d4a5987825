//! A scripted V4L2 driver for tests. It answers ioctls through [`Node`], so the real camera code
//! runs against it.
//!
//! The camera captures a frame whenever it is waited for, so no frame is skipped on a slow machine.
//! Tegra's stamps then have a fixed interval, and are rejected if the frames take longer than that.
//! A test that relies on those stamps must therefore pace the camera, with [`State::interval`].
//!
//! The camera overwrites a part of each buffer as soon as that is queued, so a buffer that is queued
//! while it is still being read spoils the results.
#![allow(unsafe_code, clippy::disallowed_types)]

mod controls;
mod modes;
mod queue;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use memmap2::MmapRaw;
pub(crate) use modes::{IMX219, Mode};
use queue::Defect;
use rustix::fs::{MemfdFlags, memfd_create};
use v4l::v4l_sys as abi;

use crate::base::time::{self, Nanos, SECOND};
use crate::image::{FrameFormat, PixelFormat};
use crate::source::Scene;
use crate::sys::v4l2::{Node, Opener, Request};

/// The size of the default mode.
pub(crate) const SIZE: (u32, u32) = (848, 480);
/// The distance between the driver's own buffers in its memory.
const BUFFER_SPACING: usize = 1 << 20;

/// One step of a script, which is played in one wait. After the last step, each wait gives one good
/// frame.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    /// So many good frames arrive at once.
    Frames(usize),
    /// The sensor takes a frame that the driver does not deliver.
    Dropped,
    /// A frame arrives with the error flag.
    Flagged,
    /// A frame arrives with one byte too few.
    Short,
    /// Dequeues fail with this `errno`. The camera also forgets its exposure and gain, and the next
    /// two attempts to open it fail.
    Fails(i32),
    /// No frame comes for an hour of the frame thread's clock.
    Silence,
    /// A paced sensor takes no frame for so long, and its sequence shows nothing of that.
    Pause(Nanos),
    /// The waiting thread is kept from its CPU for so long, while the frames go on.
    Stall(Nanos),
    /// A frame arrives whose stamp is off by so many nanoseconds.
    WrongStamp(i64),
    /// An HDMI sender changes to this mode, or is switched off.
    Signal(Option<Mode>),
}

/// The real driver that the camera imitates.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Driver {
    #[default]
    Uvc,
    /// `tegra-video` on Xavier and Orin, as of JetPack 6.
    Tegra,
    /// `tegra-video` in Nano's low-latency mode, as of L4T 32.7.
    Nano,
    /// A receiver that lists no sizes, and takes only the format of its signal.
    Hdmi,
}

/// The driver's state. A test sets the first group of fields, and inspects the second.
#[derive(Default)]
pub(crate) struct State {
    // How the camera behaves.
    pub(crate) driver: Driver,
    /// If this is empty, the camera has one mode of [`SIZE`].
    pub(crate) modes: Vec<Mode>,
    /// Tegra's device tree lacks `use_sensor_mode_id`, so the size chooses the mode.
    pub(crate) ignores_sensor_mode: bool,
    /// The driver substitutes this size for any that it is asked for.
    pub(crate) only_size: Option<(u32, u32)>,
    /// What an HDMI sender sends.
    pub(crate) signal: Option<Mode>,
    /// The HDMI receiver has no ioctls for timings and no events, and changes its size by itself.
    pub(crate) lacks_timings: bool,
    /// How many `VIDIOC_REQBUFS` calls fail before one succeeds.
    pub(crate) refusals: u32,
    /// The driver accepts user pointers, but does not write to them.
    pub(crate) ignores_our_memory: bool,
    /// So many frames at the start of each stream are only half written, with no error flag.
    pub(crate) partial_frames: u32,
    /// So many streams fail at their first dequeue.
    pub(crate) failed_starts: u32,
    /// The script. It begins after a stream's first whole frame.
    pub(crate) events: VecDeque<Event>,
    /// Paces the camera: frames are so far apart, and waiting for one advances the thread's clock.
    pub(crate) interval: Option<Nanos>,
    /// Every frame has the stamp of the stream's first.
    pub(crate) repeats_its_stamp: bool,
    /// If there are any, the camera offers only MJPEG, and sends these in turn after its first frame.
    pub(crate) jpegs: Vec<Vec<u8>>,
    /// If there are any, a stream's frames are these, and then the last again.
    pub(crate) contents: Vec<Vec<u8>>,
    /// Makes the camera a RAW10 sensor with this shift. It sees grey with a green cast, whose
    /// brightness follows the exposure and the gain.
    pub(crate) raw_shift: Option<u32>,
    /// The raw sensor's scene is so many stops darker.
    pub(crate) stops_darker: u32,
    /// Each frame has its own number in its first row.
    pub(crate) numbers_its_frames: bool,
    /// How many attempts to open the camera fail before one succeeds.
    pub(crate) absent_for: u32,
    /// The value of each control, by the driver's name for it.
    pub(crate) controls: BTreeMap<&'static str, i64>,

    // What has been done to the camera.
    /// The gain that has really reached the sensor.
    pub(crate) sensor_gain: i64,
    /// Tegra's capture timeout at each stop of a stream.
    pub(crate) timeouts_at_stop: Vec<i64>,
    /// How many descriptors are open.
    pub(crate) open_count: usize,
    /// The index and the address of each buffer that waits to be filled.
    pub(crate) queued: VecDeque<(u32, usize)>,
    /// Every user pointer that the driver has been given.
    pub(crate) addresses: Vec<usize>,

    // The driver's internals.
    current_mode: Mode,
    stride: u32,
    is_subscribed: bool,
    has_event: bool,
    /// The buffers that wait to be dequeued.
    done: VecDeque<abi::v4l2_buffer>,
    is_streaming: bool,
    /// The `errno` with which dequeues fail, until the camera is opened again.
    error: Option<i32>,
    /// When each delivered frame of this stream was complete.
    stamps: Vec<Nanos>,
    /// How many frames the sensor has taken, including those that were dropped.
    sensor_frames: u64,
    next_due_at: Option<Nanos>,
    picture: Vec<u8>,
}

// SAFETY: the buffers in `done` are single-planar, and so hold no pointers.
unsafe impl Send for State {}

/// A camera whose clones share one state.
#[derive(Clone)]
pub(crate) struct ScriptedCamera {
    state: Arc<Mutex<State>>,
    memory: Arc<DriverMemory>,
}

/// The driver's own buffers, for the `mmap` routes.
struct DriverMemory {
    file: File,
    mapping: MmapRaw,
}

/// An open descriptor of the camera.
struct Handle(ScriptedCamera);

/// Returns the YUYV picture that every frame of the default mode shows.
pub(crate) fn picture(stride: u32) -> Vec<u8> {
    let format = FrameFormat::new(PixelFormat::Yuyv, SIZE, Some(stride)).unwrap();
    let mut picture = vec![0xee; format.frame_bytes()];
    Scene::new(&format).draw(0, &mut picture);
    picture
}

impl ScriptedCamera {
    /// Returns a UVC webcam, or whatever `configure` makes of it.
    pub(crate) fn new(configure: impl FnOnce(&mut State)) -> Self {
        let mut state = State::default();
        configure(&mut state);
        state.plug_in();
        let file = File::from(memfd_create("camera", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(8 * BUFFER_SPACING as u64).unwrap();
        let mapping = MmapRaw::map_raw(&file).unwrap();
        Self {
            state: Arc::new(Mutex::new(state)),
            memory: Arc::new(DriverMemory { file, mapping }),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns an opener that finds this camera at any path.
    pub(crate) fn opener(&self) -> Opener {
        let camera = self.clone();
        Arc::new(move |_| {
            let mut state = camera.state();
            if state.absent_for > 0 {
                state.absent_for -= 1;
                return Err(io::Error::from_raw_os_error(libc::ENOENT));
            }
            state.error = None;
            state.has_event = false;
            state.is_subscribed = false;
            state.open_count += 1;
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
    fn is_tegra(&self) -> bool {
        matches!(self.driver, Driver::Tegra | Driver::Nano)
    }

    fn plug_in(&mut self) {
        if self.modes.is_empty() {
            let code = match (self.raw_shift, self.jpegs.is_empty()) {
                (Some(_), _) => b"RG10",
                (None, true) => b"YUYV",
                (None, false) => b"MJPG",
            };
            self.modes.push(Mode::new(code, SIZE, if self.is_tegra() { 60 } else { 30 }));
        }
        self.set_mode(self.modes[0], 0);
        self.add_controls();
    }

    /// For a paced camera, advances the clock to the next frame or by the `timeout`, whichever is
    /// less. Returns whether a frame is due then.
    fn wait_for_frame(&mut self, timeout: Nanos) -> bool {
        let Some(interval) = self.interval else { return true };
        let now = time::now();
        let left = self.next_due_at.get_or_insert(now + interval).saturating_sub(now);
        time::skip_ahead(left.min(timeout));
        left <= timeout
    }

    fn play(&mut self, event: Event) {
        match event {
            Event::Frames(count) => {
                for _ in 0..count {
                    self.capture(Defect::None);
                }
            }
            Event::Dropped => _ = self.next_sensor_frame(),
            Event::Flagged => self.capture(Defect::ErrorFlag),
            Event::Short => self.capture(Defect::Short),
            Event::WrongStamp(error) => self.capture(Defect::StampOffBy(error)),
            Event::Fails(error) => {
                self.error = Some(error);
                self.absent_for = 2;
                self.controls.extend([("Gain", 16), ("Exposure", 2495)]);
            }
            Event::Silence => time::skip_ahead(3600 * SECOND),
            Event::Pause(length) => self.next_due_at = self.next_due_at.map(|at| at + length),
            Event::Stall(length) => {
                time::skip_ahead(length);
                while self.next_due_at.is_some_and(|due_at| due_at <= time::now()) {
                    self.capture(Defect::None);
                }
            }
            Event::Signal(signal) => {
                self.signal = signal;
                self.has_event = self.is_subscribed;
                self.error = self.lacks_timings.then_some(libc::EIO);
            }
        }
    }
}

impl Node for Handle {
    unsafe fn ioctl(&self, request: Request, argument: *mut c_void) -> io::Result<()> {
        let own_memory = self.0.memory.mapping.as_mut_ptr().expose_provenance();
        let answer = || {
            let mut state = self.0.state();
            // SAFETY: the caller guarantees that the argument suits the request.
            let answer = unsafe {
                state
                    .answer_on_modes(request, argument)
                    .or_else(|| state.answer_on_controls(request, argument))
                    .or_else(|| state.answer_on_queue(request, argument, own_memory))
            };
            answer.unwrap_or(Err(libc::ENOTTY))
        };
        // A real driver's allocations would not be the frame thread's, so these do not count.
        assert_no_alloc::permit_alloc(answer).map_err(io::Error::from_raw_os_error)
    }

    fn wait(&self, timeout: Nanos) -> bool {
        assert_no_alloc::permit_alloc(|| {
            let mut state = self.0.state();
            let is_bypassed = state.is_tegra() && state.controls["Bypass Mode"] != 0;
            if timeout == 0 || !state.is_streaming || is_bypassed || !state.wait_for_frame(timeout)
            {
                return false;
            }
            // A stream's first whole frame is taken by the set-up, so the script begins after it.
            let has_begun = state.stamps.len() > state.partial_frames as usize;
            let event = if has_begun { state.events.pop_front() } else { None };
            state.play(event.unwrap_or(Event::Frames(1)));
            state.error.is_some() || state.has_event || !state.done.is_empty()
        })
    }

    unsafe fn map(&self, offset: u32, length: usize, address: *mut u8) -> io::Result<()> {
        // SAFETY: the caller gives these pages up.
        unsafe { self.0.memory.file.map(offset, length, address) }
    }
}

/// An ioctl's result, with an `errno` for a failure. `None` if another file handles the request.
type Answer = Option<Result<(), i32>>;

fn write_name(field: &mut [u8], name: &str) {
    field[..name.len()].copy_from_slice(name.as_bytes());
}

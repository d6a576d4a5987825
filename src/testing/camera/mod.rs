//! A camera for tests, behind the same door as a real one. It takes a frame whenever it is waited
//! for, so nothing depends on the machine's speed, and it scribbles over each buffer as soon as it
//! gets it.
#![allow(unsafe_code, clippy::disallowed_types)]

mod controls;
mod modes;
mod queue;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::sync::{Arc, Mutex, MutexGuard};

use memmap2::MmapRaw;
pub(crate) use modes::{IMX219, Mode};
use v4l::v4l_sys as abi;

use crate::base::time::{self, Nanos, SECOND};
use crate::image::{FrameFormat, PixelFormat};
use crate::source::Scene;
use crate::sys::v4l2::{Node, Opener, Request};

pub(crate) const SIZE: (u32, u32) = (848, 480);
/// Each buffer of the driver's has so much room.
const ROOM: usize = 1 << 20;

/// What happens in one wait, once the script has begun. Good frames follow its end.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    FrameReader(usize),
    Dropped,
    Flagged,
    Short,
    Fails(i32),
    /// For an hour of the frame thread's clock.
    Silence,
    /// A paced sensor takes no frame for so long, and its sequence shows nothing of that.
    Pause(Nanos),
    /// The waiting thread is kept from its CPU for so long, while the frames go on.
    Stall(Nanos),
    /// One frame, whose stamp is off by so much.
    WrongStamp(i64),
    /// An HDMI sender changes to this mode, or is switched off.
    Signal(Option<Mode>),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Driver {
    #[default]
    Uvc,
    /// `tegra-video` on Xavier and Orin, as of JetPack 6.
    Tegra,
    /// The same in Nano's low-latency mode, as of L4T 32.7.
    Nano,
    /// A receiver that lists no sizes, and takes only the format of its signal.
    Hdmi,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) driver: Driver,
    /// The default is one, of `SIZE`.
    pub(crate) modes: Vec<Mode>,
    /// Tegra's device tree lacks `use_sensor_mode_id`, so the size chooses the mode.
    pub(crate) ignores_sensor_mode: bool,
    /// It takes any size in its range, but gives this one.
    pub(crate) only_size: Option<(u32, u32)>,
    /// What an HDMI sender sends.
    pub(crate) signal: Option<Mode>,
    /// A receiver that has no calls for timings and no events, and changes its size by itself.
    pub(crate) lacks_timings: bool,
    /// How many requests for buffers it refuses first.
    pub(crate) refusals: u32,
    /// It takes our buffers, but writes elsewhere.
    pub(crate) ignores_our_memory: bool,
    /// Of so many frames, each stream writes only the first half, with no error flag.
    pub(crate) partial_frames: u32,
    /// So many streams fail at their first dequeue.
    pub(crate) failed_starts: u32,
    pub(crate) events: VecDeque<Event>,
    /// If it is set, frames are so far apart, and waiting for one moves the thread's clock.
    pub(crate) interval: Option<Nanos>,
    /// Every frame has the stamp of the stream's first.
    pub(crate) repeats_its_stamp: bool,
    /// If there are any, it offers only MJPEG, and sends these in turn after its proof.
    pub(crate) jpegs: Vec<Vec<u8>>,
    /// If there are any, a stream's frames are these, and then the last again.
    pub(crate) contents: Vec<Vec<u8>>,
    /// It is a RAW10 sensor with this shift, which sees grey with a green cast, by its exposure.
    pub(crate) raw_shift: Option<u32>,
    /// That sensor's scene is so many stops darker.
    pub(crate) stops_darker: u32,
    /// Each frame has its own number in its first row.
    pub(crate) numbers_its_frames: bool,
    pub(crate) controls: BTreeMap<&'static str, i64>,
    /// What has reached the sensor.
    pub(crate) sensor_gain: i64,
    /// Tegra's capture timeout at each stop of a stream.
    pub(crate) timeouts_at_stop: Vec<i64>,
    /// How many attempts to open it fail first.
    pub(crate) absent_for: u32,
    pub(crate) open_count: usize,
    /// Each with its address.
    pub(crate) queued: VecDeque<(u32, usize)>,
    /// All addresses of ours that it was given.
    pub(crate) addresses: Vec<usize>,
    in_force: Mode,
    stride: u32,
    is_subscribed: bool,
    has_event: bool,
    done: VecDeque<abi::v4l2_buffer>,
    is_streaming: bool,
    error: Option<i32>,
    /// Of this stream.
    stamps: Vec<Nanos>,
    sensor_frames: u64,
    next_due_at: Option<Nanos>,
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
        let mut state = State::default();
        change(&mut state);
        state.plug_in();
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
        self.put_in_force(self.modes[0], 0);
        self.add_controls();
    }

    /// Lets the time pass that a wait of a paced camera takes. False if no frame is due by then.
    fn await_frame(&mut self, timeout: Nanos) -> bool {
        let Some(interval) = self.interval else { return true };
        let now = time::now();
        let left = self.next_due_at.get_or_insert(now + interval).saturating_sub(now);
        time::skip_ahead(left.min(timeout));
        left <= timeout
    }

    fn play(&mut self, event: Event) {
        match event {
            Event::FrameReader(count) => (0..count).for_each(|_| self.capture(0, 0, 0)),
            Event::Dropped => _ = self.next_sensor_frame(),
            Event::Flagged => self.capture(abi::V4L2_BUF_FLAG_ERROR, 0, 0),
            Event::Short => self.capture(0, 1, 0),
            Event::WrongStamp(error) => self.capture(0, 0, error),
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
                    self.capture(0, 0, 0);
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
        let own_memory = self.0.memory.1.as_mut_ptr().expose_provenance();
        let answer = || {
            let mut state = self.0.state();
            // SAFETY: the caller's promise is the same.
            let answer = unsafe {
                (state.answer_on_modes(request, argument))
                    .or_else(|| state.answer_on_controls(request, argument))
                    .or_else(|| state.answer_on_queue(request, argument, own_memory))
            };
            answer.unwrap_or(Err(libc::ENOTTY))
        };
        assert_no_alloc::permit_alloc(answer).map_err(io::Error::from_raw_os_error)
    }

    fn wait(&self, timeout: Nanos) -> bool {
        assert_no_alloc::permit_alloc(|| {
            let mut state = self.0.state();
            let is_bypassed = state.is_tegra() && state.controls["Bypass Mode"] != 0;
            if timeout == 0 || !state.is_streaming || is_bypassed || !state.await_frame(timeout) {
                return false;
            }
            // A stream's first whole frame is its proof, which is no part of the script.
            let is_proven = state.stamps.len() > state.partial_frames as usize;
            let event = is_proven.then(|| state.events.pop_front()).flatten();
            state.play(event.unwrap_or(Event::FrameReader(1)));
            state.error.is_some() || state.has_event || !state.done.is_empty()
        })
    }

    unsafe fn map(&self, offset: u32, length: usize, at: *mut u8) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.memory.0.map(offset, length, at) }
    }
}

/// What an ioctl returns, or `None` if it belongs to another part of the driver.
type Answer = Option<Result<(), i32>>;

fn write_name(field: &mut [u8], name: &str) {
    field[..name.len()].copy_from_slice(name.as_bytes());
}

//! The one door to V4L2, on the `v4l` crate's ioctl layer and structs. That crate's streams hold one
//! frame at a time, take no buffers of ours, and panic on values that they do not know.

mod controls;
mod modes;
mod queue;
pub(crate) mod signal;

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use controls::ControlInfo;
pub(crate) use modes::{Format, FourCc, ModeInfo, Rates, SizeSteps};
pub(crate) use queue::{DataOffsets, Dequeued, Memory};
pub(crate) use signal::Signal;
use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc;

use crate::base::span::{self, Activity};
use crate::base::time::{Nanos, SECOND};

/// They follow the CUDA driver's calls in a run's table.
pub(crate) const ACTIVITY_NAMES: [&str; 5] =
    ["VIDIOC_DQBUF", "VIDIOC_QBUF", "VIDIOC_ set-up", "copying the frame", "decoding"];
const FIRST_ACTIVITY: u8 = super::cuda::ACTIVITY_COUNT;
pub(crate) const COPYING: Activity = Activity(FIRST_ACTIVITY + 3);
pub(crate) const DECODING: Activity = Activity(FIRST_ACTIVITY + 4);

pub(crate) type Request = vidioc::_IOC_TYPE;

/// An open device node. Tests put a scripted one here.
pub(crate) trait Node: Send + Sync {
    /// # Safety
    /// `argument` must be the struct that `request` takes, with all its pointers valid.
    unsafe fn ioctl(&self, request: Request, argument: *mut c_void) -> io::Result<()>;

    /// Waits until a dequeue would give a frame, an event or an error. It may return early.
    fn wait(&self, timeout: Nanos) -> bool;

    /// Maps a buffer of the driver's in place of what is `at` that address.
    ///
    /// # Safety
    /// The pages must be the caller's to replace.
    unsafe fn map(&self, offset: u32, length: usize, at: *mut u8) -> io::Result<()>;
}

pub(crate) type Opener = Arc<dyn Fn(&Path) -> io::Result<Box<dyn Node>> + Send + Sync>;

pub(crate) fn real_opener() -> Opener {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    Arc::new(move |path| {
        Ok(Box::new(File::options().read(true).write(true).custom_flags(flags).open(path)?))
    })
}

impl Node for File {
    unsafe fn ioctl(&self, request: Request, argument: *mut c_void) -> io::Result<()> {
        // SAFETY: the caller vouches for the argument.
        unsafe { v4l::v4l2::ioctl(self.as_raw_fd(), request, argument) }
    }

    fn wait(&self, timeout: Nanos) -> bool {
        let events = libc::POLLIN | libc::POLLPRI;
        let mut request = libc::pollfd { fd: self.as_raw_fd(), events, revents: 0 };
        let timeout =
            libc::timespec { tv_sec: (timeout / SECOND) as _, tv_nsec: (timeout % SECOND) as _ };
        // SAFETY: `request` is one valid entry, and the timeout outlives the call.
        unsafe { libc::ppoll(&mut request, 1, &timeout, std::ptr::null()) > 0 }
    }

    unsafe fn map(&self, offset: u32, length: usize, at: *mut u8) -> io::Result<()> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the caller gives these pages up.
        match unsafe {
            libc::mmap(at.cast(), length, access, flags, self.as_raw_fd(), offset.into())
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

/// What a device says of itself. It is the same after the cable was plugged in again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) driver: String,
    pub(crate) card: String,
    pub(crate) bus: String,
}

impl Identity {
    pub(crate) fn is_tegra(&self) -> bool {
        self.driver == "tegra-video"
    }
}

/// Its clones share one descriptor.
#[derive(Clone)]
pub(crate) struct Device {
    node: Arc<dyn Node>,
    pub(crate) identity: Identity,
    /// Unlike a metadata node, an output or a codec.
    pub(crate) is_camera: bool,
    pub(crate) is_multi_planar: bool,
}

/// # Safety
/// `T` must be a struct of the kernel's, for which all zeros is valid.
unsafe fn zeroed<T>() -> T {
    // SAFETY: the caller's promise is the same. Zeros also suit fields that older headers lack.
    unsafe { std::mem::zeroed() }
}

/// Drivers promise neither a final zero nor UTF-8, and names end up in terminals.
fn text(bytes: &[u8]) -> String {
    let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).trim().replace(char::is_control, "?")
}

impl Device {
    pub(crate) fn open(opener: &Opener, path: &Path) -> io::Result<Self> {
        let mut device = Self {
            node: opener(path)?.into(),
            identity: Identity::default(),
            is_camera: false,
            is_multi_planar: false,
        };
        // SAFETY: the request takes this struct, which has no pointers.
        let it: abi::v4l2_capability = unsafe { device.ask(vidioc::VIDIOC_QUERYCAP, |_| {}) }?;
        let abilities = if it.capabilities & abi::V4L2_CAP_DEVICE_CAPS != 0 {
            it.device_caps
        } else {
            it.capabilities
        };
        let can = |any: u32| abilities & any != 0;
        device.identity =
            Identity { driver: text(&it.driver), card: text(&it.card), bus: text(&it.bus_info) };
        device.is_multi_planar = !can(abi::V4L2_CAP_VIDEO_CAPTURE);
        device.is_camera = can(abi::V4L2_CAP_VIDEO_CAPTURE | abi::V4L2_CAP_VIDEO_CAPTURE_MPLANE)
            && can(abi::V4L2_CAP_STREAMING)
            && !can(abi::V4L2_CAP_VIDEO_M2M | abi::V4L2_CAP_VIDEO_M2M_MPLANE);
        Ok(device)
    }

    pub(crate) fn is_tegra(&self) -> bool {
        self.identity.is_tegra()
    }

    pub(crate) fn wait(&self, timeout: Nanos) -> bool {
        self.node.wait(timeout)
    }

    fn buffer_type(&self) -> u32 {
        match self.is_multi_planar {
            true => abi::v4l2_buf_type_V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE,
            false => abi::v4l2_buf_type_V4L2_BUF_TYPE_VIDEO_CAPTURE,
        }
    }

    /// Makes a timed call with a zeroed struct that `fill` has filled in, and returns the struct.
    ///
    /// # Safety
    /// `T` must be the struct that `request` takes, and `fill` must store only valid pointers.
    unsafe fn ask<T>(&self, request: Request, fill: impl FnOnce(&mut T)) -> io::Result<T> {
        let kind = [vidioc::VIDIOC_DQBUF, vidioc::VIDIOC_QBUF]
            .iter()
            .position(|&it| it == request)
            .unwrap_or(2);
        // SAFETY: the caller's promise covers it.
        let mut argument: T = unsafe { zeroed() };
        fill(&mut argument);
        span::timed(Activity(FIRST_ACTIVITY + kind as u8), || {
            loop {
                // SAFETY: as above.
                match unsafe { self.node.ioctl(request, std::ptr::from_mut(&mut argument).cast()) }
                {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    result => return result,
                }
            }
        })?;
        Ok(argument)
    }

    /// Asks for entry 0, 1 and so on of a list, until the driver has no more.
    ///
    /// # Safety
    /// As for [`ask`](Self::ask).
    unsafe fn list<T>(&self, request: Request, fill: impl Fn(&mut T, u32)) -> Vec<T> {
        // Some drivers ignore the index, and would go on for ever.
        const LONGEST: u32 = 256;
        // SAFETY: the caller's promise is the same.
        (0..LONGEST)
            .map_while(|index| unsafe { self.ask(request, |entry| fill(entry, index)) }.ok())
            .collect()
    }
}

//! The system calls on a device node, behind a trait so that tests can script a driver.
//!
//! These calls go through `libc` and not `rustix`, so that a user's `LD_PRELOAD` library, such as
//! libcamera's V4L2 compatibility layer, can interpose them.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use crate::base::time::{Nanos, SECOND};

/// The number of an ioctl, such as `VIDIOC_DQBUF`.
pub(crate) type Request = v4l::v4l2::vidioc::_IOC_TYPE;

/// An open device node, such as `/dev/video0`.
pub(crate) trait Node: Send + Sync {
    /// # Safety
    /// `argument` must be the struct that `request` takes, with all its pointers valid.
    unsafe fn ioctl(&self, request: Request, argument: *mut c_void) -> io::Result<()>;

    /// Blocks until a dequeue would give a frame, an event or an error, and returns true then.
    /// Returns false after the `timeout`, or earlier if the wait is interrupted.
    fn wait(&self, timeout: Nanos) -> bool;

    /// Maps one of the driver's buffers, in place of whatever is mapped at `address`.
    ///
    /// # Safety
    /// The pages must be the caller's to replace.
    unsafe fn map(&self, offset: u32, length: usize, address: *mut u8) -> io::Result<()>;
}

/// A function that opens the node at a path.
pub(crate) type Opener = Arc<dyn Fn(&Path) -> io::Result<Box<dyn Node>> + Send + Sync>;

/// Returns the opener of real devices. It opens them non-blocking, so a dequeue never waits.
pub(crate) fn real_opener() -> Opener {
    Arc::new(|path| {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().read(true).write(true).custom_flags(flags).open(path)?;
        Ok(Box::new(file))
    })
}

impl Node for File {
    unsafe fn ioctl(&self, request: Request, argument: *mut c_void) -> io::Result<()> {
        // SAFETY: the caller guarantees that the argument suits the request.
        unsafe { v4l::v4l2::ioctl(self.as_raw_fd(), request, argument) }
    }

    fn wait(&self, timeout: Nanos) -> bool {
        let events = libc::POLLIN | libc::POLLPRI;
        let mut entry = libc::pollfd { fd: self.as_raw_fd(), events, revents: 0 };
        let timeout =
            libc::timespec { tv_sec: (timeout / SECOND) as _, tv_nsec: (timeout % SECOND) as _ };
        // SAFETY: `entry` is a valid list of one, and the timeout outlives the call.
        unsafe { libc::ppoll(&mut entry, 1, &timeout, std::ptr::null()) > 0 }
    }

    unsafe fn map(&self, offset: u32, length: usize, address: *mut u8) -> io::Result<()> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        let fd = self.as_raw_fd();
        // SAFETY: the caller gives these pages up.
        let mapped =
            unsafe { libc::mmap(address.cast(), length, access, flags, fd, offset.into()) };
        if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

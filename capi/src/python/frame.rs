//! One frame of a pipeline, a reader or a monitor.

use std::ffi::{c_char, c_void};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use steadyframe::{MonitoredFrame, Overdue, Sample};

use super::hold::Loan;
use super::interpreter::{Encapsulated, Object, encapsulate};
use super::lock::lock;
use crate::boundary::{Result, Status, c_str_at, catch_errors};

const ENDED: &str = "this frame has ended, as it does when the loop moves on: take its results \
                     inside the loop, and keep those";

pub(super) const FORKED: &str =
    "this belongs to the parent process: start a new one after the fork";

pub(super) enum Work {
    Loan(Loan),
    Sample(Sample),
    Monitored(MonitoredFrame),
}

/// It is empty until a wait fills it, and once the frame has ended.
pub struct Frame {
    work: Mutex<Option<Work>>,
    process: u32,
}

impl Encapsulated for Frame {}

/// The numbers that describe a frame. `_library.py` declares the same struct.
#[repr(C)]
#[derive(Default)]
pub struct Facts {
    address: usize,
    source: u64,
    number: u64,
    sequence: u64,
    captured_at_monotonic_ns: u64,
    captured_at_unix_ns: u64,
    latency_ns: u64,
    width: u32,
    height: u32,
    is_on_time: bool,
    is_early: bool,
    is_overdue: bool,
    /// Whether a wait has filled the frame.
    is_received: bool,
}

impl Facts {
    pub(super) fn of_overdue(Overdue { source, number, .. }: Overdue) -> Self {
        Self { source: source as u64, number, is_overdue: true, ..Self::default() }
    }

    pub(super) fn received(self) -> Self {
        Self { is_received: true, ..self }
    }

    pub(super) fn early(self) -> Self {
        Self { is_early: true, ..self }
    }
}

/// A pipeline's frame and a reader's sample have these methods in common, but no trait.
macro_rules! facts_of {
    ($results:expr) => {
        Facts {
            number: $results.number(),
            sequence: $results.sequence(),
            captured_at_monotonic_ns: $results.captured_at_monotonic().as_nanos() as u64,
            captured_at_unix_ns: unix_ns($results.captured_at()),
            latency_ns: $results.latency().as_nanos() as u64,
            width: $results.size().0,
            height: $results.size().1,
            is_on_time: $results.is_on_time(),
            ..Facts::default()
        }
    };
}

fn unix_ns(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

impl Work {
    pub(super) fn facts(&self) -> Facts {
        match self {
            Self::Loan(Loan { frame, .. }) => {
                Facts { source: frame.source() as u64, ..facts_of!(frame) }
            }
            Self::Sample(sample) => facts_of!(sample),
            Self::Monitored(frame) => Facts { number: frame.number(), ..Facts::default() },
        }
    }
}

impl Frame {
    /// Returns a capsule that owns the frame, and puts the frame's address into `facts`.
    ///
    /// # Safety
    /// The thread must hold the GIL.
    pub(super) unsafe fn lend(work: Option<Work>, facts: &mut Facts) -> Result<Object> {
        let frame = Box::new(Self { work: Mutex::new(work), process: std::process::id() });
        // SAFETY: the caller holds the GIL.
        let (capsule, address) = unsafe { encapsulate(frame) }?;
        facts.address = address.expose_provenance();
        Ok(capsule)
    }

    pub(super) fn fill(&self, work: Option<Work>) {
        *lock(&self.work) = work;
    }

    /// Runs `use_it` unless the frame has ended.
    pub(super) fn with<T>(&self, use_it: impl FnOnce(&mut Work) -> Result<T>) -> Result<T> {
        // The parent goes on reusing the frame's memory, part of which a child of `fork` shares.
        if self.process != std::process::id() {
            return Err(FORKED.into());
        }
        use_it(lock(&self.work).as_mut().ok_or(ENDED)?)
    }

    /// Returns `None` if the frame has ended, and in a child of `fork`, whose parent will end it.
    fn take(&self) -> Option<Work> {
        if self.process != std::process::id() {
            std::mem::forget(self.work.try_lock().map(|mut work| work.take()));
            return None;
        }
        lock(&self.work).take()
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        steadyframe_python_end(self, FINISHED);
    }
}

/// How a monitored frame ends. Any other kind of frame is just finished.
const FINISHED: u8 = 0;
const FAILED: u8 = 1;
const DISCARDED: u8 = 2;

/// Ends the frame, unless it has ended.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_end(frame: &Frame, how: u8) -> Status {
    catch_errors(|| {
        match (frame.take(), how) {
            (Some(Work::Loan(loan)), _) => loan.finish()?,
            (Some(Work::Monitored(frame)), FINISHED) => frame.finish(),
            (Some(Work::Monitored(frame)), FAILED) => frame.fail(),
            (Some(Work::Monitored(frame)), DISCARDED) => frame.discard(),
            (Some(Work::Monitored(frame)), _) => frame.interrupt(),
            (Some(Work::Sample(_)) | None, _) => {}
        }
        Ok(Status::Ok)
    })
}

/// # Safety
/// As for `steadyframe_finish_on`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_finish_on(
    frame: &Frame,
    stream: *mut c_void,
) -> Status {
    catch_errors(|| {
        let Some(Work::Loan(loan)) = frame.take() else { return Err(ENDED.into()) };
        // SAFETY: the caller vouches for the stream, and for the work that reads the frame.
        unsafe { loan.finish_on(stream) }?;
        Ok(Status::Ok)
    })
}

/// With the GIL. Starts a span, or with null ends one.
///
/// # Safety
/// `name` must be null, or end in a zero byte.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_span(frame: &Frame, name: *const c_char) -> Status {
    catch_errors(|| {
        // SAFETY: the caller vouches that the name is null or a C string.
        let name = unsafe { c_str_at(name) }.map(|name| name.to_string_lossy());
        frame.with(|work| {
            match work {
                Work::Loan(loan) => loan.frame.span(name.as_deref()),
                Work::Sample(sample) => sample.span(name.as_deref()),
                Work::Monitored(frame) => frame.span(name.as_deref()),
            }
            Ok(Status::Ok)
        })
    })
}

/// With the GIL. Sets a monitored frame's capture time.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_captured_at(frame: &Frame, captured_at_ns: u64) -> Status {
    catch_errors(|| {
        frame.with(|work| {
            if let Work::Monitored(frame) = work {
                frame.set_captured_at(Duration::from_nanos(captured_at_ns))?;
            }
            Ok(Status::Ok)
        })
    })
}

//! Runs a thread that may hang inside a driver, and a watchdog that names the call in which it hangs.
//!
//! The watchdog only reads memory. It never calls CUDA, and it owns nothing whose release would,
//! because a hung driver would then block the watchdog too.

use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use super::logger::AsyncLogger;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::latch::Latch;
use crate::base::span::{self, Activity, CallInProgress, CurrentCall, Span, SpanKey};
use crate::base::time::{self, MILLISECOND, Micros, Nanos, SECOND};
use crate::sys::cuda::Context;
use crate::sys::{activity_names, sched};
use crate::timing::SharedCounters;

/// The set-up gets longer, because the driver compiles our kernels at a board's first start.
const SET_UP_TIMEOUTS: Timeouts = Timeouts { warn_after: 5 * SECOND, limit: 60 * SECOND };
const LATEST_FIRST_WARNING: Nanos = 500 * MILLISECOND;

/// How long one call may take before it is logged, and before it counts as a hang.
#[derive(Clone, Copy)]
struct Timeouts {
    warn_after: Nanos,
    limit: Nanos,
}

/// Tells the watchdog how far the work in flight has got. No method may block or call CUDA.
///
/// The public `CrashNote` holds one of these, and would not be unwind safe without the last bound.
pub(crate) trait StageProgress: Send + Sync + RefUnwindSafe {
    fn stage_names(&self) -> Vec<&str>;

    /// Describes the unfinished stages in a clause such as "corners was running".
    fn unfinished_work(&self) -> Option<String>;

    /// Returns the first stage that has started and not finished.
    fn running_stage(&self) -> Option<u8>;
}

/// The state that the watched thread publishes for its watchdog.
#[derive(Default)]
pub(crate) struct WatchedThread {
    pub(crate) current_call: Arc<CurrentCall>,
    pub(crate) counters: SharedCounters,
    pub(crate) stages: OnceLock<Weak<dyn StageProgress>>,
    pub(crate) context: OnceLock<Weak<Context>>,
    pub(crate) is_set_up: AtomicBool,
    pub(crate) is_shutting_down: AtomicBool,
    /// A prefix for the messages about this thread.
    pub(crate) label: Option<String>,
}

/// A call or a kernel that took longer than the hang limit.
#[derive(Clone, Debug)]
pub(crate) struct Hang {
    pub(crate) error: Error,
    /// The frame that was in flight, if any.
    pub(crate) frame: Option<u64>,
    pub(crate) span: Span,
}

/// Runs `body` on a new thread called `name`, under a watchdog that calls `on_hang` if one of the
/// thread's timed calls exceeds `limit`.
///
/// Returns the watchdog's handle, not the thread's. The watchdog ends when the thread does, or when
/// it detects a hang, so joining it never blocks for good.
pub(crate) fn spawn_watched(
    name: &str,
    watched: Arc<WatchedThread>,
    limit: Duration,
    body: impl FnOnce() + Send + 'static,
    on_hang: impl FnOnce(&Hang) + Send + 'static,
) -> Result<JoinHandle<Option<Hang>>> {
    let (thread_ended, running) = Latch::closed();
    let current_call = watched.current_call.clone();
    let logger = AsyncLogger::new()?;
    let watchdog = sched::spawn("watchdog", move || {
        let hang = watch(&watched, time::nanos(limit), &thread_ended, &logger);
        // Dropping the logger flushes it, so the warnings are printed before the hang's error.
        drop(logger);
        if let Some(hang) = &hang {
            on_hang(hang);
        }
        hang
    })?;
    sched::spawn(name, move || {
        let _running = running;
        span::post_calls_on(current_call);
        body();
    })?;
    Ok(watchdog)
}

/// The watchdog's loop. Returns `None` if the watched thread ends by itself.
fn watch(
    watched: &WatchedThread,
    limit: Nanos,
    thread_ended: &Latch,
    logger: &AsyncLogger,
) -> Option<Hang> {
    let while_running = Timeouts { warn_after: (limit / 4).min(LATEST_FIRST_WARNING), limit };
    let during_set_up = Timeouts { limit: limit.max(SET_UP_TIMEOUTS.limit), ..SET_UP_TIMEOUTS };
    let poll_interval = while_running.warn_after / 4;
    let mut polled_at = time::now();
    let mut resumed_at = 0;
    // The call that was logged last, and how long it had taken by then.
    let mut last_warning: Option<(CallInProgress, Nanos)> = None;

    while !thread_ended.wait_timeout(Duration::from_nanos(poll_interval)) {
        let now = time::now();
        // If the watchdog itself is this late, the whole process stood still, as under SIGSTOP.
        // That time does not count towards a hang.
        if now - polled_at > poll_interval + limit / 2 {
            resumed_at = now;
        }
        polled_at = now;

        let timeouts = if watched.is_set_up.load(SeqCst) { while_running } else { during_set_up };
        let Some(call) = watched.current_call.read() else { continue };
        let stuck_for = now.saturating_sub(call.since.max(resumed_at));
        if stuck_for >= timeouts.limit {
            return Some(watched.abandon(call, now));
        }
        // The warning is repeated each time that the call's duration has doubled.
        let warn_after = match last_warning {
            Some((warned_call, took)) if warned_call == call => 2 * took,
            _ => timeouts.warn_after,
        };
        if stuck_for >= warn_after {
            logger.warn(watched.labelled(watched.describe(call, now)));
            last_warning = Some((call, stuck_for));
        }
    }
    None
}

impl WatchedThread {
    /// Lets the watchdog abandon `gpu` after a hang, so that nothing waits for its work any more.
    pub(crate) fn watch_gpu(&self, gpu: Option<&Arc<Context>>) {
        if let Some(gpu) = gpu {
            self.context.get_or_init(|| Arc::downgrade(gpu));
        }
    }

    /// Lets the watchdog say which kernel a stuck frame is waiting for.
    pub(crate) fn watch_stages(&self, stages: Arc<dyn StageProgress>) {
        self.stages.get_or_init(|| Arc::downgrade(&stages));
    }

    /// Returns `message` with the label before it, if there is one.
    pub(crate) fn labelled(&self, message: impl ToString) -> String {
        let message = message.to_string();
        match &self.label {
            Some(label) => format!("{label}: {message}"),
            None => message,
        }
    }

    /// Returns the stages during the set-up, or while a frame is in flight.
    ///
    /// At any other time the thread may be shutting down. The watchdog could then become the last
    /// owner of the stages' memory, and would have to call CUDA to free it.
    fn stages_in_use(&self) -> Option<Arc<dyn StageProgress>> {
        let is_in_use = !self.is_set_up.load(SeqCst) || self.counters.frame_in_flight().is_some();
        if !is_in_use {
            return None;
        }
        self.stages.get()?.upgrade()
    }

    /// Says what is stuck, in which call and for how long, and which kernels have not finished.
    fn describe(&self, call: CallInProgress, now: Nanos) -> String {
        let stages = self.stages_in_use();
        let stage_names = stages.as_ref().map_or(Vec::new(), |stages| stages.stage_names());
        let name = call.key.name(&activity_names(), &stage_names);
        let took = Micros::of(now - call.since);
        let subject = match self.counters.frame_in_flight() {
            Some(frame) => format!("frame {frame}"),
            None if name.starts_with("VIDIOC") => "the camera".into(),
            None if self.is_shutting_down.load(SeqCst) => "the shutdown".into(),
            None if self.is_set_up.load(SeqCst) => "the arming".into(),
            None => "the set-up".into(),
        };
        let mut message = match call.key.activity {
            Activity::WAITING => format!("{subject} has had no results for {took}"),
            _ => format!("{subject} has been stuck in {name} for {took}"),
        };
        if let Some(work) = stages.as_ref().and_then(|stages| stages.unfinished_work()) {
            message += &format!(", while {work}");
        }
        message
    }

    /// Abandons the GPU's context, and returns the hang for the report.
    fn abandon(&self, call: CallInProgress, now: Nanos) -> Hang {
        if let Some(context) = self.context.get().and_then(Weak::upgrade) {
            context.abandon();
        }
        let message = format!(
            "{}, and was given up. Restart the process, and look for the driver's messages in \
             `sudo dmesg`; if the work is only slow, raise --hang-limit",
            self.describe(call, now)
        );
        let stage = call.key.stage.or_else(|| self.stages_in_use()?.running_stage());
        let key = SpanKey { stage, ..call.key };
        Hang {
            error: Error::new(ErrorKind::Hang, message),
            frame: self.counters.frame_in_flight(),
            span: Span { key, start: call.since, took: now - call.since },
        }
    }
}

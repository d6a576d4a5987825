//! A thread that may be lost inside a call, and a second one that names that call meanwhile. The
//! watchdog only reads memory: it never calls CUDA, and owns nothing whose release would.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::logger::AsyncLogger;
use crate::backend::{unfinished_stages, unfinished_work};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::{self, Activity, CallInProgress, CurrentCall, Span, SpanKey};
use crate::base::time::{self, MILLISECOND, Micros, Nanos, SECOND};
use crate::memory::{Slots, StageState};
use crate::sys::cuda::Context;
use crate::sys::{activity_names, sched};
use crate::timing::SharedCounters;

/// The first start on a slow board has the driver compile our kernels.
const SET_UP: Timeouts = Timeouts { warn_after: 5 * SECOND, limit: 60 * SECOND };

#[derive(Clone, Copy)]
struct Timeouts {
    warn_after: Nanos,
    limit: Nanos,
}

/// What the watched thread shows of itself.
#[derive(Default)]
pub(crate) struct Watched {
    pub(crate) current_call: Arc<CurrentCall>,
    pub(crate) counters: SharedCounters,
    pub(crate) slots: OnceLock<Weak<Slots>>,
    pub(crate) context: OnceLock<Weak<Context>>,
    pub(crate) is_set_up: AtomicBool,
    pub(crate) is_shutting_down: AtomicBool,
    /// Goes before its messages.
    pub(crate) label: Option<String>,
}

/// A call or a kernel that was given up.
#[derive(Clone, Debug)]
pub(crate) struct Hang {
    pub(crate) error: Error,
    pub(crate) frame: Option<u64>,
    pub(crate) span: Span,
}

/// Runs `body` on a new thread. The handle is the watchdog's, which ends with that thread or when
/// it gives the thread up, so it is always safe to join.
pub(crate) fn guard(
    name: &str,
    watched: Arc<Watched>,
    limit: Duration,
    body: impl FnOnce() + Send + 'static,
    on_hang: impl FnOnce(&Hang) + Send + 'static,
) -> Result<JoinHandle<Option<Hang>>> {
    let (alive, lifeline) = crossbeam_channel::bounded::<()>(0);
    let board = watched.current_call.clone();
    let logger = AsyncLogger::new()?;
    let watchdog = sched::spawn("watchdog", move || {
        let hang = watch(&watched, time::nanos(limit), &lifeline, &logger);
        // The warnings come before the verdict.
        drop(logger);
        hang.inspect(on_hang)
    })?;
    sched::spawn(name, move || {
        let _alive = alive;
        span::post_calls_on(board);
        body();
    })?;
    Ok(watchdog)
}

fn watch(
    watched: &Watched,
    limit: Nanos,
    lifeline: &Receiver<()>,
    logger: &AsyncLogger,
) -> Option<Hang> {
    let running = Timeouts { warn_after: (limit / 4).min(500 * MILLISECOND), limit };
    let set_up = Timeouts { limit: limit.max(SET_UP.limit), ..SET_UP };
    let period = running.warn_after / 4;
    let mut looked_at = time::now();
    let mut awake_since = 0;
    let mut warned: Option<(CallInProgress, Nanos)> = None;

    while lifeline.recv_timeout(Duration::from_nanos(period)) == Err(RecvTimeoutError::Timeout) {
        let now = time::now();
        // Time in which the whole process stood still, as under SIGSTOP, is no hang.
        if now - std::mem::replace(&mut looked_at, now) > period + limit / 2 {
            awake_since = now;
        }
        let patience = if watched.is_set_up.load(SeqCst) { running } else { set_up };
        let Some(call) = watched.current_call.read() else { continue };
        let stuck_for = now.saturating_sub(call.since.max(awake_since));
        if stuck_for >= patience.limit {
            return Some(watched.give_up(call, now));
        }
        let warn_after = match warned {
            Some((same, after)) if same == call => 2 * after,
            _ => patience.warn_after,
        };
        if stuck_for >= warn_after {
            logger.warn(watched.labelled(watched.describe(call, now)));
            warned = Some((call, stuck_for));
        }
    }
    None
}

impl Watched {
    /// Lets the watchdog abandon `gpu` after a hang, so that nothing waits for its work any more.
    pub(crate) fn watch_gpu(&self, gpu: Option<&Arc<Context>>) {
        if let Some(gpu) = gpu {
            self.context.get_or_init(|| Arc::downgrade(gpu));
        }
    }

    pub(crate) fn labelled(&self, message: impl ToString) -> String {
        self.label.iter().map(|label| format!("{label}: ")).chain([message.to_string()]).collect()
    }

    /// Not in the shutdown, when the watchdog could be left as their last owner.
    fn slots(&self) -> Option<Arc<Slots>> {
        let is_in_use = !self.is_set_up.load(SeqCst) || self.counters.frame_in_flight().is_some();
        self.slots.get().filter(|_| is_in_use)?.upgrade()
    }

    fn describe(&self, call: CallInProgress, now: Nanos) -> String {
        let slots = self.slots();
        let stages = slots.as_ref().map_or(Vec::new(), |slots| slots.layout.stage_names());
        let name = call.key.name(&activity_names(), &stages);
        let took = Micros::of(now - call.since);
        let subject = match self.counters.frame_in_flight() {
            Some(frame) => format!("frame {frame}"),
            None if name.starts_with("VIDIOC") => "the camera".into(),
            None if self.is_shutting_down.load(SeqCst) => "the shutdown".into(),
            None if self.is_set_up.load(SeqCst) => "the arming".into(),
            None => "the set-up".into(),
        };
        let work = slots.and_then(|slots| {
            slots.in_flight().find_map(|slot| unfinished_work(&slots.layout, slot))
        });
        let work = work.map(|work| format!(", while {work}")).unwrap_or_default();
        match call.key.activity {
            Activity::WAITING => format!("{subject} has had no results for {took}{work}"),
            _ => format!("{subject} has been stuck in {name} for {took}{work}"),
        }
    }

    fn give_up(&self, call: CallInProgress, now: Nanos) -> Hang {
        if let Some(context) = self.context.get().and_then(Weak::upgrade) {
            context.abandon();
        }
        let message = format!(
            "{}, and was given up. Restart the process, and look for the driver's messages in \
             `sudo dmesg`; if the work is only slow, raise --hang-limit",
            self.describe(call, now)
        );
        let key = SpanKey { stage: call.key.stage.or_else(|| self.running_stage()), ..call.key };
        Hang {
            error: Error::new(ErrorKind::Hang, message),
            frame: self.counters.frame_in_flight(),
            span: Span { key, start: call.since, took: now - call.since },
        }
    }

    fn running_stage(&self) -> Option<u8> {
        let slots = self.slots()?;
        let (state, stages) = unfinished_stages(&slots.layout, slots.in_flight().next()?)?;
        (state == StageState::Running).then(|| stages[0] as u8)
    }
}

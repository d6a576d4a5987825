//! A pipeline's run, a reader or a monitor, behind one handle.

use std::ffi::{OsString, c_char};
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};
use steadyframe::run::{Annotator, HealthHandle, Prepared};
use steadyframe::{
    Fates, MonitorOptions, MonitorRun, Next, NextSet, Options, Plan, Progress, Reader, Received,
    Report, Run,
};

use super::feeding::{FedFrame, Feed};
use super::frame::{FORKED, Facts, Frame, Work};
use super::hold::Loan;
use super::interpreter::{Encapsulated, Object, encapsulate, object_or_false};
use super::lock::lock;
use super::reply::json_or_null;
use crate::boundary::{Result, Status, catch_errors, copy_strings};
use crate::logging::start_default_logger;

const STOPPED: &str = "this has been stopped: start a new one";

/// The kinds of session, as Python passes them.
const PIPELINE: u8 = 0;
const MONITOR: u8 = 1;
const READER: u8 = 2;
/// A pipeline whose frames flow only after `steadyframe_python_begin_run`.
const PREPARED_PIPELINE: u8 = 4;

enum Running {
    Prepared(Box<Prepared>),
    Pipeline(Box<Run>),
    Monitor(Box<MonitorRun>),
    Reader(Box<Reader>),
}

/// An empty frame for a wait to fill. `_library.py` declares the same struct.
#[repr(C)]
pub struct Target<'a> {
    frame: &'a Frame,
    facts: &'a mut Facts,
}

#[derive(Default)]
pub struct Session {
    /// It is empty before the start, and after the stop.
    running: Mutex<Option<Running>>,
    /// A thread takes this before `running`. One that waits for frames in a loop would otherwise
    /// win that lock again and again.
    turn: Mutex<()>,
    /// Held throughout a stop, so that a second thread's stop also returns only with the report.
    stopping: Mutex<()>,
    feeds: OnceLock<Vec<Feed>>,
    /// It is set only for a pipeline that has a live page.
    pub(super) annotator: OnceLock<Annotator>,
    pub(super) health: OnceLock<HealthHandle>,
    report: OnceLock<Report>,
    is_stopped: Arc<AtomicBool>,
    process: u32,
}

impl Encapsulated for Session {}

impl Session {
    fn check_process(&self) -> Result<()> {
        if self.process == std::process::id() { Ok(()) } else { Err(FORKED.into()) }
    }

    fn running(&self) -> Result<MutexGuard<'_, Option<Running>>> {
        self.check_process()?;
        let _turn = lock(&self.turn);
        Ok(lock(&self.running))
    }

    /// # Safety
    /// Any `--kernel` is trusted.
    unsafe fn start(&self, kind: u8, flags: Vec<OsString>) -> Result<()> {
        let running = match kind {
            PIPELINE | PREPARED_PIPELINE => {
                // SAFETY: the caller vouches for the kernels.
                let prepared = unsafe { Options::from_flags_with_kernels(flags) }?.prepare()?;
                match kind {
                    PIPELINE => self.start_run(prepared)?,
                    _ => Running::Prepared(Box::new(prepared)),
                }
            }
            MONITOR => {
                let monitor = MonitorOptions::from_flags(flags)?.start()?;
                self.health.get_or_init(|| monitor.health());
                Running::Monitor(Box::new(monitor))
            }
            _ => {
                let name = flags.first().map(|name| name.to_string_lossy()).unwrap_or_default();
                let open = if kind == READER { Reader::new } else { Reader::unmeasured };
                Running::Reader(Box::new(open(&name)?))
            }
        };
        *self.running()? = Some(running);
        Ok(())
    }

    fn start_run(&self, prepared: Prepared) -> Result<Running> {
        let run = prepared.start()?;
        self.feeds.get_or_init(|| Feed::of_each_source(&run));
        if let Some(annotator) = run.annotator() {
            self.annotator.get_or_init(|| annotator);
        }
        self.health.get_or_init(|| run.health());
        Ok(Running::Pipeline(Box::new(run)))
    }

    /// Starts a pipeline that is only prepared, and leaves any other session as it is.
    pub(super) fn begin_run(&self) -> Result<()> {
        let mut running = self.running()?;
        if let Some(Running::Prepared(prepared)) =
            running.take_if(|it| matches!(it, Running::Prepared(_)))
        {
            *running = Some(self.start_run(*prepared)?);
        }
        Ok(())
    }

    fn wait(&self, timeout: Duration, frame: &Frame, facts: &mut Facts) -> Result<Status> {
        let mut running = self.running()?;
        let lend = |frame| Work::Loan(Loan::new(frame, self.is_stopped.clone()));
        let with_facts = |work: Work| (work.facts(), Some(work));
        let (found, work) = match running.as_mut() {
            Some(Running::Pipeline(run)) => match run.wait(timeout)? {
                Next::Frame(frame) => with_facts(lend(frame)),
                Next::Early(frame) => {
                    let work = lend(frame);
                    (work.facts().early(), Some(work))
                }
                Next::Overdue(overdue) => (Facts::of_overdue(overdue), None),
                Next::End => return Ok(Status::End),
                _ => return Ok(Status::Timeout),
            },
            Some(Running::Reader(reader)) => match reader.wait(timeout)? {
                Received::Sample(sample) => with_facts(Work::Sample(sample)),
                Received::End => return Ok(Status::End),
                _ => return Ok(Status::Timeout),
            },
            Some(Running::Monitor(_) | Running::Prepared(_)) | None => return Ok(Status::End),
        };
        frame.fill(work);
        *facts = found.received();
        Ok(Status::Ok)
    }

    fn wait_set(&self, timeout: Duration, targets: &mut [Target]) -> Result<Status> {
        let mut running = self.running()?;
        let Some(Running::Pipeline(run)) = running.as_mut() else { return Ok(Status::End) };
        let set = match run.wait_set(timeout)? {
            NextSet::Set(set) => set,
            NextSet::End => return Ok(Status::End),
            _ => return Ok(Status::Timeout),
        };
        for frame in set.into_frames() {
            let target = &mut targets[frame.source()];
            let work = Work::Loan(Loan::new(frame, self.is_stopped.clone()));
            *target.facts = work.facts().received();
            target.frame.fill(Some(work));
        }
        Ok(Status::Ok)
    }

    pub(super) fn with_prepared<T>(
        &self,
        use_it: impl FnOnce(&Prepared) -> Result<T>,
    ) -> Result<T> {
        match &*self.running()? {
            Some(Running::Prepared(prepared)) => use_it(prepared),
            _ => Err(STOPPED.into()),
        }
    }

    fn stop(&self, has_failed: bool) -> Result<()> {
        self.check_process()?;
        let _stopping = lock(&self.stopping);
        let running = self.running()?.take();
        let stopped = match running {
            Some(Running::Pipeline(run)) => run.stop(),
            Some(Running::Monitor(monitor)) => monitor.stop(),
            Some(Running::Reader(reader)) if has_failed => {
                reader.fail();
                return Ok(());
            }
            Some(Running::Reader(_) | Running::Prepared(_)) | None => return Ok(()),
        };
        self.is_stopped.store(true, SeqCst);
        // The feeders hold memory of the run's.
        self.feeds.get().into_iter().flatten().for_each(Feed::end);
        self.report
            .get_or_init(|| stopped.as_ref().unwrap_or_else(|failure| failure.report()).clone());
        stopped.map_err(steadyframe::Error::from)?;
        Ok(())
    }

    fn feed(&self, source: usize) -> Result<&Feed> {
        self.check_process()?;
        let feed = self.feeds.get().and_then(|feeds| feeds.get(source));
        feed.ok_or_else(|| format!("there is no source {source}: they are counted from 0").into())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            // A stop writes the report's files. No caller is left to raise its error in.
            if let Err(error) = self.stop(false) {
                log::warn!("{error}");
            }
        } else {
            // A child of `fork` has none of the threads that stopping would wait for.
            std::mem::forget(std::mem::take(&mut self.running));
            std::mem::forget(self.feeds.take());
        }
    }
}

/// Returns a capsule that owns a session which has not started, and writes the session's address.
///
/// # Safety
/// With the GIL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_session(address: &mut *const Session) -> Object {
    let body = || {
        start_default_logger();
        let mut session = Box::<Session>::default();
        session.process = std::process::id();
        // SAFETY: the caller holds the GIL.
        let (capsule, session) = unsafe { encapsulate(session) }?;
        *address = session;
        Ok(capsule)
    };
    // SAFETY: the caller holds the GIL.
    unsafe { object_or_false(body) }
}

/// Starts a session of this kind. A reader's only flag is its service's name.
///
/// # Safety
/// As for `steadyframe_pipeline_new`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_start(
    session: &Session,
    kind: u8,
    flags: *const *const c_char,
) -> Status {
    // SAFETY: the caller vouches that the list ends in null, and for the kernels.
    catch_errors(|| unsafe { session.start(kind, copy_strings(flags)?) }.map(|()| Status::Ok))
}

/// Returns a capsule that owns an empty frame, for a wait to fill.
///
/// # Safety
/// With the GIL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_empty_frame(facts: &mut Facts) -> Object {
    // SAFETY: the caller holds the GIL.
    unsafe { object_or_false(|| Frame::lend(None, facts)) }
}

/// Fills an empty frame and its facts, and returns `OK`. Otherwise returns `TIMEOUT`, `END` or an
/// error.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_wait(
    session: &Session,
    timeout_ns: u64,
    frame: &Frame,
    facts: &mut Facts,
) -> Status {
    catch_errors(|| session.wait(Duration::from_nanos(timeout_ns), frame, facts))
}

/// Like `steadyframe_python_wait`, for a frame set. It leaves the frame of an absent source empty.
///
/// # Safety
/// `targets` must have `count` entries, each with facts of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_wait_set(
    session: &Session,
    timeout_ns: u64,
    targets: *mut Target,
    count: usize,
) -> Status {
    // SAFETY: the caller vouches for the array.
    let targets = unsafe { std::slice::from_raw_parts_mut(targets, count) };
    catch_errors(|| session.wait_set(Duration::from_nanos(timeout_ns), targets))
}

/// Returns a capsule that owns a new frame of a monitor.
///
/// # Safety
/// With the GIL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_begin(
    session: &Session,
    captured_at_ns: u64,
    facts: &mut Facts,
) -> Object {
    let body = || {
        let work = match &*session.running()? {
            Some(Running::Monitor(monitor)) => {
                Work::Monitored(crate::monitor::begin(monitor, captured_at_ns)?)
            }
            _ => return Err(STOPPED.into()),
        };
        *facts = work.facts();
        // SAFETY: the caller holds the GIL.
        unsafe { Frame::lend(Some(work), facts) }
    };
    // SAFETY: the caller holds the GIL.
    unsafe { object_or_false(body) }
}

/// Feeds a frame to a source, or with null ends that source.
///
/// # Safety
/// As for `Feed::feed`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn steadyframe_python_feed(
    session: &Session,
    source: usize,
    frame: Option<&FedFrame>,
) -> Status {
    catch_errors(|| {
        let feed = session.feed(source)?;
        match frame {
            Some(_) if session.is_stopped.load(SeqCst) => return Ok(Status::End),
            // SAFETY: the caller vouches for the frame.
            Some(frame) => unsafe { feed.feed(frame) }?,
            None => feed.end(),
        }
        Ok(Status::Ok)
    })
}

/// Stops the session, unless it has been stopped. A reader that `has_failed` takes no leave.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_stop(session: &Session, has_failed: bool) -> Status {
    catch_errors(|| session.stop(has_failed).map(|()| Status::Ok))
}

/// Returns the state of a session that is running.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_state(session: &Session) -> *const c_char {
    json_or_null(|| match &*session.running()? {
        Some(Running::Pipeline(run)) => {
            let mut state = describe_pipeline(run.plan(), run.metrics_address(), run.preview_url());
            state["progress"] = describe(run.progress());
            Ok(state)
        }
        Some(Running::Prepared(prepared)) => Ok(describe_pipeline(
            &prepared.plan(),
            prepared.metrics_address(),
            prepared.preview_url(),
        )),
        Some(Running::Monitor(monitor)) => Ok(json!({
            "progress": describe(monitor.progress()),
            "metrics": monitor.metrics_address(),
            "preview": monitor.preview_url(),
        })),
        Some(Running::Reader(_)) | None => Err(STOPPED.into()),
    })
}

fn describe_pipeline(plan: &Plan, metrics: Option<SocketAddr>, preview: Option<&str>) -> Value {
    json!({
        "metrics": metrics,
        "preview": preview,
        "has_sets": plan.has_sets(),
        "plan": plan.to_string(),
        "sources": Vec::from_iter(plan.sources().map(|(name, _)| name)),
    })
}

fn describe(progress: Progress) -> Value {
    let Fates { total, on_time, late, skipped, lost, corrupt, failed, .. } = progress.frames;
    json!({
        "total": total, "on_time": on_time, "late": late, "skipped": skipped, "lost": lost,
        "corrupt": corrupt, "failed": failed,
    })
}

/// Returns the report in each of its forms, or `null` if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn steadyframe_python_report(session: &Session) -> *const c_char {
    json_or_null(|| {
        let forms = |report: &Report| {
            json!({
                "text": report.to_string(),
                "json": report.to_json(),
                "html": report.to_html(),
                "verdict": report.verdict(),
                "missed": report.missed(),
            })
        };
        Ok(json!(session.report.get().map(forms)))
    })
}

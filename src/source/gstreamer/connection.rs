//! One pipeline, from its start to its end.
//!
//! Starting or stopping a pipeline can block for good, inside a driver or on a dead network. So both
//! happen on a thread of their own (`sf-gstreamer`), which nothing waits for without a limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::recipe::{Built, Recipe};
use super::remedies;
use crate::base::error::{Error, Result};
use crate::base::latch::{Latch, LatchGuard};
use crate::base::time::{self, MILLISECOND, Micros, Nanos, SECOND};
use crate::source::location::Location;
use crate::sys::gstreamer::{AppSink, Complaint, Message, Pipeline, Sample, State, StateChange};
use crate::sys::sched;

/// No call waits longer than this, so that a stop or an error is noticed soon.
const POLL_INTERVAL: Nanos = 20 * MILLISECOND;
/// The pause between looks at a sink that is not playing, and so does not wait itself.
const IDLE_POLL_INTERVAL: Nanos = MILLISECOND;
/// The time for connecting, and for a network camera's next key frame.
const FIRST_SAMPLE_TIMEOUT: Nanos = 15 * SECOND;
/// The time that other branches get to finish, as by closing a file, once the sink's branch has ended.
const OTHER_BRANCHES_TIMEOUT: Nanos = 2 * SECOND;
/// A pipeline that takes longer to stop is left to its thread.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// The most warnings of GStreamer's that are kept. A damaged stream can give one for each frame.
pub(super) const MAX_WARNINGS: usize = 5;
const MAX_MISSING_PLUGINS: usize = 8;

/// Why there is no sample.
#[derive(Clone)]
pub(super) enum Ending {
    EndOfStream,
    Failed(Failure),
}

/// Each text is a sentence without its full stop.
#[derive(Clone)]
pub(super) struct Failure {
    pub(super) reason: String,
    pub(super) remedy: String,
}

impl Failure {
    /// A failure for which no more exact remedy is known than the one for its kind of location.
    pub(super) fn general(location: &Location, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedies::in_general(location).into() }
    }

    pub(super) fn into_error(self, source_name: &str) -> Error {
        Error::input(format!("{source_name}: {}. {}", self.reason, self.remedy))
    }
}

pub(super) struct Connection {
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) sink: AppSink,
    location: Location,
    is_rotation_given: bool,
    ending: Option<Ending>,
    last_sample_at: Option<Nanos>,
    start: Arc<Start>,
    missing_plugins: Vec<String>,
    /// The warnings that have come since they were last taken.
    pub(super) warnings: Vec<String>,
    /// This is the last field, so that the thread is the pipeline's last owner.
    _thread: StateThread,
}

/// What the thread has found in starting the pipeline.
#[derive(Default)]
struct Start {
    has_failed: AtomicBool,
    has_live_source: AtomicBool,
}

impl Start {
    fn play(&self, pipeline: &Pipeline) {
        let paused = pipeline.set_state(State::Paused);
        self.has_live_source.store(paused == StateChange::NoPreroll, SeqCst);
        let has_failed = paused == StateChange::Failed
            || pipeline.set_state(State::Playing) == StateChange::Failed;
        self.has_failed.store(has_failed, SeqCst);
    }
}

/// Dropping this has the thread stop the pipeline, and waits for that.
struct StateThread {
    keep_playing: Option<LatchGuard>,
    has_stopped: Latch,
}

impl Drop for StateThread {
    fn drop(&mut self) {
        self.keep_playing = None;
        self.has_stopped.wait_timeout(STOP_TIMEOUT);
    }
}

impl Connection {
    /// Builds the pipeline, and has it start. This does not wait for that.
    pub(super) fn start(recipe: &Recipe) -> Result<Self> {
        let Built { pipeline, sink } = recipe.build()?;
        let pipeline = Arc::new(pipeline);
        let start = Arc::new(Start::default());
        let (stop, keep_playing) = Latch::closed();
        let (has_stopped, running) = Latch::closed();
        let body = {
            let pipeline = pipeline.clone();
            let start = start.clone();
            let gpu = recipe.gpu.clone();
            move || {
                start.play(&pipeline);
                stop.wait();
                pipeline.set_state(State::Null);
                // The elements free their memory in the GPU's context, so that goes after them.
                drop(pipeline);
                drop(gpu);
                drop(running);
            }
        };
        sched::spawn("gstreamer", body)?;
        Ok(Self {
            pipeline,
            sink,
            location: recipe.location.clone(),
            is_rotation_given: recipe.wanted.rotation.is_some(),
            ending: None,
            last_sample_at: None,
            start,
            missing_plugins: Vec::new(),
            warnings: Vec::new(),
            _thread: StateThread { keep_playing: Some(keep_playing), has_stopped },
        })
    }

    /// Waits briefly for a sample. An ending is returned only after the last sample before it.
    pub(super) fn poll(&mut self) -> Result<Option<Sample>, Ending> {
        self.read_messages(0);
        if let Some(ending) = &self.ending {
            return self.sink.pull(0).map(Some).ok_or_else(|| ending.clone());
        }
        let began_at = time::now();
        let sample = self.sink.pull(POLL_INTERVAL);
        let now = time::now();
        if sample.is_some() {
            self.last_sample_at = Some(now);
        } else if now - began_at < POLL_INTERVAL {
            self.read_messages(IDLE_POLL_INTERVAL);
            // The bus reports the end only once every branch has ended, which one may never do.
            let has_waited =
                self.last_sample_at.is_some_and(|at| now - at > OTHER_BRANCHES_TIMEOUT);
            if has_waited && self.sink.has_ended() {
                self.ending.get_or_insert(Ending::EndOfStream);
            }
        }
        Ok(sample)
    }

    /// Blocks until the first sample that is not damaged. Returns `None` if the source `is_stopped`.
    /// The wait has no limit if the source `is_triggered`.
    pub(super) fn first_sample(
        &mut self,
        is_triggered: bool,
        is_stopped: impl Fn() -> bool,
    ) -> Result<Option<Sample>, Failure> {
        let began_at = time::now();
        while !is_stopped() {
            let reason = match self.poll() {
                Ok(Some(sample)) if !sample.is_corrupted() => return Ok(Some(sample)),
                Ok(_) if is_triggered || time::now() - began_at < FIRST_SAMPLE_TIMEOUT => continue,
                Ok(_) => format!("no frame came within {}", Micros::of(FIRST_SAMPLE_TIMEOUT)),
                Err(Ending::EndOfStream) => "it ended before its first frame".into(),
                Err(Ending::Failed(failure)) => return Err(failure),
            };
            // A pipeline whose parts cannot be linked as it starts gives only a warning.
            let reason = match self.warnings.first() {
                Some(warning) => format!("{reason}; {warning}"),
                None => reason,
            };
            return Err(Failure::general(&self.location, reason));
        }
        Ok(None)
    }

    /// Returns whether the frames come in real time. The answer is known once a sample has come.
    pub(super) fn is_live(&self) -> bool {
        // The sink's answer comes first, as the live source may be in another branch.
        self.sink.is_live().unwrap_or_else(|| self.start.has_live_source.load(SeqCst))
    }

    /// Goes back to the start after the end of the stream. Returns false if the pipeline cannot.
    pub(super) fn rewind(&mut self) -> bool {
        self.ending = None;
        self.pipeline.rewind()
    }

    /// Empties the bus, and waits up to `timeout` for its first message.
    fn read_messages(&mut self, mut timeout: Nanos) {
        // An element that fails to start posts its error first, so the flag is read before the bus.
        let has_failed_to_start = self.start.has_failed.load(SeqCst);
        while let Some(message) = self.pipeline.next_message(std::mem::take(&mut timeout)) {
            self.note(message);
        }
        if has_failed_to_start && self.ending.is_none() {
            let reason = "an element failed to start, and gave no reason";
            self.ending = Some(Ending::Failed(Failure::general(&self.location, reason)));
        }
    }

    fn note(&mut self, message: Message) {
        match message {
            // The first error is the cause. Those that follow are its effects on other elements.
            Message::Error(complaint) if self.ending.is_none() => {
                self.ending = Some(Ending::Failed(self.failure(&complaint)));
            }
            Message::EndOfStream if self.ending.is_none() => {
                self.ending = Some(Ending::EndOfStream)
            }
            Message::Warning(complaint) => self.warn(remedies::reason(&self.location, &complaint)),
            Message::MissingPlugin(name) if self.missing_plugins.len() < MAX_MISSING_PLUGINS => {
                self.missing_plugins.push(name);
            }
            Message::Orientation(tag) if !self.is_rotation_given && tag != "rotate-0" => {
                let tag = self.location.sanitize(&tag);
                let degrees = tag.rsplit('-').next().unwrap_or_default();
                self.warn(format!(
                    "its frames are tagged {tag}, and are read as they are stored: give --rotate {degrees}"
                ));
            }
            _ => {}
        }
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn failure(&self, complaint: &Complaint) -> Failure {
        Failure {
            reason: remedies::reason(&self.location, complaint),
            remedy: remedies::for_complaint(&self.location, complaint, &self.missing_plugins),
        }
    }
}

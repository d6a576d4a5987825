//! The thread that pulls a source's samples, and brings its pipeline back after an outage
//! (`sf-puller`).

use std::sync::Arc;

use super::backlog;
use super::completeness::Completeness;
use super::connection::{Connection, Ending, Failure, MAX_WARNINGS};
use super::mapper::{Mapper, Rejection};
use super::origin::{Origin, Producer};
use super::publisher::Publisher;
use super::recipe::Recipe;
use super::state::StreamState;
use super::timing::Arrival;
use crate::base::error::{Error, Result};
use crate::base::time::{self, Micros, Nanos, SECOND};
use crate::source::location::Location;
use crate::source::outage::{self, MAX_BACKOFF, MIN_BACKOFF, MODE_MISMATCH_TIMEOUT};
use crate::source::receiver::SourceControl;
use crate::sys::gstreamer::Sample;

/// A source that is not live fails if it takes this long over one frame.
const STALL_TIMEOUT: Nanos = 10 * SECOND;
/// Frames that were stamped before a live run are left out for so long. After that they are a backlog.
const MAX_CATCHING_UP: Nanos = SECOND;

pub(super) struct Puller {
    state: Arc<StreamState>,
    publisher: Publisher,
    mapper: Mapper,
    recipe: Recipe,
    origin: Origin,
    is_live: bool,
    period: Nanos,
    /// `None` during an outage.
    connection: Option<Connection>,
    /// A sample that has been pulled, and is to be handled next.
    pending: Option<Sample>,
    /// Since when the frames have had another format than the run's.
    mismatched_since: Option<Nanos>,
    /// `None` unless a video file is being played for the first time.
    completeness: Option<Completeness>,
    /// The warnings of GStreamer's that have been logged.
    logged: Vec<String>,
}

/// Why a connection gives no more frames.
enum Interruption {
    /// The source was stopped, or the run has all of its frames.
    Done,
    Ended(Ending),
    /// The frames have another format, and the run cannot go on.
    Mismatched(Error),
}

impl Puller {
    pub(super) fn new(
        state: Arc<StreamState>,
        publisher: Publisher,
        mapper: Mapper,
        recipe: Recipe,
        origin: Origin,
        is_live: bool,
        period: Nanos,
    ) -> Self {
        let is_file = matches!(recipe.location, Location::File(_));
        Self {
            completeness: is_file.then(Completeness::default),
            state,
            publisher,
            mapper,
            recipe,
            origin,
            is_live,
            period,
            connection: None,
            pending: None,
            mismatched_since: None,
            logged: Vec::new(),
        }
    }

    /// The body of the thread. `first` is a sample that has been pulled from `connection` already.
    pub(super) fn run(mut self, connection: Connection, first: Option<Sample>) {
        self.connection = Some(connection);
        self.pending = first;
        if let Err(error) = self.deliver_all() {
            self.state.progress().error = Some(error);
        }
        self.state.cadence.mark_ended(time::now());
        self.state.playback.finish();
        if !self.disconnect() {
            // The GPU may still read a frame, so neither that nor its pipeline may be freed.
            std::mem::forget(self);
        }
    }

    fn deliver_all(&mut self) -> Result<()> {
        if self.is_live {
            self.discard_earlier_frames()?;
        }
        loop {
            let frames_before = self.state.progress().counts.total;
            let ending = match self.deliver() {
                Interruption::Done => return Ok(()),
                Interruption::Mismatched(error) => return Err(error),
                Interruption::Ended(ending) => ending,
            };
            let has_had_frames = self.state.progress().counts.total > frames_before;
            if matches!(ending, Ending::EndOfStream) {
                self.check_end_of_file();
            }
            match ending {
                Ending::EndOfStream if self.is_endless() => {
                    self.recover(Failure::general(&self.recipe.location, "the stream ended"))?;
                }
                Ending::EndOfStream if self.recipe.wanted.looped => {
                    self.start_again(has_had_frames)?
                }
                Ending::EndOfStream => return Ok(()),
                Ending::Failed(failure) if self.is_live => self.recover(failure)?,
                Ending::Failed(failure) => return Err(failure.into_error(&self.state.name)),
            }
        }
    }

    /// Returns whether the source is a camera, whose stream ends only when something is wrong.
    fn is_endless(&self) -> bool {
        self.is_live && self.origin.producer != Producer::Other && !self.origin.is_counted
    }

    /// Leaves the frames that came during the set-up out of the run. A source that makes only so many
    /// is started again, so that the run has them all.
    fn discard_earlier_frames(&mut self) -> Result<()> {
        if self.origin.is_counted {
            return self.restart();
        }
        let Some(connection) = &mut self.connection else { return Ok(()) };
        drop(connection.sink.pull(0));
        connection.sink.element.set("drop", "false");

        // More of them may be queued upstream, behind a decoder that was slow to start.
        let run_start = connection.sink.running_time().unwrap_or_default();
        let is_of_run = |sample: &Sample| sample.running_time().is_none_or(|at| at >= run_start);
        let give_up_at = time::now() + MAX_CATCHING_UP;
        while self.pending.is_none() && time::now() < give_up_at && !self.state.is_stopped() {
            let Ok(sample) = connection.poll() else { break };
            self.pending = sample.filter(is_of_run);
        }
        Ok(())
    }

    /// Passes frames on until the connection gives no more.
    fn deliver(&mut self) -> Interruption {
        let timeout = match self.is_live {
            true => outage::silence_timeout(self.period, self.recipe.wanted.is_triggered),
            false => STALL_TIMEOUT,
        };
        let mut last_good_at = time::now();
        while !self.state.is_stopped() && self.state.progress().counts.total < self.state.limit {
            self.log_warnings();
            self.publisher.make_room();
            self.publisher.meter.lap();
            let Some(connection) = &mut self.connection else { break };
            let sample = match self
                .pending
                .take()
                .map_or_else(|| connection.poll(), |sample| Ok(Some(sample)))
            {
                Ok(sample) => sample,
                Err(ending) => return Interruption::Ended(ending),
            };
            match sample.map_or(Ok(false), |sample| self.handle(sample)) {
                Ok(true) => last_good_at = time::now(),
                Ok(false) if time::now() - last_good_at <= timeout => {}
                Ok(false) => {
                    let reason = format!("no good frame has come for {}", Micros::of(timeout));
                    let failure = Failure::general(&self.recipe.location, reason);
                    return Interruption::Ended(Ending::Failed(failure));
                }
                Err(error) => return Interruption::Mismatched(error),
            }
        }
        Interruption::Done
    }

    /// Publishes or counts one sample, and returns whether it was a good frame.
    fn handle(&mut self, sample: Sample) -> Result<bool> {
        let Some(connection) = &self.connection else { return Ok(false) };
        let arrival = Arrival {
            running_time: connection.sink.running_time(),
            at: time::now(),
            stamp: sample.running_time(),
            frame_number: sample.frame_number(),
        };
        let followed = self.completeness.as_mut().zip(arrival.stamp);
        if let Some(warning) =
            followed.and_then(|(completeness, stamp)| completeness.observe(stamp))
        {
            self.state.warn(&warning);
        }
        self.publisher.release_finished();
        let mapped =
            if sample.is_corrupted() { Err(Rejection::Damaged) } else { self.mapper.map(&sample) };
        let mismatch = match mapped {
            Ok(frame) => match self.publisher.mismatch(&frame) {
                Some(mismatch) => mismatch,
                None => {
                    if let Some(delay) = self.publisher.publish(frame, arrival) {
                        self.state.warn(&backlog::describe(
                            &connection.pipeline,
                            delay,
                            self.period,
                        ));
                    }
                    if self.mismatched_since.take().is_some() {
                        self.state.progress().error = None;
                    }
                    return Ok(true);
                }
            },
            Err(Rejection::Damaged) => {
                self.publisher.count_damaged(arrival);
                return Ok(false);
            }
            Err(Rejection::Unreadable(reason, _)) => self.recipe.location.sanitize(&reason),
        };
        self.tolerate(&mismatch).map(|()| false)
    }

    /// Fails unless a live source may yet return to the run's format, as a camera may.
    fn tolerate(&mut self, mismatch: &str) -> Result<()> {
        let name = &self.state.name;
        let error = Error::input(format!(
            "{name} has changed its caps, but a run cannot change its mode, so start it again: {mismatch}"
        ));
        let since = *self.mismatched_since.get_or_insert(time::now());
        let may_wait = self.is_live && !self.recipe.wanted.fails_on_outage;
        if !may_wait || time::now() - since >= MODE_MISMATCH_TIMEOUT {
            return Err(error);
        }
        // The error is set at once, so that a run which ends meanwhile fails too.
        self.state.progress().error = Some(error);
        Ok(())
    }

    fn check_end_of_file(&mut self) {
        if let Some(completeness) = self.completeness.take()
            && self.origin.has_exact_duration
            && let Some(duration) =
                self.connection.as_ref().and_then(|connection| connection.pipeline.duration())
            && let Some(warning) = completeness.check_end(duration)
        {
            self.state.warn(&warning);
        }
    }

    fn log_warnings(&mut self) {
        let Some(connection) = &mut self.connection else { return };
        for warning in connection.warnings.drain(..) {
            if self.logged.len() < MAX_WARNINGS && !self.logged.contains(&warning) {
                self.state.warn(&warning);
                self.logged.push(warning);
            }
        }
    }

    /// Plays a looped source again. A seek is quicker than a new pipeline, but not every source can
    /// seek, and some that can then send nothing.
    fn start_again(&mut self, has_had_frames: bool) -> Result<()> {
        self.publisher.timing.restart();
        let may_seek = has_had_frames && !self.is_live && !self.origin.is_counted;
        if may_seek && self.connection.as_mut().is_some_and(Connection::rewind) {
            return Ok(());
        }
        self.restart()
    }

    fn restart(&mut self) -> Result<()> {
        self.reconnect().map_err(|failure| failure.into_error(&self.state.name))
    }

    /// Stops the pipeline once its frames have been read, and returns false if one never is.
    fn disconnect(&mut self) -> bool {
        self.pending = None;
        if !self.publisher.release_all() {
            return false;
        }
        self.mapper.imports.clear();
        self.connection = None;
        true
    }

    /// Replaces the pipeline, and blocks until the new one has a frame or the source is stopped.
    fn reconnect(&mut self) -> Result<(), Failure> {
        if !self.disconnect() || self.state.is_stopped() {
            return Ok(());
        }
        self.publisher.timing.restart();
        let mut connection = Connection::start(&self.recipe)
            .map_err(|error| Failure::general(&self.recipe.location, error.to_string()))?;
        let is_triggered = self.recipe.wanted.is_triggered;
        self.pending = connection.first_sample(is_triggered, || self.state.is_stopped())?;
        self.connection = Some(connection);
        Ok(())
    }

    /// Reconnects until that succeeds or the source is stopped. Fails if the user asked for that.
    fn recover(&mut self, failure: Failure) -> Result<()> {
        let began_at = time::now();
        let state = self.state.clone();
        let name = &state.name;
        let Failure { reason, remedy } = failure;
        let outages = {
            let mut progress = state.progress();
            progress.outages += 1;
            progress.last_outage = reason.clone();
            progress.outages
        };
        if self.recipe.wanted.fails_on_outage {
            return Err(Error::input(format!(
                "{name}: {reason}. {remedy}. Without --no-reconnect the run waits for it"
            )));
        }
        let level = outage::log_level(outages);
        log::log!(
            level,
            "{name}: {reason} (outage {outages}). Its frames count as lost until it is back"
        );

        self.disconnect();
        let mut backoff = MIN_BACKOFF;
        let mut logged_remedies = Vec::new();
        let is_stopped = || state.is_stopped();
        while outage::sleep_unless_stopped(backoff, &state.playback.buffer_freed, is_stopped) {
            let Err(Failure { reason: obstacle, remedy }) = self.reconnect() else {
                if self.pending.is_some() {
                    state.progress().last_outage = reason;
                    let lasted = Micros::of(time::now() - began_at);
                    log::log!(level, "{name} is back, after {lasted}");
                }
                break;
            };
            state.progress().last_outage =
                format!("{reason}. It is not back: {obstacle}. {remedy}");
            // There are only a few remedies, so this bounds the log.
            if !logged_remedies.contains(&remedy) {
                log::log!(level, "still waiting for {name}: {obstacle}. {remedy}");
                logged_remedies.push(remedy);
            }
            backoff = (2 * backoff).min(MAX_BACKOFF);
        }
        Ok(())
    }
}

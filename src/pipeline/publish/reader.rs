//! The public [`Reader`] of what another process publishes.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use iceoryx2::port::ReceiveError;
use iceoryx2::port::listener::Listener;
use iceoryx2::port::publisher::PublisherCreateError;
use iceoryx2::port::subscriber::{Subscriber, SubscriberCreateError};
use iceoryx2::prelude::*;

use super::report;
use super::sample::{Outbox, Sample};
use super::services::{Channel, Ipc, MAX_READERS, SAMPLES_HELD_PER_READER, Services};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};

/// How soon a run's start or end is noticed.
const POLL_INTERVAL: Nanos = 20 * MILLISECOND;
/// How often a publisher that sends no wake-ups is asked for a sample.
const POLL_INTERVAL_WITHOUT_WAKE_UPS: Nanos = MILLISECOND;
/// After this long without a sample, the reader checks whether the publisher has died.
const SILENCE: Nanos = SECOND;

/// Reads the results that another process [publishes](crate::Pipeline::publish).
///
/// It reports each sample's spans and its end to that process, whose verdict then counts them end
/// to end.
pub struct Reader {
    connection: Option<Connection>,
    channel: Channel,
    reports: bool,
    /// The run of the last sample, and the number of its results up to that one. It is `None`
    /// before the first sample, and after a run has ended.
    last: Option<(u64, u64)>,
    silent_since: Nanos,
    has_warned: bool,
}

/// The fields are dropped in order, so the reader stops reading before it stops reporting.
struct Connection {
    samples: Subscriber<Ipc, [u8], ()>,
    wake_ups: Option<Listener<Ipc>>,
    outbox: Option<Arc<Outbox>>,
    services: Services,
}

/// What [`Reader::wait`] ended with.
#[derive(Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "it is only returned, and a box would allocate")]
pub enum Received {
    /// The newest results.
    Sample(Sample),
    /// Nothing new came in time.
    Timeout,
    /// The run whose samples were being read has ended or died. A further wait is for the next run.
    End,
}

impl Reader {
    /// Prepares to read the service `name`, which need not exist yet.
    pub fn new(name: &str) -> Result<Self> {
        Ok(Self {
            connection: None,
            channel: Channel::new(name)?,
            reports: true,
            last: None,
            silent_since: time::now(),
            has_warned: false,
        })
    }

    /// Like [`new`](Self::new), for a reader that has no deadline, such as a viewer. The run's verdict
    /// says that it was not measured.
    pub fn unmeasured(name: &str) -> Result<Self> {
        Ok(Self { reports: false, ..Self::new(name)? })
    }

    /// Waits for results that this reader has not seen, and for the service if need be.
    ///
    /// # Errors
    /// [`ErrorKind::TooManyLoans`] if the reader holds two samples, and another kind if the service
    /// cannot be used.
    pub fn wait(&mut self, timeout: Duration) -> Result<Received> {
        let timeout_at = time::now() + time::nanos(timeout);
        loop {
            if self.connection.is_none() {
                self.connection = self.connect()?;
            }
            // The publisher is looked for first, so that its last sample is not missed.
            let is_published = self.connection.as_ref().is_some_and(Connection::is_published);
            if let Some(sample) = self.receive()? {
                return Ok(Received::Sample(sample));
            }
            if !is_published && self.last.take().is_some() {
                return Ok(Received::End);
            }
            self.check_silence();
            let now = time::now();
            if now >= timeout_at {
                return Ok(Received::Timeout);
            }
            self.sleep(timeout_at - now);
        }
    }

    /// Ends the reader as one that has failed. The run counts its later results as never taken,
    /// where a reader that is dropped just leaves.
    pub fn fail(self) {
        if let Some(outbox) = self.connection.as_ref().and_then(|it| it.outbox.as_ref()) {
            outbox.has_failed.store(true, SeqCst);
        }
    }

    fn connect(&self) -> Result<Option<Connection>> {
        let channel = &self.channel;
        let Some(services) = channel.open()? else { return Ok(None) };
        let is_full = || {
            let name = &channel.name;
            Error::settings(format!("{name:?} has {MAX_READERS} readers already: end one of them"))
        };
        // This port comes first, so that the run never takes this reader for one that does not report.
        let mut outbox = None;
        if let Some(service) = services.reports.as_ref().filter(|_| self.reports) {
            let port = service
                .publisher_builder()
                .initial_max_slice_len(report::MAX_BYTES)
                .backpressure_strategy(BackpressureStrategy::DiscardData)
                .create()
                .map_err(|error| match error {
                    PublisherCreateError::ExceedsMaxSupportedPublishers => is_full(),
                    error => channel.error(&error),
                })?;
            outbox = Some(Arc::new(Outbox { port, has_failed: false.into() }));
        }
        let samples =
            services.samples.subscriber_builder().create().map_err(|error| match error {
                SubscriberCreateError::ExceedsMaxSupportedSubscribers => is_full(),
                error => channel.error(&error),
            })?;
        let wake_ups =
            services.wake_ups.as_ref().map(|service| service.listener_builder().create());
        let wake_ups = wake_ups.transpose().map_err(|error| channel.error(&error))?;
        Ok(Some(Connection { samples, wake_ups, outbox, services }))
    }

    fn receive(&mut self) -> Result<Option<Sample>> {
        let Some(connection) = &self.connection else { return Ok(None) };
        let payload = connection.samples.receive().map_err(|error| match error {
            ReceiveError::ExceedsMaxBorrows => Error::new(
                ErrorKind::TooManyLoans,
                format!("the reader holds {SAMPLES_HELD_PER_READER} frames: finish one first"),
            ),
            error => self.channel.error(&error),
        })?;
        let Some(payload) = payload else { return Ok(None) };

        let mut sample = Sample::new(payload)?;
        let run = sample.header.run;
        let results_before = sample.header.results_before;
        let untaken_before = match self.last {
            Some((last_run, seen)) if last_run == run => results_before.saturating_sub(seen),
            _ => 0,
        };
        self.last = Some((run, results_before.saturating_add(1)));
        self.silent_since = time::now();
        if let Some(outbox) = &connection.outbox {
            sample.report_to(outbox.clone(), untaken_before);
        }
        Ok(Some(sample))
    }

    fn check_silence(&mut self) {
        if time::now() - self.silent_since < SILENCE {
            return;
        }
        self.silent_since = time::now();
        self.channel.remove_the_dead();
        if self.last.is_none() && !std::mem::replace(&mut self.has_warned, true) {
            let name = &self.channel.name;
            log::warn!("waiting for a run of this user's with --publish {name:?}");
        }
    }

    /// Sleeps until a sample may have come, for at most `longest`.
    fn sleep(&self, longest: Nanos) {
        let up_to = |interval: Nanos| Duration::from_nanos(interval.min(longest));
        match &self.connection {
            // An error only means that a signal has ended the wait.
            Some(Connection { wake_ups: Some(listener), .. }) => {
                let _ = listener.timed_wait(|_| {}, up_to(POLL_INTERVAL));
            }
            Some(_) => std::thread::sleep(up_to(POLL_INTERVAL_WITHOUT_WAKE_UPS)),
            None => std::thread::sleep(up_to(POLL_INTERVAL)),
        }
    }
}

impl Connection {
    fn is_published(&self) -> bool {
        self.services.samples.dynamic_config().number_of_publishers() > 0
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reader").field(&self.channel.name).finish()
    }
}

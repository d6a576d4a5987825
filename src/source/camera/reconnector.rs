//! The thread that brings a camera back after an outage (`sf-keeper`).
//!
//! The frame thread must not block, allocate or log. So it sends a broken connection here through a
//! lock-free ring, and gets a new connection back through another.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::buffer_cache::BufferCache;
use super::connector::{Connection, Connector};
use super::exposure::ExposureControls;
use super::negotiate::ConfigError;
use super::state::CameraState;
use super::stream::Route;
use crate::base::error::Error;
use crate::base::time::{self, Micros};
use crate::source::SourceControl;
use crate::source::outage::{self, MAX_BACKOFF, MIN_BACKOFF, MODE_MISMATCH_TIMEOUT};

/// Why a connection was given up.
pub(super) enum Outage {
    Failed(io::Error),
    /// No good frame came for [`CameraState::silence_timeout`].
    Silent,
    SignalChanged,
}

/// The frame thread's ends of the two rings.
pub(super) struct ReconnectorLink {
    pub(super) broken: rtrb::Producer<(Box<Connection>, Outage)>,
    pub(super) restored: rtrb::Consumer<Box<Connection>>,
}

pub(super) struct Reconnector {
    restored: rtrb::Producer<Box<Connection>>,
    broken: rtrb::Consumer<(Box<Connection>, Outage)>,
    connector: Connector,
    /// `None` unless steadyframe controls the exposure.
    exposure: Option<Arc<ExposureControls>>,
    state: Arc<CameraState>,
    cache: Arc<BufferCache>,
}

impl Reconnector {
    pub(super) fn new(
        connector: Connector,
        exposure: Option<Arc<ExposureControls>>,
        state: Arc<CameraState>,
        cache: Arc<BufferCache>,
    ) -> (Self, ReconnectorLink) {
        // A camera has at most one connection, so neither ring can be full when it is pushed to.
        let (send_broken, broken) = rtrb::RingBuffer::new(1);
        let (restored, receive_restored) = rtrb::RingBuffer::new(1);
        let link = ReconnectorLink { broken: send_broken, restored: receive_restored };
        (Self { restored, broken, connector, exposure, state, cache }, link)
    }

    /// The body of the thread. Handles one outage after another, until the source is stopped.
    pub(super) fn run(mut self) {
        loop {
            let has_work = || self.state.is_stopped() || !self.broken.is_empty();
            self.state.wake_reconnector.wait_for(has_work);
            let Ok((broken, outage)) = self.broken.pop() else { return };
            let Some(connection) = self.recover(broken, outage) else { return };
            let _ = self.restored.push(connection);
            self.state.wake_frame_thread.notify();
        }
    }

    /// Closes the `broken` connection, and blocks until there is a new one. Returns `None` if the
    /// source is stopped first, or if the outage fails the run.
    fn recover(&self, broken: Box<Connection>, outage: Outage) -> Option<Box<Connection>> {
        let route = broken.stream.route;
        let began_at = time::now();
        self.cache.allocator.serve_this_thread();
        if let Some(exposure) = &self.exposure {
            exposure.detach();
        }
        drop(broken);

        let description = self.describe(outage);
        let outages = self.state.outages.fetch_add(1, SeqCst) + 1;
        if self.connector.wanted.fails_on_outage {
            self.state.set_error(Some(Error::input(format!(
                "{description}. Check its cable and power; without --no-reconnect the run waits for it"
            ))));
            self.state.stop();
            return None;
        }
        let level = outage::log_level(outages);
        log::log!(
            level,
            "{description} (outage {outages}). Its frames count as lost until it is back"
        );

        let connection = self.reconnect_with_backoff(route, level)?;
        let duration = Micros::of(time::now() - began_at);
        log::log!(level, "{} is back, after {duration}", self.state.name);
        // If this is refused, it was also refused for the first stream, and reported then.
        let _ = self.connector.raise_driver_threads(&connection);
        if let Some(exposure) = &self.exposure {
            // If this is refused, so is the next change of exposure, which the tuner logs.
            let _ = exposure.attach(&connection.stream.device);
        }
        Some(connection)
    }

    fn describe(&self, outage: Outage) -> String {
        let name = &self.state.name;
        match outage {
            Outage::Silent => {
                let timeout = Micros::of(self.state.silence_timeout);
                format!("{name} has sent no good frame for {timeout}")
            }
            Outage::SignalChanged => format!("the signal of {name} changed"),
            Outage::Failed(error) if error.raw_os_error() == Some(libc::ENODEV) => {
                format!("{name} was unplugged")
            }
            Outage::Failed(error) => format!("{name} failed: {error}"),
        }
    }

    /// Tries to reconnect until that succeeds. Returns `None` if the source is stopped first, which
    /// this does itself if the camera stays in another mode.
    fn reconnect_with_backoff(&self, route: Route, level: log::Level) -> Option<Box<Connection>> {
        let state = &self.state;
        let mut backoff = MIN_BACKOFF;
        let mut has_logged_reason = false;
        let mut mismatched_since = None;
        while outage::sleep_unless_stopped(backoff, &state.wake_reconnector, || state.is_stopped())
        {
            match self.connector.reconnect(route, &self.cache, &state.stopped) {
                Ok(connection) => {
                    state.set_error(None);
                    return Some(connection);
                }
                Err(ConfigError::Mismatch(reason)) => {
                    // The error is set at once, so that a run which ends meanwhile fails too.
                    state.set_error(Some(Error::input(format!(
                        "{} is back, but a run cannot change its mode, so start it again: {reason}",
                        state.name
                    ))));
                    let since = *mismatched_since.get_or_insert(time::now());
                    if time::now() - since >= MODE_MISMATCH_TIMEOUT {
                        state.stop();
                    }
                    backoff = MIN_BACKOFF;
                }
                Err(ConfigError::Unavailable(reason)) => {
                    mismatched_since = None;
                    state.set_error(None);
                    if backoff == MAX_BACKOFF && !has_logged_reason {
                        has_logged_reason = true;
                        log::log!(level, "still waiting for {}: {reason}", state.name);
                    }
                    backoff = (2 * backoff).min(MAX_BACKOFF);
                }
            }
        }
        None
    }
}

//! Notifications for systemd: that the run has started, and then regularly that frames still flow.

use std::time::{Duration, Instant};

use crate::Progress;
use crate::options::support::count_of;
use sd_notify::NotifyState;

const MAX_NOTIFY_INTERVAL: Duration = Duration::from_secs(1);

/// A run under systemd. Dropping it notifies systemd that the run is stopping.
pub(super) struct Service {
    notify_interval: Duration,
    notified_at: Instant,
    /// The number of frames that had been processed at the last notification.
    processed: u64,
    /// Whether a run without frames is healthy. A triggered camera may send none for hours.
    may_idle: bool,
}

/// Returns whether systemd started this process and listens for its notifications.
pub(super) fn is_under_systemd() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

impl Service {
    /// Notifies systemd that frames are running.
    pub(super) fn notify_ready(may_idle: bool) -> Self {
        notify(&[NotifyState::Ready]);
        let notify_interval = match sd_notify::watchdog_enabled() {
            Some(timeout) => MAX_NOTIFY_INTERVAL.min(timeout / 4),
            None => MAX_NOTIFY_INTERVAL,
        };
        Self { notify_interval, notified_at: Instant::now(), processed: 0, may_idle }
    }

    /// Feeds systemd's watchdog if that is due and frames have been processed since the last time.
    pub(super) fn feed_watchdog(&mut self, progress: &Progress) {
        let Progress { frames, max_latency, .. } = progress;
        let is_healthy = self.may_idle || frames.processed() > self.processed;
        if !is_healthy || self.notified_at.elapsed() < self.notify_interval {
            return;
        }
        self.notified_at = Instant::now();
        self.processed = frames.processed();
        let status = format!(
            "{}, {} missed; worst latency {max_latency:.1?}",
            count_of(frames.total, "frame"),
            frames.missed()
        );
        notify(&[NotifyState::Watchdog, NotifyState::Status(&status)]);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        notify(&[NotifyState::Stopping]);
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        log::debug!("cannot notify systemd: {error}");
    }
}

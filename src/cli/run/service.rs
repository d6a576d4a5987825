//! What systemd is told, if it started us: that frames run, and again and again that they still do.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use steadyframe::Progress;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Service {
    pause: Duration,
    told_at: Instant,
    processed: u64,
    /// Triggered cameras may rightly have no frame for hours.
    may_idle: bool,
}

pub(super) fn is_one() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        log::debug!("systemd cannot be told: {error}");
    }
}

impl Service {
    /// `None` unless systemd listens.
    pub(super) fn report_ready(may_idle: bool) -> Option<Self> {
        is_one().then_some(())?;
        tell(&[NotifyState::Ready]);
        let pause = sd_notify::watchdog_enabled()
            .map_or(LONGEST_PAUSE, |limit| LONGEST_PAUSE.min(limit / 4));
        Some(Self { pause, told_at: Instant::now(), processed: 0, may_idle })
    }

    /// Feeds the watchdog if frames have got results. False if a source has failed: only a restart
    /// brings that back, so the others must not keep the run going.
    pub(super) fn attend(&mut self, progress: Progress) -> bool {
        let Progress { frames, max_latency, failed_sources, .. } = progress;
        let has_advanced = self.may_idle || frames.processed() > self.processed;
        if failed_sources == 0 && has_advanced && self.told_at.elapsed() >= self.pause {
            self.told_at = Instant::now();
            self.processed = frames.processed();
            let status = format!(
                "{} frames, {} missed; worst latency {max_latency:.1?}",
                frames.total,
                frames.missed()
            );
            tell(&[NotifyState::Watchdog, NotifyState::Status(&status)]);
        }
        failed_sources == 0
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        tell(&[NotifyState::Stopping]);
    }
}

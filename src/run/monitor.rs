//! A monitor as a program describes it in flags, together with its outputs.
// Only the user's threads take the lock here.
#![allow(clippy::disallowed_types)]

use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use super::config;
use super::for_ros::HealthHandle;
use super::options::{FlagKind, flags_of};
use super::reporting::{ReportOptions, Reporting};
use super::service::Service;
use crate::base::error::{Error, Result};
use crate::options::{Builder, RecordOptions, parse};
use crate::{Culprits, Failure, Monitor, MonitorBuilder, MonitoredFrame, Progress, Report};

#[derive(clap::Args)]
struct Flags {
    #[arg(long, value_name = "FILE", value_parser = parse::path_option())]
    config: Option<PathBuf>,
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    deadline: Option<Duration>,
    #[arg(long, value_name = "N", value_parser = parse::rate)]
    fps: Option<f64>,
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    hang_limit: Option<Duration>,
    #[arg(long, value_name = "HOW", default_value_t)]
    culprits: Culprits,
    #[command(flatten)]
    recording: RecordOptions,
    #[command(flatten)]
    report: ReportOptions,
}

/// What [`Options`](crate::Options) is to a pipeline, for a [`Monitor`].
#[must_use]
pub struct MonitorOptions(Flags);

impl MonitorOptions {
    /// Parses a list of flags, which does not begin with a program's name, and any `--config` file.
    pub fn from_flags(flags: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        let (flags, _) = config::parse_with_config(flags.into_iter().map(Into::into).collect())?;
        Ok(Self(flags))
    }

    /// Returns the name and the kind of each flag.
    #[doc(hidden)]
    pub fn flags() -> Vec<(String, FlagKind)> {
        flags_of::<Flags>()
    }

    /// Opens the outputs, and starts the monitor.
    pub fn start(self) -> Result<MonitorRun> {
        let Flags { config, name, deadline, fps, hang_limit, culprits, recording, report } = self.0;
        // A rate that has no period is refused when the monitor starts.
        let period = fps.map(|fps| Duration::try_from_secs_f64(1.0 / fps).unwrap_or(Duration::MAX));
        let deadline = deadline.or(period).ok_or_else(|| {
            Error::settings("a monitor needs a --deadline such as 60ms, or a rate as --fps")
        })?;
        let inputs = Vec::from_iter(config.and_then(|path| path.metadata().ok()));
        let mut reporting = Reporting::open(&report, &recording, &inputs)?;
        let mut builder = MonitorBuilder::new(deadline);
        builder.has_live_page = reporting.preview.is_some();
        let monitor = builder
            .with(name, MonitorBuilder::name)
            .with(fps, MonitorBuilder::fps)
            .with(hang_limit, MonitorBuilder::hang_limit)
            .culprits(culprits)
            .with(recording.record, MonitorBuilder::record)
            .with(recording.record_limit, MonitorBuilder::record_limit)
            .with(recording.record_budget, MonitorBuilder::record_budget)
            .with(recording.record_days, MonitorBuilder::record_max_age)
            .overwrite(recording.overwrite)
            .start()?;
        reporting.serve(monitor.metrics())?;
        if let Some(preview) = &mut reporting.preview {
            preview.serve(monitor.live.clone(), Vec::new())?;
        }
        let service = reporting.notify_ready(false).map(Mutex::new);
        Ok(MonitorRun { service, monitor, reporting })
    }
}

/// A running [`Monitor`] with the outputs of its [`MonitorOptions`].
///
/// Dropping it stops the monitor, but writes no report.
#[must_use]
pub struct MonitorRun {
    service: Option<Mutex<Service>>,
    monitor: Monitor,
    reporting: Reporting,
}

impl MonitorRun {
    /// As [`Monitor::frame`]. Under systemd this also feeds the watchdog, while frames are finished.
    pub fn frame(&self) -> MonitoredFrame {
        self.feed_watchdog();
        self.monitor.frame()
    }

    /// As [`Monitor::frame_captured_at`].
    pub fn frame_captured_at(&self, captured_at: Duration) -> Result<MonitoredFrame> {
        self.feed_watchdog();
        self.monitor.frame_captured_at(captured_at)
    }

    fn feed_watchdog(&self) {
        // If another thread has the lock, that thread feeds it.
        if let Some(Ok(mut service)) = self.service.as_ref().map(Mutex::try_lock) {
            service.feed_watchdog(&self.progress());
        }
    }

    /// As [`Monitor::progress`].
    pub fn progress(&self) -> Progress {
        self.monitor.progress()
    }

    /// As [`Run::metrics_address`](crate::Run::metrics_address).
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.reporting.metrics_address
    }

    /// As [`Run::preview_url`](crate::Run::preview_url).
    pub fn preview_url(&self) -> Option<&str> {
        self.reporting.preview_url()
    }

    #[doc(hidden)]
    pub fn health(&self) -> HealthHandle {
        HealthHandle(self.monitor.live.clone())
    }

    /// As [`Monitor::stop`], and then writes the report's files.
    ///
    /// # Errors
    /// If a file cannot be written, and with
    /// [`ErrorKind::TooManyMisses`](crate::ErrorKind::TooManyMisses) if a limit is exceeded.
    pub fn stop(self) -> Result<Report, Failure> {
        let Self { service, monitor, mut reporting } = self;
        drop(service);
        let report = monitor.stop();
        match reporting.write(&report, || true).and_then(|()| reporting.limits.check(&report)) {
            Ok(()) => Ok(report),
            Err(error) => Err(Failure { error, report }),
        }
    }
}

impl fmt::Debug for MonitorOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MonitorOptions").finish_non_exhaustive()
    }
}

impl fmt::Debug for MonitorRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MonitorRun").field(&self.progress()).finish()
    }
}

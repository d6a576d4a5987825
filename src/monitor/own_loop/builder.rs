//! The settings of a monitor, and their checks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::record::Activities;
use super::running::Monitor;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time;
use crate::board::{self, Sensors};
use crate::monitor::spans::stored_name;
use crate::monitor::{Gatherer, limits};
use crate::recording::Destination;
use crate::sys::usage::Meter;
use crate::timing::{Culprits, RunInfo, SourceInfo, SourceKind, Timestamp, check_fps};

/// Describes a [`Monitor`]. Nothing is checked until [`start`](Self::start).
#[derive(Clone, Debug)]
#[must_use]
pub struct MonitorBuilder {
    name: String,
    deadline: Duration,
    fps: Option<f64>,
    hang_limit: Option<Duration>,
    culprits: Culprits,
    recording: Destination,
    pub(crate) has_live_page: bool,
}

impl MonitorBuilder {
    /// `deadline` is the longest time from a frame's capture to its end that is on time.
    pub fn new(deadline: Duration) -> Self {
        let recording = Destination::default();
        Self {
            name: "monitor".into(),
            deadline,
            fps: None,
            hang_limit: None,
            culprits: Culprits::default(),
            recording,
            has_live_page: false,
        }
    }

    /// Names the loop in the report and the metrics. The default is `monitor`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// States the loop's rate. Each frame that was due and never began is then a miss.
    pub fn fps(mut self, fps: f64) -> Self {
        self.fps = Some(fps);
        self
    }

    /// Sets how long a frame may be under way before it counts as `failed`. The monitor goes on. The
    /// default is 5 s, or twice the deadline if that is longer.
    pub fn hang_limit(mut self, hang_limit: Duration) -> Self {
        self.hang_limit = Some(hang_limit);
        self
    }

    /// As [`Pipeline::culprits`](crate::Pipeline::culprits).
    pub fn culprits(mut self, culprits: Culprits) -> Self {
        self.culprits = culprits;
        self
    }

    /// As [`Pipeline::record`](crate::Pipeline::record).
    pub fn record(mut self, path: impl Into<PathBuf>) -> Self {
        self.recording.path = Some(path.into());
        self
    }

    /// As [`Pipeline::record_limit`](crate::Pipeline::record_limit).
    pub fn record_limit(mut self, bytes: u64) -> Self {
        self.recording.limit = Some(bytes);
        self
    }

    /// As [`Pipeline::record_budget`](crate::Pipeline::record_budget).
    pub fn record_budget(mut self, bytes: u64) -> Self {
        self.recording.budget.get_or_insert_default().bytes = Some(bytes);
        self
    }

    /// As [`Pipeline::record_max_age`](crate::Pipeline::record_max_age).
    pub fn record_max_age(mut self, age: Duration) -> Self {
        self.recording.budget.get_or_insert_default().age = Some(age);
        self
    }

    /// Allows the recording to replace an earlier one.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.recording.overwrite = overwrite;
        self
    }

    /// Checks the settings, creates any recording, and starts the threads that diagnose and log.
    pub fn start(self) -> Result<Monitor> {
        let default_hang_limit = limits::DEFAULT_HANG_LIMIT.max(self.deadline.saturating_mul(2));
        let hang_limit = self.hang_limit.unwrap_or(default_hang_limit);
        self.check(hang_limit)?;
        let root = Path::new("/");
        let sensors = Sensors::find(root);
        let mut gatherer = Gatherer::new(self.culprits, root);
        let mut info = self.describe(root, &sensors);
        if let Some(gatherer) = &mut gatherer {
            gatherer.add_source(&mut info);
        }
        for warning in &info.warnings {
            log::warn!("{warning}");
        }
        Monitor::start(info, sensors, gatherer, hang_limit, &self.recording, self.has_live_page)
    }

    fn check(&self, hang_limit: Duration) -> Result<()> {
        if hang_limit < self.deadline {
            return Err(Error::settings(
                "a frame that is on time would pass for a hang: give a --hang-limit above the \
                 --deadline",
            ));
        }
        if let Some(fps) = self.fps {
            check_fps(fps)?;
        }
        limits::check_times(&[Some(self.deadline)], hang_limit)?;
        if self.name.trim().is_empty() {
            return Err(Error::settings("the loop's name is empty: give a --name such as camera"));
        }
        self.recording.check(1)?;
        self.recording.check_path(ErrorKind::System)
    }

    fn describe(&self, root: &Path, sensors: &Sensors) -> RunInfo {
        // A source whose frames are timed from their dequeue has no period.
        let point = if self.fps.is_some() { Timestamp::OWN_LOOP } else { Timestamp::DEQUEUE };
        let source = SourceInfo {
            kind: Some(SourceKind::Monitor),
            name: stored_name(&self.name).into(),
            fps: self.fps.unwrap_or(0.0),
            timestamp: Timestamp {
                clock: "monotonic".into(),
                point: point.into(),
                ..Timestamp::default()
            },
            ..SourceInfo::default()
        };
        let mut info = RunInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            machine: board::describe(root),
            source,
            deadline: time::nanos(self.deadline),
            backend: "none".into(),
            activities: Activities::new().names,
            ..RunInfo::default()
        };
        info.note_missing_evidence(sensors.missing(), Meter::new().counts_run_queue());
        info
    }
}

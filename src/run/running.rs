//! A run together with its outputs.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use super::dump::Dump;
use super::for_ros::HealthHandle;
use super::output::Outputs;
use super::preview::Annotator;
use super::reporting::Reporting;
use super::run_options::RunOptions;
use super::service::Service;
use crate::base::error::{Error, Result};
use crate::base::time;
use crate::{Failure, Feeder, Live, Next, NextSet, Plan, Progress, Ready, Report};

/// How often a long wait feeds systemd's watchdog, and looks for a dump that has failed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The outputs of a run that has yet to start. They are checked before a source is opened, because
/// opening a pipe can take for ever.
pub struct RunOutputs {
    reporting: Reporting,
    /// One for each source, or none without `--dump`.
    dumps: Vec<Dump>,
    /// Whether a run without frames is healthy.
    may_idle: bool,
}

impl RunOutputs {
    pub fn open(options: &RunOptions) -> Result<Self> {
        let pipeline = &options.pipeline;
        let reporting =
            Reporting::open(&options.report, &pipeline.recording, &options.input_files())?;
        for path in (0..options.source_count()).filter_map(|index| options.save_path(index)) {
            reporting.check_growing_file("save", &path)?;
        }
        if let Some(folder) = options.save.as_ref().filter(|_| options.source_count() > 1) {
            let need = format!(
                "with several sources --save needs a folder that you can write to, which \
                 {folder:?} is not"
            );
            std::fs::create_dir_all(folder).map_err(|error| Error::system(need, error))?;
        }
        let mut dumps = Vec::new();
        if let Some(folder) = &options.dump {
            for index in 0..options.source_count() {
                let subfolder = pipeline.source_label(index).unwrap_or_default();
                dumps.push(Dump::new(&folder.join(subfolder), &options.dump_frames)?);
            }
        }
        Ok(Self { reporting, dumps, may_idle: pipeline.are_all_sources_triggered() })
    }

    pub fn files(&mut self) -> &mut Outputs {
        &mut self.reporting.files
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.reporting.metrics_address
    }

    pub(super) fn preview_url(&self) -> Option<&str> {
        self.reporting.preview_url()
    }

    pub fn start(self, ready: Ready) -> Result<Run> {
        let Self { mut reporting, dumps, may_idle } = self;
        reporting.serve(ready.metrics())?;
        let (recorder, stills) = ready.live_feeds();
        if let Some(preview) = &mut reporting.preview {
            preview.serve(recorder.clone(), stills)?;
        }
        let health = HealthHandle(recorder);
        let plan = ready.plan();
        let live = ready.start();
        Ok(Run { service: reporting.notify_ready(may_idle), live, plan, health, dumps, reporting })
    }
}

/// A running pipeline with the outputs of its [`Options`](crate::Options).
///
/// Dropping it stops the run, but writes no report.
#[must_use]
pub struct Run {
    service: Option<Service>,
    live: Live,
    plan: Plan,
    health: HealthHandle,
    dumps: Vec<Dump>,
    reporting: Reporting,
}

impl Run {
    /// As [`Live::wait`]. Under systemd this also feeds the watchdog, so a program that stops
    /// asking for frames is restarted.
    ///
    /// The run ends early if a dump cannot be written or, under systemd, if any source fails.
    pub fn wait(&mut self, timeout: Duration) -> Result<Next> {
        let next =
            self.wait_in_pieces(timeout, Live::wait, |next| matches!(next, Next::Timeout))?;
        if let Some(Next::Frame(frame)) = &next
            && let Some(dump) = self.dumps.get_mut(frame.source())
        {
            dump.offer(frame)?;
        }
        Ok(next.unwrap_or(Next::End))
    }

    /// As [`Live::wait_set`], with the additions of [`wait`](Self::wait).
    pub fn wait_set(&mut self, timeout: Duration) -> Result<NextSet> {
        let is_timeout = |next: &NextSet| matches!(next, NextSet::Timeout);
        Ok(self.wait_in_pieces(timeout, Live::wait_set, is_timeout)?.unwrap_or(NextSet::End))
    }

    /// Whether the frames must be taken with [`wait_set`](Self::wait_set). A config file can ask for
    /// that.
    pub fn has_sets(&self) -> bool {
        self.live.has_sets()
    }

    /// Tends the run between short waits. Returns `None` if the run may not go on.
    fn wait_in_pieces<T>(
        &mut self,
        timeout: Duration,
        wait: fn(&mut Live, Duration) -> Result<T>,
        is_timeout: fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let timeout_at = time::now() + time::nanos(timeout);
        while self.tend() {
            let left = Duration::from_nanos(timeout_at.saturating_sub(time::now()));
            let next = wait(&mut self.live, left.min(POLL_INTERVAL))?;
            if !is_timeout(&next) || left <= POLL_INTERVAL {
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    /// Feeds systemd's watchdog, and returns whether the run may go on.
    fn tend(&mut self) -> bool {
        if let Some(service) = &mut self.service {
            let progress = self.live.progress();
            // Only a restart brings a failed source back, so the others must not keep a service up.
            if progress.failed_sources > 0 {
                return false;
            }
            service.feed_watchdog(&progress);
        }
        !self.dumps.iter().any(Dump::has_failed)
    }

    /// As [`Live::feeder`].
    pub fn feeder(&self, source: usize) -> Result<Feeder> {
        self.live.feeder(source)
    }

    /// As [`Live::progress`].
    pub fn progress(&self) -> Progress {
        self.live.progress()
    }

    /// As [`Ready::plan`].
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The address on which `--metrics` listens. Use it to learn the port, if that was given as 0.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.reporting.metrics_address
    }

    /// The address of the live page of `--preview`, with its token if it needs one.
    pub fn preview_url(&self) -> Option<&str> {
        self.reporting.preview_url()
    }

    /// Returns the handle through which Python puts boxes on the live page, if there is one.
    #[doc(hidden)]
    pub fn annotator(&self) -> Option<Annotator> {
        self.reporting.preview.as_ref().map(|preview| preview.annotator.clone())
    }

    #[doc(hidden)]
    pub fn health(&self) -> HealthHandle {
        self.health.clone()
    }

    /// As [`Live::stop`], and then writes the report's files.
    ///
    /// # Errors
    /// Also if an output cannot be written, and with
    /// [`ErrorKind::TooManyMisses`](crate::ErrorKind::TooManyMisses) if a limit is exceeded.
    pub fn stop(self) -> Result<Report, Failure> {
        self.stop_with(|| true, |_, _| Ok(()))
    }

    /// Like `stop`, for the command. `print` adds its own output, after the files.
    #[doc(hidden)]
    pub fn stop_with(
        self,
        may_give_up: impl FnMut() -> bool,
        print: impl FnOnce(&Outputs, &Report) -> Result<()>,
    ) -> Result<Report, Failure> {
        let Self { service, live, dumps, mut reporting, .. } = self;
        drop(service);
        let stopped = live.stop();

        // Every output is written even if the run or another output has failed.
        let report = stopped.as_ref().unwrap_or_else(|failure| failure.report());
        let written = reporting.write(report, may_give_up);
        let printed = print(&reporting.files, report);
        let dumped = finish_dumps(dumps, report);

        let report = stopped?;
        match written.and(printed).and(dumped).and_then(|()| reporting.limits.check(&report)) {
            Ok(()) => Ok(report),
            Err(error) => Err(Failure { error, report }),
        }
    }
}

/// Waits for every dump to be written, and returns the first error.
fn finish_dumps(dumps: Vec<Dump>, report: &Report) -> Result<()> {
    let mut result = Ok(());
    for (index, dump) in dumps.into_iter().enumerate() {
        if let Some(source) = report.of_source(index) {
            let finished = dump.finish(source.frames().total);
            result = result.and(finished);
        }
    }
    result
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.progress()).finish()
    }
}

//! The list of checks, and running them under a watchdog.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::check::{Check, Outcome};
use super::{fences, formats, reference, skip_job, timer};
use crate::backend::{Backend, Submit, Wait, open_gpu};
use crate::base::error::{Error, ErrorKind, Result};
use crate::monitor::watchdog::{self, Hang, WatchedThread};
use crate::sys::cuda::{Api, Context};

/// This is generous, since any case may have the driver compile the kernels.
const HANG_LIMIT: Duration = Duration::from_secs(60);

/// The function that makes a check.
enum Body {
    OnCpu(fn() -> Result<Outcome>),
    /// The second argument is the number of frames to put through the fences.
    OnGpu(fn(&Arc<Context>, u64) -> Result<Outcome>),
}

const CHECKS: [(&str, Body); 11] = [
    ("cpu", Body::OnCpu(reference::check_cpu)),
    ("driver", Body::OnGpu(|gpu, _| Ok(Outcome::Passed(gpu.device.to_string())))),
    ("formats", Body::OnGpu(|gpu, _| formats::check_formats(gpu))),
    ("routes", Body::OnGpu(|gpu, _| formats::check_routes(gpu))),
    ("skip", Body::OnGpu(|gpu, _| skip_job::check_skip_job(gpu))),
    ("gate", Body::OnGpu(|gpu, _| skip_job::check_gate(gpu))),
    ("timer", Body::OnGpu(|gpu, _| timer::check(gpu))),
    ("fences-armed", Body::OnGpu(|gpu, frames| fences::check(gpu, Submit::Armed, frames))),
    ("fences-graph", Body::OnGpu(|gpu, frames| fences::check(gpu, Submit::Graph, frames))),
    // Each of these frames ends in a synchronize, which leaves less to go wrong.
    (
        "fences-streams",
        Body::OnGpu(|gpu, frames| fences::check(gpu, Submit::Streams, frames.div_ceil(10))),
    ),
    ("early-signal", Body::OnGpu(fences::check_early_signal)),
];

/// Describes a self-test.
#[derive(Clone, Debug)]
#[must_use]
pub struct SelfTest {
    backend: Backend,
    frames: u64,
    only: Option<Vec<String>>,
}

impl Default for SelfTest {
    fn default() -> Self {
        Self::new()
    }
}

impl SelfTest {
    /// Returns a self-test with all the checks. Without a CUDA driver, those that need one are
    /// skipped.
    pub fn new() -> Self {
        Self { backend: Backend::Auto, frames: 1_000_000, only: None }
    }

    /// Chooses the backend. With [`Backend::Cuda`] a missing driver is an error, and with
    /// [`Backend::Cpu`] the GPU is not used.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Sets how many small frames go through the fences. The default is 1,000,000.
    pub fn frames(self, frames: u64) -> Self {
        Self { frames, ..self }
    }

    /// Runs only the checks with these names.
    pub fn only(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { only: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Runs the checks under a watchdog, and calls `each` with every result as it comes.
    ///
    /// # Errors
    /// If the settings are wrong, the driver cannot be opened, or a call hangs. A check that fails
    /// is not an error.
    pub fn run(self, mut each: impl FnMut(&Check)) -> Result<Vec<Check>> {
        self.check_settings()?;
        let expected_count = self.selected().count();
        let watched = Arc::<WatchedThread>::default();
        let (sender, results) = crossbeam_channel::unbounded();
        let on_hang = {
            let sender = sender.clone();
            move |hang: &Hang| {
                let _ = sender.send(Err(hang.error.clone()));
            }
        };
        let body = {
            let watched = watched.clone();
            move || {
                if let Err(error) = self.run_selected(&watched, &sender) {
                    let _ = sender.send(Err(error));
                }
            }
        };
        watchdog::spawn_watched("selftest", watched, HANG_LIMIT, body, on_hang)?;

        let mut checks = Vec::new();
        for check in &results {
            let check = check?;
            each(&check);
            checks.push(check);
        }
        if checks.len() != expected_count {
            let message = "a check panicked: please report this, with its message";
            return Err(Error::new(ErrorKind::System, message));
        }
        Ok(checks)
    }

    fn check_settings(&self) -> Result<()> {
        let names = CHECKS.map(|(name, _)| name);
        for name in self.only.as_deref().unwrap_or_default() {
            if !names.contains(&name.as_str()) {
                let known = names.join(", ");
                return Err(Error::settings(format!("unknown check {name:?}: use one of {known}")));
            }
        }
        if self.frames == 0 {
            return Err(Error::settings("no frames would prove nothing: raise --frames"));
        }
        Ok(())
    }

    /// Returns the checks that are to run, in order.
    fn selected(&self) -> impl Iterator<Item = (&'static str, Body)> {
        CHECKS.into_iter().filter(|(name, _)| match &self.only {
            Some(only) => only.iter().any(|wanted| wanted == name),
            None => true,
        })
    }

    /// Opens the GPU and sends each check's result. This is the body of the watched thread.
    fn run_selected(&self, watched: &WatchedThread, results: &Sender<Result<Check>>) -> Result<()> {
        let gpu = open_gpu(self.backend, Wait::Hybrid, Api::load)?;
        watched.watch_gpu(gpu.as_ref());
        for (name, body) in self.selected() {
            let outcome = self.run_one(body, gpu.as_ref());
            let _ = results.send(Ok(Check::new(name, outcome)));
        }
        Ok(())
    }

    fn run_one(&self, body: Body, gpu: Option<&Arc<Context>>) -> Result<Outcome> {
        let skipped = |reason: &str| Ok(Outcome::Skipped(reason.into()));
        match (body, gpu) {
            (Body::OnCpu(body), _) => body(),
            (Body::OnGpu(_), Some(gpu)) if gpu.is_abandoned() => skipped("the GPU has faulted"),
            (Body::OnGpu(body), Some(gpu)) => body(gpu, self.frames),
            (Body::OnGpu(_), None) if self.backend == Backend::Cpu => {
                skipped("the GPU is not to be used")
            }
            (Body::OnGpu(_), None) => skipped("no CUDA driver is installed"),
        }
    }
}

//! Proves on this machine what the pipeline relies on: that the kernels compute what the CPU does,
//! and that a result is whole once its done word says so.
//!
//! ```
//! use steadyframe::selftest::{SelfTest, Verdict};
//!
//! let checks = SelfTest::new().only(["cpu"]).run(|check| println!("{check}"))?;
//! assert!(checks.iter().all(|check| check.verdict() != Verdict::Failed));
//! # Ok::<(), steadyframe::Error>(())
//! ```

mod bench;
mod cases;
#[doc(hidden)]
pub mod drills;
pub(crate) mod faulty;
mod fences;
mod formats;
mod reference;
mod timer;

#[cfg(test)]
pub(crate) use bench::totals_of;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::open_gpu;
use crate::backend::{Backend, Submit, Wait};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::named::named_enum;
use crate::monitor::watchdog::{self, Hang, Watched};
use crate::sys::cuda::{Api, Context};

/// Generous, since any case may have the driver compile our kernels.
const HANG_LIMIT: Duration = Duration::from_secs(60);

/// What a check found: what was shown, or else why it could not be. A fault is an error.
enum Shown {
    That(String),
    Nothing(String),
}

enum Body {
    OnCpu(fn() -> Result<Shown>),
    /// It is given the number of frames for the fences.
    OnGpu(fn(&Arc<Context>, u64) -> Result<Shown>),
}

const CHECKS: [(&str, Body); 10] = [
    ("cpu", Body::OnCpu(reference::check_cpu)),
    ("driver", Body::OnGpu(|gpu, _| Ok(Shown::That(gpu.device.to_string())))),
    ("formats", Body::OnGpu(|gpu, _| formats::check_formats(gpu))),
    ("skip", Body::OnGpu(|gpu, _| formats::check_skip_job(gpu))),
    ("gate", Body::OnGpu(|gpu, _| formats::check_gate(gpu))),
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

named_enum! {
    /// How a check ended.
    pub enum Verdict as "verdict" {
        /// It ran, and found nothing wrong.
        Passed = "passed",
        /// It found a fault, or met an error.
        Failed = "failed",
        /// It cannot run here.
        Skipped = "skipped",
    }
}

/// One check's result. It displays as a line for people.
#[derive(Clone, Debug)]
pub struct Check {
    name: &'static str,
    verdict: Verdict,
    detail: String,
}

impl Default for SelfTest {
    fn default() -> Self {
        Self::new()
    }
}

impl SelfTest {
    /// All checks. Without a CUDA driver, those that need one are skipped.
    pub fn new() -> Self {
        Self { backend: Backend::Auto, frames: 1_000_000, only: None }
    }

    /// With [`Backend::Cuda`] a missing driver is an error; with [`Backend::Cpu`] none is used.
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

    /// Runs the checks under a watchdog, and shows `each` every result as it comes.
    ///
    /// # Errors
    /// If the settings are wrong, the driver cannot be opened, or a call hangs. A check that fails
    /// is no error.
    pub fn run(self, mut each: impl FnMut(&Check)) -> Result<Vec<Check>> {
        self.check_settings()?;
        let watched = Arc::<Watched>::default();
        let (sender, results) = crossbeam_channel::unbounded();
        let on_hang = {
            let sender = sender.clone();
            move |hang: &Hang| drop(sender.send(Err(hang.error.clone())))
        };
        let wanted = self.wanted().count();
        let body = {
            let watched = watched.clone();
            move || match open_gpu(self.backend, Wait::Hybrid, Api::load)
                .inspect(|gpu| watched.watch_gpu(gpu.as_ref()))
            {
                Ok(gpu) => self
                    .wanted()
                    .for_each(|check| drop(sender.send(Ok(self.make(check, gpu.as_ref()))))),
                Err(error) => drop(sender.send(Err(error))),
            }
        };
        watchdog::guard("selftest", watched, HANG_LIMIT, body, on_hang)?;
        let checks =
            results.iter().map(|check| check.inspect(&mut each)).collect::<Result<Vec<_>>>()?;
        match checks.len() == wanted {
            true => Ok(checks),
            false => Err(Error::new(
                ErrorKind::System,
                "a check panicked: please report this, with its message",
            )),
        }
    }

    fn check_settings(&self) -> Result<()> {
        let names = CHECKS.map(|(name, _)| name);
        if let Some(unknown) =
            self.only.iter().flatten().find(|name| !names.contains(&name.as_str()))
        {
            return Err(Error::settings(format!(
                "unknown check {unknown:?}: use one of {}",
                names.join(", ")
            )));
        }
        match self.frames {
            0 => Err(Error::settings("no frames would prove nothing: raise --frames")),
            _ => Ok(()),
        }
    }

    fn wanted(&self) -> impl Iterator<Item = (&'static str, Body)> {
        CHECKS.into_iter().filter(|(name, _)| {
            self.only.as_ref().is_none_or(|only| only.iter().any(|n| n == name))
        })
    }

    fn make(&self, (name, body): (&'static str, Body), gpu: Option<&Arc<Context>>) -> Check {
        let shown = match (body, gpu) {
            (Body::OnCpu(body), _) => body(),
            (Body::OnGpu(_), Some(gpu)) if gpu.is_abandoned() => {
                Ok(Shown::Nothing("the GPU has faulted".into()))
            }
            (Body::OnGpu(body), Some(gpu)) => body(gpu, self.frames),
            (Body::OnGpu(_), None) if self.backend == Backend::Cpu => {
                Ok(Shown::Nothing("the GPU is not to be used".into()))
            }
            (Body::OnGpu(_), None) => Ok(Shown::Nothing("no CUDA driver is installed".into())),
        };
        let (verdict, detail) = match shown {
            Ok(Shown::That(detail)) => (Verdict::Passed, detail),
            Ok(Shown::Nothing(reason)) => (Verdict::Skipped, reason),
            Err(error) => (Verdict::Failed, error.to_string()),
        };
        Check { name, verdict, detail }
    }
}

/// A result that is wrong.
fn wrong(message: String) -> Error {
    Error::new(ErrorKind::Cuda, message)
}

impl Check {
    /// The name that [`SelfTest::only`] takes.
    pub fn name(&self) -> &str {
        self.name
    }

    /// How it ended.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// What was shown, what was wrong, or why it was skipped.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<9}{:<16}{}", self.verdict, self.name, self.detail)
    }
}

//! The public [`Options`]: a run as a program describes it in flags.

use std::ffi::OsString;
use std::fmt;

use clap::{ArgAction, Args};

use super::config::{self, ON_OFF_KEYS};
use super::prepared::Prepared;
use super::run_options::RunOptions;
use super::running::{Run, RunOutputs};
use crate::Pipeline;
use crate::base::error::{Error, Result};
use crate::monitor::panic_error;
use crate::options::ConsumerOptions;

#[derive(Args)]
struct ProgramOptions {
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    consumer: ConsumerOptions,
}

/// The options of `steadyframe run`, for a program that takes the results itself. With them it gets
/// the config file, the metrics server, the report's files, the limits on misses and systemd.
///
/// ```
/// use std::time::Duration;
/// use steadyframe::{Next, Options};
///
/// let flags = ["--size=320x240", "--frames=5", "--end-to-end-deadline=60ms", "--metrics=0"];
/// let mut run = Options::from_flags(flags)?.start()?;
/// while let Next::Frame(frame) = run.wait(Duration::MAX)? {
///     frame.time("inference", || { /* your network */ });
/// }
/// println!("{}", run.stop()?);
/// # Ok::<(), steadyframe::Error>(())
/// ```
#[must_use]
pub struct Options {
    run: RunOptions,
    per_source: Vec<Pipeline>,
}

impl Options {
    /// Parses a list of flags, which does not begin with a program's name, and any `--config` file.
    ///
    /// # Errors
    /// For a wrong option, and for `--kernel`, which needs
    /// [`from_flags_with_kernels`](Self::from_flags_with_kernels).
    #[allow(unsafe_code)]
    pub fn from_flags(flags: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        // SAFETY: options that have a kernel are dropped before it could run.
        let options = unsafe { Self::from_flags_with_kernels(flags) }?;
        if options.run.pipeline.has_kernels() {
            return Err(Error::settings(
                "a --kernel can write to any memory: use from_flags_with_kernels to allow it",
            ));
        }
        Ok(options)
    }

    /// Like [`from_flags`](Self::from_flags), but allows `--kernel`.
    ///
    /// # Safety
    /// Each kernel is trusted as in [`Kernel::from_file`](crate::Kernel::from_file).
    #[allow(unsafe_code)]
    pub unsafe fn from_flags_with_kernels(
        flags: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self> {
        let flags = flags.into_iter().map(Into::into).collect();
        let (ProgramOptions { mut run, consumer }, sources) = config::parse_with_config(flags)?;
        if !sources.is_empty() {
            run.pipeline.sources = sources;
        }
        // SAFETY: the caller vouches for the kernels.
        let per_source = unsafe { run.build(Some(&consumer)) };
        Ok(Self { run, per_source })
    }

    /// Replaces each source's pipeline with what `change` makes of its index and itself. Use it for
    /// what no flag can say, such as a [`cuda_branch`](Pipeline::cuda_branch).
    pub fn change_each(&mut self, mut change: impl FnMut(usize, Pipeline) -> Pipeline) {
        let pipelines = self.per_source.drain(..).enumerate();
        self.per_source = pipelines.map(|(source, pipeline)| change(source, pipeline)).collect();
    }

    /// Leaves systemd alone unless `--service` is given.
    #[doc(hidden)]
    pub fn make_service_opt_in(&mut self) {
        self.run.report.service.get_or_insert(false);
    }

    /// Returns the name and the kind of each flag.
    #[doc(hidden)]
    pub fn flags() -> Vec<(String, FlagKind)> {
        flags_of::<ProgramOptions>()
    }

    /// Returns the name and the help of each flag.
    #[doc(hidden)]
    pub fn help() -> Vec<(String, String)> {
        let describe =
            |flag: &clap::Arg| Some((flag.get_long()?.into(), flag.get_help()?.to_string()));
        config::declared::<ProgramOptions>().get_arguments().filter_map(describe).collect()
    }

    /// Opens the outputs, [prepares](Pipeline::prepare) the pipeline, and starts it.
    pub fn start(self) -> Result<Run> {
        self.prepare()?.start()
    }

    /// The first half of [`start`](Self::start).
    #[doc(hidden)]
    pub fn prepare(self) -> Result<Prepared> {
        let outputs = RunOutputs::open(&self.run)?;
        // Only a panic in `change_each` leaves no pipeline.
        let pipeline =
            self.per_source.into_iter().reduce(Pipeline::beside).ok_or_else(panic_error)?;
        Ok(Prepared { ready: pipeline.prepare()?, outputs })
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Options").field(&self.per_source).finish()
    }
}

/// How a flag takes its value, for a front end that turns keywords into flags.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FlagKind {
    /// It takes none.
    Switch,
    /// It takes `on` or `off`, and perhaps other values.
    OnOff,
    /// It is given once for each of its values.
    Repeated,
    Value,
}

/// Hidden flags are left out, so that they become neither keywords in Python nor ROS parameters.
pub(super) fn flags_of<T: Args>() -> Vec<(String, FlagKind)> {
    let mut flags = Vec::new();
    for flag in config::declared::<T>().get_arguments().filter(|flag| !flag.is_hide_set()) {
        let Some(name) = flag.get_long() else { continue };
        let kind = match flag.get_action() {
            ArgAction::SetTrue => FlagKind::Switch,
            ArgAction::Append if flag.get_value_delimiter().is_none() => FlagKind::Repeated,
            _ if ON_OFF_KEYS.contains(&name) => FlagKind::OnOff,
            _ => FlagKind::Value,
        };
        flags.push((name.into(), kind));
    }
    flags
}

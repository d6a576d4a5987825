//! The subcommands, and the parsing of the command line.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};
use steadyframe::options::support::{printable, without_passwords};
use steadyframe::run::{Config, RunOptions};
use steadyframe::selftest::drills;

use crate::{bench, cameras, doctor, exit, report, selftest, watch};

/// A zero-copy camera frame pipeline for NVIDIA Jetson that explains every late frame.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = exit::HELP)]
pub(crate) struct CommandLine {
    #[command(subcommand)]
    subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
pub(crate) enum Subcommand {
    /// Process frames, and report their latency and jitter
    #[command(after_help = exit::HELP)]
    Run(Box<RunOptions>),
    /// List cameras, with their modes and controls
    Cameras(cameras::Options),
    /// Check whether this board is fit to keep deadlines, and change nothing
    Doctor(doctor::Options),
    /// Read a recording, or compare two
    Report(report::Options),
    /// Compare the ways to submit on this GPU, and time each kernel
    Bench(Box<bench::Options>),
    /// Check this GPU's results and fences, or the accuracy of the diagnosis
    Selftest(selftest::Options),
    /// Find the stalls of any CUDA program, unmodified. It exits as the program does
    Watch(watch::Options),
    /// Write the manual pages and completions into a folder such as /usr/share
    #[command(hide = true)]
    WriteManual { share: PathBuf },
    #[command(name = drills::HELPER, hide = true)]
    DrillHelper { arguments: Vec<PathBuf> },
}

/// Parses the process's arguments, together with any config file that they name.
pub(crate) fn parse() -> Result<Subcommand> {
    let mut arguments: Vec<_> = std::env::args_os().collect();

    // The first pass only finds `--config` and the flags that override the file. It ignores errors,
    // because a flag may require another that only the file has.
    let first_pass = CommandLine::command().ignore_errors(true).get_matches_from(&arguments);
    let Some(("run", run_matches)) = first_pass.subcommand() else {
        return Ok(parse_or_exit(arguments));
    };
    let config = Config::load::<RunOptions>(run_matches)?;

    // The file's flags go right after `steadyframe run`, before those of the command line.
    arguments.splice(2..2, config.flags);
    let mut subcommand = parse_or_exit(arguments);
    if let Subcommand::Run(options) = &mut subcommand
        && !config.sources.is_empty()
    {
        options.pipeline.sources = config.sources;
    }
    Ok(subcommand)
}

/// Returns the subcommand, or else prints the help or the usage error and exits.
fn parse_or_exit(arguments: Vec<OsString>) -> Subcommand {
    let mut error = match CommandLine::try_parse_from(arguments) {
        Ok(command_line) => return command_line.subcommand,
        Err(error) => error,
    };
    // The error quotes what the user typed, which may have control characters or a password.
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand]
    {
        if let Some(ContextValue::String(quoted)) = error.get(kind) {
            error.insert(kind, ContextValue::String(printable(without_passwords(quoted))));
        }
    }
    error.exit()
}

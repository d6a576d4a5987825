//! The `steadyframe` command: a thin client of the library.

mod bench;
mod cameras;
mod doctor;
mod dump;
mod heap;
mod manual;
mod output;
mod report;
mod run;
mod selftest;
mod signals;
mod spool;
mod terminal;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use steadyframe::ErrorKind;
use steadyframe::Pipeline;
use steadyframe::flags::printable;
use steadyframe::flags::work::Work;
use steadyframe::selftest::drills;

/// A zero-copy camera frame pipeline for NVIDIA Jetson that explains every late frame.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXIT_STATUS)]
struct Command {
    #[command(subcommand)]
    subcommand: Subcommands,
}

const EXIT_STATUS: &str = "Exit status: 0 done; 1 failed, or no frame was processed; 2 wrong usage; \
                           3 too many frames were not on time, or a regression.";

const NO_THREAD: &str =
    "cannot start a thread, which a higher `ulimit -u` or `ulimit -v` may allow";

#[derive(Subcommand)]
enum Subcommands {
    /// Process frames, and report their latency and jitter
    #[command(after_help = EXIT_STATUS)]
    Run(Box<run::Options>),
    /// List cameras, with their modes and controls
    Cameras(cameras::Options),
    /// Check whether this board is fit to keep deadlines, and change nothing
    Doctor(doctor::Options),
    /// Read a recording, or compare two
    Report(report::Options),
    /// Compare the ways to submit on this GPU, and time each kernel
    Bench(Box<bench::Options>),
    /// Prove this GPU's results and fences, or the diagnosis
    Selftest(selftest::Options),
    /// Find the stalls of any CUDA program, unmodified. It exits as the program does
    Watch(watch::Options),
    /// Write the manual pages and completions into a folder such as /usr/share
    #[command(hide = true)]
    WriteManual { share: std::path::PathBuf },
    #[command(name = drills::HELPER, hide = true)]
    DrillHelper { arguments: Vec<std::path::PathBuf> },
}

/// An error that has an exit status of its own.
#[derive(Debug, thiserror::Error)]
enum Exit {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Missed(String),
    #[error("{0}")]
    NotStarted(String),
}

#[allow(unsafe_code)]
fn with_work(pipeline: Pipeline, work: &Work) -> Pipeline {
    // SAFETY: whoever names a kernel to the command vouches for it, as for any program that they run.
    unsafe { work.apply(pipeline) }
}

fn main() -> ExitCode {
    heap::share_one_arena_if_limited();
    let subcommand = match parse_with_config() {
        Ok(subcommand) => subcommand,
        Err(error) => return complain(&error).into(),
    };
    // A watched program keeps its environment.
    if !matches!(subcommand, Subcommands::Watch(_)) {
        ask_for_hardware_queues();
    }
    // A benchmark counts its late frames, and provokes many.
    terminal::start_logging(if matches!(subcommand, Subcommands::Bench(_)) {
        "error"
    } else {
        "warn"
    });
    let result = match subcommand {
        Subcommands::Run(options) => run::run(&options),
        Subcommands::Cameras(options) => cameras::run(&options),
        Subcommands::Doctor(options) => doctor::run(&options),
        Subcommands::WriteManual { share } => manual::write(Command::command(), &share),
        Subcommands::Watch(options) => watch::run(options),
        Subcommands::Report(options) => report::run(&options),
        Subcommands::Bench(options) => bench::run(&options),
        Subcommands::Selftest(options) => selftest::run(&options),
        // A drill may have left a thread inside the driver.
        Subcommands::DrillHelper { arguments } => {
            drills::helper(&arguments).map(|()| signal_hook::low_level::exit(0)).map_err(Into::into)
        }
    };
    let status = result.map_or_else(|error| complain(&error), |()| 0);
    terminal::flush();
    // After a hang a thread is still inside the driver, whose exit handlers may wait for it.
    if status == 1 {
        signal_hook::low_level::exit(1);
    }
    ExitCode::from(status)
}

/// The first reading only finds `--config` and the flags that overrule it: it may lack what the file adds.
fn parse_with_config() -> anyhow::Result<Subcommands> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let given = Command::command().ignore_errors(true).get_matches_from(&arguments);
    let Some(("run", given)) = given.subcommand() else { return Ok(parse(arguments)) };
    let mut config = run::config::Config::named_in(given)?;
    arguments.splice(2..2, config.flags.drain(..));
    let mut subcommand = parse(arguments);
    if let Subcommands::Run(options) = &mut subcommand {
        config.complete(options);
    }
    Ok(subcommand)
}

/// Exits after the help, or after a complaint, which may quote a path.
fn parse(arguments: Vec<OsString>) -> Subcommands {
    let mut error = match Command::try_parse_from(arguments) {
        Ok(command) => return command.subcommand,
        Err(error) => error,
    };
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand]
    {
        if let Some(ContextValue::String(quoted)) = error.get(kind) {
            error.insert(kind, ContextValue::String(printable(quoted)));
        }
    }
    error.exit()
}

fn complain(error: &anyhow::Error) -> u8 {
    terminal::say(&format!("error: {error:#}\n"));
    match (error.downcast_ref(), error.downcast_ref().map(steadyframe::Error::kind)) {
        (Some(Exit::Usage(_)), _) | (_, Some(ErrorKind::Settings)) => 2,
        (Some(Exit::Missed(_)), _) => 3,
        (Some(Exit::NotStarted(_)), _) => 127,
        _ => 1,
    }
}

/// Streams that share a hardware queue take turns, and a Jetson is said to have too few by default.
#[allow(unsafe_code)]
fn ask_for_hardware_queues() {
    const VARIABLE: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    if std::env::var_os(VARIABLE).is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(VARIABLE, "8") };
    }
}

//! The `steadyframe` command: a thin client of the library, with one module for each subcommand.

mod arguments;
mod bench;
mod cameras;
mod doctor;
mod exit;
mod heap;
mod manual;
mod report;
mod run;
mod selftest;
mod signals;
mod terminal;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use steadyframe::selftest::drills;

use crate::arguments::{CommandLine, Subcommand};

fn main() -> ExitCode {
    heap::share_one_arena_if_limited();
    let subcommand = match arguments::parse() {
        Ok(subcommand) => subcommand,
        Err(error) => {
            terminal::print_error(&error);
            return exit::status_of(&error).into();
        }
    };
    // A watched program inherits the environment, which must stay as the user set it.
    if !matches!(subcommand, Subcommand::Watch(_)) {
        request_hardware_queues();
    }
    // A benchmark provokes many late frames and counts them itself, so it logs no warnings.
    let log_level = if matches!(subcommand, Subcommand::Bench(_)) { "error" } else { "warn" };
    terminal::start_logging(log_level);

    let status = match dispatch(subcommand) {
        Ok(()) => exit::SUCCESS,
        Err(error) => {
            terminal::print_error(&error);
            exit::status_of(&error)
        }
    };
    terminal::flush();
    // After a hang a thread is still inside the driver, whose exit handlers may wait for it.
    if status == exit::FAILURE {
        exit::without_handlers(status.into());
    }
    status.into()
}

fn dispatch(subcommand: Subcommand) -> Result<()> {
    match subcommand {
        Subcommand::Run(options) => run::run(&options),
        Subcommand::Cameras(options) => cameras::run(&options),
        Subcommand::Doctor(options) => doctor::run(&options),
        Subcommand::Report(options) => report::run(&options),
        Subcommand::Bench(options) => bench::run(&options),
        Subcommand::Selftest(options) => selftest::run(&options),
        Subcommand::Watch(options) => watch::run(options),
        Subcommand::WriteManual { share } => manual::write(CommandLine::command(), &share),
        Subcommand::DrillHelper { arguments } => {
            drills::helper(&arguments)?;
            // A drill may have left a thread inside the driver.
            exit::without_handlers(exit::SUCCESS.into())
        }
    }
}

/// Asks CUDA for more hardware queues, unless the user has chosen a number. Streams that share a
/// queue take turns, and a Jetson is said to have too few queues by default.
#[allow(unsafe_code)]
fn request_hardware_queues() {
    const VARIABLE: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    if std::env::var_os(VARIABLE).is_none() {
        // SAFETY: there is no other thread yet that could read the environment.
        unsafe { std::env::set_var(VARIABLE, "8") };
    }
}

//! `steadyframe watch`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithRawSiginfo};
use steadyframe::ErrorKind;
use steadyframe::flags::parse;
use steadyframe::watch::{FrameMark, Outcome, Signal, Watch};

use crate::output::Outputs;
use crate::{Exit, signals, terminal};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("mark").requires("deadline"))]
pub(crate) struct Options {
    /// A frame ends with each return of this driver call, or each launch of this kernel
    #[arg(long, value_name = "NAME", group = "mark")]
    frame_call: Option<String>,
    /// Each NVTX range of this name is a frame
    #[arg(long, value_name = "NAME", group = "mark")]
    frame_range: Option<String>,
    /// The longest that a frame may take
    #[arg(long, value_name = "TIME", value_parser = parse::duration, requires = "mark")]
    deadline: Option<Duration>,
    /// Only processes with one of these names, or that run a script of one
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// A call is a hang after so long. The program is left to run
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "1s")]
    hang_limit: Duration,
    /// The libcupti.so to use [default: the program's own, or the driver's]
    #[arg(long, value_name = "FILE")]
    cupti: Option<PathBuf>,
    /// Write the reports as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Record stalls and frames, for `steadyframe report`; each process gets a file of its own
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep each recording within this size
    #[arg(long, value_name = "SIZE", value_parser = parse::bytes, requires = "record")]
    record_limit: Option<u64>,
    /// Let --record replace an earlier recording
    #[arg(long)]
    overwrite: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// It ends as the program did.
pub(crate) fn run(options: Options) -> Result<()> {
    let Options {
        frame_call,
        frame_range,
        deadline,
        only,
        hang_limit,
        cupti,
        json,
        record,
        record_limit,
        overwrite,
        command,
    } = options;
    let mut output = Outputs::open(&[("json", &json)], &[])?;
    record.iter().try_for_each(|path| output.check_apart("record", path))?;
    terminal::stop_blocking()?;
    let frames =
        frame_call.map(FrameMark::Call).or(frame_range.map(FrameMark::Range)).zip(deadline);
    // One that is ignored, as under nohup, stays so for the program.
    let wanted = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
        .into_iter()
        .filter(|&signal| !signals::is_ignored(signal));
    let mut caught = SignalsInfo::<WithRawSiginfo>::new(wanted)?;
    let watching = Watch {
        command,
        frames,
        only,
        hang_limit,
        cupti,
        record,
        record_limit,
        overwrite,
        ignored: signals::inherited_as_ignored(),
    }
    .start();
    let watching = watching.map_err(|error| match error.kind() {
        ErrorKind::Input => Exit::NotStarted(error.to_string()).into(),
        _ => anyhow::Error::from(error),
    })?;
    let Outcome { status, reports, warnings } = watching.follow(|| {
        caught
            .pending()
            .next()
            .map(|signal| Signal { number: signal.si_signo, is_from_terminal: signal.si_code > 0 })
    });

    reports.iter().for_each(|report| terminal::say(&format!("\n{report}")));
    let processes = reports
        .iter()
        .map(|report| serde_json::from_str(&report.to_json()))
        .collect::<Result<Vec<Value>, _>>()?;
    let json = json!({ "schema": 1, "exit_status": status.code(), "signal": status.signal(), "warnings": warnings, "processes": processes });
    let written = output.json_unless_blocked(&format!("{json:#}"), || {
        status.signal().is_some() || caught.pending().next().is_some()
    });
    written.unwrap_or_else(|error| _ = crate::complain(&error));
    terminal::flush();
    status.signal().inspect(|&signal| signals::die_of(signal));
    signal_hook::low_level::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

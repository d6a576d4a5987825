//! The checks that decide the exit status of a run that ended without an error.

use anyhow::{Result, bail};
use steadyframe::Report;
use steadyframe::options::parse::{self, Allowance};
use steadyframe::options::support::{count_of, was_or_were};

use crate::exit::ExitError;

#[derive(clap::Args)]
pub(super) struct MissLimits {
    /// Exit with 3 if more frames than this were not on time, as in 3 or 0.1%
    #[arg(long, value_name = "N", value_parser = parse::allowance)]
    max_missed: Option<Allowance>,
    /// Exit with 3 if more frames in a row than this were not on time
    #[arg(long, value_name = "N")]
    max_consecutive_missed: Option<u64>,
}

impl MissLimits {
    /// Fails if the run missed more frames than a limit allows.
    pub(super) fn check(&self, report: &Report) -> Result<()> {
        if let Some(allowance) = self.max_missed {
            let total = report.frames().total;
            let missed = report.frames().missed();
            let allowed = allowance.frames_of(total);
            if missed > allowed {
                bail!(ExitError::LimitExceeded(format!(
                    "{missed} of {} {} not on time, and --max-missed allows {allowed}",
                    count_of(total, "frame"),
                    was_or_were(missed)
                )));
            }
        }
        if let Some(allowed) = self.max_consecutive_missed {
            let in_a_row = report.longest_miss_run();
            if in_a_row > allowed {
                bail!(ExitError::LimitExceeded(format!(
                    "{} in a row {} not on time, and --max-consecutive-missed allows {allowed}",
                    count_of(in_a_row, "frame"),
                    was_or_were(in_a_row)
                )));
            }
        }
        Ok(())
    }
}

/// Fails if no frame of some source was processed.
pub(super) fn check_every_source_had_frames(report: &Report) -> Result<()> {
    let sources: Vec<_> = (0..).map_while(|index| report.of_source(index)).collect();
    let Some(index) = sources.iter().position(|source| source.frames().processed() == 0) else {
        return Ok(());
    };
    let source = match sources.len() {
        1 => "the source".into(),
        _ => format!("source {index}, counted from 0,"),
    };
    bail!("no frame was processed: {source} ended or was stopped before its first whole one")
}

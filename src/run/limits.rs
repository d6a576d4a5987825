//! The limits on misses, which can fail a run that ended without an error.

use crate::Report;
use crate::base::error::{Error, ErrorKind, Result};
use crate::options::parse::{self, Allowance};
use crate::options::support::{count_of, was_or_were};

#[derive(Clone, Copy, clap::Args)]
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
        let has_limit = self.max_missed.is_some() || self.max_consecutive_missed.is_some();
        if has_limit && report.frames().total == 0 {
            let message = "no frame came, so the limit on misses cannot have been kept: check the \
                           camera, and that the loop runs";
            return Err(Error::new(ErrorKind::TooManyMisses, message));
        }
        let or_unmatched =
            if report.longest_unmatched_run() > 0 { " or had no partner" } else { "" };
        if let Some(allowance) = self.max_missed {
            let total = report.frames().total;
            let missed = report.missed();
            let allowed = allowance.frames_of(total);
            if missed > allowed {
                return Err(Error::new(
                    ErrorKind::TooManyMisses,
                    format!(
                        "{missed} of {} {} not on time{or_unmatched}, and --max-missed allows {allowed}",
                        count_of(total, "frame"),
                        was_or_were(missed)
                    ),
                ));
            }
        }
        if let Some(allowed) = self.max_consecutive_missed {
            let in_a_row = report
                .longest_miss_run()
                .max(report.longest_miss_run_end_to_end())
                .max(report.longest_unmatched_run());
            if in_a_row > allowed {
                return Err(Error::new(
                    ErrorKind::TooManyMisses,
                    format!(
                        "{} in a row {} not on time{or_unmatched}, and --max-consecutive-missed \
                         allows {allowed}",
                        count_of(in_a_row, "frame"),
                        was_or_were(in_a_row)
                    ),
                ));
            }
        }
        Ok(())
    }
}

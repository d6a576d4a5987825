//! The report's lines on frame sets, and the log's message for a frame without a partner.

use std::fmt::{self, Display, Formatter};

use super::layout::{format_time, write_line};
use crate::base::plural::count_of;
use crate::base::time::Micros;
use crate::report::model::{SetSummary, UnmatchedSummary};
use crate::timing::{Mismatch, RunInfo};

const REASONS_SHOWN: usize = 12;

pub(crate) struct SetLines<'a>(pub(crate) &'a SetSummary);

impl Display for SetLines<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(sets) = self;
        let text = format!(
            "{} complete within {}; their skew is p50 {}, p99 {}, max {}",
            sets.complete,
            Micros(sets.tolerance_us),
            format_time(sets.skew_us.p50),
            format_time(sets.skew_us.p99),
            format_time(sets.skew_us.max)
        );
        write_line(f, "sets", text)?;
        for row in sets.reasons.iter().take(REASONS_SHOWN) {
            let UnmatchedSummary { source, first_frame, .. } = row;
            let frames = count_of(row.frames, "frame");
            let text =
                format!("{frames} of {source}, from frame {first_frame}: {}", row.describe());
            write_line(f, "unmatched", text)?;
        }
        if sets.reasons.len() > REASONS_SHOWN {
            write_line(f, "unmatched", format!("{} in all: see the JSON report", sets.unmatched))?;
        }
        Ok(())
    }
}

pub(crate) fn unmatched_message(info: &RunInfo, frame: u64, mismatch: Mismatch) -> String {
    let why = UnmatchedSummary::new(info, mismatch, frame).map(|it| it.describe());
    format!("frame {frame} has no partner\nreason: {}", why.unwrap_or_default())
}

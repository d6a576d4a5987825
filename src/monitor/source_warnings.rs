//! Warnings about a source's own behaviour: its stamps, its rate, its gaps and its raw levels.
//! Each kind is logged once while the run goes on, and appears in the report at the end.

use super::monitored_source::MonitoredSource;
use crate::base::time::{self, Micros, Nanos, SECOND};
use crate::timing::{Assumption, Fates, Observed, RunInfo, Timestamp, Warning};

/// The time between checks. The first check waits as long, because what looks wrong in a source's
/// first frames often passes.
const CHECK_INTERVAL: Nanos = SECOND;

/// Remembers which warnings have been logged.
#[derive(Default)]
pub(super) struct SourceWarnings {
    logged_kinds: Vec<&'static str>,
    /// The start of the last gap that was logged.
    logged_gap: Option<Nanos>,
    next_check_at: Option<Nanos>,
}

impl SourceWarnings {
    /// Checks the source if that is due, and returns the warnings that have not been logged yet.
    pub(super) fn poll(&mut self, source: &mut dyn MonitoredSource, info: &RunInfo) -> Vec<String> {
        let now = time::now();
        let check_at = *self.next_check_at.get_or_insert(now + CHECK_INTERVAL);
        if now < check_at {
            return Vec::new();
        }
        self.next_check_at = Some(now + CHECK_INTERVAL);

        let (observed, mut warnings) = observe(source, info);
        if let Some(slow_rate) = &observed.slow_rate {
            warnings.push(("rate", slow_rate.sentence(&info.source)));
        }
        warnings.retain(|(kind, _)| !self.logged_kinds.contains(kind));
        let mut messages = Vec::new();
        for (kind, message) in warnings {
            self.logged_kinds.push(kind);
            messages.push(message);
        }

        // A shorter gap needs no warning of its own: it is logged with the frame that ends it.
        if let Some(gap) = observed.gap
            && gap.length() >= CHECK_INTERVAL
            && self.logged_gap != Some(gap.start)
        {
            self.logged_gap = Some(gap.start);
            let name = &info.source.name;
            let length = Micros::of(gap.length());
            messages.push(format!("no frame has come from {name} for {length}"));
        }
        messages
    }
}

/// Returns what has been measured of the source, and the warnings that belong in the report.
///
/// A slow rate is not among those warnings, because the report's verdict states it.
pub(super) fn observe(
    source: &mut dyn MonitoredSource,
    info: &RunInfo,
) -> (Observed, Vec<Warning>) {
    let (observed, mut warnings) = source.observe();
    if observed.rejected_stamps > 0 {
        let warning = format!(
            "{} of the stamps of {} cannot be true, as they repeat, go backwards, lie in the \
             future or are too old. Times are estimated from when the frames arrived, which \
             leaves out any delay in the driver",
            observed.rejected_stamps, info.source.name
        );
        warnings.push(("stamps", warning));
    }
    (observed, warnings)
}

/// Returns a warning if a pipe's writer was much faster or slower than the nominal rate.
///
/// A pipe has no schedule, so a writer that is too fast shows only in the run's mean rate. The same
/// goes for a slow writer if nobody stated a rate, because its pauses then do not count as gaps.
pub(super) fn pipe_rate_warning(info: &RunInfo, frames: Fates, run_time: Nanos) -> Option<String> {
    let source = &info.source;
    if source.timestamp.point != Timestamp::LAST_BYTE {
        return None;
    }
    let nominal = source.fps;
    let fps = frames.total as f64 * 1e9 / run_time as f64;
    let missing_frames = nominal * run_time as f64 / 1e9 - frames.total as f64;
    let is_rate_assumed = source.is_assumed(Assumption::Fps) == Some(true) && !source.triggered;
    let remedy = if frames.skipped > 0 && fps > 1.5 * nominal {
        "pace the writer (ffmpeg -re), or process every frame with --unpaced"
    } else if is_rate_assumed && fps < 0.9 * nominal && missing_frames > nominal {
        "give the rate that the writer is to keep as --fps"
    } else {
        return None;
    };
    Some(format!("frames came at {fps:.1} fps rather than {nominal:.1}: {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_that_is_too_fast_or_slower_than_assumed_gets_a_warning() {
        let mut info = RunInfo::default();
        info.source.fps = 20.0;
        info.source.timestamp.point = Timestamp::LAST_BYTE.into();
        info.source.assumed = Some(vec![Assumption::Fps]);
        let warning_after_5_s = |total, skipped| {
            pipe_rate_warning(&info, Fates { total, skipped, ..Fates::default() }, 5 * SECOND)
        };
        assert_eq!(warning_after_5_s(97, 1), None);
        assert_eq!(warning_after_5_s(900, 0), None);
        assert!(warning_after_5_s(900, 1).unwrap().contains("ffmpeg -re"));
        assert!(warning_after_5_s(20, 0).unwrap().contains("as --fps"));
    }
}

//! Says in a sentence whether a source's frames are coming.

use crate::base::span::CallInProgress;
use crate::base::time::{Elapsed, Nanos, micros};
use crate::report::live::{SourceStatus, StatusKind};
use crate::timing::{Mismatch, MismatchReason, RunInfo, SetRecord};

/// A source counts as live until it has had no frame for this many periods, at the least.
const PERIODS_MISSED: u64 = 2;

/// What is known of a source that has not ended.
pub(super) struct Signs {
    /// The time since the last frame was done, or since the start.
    pub(super) silence: Nanos,
    /// The time since the last frame that has results was done, or since the start.
    pub(super) without_results: Nanos,
    /// For how long the consumer has had results and ended no loan, if every loan is measured.
    pub(super) untaken_for: Option<Nanos>,
    /// Why, and for how long, the frames have had no partners, if the latest had none.
    pub(super) unmatched: Option<(Mismatch, Nanos)>,
    /// Whether the source itself says that its frames are overdue.
    pub(super) is_in_gap: bool,
    /// The call that the frame thread is in, and for how long it has been.
    pub(super) call: Option<(CallInProgress, Nanos)>,
}

/// What has lately become of a source's frames in the frame sets.
#[derive(Default)]
pub(super) struct SetSigns {
    /// The latest fault since the last complete set, and the time of the first.
    fault: Option<(Mismatch, Nanos)>,
    is_repeated: bool,
    /// The last frame that a fault left without a partner.
    pub(super) last_fault: Option<(u64, Mismatch)>,
}

impl SetSigns {
    pub(super) fn add(&mut self, record: &SetRecord, now: Nanos) {
        if let Some(mismatch) = record.fault() {
            self.last_fault = Some((record.number, mismatch));
            self.is_repeated = self.fault.is_some_and(|(last, _)| last == mismatch);
            self.fault = Some((mismatch, self.fault.map_or(now, |(_, since)| since)));
        } else if record.is_offered() {
            self.fault = None;
        }
    }

    /// Returns whether the last two frames both lacked their partner because its source is silent.
    pub(super) fn is_repeated_silence(&self) -> bool {
        self.is_repeated
            && self.fault.is_some_and(|(it, _)| it.reason == MismatchReason::SourceSilent)
    }

    pub(super) fn unmatched(&self, now: Nanos) -> Option<(Mismatch, Nanos)> {
        self.fault.map(|(mismatch, since)| (mismatch, now.saturating_sub(since)))
    }
}

pub(super) fn of_ended(error: Option<&str>) -> SourceStatus {
    match error {
        Some(error) => SourceStatus { kind: StatusKind::Trouble, text: format!("Failed: {error}") },
        None => SourceStatus { kind: StatusKind::Quiet, text: "The source has ended.".into() },
    }
}

pub(super) fn of_running(info: &RunInfo, signs: &Signs, patience: Nanos) -> SourceStatus {
    let period = info.period().unwrap_or(0);
    let limit = patience.max(period.saturating_mul(PERIODS_MISSED));
    if signs.silence < limit {
        return while_frames_come(info, signs, limit);
    }
    let silence = Elapsed(micros(signs.silence));
    let (kind, text) = match signs.call {
        Some((call, lasted)) if lasted > signs.silence / 2 => {
            let name = info.span_name(call.key);
            (
                StatusKind::Trouble,
                format!("A frame has been in {name} for {}.", Elapsed(micros(lasted))),
            )
        }
        _ if info.source.triggered => {
            (StatusKind::Quiet, format!("Waiting for a trigger: no frame for {silence}."))
        }
        _ if signs.is_in_gap && !info.is_own_loop() => {
            let subject = if info.source.is_from_camera() { "camera" } else { "source" };
            (StatusKind::Trouble, format!("The {subject} is out: no frame has come for {silence}."))
        }
        // Without a rate, no frame is ever due.
        _ if period == 0 => (StatusKind::Quiet, format!("There has been no frame for {silence}.")),
        _ => (StatusKind::Trouble, format!("There has been no frame for {silence}.")),
    };
    SourceStatus { kind, text }
}

fn while_frames_come(info: &RunInfo, signs: &Signs, limit: Nanos) -> SourceStatus {
    let (kind, text) = if signs.without_results >= limit {
        let time = Elapsed(micros(signs.without_results));
        (StatusKind::Trouble, format!("Frames are coming, but none has been processed for {time}."))
    } else if let Some(untaken_for) =
        signs.untaken_for.filter(|&time| time >= limit.max(info.loan_deadline()))
    {
        let time = Elapsed(micros(untaken_for));
        (StatusKind::Untaken, format!("The program has not finished with a frame for {time}."))
    } else if let Some((mismatch, time)) = signs.unmatched.filter(|&(_, time)| time >= limit) {
        let time = Elapsed(micros(time));
        let reason = mismatch.reason;
        (
            StatusKind::Unmatched,
            format!("Frames are coming, but none has had a partner for {time} ({reason})."),
        )
    } else {
        (StatusKind::Live, "Frames are coming.".into())
    };
    SourceStatus { kind, text }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::span::Activity;
    use crate::base::time::SECOND;
    use crate::testing::invented;
    use crate::timing::SourceKind;

    #[test]
    fn only_a_source_that_is_overdue_by_its_own_account_is_called_out() {
        let mut info = invented::info();
        info.source.kind = Some(SourceKind::Camera);
        let out = Signs {
            silence: 3 * SECOND,
            without_results: 0,
            untaken_for: None,
            unmatched: None,
            is_in_gap: true,
            call: None,
        };
        let text = |info: &RunInfo, signs| of_running(info, &signs, SECOND).text;
        assert_eq!(
            text(&info, Signs { ..out }),
            "The camera is out: no frame has come for 3.00 s."
        );
        assert_eq!(text(&info, Signs { silence: SECOND / 2, ..out }), "Frames are coming.");
        assert_eq!(
            text(&info, Signs { is_in_gap: false, ..out }),
            "There has been no frame for 3.00 s."
        );

        let coming = Signs { silence: 0, is_in_gap: false, ..out };
        let unprocessed = Signs { without_results: 2 * SECOND, ..coming };
        assert_eq!(
            text(&info, unprocessed),
            "Frames are coming, but none has been processed for 2.00 s."
        );
        let untaken = Signs { untaken_for: Some(2 * SECOND), ..coming };
        assert_eq!(of_running(&info, &untaken, SECOND).kind, StatusKind::Untaken);

        let call = CallInProgress { key: Activity::WAITING.into(), since: 0 };
        let stuck = Signs { call: Some((call, 3 * SECOND)), ..out };
        assert_eq!(text(&info, stuck), "A frame has been in waiting for results for 3.00 s.");
        info.source.triggered = true;
        assert_eq!(of_running(&info, &out, SECOND).kind, StatusKind::Quiet);
    }
}

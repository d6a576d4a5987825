//! The report's part on frame sets.

use std::cmp::Reverse;

use serde::Serialize;

use crate::base::plural::count_of;
use crate::base::time::{Micros, micros};
use crate::diagnose::Sets;
use crate::timing::{Distribution, Figures, Mismatch, MismatchReason, RunInfo, SetInfo};

/// Over many recordings, the frames of further rows are only in the totals.
const MOST_ROWS: usize = 256;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct SetSummary {
    pub(crate) tolerance_us: f64,
    timeout_us: f64,
    depth: usize,
    pub(crate) complete: u64,
    pub(crate) skew_us: Figures,
    /// The frames that are in no complete set.
    pub(crate) unmatched: u64,
    /// Those of them that a fault kept from the consumer.
    pub(crate) missed: u64,
    /// The most frames come first.
    pub(crate) reasons: Vec<UnmatchedSummary>,
    /// The misses whose results kept their own deadline.
    #[serde(skip)]
    pub(crate) further_misses: u64,
    #[serde(skip)]
    pub(crate) longest_miss_run: u64,
    #[serde(skip)]
    skew: Distribution,
}

/// The frames of one source that had no partner for one reason.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct UnmatchedSummary {
    pub(crate) source: String,
    pub(crate) reason: MismatchReason,
    because_of: String,
    pub(crate) frames: u64,
    pub(crate) first_frame: u64,
    pub(crate) explanation: String,
    /// `None` for a reason that is no fault.
    pub(crate) remedy: Option<&'static str>,
}

impl SetSummary {
    /// Returns `None` if the run has no frame sets.
    pub(super) fn new(info: &RunInfo, sets: &Sets) -> Option<Self> {
        let settings = info.sets.as_ref()?;
        let mut reasons = Vec::new();
        for unmatched in &sets.unmatched {
            let first = UnmatchedSummary::new(info, unmatched.mismatch, unmatched.first_frame)?;
            reasons.push(UnmatchedSummary { frames: unmatched.frames, ..first });
        }
        reasons.sort_by_key(|row| Reverse(row.frames));
        Some(Self {
            tolerance_us: micros(settings.tolerance),
            timeout_us: micros(settings.timeout),
            depth: settings.depth,
            complete: sets.skew.count(),
            skew_us: sets.skew.figures(),
            unmatched: reasons.iter().map(|row| row.frames).fold(0, u64::saturating_add),
            missed: sets.missed,
            reasons,
            further_misses: sets.further_misses,
            longest_miss_run: sets.longest_miss_run,
            skew: sets.skew.clone(),
        })
    }

    /// Adds the unmatched frames of another source, whose complete sets are the same ones.
    pub(super) fn merge(mut self, other: Self) -> Self {
        self.unmatched = self.unmatched.saturating_add(other.unmatched);
        self.missed = self.missed.saturating_add(other.missed);
        self.further_misses = self.further_misses.saturating_add(other.further_misses);
        self.longest_miss_run = self.longest_miss_run.max(other.longest_miss_run);
        for row in other.reasons {
            let is_same = |known: &&mut UnmatchedSummary| {
                known.source == row.source && known.explanation == row.explanation
            };
            match self.reasons.iter_mut().find(is_same) {
                Some(known) => known.frames = known.frames.saturating_add(row.frames),
                None => self.reasons.push(row),
            }
        }
        self.reasons.sort_by_key(|row| Reverse(row.frames));
        self.reasons.truncate(MOST_ROWS);
        self
    }

    /// Adds the sets of a later recording. The settings remain those of `self`.
    pub(super) fn followed_by(mut self, later: Self) -> Self {
        self.skew.join(&later.skew);
        self.complete = self.skew.count();
        self.skew_us = self.skew.figures();
        self.merge(later)
    }

    /// Returns whether a fault left any frame without a partner.
    pub(crate) fn has_fault(&self) -> bool {
        self.faults().next().is_some()
    }

    fn faults(&self) -> impl Iterator<Item = &UnmatchedSummary> {
        self.reasons.iter().filter(|row| row.reason.is_fault())
    }

    /// Returns the verdict's sentence on the sets.
    pub(super) fn sentence(&self) -> String {
        let complete = match self.complete {
            0 => "No frame set was complete".into(),
            1 => "1 frame set was complete".into(),
            sets => format!("{sets} frame sets were complete"),
        };
        let frames_of = |reason| {
            let rows = self.faults().filter(|row| row.reason == reason);
            rows.map(|row| row.frames).fold(0, u64::saturating_add)
        };
        let by_reason = MismatchReason::ALL.map(|reason| (frames_of(reason), reason));
        let total = by_reason.iter().map(|&(frames, _)| frames).fold(0, u64::saturating_add);
        let main = by_reason.into_iter().max_by_key(|&(frames, _)| frames);
        let Some((of_main, main)) = main.filter(|_| total > 0) else { return complete + "." };
        let share = if of_main < total { "mainly " } else { "" };
        format!("{complete}, and {} had no partner ({share}{main}).", count_of(total, "frame"))
    }
}

impl UnmatchedSummary {
    /// Describes one frame. Returns `None` if the run has no frame sets.
    pub(crate) fn new(info: &RunInfo, mismatch: Mismatch, frame: u64) -> Option<Self> {
        let sets = info.sets.as_ref()?;
        Some(Self {
            source: info.source.name.clone(),
            reason: mismatch.reason,
            because_of: sets.name_of(mismatch.because_of).into(),
            frames: 1,
            first_frame: frame,
            explanation: explanation(mismatch, sets),
            remedy: remedy(mismatch.reason),
        })
    }

    /// Returns the reason, its explanation and any remedy.
    pub(crate) fn describe(&self) -> String {
        let Self { reason, explanation, remedy, .. } = self;
        let remedy = remedy.map_or(String::new(), |remedy| format!(". {remedy}"));
        format!("{reason}, {explanation}{remedy}")
    }
}

fn explanation(mismatch: Mismatch, sets: &SetInfo) -> String {
    let other = sets.name_of(mismatch.because_of);
    match mismatch.reason {
        MismatchReason::OutOfTolerance => {
            format!("no frame of {other} was within {}", Micros::of(sets.tolerance))
        }
        MismatchReason::PartnerMissed => {
            format!("{other}'s frame of that moment was lost, skipped or corrupt")
        }
        MismatchReason::TooLate => format!(
            "{other}'s frame came more than {} frames or {} after its partner",
            sets.depth,
            Micros::of(sets.timeout)
        ),
        MismatchReason::SourceSilent => {
            format!("{other} had sent no frame for {} or more", Micros::of(sets.timeout))
        }
        MismatchReason::Surplus => format!("{other} has a lower rate"),
        MismatchReason::BeforeStart => format!("{other} had not started"),
        MismatchReason::AfterEnd => format!("{other} had ended"),
    }
}

fn remedy(reason: MismatchReason) -> Option<&'static str> {
    Some(match reason {
        MismatchReason::OutOfTolerance => {
            "Give the cameras one trigger, or raise --sync-tolerance to the report's skew. If that \
             skew is small, look for frames that the source dropped or delayed"
        }
        MismatchReason::PartnerMissed => "See that source's own incident",
        MismatchReason::TooLate => {
            "Shorten that source's latency, or raise --sync-depth and --sync-timeout"
        }
        MismatchReason::SourceSilent => "Check that camera, its cable and its trigger",
        MismatchReason::Surplus | MismatchReason::BeforeStart | MismatchReason::AfterEnd => {
            return None;
        }
    })
}

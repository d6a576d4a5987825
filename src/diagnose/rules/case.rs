//! The inputs of every rule: the frame in its context, and the delay to be explained.

use crate::base::span::{Activity, Span};
use crate::base::time::{MICROSECOND, Nanos};
use crate::diagnose::context::Context;
use crate::diagnose::{Blame, Evidence};
use crate::timing::{Baseline, Measure, Names, Record, RunInfo};

/// A smaller delay is within the noise of cold caches.
const NOISE: Nanos = 100 * MICROSECOND;

/// One frame, and everything else that a rule may read.
pub(in crate::diagnose) struct Case<'a> {
    /// The frame's record, with its kernel stamps on the host's clock.
    pub(in crate::diagnose) record: &'a Record,
    pub(in crate::diagnose) info: &'a RunInfo,
    pub(in crate::diagnose) roles: &'a Names,
    pub(in crate::diagnose) context: &'a Context,
}

impl Case<'_> {
    pub(super) fn baseline(&self) -> &Baseline {
        &self.context.baseline
    }

    /// Returns the blame for one of the frame's spans.
    pub(super) fn blame(&self, span: Span, evidence: Option<Evidence>) -> Blame {
        let usual = self.baseline().of(Measure::Span(span.key));
        Blame { span, usual, evidence, is_steady: false }
    }
}

/// The span that is to blame, and how much of its time needs explaining.
#[derive(Clone, Copy)]
pub(super) struct Delay<'a> {
    pub(super) span: Span,
    /// The time to be explained: the span's excess over its usual time, or all of it if `is_steady`.
    pub(super) excess: Nanos,
    /// Whether the pipeline is steadily late. The usual times are then the problem themselves.
    pub(super) is_steady: bool,
    baseline: &'a Baseline,
}

impl<'a> Delay<'a> {
    pub(super) fn new(span: Span, baseline: &'a Baseline, is_steady: bool) -> Self {
        let mut delay = Self { span, excess: 0, is_steady, baseline };
        delay.excess = delay.excess_of(Measure::Span(span.key), span.took);
        delay
    }

    pub(super) fn activity(&self) -> Activity {
        self.span.key.activity
    }

    /// Returns the part of a measured value that counts towards the delay: its excess over the usual
    /// value, or all of it if the pipeline is steadily late.
    pub(super) fn excess_of(&self, measure: Measure, value: Nanos) -> Nanos {
        if self.is_steady { value } else { self.baseline.excess(measure, value) }
    }

    /// Returns whether `time` accounts for at least half of the delay.
    pub(super) fn is_explained_by(&self, time: Nanos) -> bool {
        time > 0 && time >= self.excess / 2
    }

    /// Returns whether the delay is too small to infer anything from. Only a counter of Linux's can
    /// explain such a delay.
    pub(super) fn is_within_noise(&self) -> bool {
        self.excess < NOISE
    }
}

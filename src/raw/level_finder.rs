//! Finds each frame's [`Scale`]: its shift, black level and level window. The frame thread does this
//! from a sample of the frames, so no per-frame method allocates or takes a lock.

use crossbeam_channel::{Receiver, Sender};

use super::findings::{Findings, ShiftChange};
use super::sample::Sample;
use super::window::{AutoWindow, RangeCheck, UsedRange, WindowFit};
use crate::image::{FrameFormat, Scale};

/// Once nothing is in doubt, one frame in so many is sampled.
const RECHECK_INTERVAL_FRAMES: u32 = 32;
/// Findings change only a few times in a run. If the queue is full, they go with a later sample.
const UPDATE_QUEUE_LENGTH: usize = 16;

/// The parts of its scale that a saved frame keeps, because no option overrides them.
#[derive(Clone, Copy)]
pub(super) struct KeptScale {
    pub(super) shift: bool,
    pub(super) levels: bool,
}

/// Examines frames, and gives each frame the scale that the earlier ones have shown to be right.
pub(crate) struct LevelFinder {
    /// The scale from the options and the defaults, before any frame was examined.
    initial: Scale,
    kept: KeptScale,
    pub(super) findings: Findings,
    /// The black level has yet to be taken from the first frame that has contrast.
    needs_black_level: bool,
    window: AutoWindow,
    range_check: RangeCheck,
    sample: Sample,
    has_scaled_a_frame: bool,
    frames_since_sample: u32,
    subscriber: Option<Subscriber>,
}

struct Subscriber {
    sender: Sender<Findings>,
    last_sent: Findings,
}

impl LevelFinder {
    pub(super) fn new(
        format: &FrameFormat,
        initial: Scale,
        kept: KeptScale,
        findings: Findings,
    ) -> Self {
        Self {
            initial,
            kept,
            findings,
            needs_black_level: findings.found_black.is_some(),
            window: AutoWindow::default(),
            range_check: RangeCheck::default(),
            sample: Sample::new(format),
            has_scaled_a_frame: false,
            frames_since_sample: 0,
            subscriber: None,
        }
    }

    /// Returns a channel that gets the findings whenever they change.
    pub(super) fn subscribe(&mut self) -> Receiver<Findings> {
        let (sender, receiver) = crossbeam_channel::bounded(UPDATE_QUEUE_LENGTH);
        self.subscriber = Some(Subscriber { sender, last_sent: self.findings });
        receiver
    }

    /// Returns whether the next frame could come out wrong unless it is examined first.
    pub(crate) fn is_in_doubt(&self) -> bool {
        let findings = &self.findings;
        let doubts_shift = !findings.is_shift_given
            && findings.shift_check.is_some_and(|check| check.is_in_doubt());
        let doubts_range =
            findings.may_start_window && findings.used_range == Some(UsedRange::Unknown);
        let lacks_window =
            findings.has_auto_window() && self.window.ends(self.initial.max_sample()).is_none();
        self.needs_black_level || doubts_shift || doubts_range || lacks_window
    }

    /// Returns whether the frame that was just processed should be examined, for later frames' sake.
    pub(crate) fn is_sample_due(&self) -> bool {
        let findings = &self.findings;
        // No later frame changes a range that is wide, or a window that the scene has reached.
        let can_change = findings.shift_check.is_some()
            || findings.used_range.is_some_and(|range| range != UsedRange::Wide)
            || findings.window_fit.is_some_and(|fit| fit != WindowFit::Met);
        let is_recheck_due = can_change && self.frames_since_sample >= RECHECK_INTERVAL_FRAMES;
        findings.has_auto_window() || self.range_check.is_undecided() || is_recheck_due
    }

    /// Samples a frame and updates the findings, which then apply from frame `number` on. Returns
    /// whether the frame had contrast.
    pub(crate) fn examine(&mut self, frame: &[u8], number: u64) -> bool {
        self.sample.take(frame);
        self.frames_since_sample = 0;
        self.update_shift(number);
        self.update_black_level();
        self.update_used_range(number);
        self.update_window();
        self.send_findings();
        self.sample.has_contrast()
    }

    fn update_shift(&mut self, number: u64) {
        let old_shift = self.shift();
        if let Some(check) = &mut self.findings.shift_check {
            check.examine(&self.sample);
        }
        if self.shift() == old_shift {
            return;
        }
        // The black level and the window were measured with the old shift.
        self.needs_black_level = self.findings.found_black.is_some();
        self.window = AutoWindow::default();
        if self.has_scaled_a_frame {
            self.findings.last_change = Some(ShiftChange { frame: number, from: old_shift });
        }
    }

    fn update_black_level(&mut self) {
        if self.needs_black_level {
            let black_level = self.sample.black_level(self.initial.bits, self.shift());
            self.findings.found_black = Some(black_level);
            self.needs_black_level = !self.sample.has_contrast();
        }
    }

    fn update_used_range(&mut self, number: u64) {
        let had_window = self.findings.has_auto_window();
        if let Some(range) = &mut self.findings.used_range {
            *range = self.range_check.update(*range, &self.sample);
        }
        if had_window && !self.findings.has_auto_window() {
            self.findings.window_ended_at = Some(number);
        }
    }

    fn update_window(&mut self) {
        let shift = self.shift();
        if let Some(fit) = &mut self.findings.window_fit {
            *fit = fit.updated(&self.sample, Scale { shift, ..self.initial });
        }
        if self.findings.has_auto_window() {
            self.window.follow(&self.sample, shift);
        }
    }

    fn send_findings(&mut self) {
        if let Some(subscriber) = &mut self.subscriber
            && subscriber.last_sent != self.findings
            && subscriber.sender.try_send(self.findings).is_ok()
        {
            subscriber.last_sent = self.findings;
        }
    }

    fn shift(&self) -> u32 {
        self.findings.found_shift().unwrap_or(self.initial.shift)
    }

    /// Returns the scale for the next frame, which may have been `saved` with a scale of its own.
    pub(super) fn for_frame(&mut self, saved: Option<Scale>) -> Scale {
        self.frames_since_sample = self.frames_since_sample.saturating_add(1);
        self.has_scaled_a_frame = true;
        let mut scale = Scale { shift: self.shift(), ..self.initial };
        if let Some(black) = self.findings.found_black {
            scale.black = black;
        }
        if self.findings.has_auto_window()
            && let Some([black, white]) = self.window.ends(scale.max_sample())
        {
            scale.black = black;
            scale.white = white;
        }
        if let Some(saved) = saved {
            if self.kept.shift {
                scale.shift = saved.shift;
            }
            if self.kept.levels {
                scale.black = saved.black;
                scale.white = saved.white;
            }
        }
        scale
    }
}

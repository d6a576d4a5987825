//! What the frames have shown of a raw source's samples, and its wording for the report and the log.

use crossbeam_channel::Receiver;

use super::shift::ShiftCheck;
use super::window::{UsedRange, WindowFit};
use crate::timing::{RawInfo, Warning};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ShiftChange {
    /// The first frame that had the new shift.
    pub(super) frame: u64,
    pub(super) from: u32,
}

/// What the level finder has found so far. `shift_check`, `found_black`, `used_range` and
/// `window_fit` are each `None` if the level finder does not look for that in this source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    pub(super) shift_check: Option<ShiftCheck>,
    /// The user gave `--shift`, so the check can only warn.
    pub(super) is_shift_given: bool,
    pub(super) last_change: Option<ShiftChange>,
    pub(super) found_black: Option<u32>,
    pub(super) used_range: Option<UsedRange>,
    pub(super) window_fit: Option<WindowFit>,
    pub(super) is_window_asked_for: bool,
    /// Whether a narrow range starts the automatic window. Otherwise it only causes a warning.
    pub(super) may_start_window: bool,
    /// The first frame without the automatic window, if that had started by itself and then ended.
    pub(super) window_ended_at: Option<u64>,
}

impl Findings {
    /// Returns the shift that the samples show, unless the user gave one.
    pub(super) fn found_shift(&self) -> Option<u32> {
        self.shift_check.filter(|_| !self.is_shift_given).map(|check| check.found)
    }

    pub(super) fn has_auto_window(&self) -> bool {
        let is_narrow = matches!(self.used_range, Some(UsedRange::Narrow(_)));
        self.is_window_asked_for || (self.may_start_window && is_narrow)
    }

    /// Returns `initial`, which describes the source before any frame, updated with the findings.
    fn describe(&self, initial: &RawInfo) -> RawInfo {
        let mut info = initial.clone();
        info.shift = self.found_shift().unwrap_or(info.shift);
        info.black_level = self.found_black.unwrap_or(info.black_level);
        if self.has_auto_window() {
            info.level_window = Some("auto".into());
        }
        if let Some(check) = self.shift_check {
            let default = format!("{} {}", initial.shift, initial.shift_reason);
            let reason = &initial.shift_reason;
            info.shift_checked = Some(check.is_checked() && check.found == info.shift);
            info.shift_reason = match (check.found == check.default, check.is_checked()) {
                (true, true) => format!("{reason}; the samples agree"),
                (true, false) => format!("{reason}; unchecked"),
                (false, _) if self.is_shift_given => format!("{reason}; the samples disagree"),
                (false, true) => format!("as the samples show, and not {default}"),
                (false, false) => format!("a guess, as the samples rule out {default}"),
            };
        }
        info
    }

    fn shift_doubt_warning(&self, source: &str) -> Option<String> {
        let check = self.shift_check?;
        let ShiftCheck { default, found, .. } = check;
        if self.is_shift_given {
            if found == default {
                return None;
            }
            return Some(format!(
                "the samples of {source} seem to need --shift {found}, not {default}: leave the \
                 option out to have it found"
            ));
        }
        if check.is_checked() {
            return None;
        }
        let status = if found == default { "unchecked" } else { "a guess" };
        let reason = match check.alternative() {
            Some(other) => format!("its samples so far fit {other} as well"),
            None => "no frame so far has shown where its samples lie".into(),
        };
        Some(format!(
            "the shift of {source}, {found}, is {status}, as {reason}: show it a scene with \
             highlights, or give --shift"
        ))
    }

    fn shift_change_warning(&self, source: &str) -> Option<String> {
        let ShiftChange { frame, from } = self.last_change?;
        let to = self.found_shift()?;
        Some(format!(
            "the shift of {source} changed from {from} to {to} at frame {frame}, as its samples \
             ruled out {from}: give --shift {to} to have it from the start"
        ))
    }

    fn missed_window_warning(&self, source: &str) -> Option<String> {
        let WindowFit::Missed([low, high]) = self.window_fit? else { return None };
        Some(format!(
            "the samples of {source} span {low} to {high}, outside the level window, so the picture \
             is blank: give its ends as samples, as in --level-window {low}:{high}"
        ))
    }

    fn narrow_range_warning(&self, source: &str, is_grey: bool) -> Option<String> {
        if let Some(frame) = self.window_ended_at {
            return Some(format!(
                "{source} had an automatic level window until frame {frame}, when it began to use \
                 most of its 16 bits: give --level-window off, or auto"
            ));
        }
        let UsedRange::Narrow([low, high]) = self.used_range? else { return None };
        let remedy = if self.may_start_window {
            format!(
                "an automatic level window stretches them. For levels that keep their meaning, \
                 give --level-window {low}:{high} or the like, or off"
            )
        } else {
            let automatic = if is_grey { "auto or " } else { "" };
            format!("the picture has few levels: give --level-window {automatic}{low}:{high}")
        };
        Some(format!("the samples of {source} span only {low} to {high} of 65535, so {remedy}"))
    }
}

/// Follows the frame thread's findings from another thread.
#[derive(Clone)]
pub(crate) struct RawReporter {
    pub(super) initial: RawInfo,
    pub(super) is_grey: bool,
    pub(super) latest: Findings,
    pub(super) updates: Receiver<Findings>,
}

impl RawReporter {
    /// Takes the newest findings that the frame thread has sent. Never blocks.
    pub(crate) fn catch_up(&mut self) {
        if let Some(findings) = self.updates.try_iter().last() {
            self.latest = findings;
        }
    }

    pub(crate) fn info(&self) -> RawInfo {
        self.latest.describe(&self.initial)
    }

    /// Returns the warnings that currently apply, each with its kind. `source` is the name to use.
    pub(crate) fn warnings(&self, source: &str) -> impl Iterator<Item = Warning> {
        let warnings = [
            ("shift in doubt", self.latest.shift_doubt_warning(source)),
            ("shift changed", self.latest.shift_change_warning(source)),
            ("missed window", self.latest.missed_window_warning(source)),
            ("narrow range", self.latest.narrow_range_warning(source, self.is_grey)),
        ];
        warnings.into_iter().filter_map(|(kind, warning)| Some((kind, warning?)))
    }
}

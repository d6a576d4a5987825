//! Attributes a watched program's slow calls to its frames, and picks the one to blame for a late
//! frame.

use std::cmp::Reverse;

use super::thresholds::{is_long, is_reportable};
use crate::base::time::Nanos;
use crate::diagnose::Stall;
use crate::timing::{CallInfo, Interval};

/// A frame that has ended.
pub(super) struct Frame {
    pub(super) number: u64,
    pub(super) thread_id: u32,
    pub(super) interval: Interval,
    pub(super) deadline: Nanos,
}

impl Frame {
    pub(super) fn latency(&self) -> Nanos {
        self.interval.length()
    }

    pub(super) fn is_late(&self) -> bool {
        self.latency() > self.deadline
    }

    /// Returns whether the frame's thread was in this call or gap during the frame.
    pub(super) fn contains(&self, call: &CallInfo) -> bool {
        call.thread_id == self.thread_id
            && call.interval().end > self.interval.start
            && call.start < self.interval.end
    }

    /// Takes the frame's slow calls and gaps, and returns those to report. If the frame is late,
    /// the first of them is blamed for that.
    pub(super) fn stalls_to_report(&self, mut slow: Vec<Stall>) -> Vec<Stall> {
        self.sort_by_blame(&mut slow);
        for stall in &mut slow {
            stall.is_steady = !is_long(stall);
        }
        let mut slow = slow.into_iter();
        let mut reported = Vec::new();
        if self.is_late() {
            let blamed = slow.next().unwrap_or_else(|| self.as_stall());
            reported.push(Stall { frames_missed: 1, ..blamed });
        }
        reported.extend(slow.filter(is_reportable));
        for stall in &mut reported {
            stall.frame = Some(self.number);
            stall.latency = self.latency();
        }
        reported
    }

    /// Sorts unusually long calls first, by their excess, and then the others by their length.
    fn sort_by_blame(&self, slow: &mut [Stall]) {
        let total_excess = slow.iter().filter(|stall| is_long(stall)).map(Stall::excess).sum();
        let usual_latency = self.latency().saturating_sub(total_excess);
        // If the usual times alone miss the deadline and make up most of the frame, an excess is not
        // the reason for the miss. Only the lengths count then.
        let is_steadily_late = usual_latency > self.deadline && self.latency() / 2 < usual_latency;
        slow.sort_by_key(|stall| {
            let by_excess = is_long(stall) && !is_steadily_late;
            let size = if by_excess { stall.excess() } else { stall.call.took };
            Reverse((by_excess, size))
        });
    }

    /// Returns what is blamed for a late frame that had no slow call or gap at all.
    fn as_stall(&self) -> Stall {
        let call = CallInfo {
            span: "the whole frame".into(),
            thread_id: self.thread_id,
            start: self.interval.start,
            took: self.latency(),
            has_returned: true,
            ..CallInfo::default()
        };
        Stall { call, is_steady: true, ..Stall::default() }
    }
}

//! Notices that a live source's frames are steadily old when they arrive, and finds what holds them.

use super::origin::jitter_latency;
use crate::base::plural::count_of;
use crate::base::time::{MILLISECOND, Micros, Nanos};
use crate::sys::gstreamer::{Element, Pipeline};

/// A shorter delay is no backlog, whatever the rate.
const MIN_DELAY: Nanos = 40 * MILLISECOND;
/// A delay is steady once so many frames in a row have had it, over so long a time. The frames that
/// follow a stall are old too, but they come all at once.
const MIN_FRAMES: u64 = 5;
const MIN_DURATION: Nanos = 500 * MILLISECOND;

pub(super) struct BacklogDetector {
    threshold: Nanos,
    /// The frames in a row that were delayed, and when the first of them arrived.
    delayed_frames: u64,
    delayed_since: Nanos,
    has_found_one: bool,
}

impl BacklogDetector {
    pub(super) fn new(period: Nanos) -> Self {
        let threshold = MIN_DELAY.max(period);
        Self { threshold, delayed_frames: 0, delayed_since: 0, has_found_one: false }
    }

    /// Notes a frame's delay, and returns true if it shows the run's first steady backlog.
    pub(super) fn observe(&mut self, delay: Nanos, arrived_at: Nanos) -> bool {
        if delay < self.threshold || self.has_found_one {
            self.delayed_frames = 0;
            return false;
        }
        if self.delayed_frames == 0 {
            self.delayed_since = arrived_at;
        }
        self.delayed_frames += 1;
        self.has_found_one =
            self.delayed_frames >= MIN_FRAMES && arrived_at - self.delayed_since >= MIN_DURATION;
        self.has_found_one
    }
}

/// An element that keeps frames back.
struct Holder {
    holds: Nanos,
    description: String,
}

impl Holder {
    fn of(element: &Element, period: Nanos) -> Option<Self> {
        let name = element.name();
        if let Some(holds) = jitter_latency(element) {
            let description = format!(
                "the jitter buffer {name} may hold them, or have stamped them early. Give it latency=0"
            );
            return Some(Self { holds, description });
        }
        let buffers = element.number("current-level-buffers")? as u64;
        let holds = match element.number("current-level-time")? {
            ..=0 => buffers.saturating_mul(period),
            time => time as Nanos,
        };
        let description = format!(
            "the queue {name} holds {}, in {}. Give it leaky=downstream max-size-buffers=1 and no \
             min-threshold, or speed up what follows it",
            Micros::of(holds),
            count_of(buffers, "buffer")
        );
        Some(Self { holds, description })
    }
}

/// Returns the warning for a backlog of `delay`. It names an element only if that holds half of it.
pub(super) fn describe(pipeline: &Pipeline, delay: Nanos, period: Nanos) -> String {
    let holders =
        pipeline.elements().into_iter().filter_map(|element| Holder::of(&element, period));
    let culprit =
        holders.max_by_key(|holder| holder.holds).filter(|holder| holder.holds >= delay / 2);
    let cause = culprit.map_or_else(
        || {
            "no queue holds that much. Look for an element that is too slow or keeps frames back, as \
             a decoder does for B-frames"
                .into()
        },
        |holder| holder.description,
    );
    format!(
        "there is a steady backlog, and frames are {} old when they arrive: {cause}",
        Micros::of(delay)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found_at(frames: impl Iterator<Item = (u64, u64)>) -> Vec<usize> {
        let mut detector = BacklogDetector::new(40 * MILLISECOND);
        let found =
            frames.map(|(delay, at)| detector.observe(delay * MILLISECOND, at * MILLISECOND));
        found.enumerate().filter(|&(_, is_found)| is_found).map(|(index, _)| index).collect()
    }

    #[test]
    fn a_steady_delay_is_found_once_and_a_burst_after_a_stall_never() {
        assert_eq!(found_at((0..99).map(|frame| (500, 40 * frame))), [13]);
        assert_eq!(found_at((0..99).map(|frame| (39, 40 * frame))), [0; 0]);
        assert_eq!(found_at((0..50).map(|frame| (2000 - 40 * frame, 2000 + frame))), [0; 0]);
    }
}

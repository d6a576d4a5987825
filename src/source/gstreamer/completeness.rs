//! Notices that a video file lacks frames. GStreamer ends a file that is cut off without a word, and
//! its decoders leave out the frames that they cannot decode.

use super::intervals::Intervals;
use crate::base::plural::count_of;
use crate::base::time::{MILLISECOND, Micros, Nanos};

/// A file's sound often goes on a little after its video.
const MAX_SHORTFALL: Nanos = 500 * MILLISECOND;

/// Follows the stamps of a file's first playing. Each warning is given once.
#[derive(Default)]
pub(super) struct Completeness {
    intervals: Intervals,
    last_stamp: Option<Nanos>,
    last_interval: Nanos,
    has_found_a_hole: bool,
}

impl Completeness {
    /// Notes a frame's stamp, and returns a warning if frames seem to be missing before it.
    pub(super) fn observe(&mut self, stamp: Nanos) -> Option<String> {
        let last_stamp = self.last_stamp.replace(stamp)?;
        self.last_interval = stamp.saturating_sub(last_stamp);
        let missing = self.intervals.missing_in(self.last_interval);
        if missing == 0 || self.has_found_a_hole {
            return None;
        }
        self.has_found_a_hole = true;
        Some(format!(
            "its stamps skip {} after {}, and perhaps more later. Unless its rate is variable, it may \
             be damaged there; missing frames are not counted",
            count_of(missing, "frame"),
            Micros::of(last_stamp)
        ))
    }

    /// Returns a warning if the frames have ended well before the `duration` that the file states.
    pub(super) fn check_end(self, duration: Nanos) -> Option<String> {
        let end = self.last_stamp?.saturating_add(self.last_interval);
        (duration.saturating_sub(end) > MAX_SHORTFALL).then(|| {
            format!(
                "its frames end after {}, but it says that it lasts {}. Unless its sound goes on for \
                 longer, it may be cut off: get it again",
                Micros::of(end),
                Micros::of(duration)
            )
        })
    }
}

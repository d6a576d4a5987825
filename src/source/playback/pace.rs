//! The ways in which a source's frames are timed.

use super::timetable::Timetable;
use crate::source::cadence::Rate;

/// When a frame counts as complete, which is when its latency begins.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pace {
    /// A frame is complete when a camera would have delivered it.
    Scheduled(Timetable),
    /// The source sets the pace. A pipe's frame is complete when its last byte has been read.
    FreeRunning(Rate),
    /// Every frame is processed in turn, and is complete when the frame thread takes it.
    Unpaced,
}

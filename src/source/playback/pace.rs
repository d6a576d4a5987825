//! The ways in which a source's frames are timed.

use super::timetable::Timetable;
use crate::source::cadence::Rate;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pace {
    /// A frame is complete when a camera would have delivered it.
    Scheduled(Timetable),
    /// A frame is complete with its last byte.
    FreeRunning(Rate),
    /// Every frame in turn, each complete when it is taken.
    Unpaced,
}

//! The byte that identifies each kind of entry in the file. These numbers never change.

pub(super) const HEADER: u8 = 1;
pub(super) const CHECKPOINT: u8 = 2;
pub(super) const TOTALS: u8 = 3;
pub(super) const BASELINE: u8 = 4;
pub(super) const CONDITIONS: u8 = 5;
pub(super) const STOP: u8 = 6;
pub(super) const RECORD: u8 = 7;
pub(super) const CRASH_RECORD: u8 = 8;
pub(super) const AGGREGATES: u8 = 9;
pub(super) const END: u8 = 10;
pub(super) const LOAN: u8 = 11;
pub(super) const STALL: u8 = 12;
pub(super) const ACTIVITIES: u8 = 13;
pub(super) const SPAN_USAGE: u8 = 14;
pub(super) const CONTENTION: u8 = 15;
pub(super) const DIGEST: u8 = 16;
pub(super) const CONTINUED: u8 = 17;
pub(super) const SET: u8 = 18;

/// Returns false for a kind that a later release has added.
pub(super) fn is_known(kind: u8) -> bool {
    (HEADER..=SET).contains(&kind)
}

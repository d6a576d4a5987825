//! Says why a frame has no partner, once another source has moved on past it.

use super::member::{Arrival, Member};
use crate::base::time::Nanos;
use crate::timing::{Mismatch, MismatchReason};

/// Rates that differ by less than one part in this many count as the same, as 29.97 and 30 fps do.
const SAME_RATE_WITHIN: u64 = 20;

impl Mismatch {
    pub(super) fn new(reason: MismatchReason, because_of: usize) -> Self {
        Self { reason, because_of: because_of as u8 }
    }
}

/// Returns why `frame` of `source` can be in no set, or `None` if it still can.
///
/// It must be the oldest of all the frames that wait. A source whose oldest frame is too long after it
/// then has no partner for it, now or later.
pub(super) fn of_oldest(
    members: &[Member],
    source: usize,
    frame: Arrival,
    tolerance: Nanos,
) -> Option<Mismatch> {
    let mut passed = Vec::new();
    for (index, member) in members.iter().enumerate() {
        if let Some(next) = member.oldest().filter(|next| next.stamp > frame.stamp + tolerance) {
            passed.push((index, next));
        }
    }
    // Of three sources, one may have had a partner, which was dropped for the third one's sake.
    let former_partner = |&(index, _): &(usize, Arrival)| {
        let settled = members[index].settled?;
        settled.mismatch.filter(|_| settled.arrival.stamp.abs_diff(frame.stamp) <= tolerance)
    };
    let Some(&(other, next)) = passed.iter().find(|passed| former_partner(passed).is_none()) else {
        return former_partner(passed.first()?);
    };
    let reason = reason(&members[source], frame, &members[other], next, tolerance);
    Some(Mismatch::new(reason, other))
}

/// `next` is the first frame of `other` that is after `frame`.
fn reason(
    own: &Member,
    frame: Arrival,
    other: &Member,
    next: Arrival,
    tolerance: Nanos,
) -> MismatchReason {
    let previous = other.settled.map(|settled| settled.arrival);
    let reach = own.period.map_or(Nanos::MAX, |period| tolerance.max(period / 2));
    let is_slower = own
        .period
        .zip(other.period)
        .is_some_and(|(own, other)| other > own + own / SAME_RATE_WITHIN);
    if distance_to_missed(frame.stamp, previous, next, other.period).is_some_and(|it| it <= reach) {
        MismatchReason::PartnerMissed
    } else if previous.is_none() {
        MismatchReason::BeforeStart
    } else if is_slower {
        MismatchReason::Surplus
    } else {
        MismatchReason::OutOfTolerance
    }
}

/// Returns how far `stamp` is from the nearest of the frames that a source missed between `previous`
/// and `next`, or `None` if it missed none. Their stamps are taken to be evenly spaced.
fn distance_to_missed(
    stamp: Nanos,
    previous: Option<Arrival>,
    next: Arrival,
    period: Option<Nanos>,
) -> Option<Nanos> {
    let first_missed = previous.map_or(0, |previous| previous.number + 1);
    let missed = next.number.checked_sub(first_missed).filter(|&missed| missed > 0)?;
    let interval = match previous {
        Some(previous) => next.stamp.saturating_sub(previous.stamp) / (missed + 1),
        None => period.unwrap_or(0),
    };
    let before_next = next.stamp - stamp;
    let steps = (before_next + interval / 2).checked_div(interval).unwrap_or(1).clamp(1, missed);
    Some(before_next.abs_diff(steps * interval))
}

//! Decides which frames belong together. It reads no clock and touches no slot.
//!
//! Only each source's oldest waiting frame is looked at. If all of those are within the tolerance,
//! they are a set. If not, the oldest of them can be in none, and is dropped. No other choice gives
//! more sets, or gives one sooner.

use super::member::{Arrival, GivenUp, Member, Settled, Waiting};
use super::mismatch;
use crate::base::time::{MILLISECOND, Nanos, SECOND};
use crate::timing::MismatchReason::{AfterEnd, BeforeStart, OutOfTolerance, SourceSilent, TooLate};
use crate::timing::{Mismatch, MismatchReason, SetInfo, SetOutcome, SetRecord};

/// The frame of an absent source is awaited for this much longer than its last one took.
const MARGIN_FOR_RETURN: Nanos = 2 * MILLISECOND;
/// A source may start this long after the first one without that being a fault.
const LONGEST_START: Nanos = 5 * SECOND;
/// When a run is stopped, its sources end within this time, so that no incomplete set comes of that.
const LONGEST_END: Nanos = 100 * MILLISECOND;

/// A set that the consumer may take.
#[derive(Clone, Debug)]
pub(super) struct Match {
    /// An entry for each source, which is `None` for one that is absent.
    pub(super) frames: Vec<Option<Arrival>>,
    /// When the last results came, or the last absent source was given up.
    pub(super) ready_at: Nanos,
}

/// What has become of one frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    Settled(SetRecord),
    /// The consumer did not take the frame's set while it could.
    NotTaken,
}

pub(super) struct Matcher {
    tolerance: Nanos,
    timeout: Nanos,
    depth: usize,
    members: Vec<Member>,
    /// When the first frame of any source had its results.
    first_done_at: Option<Nanos>,
    /// When the timeout for a source last ran out. The frames from before then were held up by it.
    timed_out_at: Nanos,
    /// The newest set that the consumer has not taken.
    pub(super) newest: Option<Match>,
    /// An incomplete set is offered only if no other follows at once, as after a timeout many do.
    incomplete: Option<(Match, Mismatch)>,
    /// The events that the caller has not collected, each with its source.
    pub(super) events: Vec<(usize, Event)>,
}

impl Matcher {
    /// `periods` has an entry for each source.
    pub(super) fn new(sets: &SetInfo, periods: impl Iterator<Item = Option<Nanos>>) -> Self {
        Self {
            tolerance: sets.tolerance,
            timeout: sets.timeout,
            depth: sets.depth,
            members: periods.map(|period| Member { period, ..Member::default() }).collect(),
            first_done_at: None,
            timed_out_at: 0,
            newest: None,
            incomplete: None,
            events: Vec::new(),
        }
    }

    /// Takes a frame. Give all sources' frames in the order of their `done_at`. The outcome is then
    /// the same however long after that they are given.
    pub(super) fn add(&mut self, source: usize, arrival: Arrival) {
        self.first_done_at.get_or_insert(arrival.done_at);
        self.advance(arrival.done_at);
        self.members[source].add(arrival, self.depth);
        match self.members[source].given_up {
            Some(GivenUp { until, by }) if arrival.stamp <= until => {
                if self.is_worth_waiting_for(source, by) {
                    self.members[source].is_absent = false;
                }
                self.drop_oldest(source, Mismatch::new(TooLate, source));
            }
            _ => self.members[source].is_absent = false,
        }
        self.advance(arrival.done_at);
    }

    /// Notes that a source will add no more frames.
    pub(super) fn end(&mut self, source: usize) {
        self.members[source].has_ended = true;
    }

    pub(super) fn have_all_ended(&self) -> bool {
        self.members.iter().all(|member| member.has_ended)
    }

    /// Settles every frame that can be settled at `now`. Returns when to call this again if no frame
    /// comes until then.
    pub(super) fn advance(&mut self, now: Nanos) -> Option<Nanos> {
        let mut call_again_at = None;
        while call_again_at.is_none()
            && let Some((source, frame)) = self.oldest()
        {
            call_again_at = self.settle(source, frame, now);
        }
        if let Some((set, mismatch)) = self.incomplete.take() {
            self.record_unmatched(&set.frames, mismatch, true);
            self.offer(set);
        }
        call_again_at
    }

    /// Counts a set that the consumer will never get.
    pub(super) fn count_not_taken(&mut self, set: &Match) {
        self.events.extend(present(&set.frames).map(|(source, _)| (source, Event::NotTaken)));
    }

    /// Waiting for a source that lags `other` by more than the timeout would stop all sets.
    fn is_worth_waiting_for(&self, source: usize, other: usize) -> bool {
        let delay_of = |index: usize| self.members[index].delay().unwrap_or(0);
        delay_of(source).saturating_sub(delay_of(other)) <= self.timeout
    }

    fn oldest(&self) -> Option<(usize, Arrival)> {
        let oldest = self.members.iter().enumerate();
        let oldest = oldest.filter_map(|(source, member)| Some((source, member.oldest()?)));
        oldest.min_by_key(|(_, frame)| frame.stamp)
    }

    /// Settles the oldest of all frames, or returns the moment until which it has to wait.
    fn settle(&mut self, source: usize, frame: Arrival, now: Nanos) -> Option<Nanos> {
        if let Some(mismatch) = mismatch::of_oldest(&self.members, source, frame, self.tolerance) {
            let other = &mut self.members[usize::from(mismatch.because_of)];
            if let Some(next) = other.waiting.front_mut() {
                let is_too_far = matches!(mismatch.reason, OutOfTolerance | BeforeStart);
                next.too_far_from = is_too_far.then_some(source);
            }
            self.drop_oldest(source, mismatch);
            return None;
        }

        let lacking = (0..self.members.len()).filter(|&it| self.members[it].waiting.is_empty());
        let give_ups = lacking.map(|other| (self.give_up_at(other, source, frame), other));
        let Some((give_up_at, other)) = give_ups.max() else {
            self.complete_set();
            return None;
        };
        let too_far_from = self.members[source].waiting[0].too_far_from;
        if self.have_all_ended() {
            self.drop_oldest(source, Mismatch::new(AfterEnd, other));
        } else if now < give_up_at {
            return Some(give_up_at);
        } else if too_far_from == Some(other) {
            // That source is not silent. On a trigger, its next frame may be far off.
            self.drop_oldest(source, Mismatch::new(OutOfTolerance, other));
        } else {
            if !self.members[other].is_absent {
                self.timed_out_at = give_up_at;
            }
            let given_up = GivenUp { until: frame.stamp + self.tolerance, by: source };
            self.incomplete_set(other, given_up, give_up_at.max(self.timed_out_at));
        }
        None
    }

    /// Returns when `frame` of `source` stops waiting for a frame of `other`.
    fn give_up_at(&self, other: usize, source: usize, frame: Arrival) -> Nanos {
        let other = &self.members[other];
        if !other.is_absent && other.has_ended {
            return frame.done_at + self.timeout.min(LONGEST_END);
        }
        if !other.is_absent {
            let next_due_at = other.latest.zip(other.period);
            let next_due_at = next_due_at.map_or(0, |(latest, period)| latest.done_at + period);
            return frame.done_at.max(next_due_at) + self.timeout;
        }
        // Without this short wait, the first frame after an outage could find its partners gone.
        let longest_wait = self.members[source].period.unwrap_or(Nanos::MAX).min(self.timeout);
        let latest = frame.done_at + longest_wait;
        match other.delay() {
            _ if other.has_ended => frame.done_at,
            Some(delay) => latest.min(frame.stamp + self.tolerance + delay + MARGIN_FOR_RETURN),
            None if self.is_starting(frame.done_at) => latest,
            None => frame.done_at,
        }
    }

    /// Returns whether a source that has sent nothing until `now` may still be starting.
    fn is_starting(&self, now: Nanos) -> bool {
        self.first_done_at.is_some_and(|first| now < first + LONGEST_START)
    }

    fn complete_set(&mut self) {
        let frames: Vec<_> = self.members.iter().map(Member::oldest).collect();
        let Some((last, latest)) = present(&frames).max_by_key(|(_, frame)| frame.done_at) else {
            return;
        };
        if self.is_any_replaced() {
            let mismatch = Mismatch::new(TooLate, last);
            for source in 0..frames.len() {
                self.drop_oldest(source, mismatch);
            }
            return;
        }

        self.drop_incomplete();
        let stamps = || present(&frames).map(|(_, frame)| frame.stamp);
        let skew = stamps().max().unwrap_or(0) - stamps().min().unwrap_or(0);
        for (source, Arrival { number, stamp, .. }) in present(&frames) {
            self.take_oldest(source, None);
            let record = SetRecord { number, stamp, outcome: SetOutcome::Matched { skew } };
            self.events.push((source, Event::Settled(record)));
        }
        self.offer(Match { frames, ready_at: latest.done_at });
    }

    /// Makes a set of the sources that have a frame. `absent` is the last one that was waited for.
    fn incomplete_set(&mut self, absent: usize, given_up: GivenUp, given_up_at: Nanos) {
        let mismatch = Mismatch::new(self.reason_for_absence(absent, given_up_at), absent);
        let is_replaced = self.is_any_replaced();
        let mut frames = Vec::new();
        for source in 0..self.members.len() {
            let frame = self.take_oldest(source, Some(mismatch));
            if frame.is_none() {
                self.members[source].is_absent = true;
                self.members[source].given_up = Some(given_up);
            }
            frames.push(frame);
        }
        self.drop_incomplete();
        let ready_at =
            present(&frames).map(|(_, frame)| frame.done_at).fold(given_up_at, Nanos::max);
        let set = Match { frames, ready_at };
        if is_replaced || self.is_stale(&set, mismatch.reason) {
            self.record_unmatched(&set.frames, mismatch, false);
        } else {
            self.incomplete = Some((set, mismatch));
        }
    }

    /// Returns whether an incomplete set was held up until its sources' next frames are near. Those could
    /// replace it before even an idle consumer has taken it.
    fn is_stale(&self, set: &Match, reason: MismatchReason) -> bool {
        present(&set.frames).any(|(source, frame)| {
            let was_held_up = frame.done_at < self.timed_out_at || reason == BeforeStart;
            let period = self.members[source].period;
            was_held_up && period.is_some_and(|period| set.ready_at > frame.done_at + period / 2)
        })
    }

    fn reason_for_absence(&self, source: usize, now: Nanos) -> MismatchReason {
        let member = &self.members[source];
        if member.has_ended {
            AfterEnd
        } else if member.latest.is_none() && self.is_starting(now) {
            BeforeStart
        } else {
            SourceSilent
        }
    }

    fn is_any_replaced(&self) -> bool {
        let mut oldest = self.members.iter().filter_map(|member| member.waiting.front());
        oldest.any(|waiting| waiting.is_replaced)
    }

    fn offer(&mut self, set: Match) {
        if let Some(older) = self.newest.replace(set) {
            self.count_not_taken(&older);
        }
    }

    fn take_oldest(&mut self, source: usize, mismatch: Option<Mismatch>) -> Option<Arrival> {
        let member = &mut self.members[source];
        let Waiting { arrival, .. } = member.waiting.pop_front()?;
        member.settled = Some(Settled { arrival, mismatch });
        Some(arrival)
    }

    fn drop_oldest(&mut self, source: usize, mismatch: Mismatch) {
        if let Some(frame) = self.take_oldest(source, Some(mismatch)) {
            self.events.push((source, unmatched(frame, mismatch, false)));
        }
    }

    fn drop_incomplete(&mut self) {
        if let Some((set, mismatch)) = self.incomplete.take() {
            self.record_unmatched(&set.frames, mismatch, false);
        }
    }

    fn record_unmatched(&mut self, frames: &[Option<Arrival>], why: Mismatch, is_offered: bool) {
        for (source, frame) in present(frames) {
            self.events.push((source, unmatched(frame, why, is_offered)));
        }
    }
}

/// Returns the frames that a set has, each with its source.
pub(super) fn present(frames: &[Option<Arrival>]) -> impl Iterator<Item = (usize, Arrival)> {
    frames.iter().enumerate().filter_map(|(source, frame)| Some((source, (*frame)?)))
}

fn unmatched(frame: Arrival, mismatch: Mismatch, is_offered: bool) -> Event {
    let outcome = SetOutcome::Unmatched { mismatch, is_offered, were_results_late: frame.is_late };
    Event::Settled(SetRecord { number: frame.number, stamp: frame.stamp, outcome })
}

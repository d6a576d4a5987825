//! Numbers a loop's frames, and counts each once all earlier ones have ended.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::pace::Pace;
use super::record::{self, Activities, Beginning, End, SpanUsages};
use crate::base::time::Nanos;
use crate::monitor::spans::{Reading, SpanTimer};
use crate::monitor::{SourceState, records};
use crate::timing::{FrameCounters, Interval, RunInfo};

/// The most frames that may wait to be counted. One more makes the ledger give the oldest up.
pub(super) const MAX_PENDING: usize = 4096;

/// Locks a mutex of the monitor's. No code that holds one can leave its data half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The part of a frame that its holder changes, and that the ledger reads if the frame hangs.
pub(super) struct Clock {
    pub(super) captured_at: Nanos,
    pub(super) spans: SpanTimer,
}

/// A frame that has begun, and has not been counted.
pub(super) struct Pending {
    pub(super) beginning: Beginning,
    pub(super) clock: Arc<Mutex<Clock>>,
    /// `None` while the frame is under way.
    end: Option<End>,
    /// The schedule as it would be without this frame.
    pace_before: Option<Pace>,
    /// The frame's age when it was last logged as stuck.
    pub(super) logged_at_age: Nanos,
}

pub(super) struct Ledger {
    pub(super) deadline: Nanos,
    pub(super) pace: Option<Pace>,
    pub(super) activities: Activities,
    /// In the order in which they began. The first is always under way.
    pending: VecDeque<Pending>,
    pub(super) next_number: u64,
    /// When the loop last began or ended a frame, with its thread's counters if it ended one.
    last_event: (Nanos, Option<Reading>),
    /// When the last frame that has been counted ended.
    previous_end: Nanos,
    counters: FrameCounters,
    state: Arc<SourceState>,
    records: records::Producer,
    /// It has one entry for each record.
    usages: rtrb::Producer<SpanUsages>,
    pub(super) closed_at: Option<Nanos>,
    /// Whether any frame had a capture time that could not be true.
    pub(super) has_unusable_stamps: bool,
}

impl Ledger {
    pub(super) fn new(
        info: &RunInfo,
        state: Arc<SourceState>,
        records: records::Producer,
        usages: rtrb::Producer<SpanUsages>,
    ) -> Self {
        Self {
            deadline: info.deadline,
            pace: info.period().map(Pace::new),
            activities: Activities::new(),
            pending: VecDeque::new(),
            next_number: 0,
            last_event: (0, None),
            previous_end: 0,
            counters: FrameCounters::default(),
            state,
            records,
            usages,
            closed_at: None,
            has_unusable_stamps: false,
        }
    }

    /// Adds a frame that begins `now`, and returns its number and its clock.
    pub(super) fn begin(
        &mut self,
        captured_at: Nanos,
        now: Nanos,
        reading: Option<Reading>,
    ) -> (u64, Arc<Mutex<Clock>>) {
        if self.pending.len() == MAX_PENDING {
            self.give_up_oldest(now);
        }
        let pace_before = self.pace;
        let gap = self.pace.as_mut().map_or(0, |pace| pace.begin(captured_at));
        let number = self.next_number + gap;
        self.next_number = number + 1;

        let (idle_since, reading_then) = self.last_event;
        let idle_usage =
            Reading::usage(reading_then, reading, Interval { start: idle_since, end: now });
        let beginning = Beginning { number, at: now, gap, idle: (idle_since, idle_usage) };
        let clock =
            Arc::new(Mutex::new(Clock { captured_at, spans: SpanTimer::new(now, reading) }));
        if !self.pending.is_empty() {
            self.last_event = (now, None);
        }
        let pending =
            Pending { beginning, clock: clock.clone(), end: None, pace_before, logged_at_age: 0 };
        self.pending.push_back(pending);
        (number, clock)
    }

    fn index_of(&self, clock: &Arc<Mutex<Clock>>) -> Option<usize> {
        self.pending.iter().rposition(|frame| Arc::ptr_eq(&frame.clock, clock))
    }

    /// Ends the frame with this clock at `now`. A frame that has been given up is not counted again.
    pub(super) fn end(
        &mut self,
        clock: &Arc<Mutex<Clock>>,
        end: End,
        now: Nanos,
        reading: Option<Reading>,
    ) {
        self.last_event = (now, reading);
        if let Some(index) = self.index_of(clock) {
            self.pending[index].end = Some(end);
            self.count_ended();
        }
    }

    /// Forgets the frame with this clock. The frames after it move down by one number.
    pub(super) fn discard(&mut self, clock: &Arc<Mutex<Clock>>) {
        let Some(index) = self.index_of(clock) else { return };
        let Some(frame) = self.pending.remove(index) else { return };
        self.next_number -= 1;
        for later in self.pending.range_mut(index..) {
            later.beginning.number -= 1;
        }
        if let Some(next) = self.pending.get_mut(index) {
            next.beginning.gap += frame.beginning.gap;
            next.pace_before = frame.pace_before;
        } else {
            self.pace = frame.pace_before;
            self.next_number -= frame.beginning.gap;
        }
        self.count_ended();
    }

    pub(super) fn oldest(&mut self) -> Option<&mut Pending> {
        self.pending.front_mut()
    }

    /// Counts the oldest frame as failed, so that those behind it can be counted too.
    pub(super) fn give_up_oldest(&mut self, now: Nanos) {
        let Some(frame) = self.pending.front_mut() else { return };
        let clock = lock(&frame.clock);
        let spans = clock.spans.clone().give_up(now);
        let end = End { captured_at: clock.captured_at, spans, has_failed: true, cpu: 0 };
        drop(clock);
        frame.end = Some(end);
        self.count_ended();
    }

    /// Ends the accounts. Frames that are under way, and not yet late, are forgotten.
    pub(super) fn close(&mut self, now: Nanos) {
        let under_way = self.pending.iter().filter(|frame| frame.end.is_none());
        let clocks: Vec<_> = under_way.map(|frame| frame.clock.clone()).collect();
        for clock in clocks.iter().rev() {
            if now <= lock(clock).captured_at + self.deadline {
                self.discard(clock);
            }
        }
        while !self.pending.is_empty() {
            self.give_up_oldest(now);
        }
        self.state.watched.counters.forget_begun();
        self.closed_at = Some(now);
    }

    fn count_ended(&mut self) {
        while let Some(Pending { beginning, end: Some(end), .. }) = self.pending.front() {
            let (record, usages) = record::build(
                beginning,
                end,
                self.previous_end,
                self.deadline,
                &mut self.activities,
            );
            self.pending.pop_front();
            self.previous_end = record.done_at;
            self.counters.settle(&record);
            let has_room = !self.records.is_full();
            self.counters.records_dropped += u64::from(!has_room);
            // The counters go first, so that no report has a frame's record without its count.
            self.state.watched.counters.publish(&self.counters);
            if has_room {
                // The recorder takes a usage before it frees its record, so neither ring is full.
                let _ = self.usages.push(usages);
                let _ = self.records.push((record, self.counters));
            }
        }
    }
}

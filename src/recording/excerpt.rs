//! Narrows a replay to a period of time.
//!
//! The entries before the period only prepare the diagnosis. A frame belongs to the period if any of
//! the time that its record covers does, so a stall that reaches into the period counts whole.

use super::entry::{End, Entry};
use super::replay::Replay;
use crate::base::local_time::LocalTime;
use crate::base::time::Nanos;
use crate::diagnose::Analysis;
use crate::timing::{FrameCounters, Interval, LoanRecord, Record};

/// Loans end, and records are written, a little after their frames. So reading goes on for this many
/// milliseconds past the period.
const LEAD_OUT_MS: i64 = 10_000;
/// The frames that a stall cost can be in the records that follow its own. So an incident that is
/// under way at the end of the period is followed for up to this many records.
const MAX_RECORDS_PAST_PERIOD: u32 = 16;

/// A period of time, with both of its ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Period {
    pub(crate) since: LocalTime,
    pub(crate) until: LocalTime,
}

impl Period {
    pub(crate) const ALWAYS: Self = Self { since: LocalTime(i64::MIN), until: LocalTime(i64::MAX) };

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.since <= other.until && other.since <= self.until
    }

    /// Returns how far into the period a time lies, from 0 to 1.
    pub(crate) fn share_of(&self, time: LocalTime) -> f64 {
        let length = self.until.0.saturating_sub(self.since.0).max(1);
        (time.0.saturating_sub(self.since.0) as f64 / length as f64).clamp(0.0, 1.0)
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.since <= other.since && other.until <= self.until
    }
}

/// Where something lies with respect to the period.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Place {
    #[default]
    Before,
    Within,
    After,
}

#[derive(Clone, Default)]
struct SourceProgress {
    place: Place,
    /// The latest totals. They may count frames that have no records, so they are held back until
    /// the next entry shows where those frames belong.
    held_totals: Option<FrameCounters>,
    /// Whether entries of the file were passed over, and no loan has been read since.
    lacks_untaken_count: bool,
    records_past_period: u32,
    /// Whether a loan has been read that began after the period.
    has_later_loan: bool,
}

/// Decides which of a file's entries a [`Replay`] gets.
pub(crate) struct Excerpt {
    period: Period,
    sources: Vec<SourceProgress>,
    /// The time of the latest checkpoint.
    now: LocalTime,
    /// Whether frames that have no records lie at an end of the period, and so were not counted.
    pub(crate) has_unplaced_frames: bool,
}

impl Excerpt {
    /// `has_skipped` says whether the reading begins later than the file does.
    pub(crate) fn new(period: Period, sources: usize, has_skipped: bool) -> Self {
        let source = SourceProgress { lacks_untaken_count: has_skipped, ..Default::default() };
        let sources = vec![source; sources];
        Self { period, sources, now: LocalTime(i64::MIN), has_unplaced_frames: false }
    }

    /// Returns whether the rest of the file has nothing to add.
    pub(crate) fn is_complete(&self, replay: &Replay) -> bool {
        let is_read = |(source, analysis): (&SourceProgress, &Analysis)| {
            // A loan is recorded when it ends, which for a consumer that hangs is much later.
            let has_loans = analysis.info.measures_every_loan()
                || analysis.aggregates.loans.has_previous_loan();
            source.place == Place::After && (source.has_later_loan || !has_loans)
        };
        self.now.0.saturating_sub(LEAD_OUT_MS) > self.period.until.0
            && self.sources.iter().zip(&replay.analyses.each).all(is_read)
    }

    /// Returns whether the source's latest record lies in the period.
    pub(crate) fn is_within(&self, source: usize) -> bool {
        self.sources[source].place == Place::Within
    }

    pub(crate) fn overlaps(&self, replay: &Replay, time: Interval) -> bool {
        self.place_of(replay, time.start, time.end) == Place::Within
    }

    /// Returns whether `replay` is to get this entry, and prepares it for that.
    pub(crate) fn admits(&mut self, replay: &mut Replay, index: usize, entry: &Entry) -> bool {
        match entry {
            Entry::Checkpoint(checkpoint) => {
                replay.clock.observe(checkpoint.clocks);
                self.now = LocalTime(replay.clock.unix_ms(checkpoint.clocks.at));
                true
            }
            Entry::Totals(totals) => {
                self.sources[index].held_totals = Some(*totals);
                false
            }
            Entry::Record(record) => self.admits_record(replay, index, record),
            Entry::Stall(stall) => {
                let start = stall.call.start;
                // A watched program's stalls come in no strict order, and do not end the excerpt.
                match self.place_of(replay, start, start.saturating_add(stall.call.took)) {
                    Place::Within => self.admits_within(replay, index),
                    Place::Before | Place::After => false,
                }
            }
            Entry::Loan(loan) => self.admits_loan(replay, index, loan),
            Entry::Set(record) => match self.place_of(replay, record.stamp, record.stamp) {
                Place::Within => self.admits_within(replay, index),
                Place::Before | Place::After => false,
            },
            Entry::End(end) => self.admits_end(replay, index, end),
            // These sum up the whole file.
            Entry::Aggregates(_) | Entry::Digest(_) => false,
            _ => true,
        }
    }

    /// Admits an entry that lies in the period, which for its source begins with the first such.
    fn admits_within(&mut self, replay: &mut Replay, index: usize) -> bool {
        self.sources[index].place != Place::Before || self.advance(replay, index, Place::Within)
    }

    fn admits_record(&mut self, replay: &mut Replay, index: usize, record: &Record) -> bool {
        let first_span = record.spans.as_slice().first();
        let start = first_span.map_or(record.complete_at, |span| span.start);
        let mut place = self.place_of(replay, start, record.done_at);
        let source = &mut self.sources[index];
        if (source.place, place) == (Place::Within, Place::After)
            && record.missed() > 0
            && replay.analyses.each[index].aggregates.incidents.under_way().is_some()
            && source.records_past_period < MAX_RECORDS_PAST_PERIOD
        {
            source.records_past_period += 1;
            place = Place::Within;
        }
        self.advance(replay, index, place)
    }

    fn admits_loan(&mut self, replay: &mut Replay, index: usize, loan: &LoanRecord) -> bool {
        self.learn_untaken_count(replay, index, loan.untaken);
        let ended_at = loan.complete_at.saturating_add(loan.end_to_end());
        match self.place_of(replay, loan.complete_at, ended_at) {
            Place::Before => true,
            Place::Within => self.admits_within(replay, index),
            Place::After => {
                // The results that the period's last loan left untaken are counted by the next one.
                let is_next = !std::mem::replace(&mut self.sources[index].has_later_loan, true);
                let analysis = &mut replay.analyses.each[index];
                let is_admitted = is_next && analysis.aggregates.loans.follows_untaken(loan);
                if !is_admitted {
                    analysis.forget_contention();
                }
                is_admitted
            }
        }
    }

    fn place_of(&self, replay: &Replay, start: Nanos, end: Nanos) -> Place {
        if replay.clock.unix_ms(end) < self.period.since.0 {
            Place::Before
        } else if replay.clock.unix_ms(start) > self.period.until.0 {
            Place::After
        } else {
            Place::Within
        }
    }

    /// Moves a source on to the place of its next frame. Returns whether that frame is replayed.
    fn advance(&mut self, replay: &mut Replay, index: usize, place: Place) -> bool {
        let source = &mut self.sources[index];
        let previous = source.place;
        if previous == Place::After {
            replay.analyses.each[index].forget_contention();
            return false;
        }
        let held_totals = source.held_totals.take();
        let is_crossing = place > previous;
        let totals = &mut replay.sources[index].totals;
        if let Some(held) = held_totals {
            self.has_unplaced_frames |= is_crossing && held.fates() != totals.fates();
            if place != Place::After || previous == Place::Before {
                *totals = held;
            }
        }
        if is_crossing {
            source.place = place;
            if previous == Place::Before {
                replay.begin_afresh(index);
            }
        }
        if place == Place::After {
            replay.analyses.each[index].forget_contention();
        }
        place != Place::After
    }

    fn admits_end(&mut self, replay: &mut Replay, index: usize, end: &End) -> bool {
        self.learn_untaken_count(replay, index, end.untaken);
        // The last totals add the frames after the last record, which belong wherever the end does.
        let last_totals = self.sources[index].held_totals.take();
        let start = if end.tail.frames.frames() > 0 { end.tail.time.start } else { end.at };
        let place = self.place_of(replay, start, end.at);
        let is_admitted = self.advance(replay, index, place) && place == Place::Within;
        if let Some(totals) = last_totals.filter(|_| is_admitted) {
            replay.sources[index].totals = totals;
        }
        is_admitted
    }

    /// The consumer's count of untaken results covers the whole run. Without an earlier count to
    /// compare it with, none of it can be put down to the period.
    fn learn_untaken_count(&mut self, replay: &mut Replay, index: usize, count: Option<u64>) {
        let Some(count) = count else { return };
        if std::mem::take(&mut self.sources[index].lacks_untaken_count) {
            replay.analyses.each[index].aggregates.loans.disregard_untaken(count);
        }
    }

    /// Leaves in `replay` only what lies in the period. Call this after the last entry.
    pub(crate) fn finish(&mut self, replay: &mut Replay) {
        for (index, source) in self.sources.iter_mut().enumerate() {
            if source.place == Place::Before {
                replay.begin_afresh(index);
            } else if let Some(totals) = source.held_totals.take()
                && source.place == Place::Within
                && self.now <= self.period.until
            {
                replay.sources[index].totals = totals;
            }
        }
    }
}

//! From a driver's stamp to the moment at which its frame was complete.
//!
//! A driver's flags cannot be trusted: Tegra's say monotonic and end of frame, where the stamp is
//! the start of the frame on another clock. So the clock is the first on which a frame's age is
//! plausible. Nor can every stamp be trusted: where one cannot be true, the frame's arrival counts.

use std::path::Path;

use super::arrival::Arrivals;
use super::stream::Proof;
use super::tegra::Chip;
use crate::base::time::{self, MILLISECOND, Nanos, SECOND};
use crate::timing::Timestamp;

const OLDEST_PLAUSIBLE: i64 = SECOND as i64;
/// What rounding, and an offset that was read once, may put a stamp off by.
const TOLERANCE: i64 = 2 * MILLISECOND as i64;
/// While frames are timed by their arrival, no wait is longer, so that a late wake-up shows.
const SHORT_WAIT: Nanos = 2 * MILLISECOND;
/// So many rejected stamps in a row, each later than the last, show that the clock has stepped.
const STAMPS_TO_A_STEP: u32 = 3;
/// An estimate may grow by one part in this many, as clocks drift.
const DRIFT: u64 = 10_000;
/// An estimate is made afresh from so many frames.
const WINDOW: u32 = 128;
/// A stream's first frames may all have waited, so the first estimate takes this many.
const FIRST_ESTIMATE: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Clock {
    Monotonic,
    Raw,
    /// Tegra's counter, which is this far ahead of the raw clock.
    Counter(i64),
    Realtime,
    Unknown,
}

impl Clock {
    /// `first` is the stamp of a frame that has just been dequeued. `root` is that of `/sys`.
    fn find(first: Nanos, is_tegra: bool, root: &Path) -> Self {
        let published = root.join("sys/devices/system/clocksource/clocksource0/offset_ns");
        let published = std::fs::read_to_string(published).ok();
        let offsets =
            [published.and_then(|text| text.trim().parse().ok()), time::counter_ahead_of_raw()];
        let tegras = offsets.into_iter().flatten().map(Self::Counter).chain([Self::Raw]);
        let mut clocks =
            tegras.filter(|_| is_tegra).chain([Self::Monotonic, Self::Raw, Self::Realtime]);
        let is_plausible = |clock: &Self| (0..OLDEST_PLAUSIBLE).contains(&clock.age_of(first));
        clocks.find(is_plausible).unwrap_or(Self::Unknown)
    }

    fn now(self) -> Nanos {
        match self {
            Self::Monotonic | Self::Unknown => time::now(),
            Self::Raw => time::raw(),
            Self::Counter(ahead) => time::raw().wrapping_add_signed(ahead),
            Self::Realtime => time::now().wrapping_add_signed(time::unix_offset()),
        }
    }

    fn age_of(self, stamp: Nanos) -> i64 {
        self.now().wrapping_sub(stamp) as i64
    }
}

/// What a driver's stamps mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Point {
    EndOfFrame,
    /// With the time from there to the frame's end, if the user gave it.
    StartOfFrame(Option<Nanos>),
    /// Nano's low-latency mode stamps a buffer as it arms it, when the frame two before has ended.
    /// After a drop or a trigger's pause that is any time earlier, so it says nothing of its frame.
    Arming,
}

impl Point {
    pub(super) fn of(proof: &Proof, chip: Option<Chip>, readout: Option<Nanos>) -> Self {
        // That mode also advances the sequence every millisecond, which shows it in a container.
        let has_racing_sequence = proof.frame.sequence > proof.frames_before + 4;
        match chip {
            Some(Chip::Nano) => Self::Arming,
            Some(Chip::Unknown) if has_racing_sequence => Self::Arming,
            Some(_) => Self::StartOfFrame(readout),
            None if proof.frame.is_stamped_at_start => Self::StartOfFrame(readout),
            None => Self::EndOfFrame,
        }
    }
}

/// The time from a stamp to its frame's end, estimated as the least age of a frame at its dequeue.
/// On an unknown clock it includes the offset.
struct LeastAge {
    estimate: Option<i64>,
    /// The three least of this window, rising. The first two may be of short frames or wrong stamps.
    least: [i64; 3],
    frames: u32,
    last_at: Nanos,
}

impl LeastAge {
    const NONE: Self = Self { estimate: None, least: [i64::MAX; 3], frames: 0, last_at: 0 };

    fn add(&mut self, age: i64, now: Nanos) {
        self.least[2] = self.least[2].min(age);
        self.least.sort_unstable();
        self.frames += 1;
        let drift = (now.saturating_sub(self.last_at) / DRIFT) as i64;
        self.last_at = now;
        self.estimate = match self.estimate {
            Some(estimate) if self.frames < WINDOW => {
                Some(estimate.saturating_add(drift).min(self.least[2]))
            }
            _ => (self.frames >= FIRST_ESTIMATE).then_some(self.least[2]),
        };
        if self.frames == WINDOW {
            self.least = Self::NONE.least;
            self.frames = 0;
        }
    }
}

/// From a stamp to its frame's end.
enum Lead {
    Known(i64),
    Estimated(LeastAge),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Sound,
    /// The stamp cannot be true.
    Rejected,
    /// The stamp is the first that counts since the driver's clock has stepped.
    Stepped,
}

pub(super) struct Placed {
    pub(super) complete_at: Nanos,
    /// How long before that the frame was stamped. Zero if that is not known.
    pub(super) readout: Nanos,
    pub(super) verdict: Verdict,
}

/// No method but `new` and `describe` allocates.
pub(super) struct Stamper {
    clock: Clock,
    /// Not on an unknown clock, nor after a step. Only differences mean anything then.
    is_offset_known: bool,
    point: Point,
    lead: Lead,
    last_sound: Option<Nanos>,
    /// If the last stamp was rejected: that stamp, and how many have been in a row, each later.
    rejected: Option<(Nanos, u32)>,
    sound_in_a_row: u32,
    pub(super) arrivals: Arrivals,
}

impl Stamper {
    /// `first` is the stamp of a frame that has just been dequeued. `root` is that of `/sys`.
    pub(super) fn new(
        first: Nanos,
        point: Point,
        period: Nanos,
        is_tegra: bool,
        root: &Path,
    ) -> Self {
        Self::on(Clock::find(first, is_tegra, root), first, point, period)
    }

    fn on(clock: Clock, first: Nanos, point: Point, period: Nanos) -> Self {
        let is_offset_known = clock != Clock::Unknown;
        let lead = match point {
            _ if !is_offset_known => Lead::Estimated(LeastAge::NONE),
            Point::EndOfFrame => Lead::Known(0),
            Point::StartOfFrame(Some(readout)) => Lead::Known(readout as i64),
            Point::StartOfFrame(None) | Point::Arming => Lead::Estimated(LeastAge::NONE),
        };
        Self {
            clock,
            is_offset_known,
            point,
            lead,
            // On no clock, the first stamp may itself be the one that is wrong.
            last_sound: is_offset_known.then_some(first),
            rejected: None,
            sound_in_a_row: WINDOW,
            arrivals: Arrivals::new(period),
        }
    }

    pub(super) fn describe(&self) -> Timestamp {
        let clock = match self.clock {
            Clock::Monotonic => "monotonic",
            Clock::Raw => "monotonic_raw",
            Clock::Counter(_) => "tsc",
            Clock::Realtime => "realtime",
            Clock::Unknown => "unknown",
        };
        let point = match self.point {
            Point::EndOfFrame => Timestamp::END_OF_FRAME,
            Point::StartOfFrame(_) => Timestamp::START_OF_FRAME,
            Point::Arming => Timestamp::ARMING,
        };
        let estimated = matches!(self.lead, Lead::Estimated(_));
        Timestamp { clock: clock.into(), point: point.into(), estimated, rejected: 0 }
    }

    fn lead(&self) -> Option<i64> {
        match &self.lead {
            Lead::Known(lead) => Some(*lead),
            Lead::Estimated(least_age) => least_age.estimate,
        }
    }

    /// How long the frame thread may wait for a frame at a time.
    pub(super) fn longest_wait(&self) -> Nanos {
        let has_good_stamps = self.lead().is_some() && self.sound_in_a_row >= WINDOW;
        if has_good_stamps { Nanos::MAX } else { SHORT_WAIT }
    }

    /// For a frame that has just been dequeued, from a buffer that was `queued_at`.
    pub(super) fn place(&mut self, stamp: Nanos, queued_at: Nanos) -> Placed {
        self.place_at(stamp, queued_at, self.clock.age_of(stamp), time::now())
    }

    fn place_at(&mut self, stamp: Nanos, queued_at: Nanos, age: i64, now: Nanos) -> Placed {
        let arrived_at = self.arrivals.estimate(queued_at, now);
        if self.point == Point::Arming {
            self.arrivals.note_frame(arrived_at, false, now);
            return Placed { complete_at: arrived_at, readout: 0, verdict: Verdict::Sound };
        }

        let since_queued = now.saturating_sub(queued_at);
        let is_possible = self.is_possible(stamp, age, now - arrived_at, since_queued);
        let verdict = self.judge(stamp, is_possible);
        let is_rejected = verdict == Verdict::Rejected;
        if let Lead::Estimated(least_age) = &mut self.lead
            && !is_rejected
        {
            least_age.add(age, now);
        }
        // The estimate may have changed with this frame, whose stamp was not held against the new one.
        let waited = self
            .lead()
            .map(|lead| age.saturating_sub(lead).max(0))
            .filter(|&waited| !is_rejected && waited <= since_queued as i64 + TOLERANCE);
        let complete_at = waited.map_or(arrived_at, |waited| now.saturating_sub(waited as Nanos));
        self.arrivals.note_frame(complete_at, waited.is_some(), now);
        let readout = if self.is_offset_known && !is_rejected {
            (age.max(0) as Nanos).saturating_sub(now - complete_at)
        } else {
            0
        };
        Placed { complete_at, readout, verdict }
    }

    /// The frame has waited for `by_arrival` if its stamp is left aside, and for `at_most`.
    fn is_possible(&self, stamp: Nanos, age: i64, by_arrival: Nanos, at_most: Nanos) -> bool {
        let has_advanced = self.last_sound.is_none_or(|last| is_later(stamp, last));
        let is_on_its_clock = !self.is_offset_known || age >= -TOLERANCE;
        let Some(lead) = self.lead() else { return has_advanced && is_on_its_clock };
        // A driver may hand a frame over late. But after a wrong stamp, one that seems to say so is
        // more likely from a clock that has stepped back.
        let longest = match self.rejected {
            Some(_) => at_most.min(by_arrival + self.arrivals.interval() / 2),
            None => at_most,
        };
        let waits = -OLDEST_PLAUSIBLE..=longest as i64 + TOLERANCE;
        has_advanced && is_on_its_clock && waits.contains(&age.saturating_sub(lead))
    }

    fn judge(&mut self, stamp: Nanos, is_possible: bool) -> Verdict {
        let rejected_before = self.rejected.take().filter(|&(last, _)| is_later(stamp, last));
        let rejected_before = rejected_before.map_or(0, |(_, count)| count);
        if !is_possible && rejected_before < STAMPS_TO_A_STEP {
            self.rejected = Some((stamp, rejected_before + 1));
            self.sound_in_a_row = 0;
            return Verdict::Rejected;
        }
        self.last_sound = Some(stamp);
        self.sound_in_a_row = self.sound_in_a_row.saturating_add(1);
        if is_possible {
            return Verdict::Sound;
        }
        self.is_offset_known = false;
        self.lead = Lead::Estimated(LeastAge::NONE);
        Verdict::Stepped
    }
}

/// A driver's clock may wrap.
fn is_later(stamp: Nanos, than: Nanos) -> bool {
    stamp.wrapping_sub(than) as i64 > 0
}

#[cfg(test)]
mod tests;

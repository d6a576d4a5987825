//! From a driver's stamp to the moment at which its frame was complete.
//!
//! A driver's flags cannot be trusted: Tegra's say monotonic and end of frame, where the stamp is
//! the start of the frame on another clock. So the clock is the first on which a frame's age is
//! plausible.

use std::path::Path;

use crate::ledger::Timestamp;
use crate::sys::v4l2::Dequeued;
use crate::time::{self, Nanos, SECOND};

const OLDEST_PLAUSIBLE: Nanos = SECOND;
/// An estimate is the least delay seen, and may grow by one part in this many, as clocks drift.
const DRIFT: u64 = 10_000;
/// It is made afresh from so many frames, or one that came short would spoil it for minutes.
const WINDOW: u32 = 128;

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

pub(super) struct Stamper {
    clock: Clock,
    is_at_start: bool,
    is_estimated: bool,
    /// From a stamp to its frame's end. On an unknown clock, the offset too.
    lead: i64,
    /// The least age in this window, and its frames so far.
    window: (i64, u32),
    last_at: Nanos,
}

impl Stamper {
    /// `first` has just been dequeued. `root` is that of `/sys`.
    pub(super) fn find(
        first: &Dequeued,
        is_tegra: bool,
        readout: Option<Nanos>,
        root: &Path,
    ) -> Self {
        let published = std::fs::read_to_string(
            root.join("sys/devices/system/clocksource/clocksource0/offset_ns"),
        )
        .ok();
        let counters =
            [published.and_then(|text| text.trim().parse().ok()), time::counter_ahead_of_raw()];
        let tegras = counters
            .into_iter()
            .flatten()
            .map(Clock::Counter)
            .chain([Clock::Raw])
            .filter(|_| is_tegra);
        let mut clocks = tegras.chain([Clock::Monotonic, Clock::Raw, Clock::Realtime]);
        let is_plausible =
            |clock: &Clock| (0..OLDEST_PLAUSIBLE as i64).contains(&clock.age_of(first.stamp));
        let (clock, is_at_start) = (
            clocks.find(is_plausible).unwrap_or(Clock::Unknown),
            is_tegra || first.is_stamped_at_start,
        );

        let is_estimated = clock == Clock::Unknown || is_at_start && readout.is_none();
        let given = readout.filter(|_| is_at_start).unwrap_or(0) as i64;
        let lead = if is_estimated { clock.age_of(first.stamp) } else { given };
        Self { clock, is_at_start, is_estimated, lead, window: (i64::MAX, 0), last_at: time::now() }
    }

    pub(super) fn describe(&self) -> Timestamp {
        let clock = match self.clock {
            Clock::Monotonic => "monotonic",
            Clock::Raw => "monotonic_raw",
            Clock::Counter(_) => "tsc",
            Clock::Realtime => "realtime",
            Clock::Unknown => "unknown",
        };
        let point =
            if self.is_at_start { Timestamp::START_OF_FRAME } else { Timestamp::END_OF_FRAME };
        Timestamp { clock: clock.into(), point: point.into(), estimated: self.is_estimated }
    }

    /// When the frame was complete, and how long before that it was stamped. A stamp from the
    /// future, or from before the last frame, is replaced with the present.
    pub(super) fn place(&mut self, stamp: Nanos) -> (Nanos, Nanos) {
        let (age, now) = (self.clock.age_of(stamp), time::now());
        let since_last = now - self.last_at;
        // A readout takes time, so a stamp that says otherwise teaches nothing.
        if self.is_estimated && (age >= 0 || self.clock == Clock::Unknown) {
            self.lead = self.lead.saturating_add((since_last / DRIFT) as i64).min(age);
            self.window = (self.window.0.min(age), self.window.1 + 1);
            if self.window.1 == WINDOW {
                self.lead = std::mem::replace(&mut self.window, (i64::MAX, 0)).0;
            }
        }
        let mut waited = u64::try_from(age.saturating_sub(self.lead)).unwrap_or(0);
        if waited > since_last + OLDEST_PLAUSIBLE / 10 {
            waited = 0;
            self.lead = if self.clock == Clock::Unknown { age } else { self.lead };
        }
        self.last_at = self.last_at.max(now.saturating_sub(waited));
        let readout =
            if self.clock == Clock::Unknown { 0 } else { self.lead.min(age).max(0) as Nanos };
        (now.saturating_sub(waited), readout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MILLISECOND;

    const OFFSET: &str = "sys/devices/system/clocksource/clocksource0/offset_ns";

    fn stamper(
        stamp: Nanos,
        is_tegra: bool,
        readout: Option<Nanos>,
        files: &[(&str, &str)],
    ) -> Stamper {
        let root = tempfile::tempdir().unwrap();
        crate::board::lay_out(root.path(), files);
        let first = Dequeued {
            index: 0,
            sequence: 0,
            stamp,
            is_stamped_at_start: false,
            is_flagged_bad: false,
            bytes_used: [0; 8],
            data_offsets: [0; 8],
        };
        Stamper::find(&first, is_tegra, readout, root.path())
    }

    #[test]
    fn tegras_clock_is_found_with_its_offset_and_estimated_without() {
        // No counter of the machine that runs this is so far ahead.
        const AHEAD: Nanos = 9_000_000_000 * MILLISECOND;
        let stamp = || time::raw() + AHEAD - 12 * MILLISECOND;
        let mut known =
            stamper(stamp(), true, Some(10 * MILLISECOND), &[(OFFSET, "9000000000000000\n")]);
        let Timestamp { clock, point, estimated } = known.describe();
        assert_eq!((clock.as_str(), point.as_str(), estimated), ("tsc", "start_of_frame", false));
        let before = time::now();
        let (complete_at, readout) = known.place(stamp());
        assert!(
            readout == 10 * MILLISECOND
                && complete_at <= time::now() - 2 * MILLISECOND
                && complete_at + SECOND > before
        );

        let unknown = stamper(stamp(), true, None, &[]).describe();
        assert!(unknown.clock == "unknown" && unknown.estimated);
    }

    #[test]
    fn one_frame_that_came_short_is_soon_forgotten() {
        let mut stamper = stamper(time::now() - MILLISECOND, true, None, &[]);
        (stamper.clock, stamper.lead) = (Clock::Monotonic, MILLISECOND as i64);
        let readouts = (0..=WINDOW).map(|_| stamper.place(time::now() - 90 * MILLISECOND).1);
        assert!(readouts.fold(0, |_, last| last) >= 90 * MILLISECOND);
    }

    #[test]
    fn no_stamp_gives_a_negative_or_absurd_latency() {
        for first in [time::now(), 5] {
            let mut stamper = stamper(first, false, None, &[]);
            time::skip_ahead(3600 * SECOND);
            stamper.place(first + 3600 * SECOND);
            for stamp in
                [0, u64::MAX, time::now() + 30 * SECOND, time::now() - 30 * SECOND, 1 << 63]
            {
                let (before, (complete_at, _)) = (time::now(), stamper.place(stamp));
                assert!((before - 10 * SECOND..=time::now()).contains(&complete_at), "{stamp}");
            }
        }
    }
}

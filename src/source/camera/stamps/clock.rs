//! Finds the clock that a driver's stamps are on.
//!
//! A driver's flags cannot be trusted: Tegra's say "monotonic", although its stamps are on another
//! clock. So the clocks are tried in turn, and the first on which a fresh stamp is recent is taken.

use std::path::Path;

use crate::base::time::{self, Nanos, SECOND};

/// A frame that has just been dequeued was stamped less than this long ago.
pub(super) const MAX_PLAUSIBLE_AGE: i64 = SECOND as i64;
/// Tegra's kernel publishes here how far its counter is ahead of the raw clock.
pub(super) const TEGRA_OFFSET_FILE: &str = "sys/devices/system/clocksource/clocksource0/offset_ns";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clock {
    Monotonic,
    MonotonicRaw,
    /// Tegra's hardware counter (TSC).
    TegraCounter {
        ahead_of_raw: i64,
    },
    Realtime,
    /// No clock fits, so only the differences between stamps mean anything.
    Unknown,
}

impl Clock {
    /// Returns the clock of `stamp`, whose frame has just been dequeued. `root` holds `/sys`.
    pub(super) fn find(stamp: Nanos, is_tegra: bool, root: &Path) -> Self {
        let mut candidates = Vec::new();
        if is_tegra {
            let offsets = [read_tegra_offset(root), time::counter_ahead_of_raw()];
            for ahead_of_raw in offsets.into_iter().flatten() {
                candidates.push(Self::TegraCounter { ahead_of_raw });
            }
            candidates.push(Self::MonotonicRaw);
        }
        candidates.extend([Self::Monotonic, Self::MonotonicRaw, Self::Realtime]);
        let is_plausible = |clock: &Self| (0..MAX_PLAUSIBLE_AGE).contains(&clock.age_of(stamp));
        candidates.into_iter().find(is_plausible).unwrap_or(Self::Unknown)
    }

    /// Returns the name that the report gives this clock.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Monotonic => "monotonic",
            Self::MonotonicRaw => "monotonic_raw",
            Self::TegraCounter { .. } => "tsc",
            Self::Realtime => "realtime",
            Self::Unknown => "unknown",
        }
    }

    /// Returns how long ago `stamp` was, which is negative for a stamp in the future. On an unknown
    /// clock the result includes that clock's offset.
    pub(super) fn age_of(self, stamp: Nanos) -> i64 {
        self.now().wrapping_sub(stamp) as i64
    }

    fn now(self) -> Nanos {
        match self {
            Self::Monotonic | Self::Unknown => time::now(),
            Self::MonotonicRaw => time::raw(),
            Self::TegraCounter { ahead_of_raw } => time::raw().wrapping_add_signed(ahead_of_raw),
            Self::Realtime => time::now().wrapping_add_signed(time::unix_offset()),
        }
    }
}

fn read_tegra_offset(root: &Path) -> Option<i64> {
    std::fs::read_to_string(root.join(TEGRA_OFFSET_FILE)).ok()?.trim().parse().ok()
}

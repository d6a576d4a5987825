//! Unix times as dates and times of day, in the zone that `TZ` or `/etc/localtime` names.

use std::fmt::{self, Display, Formatter};
use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};

/// The local zone, which is UTC if the system names none.
pub(crate) static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

/// The start of 2020. A clock that shows an earlier time has not been set since the boot.
const EARLIEST_SET_CLOCK_MS: i64 = 1_577_836_800_000;

/// A Unix time in milliseconds. It displays as in `2027-01-01 03:10:02`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LocalTime(pub(crate) i64);

impl LocalTime {
    #[cfg(feature = "run")]
    pub(crate) fn now() -> Self {
        Self(Timestamp::now().as_millisecond())
    }

    /// Returns whether this can be the reading of a clock that has been set.
    pub(crate) fn is_plausible(self) -> bool {
        self.0 >= EARLIEST_SET_CLOCK_MS
    }

    fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::UNIX_EPOCH)
    }

    /// Formats the local time as `strftime` does.
    pub(crate) fn format(self, format: &str) -> String {
        self.timestamp().to_zoned_datetime(ZONE.clone()).strftime(format).to_string()
    }

    /// Returns the zone's offset from UTC at this time, in milliseconds.
    pub(crate) fn utc_offset_ms(self) -> i64 {
        i64::from(ZONE.to_offset(self.timestamp()).seconds()) * 1000
    }

    pub(crate) fn time_of_day(self) -> String {
        self.format("%H:%M:%S")
    }

    /// Returns the zone, as in `CET (UTC+01:00)`.
    pub(crate) fn zone(self) -> String {
        let offset = self.format("UTC%:z");
        match self.format("%Z") {
            name if name == "UTC" && offset == "UTC+00:00" => name,
            // Some zones have only a number for their name.
            name if name.starts_with(['+', '-']) => offset,
            name => format!("{name} ({offset})"),
        }
    }

    pub(crate) fn date_and_zone(self) -> String {
        format!("{} {}", self.format("%Y-%m-%d"), self.zone())
    }

    /// Returns the time from this to `end`, with each date and zone that it takes to be clear.
    pub(crate) fn until(self, end: Self) -> String {
        if self.date_and_zone() == end.date_and_zone() {
            format!("{self} to {} {}", end.time_of_day(), end.zone())
        } else if self.zone() == end.zone() {
            format!("{self} to {end} {}", end.zone())
        } else {
            format!("{self} {} to {end} {}", self.zone(), end.zone())
        }
    }

    /// Returns the time in the form of RFC 3339, with milliseconds.
    pub(crate) fn rfc_3339(self) -> String {
        self.format("%Y-%m-%dT%H:%M:%S%.3f%:z")
    }

    /// Returns the time in UTC, as a part of a file's name.
    pub(crate) fn in_file_name(self) -> String {
        self.timestamp().strftime("%Y%m%dT%H%M%SZ").to_string()
    }
}

/// Splits items that are in the order of their times into days. Each day comes with its date and zone.
pub(crate) fn by_day<T>(
    items: &[T],
    time_of: fn(&T) -> LocalTime,
) -> impl Iterator<Item = (String, &[T])> {
    let day_of = move |item: &T| time_of(item).date_and_zone();
    items.chunk_by(move |a, b| day_of(a) == day_of(b)).map(move |day| (day_of(&day[0]), day))
}

impl Display for LocalTime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(&self.format("%Y-%m-%d %H:%M:%S"))
    }
}

/// In JSON it is the number of milliseconds.
impl Serialize for LocalTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.0)
    }
}

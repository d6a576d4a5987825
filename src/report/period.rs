//! The values of `--since` and `--until`, as people type them.

use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use crate::base::error::{Error, Result};
use crate::base::local_time::LocalTime;
use crate::recording::Period;

const REMEDY: &str = "give a time ago, as in 1h or 20min; a time of day, as in 03:10; or a date, as \
                      in 2027-01-31 or '2027-01-31 03:10'";

/// One end of the period of a [`History`](super::History).
#[derive(Clone, Copy, Debug)]
pub struct When(Kind);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Ago(SignedDuration),
    TimeOfDay(Time),
    /// A day, with or without a time of it.
    Local(Day, Option<Time>),
    Exact(Timestamp),
}

#[derive(Clone, Copy, Debug)]
enum Day {
    Today,
    Yesterday,
    Date(Date),
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(
                "M is ambiguous: write min for minutes, or a number of days, as in 30d".into()
            );
        }
        let text = text.trim().to_lowercase();
        let kind = exact(&text).map(Kind::Exact);
        let kind = kind.or_else(|| time_of_day(&text).map(Kind::TimeOfDay));
        kind.or_else(|| local(&text)).or_else(|| ago(&text)).map(Self).ok_or(REMEDY.into())
    }
}

/// Logs often set the zone apart, as in `2027-01-31 03:10 UTC` or `2027-01-31 03:10 +0100`.
fn exact(text: &str) -> Option<Timestamp> {
    text.replace(" utc", "z").replace(" +", "+").replace(" -", "-").parse().ok()
}

fn time_of_day(text: &str) -> Option<Time> {
    let formats = ["%H:%M", "%H:%M:%S", "%H:%M:%S%.f", "%I:%M %p", "%I:%M%p", "%I %p", "%I%p"];
    formats.iter().find_map(|format| Time::strptime(format, text).ok())
}

fn local(text: &str) -> Option<Kind> {
    let separator = if text.contains(' ') || !text.contains(':') { ' ' } else { 't' };
    let (day, time) = match text.split_once(separator) {
        Some((day, time)) => (day, Some(time_of_day(time.trim())?)),
        None => (text, None),
    };
    let day = match day {
        "today" => Day::Today,
        "yesterday" => Day::Yesterday,
        // With a shorter year, the order of the three numbers would be a guess.
        _ if day.find('-') == Some(4) => Day::Date(Date::strptime("%Y-%m-%d", day).ok()?),
        _ => return None,
    };
    Some(Kind::Local(day, time))
}

fn ago(text: &str) -> Option<Kind> {
    let span = if text == "now" { Span::new() } else { text.parse().ok()? };
    let duration = span.abs().to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Some(Kind::Ago(duration))
}

/// Which end of the period a value is. Where it could mean two moments, the period is made the wider.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Since,
    Until,
}

struct Calendar<'a> {
    now: Timestamp,
    zone: &'a TimeZone,
}

impl Calendar<'_> {
    /// A time of day is the first one from `after` on. Without that, it is the latest one that is past,
    /// or for `--until` the nearest.
    fn resolve(
        &self,
        when: When,
        end: End,
        after: Option<Timestamp>,
    ) -> Result<Timestamp, jiff::Error> {
        let today = self.zone.to_datetime(self.now).date();
        match when.0 {
            Kind::Ago(duration) => self.now.checked_sub(duration),
            Kind::Exact(timestamp) => Ok(timestamp),
            Kind::Local(day, time) => {
                let date = match day {
                    Day::Today => today,
                    Day::Yesterday => today.yesterday()?,
                    Day::Date(date) => date,
                };
                let whole_day = if end == End::Since { Time::MIN } else { Time::MAX };
                self.moment(date.to_datetime(time.unwrap_or(whole_day)), end)
            }
            Kind::TimeOfDay(time) => {
                let on = |date: Date| self.moment(date.to_datetime(time), end);
                let Some(after) = after else {
                    let ahead = SignedDuration::from_hours(if end == End::Since { 0 } else { 12 });
                    let latest = self.now.checked_add(ahead)?;
                    return if on(today)? <= latest { on(today) } else { on(today.yesterday()?) };
                };
                let date = self.zone.to_datetime(after).date();
                if on(date)? >= after { on(date) } else { on(date.tomorrow()?) }
            }
        }
    }

    /// When summer time ends, an hour's times of day come twice.
    fn moment(&self, local: DateTime, end: End) -> Result<Timestamp, jiff::Error> {
        let moments = self.zone.to_ambiguous_timestamp(local);
        if end == End::Since { moments.earlier() } else { moments.later() }
    }
}

/// Returns the period between two values, either of which may be missing.
pub(super) fn period(
    since: Option<When>,
    until: Option<When>,
    now: Timestamp,
    zone: &TimeZone,
) -> Result<Period> {
    let calendar = Calendar { now, zone };
    let resolve = |when: Option<When>, end, after| {
        let moment = when.map(|when| calendar.resolve(when, end, after)).transpose();
        moment.map_err(|_| Error::settings(format!("that time is out of range: {REMEDY}")))
    };
    let start = resolve(since, End::Since, None)?;
    let is_start_relative = matches!(since, Some(When(Kind::Ago(_))));
    let end = resolve(until, End::Until, start.filter(|_| !is_start_relative))?;

    let local = |moment: Timestamp| LocalTime(moment.as_millisecond());
    let period = Period {
        since: start.map_or(Period::ALWAYS.since, local),
        until: end.map_or(Period::ALWAYS.until, local),
    };
    if period.since >= period.until {
        return Err(Error::settings(format!(
            "--since is {}, and --until is {}: give an --until that is later",
            period.since, period.until
        )));
    }
    Ok(period)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns both ends in UTC. It is 09:00 in Berlin, on the day on which summer time ends.
    fn resolved(since: &str, until: &str) -> Result<[String; 2]> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2027-10-31T08:00:00Z".parse().unwrap();
        let parse = |text: &str| (!text.is_empty()).then(|| text.parse().expect(text));
        let period = period(parse(since), parse(until), now, &zone)?;
        Ok([period.since, period.until].map(|time| match Timestamp::from_millisecond(time.0) {
            Ok(moment) => moment.strftime("%d %H:%M:%S").to_string(),
            Err(_) => String::new(),
        }))
    }

    #[test]
    fn each_form_gives_the_period_that_is_meant() {
        for text in
            ["1h", "1H", "60min", "60m", "1 hour ago", "-1h", "08:00", " 8:00:00 ", "8:00 AM"]
        {
            assert_eq!(resolved(text, "").unwrap(), ["31 07:00:00", ""], "{text}");
        }
        for text in [
            "8am",
            "2027-10-31 07:00:00 UTC",
            "2027-10-31 09:00:00 +0200",
            "2027-10-31 08:00",
            "2027-10-31T08:00:00",
            "2027-10-31T07:00Z",
            "today 8:00",
        ] {
            assert_eq!(resolved("", text).unwrap(), ["", "31 07:00:00"], "{text}");
        }
        let cases = [
            ("03:10", "03:20", ["31 02:10:00", "31 02:20:00"]),
            ("08:55", "09:05", ["31 07:55:00", "31 08:05:00"]),
            ("23:50", "00:10", ["30 21:50:00", "30 22:10:00"]),
            ("02:10", "02:20", ["31 00:10:00", "31 01:20:00"]),
            ("2027-10-20 03:10", "03:20", ["20 01:10:00", "20 01:20:00"]),
            ("2d", "03:20", ["29 08:00:00", "31 02:20:00"]),
            ("yesterday", "yesterday", ["29 22:00:00", "30 21:59:59"]),
            ("1h", "09:05", ["31 07:00:00", "31 08:05:00"]),
            ("2d", "23:00", ["29 08:00:00", "30 21:00:00"]),
            ("1w", "now", ["24 08:00:00", "31 08:00:00"]),
        ];
        for (since, until, expected) in cases {
            assert_eq!(resolved(since, until).unwrap(), expected, "{since} to {until}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_refused() {
        for text in
            ["", "3", "0310", "25:00", "1M", "1 month", "01/02/2027", "01-02-27", "2027-02-30"]
        {
            assert!(text.parse::<When>().is_err(), "{text}");
        }
        assert!(resolved("1h", "2h").unwrap_err().to_string().contains("is later"));
        assert!(resolved("7000000d", "").unwrap_err().to_string().contains("out of range"));
    }
}

//! The report on a folder of recordings, as one page.

use std::fmt::{self, Display, Formatter};

use super::axis::LatencyAxis;
use super::escape::Escaped;
use super::incidents::write_incidents;
use super::page::{write_causes, write_culprits, write_head, write_key_figures};
use super::{charts, frames};
use crate::base::local_time::{LocalTime, by_day};
use crate::report::model::history::{Downtime, HistorySummary};
use crate::report::text::SOURCE_HEADINGS;
use crate::report::text::history::{Event, events, notes, shown_incidents, source_rows};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// The intervals between the ticks of the time axis, in seconds.
const TICK_INTERVALS: [i64; 17] = [
    1,
    2,
    5,
    10,
    30,
    MINUTE,
    2 * MINUTE,
    5 * MINUTE,
    10 * MINUTE,
    30 * MINUTE,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
    DAY,
    2 * DAY,
    7 * DAY,
];
const MAX_TICKS: i64 = 10;

pub(crate) struct HistoryPage<'a>(pub(crate) &'a HistorySummary);

impl Display for HistoryPage<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(history) = self;
        write_head(f, &history.path)?;
        let class = if history.has_trouble() { "bad" } else { "" };
        writeln!(f, r#"<h1 class="{class}">{}</h1>"#, Escaped(&history.verdict.text))?;
        let time = history.since.until(history.until);
        writeln!(f, r#"<p class="faint">{}<br>{}</p>"#, Escaped(&history.path), Escaped(time))?;
        write_key_figures(f, history.frames, history.latency_us)?;
        if let Some(sets) = &history.sets {
            writeln!(f, "<pre>{}</pre>", Escaped(crate::report::text::SetLines(sets)))?;
        }
        write_charts(f, history)?;
        let names_sources = history.sources.len() > 1;
        write_incidents(f, &shown_incidents(history), history.incident_count(), names_sources)?;
        write_events(f, history)?;
        write_causes(f, &history.verdict.causes)?;
        write_culprits(f, &history.culprits)?;
        frames::write_slowest(f, &history.slow_frames)?;
        write_sources(f, history)?;
        for (label, text) in notes(history) {
            writeln!(f, r#"<p class="note"><b>{label}</b> {}</p>"#, Escaped(text))?;
        }
        writeln!(f, "</html>")
    }
}

fn write_charts(f: &mut Formatter, history: &HistorySummary) -> fmt::Result {
    let period = history.period();
    let blank_of = |down: &Downtime| period.share_of(down.since)..period.share_of(down.until);
    let blanks: Vec<_> = history.downtimes.iter().map(blank_of).collect();
    for source in history.sources.iter().filter(|source| source.latency_us.count > 0) {
        writeln!(f, "<h2>Latency over time: {}</h2>", Escaped(&source.name))?;
        let draw_ticks = |f: &mut Formatter, axis: &LatencyAxis| draw_ticks(f, axis, history);
        charts::draw_buckets(f, &source.buckets, source.last_deadline, draw_ticks, &blanks)?;
    }
    Ok(())
}

/// Draws ticks at round times of day.
fn draw_ticks(f: &mut Formatter, axis: &LatencyAxis, history: &HistorySummary) -> fmt::Result {
    let seconds = history.until.0.saturating_sub(history.since.0) / 1000;
    let round = TICK_INTERVALS.into_iter().find(|interval| seconds / interval < MAX_TICKS);
    let interval = round.unwrap_or((seconds / MAX_TICKS / DAY + 1) * DAY);
    let local_start = history.since.0.saturating_add(history.since.utc_offset_ms());
    let to_first_ms = local_start.saturating_neg().rem_euclid(interval * 1000);
    for index in 0..=MAX_TICKS {
        let since_start = (interval * 1000).saturating_mul(index).saturating_add(to_first_ms);
        let time = LocalTime(history.since.0.saturating_add(since_start));
        if time > history.until {
            break;
        }
        let format = match interval {
            ..MINUTE => "%H:%M:%S",
            _ if time.time_of_day() == "00:00:00" => "%b %-d",
            MINUTE..DAY => "%H:%M",
            // After a change of the zone's offset, the ticks are an hour off midnight.
            _ => "%b %-d %H:%M",
        };
        axis.draw_x_tick(f, charts::x_at(history.period().share_of(time)), &time.format(format))?;
    }
    Ok(())
}

fn write_events(f: &mut Formatter, history: &HistorySummary) -> fmt::Result {
    let (events, heading) = events(history);
    if events.is_empty() {
        return Ok(());
    }
    writeln!(f, "<h2>Runs, {heading}</h2>")?;
    writeln!(f, r#"<table class="incidents">"#)?;
    for (date, of_one_day) in by_day(&events, |event| event.start) {
        writeln!(f, r#"<tr><th colspan="4">{}"#, Escaped(date))?;
        for Event { start, length, label, lines, is_bad } in of_one_day {
            let class = if *is_bad { "bad" } else { "" };
            let lines: Vec<_> = lines.iter().map(|line| Escaped(line).to_string()).collect();
            write!(f, "<tr><td>{}<td>{length}<td>{label}", start.time_of_day())?;
            writeln!(f, r#"<td class="{class}">{}"#, lines.join("<br>"))?;
        }
    }
    writeln!(f, "</table>")
}

fn write_sources(f: &mut Formatter, history: &HistorySummary) -> fmt::Result {
    if history.sources.is_empty() {
        return Ok(());
    }
    writeln!(f, "<h2>Latency</h2>")?;
    writeln!(f, r#"<table class="times"><tr><th><th>{}"#, SOURCE_HEADINGS.join("<th>"))?;
    for (name, cells) in source_rows(history) {
        writeln!(f, "<tr><td>{}<td>{}", Escaped(name), cells.join("<td>"))?;
    }
    writeln!(f, "</table>")
}

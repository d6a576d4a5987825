//! The report on a folder of recordings, as text.

use std::fmt::{self, Formatter};

use super::causes::{write_causes, write_culprits};
use super::incidents::{describe_step, write_incidents};
use super::layout::{format_time, write_cells, write_line};
use super::overview::SOURCE_HEADINGS;
use crate::base::local_time::{LocalTime, by_day};
use crate::base::plural::count_of;
use crate::base::printable::printable;
use crate::base::time::Elapsed;
use crate::report::model::IncidentSummary;
use crate::report::model::history::{Downtime, HistorySummary, RunSummary};
use crate::timing::Figures;

/// The JSON lists the others.
const INCIDENTS_SHOWN: usize = 30;
const EVENTS_SHOWN: usize = 60;
const FILES_PASSED_OVER_SHOWN: usize = 20;

/// A run or a downtime, as a row of the list of runs.
pub(crate) struct Event {
    pub(crate) start: LocalTime,
    pub(crate) length: Elapsed,
    /// The run's number, or nothing for a downtime.
    pub(crate) label: String,
    pub(crate) lines: Vec<String>,
    pub(crate) is_bad: bool,
}

impl Event {
    fn of_run(run: &RunSummary) -> Self {
        let frames = count_of(run.frames.total, "frame");
        let missed = run.frames.missed();
        let end_to_end = match run.missed_end_to_end {
            0 => String::new(),
            missed => format!(", {missed} missed end to end"),
        };
        let ending = run.describe_ending();
        let mut lines = vec![format!("{frames}, {missed} missed{end_to_end}; {ending}")];
        lines.extend(match &run.files[..] {
            [] => None,
            [only] => Some(format!("in {only}")),
            [first, .., last] => Some(format!("in {} files, {first} to {last}", run.files.len())),
        });
        if run.began_earlier {
            lines.push(format!(
                "it began earlier: the files of {}, {} missed, are not here",
                count_of(run.absent.total, "frame"),
                run.absent.missed
            ));
        }
        if !run.started.is_plausible() {
            lines.push("the system clock was not set, so its times are wrong".into());
        } else if let Some(step_ms) = run.clock_step_ms {
            lines.push(describe_step(step_ms));
        }
        Self {
            start: run.started,
            length: Elapsed(run.length_us()),
            label: format!("run {}", run.number),
            lines,
            is_bad: run.ending.is_bad(),
        }
    }

    fn of_downtime(downtime: &Downtime) -> Self {
        Self {
            start: downtime.since,
            length: Elapsed(downtime.length_us),
            label: String::new(),
            lines: vec![downtime.describe().into()],
            is_bad: false,
        }
    }
}

/// Returns the latest runs and downtimes in order, and a heading for their list without its first word.
pub(crate) fn events(history: &HistorySummary) -> (Vec<Event>, String) {
    let mut events: Vec<_> = history.runs.iter().map(Event::of_run).collect();
    events.extend(history.downtimes.iter().map(Event::of_downtime));
    events.sort_by_key(|event| event.start);
    let latest = events.split_off(events.len().saturating_sub(EVENTS_SHOWN));
    let mut heading = String::from("and the time between them");
    if !events.is_empty() {
        heading += &format!(": the latest {EVENTS_SHOWN} of {}", events.len() + latest.len());
    }
    (latest, heading)
}

pub(crate) fn shown_incidents(history: &HistorySummary) -> Vec<&IncidentSummary> {
    let incidents = history.incidents.iter().map(|dated| &dated.incident);
    IncidentSummary::worst_in_order(incidents, INCIDENTS_SHOWN)
}

/// Returns the warnings and the files that were passed over, each with its label.
pub(crate) fn notes(history: &HistorySummary) -> Vec<(&'static str, String)> {
    let mut notes: Vec<_> = history.warnings.iter().map(|text| ("warning", text.clone())).collect();
    for file in history.passed_over.iter().take(FILES_PASSED_OVER_SHOWN) {
        notes.push(("left out", file.reason.clone()));
    }
    match history.passed_over.len().saturating_sub(FILES_PASSED_OVER_SHOWN) {
        0 => {}
        others => notes.push(("left out", format!("{others} more, which --json lists"))),
    }
    notes
}

/// Returns a row of latencies for each source, and one of end-to-end times where they were measured.
pub(crate) fn source_rows(history: &HistorySummary) -> Vec<(String, [String; 6])> {
    let times = |figures: Figures| [figures.p50, figures.p99, figures.max].map(format_time);
    let mut rows = Vec::new();
    for source in &history.sources {
        let [p50, p99, max] = times(source.latency_us);
        let deadline = source.deadline_us.map_or("various".into(), |us| format_time(Some(us)));
        let [frames, missed] = [source.frames.total, source.frames.missed()].map(|n| n.to_string());
        rows.push((printable(&source.name), [frames, missed, p50, p99, max, deadline]));
        if source.end_to_end_us.count > 0 {
            let [p50, p99, max] = times(source.end_to_end_us);
            let loans = source.end_to_end_us.count.to_string();
            rows.push((
                "  end to end".into(),
                [loans, String::new(), p50, p99, max, String::new()],
            ));
        }
    }
    rows
}

pub(crate) fn write_history(f: &mut Formatter, history: &HistorySummary) -> fmt::Result {
    write_line(f, "history", printable(&history.path))?;
    write_line(f, "time", history.since.until(history.until))?;
    write_line(f, "verdict", &history.verdict.text)?;
    if !history.sources.is_empty() {
        write_line(f, "frames", format!("{}: {}", history.frames.total, history.frames))?;
        if let Some(sets) = &history.sets {
            write!(f, "{}", super::SetLines(sets))?;
        }
        writeln!(f)?;
        write_cells(f, "latency", SOURCE_HEADINGS)?;
        for (name, cells) in source_rows(history) {
            write_cells(f, &name, cells)?;
        }
    }
    write_events(f, history)?;
    let names_sources = history.sources.len() > 1;
    write_incidents(f, &shown_incidents(history), history.incident_count(), names_sources)?;
    write_causes(f, &history.verdict.causes)?;
    write_culprits(f, &history.culprits)?;
    let notes = notes(history);
    if !notes.is_empty() {
        writeln!(f)?;
    }
    notes.into_iter().try_for_each(|(label, text)| write_line(f, label, text))
}

fn write_events(f: &mut Formatter, history: &HistorySummary) -> fmt::Result {
    let (events, heading) = events(history);
    if events.is_empty() {
        return Ok(());
    }
    writeln!(f, "\nruns, {heading}")?;
    for (date, of_one_day) in by_day(&events, |event| event.start) {
        writeln!(f, "  {date}")?;
        for Event { start, length, label, lines, .. } in of_one_day {
            let mut prefix = format!("  {}{length:>13}  {label:<8}", start.time_of_day());
            for line in lines {
                writeln!(f, "{prefix} {}", printable(line))?;
                prefix = " ".repeat(prefix.chars().count());
            }
        }
    }
    Ok(())
}

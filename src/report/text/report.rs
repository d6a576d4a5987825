//! The text report, section by section.

use std::fmt::{self, Display, Formatter};

use super::incidents::{INCIDENTS_SHOWN, describe_time, write_incidents};
use super::layout::{format_time, write_line};
use super::overview::{Overview, write_frame_counts};
use super::{causes, notes, plan, times, watched};
use crate::base::printable::printable;
use crate::report::checkup::{self, Status};
use crate::report::model::{IncidentSummary, Summaries, Summary};
use crate::timing::RunInfo;

/// The findings that matter only to whether a run can start.
const START_UP_FINDINGS: [&str; 2] = ["cuda", "cameras"];

/// Writes the whole report. With `{:#}`, only the lines of the plan that changed are written.
pub(crate) fn write_report(f: &mut Formatter, summaries: &Summaries) -> fmt::Result {
    let combined = &summaries.combined;
    if !f.alternate() {
        plan::write_plans(f, summaries.sources().iter().map(|source| &*source.info))?;
        writeln!(f)?;
    }
    if summaries.has_several_sources() {
        for source in summaries.sources() {
            write_line(f, "source", &source.info.source.name)?;
            write_source(f, source)?;
            writeln!(f)?;
        }
        write!(f, "{}", Overview(summaries))?;
    } else {
        write_source(f, combined)?;
    }

    writeln!(f)?;
    write_line(f, "time", describe_time(combined))?;
    write_board(f, &combined.info)?;
    write_missing_evidence(f, &combined.info)?;
    if let Some(recording) = &combined.recording {
        write_line(f, "recording", printable(&recording.path))?;
    }
    for note in notes::notes(combined) {
        write_line(f, note.label, note.text)?;
    }
    Ok(())
}

fn write_source(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    if f.alternate() {
        plan::write_changed_lines(f, summary)?;
    }
    write_line(f, "verdict", &summary.verdict.text)?;
    if let Some(process) = &summary.process {
        watched::write_ending(f, process)?;
    }
    let is_watched_without_frames = summary.process.is_some() && summary.frames.total == 0;
    if is_watched_without_frames {
        times::write_slowest_calls(f, summary)?;
    } else {
        write_frames(f, summary)?;
    }
    causes::write_causes(f, &summary.verdict.causes)?;
    causes::write_culprits(f, &summary.culprits)?;
    let shown = IncidentSummary::worst_in_order(&summary.incidents, INCIDENTS_SHOWN);
    write_incidents(f, &shown, summary.incident_count(), false)
}

fn write_frames(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    write_frame_counts(f, summary)?;
    write_trouble(f, summary)?;
    if summary.times.latency_us.count > 0 {
        write_jitter(f, summary)?;
        write_overlap(f, summary)?;
        times::write_table(f, summary)?;
        causes::write_worst_frames(f, &summary.worst_frames)?;
    }
    Ok(())
}

fn write_trouble(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let incidents = summary.incident_count();
    let longest_run = summary.longest_miss_run;
    let text =
        format!("longest run of misses {longest_run}; incidents {incidents}, spikes included");
    write_line(f, "trouble", text)
}

fn write_jitter(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let jitter = summary.times.jitter_us;
    let text = format!(
        "p99 over p50 {}; max over p50 {}; standard deviation {}",
        format_time(jitter.p99_minus_p50),
        format_time(jitter.max_minus_p50),
        format_time(jitter.deviation)
    );
    write_line(f, "jitter", text)
}

fn write_overlap(f: &mut Formatter, summary: &Summary) -> fmt::Result {
    let Some(overlap) = summary.overlap else { return Ok(()) };
    let text = format!(
        "{:.1} branches at once on average; all {} in {:.0}% of frames",
        overlap.concurrency,
        overlap.branches,
        100.0 * overlap.all_at_once_share
    );
    write_line(f, "overlap", text)
}

/// Writes the board's findings that are not fine and can affect a run that did start.
fn write_board(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let mut lines = Vec::new();
    let mut unknown = Vec::new();
    for finding in checkup::findings_of_run(info) {
        if START_UP_FINDINGS.contains(&finding.name) {
            continue;
        }
        match finding.status {
            Status::Fine => {}
            Status::Warning => lines.push(format!("{}: {}", finding.name, finding.found)),
            Status::Unknown => unknown.push(finding.name),
        }
    }
    if !unknown.is_empty() {
        lines.push(format!("unknown: {}", unknown.join(", ")));
    }
    if lines.is_empty() {
        return Ok(());
    }
    write_line(f, "board", lines.join("\n") + " (see `steadyframe doctor`)")
}

fn write_missing_evidence(f: &mut Formatter, info: &RunInfo) -> fmt::Result {
    let missing = info.missing_evidence.join(", ");
    if missing.is_empty() {
        return Ok(());
    }
    write_line(f, "evidence", format!("this machine cannot measure: {missing}"))
}

/// The plan, the missing evidence and every finding on the board, for the foot of the HTML page.
pub(crate) struct RunDetails<'a>(pub(crate) &'a Summary);

impl Display for RunDetails<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(summary) = self;
        plan::write_plan(f, &summary.info)?;
        write_missing_evidence(f, &summary.info)?;
        if let Some(process) = &summary.process {
            watched::write_ending(f, process)?;
        }
        for finding in checkup::findings_of_run(&summary.info) {
            write!(f, "\n{finding}")?;
        }
        Ok(())
    }
}

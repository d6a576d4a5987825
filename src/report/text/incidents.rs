//! When things happened: the time of a run, and its incidents by their time of day.

use std::fmt::{self, Formatter};

use crate::base::local_time::{LocalTime, by_day};
use crate::base::printable::printable;
use crate::base::time::Elapsed;
use crate::report::model::{IncidentSummary, Summary};

/// How many of one run's incidents are listed. The JSON has the others.
pub(crate) const INCIDENTS_SHOWN: usize = 10;

/// Returns when the run began and ended, and what is to be known about its clock.
pub(crate) fn describe_time(summary: &Summary) -> String {
    let started = LocalTime(summary.started_unix_ms);
    let mut text = started.until(summary.ended);
    if !started.is_plausible() {
        text += "; the system clock was not set, so these times are wrong";
    } else if let Some(step_ms) = summary.clock_step_ms {
        text += &format!("; {}", describe_step(step_ms));
    }
    text
}

pub(crate) fn describe_step(step_ms: i64) -> String {
    let direction = if step_ms > 0 { "forward" } else { "back" };
    let step = Elapsed(step_ms.unsigned_abs() as f64 * 1e3);
    format!("the system clock was later set {direction} by {step}, and all times allow for that")
}

/// Returns the heading of a list of `shown` incidents, without its first word.
pub(crate) fn describe_selection(shown: usize, total: u64) -> String {
    if shown as u64 == total {
        "by time of day".into()
    } else {
        format!("by time of day: the worst {shown} of {total}")
    }
}

/// Lists incidents under their dates. With `names_sources`, each line has its source's name.
pub(super) fn write_incidents(
    f: &mut Formatter,
    shown: &[&IncidentSummary],
    total: u64,
    names_sources: bool,
) -> fmt::Result {
    if shown.is_empty() {
        return Ok(());
    }
    writeln!(f, "\nincidents, {}", describe_selection(shown.len(), total))?;
    for (date, of_one_day) in by_day(shown, |incident| incident.time) {
        writeln!(f, "  {date}")?;
        for incident in of_one_day {
            write_incident(f, incident, names_sources)?;
        }
    }
    Ok(())
}

fn write_incident(
    f: &mut Formatter,
    incident: &IncidentSummary,
    names_source: bool,
) -> fmt::Result {
    write!(f, "  {}{:>13}  ", incident.time.time_of_day(), incident.describe_cost())?;
    if names_source {
        write!(f, "{}, ", printable(&incident.source))?;
    }
    write!(f, "{}: {}", incident.describe_delay(), incident.blame.cause)?;
    if let Some(culprit) = incident.blame.main_culprit() {
        write!(f, "; {culprit}")?;
    }
    writeln!(f)
}

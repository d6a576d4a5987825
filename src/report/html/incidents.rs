//! The table of incidents, by their time of day.

use std::fmt::{self, Formatter};

use super::escape::Escaped;
use crate::base::local_time::by_day;
use crate::report::model::IncidentSummary;
use crate::report::text::describe_selection;

/// Lists incidents under their dates. With `names_sources`, each row has its source's name.
pub(super) fn write_incidents(
    f: &mut Formatter,
    shown: &[&IncidentSummary],
    total: u64,
    names_sources: bool,
) -> fmt::Result {
    if shown.is_empty() {
        return Ok(());
    }
    writeln!(f, "<h2>Incidents, {}</h2>", describe_selection(shown.len(), total))?;
    writeln!(f, r#"<table class="incidents">"#)?;
    for (date, of_one_day) in by_day(shown, |incident| incident.time) {
        writeln!(f, r#"<tr><th colspan="4">{}"#, Escaped(date))?;
        for incident in of_one_day {
            write_row(f, incident, names_sources)?;
        }
    }
    writeln!(f, "</table>")
}

fn write_row(f: &mut Formatter, incident: &IncidentSummary, names_source: bool) -> fmt::Result {
    let blame = &incident.blame;
    write!(f, "<tr><td>{}<td>{}", incident.time.time_of_day(), incident.describe_cost())?;
    write!(f, "<td>{}<td>", blame.cause)?;
    if names_source {
        write!(f, "{}, ", Escaped(&incident.source))?;
    }
    write!(f, "{}", Escaped(incident.describe_delay()))?;
    if let Some(culprit) = blame.main_culprit() {
        write!(f, "<br>{}", Escaped(culprit))?;
    }
    writeln!(f)
}

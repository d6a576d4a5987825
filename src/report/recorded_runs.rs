//! [`History`], which the command uses for `steadyframe report FOLDER`.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;

use super::model::history::HistorySummary;
use super::period::{When, period};
use super::{export, html, text};
use crate::base::error::Result;
use crate::base::local_time::ZONE;

/// One report over all the runs that are recorded in a folder. It displays as text for people.
#[derive(Debug)]
pub struct History(pub(super) HistorySummary);

impl History {
    /// Reads a folder or a single recording, or only the part of it between two times.
    pub fn open(path: &Path, since: Option<When>, until: Option<When>) -> Result<Self> {
        let period = period(since, until, Timestamp::now(), &ZONE)?;
        HistorySummary::read(path, period).map(Self)
    }

    /// Returns the whole report as one JSON object. Later releases only add fields.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.0).expect("every key in a summary is a string")
    }

    /// Returns one page for a browser, with charts.
    pub fn to_html(&self) -> String {
        html::HistoryPage(&self.0).to_string()
    }

    /// Writes a row for each frame that has a record. This reads the files again.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        export::csv::write_history(&self.0, out)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::history::write_history(f, &self.0)
    }
}

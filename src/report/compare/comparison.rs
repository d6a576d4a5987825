//! The public [`Comparison`]: its rules for regressions, its JSON and its text.

use std::fmt::{self, Display, Formatter};

use serde_json::{Value, json};

use super::change::{Change, NamedValues, pair_by_name};
use super::settings;
use super::times::{self, ComparedTime};
use crate::report::model::{Against, LoanSummary, Summary};
use crate::report::run_report::Report;
use crate::report::text::{self, Note, format_time};

/// Two runs, before a change and after it. It displays as text for people.
#[derive(Clone, Debug)]
pub struct Comparison {
    settings: Vec<Change<Value>>,
    frames: Change<u64>,
    missed: Change<u64>,
    /// `None` unless both runs measured their loans.
    missed_end_to_end: Option<Change<u64>>,
    /// The frames that were missed for lack of a partner. `None` unless both runs have frame sets.
    missed_unmatched: Option<Change<u64>>,
    times: Vec<Change<ComparedTime>>,
    /// The frames that each cause cost.
    causes: Vec<Change<u64>>,
    notes: Vec<String>,
    regressions: Vec<String>,
    has_later_run_failed: bool,
}

impl Comparison {
    /// Compares two reports. Nothing counts as a regression until [`allowing`](Self::allowing).
    pub fn new(before: &Report, after: &Report) -> Self {
        let settings = settings::changes(&before.summaries, &after.summaries);
        let times = times::changes(&before.summaries, &after.summaries);
        let before = &before.summaries.combined;
        let after = &after.summaries.combined;
        Self {
            settings,
            frames: Change::new("frames", before.frames.total, after.frames.total),
            missed: Change::new("missed", before.frames.missed(), after.frames.missed()),
            missed_end_to_end: missed_end_to_end(before.loans.as_ref(), after.loans.as_ref()),
            missed_unmatched: before.sets.as_ref().zip(after.sets.as_ref()).map(
                |(before, after)| {
                    Change::new("missed, with no partner", before.missed, after.missed)
                },
            ),
            times,
            causes: pair_by_name(misses_by_cause(before), misses_by_cause(after)),
            notes: merge_notes(&text::notes(before), &text::notes(after)),
            regressions: Vec::new(),
            has_later_run_failed: after.has_failed || after.frames.processed() == 0,
        }
    }

    /// Counts as a regression whatever got worse by more than `share`, as in 0.1 for a tenth.
    ///
    /// That applies to the p50 and the p99 of the latency and of the end-to-end time, to the p50 of
    /// each of your own spans, and to the share of missed frames, beyond what chance explains. It is
    /// also a regression if the later run did not finish, or is too short to judge.
    #[must_use]
    pub fn allowing(self, share: f64) -> Self {
        let mut regressions = Vec::new();
        for time in &self.times {
            regressions.extend(self.time_regression(time, share));
        }
        regressions.extend(self.miss_regression(&self.missed, share));
        for missed in self.missed_end_to_end.iter().chain(&self.missed_unmatched) {
            regressions.extend(self.miss_regression(missed, share));
        }
        if self.has_later_run_failed {
            regressions.push("the later run did not finish".into());
        }
        Self { regressions, ..self }
    }

    /// Returns the regressions that [`allowing`](Self::allowing) found, in words.
    pub fn regressions(&self) -> &[String] {
        &self.regressions
    }

    /// Returns the whole comparison as one JSON object. Later releases only add fields.
    pub fn to_json(&self) -> String {
        let times_us: Vec<_> = self
            .times
            .iter()
            .map(|time| Change::new(&time.name, time.before.us, time.after.us))
            .collect();
        let json = json!({
            "schema": 1,
            "settings": self.settings,
            "frames": self.frames,
            "missed": self.missed,
            "missed_end_to_end": self.missed_end_to_end,
            "missed_unmatched": self.missed_unmatched,
            "times_us": times_us,
            "causes": self.causes,
            "notes": self.notes,
            "regressions": self.regressions,
        });
        format!("{json:#}")
    }

    fn time_regression(&self, time: &Change<ComparedTime>, share: f64) -> Option<String> {
        let Change { name, before, after } = time;
        let min_rise_us = before.min_rise_us?;
        let before_us = before.us?;
        let Some(after_us) = after.us else {
            // A run that failed is one regression, and not one for each time that it lacks.
            if !before.is_required || self.has_later_run_failed {
                return None;
            }
            let reason = if after.is_required { "is too short to have" } else { "did not measure" };
            return Some(format!("the later run {reason} its {name}"));
        };
        let growth = growth(time)?;
        if growth > share && after_us - before_us > min_rise_us {
            return Some(format!("{name} rose by {:.1}%", 100.0 * growth));
        }
        None
    }

    fn miss_regression(&self, missed: &Change<u64>, share: f64) -> Option<String> {
        let Change { name, before, after } = missed;
        let length_ratio = self.frames.after as f64 / self.frames.before.max(1) as f64;
        let expected = *before as f64 * length_ratio;
        // Chance is allowed two standard deviations of the difference between two such counts.
        let chance = 2.0 * (expected * (1.0 + length_ratio)).sqrt();
        if *after as f64 > expected * (1.0 + share) + chance {
            return Some(format!(
                "{after} frames were {name}, where {expected:.0} were to be expected"
            ));
        }
        None
    }
}

/// Returns the share by which a time has grown, as in 0.1 for a tenth.
fn growth(time: &Change<ComparedTime>) -> Option<f64> {
    let before_us = time.before.us.filter(|&us| us > 0.0)?;
    Some(time.after.us? / before_us - 1.0)
}

fn missed_end_to_end(
    before: Option<&LoanSummary>,
    after: Option<&LoanSummary>,
) -> Option<Change<u64>> {
    let before = before?;
    let after = after?;
    // Release 1 did not count the results that were never taken, so only late loans compare with it.
    let both_count_untaken = before.not_taken.is_some() && after.not_taken.is_some();
    let missed = |loans: &LoanSummary| if both_count_untaken { loans.missed() } else { loans.late };
    Some(Change::new("missed end to end", missed(before), missed(after)))
}

fn misses_by_cause(summary: &Summary) -> NamedValues<u64> {
    let mut misses = Vec::new();
    for entry in &summary.verdict.causes {
        let name = match entry.against {
            Against::Latency => entry.cause.to_string(),
            Against::EndToEnd => format!("{}, end to end", entry.cause),
        };
        misses.push((name, entry.frames_missed));
    }
    misses
}

/// Labels each note with the run that has it. A note that both runs have is listed once.
fn merge_notes(before: &[Note], after: &[Note]) -> Vec<String> {
    let mut notes = Vec::new();
    for note in before {
        let runs = if after.contains(note) { "both" } else { "before" };
        notes.push(format!("{runs}: {}", note.text));
    }
    for note in after {
        if !before.contains(note) {
            notes.push(format!("after: {}", note.text));
        }
    }
    notes
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for Change { name, before, after } in &self.settings {
            writeln!(f, "changed   {name}: {before} → {after}")?;
        }
        write_row(f, "", "before", "after", "change")?;
        write_count(f, "", &self.frames)?;
        write_count(f, "", &self.missed)?;
        for missed in self.missed_end_to_end.iter().chain(&self.missed_unmatched) {
            write_count(f, "", missed)?;
        }
        for cause in &self.causes {
            write_count(f, "  ", cause)?;
        }
        for time in &self.times {
            let change = growth(time).map(|growth| format!("{:+.1}%", 100.0 * growth));
            let before = format_time(time.before.us);
            let after = format_time(time.after.us);
            write_row(f, &time.name, before, after, &change.unwrap_or_default())?;
        }
        for note in &self.notes {
            writeln!(f, "{note}")?;
        }
        for regression in &self.regressions {
            writeln!(f, "regression: {regression}")?;
        }
        Ok(())
    }
}

fn write_count(f: &mut Formatter, indent: &str, count: &Change<u64>) -> fmt::Result {
    write_row(f, &format!("{indent}{}", count.name), count.before, count.after, "")
}

fn write_row<T: Display>(
    f: &mut Formatter,
    name: &str,
    before: T,
    after: T,
    change: &str,
) -> fmt::Result {
    let row = format!("{name:<36}{before:>12}{after:>12}{change:>10}");
    writeln!(f, "{}", row.trim_end())
}

//! What a change did: two reports side by side.

mod settings;
mod times;

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::loans::{Against, LoanSummary};
use super::summary::Summary;
use super::{Report, text};
use times::Time;

/// Two runs, before a change and after it. It displays as text for people.
#[derive(Clone, Debug)]
pub struct Comparison {
    settings: Vec<Change<Value>>,
    frames: Change<u64>,
    missed: Change<u64>,
    /// If both runs measured their loans.
    missed_end_to_end: Option<Change<u64>>,
    times: Vec<Change<Time>>,
    /// The frames that each cause cost.
    causes: Vec<Change<u64>>,
    notes: Vec<String>,
    regressions: Vec<String>,
    has_failed: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Change<T> {
    name: String,
    before: T,
    after: T,
}

impl<T> Change<T> {
    fn of(name: &str, [before, after]: [T; 2]) -> Self {
        Self { name: name.into(), before, after }
    }
}

impl Comparison {
    /// Compares them, and judges nothing yet.
    pub fn new(before: &Report, after: &Report) -> Self {
        let reports = [before, after];
        let runs = reports.map(|report| &*report.whole);
        let has_same_sources = settings::have_same_sources(reports);
        let mut settings = match has_same_sources {
            true => paired(reports, |report| of_each(report, settings::of_source)),
            false => paired(reports, settings::with_sources_as_one),
        };
        settings.retain(|change| change.before != change.after);
        let mut times = paired(reports, |report| times::of_run(&report.whole));
        if !before.parts.is_empty() && before.parts.len() == after.parts.len() {
            times.extend(paired(reports, |report| of_each(report, times::of_source)));
        }
        times.retain(|time| time.before.us > Some(0.0) || time.after.us > Some(0.0));
        Self {
            settings,
            frames: Change::of("frames", runs.map(|run| run.frames.total)),
            missed: Change::of("missed", runs.map(|run| run.frames.missed())),
            missed_end_to_end: missed_end_to_end(runs),
            times,
            causes: paired(reports, causes),
            notes: notes(runs),
            regressions: Vec::new(),
            has_failed: after.whole.has_failed || after.frames().processed() == 0,
        }
    }

    /// Notes as a regression whatever got worse by more than `share`, as in 0.1 for a tenth: the p50
    /// or p99 of the latency or of the end-to-end time, the p50 of one of your own spans, or the share
    /// of missed frames, beyond what chance explains. A later run that did not finish, or is too short
    /// to judge, is one too.
    #[must_use]
    pub fn allowing(self, share: f64) -> Self {
        let slower = self.times.iter().filter_map(|time| self.slower(time, share));
        let mut regressions: Vec<_> = slower.collect();
        regressions.extend(self.more_misses(&self.missed, share));
        regressions
            .extend(self.missed_end_to_end.iter().flat_map(|it| self.more_misses(it, share)));
        regressions.extend(self.has_failed.then(|| "the later run did not finish".into()));
        Self { regressions, ..self }
    }

    fn slower(&self, Change { name, before, after }: &Change<Time>, share: f64) -> Option<String> {
        let least_rise = before.judged_from_us?;
        let before_us = before.us?;
        let Some(after_us) = after.us else {
            let reason = if after.is_required { "is too short to have" } else { "did not measure" };
            let is_missed = before.is_required && !self.has_failed;
            return is_missed.then(|| format!("the later run {reason} its {name}"));
        };
        let growth = growth(before.us, after.us)?;
        (growth > share && after_us - before_us > least_rise)
            .then(|| format!("{name} rose by {:.1}%", 100.0 * growth))
    }

    fn more_misses(
        &self,
        Change { name, before, after }: &Change<u64>,
        share: f64,
    ) -> Option<String> {
        let scale = self.frames.after as f64 / self.frames.before.max(1) as f64;
        let expected = *before as f64 * scale;
        // Two standard deviations of the difference between two such counts.
        let chance = 2.0 * (expected * (1.0 + scale)).sqrt();
        (*after as f64 > expected * (1.0 + share) + chance)
            .then(|| format!("{after} frames were {name}, where {expected:.0} were to be expected"))
    }

    /// What [`allowing`](Self::allowing) found, in words.
    pub fn regressions(&self) -> &[String] {
        &self.regressions
    }

    /// All of it, as one JSON object. Later releases only add fields.
    pub fn to_json(&self) -> String {
        let in_us = |time: &Change<Time>| Change::of(&time.name, [time.before.us, time.after.us]);
        let json = json!({
            "schema": 1,
            "settings": self.settings,
            "frames": self.frames,
            "missed": self.missed,
            "missed_end_to_end": self.missed_end_to_end,
            "times_us": self.times.iter().map(in_us).collect::<Vec<_>>(),
            "causes": self.causes,
            "notes": self.notes,
            "regressions": self.regressions,
        });
        format!("{json:#}")
    }
}

fn growth(before: Option<f64>, after: Option<f64>) -> Option<f64> {
    Some(after? / before.filter(|&before| before > 0.0)? - 1.0)
}

/// Matches two runs' values by name, in the order in which they come.
fn paired<T: Clone + Default>(
    [before, after]: [&Report; 2],
    values: fn(&Report) -> Vec<(String, T)>,
) -> Vec<Change<T>> {
    let before = values(before);
    let after = values(after);
    let mut seen = BTreeSet::new();
    let value = |values: &[(String, T)], name: &String| {
        values.iter().find(|(other, _)| other == name).map(|(_, value)| value.clone())
    };
    let names = before.iter().chain(&after).map(|(name, _)| name).filter(|&name| seen.insert(name));
    let change = |name: &String| Change {
        name: name.clone(),
        before: value(&before, name).unwrap_or_default(),
        after: value(&after, name).unwrap_or_default(),
    };
    names.map(change).collect()
}

/// With several sources, each name gets its source's place in front.
fn of_each<T>(report: &Report, values: fn(&Summary) -> Vec<(String, T)>) -> Vec<(String, T)> {
    let labelled = |(index, part)| {
        let label =
            if report.parts.is_empty() { String::new() } else { format!("source {index}: ") };
        values(part).into_iter().map(move |(name, value)| (format!("{label}{name}"), value))
    };
    report.parts().iter().enumerate().flat_map(labelled).collect()
}

/// `None` unless both runs measured their loans.
fn missed_end_to_end([before, after]: [&Summary; 2]) -> Option<Change<u64>> {
    let loans = [before.loans.as_ref()?, after.loans.as_ref()?];
    // Release 1 did not count the results that were never taken.
    let counts = match loans.iter().all(|it| it.not_taken.is_some()) {
        true => loans.map(LoanSummary::missed),
        false => loans.map(|it| it.late),
    };
    Some(Change::of("missed end to end", counts))
}

fn causes(report: &Report) -> Vec<(String, u64)> {
    let named = |cause: &super::verdict::RankedCause| match cause.against {
        Against::Latency => (cause.cause.to_string(), cause.frames_missed),
        Against::EndToEnd => (format!("{}, end to end", cause.cause), cause.frames_missed),
    };
    report.whole.verdict.causes.iter().map(named).collect()
}

/// One that both runs have is told once.
fn notes(runs: [&Summary; 2]) -> Vec<String> {
    let [before, after] = runs.map(text::notes);
    let of_before = before.iter().map(|note| {
        format!("{}: {}", if after.contains(note) { "both" } else { "before" }, note.1)
    });
    let only_after = after.iter().filter(|note| !before.contains(note));
    of_before.chain(only_after.map(|note| format!("after: {}", note.1))).collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Change { name, before, after } in &self.settings {
            writeln!(f, "changed   {name}: {before} → {after}")?;
        }
        let row = |f: &mut fmt::Formatter,
                   name: &str,
                   before: &dyn fmt::Display,
                   after: &dyn fmt::Display,
                   change: &str| {
            writeln!(f, "{}", format!("{name:<36}{before:>12}{after:>12}{change:>10}").trim_end())
        };
        row(f, "", &"before", &"after", "change")?;
        [&self.frames, &self.missed]
            .into_iter()
            .chain(&self.missed_end_to_end)
            .try_for_each(|it| row(f, &it.name, &it.before, &it.after, ""))?;
        self.causes
            .iter()
            .try_for_each(|it| row(f, &format!("  {}", it.name), &it.before, &it.after, ""))?;
        for Change { name, before, after } in &self.times {
            let change =
                growth(before.us, after.us).map(|growth| format!("{:+.1}%", 100.0 * growth));
            row(
                f,
                name,
                &text::time(before.us),
                &text::time(after.us),
                &change.unwrap_or_default(),
            )?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        self.regressions.iter().try_for_each(|regression| writeln!(f, "regression: {regression}"))
    }
}

//! Holds a recording's verdicts against the times of the stalls.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Serialize;

use super::round::PERIOD;
use super::{Drill, cannot};
use crate::Recording;
use crate::base::error::Result;
use crate::base::span::Activity;
use crate::diagnose::{Blame, Cause, Incident};
use crate::timing::{Interval, Names, Role, RunInfo};

const LEAST_RIGHT: f64 = 0.95;
const MOST_WRONG: f64 = 0.01;

/// The confusion table. It displays as its closing line.
#[derive(Debug, Default, Serialize)]
pub struct Table {
    pub(super) rows: Vec<Row>,
}

/// One drill's score. It displays as a line under [`Row::HEADINGS`].
#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(skip)]
    drill: Drill,
    name: &'static str,
    expected: Cause,
    wanted: u64,
    provoked: u64,
    /// Those that made an incident. The next four add up to it.
    delayed: u64,
    right: u64,
    wrong_span: u64,
    unknown: u64,
    wrong_cause: BTreeMap<Cause, u64>,
    /// The machine's own incidents, between the stalls. Those during one are scored as its.
    unprovoked: u64,
}

impl Row {
    /// Of the columns.
    pub const HEADINGS: &str = "drill          expected cause  provoked  delayed  right  wrong span  unknown  unprovoked  wrong cause";

    pub(super) fn new(drill: Drill, wanted: u64) -> Self {
        let name = drill.name();
        let expected = drill.cause();
        let wrong_cause = BTreeMap::new();
        Self {
            drill,
            name,
            expected,
            wanted,
            provoked: 0,
            delayed: 0,
            right: 0,
            wrong_span: 0,
            unknown: 0,
            wrong_cause,
            unprovoked: 0,
        }
    }

    pub(super) fn has_enough(&self) -> bool {
        self.delayed >= self.wanted
    }

    pub(super) fn add_round(&mut self, path: &Path) -> Result<()> {
        let times = std::fs::read(path.with_extension("json"))
            .and_then(|json| Ok(serde_json::from_slice::<Vec<Interval>>(&json)?));
        let stalls = times.map_err(cannot("read the stalls' times"))?;
        let recording = Recording::open(path)?;
        let (info, aggregates) = recording.report().details();
        let mut incidents = aggregates.incidents.worst_first().to_vec();
        // With a margin, so that blaming a span beside the stall counts as a mistake.
        let is_during = |incident: &Incident, stall: &Interval| {
            let Interval { start, end } = Interval::of(&incident.culprit.blame.span);
            start < stall.end + PERIOD / 2 && stall.start < end + PERIOD / 2
        };
        self.provoked += stalls.len() as u64;
        self.unprovoked += incidents
            .iter()
            .filter(|incident| !stalls.iter().any(|stall| is_during(incident, stall)))
            .count() as u64;
        for stall in &stalls {
            // One that lasts into the next stall is scored once.
            let Some(worst) = incidents
                .extract_if(.., |incident| is_during(incident, stall))
                .reduce(|worst, _| worst)
            else {
                continue;
            };
            let blame = &worst.culprit.blame;
            let is_right_span = Interval::of(&blame.span).overlap(stall) > 0
                && can_hold_up(self.drill, blame, info);
            self.delayed += 1;
            *match blame.cause() {
                cause if cause == self.expected && is_right_span => &mut self.right,
                cause if cause == self.expected => &mut self.wrong_span,
                Cause::Unknown => &mut self.unknown,
                cause => self.wrong_cause.entry(cause).or_default(),
            } += 1;
        }
        Ok(())
    }
}

fn can_hold_up(drill: Drill, blame: &Blame, info: &RunInfo) -> bool {
    let activity = blame.key().activity;
    let stage = info.stage_name(blame.key().stage);
    let role = Names::new(info).role(activity);
    let is_wait = activity == Activity::WAITING || role == Role::Synchronize;
    match drill {
        // These strike wherever the thread happens to be.
        Drill::BusyThread | Drill::Sigstop | Drill::EvictedPages => activity != Activity::KERNEL,
        Drill::Malloc => role != Role::Ours,
        Drill::OtherStream | Drill::OtherProcess => is_wait,
        Drill::SlowKernel => activity == Activity::KERNEL && stage == Some("tensor"),
        Drill::SlowConsumer => activity == Activity::NO_SLOT,
        Drill::LateSource => activity == Activity::SOURCE,
        Drill::StuckCall => is_wait && stage == Some("tensor"),
    }
}

impl Table {
    /// The stalls that delayed a frame, those diagnosed rightly, and those given a wrong cause.
    fn totals(&self) -> [u64; 3] {
        let sum = |of: fn(&Row) -> u64| self.rows.iter().map(of).sum();
        [sum(|row| row.delayed), sum(|row| row.right), sum(|row| row.wrong_cause.values().sum())]
    }

    /// Whether some stalls delayed a frame, and the diagnosis of those was good enough.
    pub fn has_passed(&self) -> bool {
        let [delayed, right, wrong] = self.totals().map(|count| count as f64);
        delayed > 0.0 && right >= LEAST_RIGHT * delayed && wrong <= MOST_WRONG * delayed
    }

    /// For `--json`.
    pub fn to_json(&self) -> String {
        let [delayed, right, wrong_cause] = self.totals();
        let json = serde_json::json!({ "schema": 1, "passed": self.has_passed(), "delayed": delayed, "right": right, "wrong_cause": wrong_cause, "drills": self.rows });
        format!("{json:#}")
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name, expected, provoked, delayed, right, wrong_span, unknown, unprovoked, ..
        } = self;
        if *provoked == 0 {
            return write!(f, "{name:<15}{expected:<14}  skipped: it needs a GPU");
        }
        let wrong: Vec<_> =
            self.wrong_cause.iter().map(|(cause, count)| format!("{count} {cause}")).collect();
        let wrong = if wrong.is_empty() { "0".into() } else { wrong.join(", ") };
        write!(
            f,
            "{name:<15}{expected:<14}{provoked:>10}{delayed:>9}{right:>7}{wrong_span:>12}{unknown:>9}{unprovoked:>12}  {wrong}"
        )?;
        if self.has_enough() { Ok(()) } else { write!(f, " (too few delayed a frame)") }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [delayed, right, wrong] = self.totals();
        let share = |count: u64| 100.0 * count as f64 / delayed.max(1) as f64;
        write!(
            f,
            "Of {delayed} stalls that delayed a frame, {right} ({:.1}%) got the right span and cause, ",
            share(right)
        )?;
        write!(f, "and {wrong} ({:.1}%) a wrong cause.", share(wrong))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The folder holds rounds as the drills left them, on an H200 or on the CPU.
    fn table_of(folder: &str, scored_as: impl Fn(Drill) -> Drill) -> Table {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings").join(folder);
        let row = |&drill: &Drill| {
            let mut row = Row::new(scored_as(drill), 1);
            let rounds = (0..)
                .map(|index| folder.join(format!("{drill}-{index}.sfr")))
                .take_while(|path| path.exists());
            rounds.for_each(|path| row.add_round(&path).unwrap());
            row
        };
        Table { rows: Drill::ALL.iter().map(row).collect() }
    }

    #[test]
    fn the_rules_diagnose_recorded_stalls() {
        for (folder, has_gpu) in [("drills-h200", true), ("drills-cpu", false)] {
            let table = table_of(folder, |drill| drill);
            table.rows.iter().for_each(|row| println!("{row}"));
            assert!(table.has_passed(), "{table}");
            assert!(
                table.rows.iter().all(|row| row.right > 0 || row.drill.needs_gpu() && !has_gpu)
            );
        }
    }

    #[test]
    fn the_score_is_bad_if_the_stalls_are_mistaken_for_others() {
        assert!(
            !table_of("drills-h200", |drill| if drill == Drill::OtherStream {
                Drill::SlowKernel
            } else {
                drill
            })
            .has_passed()
        );
    }
}

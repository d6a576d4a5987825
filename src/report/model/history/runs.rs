//! Joins a folder's files into runs, and finds the times between the runs.

use std::collections::HashMap;

use serde::Serialize;

use super::catalogue::{Ending, RecordedFile, RunId};
use crate::base::local_time::LocalTime;
use crate::base::time::Micros;
use crate::recording::Period;
use crate::report::model::loans::LoanSummary;
use crate::report::model::summary::Summary;
use crate::timing::{Fates, FatesInJson};

/// One run, or a stretch of it from which no file is missing.
#[derive(Debug, Serialize)]
pub(crate) struct RunSummary {
    /// The run's place among all those in the folder, from 1. Its stretches share it.
    pub(crate) number: u64,
    #[serde(rename = "started_unix_ms")]
    pub(crate) started: LocalTime,
    #[serde(rename = "ended_unix_ms")]
    pub(crate) ended: LocalTime,
    /// Whether the run began earlier, in a file that is not there.
    pub(crate) began_earlier: bool,
    /// The frames of the files that are missing just before it.
    #[serde(flatten)]
    pub(crate) absent: AbsentFrames,
    pub(crate) ending: Ending,
    error: Option<String>,
    signal: Option<i32>,
    call_in_progress: Option<String>,
    in_progress_for_us: Option<f64>,
    /// How far the system clock was set forward after the start.
    pub(crate) clock_step_ms: Option<i64>,
    /// The frames in the report's period.
    #[serde(with = "FatesInJson")]
    pub(crate) frames: Fates,
    /// How many of those frames were late end to end, or were never taken.
    pub(crate) missed_end_to_end: u64,
    /// The files that those frames are in.
    pub(crate) files: Vec<String>,
    #[serde(skip)]
    id: RunId,
    #[serde(skip)]
    pub(super) parts: Vec<RecordedFile>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct AbsentFrames {
    #[serde(rename = "absent_frames")]
    pub(crate) total: u64,
    #[serde(rename = "absent_frames_missed")]
    pub(crate) missed: u64,
}

impl AbsentFrames {
    fn between(earlier: Fates, later: Fates) -> Self {
        Self {
            total: later.total.saturating_sub(earlier.total),
            missed: later.missed().saturating_sub(earlier.missed()),
        }
    }
}

impl RunSummary {
    /// `frames_known` counts the run's frames up to the end of its previous stretch.
    fn new(first: RecordedFile, frames_known: Fates) -> Self {
        Self {
            number: 0,
            started: first.began(),
            ended: first.ended(),
            began_earlier: first.part > 0,
            absent: AbsentFrames::between(frames_known, first.frames_before),
            ending: first.ending,
            error: first.error.clone(),
            signal: None,
            call_in_progress: None,
            in_progress_for_us: None,
            clock_step_ms: None,
            frames: Fates::default(),
            missed_end_to_end: 0,
            files: Vec::new(),
            id: first.run.clone(),
            parts: vec![first],
        }
    }

    fn last_part(&self) -> &RecordedFile {
        self.parts.last().expect("the parts are taken only after the runs are joined")
    }

    /// Takes a later file of the same run.
    fn is_followed_by(&self, file: &RecordedFile) -> bool {
        self.ending == Ending::Continued && self.last_part().part + 1 == file.part
    }

    fn extend(&mut self, file: RecordedFile) {
        self.ended = file.ended();
        self.ending = file.ending;
        self.error.clone_from(&file.error);
        self.parts.push(file);
    }

    pub(super) fn period(&self) -> Period {
        Period { since: self.started, until: self.ended }
    }

    /// Adds what was read of one of the run's files.
    pub(super) fn add(&mut self, file: &RecordedFile, summary: &Summary) {
        self.frames = [self.frames, summary.frames].into_iter().sum();
        let missed_end_to_end = summary.loans.as_ref().map_or(0, LoanSummary::missed);
        self.missed_end_to_end = self.missed_end_to_end.saturating_add(missed_end_to_end);
        self.files.push(file.name());
        self.clock_step_ms = self.clock_step_ms.or(summary.clock_step_ms);
        // A call that was stuck at the end of a period may have returned later.
        let is_read_to_the_end = summary.ended >= self.ended;
        if let Some(recording) = &summary.recording
            && is_read_to_the_end
            && matches!(self.ending, Ending::Crashed | Ending::CutOff)
        {
            self.signal = recording.signal;
            self.call_in_progress.clone_from(&recording.call_in_progress);
            self.in_progress_for_us = recording.in_progress_for_us;
            if self.signal.is_some() {
                self.ending = Ending::Crashed;
            }
        }
    }

    pub(crate) fn length_us(&self) -> f64 {
        self.ended.0.saturating_sub(self.started.0) as f64 * 1e3
    }

    pub(crate) fn describe_ending(&self) -> String {
        let mut text = match (self.ending, self.signal, &self.error) {
            (_, _, Some(error)) => format!("failed: {}", error.lines().next().unwrap_or_default()),
            (_, Some(signal), _) => format!("crashed with signal {signal}"),
            (Ending::Crashed, ..) => "crashed".into(),
            (Ending::Clean | Ending::Failed, ..) => "ended cleanly".into(),
            (Ending::CutOff, ..) => {
                "ended abruptly: killed, or the power or the file was cut".into()
            }
            (Ending::Running, ..) => "still going".into(),
            (Ending::Continued, ..) => "went on, in a file that is not here".into(),
        };
        if let Some((call, for_us)) = self.call_in_progress.as_ref().zip(self.in_progress_for_us) {
            text += &format!(", {} into {call}", Micros(for_us));
        }
        text
    }
}

/// Returns the runs in the order of their starts. The files of a run must be next to each other.
pub(super) fn join(files: Vec<RecordedFile>) -> Vec<RunSummary> {
    let mut runs: Vec<RunSummary> = Vec::new();
    for file in files {
        match runs.last_mut().filter(|run| run.id == file.run) {
            Some(run) if run.is_followed_by(&file) => run.extend(file),
            Some(run) => {
                // Even if its last file is cut off, the run went on.
                run.ending = Ending::Continued;
                let frames_known = run.last_part().frames_until_end();
                runs.push(RunSummary::new(file, frames_known));
            }
            None => runs.push(RunSummary::new(file, Fates::default())),
        }
    }
    runs.sort_by_key(|run| run.started);
    let mut numbers = HashMap::new();
    for run in &mut runs {
        let next = numbers.len() as u64 + 1;
        run.number = *numbers.entry(run.id.clone()).or_insert(next);
    }
    runs
}

/// Returns the period from the first start to the last end. Runs whose clock was not set count only
/// if there are no others.
pub(super) fn extent(runs: &[RunSummary]) -> Period {
    let has_dated_run = runs.iter().any(|run| run.started.is_plausible());
    let counted = || runs.iter().filter(|run| run.started.is_plausible() || !has_dated_run);
    let since = counted().map(|run| run.started).min();
    let until = counted().map(|run| run.ended).max();
    Period { since: since.unwrap_or(LocalTime(0)), until: until.unwrap_or(LocalTime(0)) }
}

/// A time between two runs, for which nothing is recorded.
#[derive(Debug, Serialize)]
pub(crate) struct Downtime {
    #[serde(rename = "since_unix_ms")]
    pub(crate) since: LocalTime,
    #[serde(rename = "until_unix_ms")]
    pub(crate) until: LocalTime,
    pub(crate) length_us: f64,
    /// The numbers of the runs on either side.
    pub(crate) after_run: u64,
    pub(crate) before_run: u64,
    /// How the earlier of them ended.
    pub(crate) after_ending: Ending,
    /// Whether the two had different boots. `None` if a recording does not say.
    pub(crate) rebooted: Option<bool>,
    /// The frames in this time, if it lies between two stretches of one run.
    #[serde(skip)]
    pub(super) absent: AbsentFrames,
}

impl Downtime {
    pub(super) fn period(&self) -> Period {
        Period { since: self.since, until: self.until }
    }

    pub(crate) fn describe(&self) -> &'static str {
        match self.after_ending {
            Ending::Continued => "files are missing or cut off",
            _ if self.rebooted == Some(true) => "no run, and a reboot",
            Ending::Crashed => "no run, after a crash",
            Ending::Failed => "no run, after a failure",
            Ending::CutOff => "no run, after an abrupt end",
            Ending::Clean | Ending::Running => "no run",
        }
    }
}

/// `runs` must be in the order of their starts. They may overlap.
pub(super) fn downtimes(runs: &[RunSummary]) -> Vec<Downtime> {
    let mut dated = runs.iter().filter(|run| run.started.is_plausible());
    let Some(mut last_to_end) = dated.next() else { return Vec::new() };
    let mut downtimes = Vec::new();
    for run in dated {
        if run.started > last_to_end.ended && last_to_end.ending != Ending::Running {
            let boots = last_to_end.id.boot_id.as_ref().zip(run.id.boot_id.as_ref());
            downtimes.push(Downtime {
                since: last_to_end.ended,
                until: run.started,
                length_us: (run.started.0 - last_to_end.ended.0) as f64 * 1e3,
                after_run: last_to_end.number,
                before_run: run.number,
                after_ending: last_to_end.ending,
                rebooted: boots.map(|(earlier, later)| earlier != later),
                absent: if run.id == last_to_end.id { run.absent } else { AbsentFrames::default() },
            });
        }
        if run.ended >= last_to_end.ended {
            last_to_end = run;
        }
    }
    downtimes
}

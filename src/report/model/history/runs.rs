//! Joins a folder's files into runs, and finds the times between the runs.

use serde::Serialize;

use super::catalogue::{Ending, RecordedFile};
use crate::base::local_time::LocalTime;
use crate::base::time::Micros;
use crate::recording::Period;
use crate::report::model::summary::Summary;
use crate::timing::{Fates, FatesInJson};

/// One run, or a stretch of it from which no file is missing.
#[derive(Debug, Serialize)]
pub(crate) struct RunSummary {
    /// The run's place among all those in the folder, from 1.
    pub(crate) number: u64,
    #[serde(rename = "started_unix_ms")]
    pub(crate) started: LocalTime,
    #[serde(rename = "ended_unix_ms")]
    pub(crate) ended: LocalTime,
    /// Whether the run began earlier, in a file that is not there.
    pub(crate) began_earlier: bool,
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
    /// The files that those frames are in.
    pub(crate) files: Vec<String>,
    #[serde(skip)]
    boot_id: Option<String>,
    #[serde(skip)]
    pub(super) parts: Vec<RecordedFile>,
}

impl RunSummary {
    fn new(first: RecordedFile) -> Self {
        Self {
            number: 0,
            started: first.began(),
            ended: first.ended(),
            began_earlier: first.part > 0,
            ending: first.ending,
            error: first.error.clone(),
            signal: None,
            call_in_progress: None,
            in_progress_for_us: None,
            clock_step_ms: None,
            frames: Fates::default(),
            files: Vec::new(),
            boot_id: first.run.boot_id.clone(),
            parts: vec![first],
        }
    }

    fn is_followed_by(&self, file: &RecordedFile) -> bool {
        self.parts.last().is_some_and(|last| last.run == file.run && last.part + 1 == file.part)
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
        match runs.last_mut() {
            Some(run) if run.is_followed_by(&file) => run.extend(file),
            _ => runs.push(RunSummary::new(file)),
        }
    }
    runs.sort_by_key(|run| run.started);
    for (run, number) in runs.iter_mut().zip(1..) {
        run.number = number;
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
}

impl Downtime {
    pub(super) fn period(&self) -> Period {
        Period { since: self.since, until: self.until }
    }

    pub(crate) fn describe(&self) -> &'static str {
        match self.after_ending {
            Ending::Continued => "files are missing",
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
            let boots = last_to_end.boot_id.as_ref().zip(run.boot_id.as_ref());
            downtimes.push(Downtime {
                since: last_to_end.ended,
                until: run.started,
                length_us: (run.started.0 - last_to_end.ended.0) as f64 * 1e3,
                after_run: last_to_end.number,
                before_run: run.number,
                after_ending: last_to_end.ending,
                rebooted: boots.map(|(earlier, later)| earlier != later),
            });
        }
        if run.ended >= last_to_end.ended {
            last_to_end = run;
        }
    }
    downtimes
}

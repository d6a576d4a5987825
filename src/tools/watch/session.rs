//! The watcher's main loop, which follows the program and all processes that it starts.

use std::collections::{BTreeMap, HashSet};
use std::process::ExitStatus;
use std::time::Duration;

use tempfile::TempDir;

use super::no_ring::NoRing;
use super::process::Process;
use super::procfs::{self, State};
use super::reader::Reader;
use super::{Watch, ring};
use crate::monitor::logger::AsyncLogger;
use crate::recording::Writer;
use crate::report::Report;
use crate::sys::{self, children, cupti};
use crate::timing::{self, RunInfo};

/// How often the rings are read. A ring holds more than this much of even the quickest calls.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How many processes get a report. Those that end later are only logged and recorded.
const REPORTS_KEPT: usize = 256;
const WARNINGS_KEPT: usize = 256;

/// A signal that the watcher has received.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub number: i32,
    /// Whether the terminal sent it, as for Ctrl-C, rather than another process.
    pub is_from_terminal: bool,
}

impl Signal {
    /// A terminal sends most signals to the whole process group, so they need no forwarding.
    fn has_reached_the_program(self) -> bool {
        self.is_from_terminal && !sys::signals::is_sent_only_to_this_process(self.number)
    }
}

/// The result of a watch.
#[derive(Debug, Default)]
pub struct Outcome {
    /// How the program ended.
    pub status: ExitStatus,
    /// A report for each watched process, in the order in which they ended.
    pub reports: Vec<Report>,
    pub warnings: Vec<String>,
}

/// A program that has been started, and is being watched.
pub struct Watching {
    watch: Watch,
    program_pid: u32,
    /// `None` until the program itself has ended.
    program_status: Option<ExitStatus>,
    /// The folder in which the program's threads create their rings.
    ring_folder: TempDir,
    _library_folder: TempDir,
    common_info: RunInfo,
    processes: BTreeMap<u32, Process>,
    /// The processes that `--only` has ruled out.
    excluded: HashSet<u32>,
    /// Whether a process has already been given the recording's own file name.
    is_recording_name_taken: bool,
    outcome: Outcome,
    logger: AsyncLogger,
}

/// The child processes that have ended since the last poll.
struct Reaped {
    statuses: BTreeMap<u32, ExitStatus>,
    has_children_left: bool,
}

fn reap_children() -> Reaped {
    let mut statuses = BTreeMap::new();
    loop {
        match children::reap() {
            Ok(Some((pid, status))) => {
                statuses.insert(pid, status);
            }
            Ok(None) => return Reaped { statuses, has_children_left: true },
            Err(_) => return Reaped { statuses, has_children_left: false },
        }
    }
}

impl Watching {
    pub(super) fn new(
        watch: Watch,
        program_pid: u32,
        ring_folder: TempDir,
        library_folder: TempDir,
        common_info: RunInfo,
        logger: AsyncLogger,
    ) -> Self {
        Self {
            watch,
            program_pid,
            program_status: None,
            ring_folder,
            _library_folder: library_folder,
            common_info,
            processes: BTreeMap::new(),
            excluded: HashSet::new(),
            is_recording_name_taken: false,
            outcome: Outcome::default(),
            logger,
        }
    }

    /// Blocks until the program and every process that it started have ended.
    ///
    /// `signals` returns the next signal that the watcher has received, if any. Each is forwarded to
    /// the program. Once the program itself has ended, any signal ends the watch.
    pub fn follow(mut self, mut signals: impl FnMut() -> Option<Signal>) -> Outcome {
        loop {
            let reaped = reap_children();
            if self.program_status.is_none() {
                self.program_status = reaped.statuses.get(&self.program_pid).copied();
            }
            let is_interrupted = self.forward_signals(&mut signals);
            let is_over = is_interrupted || !reaped.has_children_left;

            self.open_new_rings();
            let ended = self.ended_processes(&reaped);
            if !ended.is_empty() {
                // A process may have created a ring between that scan and its end.
                self.open_new_rings();
            }
            self.poll_processes(&ended, is_over);
            self.excluded.retain(|&pid| !matches!(procfs::state(pid), State::Ended(_)));

            if is_over {
                return self.finish();
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Forwards the pending signals. Returns whether one came after the program had ended.
    fn forward_signals(&self, signals: &mut impl FnMut() -> Option<Signal>) -> bool {
        let mut is_interrupted = false;
        while let Some(signal) = signals() {
            if self.program_status.is_some() {
                is_interrupted = true;
            } else if !signal.has_reached_the_program() {
                children::signal(self.program_pid, signal.number);
            }
        }
        is_interrupted
    }

    /// Returns the watched processes that have ended, each with its status if that is known.
    fn ended_processes(&self, reaped: &Reaped) -> BTreeMap<u32, Option<ExitStatus>> {
        let mut ended = BTreeMap::new();
        for &pid in self.processes.keys() {
            if let Some(&status) = reaped.statuses.get(&pid) {
                ended.insert(pid, Some(status));
            } else if let State::Ended(status) = procfs::state(pid) {
                ended.insert(pid, status);
            }
        }
        ended
    }

    /// Reads each process's new records. Closes those that have ended, or all if the watch is over.
    fn poll_processes(&mut self, ended: &BTreeMap<u32, Option<ExitStatus>>, is_over: bool) {
        for (pid, mut process) in std::mem::take(&mut self.processes) {
            process.poll(&self.watch);
            for message in process.take_messages() {
                self.logger.warn(message);
            }
            match ended.get(&pid) {
                Some(&status) => self.close(process, State::Ended(status)),
                None if is_over => self.close(process, State::Running),
                None => {
                    self.processes.insert(pid, process);
                }
            }
        }
    }

    /// Maps the rings that have appeared in the folder, and removes their files.
    fn open_new_rings(&mut self) {
        let Ok(entries) = self.ring_folder.path().read_dir() else { return };
        let mut failures = Vec::new();
        for entry in entries.flatten() {
            let path = entry.path();
            if let Some(failure) = NoRing::at(&path) {
                let _ = std::fs::remove_file(path);
                failures.push(failure);
            } else if let Some(reader) = Reader::open(&path) {
                let _ = std::fs::remove_file(path);
                self.add_ring(reader);
            }
        }
        // The failures come last, so that a process that has any ring is known by then.
        for failure in &failures {
            self.warn_of_missing_ring(failure);
        }
    }

    fn add_ring(&mut self, reader: Reader) {
        let pid = reader.process_id();
        match reader.refusal() {
            0 => self.add_process_if_new(pid),
            ring::NO_CUPTI => self.warn(cupti::MISSING.into()),
            code => self.warn(cupti::explain(code)),
        }
        if let Some(process) = self.processes.get_mut(&pid) {
            process.add_ring(reader, &self.watch);
        } else {
            reader.abandon();
        }
    }

    fn add_process_if_new(&mut self, pid: u32) {
        if self.processes.contains_key(&pid) || self.excluded.contains(&pid) {
            return;
        }
        if !self.watch.selects(pid) {
            self.excluded.insert(pid);
            return;
        }
        let process = timing::Process { pid, name: procfs::thread_name(pid, pid) };
        let mut info = self.common_info.clone();
        info.source.name = process.to_string();
        info.watched = Some(process);
        let writer = self.create_recording(pid);
        self.processes.insert(pid, Process::new(pid, info, writer, &self.watch));
    }

    /// Creates a process's recording, if one is wanted. The first process gets the file name that
    /// the user gave, and later ones get their id added to that name.
    fn create_recording(&mut self, pid: u32) -> Option<Writer> {
        let mut destination = self.watch.destination();
        if self.is_recording_name_taken && !destination.is_folder() {
            destination.path =
                destination.path.map(|path| path.with_extension(format!("{pid}.sfr")));
        }
        self.is_recording_name_taken = true;
        let writer =
            destination.create_for(pid).and_then(|store| store.map(Writer::new).transpose());
        writer.unwrap_or_else(|error| {
            self.warn(format!("process {pid} is not recorded: {error}"));
            None
        })
    }

    fn warn_of_missing_ring(&mut self, failure: &NoRing) {
        let warning = failure.warning(self.ring_folder.path());
        if let Some(process) = self.processes.get_mut(&failure.pid) {
            process.add_warning(warning.clone());
        } else if !self.watch.selects(failure.pid) {
            return;
        }
        self.warn(warning);
    }

    /// Logs a warning and adds it to the outcome, unless it has been given before.
    fn warn(&mut self, warning: String) {
        let warnings = &mut self.outcome.warnings;
        if !warnings.contains(&warning) && warnings.len() < WARNINGS_KEPT {
            self.logger.warn(warning.clone());
            warnings.push(warning);
        }
    }

    fn close(&mut self, process: Process, state: State) {
        let (report, messages) = process.close(state);
        for message in messages {
            self.logger.warn(message);
        }
        if self.outcome.reports.len() < REPORTS_KEPT {
            self.outcome.reports.push(report);
        } else {
            self.warn(format!(
                "only the first {REPORTS_KEPT} processes are reported: pick some with --only, or \
                 use --record"
            ));
        }
    }

    fn finish(mut self) -> Outcome {
        if let Some(warning) = self.why_nothing_was_seen() {
            self.warn(warning.into());
        }
        Outcome { status: self.program_status.unwrap_or_default(), ..self.outcome }
    }

    /// Returns a warning if the watch saw no process or no frame, and has not yet said why.
    fn why_nothing_was_seen(&self) -> Option<&'static str> {
        let Outcome { reports, warnings, .. } = &self.outcome;
        if !reports.is_empty() {
            let has_frames = reports.iter().any(|report| report.frames().total > 0);
            (self.watch.frames.is_some() && !has_frames).then_some(
                "no frame was marked: give --frame-call a driver call as the report names it, or a \
                 kernel; or give --frame-range the name of an NVTX range",
            )
        } else if !warnings.is_empty() {
            None
        } else if !self.watch.only.is_empty() {
            Some(
                "--only matched no process that used CUDA: run without it to see the processes' \
                 names",
            )
        } else {
            Some(
                "the program never used CUDA; or it ran as another user, or with its environment \
                 cleared: put `steadyframe watch` after any sudo or container",
            )
        }
    }
}

//! Finds the stalls of another CUDA program. A small library inside it writes each driver call to shared
//! memory; all else happens here. It serves the command, and is no part of the API.

mod no_ring;
mod proc;
mod process;
mod reader;
#[path = "injected/ring.rs"]
mod ring;
mod thread;
mod usual;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use no_ring::NoRing;
use process::Process;
use reader::Reader;
use tempfile::TempDir;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time;
use crate::board;
use crate::monitor::limits::check_times;
use crate::monitor::logger::AsyncLogger;
use crate::recording::{Destination, Writer};
use crate::report::Report;
use crate::sys::{self, children, cupti};
use crate::timing::{self, RunInfo, Timestamp};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libinjected.so"));
/// A ring holds more than that of the quickest calls.
const PERIOD: Duration = Duration::from_millis(2);

/// Of processes that have ended. Later ones are only logged and recorded.
const REPORTS_KEPT: usize = 256;

/// What ends one frame.
#[derive(Clone, Debug)]
pub enum FrameMark {
    /// A driver function or a kernel. A frame lasts from one return of it to the next.
    Call(String),
    /// An NVTX range.
    Range(String),
}

/// What to watch, and how.
#[derive(Debug)]
pub struct Watch {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// With their deadline.
    pub frames: Option<(FrameMark, Duration)>,
    /// Empty for all processes.
    pub only: Vec<String>,
    pub hang_limit: Duration,
    pub cupti: Option<PathBuf>,
    pub record: Option<PathBuf>,
    pub record_limit: Option<u64>,
    pub overwrite: bool,
    /// The signals that the program would have found ignored.
    pub ignored: Vec<i32>,
}

/// One that has come to the watcher.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub number: i32,
    pub is_from_terminal: bool,
}

impl Signal {
    fn has_reached_the_program(self) -> bool {
        self.is_from_terminal && !sys::signals::is_ours_alone(self.number)
    }
}

/// A program that has been started.
pub struct Watching {
    watch: Watch,
    child: u32,
    status: Option<ExitStatus>,
    rings: TempDir,
    _library: TempDir,
    template: RunInfo,
    processes: BTreeMap<u32, Process>,
    passed_over: HashSet<u32>,
    has_recorded: bool,
    outcome: Outcome,
    logger: AsyncLogger,
}

/// What came of it.
#[derive(Debug, Default)]
pub struct Outcome {
    pub status: ExitStatus,
    pub reports: Vec<Report>,
    pub warnings: Vec<String>,
}

fn folder_in(parents: impl IntoIterator<Item = PathBuf>) -> Result<TempDir> {
    let make = |parent| {
        tempfile::Builder::new()
            .prefix("steadyframe-watch-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)
            .ok()
    };
    parents.into_iter().find_map(make).ok_or_else(|| Error::new(ErrorKind::System, "there is no folder for our files: set TMPDIR to one that you can write to and run programs from"))
}

fn write_library(path: &Path) -> Result<()> {
    // On a thread that takes no signals, as a low `ulimit -f` would otherwise end this process.
    let write = || {
        sys::signals::block_all();
        std::fs::write(path, LIBRARY)
    };
    let written = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, write)?.join().expect("it does not panic")
    });
    written.map_err(|error| {
        Error::new(
            ErrorKind::System,
            format!("cannot write {path:?}: {error}; make room, set TMPDIR, or raise `ulimit -f`"),
        )
    })
}

impl Watch {
    fn destination(&self) -> Destination {
        Destination {
            path: self.record.clone(),
            limit: self.record_limit,
            overwrite: self.overwrite,
        }
    }

    fn check(&self) -> Result<()> {
        check_times(&[self.frames.as_ref().map(|&(_, deadline)| deadline)], self.hang_limit)?;
        let fault = if let Some(path) = self.cupti.as_ref().filter(|path| !path.is_file()) {
            format!("--cupti needs the file libcupti.so, which {path:?} is not")
        } else if std::env::var_os("CUDA_INJECTION64_PATH").is_some_and(|path| !path.is_empty()) {
            "another tool has set CUDA_INJECTION64_PATH, and there can be only one: run without it"
                .into()
        } else {
            let destination = self.destination();
            return destination.check(1).and_then(|()| destination.check_path(ErrorKind::Settings));
        };
        Err(Error::settings(fault))
    }

    fn wants(&self, process: u32) -> bool {
        self.only.is_empty() || proc::names(process).iter().any(|name| self.only.contains(name))
    }

    /// From now on this process adopts the program's orphans, and must have no other children.
    pub fn start(self) -> Result<Watching> {
        self.check()?;
        let places = [std::env::temp_dir(), "/dev/shm".into(), "/var/tmp".into()];
        let library =
            folder_in(places.into_iter().filter(|place| sys::io::allows_programs(place)))?;
        let rings = folder_in(["/dev/shm".into(), std::env::temp_dir()])?;
        let path = library.path().join("libsteadyframe-watch.so");
        write_library(&path)?;

        let candidates = self
            .cupti
            .as_ref()
            .and_then(|path| path.canonicalize().ok())
            .map_or_else(cupti::candidates, |path| vec![path]);
        let candidates =
            Vec::from_iter(candidates.into_iter().map(OsString::from)).join("\n".as_ref());
        let (program, arguments) =
            self.command.split_first().ok_or_else(|| Error::settings("name a program after --"))?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env("CUDA_INJECTION64_PATH", &path)
            .env(ring::FOLDER_VARIABLE, rings.path());
        command
            .env(ring::WATCHER_VARIABLE, std::process::id().to_string())
            .env(ring::CUPTI_VARIABLE, candidates);
        if let Some((FrameMark::Range(name), _)) = &self.frames {
            command.env("NVTX_INJECTION64_PATH", &path).env(ring::RANGE_VARIABLE, name);
        }
        let template = self.template();
        let logger = AsyncLogger::new()?;
        children::ignore_in(&mut command, self.ignored.clone());
        children::adopt_orphans();
        let child = command.spawn().map_err(|error| Error::input(format!("cannot start {program:?}: {error}; name a program, with ./ if it is in this folder")))?.id();
        let (processes, passed_over, outcome) = Default::default();
        Ok(Watching {
            watch: self,
            child,
            status: None,
            rings,
            _library: library,
            template,
            processes,
            passed_over,
            has_recorded: false,
            outcome,
            logger,
        })
    }

    fn template(&self) -> RunInfo {
        let machine = board::describe(Path::new("/"));
        let mut info = RunInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            board: Some(board::survey(Path::new("/"), &machine)),
            machine,
            deadline: self.frames.as_ref().map_or(0, |&(_, deadline)| time::nanos(deadline)),
            backend: "cuda".into(),
            submit: "watched".into(),
            ..RunInfo::default()
        };
        info.source.timestamp = Timestamp {
            clock: "monotonic".into(),
            point: Timestamp::DEQUEUE.into(),
            ..Timestamp::default()
        };
        info
    }
}

impl Watching {
    /// Follows the program until it and all that it started have ended. `signals` gives each that
    /// has come, to be passed on. Once the program itself has gone, any ends the watch.
    pub fn follow(mut self, mut signals: impl FnMut() -> Option<Signal>) -> Outcome {
        loop {
            let mut reaped = Vec::new();
            let mut is_over = std::iter::from_fn(|| children::reap().transpose())
                .any(|child| child.map(|child| reaped.push(child)).is_err());
            self.status = self
                .status
                .or(reaped.iter().find(|&&(id, _)| id == self.child).map(|&(_, status)| status));
            while let Some(signal) = signals() {
                match self.status {
                    None if signal.has_reached_the_program() => {}
                    None => children::signal(self.child, signal.number),
                    Some(_) => is_over = true,
                }
            }
            self.take_new_rings();
            let ended = self.ended(&reaped);
            if !ended.is_empty() {
                // One may have made a ring between that look and its end.
                self.take_new_rings();
            }
            for (id, mut process) in std::mem::take(&mut self.processes) {
                let has_ended = ended.contains_key(&id);
                process.follow(&self.watch);
                process.messages.drain(..).for_each(|message| self.logger.warn(message));
                process.status = ended.get(&id).copied().flatten();
                if has_ended || is_over {
                    self.close(process, has_ended)
                } else {
                    _ = self.processes.insert(id, process)
                }
            }
            self.passed_over.retain(|&id| !matches!(proc::state(id), proc::State::Ended(_)));
            if is_over {
                return self.finish();
            }
            std::thread::sleep(PERIOD);
        }
    }

    /// The watched processes that have ended, each with its status if that is known.
    fn ended(&self, reaped: &[(u32, ExitStatus)]) -> BTreeMap<u32, Option<ExitStatus>> {
        let end_of = |&id| match reaped.iter().find(|child| child.0 == id) {
            Some(&(_, status)) => Some((id, Some(status))),
            None => match proc::state(id) {
                proc::State::Ended(status) => Some((id, status)),
                _ => None,
            },
        };
        self.processes.keys().filter_map(end_of).collect()
    }

    fn warn(&mut self, warning: String) {
        if !self.outcome.warnings.contains(&warning) && self.outcome.warnings.len() < REPORTS_KEPT {
            self.logger.warn(warning.clone());
            self.outcome.warnings.push(warning);
        }
    }

    fn take_new_rings(&mut self) {
        let mut failures = Vec::new();
        for path in
            self.rings.path().read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if let Some(failure) = NoRing::at(&path) {
                let _ = std::fs::remove_file(path);
                failures.push(failure);
                continue;
            }
            let Some(reader) = Reader::open(&path) else { continue };
            let _ = std::fs::remove_file(path);
            let [id, thread, refusal] =
                [&reader.ring().process_id, &reader.ring().thread_id, &reader.ring().refusal]
                    .map(|word| word.load(Relaxed));
            match refusal {
                0 => {}
                ring::NO_CUPTI => self.warn(cupti::MISSING.into()),
                code => self.warn(cupti::explain(code)),
            }
            if refusal == 0 && !self.passed_over.contains(&id) && !self.processes.contains_key(&id)
            {
                self.admit(id);
            }
            match self.processes.get_mut(&id) {
                Some(process) if thread == 0 => process.own = Some(reader),
                Some(process) => process.threads.push(thread::Thread::new(reader)),
                None => {}
            }
        }
        // Last, so that the process is known by now if it has any ring.
        failures.iter().for_each(|failure| self.warn_of(failure));
    }

    fn warn_of(&mut self, failure: &NoRing) {
        let warning = failure.warning(self.rings.path());
        match self.processes.get_mut(&failure.process) {
            Some(process) => _ = process.warnings.insert(warning.clone()),
            None if self.watch.wants(failure.process) => {}
            None => return,
        }
        self.warn(warning);
    }

    fn admit(&mut self, id: u32) {
        if !self.watch.wants(id) {
            self.passed_over.insert(id);
            return;
        }
        let process = timing::Process { pid: id, name: proc::name(id, id) };
        let mut info = self.template.clone();
        info.source.name = process.to_string();
        info.watched = Some(process);
        // The first process has the file that was named, and the others their ids in its name.
        let mut destination = self.watch.destination();
        if std::mem::replace(&mut self.has_recorded, true) && !destination.is_folder() {
            destination.path =
                destination.path.map(|path| path.with_extension(format!("{id}.sfr")));
        }
        let writer = destination.create_for(id).and_then(|disk| disk.map(Writer::new).transpose());
        let writer = writer.unwrap_or_else(|error| {
            self.warn(format!("process {id} is not recorded: {error}"));
            None
        });
        self.processes.insert(id, Process::new(id, info, writer));
    }

    fn close(&mut self, process: Process, has_ended: bool) {
        let (report, messages) = process.close(has_ended);
        messages.into_iter().for_each(|message| self.logger.warn(message));
        match self.outcome.reports.len() < REPORTS_KEPT {
            true => self.outcome.reports.push(report),
            false => self.warn(format!("only the first {REPORTS_KEPT} processes are reported: pick some with --only, or use --record")),
        }
    }

    fn finish(mut self) -> Outcome {
        let has_frames = self.outcome.reports.iter().any(|report| report.frames().total > 0);
        match (self.outcome.reports.is_empty(), &self.watch.frames) {
            (true, _) if !self.outcome.warnings.is_empty() => {}
            (true, _) if !self.watch.only.is_empty() => self.warn("no process that used CUDA had a name of --only: leave that out to see their names".into()),
            (true, _) => self.warn("the program never used CUDA; or it ran as another user, or with its environment cleared: put `steadyframe watch` after any sudo or container".into()),
            (_, Some(_)) if !has_frames => self.warn("no frame was marked: give the name of a driver call as the report has it, of a kernel, or of an NVTX range".into()),
            _ => {}
        }
        Outcome { status: self.status.unwrap_or_default(), ..self.outcome }
    }
}

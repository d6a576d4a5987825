//! `steadyframe doctor`, which checks whether this board is set up to keep deadlines. This module
//! serves the command, and is not part of the API.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Backend, Wait, open_gpu};
use crate::base::error::{Error, ErrorKind, Result};
use crate::board;
use crate::monitor::watchdog::{self, Hang, WatchedThread};
use crate::report::checkup::{self, Finding, Status};
use crate::sys::cuda::Api;
use crate::timing::{Board, Machine};

/// The longest that one CUDA call may take while the GPU is opened.
const HANG_LIMIT: Duration = Duration::from_secs(60);

/// The findings about a board. `Display` writes them as text for people.
#[derive(Debug)]
pub struct Checkup {
    machine: Machine,
    board: Board,
    findings: Vec<Finding>,
}

impl Checkup {
    /// Examines the board whose `/sys`, `/proc`, `/etc` and `/dev` are under `root`.
    ///
    /// # Errors
    /// Fails only if the CUDA driver hangs. A driver that returns an error becomes a finding.
    pub fn of(root: &Path) -> Result<Self> {
        Self::with_gpu(root, describe_gpu)
    }

    /// Does what [`of`](Self::of) does, with `open` to open the GPU and describe it.
    pub(crate) fn with_gpu(root: &Path, open: impl FnOnce() -> Result<String>) -> Result<Self> {
        let machine = board::describe(root);
        // The survey comes first, because opening the GPU wakes it from its idle state.
        let mut board = board::survey(root, &machine);
        match open() {
            Ok(gpu) => board.cuda = Some(gpu),
            Err(error) if error.kind() == ErrorKind::Hang => return Err(error),
            Err(error) => board.cuda_error = Some(error.to_string()),
        }
        board::survey_powered_gpu(root, &mut board);
        let mut findings = checkup::findings(&machine, &board);
        if board::shows_realtime_budgets(root) {
            findings.push(checkup::service_realtime(board::service_has_realtime_budget(root)));
        }
        findings.push(checkup::cupti(crate::sys::cupti::probe()));
        Ok(Self { findings, machine, board })
    }

    fn count(&self, status: Status) -> usize {
        self.findings.iter().filter(|finding| finding.status == status).count()
    }

    /// Returns the document that `--json` writes.
    pub fn to_json(&self) -> String {
        let json = serde_json::json!({
            "schema": 1,
            "counts": {
                "fine": self.count(Status::Fine),
                "warning": self.count(Status::Warning),
                "unknown": self.count(Status::Unknown),
            },
            "findings": self.findings,
            "machine": self.machine,
            "board": self.board,
        });
        format!("{json:#}")
    }
}

/// Opens the GPU and returns its description. This happens on a thread that the watchdog guards, so
/// a driver that hangs gives an error.
fn describe_gpu() -> Result<String> {
    let watched = Arc::<WatchedThread>::default();
    // Either the opening thread or the watchdog sends the result.
    let (sender, receiver) = crossbeam_channel::unbounded();
    let open = {
        let watched = watched.clone();
        let sender = sender.clone();
        move || {
            let _ = sender.send(open_and_describe_gpu(&watched));
        }
    };
    let on_hang = move |hang: &Hang| {
        let _ = sender.send(Err(hang.error.clone()));
    };
    watchdog::spawn_watched("doctor", watched, HANG_LIMIT, open, on_hang)?;
    receiver
        .recv()
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::System, "opening the GPU panicked")))
}

fn open_and_describe_gpu(watched: &WatchedThread) -> Result<String> {
    let gpu = open_gpu(Backend::Auto, Wait::Hybrid, Api::load)?;
    watched.watch_gpu(gpu.as_ref());
    match gpu {
        Some(gpu) => Ok(gpu.device.to_string()),
        None => Err(Error::new(ErrorKind::Cuda, "no driver is installed (libcuda.so.1)")),
    }
}

impl fmt::Display for Checkup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            writeln!(f, "{finding:#}")?;
        }
        let fine = self.count(Status::Fine);
        let warnings = self.count(Status::Warning);
        let unknown = self.count(Status::Unknown);
        writeln!(f, "\n{fine} fine, {warnings} with a warning, {unknown} unknown")
    }
}

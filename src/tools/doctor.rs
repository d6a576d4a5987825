//! Is this board fit to keep deadlines? It serves the command, and is no part of the API.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::open_gpu;
use crate::backend::{Backend, Wait};
use crate::base::error::{Error, ErrorKind, Result};
use crate::board;
use crate::monitor::watchdog::{self, Hang, Watched};
use crate::report::checkup::{self, Finding, Status};
use crate::sys::cuda::Api;
use crate::timing::{Board, Machine};

const HANG_LIMIT: Duration = Duration::from_secs(60);

/// It displays as text for people.
#[derive(Debug)]
pub struct Checkup {
    machine: Machine,
    board: Board,
    findings: Vec<Finding>,
}

impl Checkup {
    /// `root` is that of `/sys`, `/proc`, `/etc` and `/dev`.
    ///
    /// # Errors
    /// Only if the driver hangs. One that fails is a finding.
    pub fn of(root: &Path) -> Result<Self> {
        Self::with_gpu(root, describe_gpu)
    }

    pub(crate) fn with_gpu(root: &Path, open: impl FnOnce() -> Result<String>) -> Result<Self> {
        let machine = board::describe(root);
        // First, as opening the GPU wakes it.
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

    fn counts(&self) -> [usize; 3] {
        [Status::Fine, Status::Warning, Status::Unknown]
            .map(|status| self.findings.iter().filter(|it| it.status == status).count())
    }

    /// For `--json`.
    pub fn to_json(&self) -> String {
        let Self { machine, board, findings } = self;
        let [fine, warnings, unknown] = self.counts();
        let json = serde_json::json!({ "schema": 1, "counts": { "fine": fine, "warning": warnings, "unknown": unknown }, "findings": findings, "machine": machine, "board": board });
        format!("{json:#}")
    }
}

fn describe_gpu() -> Result<String> {
    let watched = Arc::<Watched>::default();
    let (answer, answers) = crossbeam_channel::unbounded();
    let theirs = watched.clone();
    let verdict = answer.clone();
    let open = move || {
        let gpu = open_gpu(Backend::Auto, Wait::Hybrid, Api::load)
            .inspect(|gpu| theirs.watch_gpu(gpu.as_ref()));
        let absent = || Error::new(ErrorKind::Cuda, "no driver is installed (libcuda.so.1)");
        drop(
            answer
                .send(gpu.and_then(|gpu| gpu.map(|gpu| gpu.device.to_string()).ok_or_else(absent))),
        );
    };
    let on_hang = move |hang: &Hang| drop(verdict.send(Err(hang.error.clone())));
    watchdog::guard("doctor", watched, HANG_LIMIT, open, on_hang)?;
    answers
        .recv()
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::System, "opening the GPU panicked")))
}

impl fmt::Display for Checkup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding:#}"))?;
        let [fine, warnings, unknown] = self.counts();
        writeln!(f, "\n{fine} fine, {warnings} with a warning, {unknown} unknown")
    }
}

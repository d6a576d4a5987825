//! `steadyframe doctor`, which checks whether this board is set up to keep deadlines. This module
//! serves the command, and is not part of the API.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use crate::backend::{Backend, Wait, open_gpu};
use crate::base::error::{Error, ErrorKind, Result};
use crate::board;
use crate::monitor::run_guarded;
use crate::monitor::watchdog::WatchedThread;
use crate::report::checkup::{self, Finding, Status};
use crate::source::gstreamer::package_of;
use crate::sys::cuda::Api;
use crate::sys::gstreamer;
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
        Self::with_gpu(root, || run_guarded("doctor", HANG_LIMIT, open_and_describe_gpu))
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
        findings.push(check_gstreamer(board.is_jetson));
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

/// Looks for GStreamer, and for the elements that each kind of source needs.
fn check_gstreamer(is_jetson: bool) -> Finding {
    const EVERYWHERE: [&str; 7] =
        ["appsink", "videoconvert", "decodebin", "qtdemux", "rtspsrc", "h264parse", "avdec_h264"];
    const ON_A_JETSON: [&str; 3] = ["nvarguscamerasrc", "nvvidconv", "nvv4l2decoder"];
    let needed = EVERYWHERE.iter().chain(if is_jetson { &ON_A_JETSON[..] } else { &[] });
    let missing = needed.filter(|element| !gstreamer::has_element(element));
    let missing = missing.map(|&element| (element, package_of(element).unwrap_or_default()));
    checkup::gstreamer(
        gstreamer::version().map_err(|error| error.to_string()),
        &Vec::from_iter(missing),
    )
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

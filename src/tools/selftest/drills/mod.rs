//! Provokes real stalls in real runs, and scores the diagnosis, which is told nothing of them.
//!
//! Each round is a process of its own, since one drill stops its process and another leaves CUDA
//! unusable. That ties this module to the command, so it is no part of the library's API.

mod round;
mod score;
mod stalls;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use score::{Row, Table};
pub(crate) use stalls::FaultInjector;

use crate::backend::Backend;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::named::named_enum;
use crate::diagnose::Cause;
use crate::sys::cuda::Api;

/// The hidden subcommand that must pass its arguments to [`helper`].
pub const HELPER: &str = "drill-helper";
/// A drill whose stalls seldom delay a frame is given up after this many for each that is wanted.
const TRIES_EACH: u64 = 12;

named_enum! {
    /// A way to stall a frame.
    pub enum Drill as "drill" {
        /// Threads that spin on the frame thread's CPU.
        BusyThread = "busy-thread",
        /// SIGSTOP, and then SIGCONT.
        Sigstop = "sigstop",
        /// The driver's code is paged out, or on the CPU a capture buffer.
        EvictedPages = "evicted-pages",
        /// Another thread allocates and frees device memory.
        Malloc = "malloc",
        /// A long kernel fills the GPU from another stream.
        OtherStream = "other-stream",
        /// The same, from another process.
        OtherProcess = "other-process",
        /// `tensor` runs long.
        SlowKernel = "slow-kernel",
        /// The consumer is to get every frame, and sleeps.
        SlowConsumer = "slow-consumer",
        /// The source sleeps before a frame.
        LateSource = "late-source",
        /// A kernel outlasts the hang limit.
        StuckCall = "stuck-call",
    }
}

impl Drill {
    fn cause(self) -> Cause {
        match self {
            Self::BusyThread | Self::Sigstop => Cause::Preempted,
            Self::EvictedPages => Cause::PageFault,
            Self::Malloc => Cause::DriverBlocked,
            Self::OtherStream | Self::OtherProcess => Cause::GpuBusy,
            Self::SlowKernel => Cause::SlowKernel,
            Self::SlowConsumer => Cause::SlowConsumer,
            Self::LateSource => Cause::Camera,
            Self::StuckCall => Cause::Hang,
        }
    }

    fn needs_gpu(self) -> bool {
        matches!(
            self,
            Self::Malloc
                | Self::OtherStream
                | Self::OtherProcess
                | Self::SlowKernel
                | Self::StuckCall
        )
    }
}

/// Runs each drill until `stalls` of its stalls have delayed a frame, or a tenth as many for the
/// stuck call. Each round leaves its recording and its stalls' times in `folder`.
pub fn run(
    drills: &[Drill],
    backend: Backend,
    stalls: u64,
    folder: &Path,
    mut each: impl FnMut(&Row),
) -> Result<Table> {
    let has_gpu = backend == Backend::Cuda || backend == Backend::Auto && Api::load()?.is_some();
    let backend = if has_gpu { Backend::Cuda } else { Backend::Cpu };
    let mut table = Table::default();
    for &drill in drills {
        let wanted = if drill == Drill::StuckCall { stalls.div_ceil(10) } else { stalls };
        let mut row = Row::new(drill, wanted);
        let per_round = if drill == Drill::StuckCall {
            1
        } else {
            wanted.div_ceil(round::SETTINGS.len() as u64).min(40)
        };
        for index in (0..(TRIES_EACH * wanted).div_ceil(per_round))
            .take_while(|_| has_gpu || !drill.needs_gpu())
        {
            let path = folder.join(format!("{drill}-{index}.sfr"));
            let mut helper = helper_command()?;
            helper
                .args([drill.name(), backend.name(), &index.to_string(), &per_round.to_string()])
                .arg(&path);
            let output = helper.stdin(Stdio::null()).output().map_err(cannot("start a round"))?;
            if !output.status.success() {
                let said = String::from_utf8_lossy(&output.stderr);
                let message = format!(
                    "the drill {drill} failed ({}): {}",
                    output.status,
                    said.trim().trim_start_matches("error: ")
                );
                return Err(Error::new(ErrorKind::System, message));
            }
            row.add_round(&path)?;
            if row.has_enough() {
                break;
            }
        }
        each(&row);
        table.rows.push(row);
    }
    Ok(table)
}

/// The body of a process that [`run`] has started.
pub fn helper(arguments: &[PathBuf]) -> Result<()> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let number =
        |word: &str| word.parse().map_err(|_| Error::settings(format!("{word:?} is no number")));
    match &words[..] {
        [role] if role == "hog" => stalls::serve_as_hog(),
        [drill, backend, index, stalls, _] => round::play(
            drill.parse()?,
            backend.parse()?,
            number(index)?,
            number(stalls)?,
            &arguments[4],
        ),
        _ => Err(Error::settings("this is for `steadyframe selftest --drills` to run")),
    }
}

fn helper_command() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().map_err(cannot("find this program"))?);
    command.arg(HELPER).env("STEADYFRAME_LOG", "off");
    Ok(command)
}

fn cannot(what: &'static str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::new(ErrorKind::System, format!("cannot {what}: {error}"))
}

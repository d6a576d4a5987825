//! Runs the drills' rounds, each in a child process, and is the entry point of those processes.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::child::{cannot, helper_command};
use super::drill::Drill;
use super::injector::{HOG_ROLE, serve_as_hog};
use super::round::{self, Round};
use super::score::{Row, Table};
use crate::backend::Backend;
use crate::base::error::{Error, ErrorKind, Result};
use crate::sys::cuda::Api;

/// A drill whose stalls seldom delay a frame is given up after this many tries for each stall that
/// is wanted.
const TRIES_PER_STALL: u64 = 12;
const MOST_STALLS_PER_ROUND: u64 = 40;

/// Runs each drill until `stalls` of its stalls have delayed a frame, or a tenth as many for the
/// stuck call, and calls `each` with its score. Each round leaves its recording and its stalls'
/// times in `folder`.
pub fn run(
    drills: &[Drill],
    backend: Backend,
    stalls: u64,
    folder: &Path,
    mut each: impl FnMut(&Row),
) -> Result<Table> {
    let has_gpu = backend == Backend::Cuda || (backend == Backend::Auto && Api::load()?.is_some());
    let backend = if has_gpu { Backend::Cuda } else { Backend::Cpu };
    let mut table = Table::default();
    for &drill in drills {
        let row = run_drill(drill, backend, stalls, folder)?;
        each(&row);
        table.rows.push(row);
    }
    Ok(table)
}

fn run_drill(drill: Drill, backend: Backend, stalls: u64, folder: &Path) -> Result<Row> {
    // A stuck call ends its run, so each one needs a round to itself.
    let ends_run = drill == Drill::StuckCall;
    let wanted = if ends_run { stalls.div_ceil(10) } else { stalls };
    let per_setting = wanted.div_ceil(round::SETTINGS.len() as u64);
    let per_round = if ends_run { 1 } else { per_setting.min(MOST_STALLS_PER_ROUND) };

    let mut row = Row::new(drill, wanted);
    if drill.needs_gpu() && backend != Backend::Cuda {
        return Ok(row);
    }
    for index in 0..(TRIES_PER_STALL * wanted).div_ceil(per_round) {
        let recording = &folder.join(format!("{drill}-{index}.sfr"));
        run_in_child(&Round { drill, backend, index, stalls: per_round, recording })?;
        row.add_round(recording)?;
        if row.has_enough() {
            break;
        }
    }
    Ok(row)
}

/// Runs a round in a child process, whose arguments [`helper`] parses.
fn run_in_child(round: &Round) -> Result<()> {
    let Round { drill, backend, index, stalls, recording } = round;
    let mut command = helper_command()?;
    command.args([drill.name(), backend.name(), &index.to_string(), &stalls.to_string()]);
    command.arg(recording).stdin(Stdio::null());
    let output = command.output().map_err(cannot("start a round"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let reason = stderr.trim().trim_start_matches("error: ");
        let message = format!("the drill {drill} failed ({}): {reason}", output.status);
        return Err(Error::new(ErrorKind::System, message));
    }
    Ok(())
}

/// The body of a process that [`run`] has started.
pub fn helper(arguments: &[PathBuf]) -> Result<()> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let parse_number =
        |word: &str| word.parse().map_err(|_| Error::settings(format!("{word:?} is not a number")));
    match &words[..] {
        [role] if role == HOG_ROLE => serve_as_hog(),
        [drill, backend, index, stalls, _] => round::run(&Round {
            drill: drill.parse()?,
            backend: backend.parse()?,
            index: parse_number(index)?,
            stalls: parse_number(stalls)?,
            recording: &arguments[4],
        }),
        _ => Err(Error::settings("this is for `steadyframe selftest --drills` to run")),
    }
}

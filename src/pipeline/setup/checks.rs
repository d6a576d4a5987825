//! Refuses settings that cannot work, before anything is opened or replaced.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::backend::Submit;
use crate::backend::custom::CustomBranch;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::MAX_STAGES;
use crate::monitor::limits::check_times;
use crate::pipeline::settings::Settings;
use crate::plan::{Branch, NamedTensor, luma_readers};
use crate::source::Saver;
use crate::sys::io::canonical_path;
use crate::timing::MAX_SOURCES;

const MAX_LOANS: RangeInclusive<usize> = 1..=64;

/// Checks each source's settings, and the sources against each other. There is at least one.
pub(super) fn check_run(sources: &[Settings]) -> Result<()> {
    if sources.len() > MAX_SOURCES {
        return refuse(format!(
            "a run takes up to {MAX_SOURCES} sources: start another for the rest"
        ));
    }
    let recording = &sources[0].recording;
    recording.check(sources.len())?;
    sources[0].sets.check(sources.len())?;
    for (index, settings) in sources.iter().enumerate() {
        check_source(settings)?;
        if let Some(path) = &settings.saved_to
            && sources.iter().any(|other| other.source.plays(path))
        {
            return refuse(format!("--save {path:?} would overwrite a source: name another file"));
        }
        for earlier in &sources[..index] {
            check_pair(earlier, settings)?;
        }
    }

    // The output paths are checked now, since opening a pipe can block for a long time.
    recording.check_path(ErrorKind::System)?;
    for settings in sources {
        if let Some(path) = &settings.saved_to {
            Saver::check(path, settings.recording.overwrite)?;
        }
    }
    Ok(())
}

fn check_source(settings: &Settings) -> Result<()> {
    check_branches(settings)?;
    check_sets(settings)?;
    check_times(&[settings.deadline, settings.end_to_end_deadline], settings.hang_limit)?;
    if settings.frames == Some(0) || settings.duration == Some(Duration::ZERO) {
        return refuse(
            "a run of no length does nothing: raise --frames or --duration, or leave it out",
        );
    }
    if !MAX_LOANS.contains(&settings.max_loans) {
        return refuse(format!("max_loans can be {} to {}", MAX_LOANS.start(), MAX_LOANS.end()));
    }
    if settings.source.given_name().is_some_and(|name| name.trim().is_empty()) {
        return refuse("a source's name is empty: give it one, or leave the name out");
    }
    if settings.saved_to.is_some() && settings.source.is_fed() {
        return refuse("frames that the program feeds cannot be saved: have it write them itself");
    }
    if is_same_file(&settings.saved_to, &settings.recording.path) {
        return refuse("--save and --record cannot share a file: give each its own");
    }
    Ok(())
}

/// Refuses what works only with frames that are taken one by one.
fn check_sets(settings: &Settings) -> Result<()> {
    let conflicts = [
        (settings.is_unpaced, "--unpaced, whose frames have no stamps"),
        (!settings.kept_frames.is_empty(), "--dump or --keep-all, as the newest set always wins"),
        (!settings.early_branches.is_empty(), "--early, as they have only whole frames"),
        (settings.notifies_overdue, "--tell-overdue, in place of which a wait takes a timeout"),
    ];
    match conflicts.iter().find(|&&(is_given, _)| is_given && settings.sets.tolerance.is_some()) {
        Some((_, option)) => refuse(format!(
            "frame sets cannot be used with {option}: leave that out, or --sync-tolerance"
        )),
        None => Ok(()),
    }
}

fn check_branches(settings: &Settings) -> Result<()> {
    let custom_names = || settings.custom_branches.iter().map(CustomBranch::name);
    let tensors = settings.tensors();
    let mut names: Vec<&str> = tensors.iter().map(|tensor| tensor.name.as_str()).collect();
    for branch in luma_readers(&settings.branches) {
        names.push(branch.name());
    }
    names.extend(custom_names());

    if names.is_empty() {
        return refuse("no branch is on: name at least one in --branches");
    }
    // `unpack` is a stage too.
    let max_branches = MAX_STAGES - 1;
    if names.len() > max_branches {
        return refuse(format!(
            "a pipeline has up to {max_branches} branches, of which each tensor is one, and this \
             has {}: leave some out",
            names.len()
        ));
    }
    // A description that is not used is checked too, so that a mistake in it is not overlooked.
    NamedTensor::unnamed(settings.tensor).check()?;
    for (index, tensor) in tensors.iter().enumerate() {
        tensor.check()?;
        if names[..index].iter().any(|other| other.eq_ignore_ascii_case(&tensor.name)) {
            return refuse(format!(
                "two tensors are called {:?}: give each a name of its own",
                tensor.name
            ));
        }
    }
    for name in custom_names() {
        let is_built_in = name == "unpack" || name.parse::<Branch>().is_ok();
        let is_repeated = names.iter().filter(|&&other| other == name).count() > 1;
        if is_built_in || is_repeated {
            return refuse(format!(
                "there is a stage called {name:?} already: rename yours, or its file"
            ));
        }
    }
    for name in &settings.early_branches {
        if !names.contains(&name.as_str()) {
            return refuse(format!(
                "{name:?} cannot come early, as no such branch is on: use one of {}",
                names.join(", ")
            ));
        }
    }
    if settings.has_cuda_branch() && matches!(settings.submit, Submit::Graph | Submit::Armed) {
        return refuse(
            "a branch that enqueues its own work needs --submit streams: use that, or auto",
        );
    }
    settings.custom_branches.iter().try_for_each(CustomBranch::check_name)
}

/// Checks that two sources can be in one run.
fn check_pair(earlier: &Settings, later: &Settings) -> Result<()> {
    if let Some(name) = later.source.given_name()
        && earlier.source.given_name() == Some(name)
    {
        return refuse(format!("two sources are called {name:?}: give each a name of its own"));
    }
    if later.source.competes_with(&earlier.source) {
        return refuse("two sources would take their frames from one camera or pipe: name it once");
    }
    if later.recording.path.is_some() {
        return refuse(
            "a run has one recording, for all of its sources: set it on the first pipeline",
        );
    }
    if is_same_file(&later.saved_to, &earlier.saved_to)
        || is_same_file(&later.saved_to, &earlier.recording.path)
    {
        return refuse("two sources cannot be written to one file: give each --save its own");
    }
    if let Some(cpu) = later.cpu
        && earlier.cpu == Some(cpu)
    {
        log::warn!(
            "two sources are kept on CPU {cpu}, and will hold each other up: give each its own"
        );
    }
    Ok(())
}

fn is_same_file(first: &Option<PathBuf>, second: &Option<PathBuf>) -> bool {
    match (first, second) {
        (Some(first), Some(second)) => canonical_path(first) == canonical_path(second),
        _ => false,
    }
}

fn refuse(message: impl Into<String>) -> Result<()> {
    Err(Error::settings(message.into()))
}

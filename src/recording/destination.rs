//! Chooses and creates the file of a recording.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::disk::{Disk, is_recording_or_empty};
use super::retention::Budget;
use super::store::Store;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::output_file::OutputFile;
use crate::base::time;

/// The lowest size limit, in bytes. A third of it must hold the largest aggregates entry.
const MIN_LIMIT_PER_SOURCE: u64 = 16_000_000;
/// The lowest budget, in bytes. An eighth of it must hold a header and a few blocks.
const MIN_BUDGET_PER_SOURCE: u64 = 1_000_000;
const MIN_BUDGET_AGE: Duration = Duration::from_secs(1);

/// Where a run is to be recorded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Destination {
    /// A file or a folder. `None` if the run is not recorded.
    pub(crate) path: Option<PathBuf>,
    /// The most bytes that the recording may take on the disk.
    pub(crate) limit: Option<u64>,
    pub(crate) overwrite: bool,
    /// What is kept of all the recordings in the folder. `None` keeps them all.
    pub(crate) budget: Option<Budget>,
}

impl Destination {
    /// Checks that the size limit and the budget are large enough for this number of sources.
    pub(crate) fn check(&self, sources: usize) -> Result<()> {
        self.check_budget(sources)?;
        let min_limit = MIN_LIMIT_PER_SOURCE * sources as u64;
        match self.limit {
            Some(limit) if limit < min_limit => Err(Error::settings(format!(
                "{limit} bytes would not hold a long run's totals: give a --record-limit of {}MB or more",
                min_limit / 1_000_000
            ))),
            _ => Ok(()),
        }
    }

    fn check_budget(&self, sources: usize) -> Result<()> {
        let Some(budget) = self.budget else { return Ok(()) };
        let min_bytes = MIN_BUDGET_PER_SOURCE * sources as u64;
        let fault = if !self.is_folder() {
            "--record-budget and --record-days are for a folder of recordings: give --record a \
             folder, as in recordings/, or remove them from the flags and the config file"
        } else if budget.bytes.is_some_and(|bytes| bytes < min_bytes) {
            &format!("give a --record-budget of {}MB or more", min_bytes / 1_000_000)
        } else if budget.age.is_some_and(|age| age < MIN_BUDGET_AGE) {
            "--record-days would keep less than a second: give a time such as 7, for a week"
        } else {
            return Ok(());
        };
        Err(Error::settings(fault))
    }

    /// Returns whether the path is a folder, in which each recording gets a new file.
    pub(crate) fn is_folder(&self) -> bool {
        let Some(path) = &self.path else { return false };
        let is_new_folder = self.budget.is_some()
            && !path.exists()
            && path.extension().is_none_or(|extension| extension != "sfr");
        is_new_folder || path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir()
    }

    /// Returns now the error that [`Self::create`] would return later, and leaves any existing file
    /// untouched. A folder that cannot be written to gives an error of this `kind`.
    pub(crate) fn check_path(&self, kind: ErrorKind) -> Result<()> {
        let Some(path) = self.file_path(std::process::id()) else { return Ok(()) };
        self.must_replace(&path)?;
        crate::sys::io::check_creatable(&path)
            .map_err(|error| Error::new(kind, cannot_create(&path, &error)))
    }

    /// Creates the file for this process's run. Returns `None` if the run is not to be recorded.
    pub(crate) fn create(&self) -> Result<Option<Store>> {
        self.create_for(std::process::id())
    }

    /// Creates the file for the run of the given process, whose id names the file in a folder.
    pub(crate) fn create_for(&self, process_id: u32) -> Result<Option<Store>> {
        if let Some((folder, budget)) = self.path.as_ref().zip(self.budget) {
            // The disk thread creates the files, so that a full disk does not prevent the run.
            return Ok(Some(Store::of_parts(folder, budget, self.limit)));
        }
        let Some(path) = self.file_path(process_id) else { return Ok(None) };
        let to_error = |error| Error::new(ErrorKind::System, cannot_create(&path, &error));
        if self.must_replace(&path)? {
            // The old file is removed, not truncated, because another run may still write to it.
            fs::remove_file(&path).map_err(to_error)?;
        }
        let output = OutputFile::create(&path).map_err(to_error)?;
        // Under a limit, the file's own aggregates keep a report short.
        let has_digest = self.is_folder() && self.limit.is_none();
        Ok(Some(Store::of_file(Disk::new(output, self.limit), has_digest)))
    }

    /// Returns the path of the file. If the destination is a folder, this creates the folder.
    fn file_path(&self, process_id: u32) -> Option<PathBuf> {
        let path = self.path.as_ref()?;
        if !self.is_folder() {
            return Some(path.clone());
        }
        // A failure shows when the file is created.
        let _ = fs::create_dir_all(path);
        let unix_ms = (time::now() as i64 + time::unix_offset()) / 1_000_000;
        Some(path.join(format!("{unix_ms}-{process_id}.sfr")))
    }

    /// Returns whether a file exists at `path`, or an error if one does that may not be replaced.
    fn must_replace(&self, path: &Path) -> Result<bool> {
        if path.symlink_metadata().is_err() {
            return Ok(false);
        }
        let remedy = if !is_recording_or_empty(path) {
            "it is no recording, so name another file"
        } else if !self.overwrite {
            "add --overwrite, or name another file"
        } else {
            return Ok(true);
        };
        Err(Error::settings(format!(
            "{path:?} exists already: {remedy}, or a folder, which gets a new file for each run"
        )))
    }
}

fn cannot_create(path: &Path, error: &io::Error) -> String {
    format!("cannot create {path:?}: {error}; --record needs a folder that you can write to")
}

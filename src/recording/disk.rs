//! The file itself: creating it, appending blocks, and thinning it out to keep within a limit.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::is_recording;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::output_file::OutputFile;
use crate::base::time;

/// For each source. A third of it must hold the largest digest.
const LEAST_LIMIT: u64 = 16_000_000;
/// Blocks to either side of an incident: about a second.
const NEIGHBOURS: usize = 2;

/// Where a run is to be recorded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Destination {
    pub(crate) path: Option<PathBuf>,
    pub(crate) limit: Option<u64>,
    pub(crate) overwrite: bool,
}

pub(super) struct Block {
    pub(super) bytes: Vec<u8>,
    pub(super) records: u64,
    /// Of its worst frame. Zero if all were calm.
    pub(super) severity: u32,
    /// It stands for the blocks before it, which may then be dropped.
    pub(super) has_aggregates: bool,
}

impl Block {
    /// It adds nothing, and has the file checked once more before the run's end is written.
    pub(super) const LAST_LOOK: Self =
        Self { bytes: Vec::new(), records: 0, severity: 0, has_aggregates: false };
}

#[derive(Clone, Copy)]
struct Stored {
    length: u32,
    severity: u32,
    has_aggregates: bool,
}

pub(crate) struct Disk {
    pub(super) output: OutputFile,
    pub(super) limit: Option<u64>,
    /// Only kept under a limit.
    blocks: Vec<Stored>,
    /// What has befallen the file, until the writer has been told.
    pub(super) warnings: Vec<String>,
}

impl Destination {
    pub(crate) fn check(&self, sources: usize) -> Result<()> {
        let least = LEAST_LIMIT * sources as u64;
        match self.limit.filter(|&limit| limit < least) {
            Some(limit) => Err(Error::settings(format!(
                "{limit} bytes would not hold a long run's totals: give a --record-limit of {}MB or more",
                least / 1_000_000
            ))),
            None => Ok(()),
        }
    }

    /// Whether each recording gets a new file in it.
    pub(crate) fn is_folder(&self) -> bool {
        let is_one =
            |path: &PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir();
        self.path.as_ref().is_some_and(is_one)
    }

    /// It makes the folder, if one is named.
    fn file_of(&self, process_id: u32) -> Option<PathBuf> {
        let path = self.path.as_ref()?;
        if !self.is_folder() {
            return Some(path.clone());
        }
        let _ = fs::create_dir_all(path);
        let unix_ms = (time::now() as i64 + time::unix_offset()) / 1_000_000;
        Some(path.join(format!("{unix_ms}-{process_id}.sfr")))
    }

    /// Whether there is a file to replace. One that must stay is an error.
    fn replaces(&self, path: &Path) -> Result<bool> {
        if path.symlink_metadata().is_err() {
            return Ok(false);
        }
        let remedy = match (is_recording_or_empty(path), self.overwrite) {
            (true, true) => return Ok(true),
            (true, false) => "add --overwrite, or name another file",
            (false, _) => "it is no recording, so name another file",
        };
        Err(Error::settings(format!(
            "{path:?} exists already: {remedy}, or a folder, which gets a new file for each run"
        )))
    }

    /// Refuses now what `create` would refuse later, and leaves any earlier file as it is. A folder
    /// that cannot be written to is an error of this `kind`.
    pub(crate) fn check_path(&self, kind: ErrorKind) -> Result<()> {
        let Some(path) = self.file_of(std::process::id()) else { return Ok(()) };
        self.replaces(&path)?;
        crate::sys::io::check_creatable(&path)
            .map_err(|error| Error::new(kind, cannot_create(&path, &error)))
    }

    /// `None` if the run is not to be recorded.
    pub(crate) fn create(&self) -> Result<Option<Disk>> {
        self.create_for(std::process::id())
    }

    pub(crate) fn create_for(&self, process_id: u32) -> Result<Option<Disk>> {
        let Some(path) = self.file_of(process_id) else { return Ok(None) };
        let cannot = |error| Error::new(ErrorKind::System, cannot_create(&path, &error));
        if self.replaces(&path)? {
            // Not truncated: a run that still writes to it must not write into ours.
            fs::remove_file(&path).map_err(cannot)?;
        }
        Ok(Some(Disk::new(OutputFile::create(&path).map_err(cannot)?, self.limit)))
    }
}

fn cannot_create(path: &Path, error: &io::Error) -> String {
    format!("cannot create {path:?}: {error}; --record needs a folder that you can write to")
}

impl Disk {
    pub(super) fn new(output: OutputFile, limit: Option<u64>) -> Self {
        Self { output, limit, blocks: Vec::new(), warnings: Vec::new() }
    }

    /// See [`OutputFile::recover`].
    pub(super) fn recover(&mut self, on_progress: impl Fn()) {
        let Some(recovery) = self.output.recover(on_progress) else { return };
        if recovery.is_emptied {
            self.blocks.clear();
        }
        self.warnings.push(recovery.warning);
    }

    /// The file takes up to two thirds of the limit, and its thinned copy the rest.
    pub(super) fn append(&mut self, block: &Block) -> io::Result<()> {
        let Some(limit) = self.limit else { return self.output.append(&block.bytes) };
        if block.has_aggregates {
            return self.thin_out(block, limit / 3);
        }
        if self.output.length + block.bytes.len() as u64 > limit / 3 * 2 {
            return Err(io::Error::other("it is at its limit, and could not be thinned out"));
        }
        self.output.append(&block.bytes).map(|()| self.blocks.push(Stored::of(block)))
    }

    /// Replaces the file with one of at most `size` that ends in `aggregates`. Until the rename, a crash
    /// leaves the old one whole.
    fn thin_out(&mut self, aggregates: &Block, size: u64) -> io::Result<()> {
        let taken = (self.output.start().len() + aggregates.bytes.len()) as u64;
        let keeps = worth_keeping(&self.blocks, size.saturating_sub(taken));
        let mut name = self.output.absolute_path.clone().into_os_string();
        name.push(".thinned");
        let path = Path::new(&name);
        // Only what a crash at this step has left.
        if is_recording_or_empty(path) {
            fs::remove_file(path)?;
        }
        let mut thinned = OutputFile::create(path)?;
        let replaced = self.copy_to(&mut thinned, &keeps).and_then(|mut kept| {
            thinned.append(&aggregates.bytes)?;
            kept.push(Stored::of(aggregates));
            thinned.file.set_permissions(self.output.file.metadata()?.permissions())?;
            thinned.file.sync_data()?;
            // Another run may have taken the path during the copy.
            self.recover(|| {});
            self.output.replace_with(thinned).map(|()| kept)
        });
        self.blocks = replaced.inspect_err(|_| _ = fs::remove_file(path))?;
        Ok(())
    }

    /// Returns the blocks that it has copied.
    fn copy_to(&self, thinned: &mut OutputFile, keeps: &[bool]) -> io::Result<Vec<Stored>> {
        thinned.write_start(self.output.start())?;
        let mut offset = thinned.length;
        let mut kept = Vec::new();
        for (block, &is_kept) in self.blocks.iter().zip(keeps) {
            if is_kept {
                let mut bytes = vec![0; block.length as usize];
                self.output.file.read_exact_at(&mut bytes, offset)?;
                thinned.append(&bytes)?;
                kept.push(*block);
            }
            offset += u64::from(block.length);
        }
        Ok(kept)
    }
}

fn is_recording_or_empty(path: &Path) -> bool {
    is_recording(path) || path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0)
}

impl Stored {
    fn of(block: &Block) -> Self {
        Self {
            length: block.bytes.len() as u32,
            severity: block.severity,
            has_aggregates: block.has_aggregates,
        }
    }
}

/// The newest blocks get a quarter of the `room`. The rest goes to those with the worst frames and
/// their neighbours, and what they leave, to the next newest.
fn worth_keeping(blocks: &[Stored], room: u64) -> Vec<bool> {
    let mut keeps = vec![false; blocks.len()];
    let mut used = 0;
    let mut keep = |order: &[usize], room: u64| {
        for &index in order {
            let length = if keeps[index] { 0 } else { u64::from(blocks[index].length) };
            if used + length > room {
                return;
            }
            keeps[index] = true;
            used += length;
        }
    };
    let newest: Vec<_> =
        (0..blocks.len()).rev().filter(|&index| !blocks[index].has_aggregates).collect();
    let with_worst_nearby = |(place, &index): (usize, &usize)| {
        let nearby =
            &newest[place.saturating_sub(NEIGHBOURS)..newest.len().min(place + NEIGHBOURS + 1)];
        let worst =
            nearby.iter().map(|&other| blocks[other].severity).max().filter(|&worst| worst > 0)?;
        Some((Reverse((worst, blocks[index].severity, index)), index))
    };
    let troubled: BTreeMap<_, _> =
        newest.iter().enumerate().filter_map(with_worst_nearby).collect();
    keep(&newest, room / 4);
    keep(&troubled.into_values().collect::<Vec<_>>(), room);
    keep(&newest, room);
    keeps
}

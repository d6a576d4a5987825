//! Keeps a folder of recordings within its budget, by deleting the oldest.
//!
//! A file's name gives its place in the order, because a clock may be wrong. There is no other
//! record of what the folder holds, so a kill at any point leaves nothing to repair.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::framing::MAGIC;
use super::reader::is_locked;
use crate::base::local_time::LocalTime;
use crate::base::output_file::OutputFile;
use crate::base::time::{MILLISECOND, Nanos, SECOND};
use crate::base::wall_clock::ClockReading;
use crate::sys::io::{DiskSpace, disk_space};

/// A twentieth of the disk is left free, but no more than this.
const MAX_RESERVE_BYTES: u64 = 1_000_000_000;
/// A run that starts within the reserve may write this much before it deletes anything, as long as
/// half of the reserve is free. Otherwise each start of a crash loop would cost an hour of history.
const STARTING_CREDIT_BYTES: u64 = 1_000_000;
/// A file takes a whole number of the file system's blocks, which usually have this size.
const DISK_BLOCK_BYTES: u64 = 4096;
/// The folder is listed this often, to find expired files and those of other runs.
const SCAN_INTERVAL: Nanos = 60 * SECOND;

/// How much of a folder's recordings is kept. At least one of the two is set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Budget {
    pub(crate) bytes: Option<u64>,
    pub(crate) age: Option<Duration>,
}

/// A recording that was written under a budget, by this user.
struct OwnFile {
    sequence: u64,
    path: PathBuf,
    bytes: u64,
    modified: SystemTime,
}

pub(crate) struct Retention {
    folder: PathBuf,
    budget: Budget,
    /// The folder's own files, the oldest first, without the one that is being written.
    files: VecDeque<OwnFile>,
    bytes_of_files: u64,
    /// The bytes that have been deleted to make room on the disk, and not yet written again.
    credit: u64,
    /// It is set once for each part, so that a disk which stays full costs one old file for each.
    pub(super) may_replace_lost_credit: bool,
    /// The clocks at the last listing.
    scanned: Option<ClockReading>,
    /// Tests put a model of a disk here.
    pub(super) disk_space: fn(&Path) -> Option<DiskSpace>,
}

impl Retention {
    pub(super) fn new(folder: &Path, budget: Budget) -> Self {
        Self {
            // The program may change its working directory.
            folder: std::path::absolute(folder).unwrap_or(folder.into()),
            budget,
            files: VecDeque::new(),
            bytes_of_files: 0,
            credit: 0,
            may_replace_lost_credit: false,
            scanned: None,
            disk_space,
        }
    }

    /// Creates the next file, with room for its first `bytes`.
    pub(super) fn create(&mut self, bytes: u64) -> io::Result<OutputFile> {
        const MAX_NAMES_TRIED: u64 = 100;
        fs::create_dir_all(&self.folder)?;
        if self.scanned.is_none() {
            self.credit = self.starting_credit();
        }
        let now = ClockReading::now();
        self.scan(None, now);
        let next = self.files.back().map_or(1, |newest| newest.sequence + 1);
        self.make_room(None, bytes, now)?;

        let time = LocalTime(now.unix_ms(now.booted_unix())).in_file_name();
        // Another run in the same folder may take a name first.
        for sequence in next..next + MAX_NAMES_TRIED {
            match OutputFile::create(&self.folder.join(format!("{sequence:06}-{time}.sfr"))) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                result => return result,
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    /// Deletes what it takes for `current` to grow by `bytes`. Fails if that is not enough.
    pub(super) fn make_room(
        &mut self,
        current: Option<&OutputFile>,
        bytes: u64,
        now: ClockReading,
    ) -> io::Result<()> {
        let is_scan_due = self.scanned.is_none_or(|scanned| {
            now.at >= scanned.at + SCAN_INTERVAL || step_between(scanned, now).is_some()
        });
        if is_scan_due {
            self.scan(current, now);
        }
        let length = current.map_or(0, |file| file.length);
        let needed = on_disk(length + bytes);
        while self.budget.bytes.is_some_and(|budget| self.bytes_of_files + needed > budget) {
            self.delete_oldest().ok_or_else(|| io::Error::other("--record-budget is used up"))?;
        }
        self.keep_reserve(needed - on_disk(length))
    }

    fn starting_credit(&self) -> u64 {
        let Some(DiskSpace { free, total }) = (self.disk_space)(&self.folder) else { return 0 };
        let reserve = reserve_of(total);
        if free < reserve { free.saturating_sub(reserve / 2).min(STARTING_CREDIT_BYTES) } else { 0 }
    }

    /// Once the disk is down to its reserve, the folder may grow only by as much as it deletes. It
    /// does not shrink to restore the reserve, since whatever fills the disk would take that too.
    fn keep_reserve(&mut self, growth: u64) -> io::Result<()> {
        loop {
            let Some(DiskSpace { free, total }) = (self.disk_space)(&self.folder) else {
                return Ok(());
            };
            if free >= growth + reserve_of(total) {
                self.credit = self.credit.saturating_sub(growth);
                return Ok(());
            }
            if self.credit >= growth && free >= growth {
                self.credit -= growth;
                return Ok(());
            }
            let is_full = || io::Error::other("the disk is nearly full");
            if self.credit >= growth {
                // Something else has taken what was deleted, and may take all that follows.
                if !std::mem::take(&mut self.may_replace_lost_credit) {
                    return Err(is_full());
                }
                self.credit = 0;
            }
            self.credit += self.delete_oldest().ok_or_else(is_full)?;
        }
    }

    /// Deletes the oldest file that can be deleted, and returns its size.
    fn delete_oldest(&mut self) -> Option<u64> {
        let index = self.files.iter().position(|file| delete(&file.path))?;
        let file = self.files.remove(index)?;
        self.bytes_of_files -= file.bytes;
        Some(file.bytes)
    }

    /// Lists the folder, and deletes the files that have expired.
    fn scan(&mut self, current: Option<&OutputFile>, now: ClockReading) {
        let mut files = own_files(&self.folder);
        files.retain(|file| current.is_none_or(|current| current.absolute_path != file.path));
        if let Some(before) = self.scanned.replace(now) {
            redate_after_step(&mut files, before, now);
        }
        let expired = self.budget.age.map_or(0, |age| count_expired(&files, age, system_time(now)));
        self.files.clear();
        for (index, file) in files.into_iter().enumerate() {
            if index >= expired || !delete(&file.path) {
                self.files.push_back(file);
            }
        }
        self.bytes_of_files = self.files.iter().map(|file| file.bytes).sum();
    }
}

fn reserve_of(disk_bytes: u64) -> u64 {
    (disk_bytes / 20).min(MAX_RESERVE_BYTES)
}

fn on_disk(bytes: u64) -> u64 {
    bytes.next_multiple_of(DISK_BLOCK_BYTES)
}

/// Deletes a file unless another run is writing it. Returns whether it is gone.
fn delete(path: &Path) -> bool {
    if File::open(path).is_ok_and(|file| is_locked(&file)) {
        return false;
    }
    fs::remove_file(path).is_ok() || !path.exists()
}

/// Returns the recordings that a budget may delete, the oldest first.
fn own_files(folder: &Path) -> Vec<OwnFile> {
    let user = rustix::process::geteuid().as_raw();
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if let Some(sequence) = sequence_in(&entry.file_name())
            && let Ok(metadata) = path.symlink_metadata()
            && let Ok(modified) = metadata.modified()
            && metadata.is_file()
            && metadata.uid() == user
            && has_no_foreign_contents(&path)
        {
            files.push(OwnFile { sequence, path, bytes: on_disk(metadata.len()), modified });
        }
    }
    files.sort_by(|a, b| (a.sequence, &a.path).cmp(&(b.sequence, &b.path)));
    files
}

/// Returns the first number of a name such as `000012-20270101T031000Z.sfr`.
fn sequence_in(name: &OsStr) -> Option<u64> {
    let (sequence, time) = name.to_str()?.strip_suffix("Z.sfr")?.split_once('-')?;
    let (date, time_of_day) = time.split_once('T')?;
    let has_digits = |text: &str, lengths: std::ops::RangeInclusive<usize>| {
        lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
    };
    let is_own =
        has_digits(sequence, 6..=18) && has_digits(date, 8..=8) && has_digits(time_of_day, 6..=6);
    sequence.parse().ok().filter(|_| is_own)
}

/// Returns whether the file begins as a recording does. A kill or a power cut can also leave one
/// empty, cut off or filled with zeros.
fn has_no_foreign_contents(path: &Path) -> bool {
    let mut start = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start));
    read.is_ok() && (MAGIC.starts_with(&start) || start.iter().all(|&byte| byte == 0))
}

/// Returns how many of the first `files` are older than `age`.
///
/// A file's own time is not trusted if it was written by a clock that was not set, or was behind that
/// of an earlier file, or ahead of the present. Such a file expires with the next one that is trusted.
fn count_expired(files: &[OwnFile], age: Duration, now: SystemTime) -> usize {
    let mut latest_trusted = SystemTime::UNIX_EPOCH;
    let mut expired = 0;
    for (index, file) in files.iter().enumerate() {
        let Ok(file_age) = now.duration_since(file.modified) else { continue };
        let unix = file.modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        if file.modified < latest_trusted || !LocalTime(unix.as_millis() as i64).is_plausible() {
            continue;
        }
        latest_trusted = file.modified;
        if file_age > age {
            expired = index + 1;
        }
    }
    expired
}

fn system_time(clocks: ClockReading) -> SystemTime {
    from_unix_ms(clocks.unix_ms(clocks.booted_unix()))
}

fn from_unix_ms(unix_ms: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.max(0) as u64)
}

/// Returns how far the system clock was set forward between two readings, if it was.
fn step_between(before: ClockReading, now: ClockReading) -> Option<Duration> {
    let step = u64::try_from(now.booted_unix().saturating_sub(before.booted_unix())).ok()?;
    (step >= SECOND).then(|| Duration::from_nanos(step))
}

/// Moves the times of this boot's files forward with the clock, so that a step does not age them.
fn redate_after_step(files: &mut [OwnFile], before: ClockReading, now: ClockReading) {
    let Some(step) = step_between(before, now) else { return };
    let booted = from_unix_ms(before.booted_unix() / MILLISECOND as i64);
    let this_boot = booted..=from_unix_ms(now.unix_ms(before.booted_unix()));
    for file in files.iter_mut().filter(|file| this_boot.contains(&file.modified)) {
        file.modified += step;
        let _ = File::open(&file.path).and_then(|opened| opened.set_modified(file.modified));
    }
}

//! Lists the recordings in a folder, with what their headers and last blocks say.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::error::{Error, Result};
use crate::base::local_time::LocalTime;
use crate::base::time::Nanos;
use crate::base::wall_clock::ClockReading;
use crate::recording::{Entry, Period, Reader};
use crate::timing::{Fates, FrameCounters};

/// The error for a folder without recordings quotes the reasons for this many of its files.
const REASONS_QUOTED: usize = 5;

/// How a file ends, and with the last of its files a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Clean,
    /// An error or a hang ended it.
    Failed,
    Crashed,
    /// It was killed, or the power was cut, or the file is.
    CutOff,
    Running,
    /// It goes on in another file.
    Continued,
}

impl Ending {
    pub(crate) fn is_bad(self) -> bool {
        matches!(self, Self::Failed | Self::Crashed | Self::CutOff)
    }
}

/// What all the files of one run have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RunId {
    pub(super) boot_id: Option<String>,
    started_at: Nanos,
    process_id: u32,
}

impl RunId {
    /// Returns what all the runs that share this one's monotonic clock have in common.
    fn clock(&self) -> Self {
        match self.boot_id {
            Some(_) => Self { started_at: 0, process_id: 0, ..self.clone() },
            None => self.clone(),
        }
    }
}

#[derive(Debug)]
pub(super) struct RecordedFile {
    pub(super) path: PathBuf,
    pub(super) run: RunId,
    pub(super) part: u64,
    pub(super) ending: Ending,
    pub(super) error: Option<String>,
    /// The offset of the last block.
    pub(super) last_block: u64,
    /// The Unix time of the boot, by the latest reading in any file of that boot.
    pub(super) booted_unix: i64,
    /// The counts of the run's frames before the file, over all the sources.
    pub(super) frames_before: Fates,
    /// Each source's counts at the end of the file.
    totals: Vec<FrameCounters>,
    first: ClockReading,
    last: ClockReading,
    reaches_back_to: Nanos,
}

impl RecordedFile {
    fn read(path: &Path) -> Result<Self> {
        let mut reader = Reader::open(path)?;
        let header = &reader.header;
        let first = header.clocks();
        let mut totals = header.part.as_ref().map_or(Vec::new(), |part| part.totals.clone());
        totals.resize(header.sources.len(), FrameCounters::default());
        let mut file = Self {
            path: path.into(),
            run: RunId {
                boot_id: header.boot_id.clone(),
                started_at: header.started_at,
                process_id: header.threads.first().map_or(0, |thread| thread.process_id),
            },
            part: header.part_number(),
            ending: if reader.is_being_written() { Ending::Running } else { Ending::CutOff },
            error: None,
            last_block: 0,
            booted_unix: 0,
            frames_before: totals.iter().map(FrameCounters::fates).sum(),
            totals,
            first,
            last: first,
            reaches_back_to: header.part.as_ref().map_or(first.at, |part| part.reaches_back_to),
        };
        if let Some(block) = reader.last_block()? {
            file.last_block = block.offset;
            file.last = block.checkpoint.clocks;
            block.entries.into_iter().for_each(|(source, entry)| file.note(source, entry));
        }
        file.last.at = file.last.at.max(first.at);
        Ok(file)
    }

    /// Takes an entry of the last block.
    fn note(&mut self, source: usize, entry: Entry) {
        let mut at = 0;
        match entry {
            Entry::Totals(totals) => self.totals[source] = totals,
            Entry::Record(record) => {
                at = record.done_at;
                self.totals[source].settle(&record);
            }
            Entry::CrashRecord(crash) => {
                at = crash.at;
                if crash.signal.is_some() {
                    self.ending = Ending::Crashed;
                }
            }
            Entry::Continued => self.ending = Ending::Continued,
            Entry::End(end) => {
                at = end.at;
                self.error = self.error.take().or(end.error);
                self.ending = if self.error.is_some() { Ending::Failed } else { Ending::Clean };
            }
            _ => {}
        }
        self.last.at = self.last.at.max(at);
    }

    /// Returns the counts of the run's frames up to the end of the file, over all the sources.
    pub(super) fn frames_until_end(&self) -> Fates {
        self.totals.iter().map(FrameCounters::fates).sum()
    }

    pub(super) fn began(&self) -> LocalTime {
        LocalTime(self.first.unix_ms(self.booted_unix))
    }

    pub(super) fn ended(&self) -> LocalTime {
        LocalTime(self.last.unix_ms(self.booted_unix))
    }

    /// Returns the period that the file can say something about.
    pub(super) fn covered(&self) -> Period {
        let earliest = ClockReading { at: self.reaches_back_to, ..self.first };
        Period { since: LocalTime(earliest.unix_ms(self.booted_unix)), until: self.ended() }
    }

    pub(super) fn name(&self) -> String {
        name_of(&self.path)
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// A file of the folder that the report leaves out.
#[derive(Debug, Serialize)]
pub(crate) struct PassedOver {
    pub(crate) file: String,
    pub(crate) reason: String,
}

impl PassedOver {
    pub(super) fn new(path: &Path, reason: impl Display) -> Self {
        Self { file: name_of(path), reason: reason.to_string() }
    }
}

pub(super) struct Catalogue {
    /// There is at least one. The files of a run are next to each other, in order.
    pub(super) files: Vec<RecordedFile>,
    pub(super) passed_over: Vec<PassedOver>,
}

impl Catalogue {
    /// `path` is a folder, or one recording.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut catalogue = Self { files: Vec::new(), passed_over: Vec::new() };
        if path.is_dir() {
            catalogue.add_folder(path)?;
        } else {
            catalogue.files.push(RecordedFile::read(path)?);
        }
        catalogue.pass_over_copies();
        catalogue.date_boots();
        Ok(catalogue)
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let paths = fs::read_dir(folder).and_then(|entries| {
            entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>()
        });
        let mut paths = paths.map_err(|error| {
            Error::input(format!("cannot list {folder:?}: {error}; use sudo, or join its group"))
        })?;
        paths.sort();
        for path in paths {
            if path.is_dir() {
                let reason = format!("{path:?} is a folder: name it, to read what is in it");
                self.passed_over.push(PassedOver::new(&path, reason));
                continue;
            }
            match RecordedFile::read(&path) {
                Ok(file) => self.files.push(file),
                Err(error) => self.passed_over.push(PassedOver::new(&path, error)),
            }
        }
        if !self.files.is_empty() {
            return Ok(());
        }
        let mut message =
            format!("{folder:?} has no recording that can be read: name the folder of --record");
        for PassedOver { reason, .. } in self.passed_over.iter().take(REASONS_QUOTED) {
            message += &format!("\n{reason}");
        }
        Err(Error::input(message))
    }

    /// Sorts the files, and keeps the longest of any that are the same part of the same run.
    fn pass_over_copies(&mut self) {
        self.files.sort_by_cached_key(|file| {
            (file.run.clone(), file.part, Reverse((file.last.at, file.last_block)))
        });
        self.files.dedup_by(|copy, kept| {
            let is_copy = copy.run == kept.run && copy.part == kept.part;
            if is_copy {
                let reason = format!("{:?} is a copy of {:?}", copy.path, kept.path);
                self.passed_over.push(PassedOver::new(&copy.path, reason));
            }
            is_copy
        });
    }

    /// Dates each boot by its latest reading of the system clock. A run that ended before the clock
    /// was set thereby gets its times from a later run.
    fn date_boots(&mut self) {
        let rank = |reading: &ClockReading| {
            (LocalTime(reading.unix_ms(reading.booted_unix())).is_plausible(), reading.at)
        };
        let mut latest = HashMap::new();
        for file in &self.files {
            let reading = latest.entry(file.run.clock()).or_insert(file.last);
            *reading = std::cmp::max_by_key(*reading, file.last, rank);
        }
        for file in &mut self.files {
            file.booted_unix = latest[&file.run.clock()].booted_unix();
        }
    }
}

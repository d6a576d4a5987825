//! Reads a recording, or a period of it, into summaries.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::open_gaps::LastFrames;
use super::recording::RecordingSummary;
use super::summaries::Summaries;
use super::summarize::FinalState;
use crate::base::error::{Error, Result};
use crate::diagnose::Finding;
use crate::recording::{Entry, Excerpt, Period, Reader, Replay, ReplayedSource};
use crate::timing::{Interval, Record, RunInfo};

const ANOTHER_RUN_FOLLOWS: &str =
    "another run follows in this file, and is not read: keep each in a file of its own";
const UNPLACED_FRAMES: &str = "some frames have no records, so it is not known whether they lie in \
                               this period, and they are not counted";

/// What is read of a file, beyond its entries.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scope {
    /// `None` for the whole file.
    pub(crate) period: Option<Period>,
    /// The time of the boot, if a later reading of the clock is known than the file has.
    pub(crate) booted_unix: Option<i64>,
}

/// A recording that is about to be read.
pub(crate) struct Reading<'a, R> {
    reader: Reader<R>,
    path: &'a Path,
    replay: Replay,
    excerpt: Option<Excerpt>,
    /// `None` if the reading stopped before the end of the file.
    last_frames: Option<LastFrames>,
    is_being_written: bool,
}

impl<'a> Reading<'a, File> {
    pub(crate) fn open(path: &'a Path, scope: Scope) -> Result<Self> {
        let mut reader = Reader::open(path)?;
        let is_being_written = reader.is_being_written();
        let mut excerpt = None;
        if let Some(period) = scope.period {
            let has_skipped = reader.seek_to(period.since, scope.booted_unix)?;
            excerpt = Some(Excerpt::new(period, reader.header.sources.len(), has_skipped));
        }
        let mut reading = Self { excerpt, is_being_written, ..Self::new(reader, path) };
        reading.replay.clock.later_booted_unix = scope.booted_unix;
        Ok(reading)
    }

    /// Passes over all that the file's digest sums up, if it has one.
    pub(super) fn skip_to_digest(&mut self, last_block: u64) -> Result<()> {
        self.reader.seek_to_digest(last_block)
    }
}

impl<'a, R: Read> Reading<'a, R> {
    pub(crate) fn new(reader: Reader<R>, path: &'a Path) -> Self {
        let replay = Replay::new(&reader.header);
        let last_frames = Some(LastFrames::new(&reader.header));
        Self { reader, path, replay, excerpt: None, last_frames, is_being_written: false }
    }

    pub(crate) fn summarize(self) -> Result<Summaries> {
        self.summarize_with(|_, _, _| Ok(()))
    }

    /// Reads to the end, and returns the summaries.
    ///
    /// `on_record` gets the index of each record's source, the record with its kernels on the host's
    /// clock, and the finding if the frame was in trouble.
    pub(crate) fn summarize_with<E: From<Error>>(
        mut self,
        mut on_record: impl FnMut(usize, &Record, Option<&Finding>) -> Result<(), E>,
    ) -> Result<Summaries, E> {
        let Self { reader, replay, excerpt, last_frames, .. } = &mut self;
        let mut damage_before_last_entry = 0;
        while let Some((index, entry)) = reader.next()? {
            if matches!(&entry, Entry::Header(header) if !header.is_copy_of(&reader.header)) {
                replay.sources[index].end.warnings.push(ANOTHER_RUN_FOLLOWS.into());
                break;
            }
            damage_before_last_entry = reader.damaged_blocks;
            if excerpt.as_ref().is_some_and(|excerpt| excerpt.is_complete(replay)) {
                *last_frames = None;
                break;
            }
            if let Some(last_frames) = last_frames {
                last_frames.follow(index, &entry);
            }
            if excerpt.as_mut().is_some_and(|excerpt| !excerpt.admits(replay, index, &entry)) {
                continue;
            }
            let finding = replay.apply(index, &entry);
            if let Entry::Record(record) = &entry
                && excerpt.as_ref().is_none_or(|excerpt| excerpt.is_within(index))
            {
                let record = replay.analyses.each[index].on_host_clock(record);
                on_record(index, &record, finding.as_ref())?;
            }
        }
        Ok(self.finish(damage_before_last_entry))
    }

    fn finish(mut self, damage_before_last_entry: u64) -> Summaries {
        if let Some(excerpt) = &mut self.excerpt {
            excerpt.finish(&mut self.replay);
            if excerpt.has_unplaced_frames {
                self.replay.sources[0].end.warnings.push(UNPLACED_FRAMES.into());
            }
        }
        let mut states = Vec::new();
        // A monitored loop's span names have been added since the header, so these are the analyses'.
        for (index, analysis) in self.replay.analyses.each.iter().enumerate() {
            let source = &self.replay.sources[index];
            let recording = self.describe(source, &analysis.info, damage_before_last_entry);
            states.push(FinalState {
                counters: source.counters(),
                frames_before: source.frames_before(),
                started_at: self.replay.began_at,
                end: source.end.clone(),
                open_gap: self.open_gap(index).filter(|_| !recording.ended_cleanly),
                is_running: recording.being_written,
                recording: Some(recording),
            });
        }
        Summaries::new(self.replay.analyses, self.replay.clock, states.into_iter())
    }

    fn open_gap(&self, index: usize) -> Option<Interval> {
        // While a call is stuck, the source's frames are not fetched.
        let is_stuck = self.replay.sources[index].crash.is_some_and(|crash| crash.call.is_some());
        let info = &self.replay.analyses.each[index].info;
        let gap = self.last_frames.as_ref()?.open_gap(index, info).filter(|_| !is_stuck)?;
        self.excerpt
            .as_ref()
            .is_none_or(|excerpt| excerpt.overlaps(&self.replay, gap))
            .then_some(gap)
    }

    fn describe(
        &self,
        source: &ReplayedSource,
        info: &RunInfo,
        damage_before_last_entry: u64,
    ) -> RecordingSummary {
        let continued = self.replay.is_continued;
        let ended_cleanly = source.has_ended || continued;
        let has_crashed = source.crash.is_some_and(|crash| crash.signal.is_some());
        let mut recording = RecordingSummary {
            ended_cleanly,
            being_written: self.is_being_written && !ended_cleanly && !has_crashed,
            part: self.reader.header.part_number(),
            continued,
            records_read: Some(source.records_read),
            // Damage after a clean end has cost nothing, so it is not reported.
            damaged_blocks: if ended_cleanly {
                damage_before_last_entry
            } else {
                self.reader.damaged_blocks
            },
            ..RecordingSummary::new(self.path, &source.end)
        };
        if let Some(crash) = source.crash.filter(|_| !ended_cleanly) {
            recording.add_crash(info, crash);
        }
        recording
    }
}

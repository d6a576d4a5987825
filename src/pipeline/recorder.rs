//! The recorder thread: it examines the frame thread's records, reads the board's sensors, logs
//! trouble, feeds the recording, and closes the accounts. It needs no other thread to be alive.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Failure;
use super::examiner::Examiner;
use super::messenger::Messenger;
use super::shared::{Ending, Shared};
use crate::board::Sensors;
use crate::diagnose::Circumstance;
use crate::ledger::{Fates, Interval, Record, RunInfo, Tally, Timestamp};
use crate::recording::{End, Entry, LastWords, Writer};
use crate::report::{Report, TroubleLog};
use crate::source::Supply;
use crate::span::{CallInProgress, Span};
use crate::sys::signals;
use crate::time::{self, MILLISECOND, Nanos};

/// Waking this thread would cost the frame thread a system call, so it looks by itself.
const PERIOD: Duration = Duration::from_millis(10);
/// At 1000 frames a second, the recorder may fall four seconds behind.
const RING_RECORDS: usize = 4096;
/// A call that takes this long is noted in the recording, and again each time as much has passed.
const STUCK: Nanos = 200 * MILLISECOND;

/// A record, and the totals that count it.
pub(super) type Settled = (Record, Tally);

/// The ring for records, with all its pages touched.
pub(super) fn ring() -> (rtrb::Producer<Settled>, rtrb::Consumer<Settled>) {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(RING_RECORDS);
    while producer.push(Settled::default()).is_ok() {}
    while consumer.pop().is_ok() {}
    (producer, consumer)
}

pub(super) struct Recorder {
    pub(super) info: Arc<RunInfo>,
    pub(super) shared: Arc<Shared>,
    pub(super) supply: Arc<dyn Supply>,
    pub(super) records: rtrb::Consumer<Settled>,
    pub(super) sensors: Sensors,
    pub(super) messenger: Messenger,
    pub(super) stop_after: Option<Duration>,
}

impl Recorder {
    pub(super) fn run(mut self, writer: Option<Writer>) -> Result<Report, Failure> {
        signals::block_all();
        let started_at = *self.shared.started_at.get_or_init(time::now);
        let stop_at = self.stop_after.map_or(Nanos::MAX, |after| started_at + time::nanos(after));
        let (mut examiner, mut log, mut noted_at) =
            (Examiner::new(&self.info, writer), TroubleLog::new(), 0);
        if let Some(writer) = &mut examiner.writer {
            writer.start(started_at, &self.info, self.shared.crash.frame_thread.load(SeqCst));
        }
        loop {
            let (ending, crash) = (self.shared.ending().cloned(), self.shared.crash.take());
            self.examine_new_records(&mut examiner, &mut log);
            if let Examiner { writer: Some(writer), analysis, .. } = &mut examiner {
                if let Some((signal, frame, call)) = crash {
                    writer.add(&self.last_words(Some(signal), frame, call), analysis);
                    writer.drain(analysis);
                    self.shared.crash.is_written.store(true, SeqCst);
                } else if let Some(call) = self.stuck_call(noted_at) {
                    noted_at = time::now();
                    writer.add(
                        &self.last_words(None, self.shared.watched.tally.last_begun(), Some(call)),
                        analysis,
                    );
                    writer.flush(analysis);
                }
                writer.tick(analysis).into_iter().for_each(|warning| self.messenger.warn(warning));
            }
            if let Some(ending) = ending {
                return self.close(examiner, ending, started_at);
            }
            let now = time::now();
            if now >= stop_at {
                self.supply.stop();
            }
            if self.records.slots() < RING_RECORDS / 8 && signals::sleep_noticing_a_stop(PERIOD) {
                examiner.note(Circumstance::Stop(Interval { start: now, end: time::now() }));
            }
        }
    }

    fn examine_new_records(&mut self, examiner: &mut Examiner, log: &mut TroubleLog) {
        let Ok(records) = self.records.read_chunk(self.records.slots()) else { return };
        let (first, second) = records.as_slices();
        // A troubled frame is judged by how the board stood after it.
        let is_urgent = first
            .iter()
            .chain(second)
            .any(|(record, _)| examiner.analysis.trouble_with(record).is_some());
        let conditions = self.sensors.sample(time::now(), is_urgent);
        if let Some(changed) =
            conditions.filter(|conditions| conditions != examiner.analysis.conditions())
        {
            examiner.note(Circumstance::Conditions(changed));
        }
        for (record, totals) in first.iter().chain(second) {
            let finding = examiner.examine(record, *totals);
            if let Some(message) =
                finding.and_then(|finding| log.message(&self.info, &finding, time::now()))
            {
                self.messenger.warn(message);
            }
        }
        records.commit_all();
    }

    fn stuck_call(&self, noted_at: Nanos) -> Option<CallInProgress> {
        self.shared
            .watched
            .board
            .read()
            .filter(|call| time::now() >= call.since.max(noted_at) + STUCK)
    }

    fn last_words(
        &self,
        signal: Option<i32>,
        begun: Option<u64>,
        call: Option<CallInProgress>,
    ) -> Entry {
        let (at, frame) = (time::now(), self.shared.watched.tally.read().unsettled(begun));
        let call = call.map(|call| Span {
            key: call.key,
            start: call.since,
            took: at.saturating_sub(call.since),
        });
        Entry::LastWords(LastWords { at, signal, frame, call })
    }

    fn close(
        self,
        examiner: Examiner,
        ending: Ending,
        started_at: Nanos,
    ) -> Result<Report, Failure> {
        // The tally before the census, which then covers all of it even if a lost thread returns.
        let (mut tally, begun) =
            (self.shared.watched.tally.read(), self.shared.watched.tally.last_begun());
        let (census, mut warnings, source_error) = self.supply.close();
        tally.close(census, begun);
        let (at, unix_offset) = (time::now(), time::unix_offset());
        warnings.extend(pipe_pace_warning(&self.info, tally.fates(), at - started_at));

        let (error, hang) = match ending {
            Ending::Finished => (source_error, None),
            Ending::Failed(error) => (Some(error), None),
            Ending::Hung(hang) => (Some(hang.error), hang.frame.zip(Some(hang.span))),
        };
        let end = End {
            at,
            unix_offset,
            records_unwritten: 0,
            warnings,
            error: error.as_ref().map(ToString::to_string),
            hang,
        };
        let report = examiner.close(self.info, tally, started_at, end);
        match error {
            Some(error) => Err(Failure { error, report }),
            None => Ok(report),
        }
    }
}

/// A pipe has no schedule to miss, so a writer that races or stalls shows only in its rate.
fn pipe_pace_warning(info: &RunInfo, fates: Fates, took: Nanos) -> Option<String> {
    let (fps, nominal) = (fates.total as f64 * 1e9 / took as f64, info.source.fps);
    let shortfall = nominal * took as f64 / 1e9 - fates.total as f64;
    let remedy = if info.source.timestamp.point != Timestamp::LAST_BYTE {
        return None;
    } else if fates.skipped > 0 && fps > 1.5 * nominal {
        "pace the writer (ffmpeg -re), or process every frame with --unpaced"
    } else if fps < 0.9 * nominal && shortfall > nominal.max(2.0) {
        "the writer was slow or stalled, which counts as no miss; if that is its rate, give --fps"
    } else {
        return None;
    };
    Some(format!("frames came at {fps:.1} fps rather than {nominal:.1}: {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_that_races_or_stalls_is_pointed_out() {
        let mut info = RunInfo::default();
        (info.source.fps, info.source.timestamp.point) = (20.0, Timestamp::LAST_BYTE.into());
        let in_5_s = |total, skipped| {
            pipe_pace_warning(&info, Fates { total, skipped, ..Fates::default() }, 5 * time::SECOND)
        };
        assert_eq!([in_5_s(97, 1), in_5_s(900, 0)], [None, None]);
        assert!(
            in_5_s(900, 1).unwrap().contains("ffmpeg -re")
                && in_5_s(20, 0).unwrap().contains("stalled")
        );
    }
}

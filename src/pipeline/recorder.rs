//! The recorder thread: it examines the frame thread's records, logs trouble, and closes the
//! accounts. It needs no other thread to be alive.

use std::sync::Arc;
use std::time::Duration;

use super::Failure;
use super::crew::{Ending, Shared};
use super::messenger::Messenger;
use crate::diagnose::Analysis;
use crate::ledger::{Fates, Record, RunInfo, Timestamp};
use crate::report::{Closing, Report, Summary, TroubleLog};
use crate::source::Feed;
use crate::time::{self, Nanos};

/// Waking this thread would cost the frame thread a system call, so it looks by itself.
const PERIOD: Duration = Duration::from_millis(10);
/// At 1000 frames a second, the recorder may fall four seconds behind.
const RING_RECORDS: usize = 4096;

/// The ring for records, with all its pages touched.
pub(super) fn ring() -> (rtrb::Producer<Record>, rtrb::Consumer<Record>) {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(RING_RECORDS);
    while producer.push(Record::default()).is_ok() {}
    while consumer.pop().is_ok() {}
    (producer, consumer)
}

pub(super) struct Recorder {
    pub(super) info: Arc<RunInfo>,
    pub(super) shared: Arc<Shared>,
    pub(super) feed: Arc<Feed>,
    pub(super) records: rtrb::Consumer<Record>,
    pub(super) messenger: Messenger,
    pub(super) stop_after: Option<Duration>,
}

impl Recorder {
    pub(super) fn run(mut self) -> Result<Report, Failure> {
        let started_at = time::now();
        let stop_at = self.stop_after.map_or(Nanos::MAX, |after| started_at + time::nanos(after));
        let (mut analysis, mut log) = (Analysis::new(&self.info), TroubleLog::new());
        loop {
            let ending = self.shared.ending().cloned();
            for _ in 0..self.records.slots() {
                let finding = self.records.pop().ok().and_then(|record| analysis.observe(&record));
                if let Some(message) =
                    finding.and_then(|finding| log.message(&self.info, &finding, time::now()))
                {
                    self.messenger.warn(message);
                }
            }
            if let Some(ending) = ending {
                return self.close(analysis, ending, started_at);
            }
            if time::now() >= stop_at {
                self.feed.stop();
            }
            if self.records.slots() < RING_RECORDS / 8 {
                std::thread::sleep(PERIOD);
            }
        }
    }

    fn close(
        self,
        mut analysis: Analysis,
        ending: Ending,
        started_at: Nanos,
    ) -> Result<Report, Failure> {
        // The tally before the census, which then covers all of it even if a lost thread returns.
        let mut tally = self.shared.watched.tally.read();
        let (census, mut warnings, source_error) = self.feed.close();
        tally.close(census);
        let ended_at = time::now();
        warnings.extend(pipe_pace_warning(&self.info, tally.fates(), ended_at - started_at));

        let error = match ending {
            Ending::Finished => source_error,
            Ending::Failed(error) => Some(error),
            Ending::Hung(hang) => {
                hang.frame.inspect(|&frame| analysis.observe_hang(frame, hang.span));
                Some(hang.error)
            }
        };
        let (unix_offset, message) = (time::unix_offset(), error.as_ref().map(ToString::to_string));
        let closing =
            Closing { tally, started_at, ended_at, unix_offset, warnings, error: message };
        let report = Report::new(Summary::new(&self.info, &analysis, closing));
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

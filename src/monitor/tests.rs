//! The monitor on its own, with a loop that is not the pipeline's.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::logger::AsyncLogger;
use super::*;
use crate::base::error::{Error, ErrorKind};
use crate::base::time::{self, MICROSECOND};
use crate::board::Sensors;
use crate::report::{Metrics, Report};
use crate::testing::invented;
use crate::timing::{FrameCounters, Observed, Outcome, Record, SourceCounts, Warning};

/// A source that has produced five frames by its own count.
struct FiveFrames {
    error: Option<Error>,
}

impl MonitoredSource for FiveFrames {
    fn stop(&self) {}

    fn is_past_last_frame(&self) -> bool {
        false
    }

    fn observe(&mut self) -> (Observed, Vec<Warning>) {
        Default::default()
    }

    fn untaken_results(&self) -> u64 {
        0
    }

    fn has_draining_loans(&self) -> bool {
        false
    }

    fn close(&mut self) -> SourceEnd {
        let counts = SourceCounts { total: 5, ..SourceCounts::default() };
        SourceEnd { counts, warnings: Vec::new(), error: self.error.take() }
    }

    fn finish(&mut self, frames_processed: u64) -> Vec<String> {
        vec![format!("the source finished after {frames_processed} frames")]
    }
}

/// Records the first three of the source's frames, ends the loop, and runs the recorder.
fn monitor_three_frames(source: FiveFrames) -> Result<Report, Failure> {
    let state = SourceState::new(Arc::default(), None);
    let (mut producer, records) = records::ring();
    let started_at = time::now();
    let mut counters = FrameCounters::default();
    for number in 0..3 {
        let complete_at = started_at + number * 10 * MICROSECOND;
        let record = Record {
            number,
            outcome: Outcome::OnTime,
            complete_at,
            dequeued_at: complete_at,
            done_at: complete_at + MICROSECOND,
            ..Record::default()
        };
        counters.settle(&record);
        state.watched.counters.publish(&counters);
        producer.push((record, counters)).unwrap();
    }
    state.end(Ending::Finished);

    let inputs = SourceInputs {
        info: Arc::new(invented::info()),
        state,
        source: Box::new(source),
        records,
        loans: crossbeam_channel::never(),
        duration: None,
        hang_limit: Duration::from_secs(1),
    };
    let no_board = tempfile::tempdir().unwrap();
    let recorder = Recorder {
        live: None,
        sources: vec![SourceMonitor::new(0, inputs, &Metrics::new())],
        sensors: Sensors::find(no_board.path()),
        gatherer: None,
        logger: AsyncLogger::new().unwrap(),
        stopped_at: Arc::new(OnceLock::from(time::now())),
    };
    // The recorder blocks its thread's signals, so it gets a thread of its own.
    std::thread::spawn(move || recorder.run(started_at, None)).join().unwrap()
}

#[test]
fn frames_that_the_loop_never_took_are_counted_from_the_source() {
    let report = monitor_three_frames(FiveFrames { error: None }).unwrap();
    let frames = report.frames();
    assert_eq!((frames.total, frames.on_time, frames.skipped), (5, 3, 2));
    assert!(report.to_json().contains("the source finished after 3 frames"));
}

#[test]
fn a_source_s_error_fails_a_loop_that_ended_normally() {
    let error = Error::new(ErrorKind::System, "the cable is out");
    let failure = monitor_three_frames(FiveFrames { error: Some(error) }).unwrap_err();
    assert_eq!(failure.error().to_string(), "the cable is out");
    assert_eq!(failure.report().frames().on_time, 3);
}

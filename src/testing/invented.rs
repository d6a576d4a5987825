//! For tests: a run at 60 fps on a GPU that does not exist, examined as a real one is.

use std::path::Path;
use std::sync::Arc;

use crate::base::span::Activity;
use crate::base::time::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::base::usage::Usage;
use crate::diagnose::Finding;
use crate::monitor::analyzer::Analyzer;
use crate::recording::{Destination, End, Writer};
use crate::report::Report;
use crate::source::Timetable;
use crate::timing::{
    FrameCounters, Gap, Kernel, LoanRecord, LoanSpan, Outcome, Record, RunInfo, Timestamp,
};

const LAUNCH: Activity = Activity(Activity::NAMES.len() as u8);
/// The GPU's clock is far from the host's.
const GPU_AHEAD: u64 = 1_800_000_000 * time::SECOND;

/// Times are in microseconds.
pub(crate) struct Frame {
    /// Frames that the source leaves out.
    pub(crate) lost_before: u64,
    /// How long after the frame is due the source delivers it.
    pub(crate) delivery: u64,
    pub(crate) waking: u64,
    pub(crate) launch: u64,
    pub(crate) queued: [u64; 4],
    /// Between the first and the last block of `tensor`.
    pub(crate) short_of_room: u64,
    pub(crate) ran: [u64; 4],
    /// From the last kernel's end until the host sees it.
    pub(crate) unseen: u64,
    pub(crate) away: u64,
    pub(crate) run_queue: u64,
    /// Of the camera driver's threads.
    pub(crate) driver_run_queue: u64,
    pub(crate) sleeps: u64,
    /// Minor and major.
    pub(crate) faults: (u64, u64),
}

const USUAL: Frame = Frame {
    lost_before: 0,
    delivery: 0,
    waking: 60,
    launch: 50,
    queued: [3; 4],
    short_of_room: 0,
    ran: [90, 30, 29, 10],
    unseen: 1,
    away: 0,
    run_queue: 0,
    driver_run_queue: 0,
    sleeps: 0,
    faults: (0, 0),
};

pub(crate) fn info() -> RunInfo {
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let mut info = RunInfo {
        deadline: 8 * MILLISECOND,
        backend: "cuda".into(),
        submit: "graph".into(),
        activities: names(&[&Activity::NAMES[..], &["cuGraphLaunch"]].concat()),
        stages: names(&["unpack", "tensor", "corners", "stats"]),
        ..RunInfo::default()
    };
    info.source.name = "invented".into();
    info.source.fps = 60.0;
    info.source.timestamp.point = Timestamp::SCHEDULE.into();
    info
}

pub(crate) fn writer(path: &Path, limit: Option<u64>) -> Option<Writer> {
    let destination = Destination { path: Some(path.into()), limit, overwrite: true };
    destination.create().unwrap().map(|disk| Writer::new(disk).unwrap())
}

pub(crate) struct Run {
    info: Arc<RunInfo>,
    pub(crate) analyzer: Analyzer,
    first_at: Nanos,
    timetable: Timetable,
    counters: FrameCounters,
    free_at: Nanos,
}

impl Run {
    pub(crate) fn new(info: RunInfo, writer: Option<Writer>) -> Self {
        let info = Arc::new(info);
        let first_at = time::now();
        let mut analyzer = Analyzer::new(std::slice::from_ref(&info), writer);
        analyzer
            .writer
            .iter_mut()
            .for_each(|writer| writer.start(first_at, &analyzer.analyses, 1..2));
        let mut run = Self {
            analyzer,
            info,
            first_at,
            timetable: Timetable::even(60.0),
            counters: FrameCounters::default(),
            free_at: 0,
        };
        let warm_up =
            Record { outcome: Outcome::WarmUp, ..run.record(&USUAL, 0, first_at - MILLISECOND) };
        run.analyzer.examine(0, &warm_up, run.counters);
        run
    }

    pub(crate) fn next_due_at(&self) -> Nanos {
        self.first_at + self.timetable.offset_of(self.counters.fates().total)
    }

    pub(crate) fn usual_frames(&mut self, count: u64) {
        (0..count).for_each(|_| _ = self.frame(|_| {}));
    }

    /// Takes the newest frame, as the frame thread would.
    pub(crate) fn frame(&mut self, change: impl Fn(&mut Frame)) -> Option<Finding> {
        let record = self.dropped_frame(change);
        self.analyzer.examine(0, &record, self.counters)
    }

    /// It has its fate, but its record is not examined.
    pub(crate) fn dropped_frame(&mut self, change: impl Fn(&mut Frame)) -> Record {
        let mut frame = USUAL;
        let next = self.counters.fates().total;
        change(&mut frame);
        let number =
            (self.timetable.due_by(self.free_at.saturating_sub(self.first_at)) - 1).max(next);
        let record = Record {
            gap: Gap { skipped: number - next, lost: frame.lost_before, corrupt: 0 },
            ..self.record(&frame, number + frame.lost_before, self.next_due_at())
        };
        self.free_at = record.done_at;
        self.counters.settle(&record);
        record
    }

    fn record(&self, frame: &Frame, number: u64, pending_since: Nanos) -> Record {
        let us = |time: u64| time * MICROSECOND;
        let mut record = Record { number, stages: 4, ..Record::default() };
        let free_at = self.free_at.max(pending_since);
        let due_at = self.first_at + self.timetable.offset_of(number);
        record.complete_at = if frame.lost_before > 0 { due_at } else { due_at.min(free_at) };
        let delivered_at = free_at.max(record.complete_at + us(frame.delivery));
        record.dequeued_at = delivered_at + us(frame.waking);
        record.driver_run_queue = us(frame.driver_run_queue);
        let launched_at = record.dequeued_at + us(frame.launch);
        for stage in 0..4 {
            let start = if stage == 0 { launched_at + GPU_AHEAD } else { record.kernels[0].end }
                + us(frame.queued[stage]);
            let last_block = start + if stage == 1 { us(frame.short_of_room) } else { 0 };
            record.kernels[stage] =
                Kernel { start, last_block, end: last_block + us(frame.ran[stage]) };
        }
        record.done_at = record.kernels.iter().map(|kernel| kernel.end).max().unwrap() - GPU_AHEAD
            + us(frame.unseen);
        let edges =
            [pending_since, free_at, delivered_at, record.dequeued_at, launched_at, record.done_at];
        for (activity, edges) in [
            Activity::PREVIOUS_FRAME,
            Activity::SOURCE,
            Activity::WAKING,
            LAUNCH,
            Activity::WAITING,
        ]
        .into_iter()
        .zip(edges.windows(2))
        {
            record.spans.add(activity.into(), edges[0], edges[1]);
        }
        let on_cpu = record.processing() - us(frame.away);
        let (minor_faults, major_faults) = frame.faults;
        let busy = record.done_at - delivered_at;
        let run_queue = us(frame.run_queue);
        record.usage = Usage {
            busy,
            on_cpu,
            run_queue,
            minor_faults,
            major_faults,
            sleeps: frame.sleeps,
            preemptions: 0,
        };
        record.outcome =
            if record.latency() <= self.info.deadline { Outcome::OnTime } else { Outcome::Late };
        record
    }

    /// A usual frame, on which the consumer spends so many microseconds in each of these spans.
    pub(crate) fn loan(&mut self, spans: &[(&str, u64)]) {
        let record = self.dropped_frame(|_| {});
        self.analyzer.examine(0, &record, self.counters);
        let ours = [(LoanRecord::LATENCY, record.latency()), (LoanRecord::WAITING, 0)];
        let theirs = spans.iter().map(|&(name, took)| (name, took * MICROSECOND));
        let span =
            |(name, took): (&str, _)| LoanSpan { name: name.into(), took, ..LoanSpan::default() };
        let loan = LoanRecord {
            number: record.number,
            complete_at: record.complete_at,
            spans: ours.into_iter().chain(theirs).map(span).collect(),
            untaken: Some(0),
        };
        self.analyzer.examine_loan(0, &loan);
    }

    pub(crate) fn close(self) -> Report {
        let end = End { at: self.free_at, ..End::default() };
        self.analyzer.close(self.first_at, vec![(self.counters, end)])
    }
}

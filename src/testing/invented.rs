//! An invented run for tests: 60 fps on a GPU that does not exist. A test states each frame's times
//! and counters, and the real analyzer, recording and report process them.

use std::path::Path;
use std::sync::Arc;

use crate::base::span::{Activity, UNPACK};
use crate::base::time::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::base::usage::Usage;
use crate::base::wall_clock::ClockReading;
use crate::diagnose::{Circumstance, Finding};
use crate::monitor::analyzer::Analyzer;
use crate::recording::{Destination, End, Writer};
use crate::report::Report;
use crate::source::Timetable;
use crate::timing::{
    Contention, FrameCounters, Gap, Kernel, LoanRecord, LoanSpan, Occupant, Outcome, Owner, Record,
    RunInfo, Timestamp,
};

const STAGES: usize = 4;
const TENSOR: usize = 1;
/// `cuGraphLaunch`, the only driver call of the invented run.
const LAUNCH: Activity = Activity(Activity::NAMES.len() as u8);
/// How far the GPU's clock is ahead of the host's.
const GPU_AHEAD: u64 = 1_800_000_000 * time::SECOND;

/// The description of one frame, which a test alters to provoke a delay. Times are in microseconds,
/// and arrays are indexed by stage: `unpack`, `tensor`, `corners` and `stats`.
pub(crate) struct Frame {
    /// How many frames the source leaves out before this one.
    pub(crate) lost_before: u64,
    /// How long after the frame is due the source delivers it.
    pub(crate) delivery: u64,
    /// How long the frame thread takes to wake up.
    pub(crate) waking: u64,
    /// How long the call to `cuGraphLaunch` takes.
    pub(crate) launch: u64,
    /// How long each kernel waits for the GPU before it starts.
    pub(crate) queued: [u64; STAGES],
    /// The time between the starts of the first and the last block of `tensor`.
    pub(crate) between_blocks: u64,
    /// How long each kernel runs once its last block has started.
    pub(crate) ran: [u64; STAGES],
    /// The time from the last kernel's end until the host sees it.
    pub(crate) unnoticed: u64,
    /// How much of the processing the frame thread spends off the CPU.
    pub(crate) away: u64,
    /// How long the frame thread waits for a CPU.
    pub(crate) run_queue: u64,
    /// How long a thread of the camera's driver waits for a CPU.
    pub(crate) driver_run_queue: u64,
    pub(crate) sleeps: u64,
    pub(crate) minor_faults: u64,
    pub(crate) major_faults: u64,
}

const USUAL: Frame = Frame {
    lost_before: 0,
    delivery: 0,
    waking: 60,
    launch: 50,
    queued: [3; STAGES],
    between_blocks: 0,
    ran: [90, 30, 29, 10],
    unnoticed: 1,
    away: 0,
    run_queue: 0,
    driver_run_queue: 0,
    sleeps: 0,
    minor_faults: 0,
    major_faults: 0,
};

fn us(micros: u64) -> Nanos {
    micros * MICROSECOND
}

impl Frame {
    /// Returns the kernels' stamps on the GPU's clock, for a launch that returned at `launched_at`.
    fn kernels(&self, launched_at: Nanos) -> [Kernel; STAGES] {
        let mut kernels = [Kernel::default(); STAGES];
        for stage in 0..STAGES {
            let ready_at =
                if stage == UNPACK { launched_at + GPU_AHEAD } else { kernels[UNPACK].end };
            let start = ready_at + us(self.queued[stage]);
            let last_block = if stage == TENSOR { start + us(self.between_blocks) } else { start };
            kernels[stage] = Kernel { start, last_block, end: last_block + us(self.ran[stage]) };
        }
        kernels
    }
}

/// Returns the description of an invented run, which has a deadline of 8 ms.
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

/// Returns the contention in which another process was seen on the CPU, for this many microseconds.
pub(crate) fn process_on_cpu(name: &str, micros: u64) -> Contention {
    let occupant = Occupant {
        owner: Owner::OtherProcess,
        name: name.into(),
        id: 4121,
        cpu: 3,
        ran: us(micros),
        is_seen: true,
        is_realtime: false,
    };
    Contention { occupants: vec![occupant], ..Contention::default() }
}

/// Returns a writer that records a run to `path`, in at most `limit` bytes.
pub(crate) fn writer(path: &Path, limit: Option<u64>) -> Option<Writer> {
    let destination = Destination { path: Some(path.into()), limit, overwrite: true, budget: None };
    destination.create().unwrap().map(|store| Writer::new(store).unwrap())
}

/// An invented run in progress.
pub(crate) struct Run {
    info: Arc<RunInfo>,
    pub(crate) analyzer: Analyzer,
    /// When the first frame is due.
    first_at: Nanos,
    timetable: Timetable,
    pub(crate) counters: FrameCounters,
    /// When the frame thread finished the previous frame.
    free_at: Nanos,
    /// How many results the consumer has not taken.
    pub(crate) untaken: u64,
    /// The run's own clocks, which move on with its frames. `None` if it reads the machine's.
    pub(crate) clocks: Option<ClockReading>,
}

impl Run {
    pub(crate) fn new(info: RunInfo, writer: Option<Writer>) -> Self {
        Self::starting_at(time::now(), info, writer)
    }

    /// Returns a recorded run that has clocks of its own, in the boot of this name.
    pub(crate) fn with_clocks(destination: &Destination, boot: &str, clocks: ClockReading) -> Self {
        let mut writer = Writer::new(destination.create().unwrap().unwrap()).unwrap();
        writer.invented_clocks = Some(clocks);
        writer.boot_id = Some(boot.into());
        Self { clocks: Some(clocks), ..Self::starting_at(clocks.at, info(), Some(writer)) }
    }

    /// Moves the run's own clocks on to `moment`, and lets the writer do what is then due.
    pub(crate) fn tick(&mut self, moment: Nanos) {
        let Some((clocks, writer)) = self.clocks.as_mut().zip(self.analyzer.writer.as_mut()) else {
            return;
        };
        clocks.at = moment;
        writer.invented_clocks = Some(*clocks);
        writer.tick(&self.analyzer.analyses);
        // Invented time passes faster than a disk can follow.
        if self.counters.fates().total.is_multiple_of(1000) {
            writer.drain(&self.analyzer.analyses);
        }
    }

    fn starting_at(first_at: Nanos, info: RunInfo, writer: Option<Writer>) -> Self {
        let info = Arc::new(info);
        let mut analyzer = Analyzer::new(std::slice::from_ref(&info), writer);
        if let Some(writer) = &mut analyzer.writer {
            let thread_ids = 1..2;
            writer.start(first_at, &analyzer.analyses, thread_ids);
        }
        let mut run = Self {
            analyzer,
            info,
            first_at,
            timetable: Timetable::even(60.0),
            counters: FrameCounters::default(),
            free_at: 0,
            untaken: 0,
            clocks: None,
        };
        let warm_up =
            Record { outcome: Outcome::WarmUp, ..run.record(&USUAL, 0, first_at - MILLISECOND) };
        run.analyzer.analyze(0, &warm_up, run.counters);
        run
    }

    pub(crate) fn next_due_at(&self) -> Nanos {
        self.first_at + self.timetable.offset_of(self.counters.fates().total)
    }

    pub(crate) fn usual_frames(&mut self, count: u64) {
        for _ in 0..count {
            self.frame(|_| {});
        }
    }

    /// Processes the newest frame that is due, as the frame thread would, and returns its finding.
    /// `change` alters the frame from the usual.
    pub(crate) fn frame(&mut self, change: impl Fn(&mut Frame)) -> Option<Finding> {
        let record = self.dropped_frame(change);
        self.analyzer.analyze(0, &record, self.counters)
    }

    /// Like [`Self::frame`], for a frame during whose delay this went on.
    pub(crate) fn frame_amid(
        &mut self,
        contention: &Contention,
        change: impl Fn(&mut Frame),
    ) -> Option<Finding> {
        self.analyzer.note(Circumstance::Contention(contention.clone().into()));
        self.frame(change)
    }

    /// Like [`Self::frame`], but the frame is only counted, as if its record had been dropped from a
    /// full queue. Returns that record.
    pub(crate) fn dropped_frame(&mut self, change: impl Fn(&mut Frame)) -> Record {
        let mut frame = USUAL;
        let next = self.counters.fates().total;
        change(&mut frame);
        let newest_due = self.timetable.due_by(self.free_at.saturating_sub(self.first_at)) - 1;
        let number = newest_due.max(next);
        let record = Record {
            gap: Gap { skipped: number - next, lost: frame.lost_before, corrupt: 0 },
            ..self.record(&frame, number + frame.lost_before, self.next_due_at())
        };
        self.tick(record.done_at);
        self.free_at = record.done_at;
        self.counters.settle(&record);
        record
    }

    /// Builds a frame's record. `pending_since` is when the oldest unprocessed frame was due.
    fn record(&self, frame: &Frame, number: u64, pending_since: Nanos) -> Record {
        let free_at = self.free_at.max(pending_since);
        let due_at = self.first_at + self.timetable.offset_of(number);
        let complete_at = if frame.lost_before > 0 { due_at } else { due_at.min(free_at) };
        let delivered_at = free_at.max(complete_at + us(frame.delivery));
        let dequeued_at = delivered_at + us(frame.waking);
        let launched_at = dequeued_at + us(frame.launch);
        let kernels = frame.kernels(launched_at);
        let last_end = kernels.iter().map(|kernel| kernel.end).max().unwrap();
        let done_at = last_end - GPU_AHEAD + us(frame.unnoticed);

        let is_on_time = done_at - complete_at <= self.info.deadline;
        let mut record = Record {
            number,
            outcome: if is_on_time { Outcome::OnTime } else { Outcome::Late },
            complete_at,
            dequeued_at,
            done_at,
            stages: STAGES,
            usage: Usage {
                busy: done_at - delivered_at,
                on_cpu: done_at - dequeued_at - us(frame.away),
                run_queue: us(frame.run_queue),
                minor_faults: frame.minor_faults,
                major_faults: frame.major_faults,
                sleeps: frame.sleeps,
                preemptions: 0,
            },
            driver_run_queue: us(frame.driver_run_queue),
            ..Record::default()
        };
        record.kernels[..STAGES].copy_from_slice(&kernels);
        record.spans.add(Activity::PREVIOUS_FRAME.into(), pending_since, free_at);
        record.spans.add(Activity::SOURCE.into(), free_at, delivered_at);
        record.spans.add(Activity::WAKING.into(), delivered_at, dequeued_at);
        record.spans.add(LAUNCH.into(), dequeued_at, launched_at);
        record.spans.add(Activity::WAITING.into(), launched_at, done_at);
        record
    }

    /// Processes a usual frame and lends it to the consumer. `spans` gives the name and the
    /// microseconds of each part of the consumer's work.
    pub(crate) fn loan(&mut self, spans: &[(&str, u64)]) {
        let record = self.dropped_frame(|_| {});
        self.analyzer.analyze(0, &record, self.counters);
        self.end_loan(&record, spans);
    }

    /// Ends the loan of an earlier frame.
    pub(crate) fn end_loan(&mut self, record: &Record, spans: &[(&str, u64)]) {
        let span = |name: &str, took| LoanSpan { name: name.into(), took, ..LoanSpan::default() };
        let mut loan_spans =
            vec![span(LoanRecord::LATENCY, record.latency()), span(LoanRecord::WAITING, 0)];
        for &(name, took) in spans {
            loan_spans.push(span(name, us(took)));
        }
        let loan = LoanRecord {
            reader: None,
            number: record.number,
            complete_at: record.complete_at,
            spans: loan_spans,
            untaken: Some(self.untaken),
        };
        self.analyzer.analyze_loan(0, &loan);
    }

    pub(crate) fn close(self) -> Report {
        let end =
            End { at: self.free_at, ..End::at(self.clocks.unwrap_or_else(ClockReading::now)) };
        self.analyzer.close(self.first_at, vec![(self.counters, end)])
    }
}

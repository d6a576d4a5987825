//! Runs a pipeline once, and measures the CPU time that it takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::Next;
use crate::base::error::Result;
use crate::base::time;
use crate::image::RawSettings;
use crate::pipeline::{Hooks, Pipeline};
use crate::report::Report;
use crate::source::{Fetched, FrameReader};

/// The outcome of one run.
pub(super) struct Round {
    pub(super) report: Report,
    /// The process's CPU time during the run, as a share of one core.
    pub(super) cpu_share: f64,
}

/// Runs the pipeline to its end, taking each frame as a consumer would.
pub(super) fn run_round(pipeline: Pipeline, mut hooks: Hooks) -> Result<Round> {
    let reading_time = Arc::new(AtomicU64::new(0));
    let cpu_time = reading_time.clone();
    hooks.wrap_reader = Some(Box::new(|reader| Box::new(TimedReader { reader, cpu_time })));
    let mut live = pipeline.prepare_with(hooks)?.start();

    let began_at = time::now();
    let cpu_before = time::process_on_cpu();
    while !matches!(live.wait(Duration::MAX)?, Next::End) {}
    let cpu_used = time::process_on_cpu() - cpu_before;
    let cpu_without_reading = cpu_used.saturating_sub(reading_time.load(SeqCst));
    let cpu_share = cpu_without_reading as f64 / (time::now() - began_at) as f64;
    Ok(Round { report: live.stop()?, cpu_share })
}

/// Adds up the CPU time that a reader spends filling capture buffers. A camera would not need that
/// time, so it is left out of the result.
struct TimedReader {
    reader: Box<dyn FrameReader>,
    /// In nanoseconds.
    cpu_time: Arc<AtomicU64>,
}

impl FrameReader for TimedReader {
    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        let before = time::on_cpu();
        let fetched = self.reader.next(into, stop)?;
        self.cpu_time.fetch_add(time::on_cpu() - before, SeqCst);
        Ok(fetched)
    }

    fn pass_missing(&mut self) -> u64 {
        self.reader.pass_missing()
    }

    fn saved_settings(&self) -> RawSettings {
        self.reader.saved_settings()
    }

    fn take_warning(&mut self) -> Option<String> {
        self.reader.take_warning()
    }
}

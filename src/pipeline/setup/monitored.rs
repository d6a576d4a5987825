//! Connects one of the pipeline's sources to the recorder.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use crate::backend::{unfinished_stages, unfinished_work};
use crate::base::error::Result;
use crate::memory::{Slots, StageState};
use crate::monitor::watchdog::StageProgress;
use crate::monitor::{MonitoredSource, SourceEnd, SourceInputs, SourceMonitor, records};
#[cfg(feature = "publish")]
use crate::pipeline::publish::Reports;
use crate::pipeline::sets::SetRecords;
use crate::pipeline::source_runtime::SourceRuntime;
use crate::raw::RawReporter;
use crate::report::Metrics;
use crate::source::{Saver, Saving, SourceControl};
use crate::timing::{LoanRecord, Observed, SetRecord, Warning};

/// The recorder's ends of a source's queues, held until every source has been set up.
pub(super) struct PendingMonitor {
    pub(super) records: records::Consumer,
    pub(super) loans: Receiver<LoanRecord>,
    pub(super) sets: Option<SetRecords>,
    pub(super) saver: Option<Saver>,
    pub(super) duration: Option<Duration>,
    #[cfg(feature = "publish")]
    pub(super) reports: Option<Reports>,
}

impl PendingMonitor {
    /// Creates the file of saved frames, if there is one, and returns the recorder's state for the
    /// source at position `index`.
    pub(super) fn start(
        self,
        index: usize,
        runtime: &SourceRuntime,
        metrics: &Metrics,
    ) -> Result<SourceMonitor> {
        let resources = &runtime.resources;
        let source_info = &resources.info.source;
        let source = PipelineSource {
            name: source_info.name.clone(),
            control: resources.control.clone(),
            slots: resources.slots.clone(),
            raw_reporter: resources.raw_reporter.clone(),
            sets: self.sets,
            saving: self.saver.map(|saver| saver.start(source_info)).transpose()?,
            #[cfg(feature = "publish")]
            reports: self.reports,
        };
        let inputs = SourceInputs {
            info: resources.info.clone(),
            state: runtime.state.clone(),
            source: Box::new(source),
            records: self.records,
            loans: self.loans,
            duration: self.duration,
            hang_limit: runtime.hang_limit,
        };
        Ok(SourceMonitor::new(index, inputs, metrics))
    }
}

/// The parts of a source that the recorder may use while the frame thread is stuck.
struct PipelineSource {
    name: String,
    control: Arc<dyn SourceControl>,
    slots: Arc<Slots>,
    raw_reporter: Option<RawReporter>,
    sets: Option<SetRecords>,
    saving: Option<Saving>,
    #[cfg(feature = "publish")]
    reports: Option<Reports>,
}

impl MonitoredSource for PipelineSource {
    fn stop(&self) {
        self.control.stop();
    }

    fn is_past_last_frame(&self) -> bool {
        self.control.is_past_its_limit()
    }

    fn observe(&mut self) -> (Observed, Vec<Warning>) {
        let mut observed = self.control.observed();
        let mut warnings = Vec::new();
        if let Some(raw) = &mut self.raw_reporter {
            raw.catch_up();
            observed.raw = Some(raw.info());
            warnings.extend(raw.warnings(&self.name));
        }
        (observed, warnings)
    }

    #[cfg(feature = "publish")]
    fn tick(&mut self) -> Vec<String> {
        if let Some(reports) = &mut self.reports {
            reports.poll();
        }
        Vec::new()
    }

    #[cfg(feature = "publish")]
    fn readers(&self) -> Option<crate::timing::Readers> {
        self.reports.as_ref().map(Reports::readers)
    }

    #[cfg(feature = "publish")]
    fn awaits_readers(&self) -> bool {
        self.reports.as_ref().is_some_and(Reports::awaits_a_reader)
    }

    fn threads(&self) -> Vec<u32> {
        self.control.threads()
    }

    fn set_records(&self, is_last: bool) -> Vec<SetRecord> {
        self.sets.as_ref().map_or(Vec::new(), |sets| sets.take(is_last))
    }

    fn untaken_results(&self) -> u64 {
        self.slots.untaken()
    }

    fn has_draining_loans(&self) -> bool {
        self.slots.is_draining()
    }

    fn close(&mut self) -> SourceEnd {
        let (counts, warnings, error) = self.control.close();
        SourceEnd { counts, warnings, error }
    }

    fn finish(&mut self, frames_processed: u64) -> Vec<String> {
        match self.saving.take() {
            Some(saving) => saving.finish(frames_processed),
            None => Vec::new(),
        }
    }
}

/// The done words of the slot in flight show which kernel has not finished.
impl StageProgress for Slots {
    fn stage_names(&self) -> Vec<&str> {
        self.layout.stage_names()
    }

    fn unfinished_work(&self) -> Option<String> {
        self.in_flight().find_map(|slot| unfinished_work(&self.layout, slot))
    }

    fn running_stage(&self) -> Option<u8> {
        let slot = self.in_flight().next()?;
        let (state, stages) = unfinished_stages(&self.layout, slot)?;
        (state == StageState::Running).then(|| stages[0] as u8)
    }
}

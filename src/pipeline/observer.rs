//! What a source shows of itself while it runs: each finding is logged once, and reported at the end.

use std::sync::Arc;

use super::frame_thread::SourceResources;
use crate::base::time::{self, Micros, Nanos, SECOND};
use crate::raw::RawReporter;
use crate::source::SourceControl;
use crate::timing::{Observed, RunInfo, Warning};

/// Also the time before the first look, in which a doubt of the first frames may pass.
const LOOK_EVERY: Nanos = SECOND;

pub(super) struct Observer {
    info: Arc<RunInfo>,
    control: Arc<dyn SourceControl>,
    raw: Option<RawReporter>,
    logged: Vec<&'static str>,
    /// The start of the last gap that was logged.
    logged_gap: Option<Nanos>,
    next_look_at: Option<Nanos>,
}

impl Observer {
    pub(super) fn new(resources: &SourceResources) -> Self {
        Self {
            info: resources.info.clone(),
            control: resources.control.clone(),
            raw: resources.raw.clone(),
            logged: Vec::new(),
            logged_gap: None,
            next_look_at: None,
        }
    }

    fn look(&mut self) -> (Observed, Vec<Warning>) {
        let mut observed = self.control.observed();
        let mut warnings = Vec::new();
        if let Some(raw) = &mut self.raw {
            raw.catch_up();
            observed.raw = Some(raw.info());
            warnings.extend(raw.warnings(&self.info.source.name));
        }
        if observed.rejected_stamps > 0 {
            let warning = format!(
                "{} of the stamps of {} cannot be true, as they repeat, go backwards, lie in the \
                 future or are too old. Times are estimated from when the frames arrived, which \
                 leaves out any delay in the driver",
                observed.rejected_stamps, self.info.source.name
            );
            warnings.push(("stamps", warning));
        }
        (observed, warnings)
    }

    /// What is to be logged now.
    pub(super) fn news(&mut self) -> Vec<String> {
        let now = time::now();
        if now < *self.next_look_at.get_or_insert(now + LOOK_EVERY) {
            return Vec::new();
        }
        self.next_look_at = Some(now + LOOK_EVERY);
        let (observed, mut warnings) = self.look();
        if let Some(slow_rate) = &observed.slow_rate {
            warnings.push(("rate", slow_rate.sentence(&self.info.source)));
        }
        warnings.retain(|(kind, _)| !self.logged.contains(kind));
        self.logged.extend(warnings.iter().map(|(kind, _)| kind));
        let mut news: Vec<_> = warnings.into_iter().map(|(_, warning)| warning).collect();
        // A shorter gap is logged with the frame that ends it.
        if let Some(gap) = observed.gap.filter(|gap| gap.length() >= LOOK_EVERY)
            && self.logged_gap.replace(gap.start) != Some(gap.start)
        {
            let name = &self.info.source.name;
            news.push(format!("no frame has come from {name} for {}", Micros::of(gap.length())));
        }
        news
    }

    /// With the warnings for the report. A slow rate is not among them, as the verdict has it.
    pub(super) fn close(&mut self) -> (Observed, Vec<String>) {
        let (observed, warnings) = self.look();
        (observed, warnings.into_iter().map(|(_, warning)| warning).collect())
    }
}

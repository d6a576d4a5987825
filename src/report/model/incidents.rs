//! The report's lists of incidents and of the slowest frames.

use std::cmp::Reverse;

use serde::Serialize;

use super::blame::{Against, BlameSummary};
use super::process::StallContext;
use crate::base::local_time::LocalTime;
use crate::base::time::micros;
use crate::base::wall_clock::WallClock;
use crate::diagnose::{Aggregates, Finding, Incident, Trouble};
use crate::timing::RunInfo;

/// One incident. The frame numbers and the latency are `None` for a watched program's stall that
/// was outside any frame.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct IncidentSummary {
    pub(crate) source: String,
    /// The frame that is blamed.
    pub(crate) frame: Option<u64>,
    #[serde(rename = "time_unix_ms")]
    pub(crate) time: LocalTime,
    #[serde(flatten)]
    pub(crate) blame: BlameSummary,
    pub(crate) against: Against,
    pub(super) first_frame: Option<u64>,
    pub(super) last_frame: Option<u64>,
    pub(crate) frames_missed: u64,
    pub(super) latency_us: Option<f64>,
    #[serde(flatten)]
    pub(super) stall: Option<StallContext>,
}

impl IncidentSummary {
    /// Returns the incidents of a source's frames and of its loans, in the order of their frames.
    pub(super) fn all(info: &RunInfo, aggregates: &Aggregates, clock: &WallClock) -> Vec<Self> {
        let mut all = Vec::new();
        for incident in aggregates.incidents.in_order() {
            all.push(Self::new(info, &incident, Against::Latency, clock));
        }
        let loan_info = aggregates.loans.view_of(info);
        for incident in aggregates.loans.incidents.in_order() {
            all.push(Self::new(&loan_info, &incident, Against::EndToEnd, clock));
        }
        all.sort_by_key(|incident| incident.first_frame);
        all
    }

    pub(crate) fn new(
        info: &RunInfo,
        incident: &Incident,
        against: Against,
        clock: &WallClock,
    ) -> Self {
        Self {
            source: info.source.name.clone(),
            frame: Some(incident.main.blamed_frame(info)),
            time: LocalTime(clock.unix_ms(incident.main.blame.span.start)),
            blame: BlameSummary::new(info, &incident.main),
            against,
            first_frame: Some(incident.first_frame),
            last_frame: Some(incident.last_frame),
            frames_missed: incident.frames_missed,
            latency_us: Some(micros(incident.worst_latency)),
            stall: None,
        }
    }

    /// Ranks incidents by the frames that they cost, and then by their delay in microseconds.
    pub(crate) fn severity(&self) -> (u64, u64) {
        (self.frames_missed, self.blame.took_us as u64)
    }

    /// Returns the `count` worst of `incidents`, in the order of their times.
    pub(crate) fn worst_in_order<'a>(
        incidents: impl IntoIterator<Item = &'a Self>,
        count: usize,
    ) -> Vec<&'a Self> {
        let mut worst = Vec::from_iter(incidents);
        worst.sort_by_key(|incident| Reverse(incident.severity()));
        worst.truncate(count);
        worst.sort_by_key(|incident| incident.time);
        worst
    }

    /// Returns what the incident cost, as in "30 missed" or "spike".
    pub(crate) fn describe_cost(&self) -> String {
        match self.frames_missed {
            0 if self.stall.is_some() => "stall".into(),
            0 => "spike".into(),
            frames => format!("{frames} missed"),
        }
    }

    /// Says where the time went, as in "frame 435: waking up took 9.59 ms, usually 0.1 µs".
    pub(crate) fn describe_delay(&self) -> String {
        let deadline = if self.against == Against::EndToEnd { "end to end, " } else { "" };
        let frame = self.frame.map_or(String::new(), |frame| format!("frame {frame}: "));
        format!("{frame}{deadline}{}", self.blame)
    }
}

/// One of the slowest frames, or one of the slowest late loans.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct WorstFrame {
    source: String,
    pub(crate) frame: u64,
    pub(crate) against: Against,
    pub(crate) on_time: bool,
    latency_us: f64,
    /// `None` unless the frame is listed for its end-to-end time.
    end_to_end_us: Option<f64>,
    #[serde(flatten)]
    pub(crate) blame: BlameSummary,
}

impl WorstFrame {
    /// Returns the slowest frames by their latency, followed by the slowest of the late loans.
    pub(super) fn all(info: &RunInfo, aggregates: &Aggregates) -> Vec<Self> {
        let mut all = Vec::new();
        for (finding, _) in &aggregates.worst_frames {
            all.push(Self::new(info, finding));
        }
        let loan_info = aggregates.loans.view_of(info);
        for (finding, latency) in &aggregates.loans.worst {
            all.push(Self {
                against: Against::EndToEnd,
                latency_us: micros(*latency),
                // In a loan's finding, `latency` holds the end-to-end time.
                end_to_end_us: Some(micros(finding.latency)),
                ..Self::new(&loan_info, finding)
            });
        }
        all
    }

    fn new(info: &RunInfo, finding: &Finding) -> Self {
        Self {
            source: info.source.name.clone(),
            frame: finding.frame,
            against: Against::Latency,
            on_time: finding.trouble != Some(Trouble::Late),
            latency_us: micros(finding.latency),
            end_to_end_us: None,
            blame: BlameSummary::new(info, finding),
        }
    }

    /// Returns the time for which the frame is listed.
    pub(crate) fn time_us(&self) -> f64 {
        self.end_to_end_us.unwrap_or(self.latency_us)
    }
}

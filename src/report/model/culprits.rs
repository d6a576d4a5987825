//! The culprits of a run's incidents, ranked by the frames that they cost.

use serde::Serialize;

use crate::base::plural::count_of;
use crate::base::time::{Micros, micros};
use crate::diagnose::{Aggregates, Certainty, Culprit, CulpritCost, CulpritCosts, CulpritKind};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RankedCulprit {
    kind: CulpritKind,
    name: String,
    /// `Seen` if any incident has it so.
    pub(crate) certainty: Certainty,
    pub(crate) frames_missed: u64,
    incidents: u64,
    incidents_seen: u64,
    delay_us: f64,
    /// The culprit as its costliest incident names it.
    pub(crate) worst: Culprit,
    /// Its kind, its name, and its id if it has only one.
    #[serde(skip)]
    pub(crate) label: String,
}

impl RankedCulprit {
    /// Ranks the culprits of these sources' frames, loans and stalls together.
    pub(super) fn all<'a>(sources: impl IntoIterator<Item = &'a Aggregates>) -> Vec<Self> {
        let mut costs = CulpritCosts::default();
        for aggregates in sources {
            costs.join(&aggregates.culprits());
        }
        Self::ranked(&costs)
    }

    pub(super) fn ranked(costs: &CulpritCosts) -> Vec<Self> {
        costs.ranked().into_iter().map(Self::new).collect()
    }

    fn new(cost: CulpritCost) -> Self {
        let id = cost.worst.id.filter(|_| !cost.has_several_ids);
        Self {
            label: Culprit { id, ..cost.worst.clone() }.label(),
            kind: cost.worst.kind,
            name: cost.worst.name.clone(),
            certainty: if cost.incidents_seen > 0 { Certainty::Seen } else { Certainty::Suspect },
            frames_missed: cost.frames_missed,
            incidents: cost.incidents,
            incidents_seen: cost.incidents_seen,
            delay_us: micros(cost.delay),
            worst: cost.worst,
        }
    }

    /// Returns what it has cost, as in "3 frames in 2 incidents, 41.0 ms of delay; only a suspect".
    pub(crate) fn describe_cost(&self) -> String {
        let incidents = count_of(self.incidents, "incident");
        let mut text = match self.frames_missed {
            0 => format!("no missed frames in {incidents}"),
            frames => format!("{} in {incidents}", count_of(frames, "frame")),
        };
        if self.delay_us > 0.0 {
            text += &format!(", {} of delay", Micros(self.delay_us));
        }
        match self.incidents_seen {
            0 => text + "; only a suspect",
            seen if seen < self.incidents => format!("{text}; seen in {seen}, else a suspect"),
            _ => text + "; seen",
        }
    }
}

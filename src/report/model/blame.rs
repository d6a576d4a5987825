//! The blame for a delay, with names in place of indexes and with its evidence in words.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::explanation::explanation;
use super::remedy::remedy_given;
use crate::base::time::{Micros, micros};
use crate::diagnose::{Cause, Certainty, Culprit, Evidence, Finding};
use crate::timing::RunInfo;

/// Which of the two deadlines a time is judged against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Against {
    Latency,
    EndToEnd,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct BlameSummary {
    pub(super) span: String,
    pub(super) stage: Option<String>,
    pub(crate) took_us: f64,
    pub(super) usual_us: Option<f64>,
    pub(crate) cause: Cause,
    pub(super) evidence: Option<Evidence>,
    pub(crate) explanation: String,
    pub(crate) remedy: String,
    pub(crate) culprits: Vec<Culprit>,
}

impl BlameSummary {
    pub(crate) fn new(info: &RunInfo, finding: &Finding) -> Self {
        let blame = &finding.blame;
        Self {
            span: info.span_name(blame.key()),
            stage: info.stage_name(blame.key().stage).map(String::from),
            took_us: micros(blame.span.took),
            usual_us: blame.usual.map(micros),
            cause: blame.cause(),
            evidence: blame.evidence,
            explanation: explanation(blame, info),
            remedy: remedy_given(&finding.culprits, blame, info),
            culprits: finding.culprits.clone(),
        }
    }

    /// Returns the lines that end a message in the log: the cause with its remedy, and the culprits.
    pub(crate) fn cause_and_culprits(&self) -> String {
        let mut lines =
            vec![format!("cause: {}, {}. {}", self.cause, self.explanation, self.remedy)];
        lines.extend(self.culprit_lines());
        lines.join("\n")
    }

    /// Returns a line for each culprit, as in "culprit: process mapper (4121) ran on CPU 3".
    pub(crate) fn culprit_lines(&self) -> impl Iterator<Item = String> {
        self.culprits.iter().map(|culprit| format!("{}: {culprit}", role_of(culprit)))
    }

    /// Names the first culprit, as in "culprit: process mapper (4121)".
    pub(crate) fn main_culprit(&self) -> Option<String> {
        let culprit = self.culprits.first()?;
        Some(format!("{}: {}", role_of(culprit), culprit.label()))
    }
}

fn role_of(culprit: &Culprit) -> &'static str {
    match culprit.certainty {
        Certainty::Seen => "culprit",
        Certainty::Suspect => "suspect",
    }
}

/// Says where the time went, as in "waking up took 16.45 ms, usually 47.9 µs".
impl Display for BlameSummary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.evidence == Some(Evidence::CatchingUp) {
            return f.write_str("it was due in a gap");
        }
        if self.took_us == 0.0 {
            return f.write_str("no measured delay goes with it");
        }
        write!(f, "{} took {}", self.span, Micros(self.took_us))?;
        if let Some(usual) = self.usual_us {
            write!(f, ", usually {}", Micros(usual))?;
        }
        Ok(())
    }
}

//! Explains late frames: turns each frame's record into a finding, and findings into incidents.
//!
//! The diagnosis is a pure function of a run's observations, taken in order. It reads no clock and
//! does no I/O, so the replay of a recording reaches the same results as the live run. In a live run
//! it executes on the recorder thread.
//!
//! # How a late frame gets its cause
//!
//! 1. **Is anything wrong?** `analysis` receives the frame's `Record` and classifies it as a
//!    [`Trouble`]: late, skipped, failed, after a gap, or a spike.
//! 2. **Where did the time go?** `rules::select` picks the span that exceeds its usual time by the
//!    most. The usual times and the board's readings are kept in `context`.
//! 3. **Why?** `rules` tries its rules on that span, in a fixed order. The first that finds a
//!    measurement to account for the delay returns it as [`Evidence`]. The span and the evidence
//!    together are the frame's [`Blame`].
//! 4. **Under which name?** `cause` maps each kind of evidence to one [`Cause`]. No rule chooses a
//!    cause directly, and a delay without evidence has the cause `unknown`.
//! 5. **Who?** `attribution` asks what else went on meanwhile, and finds each [`Culprit`] in the answer.
//! 6. **Which frames share it?** `incidents` joins consecutive findings into one [`Incident`], so
//!    that the frames which queued behind a stall are put down to that stall.
//!
//! `crate::report` then puts the evidence into words, and suggests a remedy.
//!
//! Three other kinds of delay have rules of their own, which give the same [`Evidence`] type:
//! `loans` for a late consumer, `tail` for the misses at the end of a run, and `stalls` for the
//! calls of a program under `steadyframe watch`.
//!
//! `docs/dev/extending.md` lists the steps for adding a cause.

mod aggregates;
mod analyses;
mod analysis;
mod attribution;
mod call_kind;
mod cause;
mod context;
mod culprit;
mod evidence;
mod finding;
mod gaps;
mod incidents;
mod loans;
mod periodicity;
mod rules;
mod sets;
mod skew;
mod stalls;
mod tail;
#[cfg(test)]
mod tests;

pub(crate) use aggregates::Aggregates;
pub(crate) use analyses::Analyses;
pub(crate) use analysis::Analysis;
pub(crate) use call_kind::CallKind;
pub(crate) use cause::Cause;
pub(crate) use context::Circumstance;
pub(crate) use culprit::{Certainty, Culprit, CulpritCost, CulpritCosts, CulpritKind};
pub(crate) use evidence::Evidence;
pub(crate) use finding::{Blame, Finding, FrameTimeline, Trouble, WORST_FRAMES};
pub(crate) use gaps::Gaps;
pub(crate) use incidents::{Cost, Incident, Incidents};
pub(crate) use loans::Loans;
pub(crate) use periodicity::period_between;
pub(crate) use sets::Sets;
pub(crate) use skew::Skew;
pub(crate) use stalls::{Stall, Stalls};
pub(crate) use tail::{Tail, TailReason};

//! The outputs for other programs: JSON, CSV, a Perfetto trace, and Prometheus metrics.

pub(super) mod csv;
pub(super) mod json;
pub(super) mod metrics;
mod selection;
pub(super) mod trace;

pub(super) use selection::FrameSelection;

//! `steadyframe run`: processes frames, and reports their latency.

mod config;
mod limits;
mod metrics;
mod options;
mod service;
mod steps;

pub(crate) use config::Config;
pub(crate) use options::Options;
pub(crate) use steps::run;

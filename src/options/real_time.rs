//! The options that govern how the frame thread is scheduled and how it waits.

use std::time::Duration;

use super::builder::Builder;
use super::parse;
use crate::{Pipeline, Wait};

#[derive(clap::Args)]
pub struct RealTimeOptions {
    /// Run the frame thread under SCHED_FIFO, and lock memory
    #[arg(long)]
    realtime: bool,
    /// Keep the frame thread on this CPU
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// hybrid (spin only from just before a frame to its results), sleep or spin
    #[arg(long, value_name = "POLICY", default_value_t)]
    pub wait: Wait,
    /// Fail when one call or kernel has taken this long [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    hang_limit: Option<Duration>,
}

impl RealTimeOptions {
    pub fn apply(&self, pipeline: Pipeline) -> Pipeline {
        pipeline
            .realtime(self.realtime)
            .with(self.cpu, Pipeline::cpu)
            .wait(self.wait)
            .with(self.hang_limit, Pipeline::hang_limit)
    }
}

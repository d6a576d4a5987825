//! A run that is set up, and has yet to take a frame.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::Value;

use super::for_ros;
use super::running::{Run, RunOutputs};
use crate::base::error::{Error, Result};
use crate::{Plan, Ready};

pub struct Prepared {
    pub(super) ready: Ready,
    pub(super) outputs: RunOutputs,
}

impl Prepared {
    pub fn plan(&self) -> Plan {
        self.ready.plan()
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.outputs.metrics_address()
    }

    pub fn preview_url(&self) -> Option<&str> {
        self.outputs.preview_url()
    }

    /// Describes a source's messages, for the ROS node.
    pub fn describe_camera(&self, source: usize, calibration: Option<&Path>) -> Result<Value> {
        let plan = self.plan();
        let info =
            plan.of_source(source).ok_or_else(|| Error::settings("there is no such source"))?;
        for_ros::describe_camera(info, calibration)
    }

    pub fn start(self) -> Result<Run> {
        self.outputs.start(self.ready)
    }
}

//! All that `steadyframe run` does around a pipeline, for the command and for a program alike.
//!
//! | Module | Job |
//! |---|---|
//! | `run_options`, `config` | The options of a run, from flags and from a file |
//! | `options`, `prepared`, `running` | The public [`Options`] and [`Run`] |
//! | `monitor` | The same for a monitor: [`MonitorOptions`] and [`MonitorRun`] |
//! | `reporting` | What both do with their figures, through the modules in the next two rows |
//! | `output/`, `metrics`, `service`, `limits` | Report files, Prometheus, systemd and the limits on misses |
//! | `preview/` | The live page, which shares the server in `http` with the metrics |
//! | `dump/` | Frames' results as files |
//! | `for_ros` | Diagnostics and calibrations, for the Python package's ROS node |
//!
//! Only the four types above are part of the public API.
#![allow(missing_docs)]

mod config;
mod dump;
mod for_ros;
mod http;
mod limits;
mod metrics;
mod monitor;
mod options;
mod output;
mod png_file;
mod prepared;
mod preview;
mod reporting;
mod run_options;
mod running;
mod service;

pub use config::Config;
pub use for_ros::HealthHandle;
pub use monitor::{MonitorOptions, MonitorRun};
pub use options::{FlagKind, Options};
pub use output::{Outputs, stderr};
pub use prepared::Prepared;
pub use preview::{Annotation, Annotator};
pub use run_options::RunOptions;
pub use running::{Run, RunOutputs};

//! The options that describe a pipeline, declared once for every front end.
//!
//! An option is a field of a `clap` struct, and its doc comment is its text in `--help`. The
//! command parses the options from its command line, and turns a config file's keys into the same
//! flags. C and Python pass them as a list of strings. `crate::run` adds those of a run's outputs.
//!
//! [`PipelineOptions`] holds what every front end accepts, and builds the pipelines.
//! [`ConsumerOptions`] adds what only makes sense in a program that takes the results itself.
//!
//! Nothing here is part of the public API.

mod address;
mod builder;
mod consumer;
mod errors;
mod input;
pub mod parse;
mod pipeline;
mod real_time;
mod record;
pub mod release_1;
mod source;
pub mod support;
mod tensor;
#[cfg(test)]
mod tests;
mod work;

pub use builder::Builder;
pub use consumer::{ConsumerOptions, Picture};
#[cfg(feature = "run")]
pub(crate) use errors::describe_flag_error;
pub use errors::describe_setting_error;
pub use input::InputOptions;
pub use pipeline::PipelineOptions;
pub use real_time::RealTimeOptions;
pub use record::RecordOptions;
pub use source::{SourceSettings, SourceSpec, is_source_name};
pub use tensor::{check_tensor_name, check_tensor_setting};
pub use work::WorkOptions;

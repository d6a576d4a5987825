//! The one door to CUDA: a table of entry points, and types that own what they return.

mod api;
mod context;
mod error;
mod memory;
mod work;

pub(crate) use api::{Api, activity_names};
use api::{CALL_NAMES, Call};
pub(crate) use context::{Context, Waiting};
pub(crate) use error::CallError;
pub(crate) use memory::{DeviceMemory, MappedMemory};
pub(crate) use work::{Event, Graph, Kernel, Module, Stream};

//! A thin layer over CUDA's driver API. Every CUDA call that steadyframe makes goes through here.
//!
//! [`entry_points`] lists the calls. [`api`] resolves them at run time, and checks and times each
//! call. The other files hold types that own a CUDA object and free it when they are dropped.

mod api;
mod context;
mod download;
mod entry_points;
mod error;
pub(crate) mod fault;
mod import;
mod memory;
mod module;
mod owned;
mod stream;

pub(crate) use api::{Api, installed_driver};
pub(crate) use context::{Context, Device, Waiting};
pub(crate) use download::DownloadStream;
pub(crate) use entry_points::{ACTIVITY_COUNT, CALL_NAMES};
pub(crate) use error::CallError;
pub(crate) use import::EglRegistration;
pub(crate) use memory::{DeviceMemory, MappedMemory};
pub(crate) use module::{Kernel, Module};
pub(crate) use stream::{
    Event, Graph, Stream, after_work_on, is_default_stream_idle, wait_for_all_work,
};

//! The C interface: a thin layer over the library's public API.
//!
//! `make header` generates `include/steadyframe.h` from this crate. The doc comments of the public
//! items become the header's comments, and the order of the modules is the order of its functions.
#![allow(unsafe_code, unreachable_pub)]

mod boundary;
mod feeder;
mod frame;
mod frame_set;
mod logging;
mod monitor;
mod pipeline;
/// cbindgen:ignore
#[cfg(feature = "publish")]
mod python;
mod run;
mod tensors;

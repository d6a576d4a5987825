//! A scripted CUDA driver, for tests without a GPU.
//!
//! It supplies the same entry points as the real driver, so all of `sys::cuda` runs unchanged. It
//! logs each call, tracks what has been created and freed, and lets a test delay, fail or block any
//! call. Its kernels write their signals, but compute nothing.
//!
//! A test makes a [`Script`], and prepares its pipeline with the hooks from [`Script::driver`].
#![allow(clippy::disallowed_types)]

mod driver;
mod gpu;
mod script;

pub(crate) use gpu::Gpu;
pub(crate) use script::{
    ILLEGAL_ADDRESS, NOT_READY, OK, Script, Step, UNKNOWN, UNSUPPORTED_PTX_VERSION,
};

//! The backends, which compute a frame's results.
//!
//! [`cuda`] runs the kernels of `kernels/` on the GPU. [`cpu`] computes the same bytes on ordinary
//! threads, and serves as the reference. Both implement [`Engine`], which is all that the frame
//! loop sees of them. [`custom`] compiles the branches that users supply.
#![allow(unsafe_code)]

pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod custom;
mod engine;
mod fault;
mod open;
mod settings;

pub(crate) use engine::{ArmingTimes, Engine, Job};
pub(crate) use fault::{Fault, unfinished_stages, unfinished_work};
pub(crate) use open::open_gpu;
pub use settings::{Backend, Submit, Wait};

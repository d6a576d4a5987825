//! The CPU backend. It gives the same bytes as the kernels, so it is also their reference.
//!
//! [`engine`] runs the stages on threads. Each stage has a file of its own, and [`raw`] holds the
//! part of `unpack` for raw formats.

mod corners;
mod engine;
mod picture;
mod raw;
mod stats;
mod tensor;
mod unpack;

pub(crate) use engine::CpuEngine;

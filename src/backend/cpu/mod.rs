//! The CPU backend. It gives the same bytes as the kernels, so it is also their reference.
//!
//! [`engine`] runs the stages on threads. Each stage has a file of its own, except that `unpack`
//! has four: [`unpack`] makes the picture, [`rows`] converts the frame's rows, [`raw`] those of raw
//! formats, and [`remap`] turns and undistorts them. [`blend`] has the arithmetic that `remap`
//! shares with the tensors.

mod blend;
mod corners;
mod engine;
mod picture;
mod raw;
mod remap;
mod rows;
mod stats;
mod tensor;
mod unpack;

pub(crate) use engine::CpuEngine;

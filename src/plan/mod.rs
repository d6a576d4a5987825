//! The plan of the work on each frame: which stages run, what they write, and where.
//!
//! The plan is fixed during set-up, from the source's format and the user's options. It is plain
//! data, and knows nothing of CUDA, threads or allocation. `memory` allocates slots to fit the plan,
//! both backends write their results according to it, and the consumer's `Frame` reads them by it.
//!
//! | File | Question that it answers |
//! |---|---|
//! | [`stages`] | Which stages does a frame have, in what order, and what does each read? |
//! | [`tensors`] | Which tensors are made? |
//! | [`routing`] | What does `unpack` write, and what do the tensors read? |
//! | [`direct`] | Which of the frame's bytes does a tensor need? |
//! | [`intermediate`] | Where does each pixel of a turned or undistorted picture come from? |
//! | [`outputs`] | What do the stages write? |
//! | [`layout`] | Where in a slot does each output lie? |
//! | [`preset`] | What does new memory hold besides zeros? |

mod direct;
mod intermediate;
mod layout;
mod outputs;
mod preset;
mod routing;
mod stages;
mod tensors;

pub(crate) use direct::DirectRead;
#[cfg(test)]
pub(crate) use direct::ROW_CHUNKS;
pub(crate) use intermediate::{Gather, Intermediate, Steps};
pub(crate) use layout::{GUARD, Layout, OutputRegion, Work};
pub use outputs::DevicePicture;
pub(crate) use outputs::{Geometry, PLACE_BITS, Signal, Totals};
pub(crate) use preset::Preset;
pub(crate) use routing::{Routing, TensorInput};
pub use stages::Branch;
pub(crate) use stages::{HIGHEST_CORNER_THRESHOLD, is_branch_name, luma_readers, stage_of_branch};
pub(crate) use tensors::{NamedTensor, TensorPlan};

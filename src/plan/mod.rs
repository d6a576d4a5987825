//! The plan of the work on each frame: which stages run, what they write, and where.
//!
//! The plan is fixed during set-up, from the source's format and the user's options. It is plain
//! data, and knows nothing of CUDA, threads or allocation. `memory` allocates slots to fit the plan,
//! both backends write their results according to it, and the consumer's `Frame` reads them by it.
//!
//! | File | Question that it answers |
//! |---|---|
//! | [`stages`] | Which stages does a frame have, in what order, and what does each read? |
//! | [`outputs`] | What do the stages write? |
//! | [`layout`] | Where in a slot does each output lie? |

mod layout;
mod outputs;
mod stages;

pub(crate) use layout::{GUARD, Layout, OutputRegion, Preset};
pub use outputs::DevicePicture;
pub(crate) use outputs::{Geometry, PLACE_BITS, Signal, Totals};
pub use stages::Branch;
pub(crate) use stages::{HIGHEST_CORNER_THRESHOLD, stage_of_branch};

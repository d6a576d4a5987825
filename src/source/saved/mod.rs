//! Saves a run's frames with their timing (`--save`), and plays such a file again.

mod format;
mod player;
mod saver;

pub(super) use format::MAGIC;
pub(super) use player::open;
pub(crate) use saver::{SaveQueue, Saver, Saving};

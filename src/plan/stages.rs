//! The stages of a frame: their order, names and inputs.
//!
//! `unpack` runs first. All the other stages are *branches*, which run side by side after it.
//!
//! | Stage | Reads | Writes |
//! |---|---|---|
//! | `unpack` | The capture buffer | The picture, as luma and RGB, or what `routing.rs` keeps of it |
//! | Each tensor | RGB, or the frame's own samples | A network's input |
//! | `corners` | Luma | The best corner of each cell |
//! | `stats` | Luma, the last frame's luma, and the sums of RGB | Totals, and each tile's change |
//! | A custom kernel | Luma, RGB and the last frame's luma | The user's result |
//! | Custom CUDA code | Luma, RGB, and the tensors | The user's result |
//!
//! Custom CUDA code is the one kind of branch that waits for another, because it may read the tensors.
//!
//! A stage is identified by its index. `unpack` is stage 0. The built-in branches that are on come
//! next, in the order of the table, and then the custom branches in the order in which they were
//! added. The same index selects a stage's done word, its stream and its entry in a frame's record.
//!
//! To add a built-in branch, add a variant to [`Branch`]. The compiler then points to each `match`
//! that needs an arm: its result's size in `layout.rs`, and its work in both backends.

use crate::base::error::{Error, Result};
use crate::base::named::named_enum;

named_enum! {
    /// A built-in stage that runs beside the others, on the unpacked picture.
    pub enum Branch as "branch" {
        /// Makes a neural network's input. Each [named tensor](crate::Pipeline::named_tensor) is such a
        /// branch too.
        Tensor = "tensor",
        /// Finds the best corner of each cell, as input for a tracker.
        Corners = "corners",
        /// Gathers statistics of the exposure and of the picture's health.
        Stats = "stats",
    }
}

/// The name of stage 0 in reports and messages.
pub(super) const UNPACK_NAME: &str = "unpack";

/// A corner's pixels must differ by more than the threshold, and no two bytes differ by over 255.
pub(crate) const HIGHEST_CORNER_THRESHOLD: u8 = 254;

/// Returns whether `name` is safe as a branch's name in reports and in file names.
pub(crate) fn is_branch_name(name: &str, max_bytes: usize) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.len() <= max_bytes
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// Returns each of the `wanted` branches that read luma once, in the order of their stages.
pub(crate) fn luma_readers(wanted: &[Branch]) -> impl Iterator<Item = Branch> {
    [Branch::Corners, Branch::Stats].into_iter().filter(|branch| wanted.contains(branch))
}

/// Converts an index among a frame's branches to an index among its stages.
pub(crate) fn stage_of_branch(branch_index: usize) -> usize {
    branch_index + 1
}

/// Converts an index among a frame's stages to an index among its branches. Returns `None` for
/// `unpack`, which is not a branch.
pub(super) fn branch_of_stage(stage: usize) -> Option<usize> {
    stage.checked_sub(1)
}

pub(super) fn check_corner_threshold(threshold: u8) -> Result<()> {
    if !(1..=HIGHEST_CORNER_THRESHOLD).contains(&threshold) {
        return Err(Error::settings(format!(
            "--corner-threshold can be 1 to {HIGHEST_CORNER_THRESHOLD}"
        )));
    }
    Ok(())
}

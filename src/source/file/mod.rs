//! Reads frames from a file or a pipe. `open.rs` finds out what the input holds.

mod container;
mod headerless;
mod input;
mod open;
pub(super) mod sniff;
mod y4m;

pub(super) use input::Input;
pub(super) use open::open;

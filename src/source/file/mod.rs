//! Reads frames from a file or a pipe.

mod container;
mod headerless;
mod input;
pub(super) mod sniff;
mod y4m;

pub(super) use container::open;
pub(super) use input::Input;

//! What the protocol files get in place of the rest of the library.

pub(crate) mod memory;
pub(crate) mod os;
pub(crate) mod sync;
pub(crate) mod types;
mod weaken;

//! Helpers that the command and the C interface share with the library. Those are separate crates,
//! so they can reach them only through a public path.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

pub use crate::base::output_file::create_at_or_near;
pub use crate::base::plural::{count_of, was_or_were};
pub use crate::base::printable::printable;
pub use crate::base::secrets::without_passwords;
#[cfg(feature = "run")]
pub use crate::monitor::spans::collections::note_garbage_collection;
pub use crate::report::unstarted_json;

/// Returns a `File` for a duplicate of the stream's descriptor.
pub fn file_behind(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

//! Helpers that the command shares with the library. The command is a separate crate, so it can
//! reach them only through a public path.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

pub use crate::base::output_file::create_at_or_near;
pub use crate::base::printable::printable;
pub use crate::report::unstarted_json;

/// Returns a `File` for a duplicate of the stream's descriptor.
pub fn file_behind(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

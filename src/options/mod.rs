//! The flags that describe a pipeline, and what else the command and the C interface need of the
//! library. None of it is part of the public API.

pub mod parse;
pub mod source;
pub mod work;

use std::fs::File;
use std::os::fd::AsFd;

pub use crate::base::output_file::create_at_or_near;
pub use crate::base::printable::printable;
pub use crate::report::unstarted_json;

pub fn file_behind(stream: impl AsFd) -> std::io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

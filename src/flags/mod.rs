//! The flags that describe a pipeline, for the command and the C interface. They use only the public
//! API, and are no part of it.

pub mod parse;
pub mod source;
pub mod work;

use std::fs::File;
use std::os::fd::AsFd;

pub use crate::printable::printable;

pub fn file_behind(stream: impl AsFd) -> std::io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

//! Finds out whether two paths or descriptors lead to the same file.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::options::support::file_behind;

/// Identifies a file, by whatever path it is reached.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// Returns whether `path` leads to the open `file`.
pub(super) fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.metadata()) {
        (Ok(opened), Ok(at_path)) => FileId::of(&opened) == FileId::of(&at_path),
        _ => false,
    }
}

/// Returns whether `path` is `-`, or else leads to wherever standard output goes.
pub(super) fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || is_stream_at(io::stdout(), path)
}

/// Returns whether `path` leads to wherever standard error goes.
pub(super) fn is_stderr(path: &Path) -> bool {
    is_stream_at(io::stderr(), path)
}

fn is_stream_at(stream: impl AsFd, path: &Path) -> bool {
    file_behind(stream).is_ok_and(|file| is_at(&file, path))
}

//! What the standard library lacks for pipes and mapped files.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use memmap2::{Advice, Mmap};

/// Waits until a read would not block, for at most `milliseconds`.
pub(crate) fn is_readable_within(file: &File, milliseconds: i32) -> bool {
    let mut request = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: `request` is one valid entry.
    unsafe { libc::poll(&mut request, 1, milliseconds) > 0 }
}

/// The usual 64 KiB would take 64 round trips for a 1080p frame. What is no pipe stays as it is.
pub(crate) fn widen_pipe(file: &File) {
    // SAFETY: the request takes a number, and touches no memory.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) };
}

/// Maps a file for reading from front to back.
pub(crate) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: this trusts other programs not to change the file. The bytes are only ever copied or
    // compared, and the reader checks the file's length before each frame.
    let mapping = unsafe { Mmap::map(file) }?;
    let _ = mapping.advise(Advice::Sequential);
    Ok(mapping)
}

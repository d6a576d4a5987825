//! Evicts pages, as a system that is short of memory would.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// Drops this process's code from its page tables and, where no other process maps it, from memory.
pub(crate) fn evict_code() -> io::Result<()> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    for (start, end, path) in maps.lines().filter_map(code_of_a_file) {
        let Ok(file) = File::open(path) else { continue };
        // SAFETY: the range maps a file and cannot be written, so each page is read back as it was.
        unsafe {
            libc::madvise(
                std::ptr::without_provenance_mut(start),
                end - start,
                libc::MADV_DONTNEED,
            );
            libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED);
        }
    }
    Ok(())
}

fn code_of_a_file(line: &str) -> Option<(usize, usize, &str)> {
    let (start, end) = line.split_once(" r-xp ")?.0.split_once('-')?;
    let address = |text| usize::from_str_radix(text, 16).ok();
    Some((address(start)?, address(end)?, &line[line.find('/')?..]))
}

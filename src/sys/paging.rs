//! Pages: their size, and evicting them as a system that is short of memory would.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

pub(crate) fn page_size() -> usize {
    // SAFETY: the call takes a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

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

/// Moves the whole pages of `memory` out to an empty `file`, as swapping would, so that each is
/// read back from the disk when it is next touched.
///
/// # Safety
/// The memory must be an ordinary private mapping: no device or other process may share it.
pub(crate) unsafe fn swap_out(memory: &mut [u8], mut file: File) -> io::Result<()> {
    let page = page_size();
    let start = memory.as_mut_ptr().cast();
    let length = memory.len() / page * page;
    file.write_all(&memory[..length])?;
    file.sync_data()?;
    // SAFETY: the new mapping has the same contents as the old, which we hold alone. A start that
    // is not that of a page is refused.
    unsafe {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_FIXED;
        if libc::mmap(start, length, access, flags, file.as_raw_fd(), 0) == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::madvise(start, length, libc::MADV_RANDOM);
        libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED);
    }
    Ok(())
}

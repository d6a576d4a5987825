//! The page size, and evicting pages as a system that is short of memory would. The drills evict
//! pages to provoke real page faults.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use rustix::mm::{Advice, MapFlags, ProtFlags};

/// Returns the size of a page, in bytes.
///
/// `rustix::param::page_size` is not used, as before Linux 6.4 it panics if it cannot read
/// `/proc/self/auxv`. A program that has file capabilities cannot.
pub(crate) fn page_size() -> usize {
    // SAFETY: the call takes a number, and touches no memory.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A read-only, executable mapping of a file.
struct CodeMapping<'a> {
    addresses: Range<usize>,
    path: &'a str,
}

impl<'a> CodeMapping<'a> {
    /// Parses a line of `/proc/self/maps`. Returns `None` for any other kind of mapping.
    fn parse(line: &'a str) -> Option<Self> {
        let (addresses, _) = line.split_once(" r-xp ")?;
        let (start, end) = addresses.split_once('-')?;
        let address = |text| usize::from_str_radix(text, 16).ok();
        Some(Self { addresses: address(start)?..address(end)?, path: &line[line.find('/')?..] })
    }
}

/// Drops this process's code from its page tables and, where no other process maps it, from memory.
pub(crate) fn evict_code() -> io::Result<()> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    for CodeMapping { addresses, path } in maps.lines().filter_map(CodeMapping::parse) {
        let Ok(file) = File::open(path) else { continue };
        let start = std::ptr::without_provenance_mut(addresses.start);
        // SAFETY: the range maps a file and cannot be written, so each page is read back as it was.
        let _ = unsafe { rustix::mm::madvise(start, addresses.len(), Advice::LinuxDontNeed) };
        drop_from_page_cache(&file);
    }
    Ok(())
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
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::FIXED;
    // SAFETY: the new mapping has the same contents as the old one, which is borrowed exclusively.
    // Linux refuses a start that is not page-aligned. The advice only switches read-ahead off.
    unsafe {
        rustix::mm::mmap(start, length, access, flags, &file, 0)?;
        let _ = rustix::mm::madvise(start, length, Advice::Random);
    }
    drop_from_page_cache(&file);
    Ok(())
}

fn drop_from_page_cache(file: &File) {
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

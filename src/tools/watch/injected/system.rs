//! What the injected library needs of the C library. It is built without any crate.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::ptr::{null, null_mut};

pub(crate) const RTLD_LAZY: c_int = 1;
pub(crate) const RTLD_NOLOAD: c_int = 4;
const CLOCK_MONOTONIC: c_int = 1;
const CLOCK_THREAD_CPUTIME_ID: c_int = 3;
const EINTR: c_int = 4;
const EFBIG: c_int = 27;
const RLIMIT_FSIZE: c_int = 1;
pub(crate) const RLIMIT_NOFILE: c_int = 7;
const RUSAGE_THREAD: c_int = 1;
const SYS_GETTID: i64 = if cfg!(target_arch = "aarch64") { 178 } else { 186 };

unsafe extern "C" {
    pub(crate) fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    pub(crate) fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    pub(crate) safe fn atexit(handler: extern "C" fn()) -> c_int;
    pub(crate) safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
    pub(crate) fn munmap(address: *mut c_void, bytes: usize) -> c_int;
    fn mmap(
        address: *mut c_void,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    pub(crate) safe fn pthread_key_create(
        key: &mut u32,
        at_end: extern "C" fn(*mut c_void),
    ) -> c_int;
    pub(crate) safe fn pthread_setspecific(key: u32, value: usize) -> c_int;
    safe fn posix_fallocate(file: c_int, offset: i64, bytes: i64) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    safe fn getrusage(who: c_int, usage: &mut [u64; 18]) -> c_int;
    safe fn dladdr(address: *const c_void, info: &mut [*const c_char; 4]) -> c_int;
    fn backtrace(addresses: *mut *const c_void, most: c_int) -> c_int;
    fn syscall(number: i64, ...) -> i64;
}

fn read(clock: c_int) -> u64 {
    let mut time = [0; 2];
    clock_gettime(clock, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

pub(crate) fn now() -> u64 {
    read(CLOCK_MONOTONIC)
}

pub(crate) fn limit_on(resource: c_int) -> u64 {
    let mut limits = [0; 2];
    getrlimit(resource, &mut limits);
    limits[0]
}

pub(crate) fn thread_id() -> u32 {
    // SAFETY: the call takes nothing.
    unsafe { syscall(SYS_GETTID) as u32 }
}

/// As in a record of counters, after its time.
pub(crate) fn counters(schedstat: Option<&File>) -> [u64; 6] {
    let mut usage = [0; 18];
    let mut text = [0; 64];
    getrusage(RUSAGE_THREAD, &mut usage);
    let length = schedstat.and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
    let run_queue =
        str::from_utf8(&text[..length]).ok().and_then(|text| text.split(' ').nth(1)?.parse().ok());
    [
        read(CLOCK_THREAD_CPUTIME_ID),
        run_queue.unwrap_or(0),
        usage[8],
        usage[9],
        usage[16],
        usage[17],
    ]
}

/// A new file of zeros, with its pages allotted: a full disk could otherwise end the program.
pub(crate) fn map_new(path: &std::path::Path, bytes: usize) -> io::Result<*mut c_void> {
    const READ_WRITE: c_int = 3;
    const SHARED_AND_POPULATED: c_int = 0x8001;
    // A file beyond the limit would raise a signal.
    if limit_on(RLIMIT_FSIZE) < bytes as u64 {
        return Err(io::Error::from_raw_os_error(EFBIG));
    }
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    loop {
        match posix_fallocate(file.as_raw_fd(), 0, bytes as i64) {
            0 => break,
            EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
    // SAFETY: a new mapping touches no memory that is in use.
    let address =
        unsafe { mmap(null_mut(), bytes, READ_WRITE, SHARED_AND_POPULATED, file.as_raw_fd(), 0) };
    if address as isize == -1 { Err(io::Error::last_os_error()) } else { Ok(address) }
}

/// The file of the nearest caller that is no part of CUDA's own layers. It takes tens of microseconds.
pub(crate) fn caller() -> Option<*const c_char> {
    const LAYERS: [&str; 4] = ["libsteadyframe-watch", "libcupti", "libcuda.", "libcudart."];
    let mut addresses = [null(); 24];
    // SAFETY: the list has room for so many.
    let count = unsafe { backtrace(addresses.as_mut_ptr(), addresses.len() as c_int) };
    addresses.iter().take(count as usize).find_map(|&address| {
        let mut info = [null(); 4];
        (dladdr(address, &mut info) != 0 && !info[0].is_null()).then_some(())?;
        // SAFETY: the loader's name for a file lasts while code of that file is on the stack.
        let path = unsafe { CStr::from_ptr(info[0]) }.to_string_lossy();
        (!LAYERS
            .iter()
            .any(|layer| path.rsplit('/').next().is_some_and(|name| name.starts_with(layer))))
        .then_some(info[0])
    })
}

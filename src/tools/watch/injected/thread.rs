//! One thread's end of its ring. A usual call costs two readings of the clock, and some stores.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::hash::{BuildHasherDefault, Hasher};
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::ring::*;
use crate::system;

/// So that a slow call's counters are mostly its own.
const COUNTERS_EVERY: u64 = 1_000_000;
const LONGEST_NAME: usize = 1024;

/// Those with a ring. Each wants a descriptor, and the program must keep most for itself.
static THREADS: AtomicU64 = AtomicU64::new(0);

/// For addresses.
#[derive(Default)]
struct Scatter(u64);

impl Hasher for Scatter {
    fn finish(&self) -> u64 {
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }
}

/// Where a call's arguments have a host address and a size.
#[derive(Clone, Copy, Default)]
struct Function {
    name: u64,
    is_launch: bool,
    address: Option<usize>,
    bytes: Option<usize>,
    /// It creeps towards the median of its times.
    usual: u64,
}

pub(crate) struct Thread {
    ring: &'static Ring,
    written: u64,
    names: HashMap<usize, u64, BuildHasherDefault<Scatter>>,
    names_used: usize,
    /// By CUPTI's number for each.
    functions: Vec<Function>,
    depth: u32,
    call: Words<u64>,
    gap_began_at: u64,
    counted_at: u64,
    schedstat: Option<File>,
    /// For each NVTX range that is open, whether it is a frame. The innermost is the lowest bit.
    ranges: u128,
}

/// It is never unmapped, unless it is a thread's.
pub(crate) fn new_ring(folder: &Path, thread_id: u32, refusal: u32) -> Option<&'static Ring> {
    let path = folder.join(format!("{}-{thread_id}", system::now()));
    let tell_the_watcher = |error: &std::io::Error| {
        let _ = std::fs::remove_file(&path);
        let code = error.raw_os_error().unwrap_or(0);
        let note = folder.join(format!("{}-{code}{NO_RING_SUFFIX}", std::process::id()));
        let _ = std::os::unix::fs::symlink(&path, note);
    };
    let address = system::map_new(&path, size_of::<Ring>()).inspect_err(tell_the_watcher).ok()?;
    // SAFETY: the mapping is as large as a ring, whose fields are atomics that any bytes suit.
    let ring: &Ring = unsafe { &*address.cast() };
    ring.thread_id.store(thread_id, Relaxed);
    ring.refusal.store(refusal, Relaxed);
    ring.process_id.store(std::process::id(), Release);
    Some(ring)
}

impl Thread {
    pub(crate) fn new(folder: &Path) -> Option<Self> {
        let ring = new_ring(folder, system::thread_id(), 0)?;
        let is_allowed =
            THREADS.fetch_add(1, Relaxed) < system::limit_on(system::RLIMIT_NOFILE) / 16;
        let schedstat =
            is_allowed.then(|| File::open("/proc/thread-self/schedstat").ok()).flatten();
        let (names, functions, call) = Default::default();
        Some(Self {
            ring,
            written: 0,
            names,
            names_used: 1,
            functions,
            depth: 0,
            call,
            gap_began_at: 0,
            counted_at: 0,
            schedstat,
            ranges: 0,
        })
    }

    fn write(&mut self, record: Words<u64>) {
        // A reader that sees any of this record then sees the count that warns it of that.
        fence(Release);
        self.ring.records[self.written as usize % RECORDS]
            .iter()
            .zip(record)
            .for_each(|(word, value)| word.store(value, Relaxed));
        self.written += 1;
        self.ring.written.store(self.written, Release);
    }

    fn count(&mut self, kind: u64, now: u64) {
        let [a, b, c, d, e, f] = system::counters(self.schedstat.as_ref());
        self.write([kind, now, a, b, c, d, e, f]);
        self.counted_at = now;
    }

    /// Reads the counters if they are due. Returns the time after that.
    fn end_gap(&mut self, now: u64) -> u64 {
        if now - self.gap_began_at < SLOW && now - self.counted_at < COUNTERS_EVERY {
            return now;
        }
        self.count(COUNTERS_BEFORE, now);
        system::now()
    }

    /// Zero once the table is full.
    ///
    /// # Safety
    /// `text` must be null, or end in a zero.
    unsafe fn name(&mut self, text: *const c_char) -> u64 {
        if let Some(&known) = self.names.get(&text.addr()) {
            return known;
        }
        if text.is_null() || self.names_used + LONGEST_NAME >= NAME_BYTES {
            return 0;
        }
        // SAFETY: the caller vouches for it.
        let bytes = unsafe { CStr::from_ptr(text) }.to_bytes();
        let at = self.names_used;
        let places = self.ring.names[at..][..LONGEST_NAME].iter();
        self.names_used +=
            1 + places.zip(bytes).map(|(place, &byte)| place.store(byte, Relaxed)).count();
        self.names.insert(text.addr(), at as u64);
        at as u64
    }

    /// # Safety
    /// `name` must end in a zero.
    unsafe fn function(&mut self, id: usize, name: *const c_char) -> Function {
        self.functions.resize(self.functions.len().max(id + 1), Function::default());
        if self.functions[id].name == 0 {
            // SAFETY: the caller vouches for it.
            let (text, name) = unsafe { (CStr::from_ptr(name).to_string_lossy(), self.name(name)) };
            let (address, bytes) =
                match text.split('_').next().unwrap_or_default().trim_end_matches("Async") {
                    "cuMemcpyHtoD" => (Some(1), Some(2)),
                    "cuMemcpyDtoH" => (Some(0), Some(2)),
                    "cuMemcpyDtoD" | "cuMemcpy" => (None, Some(2)),
                    "cuMemHostRegister" => (Some(0), Some(1)),
                    "cuMemHostUnregister" => (Some(0), None),
                    "cuMemAlloc" | "cuMemHostAlloc" | "cuMemAllocHost" | "cuMemAllocManaged" => {
                        (None, Some(1))
                    }
                    _ => (None, None),
                };
            let is_launch = text.starts_with("cuLaunch") && text.contains("Kernel");
            self.functions[id] = Function { name, is_launch, address, bytes, usual: 0 };
        }
        self.functions[id]
    }

    /// # Safety
    /// All three must be as CUPTI gives them for that function.
    pub(crate) unsafe fn enter(
        &mut self,
        id: usize,
        name: *const c_char,
        kernel: *const c_char,
        arguments: *const u64,
    ) {
        self.depth += 1;
        if self.depth > 1 {
            return;
        }
        // SAFETY: the caller vouches for them, and these arguments are whole words in every version.
        let (names, [address, bytes]) = unsafe {
            let function = self.function(id, name);
            let kernel = if function.is_launch { self.name(kernel) } else { 0 };
            let argument = |index: Option<usize>| {
                index.filter(|_| !arguments.is_null()).map_or(0, |index| *arguments.add(index))
            };
            (function.name | kernel << NAME_BITS, [function.address, function.bytes].map(argument))
        };
        let start = self.end_gap(system::now());
        self.call = [CALL, names, start, 0, 0, address, bytes, 0];
        // The release store in `leave` does not order later stores. With this fence, a reader that
        // sees any of this call also sees that the last call's start has been cleared.
        fence(Release);
        for index in [1, 5, 6] {
            self.ring.current[index].store(self.call[index], Relaxed);
        }
        self.ring.current[2].store(start, Release);
    }

    pub(crate) fn leave(&mut self, id: usize, result: u32) {
        let is_outermost = self.depth == 1;
        self.depth = self.depth.saturating_sub(1);
        let Some(Function { usual, .. }) = self.functions.get_mut(id).filter(|_| is_outermost)
        else {
            return;
        };
        let end = system::now();
        let took = end - self.call[2];
        let is_unusual = took > *usual + *usual / 2;
        *usual =
            if took > *usual { took.min(*usual + *usual / 8 + 1000) } else { *usual - *usual / 16 };
        self.call[3] = end;
        self.call[4] = result.into();
        self.gap_began_at = end;
        if took >= SLOW {
            self.count(COUNTERS_AFTER, end);
            if let Some(caller) = is_unusual.then(system::caller).flatten() {
                // SAFETY: the loader's names end in a zero.
                self.call[1] |= unsafe { self.name(caller) } << (2 * NAME_BITS);
            }
        }
        self.write(self.call);
        self.ring.current[2].store(0, Release);
    }

    pub(crate) fn push_range(&mut self, has_the_name: bool) {
        let is_frame = has_the_name && self.ranges == 0;
        self.ranges = self.ranges << 1 | u128::from(is_frame);
        if is_frame {
            self.gap_began_at = self.end_gap(system::now());
            self.write([RANGE_BEGINS, self.gap_began_at, 0, 0, 0, 0, 0, 0]);
        }
    }

    pub(crate) fn pop_range(&mut self) {
        if self.ranges & 1 != 0 {
            // Reading the counters is no part of the frame.
            let end = system::now();
            self.gap_began_at = self.end_gap(end);
            self.write([RANGE_ENDS, end, 0, 0, 0, 0, 0, 0]);
        }
        self.ranges >>= 1;
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        THREADS.fetch_sub(1, Relaxed);
        if crate::is_on() {
            self.ring.has_ended.store(1, Release);
        }
        // SAFETY: this is the mapping of `new_ring`, and nothing else has it.
        unsafe {
            system::munmap(std::ptr::from_ref(self.ring).cast_mut().cast(), size_of::<Ring>())
        };
    }
}

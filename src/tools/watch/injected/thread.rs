//! The writing end of one thread's ring. This code runs around each of the program's driver calls.
//! For a usual call it costs two readings of the clock and a few stores, and it never blocks.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::hash::{BuildHasherDefault, Hasher};
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::ring::{self, NAME_BITS, NAME_BYTES, RECORDS, Ring, SLOW, Words, call_word};
use crate::system;

/// The counters are read at least this often, in nanoseconds, so that their change across a slow call
/// is mostly that call's own.
const COUNTERS_INTERVAL: u64 = 1_000_000;
const LONGEST_NAME: usize = 1024;

/// How many threads have a ring. Each would like a descriptor for its `schedstat` file, but most
/// descriptors must be left to the program.
static THREAD_COUNT: AtomicU64 = AtomicU64::new(0);

/// A fast multiplicative hash for keys that are addresses.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn finish(&self) -> u64 {
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }
}

/// What is known of one driver function.
#[derive(Clone, Copy, Default)]
struct Function {
    /// The offset of the function's name in the ring's table, or zero before its first call.
    name: u64,
    is_launch: bool,
    /// The index of the argument that is a host address, if there is one.
    address_argument: Option<usize>,
    /// The index of the argument that is a size in bytes, if there is one.
    bytes_argument: Option<usize>,
    /// A cheap running estimate of the median time of a call.
    usual: u64,
}

impl Function {
    fn new(name: &str, name_offset: u64) -> Self {
        let base_name = name.split('_').next().unwrap_or_default().trim_end_matches("Async");
        let address_argument = match base_name {
            "cuMemcpyDtoH" | "cuMemHostRegister" | "cuMemHostUnregister" => Some(0),
            "cuMemcpyHtoD" => Some(1),
            _ => None,
        };
        let bytes_argument = match base_name {
            "cuMemAlloc" | "cuMemHostAlloc" | "cuMemAllocHost" | "cuMemAllocManaged" => Some(1),
            "cuMemHostRegister" => Some(1),
            "cuMemcpyHtoD" | "cuMemcpyDtoH" | "cuMemcpyDtoD" | "cuMemcpy" => Some(2),
            _ => None,
        };
        let is_launch = name.starts_with("cuLaunch") && name.contains("Kernel");
        Self { name: name_offset, is_launch, address_argument, bytes_argument, usual: 0 }
    }

    /// Moves the estimate of the usual time one small step towards `took`.
    fn update_usual(&mut self, took: u64) {
        if took > self.usual {
            self.usual = took.min(self.usual + self.usual / 8 + 1000);
        } else {
            self.usual -= self.usual / 16;
        }
    }
}

pub(crate) struct Thread {
    ring: &'static Ring,
    /// A local copy of `ring.written`.
    written: u64,
    /// The offset of each name in the ring's table, by the address of the original string.
    name_offsets: HashMap<usize, u64, BuildHasherDefault<AddressHasher>>,
    name_bytes_used: usize,
    /// The functions, indexed by CUPTI's id for each.
    functions: Vec<Function>,
    /// How many driver calls are in progress. The driver calls itself, and only the outermost call
    /// is recorded.
    depth: u32,
    /// The record of the call in progress.
    call: Words<u64>,
    gap_began_at: u64,
    counters_read_at: u64,
    schedstat: Option<File>,
    /// A stack of one bit for each open NVTX range, the innermost in the lowest bit. The bit is set
    /// if the range marks a frame.
    ranges: u128,
}

/// Creates a ring in `folder`. If that fails, it leaves a note for the watcher and returns `None`.
///
/// The process's ring is never unmapped. A thread's ring is unmapped when its [`Thread`] is dropped.
pub(crate) fn new_ring(folder: &Path, thread_id: u32, refusal: u32) -> Option<&'static Ring> {
    let path = folder.join(format!("{}-{thread_id}", system::now()));
    let address = match system::map_new(&path, size_of::<Ring>()) {
        Ok(address) => address,
        Err(error) => {
            let _ = std::fs::remove_file(&path);
            let errno = error.raw_os_error().unwrap_or(0);
            let note = format!("{}-{errno}{}", std::process::id(), ring::NO_RING_SUFFIX);
            let _ = std::os::unix::fs::symlink(&path, folder.join(note));
            return None;
        }
    };
    // SAFETY: the mapping is page-aligned and as large as a ring. A ring consists of atomics, for
    // which any bytes are valid.
    let ring: &Ring = unsafe { &*address.cast() };
    ring.thread_id.store(thread_id, Relaxed);
    ring.refusal.store(refusal, Relaxed);
    ring.process_id.store(std::process::id(), Release);
    Some(ring)
}

impl Thread {
    /// Creates the calling thread's ring in `folder`.
    pub(crate) fn new(folder: &Path) -> Option<Self> {
        let ring = new_ring(folder, system::thread_id(), 0)?;
        let other_threads = THREAD_COUNT.fetch_add(1, Relaxed);
        let may_use_descriptor = other_threads < system::limit_on(system::RLIMIT_NOFILE) / 16;
        let schedstat =
            if may_use_descriptor { File::open("/proc/thread-self/schedstat").ok() } else { None };
        Some(Self {
            ring,
            written: 0,
            name_offsets: HashMap::default(),
            // Offset zero means no name.
            name_bytes_used: 1,
            functions: Vec::new(),
            depth: 0,
            call: Words::default(),
            gap_began_at: 0,
            counters_read_at: 0,
            schedstat,
            ranges: 0,
        })
    }

    /// Records the start of a call to the driver function `id`.
    ///
    /// # Safety
    /// The three pointers must be those that CUPTI passed for that function.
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
        // SAFETY: CUPTI's function name is NUL-terminated.
        let function = unsafe { self.function(id, name) };
        // SAFETY: for a launch, CUPTI's kernel name is null or NUL-terminated.
        let kernel = if function.is_launch { unsafe { self.intern(kernel) } } else { 0 };
        let argument = |index: Option<usize>| match index {
            // SAFETY: `Function::new` gives only indexes that this function has. Its arguments up to
            // those are whole words in every version of the function.
            Some(index) if !arguments.is_null() => unsafe { *arguments.add(index) },
            _ => 0,
        };
        self.call = [ring::CALL, 0, 0, 0, 0, 0, 0, 0];
        self.call[call_word::NAMES] = function.name | kernel << NAME_BITS;
        self.call[call_word::ADDRESS] = argument(function.address_argument);
        self.call[call_word::BYTES] = argument(function.bytes_argument);
        self.call[call_word::START] = self.end_gap(system::now());
        self.publish_current_call();
    }

    /// Shows the call in progress to the watcher, so that it can report a hang.
    fn publish_current_call(&self) {
        // The release store in `leave` does not order later stores. With this fence, a reader that
        // sees any of this call also sees that the last call's start has been cleared.
        fence(Release);
        for index in [call_word::NAMES, call_word::ADDRESS, call_word::BYTES] {
            self.ring.current[index].store(self.call[index], Relaxed);
        }
        self.ring.current[call_word::START].store(self.call[call_word::START], Release);
    }

    /// Records the return of a call to the driver function `id`.
    pub(crate) fn leave(&mut self, id: usize, result: u32) {
        let is_outermost = self.depth == 1;
        self.depth = self.depth.saturating_sub(1);
        if !is_outermost {
            return;
        }
        let Some(function) = self.functions.get_mut(id) else { return };
        let end = system::now();
        let took = end - self.call[call_word::START];
        let is_unusual = took > function.usual + function.usual / 2;
        function.update_usual(took);

        self.call[call_word::END] = end;
        self.call[call_word::RESULT] = result.into();
        self.gap_began_at = end;
        if took >= SLOW {
            self.write_counters(ring::COUNTERS_AFTER_CALL, end);
            // Finding the caller is costly, so a call that is always slow goes without.
            if is_unusual && let Some(caller) = system::caller() {
                // SAFETY: the loader's paths are NUL-terminated.
                let library = unsafe { self.intern(caller) };
                self.call[call_word::NAMES] |= library << (2 * NAME_BITS);
            }
        }
        self.write(self.call);
        self.ring.current[call_word::START].store(0, Release);
    }

    /// Records the start of an NVTX range. Of nested ranges with the frames' name, only the outermost
    /// marks a frame.
    pub(crate) fn push_range(&mut self, has_frame_name: bool) {
        let is_frame = has_frame_name && self.ranges == 0;
        self.ranges = self.ranges << 1 | u128::from(is_frame);
        if is_frame {
            self.gap_began_at = self.end_gap(system::now());
            self.write([ring::FRAME_START, self.gap_began_at, 0, 0, 0, 0, 0, 0]);
        }
    }

    /// Records the end of the innermost NVTX range.
    pub(crate) fn pop_range(&mut self) {
        if self.ranges & 1 != 0 {
            // The frame ends before the counters are read, so that reading them does not lengthen it.
            let end = system::now();
            self.gap_began_at = self.end_gap(end);
            self.write([ring::FRAME_END, end, 0, 0, 0, 0, 0, 0]);
        }
        self.ranges >>= 1;
    }

    /// Ends the gap in progress, and reads the counters if it was slow or they are due. Returns the
    /// time after that reading.
    fn end_gap(&mut self, now: u64) -> u64 {
        if now - self.gap_began_at < SLOW && now - self.counters_read_at < COUNTERS_INTERVAL {
            return now;
        }
        self.write_counters(ring::COUNTERS_AFTER_GAP, now);
        system::now()
    }

    fn write_counters(&mut self, kind: u64, now: u64) {
        let system::Counters { on_cpu, run_queue, minor_faults, major_faults, sleeps, preemptions } =
            system::counters(self.schedstat.as_ref());
        self.write([kind, now, on_cpu, run_queue, minor_faults, major_faults, sleeps, preemptions]);
        self.counters_read_at = now;
    }

    fn write(&mut self, record: Words<u64>) {
        // With this fence, a reader that sees any word of this record also sees the previous store
        // to `written`, which tells it that the old record in this place is being overwritten.
        fence(Release);
        let words = &self.ring.records[self.written as usize % RECORDS];
        for (word, value) in words.iter().zip(record) {
            word.store(value, Relaxed);
        }
        self.written += 1;
        self.ring.written.store(self.written, Release);
    }

    /// Returns the function with this id, and adds it to the table on its first call.
    ///
    /// # Safety
    /// `name` must be NUL-terminated.
    unsafe fn function(&mut self, id: usize, name: *const c_char) -> Function {
        if id >= self.functions.len() {
            self.functions.resize(id + 1, Function::default());
        }
        if self.functions[id].name == 0 {
            // SAFETY: the caller guarantees that `name` is NUL-terminated.
            let text = unsafe { CStr::from_ptr(name) }.to_string_lossy();
            // SAFETY: the caller guarantees that `name` is NUL-terminated.
            let offset = unsafe { self.intern(name) };
            self.functions[id] = Function::new(&text, offset);
        }
        self.functions[id]
    }

    /// Copies a name into the ring's table unless it is there, and returns its offset. Returns zero
    /// if `name` is null or the table is full.
    ///
    /// # Safety
    /// `name` must be null or NUL-terminated.
    unsafe fn intern(&mut self, name: *const c_char) -> u64 {
        if let Some(&offset) = self.name_offsets.get(&name.addr()) {
            return offset;
        }
        if name.is_null() || self.name_bytes_used + LONGEST_NAME >= NAME_BYTES {
            return 0;
        }
        // SAFETY: `name` is not null, so the caller guarantees that it is NUL-terminated.
        let bytes = unsafe { CStr::from_ptr(name) }.to_bytes();
        let bytes = &bytes[..bytes.len().min(LONGEST_NAME)];
        let offset = self.name_bytes_used;
        for (place, &byte) in self.ring.names[offset..].iter().zip(bytes) {
            place.store(byte, Relaxed);
        }
        // The table starts as zeros, so skipping a byte terminates the name.
        self.name_bytes_used += bytes.len() + 1;
        self.name_offsets.insert(name.addr(), offset as u64);
        offset as u64
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        THREAD_COUNT.fetch_sub(1, Relaxed);
        if !system::is_forked() {
            self.ring.has_ended.store(1, Release);
        }
        let address = std::ptr::from_ref(self.ring).cast_mut().cast();
        // SAFETY: this is the mapping that `new_ring` made for this thread, and nothing else in the
        // process refers to it.
        unsafe { system::munmap(address, size_of::<Ring>()) };
    }
}

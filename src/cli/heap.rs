//! Makes the command's heap behave well under a limit on memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use rustix::process::{Resource, getrlimit};

/// The system's allocator, except that a failed allocation ends the command with a message and
/// status 1, where Rust would abort.
struct ExitingAllocator;

#[global_allocator]
static ALLOCATOR: ExitingAllocator = ExitingAllocator;

fn exit_if_null(memory: *mut u8) -> *mut u8 {
    const MESSAGE: &str = "error: out of memory: raise `ulimit -v` or free some, or use fewer \
                           sources, smaller frames or no --dump\n";
    if memory.is_null() {
        // Neither call allocates or takes a lock.
        let _ = rustix::io::write(std::io::stderr(), MESSAGE.as_bytes());
        crate::exit::without_handlers(crate::exit::FAILURE.into());
    }
    memory
}

// SAFETY: each method calls that of the system's allocator, and returns its result unchanged.
unsafe impl GlobalAlloc for ExitingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: this method has the same contract as the one that it calls.
        exit_if_null(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: this method has the same contract as the one that it calls.
        exit_if_null(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: this method has the same contract as the one that it calls.
        exit_if_null(unsafe { System.realloc(memory, layout, bytes) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: this method has the same contract as the one that it calls.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Makes all threads share one `malloc` arena if the address space is limited. Otherwise glibc
/// reserves 64 MB for each thread that allocates, which under `ulimit -v` would leave no room for
/// the frames. Call this before any thread is started.
pub(crate) fn share_one_arena_if_limited() {
    if getrlimit(Resource::As).current.is_some() {
        #[cfg(target_env = "gnu")]
        // SAFETY: the call takes only numbers, and no other thread is allocating.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}

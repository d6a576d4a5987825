//! The command's heap, under a limit on memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

/// The system's allocator, but that a refusal ends the command with its remedy and not with an abort.
struct Explaining;

#[global_allocator]
static ALLOCATOR: Explaining = Explaining;

fn or_exit(memory: *mut u8) -> *mut u8 {
    const MESSAGE: &str = "error: out of memory: raise `ulimit -v` or free some, or use fewer \
                           sources, smaller frames or no --dump\n";
    if memory.is_null() {
        // SAFETY: the message is that long. Neither call allocates.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(1);
        }
    }
    memory
}

// SAFETY: each method is the system allocator's, and returns what that returned.
unsafe impl GlobalAlloc for Explaining {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise is the same.
        or_exit(unsafe { System.realloc(memory, layout, bytes) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// glibc reserves 64 MB of address space for each thread that allocates, which under `ulimit -v`
/// would take the room of the frames. Call this before any thread is started.
pub(crate) fn share_one_arena_if_limited() {
    let mut limits = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limits` is valid for writing.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limits) };
    #[cfg(target_env = "gnu")]
    if limits.rlim_cur != libc::RLIM_INFINITY {
        // SAFETY: the call takes numbers, and no other thread is allocating.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

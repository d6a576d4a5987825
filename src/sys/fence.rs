//! The host's half of the fences on mapped memory.
//!
//! `tests/loom` compiles this file too; see `docs/dev/ordering.md`.

/// Orders this thread's loads and stores as the GPU sees them. It belongs after the load of a done
/// word, and after a store that the GPU is to read.
#[inline]
pub(crate) fn with_gpu() {
    // Rust's fences reach only the other CPUs on Arm; the GPU is in the outer shareable domain.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    super::sync::fence(std::sync::atomic::Ordering::SeqCst);
}

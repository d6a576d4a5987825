//! The host's half of the fences on mapped memory.

/// Orders this thread's loads and stores as the GPU sees them. It goes after the load of a done
/// word, and before a launch that reads what the host stored.
#[inline]
pub(crate) fn with_gpu() {
    // Rust's fences reach only the other CPUs on Arm; the GPU is in the outer shareable domain.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("dmb osh", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

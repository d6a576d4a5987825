//! A twin of the `tensor` kernel, with faults that the host can switch on.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::backend::cuda::{Launch, ptx};
use crate::error::Result;
use crate::memory::{Allocator, HostBlock};
use crate::sys::cuda::Context;

pub(crate) enum Fault {
    SignalEarly,
    #[cfg(test)]
    Trap,
    #[cfg(test)]
    Delay(std::time::Duration),
}

/// `Fault` in `kernels/faulty.cu`: `signal_early`, `trap` and `delay_us`.
type Words = [u32; 3];

/// It must outlive the engine that it is installed in.
pub(crate) struct FaultSwitch(HostBlock);

impl FaultSwitch {
    pub(crate) fn new(gpu: &Arc<Context>) -> Result<Self> {
        Allocator::Cuda(gpu.clone()).host(size_of::<Words>()).map(Self)
    }

    pub(crate) fn install(&self, launches: &mut [Launch]) {
        for launch in launches.iter_mut().filter(|launch| launch.entry.as_c_str() == c"tensor") {
            (launch.ptx, launch.entry) = (ptx!("faulty"), c"faulty_tensor".into());
            launch.argument.push(self.0.address());
        }
    }

    pub(crate) fn set(&self, fault: Fault) {
        let words: Words = match fault {
            Fault::SignalEarly => [1, 0, 0],
            #[cfg(test)]
            Fault::Trap => [0, 1, 0],
            #[cfg(test)]
            Fault::Delay(delay) => [0, 0, delay.as_micros() as u32],
        };
        // SAFETY: the block is aligned and this long, and only the kernel reads it, a word at a time.
        unsafe { self.0.as_ptr().cast::<Words>().write_volatile(words) };
    }
}

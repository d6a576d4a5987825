//! A twin of the `tensor` kernel, with faults that the host can switch on, and a kernel that
//! hogs the GPU.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::backend::cuda::{Launch, ptx};
use crate::base::error::Result;
use crate::base::time::{MICROSECOND, Nanos};
use crate::memory::{Allocator, HostBlock};
use crate::sys::cuda::{Context, Kernel, Module, Stream};

pub(crate) enum Fault {
    SignalEarly,
    #[cfg(test)]
    Trap,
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
            launch.ptx = ptx!("faulty");
            launch.entry = c"faulty_tensor".into();
            launch.argument.push(self.0.address());
        }
    }

    pub(crate) fn set(&self, fault: Fault) {
        let words: Words = match fault {
            Fault::SignalEarly => [1, 0, 0],
            #[cfg(test)]
            Fault::Trap => [0, 1, 0],
            Fault::Delay(delay) => [0, 0, delay.as_micros() as u32],
        };
        // SAFETY: the block is aligned and this long, and only the kernel reads it, a word at a time.
        unsafe { self.0.as_ptr().cast::<Words>().write_volatile(words) };
    }
}

pub(crate) struct Hog {
    stream: Stream,
    kernel: Kernel,
    blocks: u32,
}

impl Hog {
    pub(super) fn new(gpu: &Arc<Context>) -> Result<Self> {
        let kernel = Module::load(gpu, ptx!("faulty"))?.kernel(c"hog")?;
        // As many threads as any multiprocessor holds.
        let hog =
            Self { stream: Stream::new(gpu, 0)?, kernel, blocks: 8 * gpu.device.multiprocessors };
        hog.run(0).map(|()| hog)
    }

    pub(super) fn run(&self, length: Nanos) -> Result<()> {
        // SAFETY: the kernel takes a number, and touches no memory.
        unsafe { self.stream.launch(&self.kernel, self.blocks, 256, &[length / MICROSECOND]) }?;
        Ok(self.stream.synchronize()?)
    }
}

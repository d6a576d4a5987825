//! Kernels for fault injection: a copy of `tensor` with faults that the host can switch on, and one
//! that occupies the whole GPU.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::backend::cuda::{Launch, params, ptx};
use crate::base::error::Result;
use crate::base::time::{MICROSECOND, Nanos};
use crate::memory::{Allocator, HostBlock};
use crate::sys::cuda::{Context, Kernel, Module, Stream};

/// A way for the faulty `tensor` kernel to misbehave.
pub(crate) enum Fault {
    /// The kernel sets its done word before it writes its result.
    SignalEarly,
    /// The kernel traps, which leaves the CUDA context unusable.
    #[cfg(test)]
    Trap,
    /// The kernel takes this much longer.
    Delay(std::time::Duration),
}

/// The mapped memory from which the faulty kernel reads its fault. It must outlive the engine that
/// it is installed in.
pub(crate) struct FaultSwitch(HostBlock);

impl FaultSwitch {
    pub(crate) fn new(gpu: &Arc<Context>) -> Result<Self> {
        Allocator::Cuda(gpu.clone()).host(size_of::<params::Fault>()).map(Self)
    }

    /// Replaces the `tensor` kernel among `launches` by the faulty one.
    pub(crate) fn install(&self, launches: &mut [Launch]) {
        for launch in launches.iter_mut().filter(|launch| launch.entry.as_c_str() == c"tensor") {
            let tensor = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&launch.argument));
            let argument = params::Faulty { tensor, fault: self.0.address() };
            *launch = Launch::new(ptx!("faulty"), "faulty_tensor", launch.blocks, argument);
        }
    }

    /// Sets the fault for the jobs that follow, in place of any earlier one.
    pub(crate) fn set(&self, fault: Fault) {
        let mut words = params::Fault::default();
        match fault {
            Fault::SignalEarly => words.signal_early = 1,
            #[cfg(test)]
            Fault::Trap => words.trap = 1,
            Fault::Delay(delay) => words.delay_us = delay.as_micros() as u32,
        }
        // SAFETY: the block is aligned and this long, and only the kernel reads it, a word at a time.
        unsafe { self.0.as_ptr().cast::<params::Fault>().write_volatile(words) };
    }
}

/// A kernel that occupies every multiprocessor, on a stream of its own.
pub(crate) struct Hog {
    stream: Stream,
    kernel: Kernel,
    blocks: u32,
}

impl Hog {
    pub(super) fn new(gpu: &Arc<Context>) -> Result<Self> {
        let kernel = Module::load(gpu, ptx!("faulty"))?.kernel(c"hog")?;
        let stream = Stream::new(gpu, 0)?;
        // Eight blocks of 256 are as many threads as any multiprocessor holds.
        let hog = Self { stream, kernel, blocks: 8 * gpu.device.multiprocessors };
        // The first launch has one-time costs, which are not to be part of a stall.
        hog.run(0)?;
        Ok(hog)
    }

    /// Occupies the GPU for `length`, and blocks until that is over.
    pub(super) fn run(&self, length: Nanos) -> Result<()> {
        // SAFETY: the kernel takes a number, and touches no memory.
        unsafe { self.stream.launch(&self.kernel, self.blocks, 256, &[length / MICROSECOND]) }?;
        Ok(self.stream.synchronize()?)
    }
}

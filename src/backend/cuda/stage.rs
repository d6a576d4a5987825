//! One stage of the work on the GPU: its stream, its kernel and the kernel's argument.

use std::ffi::CStr;
use std::sync::Arc;

use super::launches::Launch;
use super::params::BLOCK;
use crate::backend::custom::Enqueuer;
use crate::base::error::Result;
use crate::sys::cuda::{CallError, Context, DeviceMemory, Event, Kernel, Module, Stream};

/// The stage of the first branch. The tensors are the first branches.
pub(super) const FIRST_BRANCH: usize = 1;

pub(super) struct Stage {
    pub(super) stream: Stream,
    pub(super) pass: Pass,
    /// Only `unpack` can have a second pass.
    pub(super) second_pass: Option<Pass>,
    pub(super) custom: Option<CustomStage>,
}

/// A kernel that is loaded, with its grid and its argument.
pub(super) struct Pass {
    pub(super) kernel: Kernel,
    pub(super) blocks: u32,
    pub(super) argument: Vec<u64>,
}

/// The built-in kernels' modules. Each is loaded once, because the driver may have to compile it.
pub(super) struct Modules<'a> {
    context: &'a Arc<Context>,
    loaded: Vec<(&'static CStr, Module)>,
}

impl<'a> Modules<'a> {
    pub(super) fn new(context: &'a Arc<Context>) -> Self {
        Self { context, loaded: Vec::new() }
    }

    fn get(&mut self, ptx: &'static CStr) -> Result<&Module> {
        let index = self.loaded.iter().position(|&(loaded, _)| loaded == ptx);
        if index.is_none() {
            self.loaded.push((ptx, Module::load(self.context, ptx)?));
        }
        Ok(&self.loaded[index.unwrap_or(self.loaded.len() - 1)].1)
    }
}

impl Pass {
    fn load(modules: &mut Modules, launch: Launch) -> Result<Self> {
        let kernel = modules.get(launch.ptx)?.kernel(&launch.entry)?;
        // A block that does not fit would start only when another had ended, and then do as much
        // work again. Kernels loop over their work, so a smaller grid shares it out evenly.
        let blocks = launch.blocks.min(kernel.resident_blocks(BLOCK)?);
        Ok(Self { kernel, blocks, argument: launch.argument })
    }

    /// Launches the kernel on `stream`.
    ///
    /// # Safety
    /// The memory that the argument points to, and that which the posted job names, must be the
    /// GPU's until the work has ended. A skip job names none.
    pub(super) unsafe fn launch(&self, stream: &Stream) -> Result<(), CallError> {
        // SAFETY: the argument was made for this kernel, and the caller vouches for the memory.
        unsafe { stream.launch(&self.kernel, self.blocks, BLOCK, &self.argument) }
    }
}

/// What a custom branch needs beyond its kernel.
pub(super) enum CustomStage {
    /// The branch is a kernel with a `State`, which lasts from frame to frame.
    Stateful { state: DeviceMemory, initial: Vec<u8> },
    /// The branch is host code that enqueues CUDA work. The stage's kernel only signals the start.
    /// The user's work follows it, and then the kernel `after`, which sets the done word.
    Enqueued { enqueue: Enqueuer, after: Kernel, tensor_made: Event },
}

impl Stage {
    /// Loads the kernels of the built-in stage `index`, and creates its stream.
    pub(super) fn built_in(
        modules: &mut Modules,
        index: usize,
        mut launch: Launch,
    ) -> Result<Self> {
        let second_launch = launch.second_pass.take();
        let pass = Pass::load(modules, launch)?;
        let second_pass = second_launch.map(|launch| Pass::load(modules, *launch)).transpose()?;
        let stream = Stream::new(modules.context, index)?;
        Ok(Self { stream, pass, second_pass, custom: None })
    }

    /// Returns whether the user's host code enqueues this stage's work.
    pub(super) fn is_enqueued_by_user(&self) -> bool {
        matches!(self.custom, Some(CustomStage::Enqueued { .. }))
    }
}

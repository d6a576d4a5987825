//! Custom branches as stages: a user's kernel, or a user's host code that enqueues CUDA work.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::engine::CudaEngine;
use super::launches::ptx;
use super::params;
use super::stage::{CustomStage, FIRST_BRANCH, Pass, Stage};
use crate::backend::custom::{Built, Enqueue, Enqueuer};
use crate::backend::{Fault, Job};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::{self, SpanKey};
use crate::memory::Slot;
use crate::sys::ENQUEUE;
use crate::sys::cuda::{CallError, DeviceMemory, Event, Kernel, Module, Stream};
use crate::sys::toolkit::Release;

/// The grid of a user's kernel has this many blocks for each multiprocessor.
const BLOCKS_PER_MULTIPROCESSOR: u32 = 2;

impl CudaEngine {
    /// Adds the stage of a custom branch. Call it for each custom region of the layout, in order.
    pub(crate) fn add_stage(&mut self, built: Built) -> Result<()> {
        let index = self.stages.len();
        let context = &self.context;
        let region = &self.layout.regions[index - FIRST_BRANCH];
        let argument = params::Custom {
            stage: self.scratch.stage(index, region.bytes.start),
            geometry: self.layout.geometry,
        };
        let (kernel, blocks, custom) = match built {
            Built::Kernel { ptx, compiled_by, parameters } => {
                let remedy = remedy_for_refused_ptx(compiled_by, context.device.driver);
                let module = Module::load_with_log(context, &ptx)
                    .map_err(|(error, log)| refused_ptx(&region.name, error, &remedy, &log))?;
                let state = set_up_variables(&module, &region.name, parameters)?;
                let kernel = module
                    .kernel(c"steadyframe_branch_1")
                    .map_err(|error| refused_ptx(&region.name, error, &remedy, ""))?;
                (kernel, BLOCKS_PER_MULTIPROCESSOR * context.device.multiprocessors, state)
            }
            Built::Cuda(enqueue) => {
                let module = Module::load(context, ptx!("bracket"))?;
                let before = module.kernel(c"before")?;
                let after = module.kernel(c"after")?;
                let tensor_made = Event::new(context)?;
                (before, 1, Some(CustomStage::Enqueued { enqueue, after, tensor_made }))
            }
        };
        let argument = bytemuck::cast_slice(&[argument]).to_vec();
        let stream = Stream::new(context, index)?;
        let pass = Pass { kernel, blocks, argument };
        self.stages.push(Stage { stream, pass, second_pass: None, custom });
        Ok(())
    }

    /// Gives each custom kernel's `State` its initial value again.
    pub(super) fn reset_custom_states(&mut self) -> Result<(), CallError> {
        for stage in &mut self.stages {
            if let Some(CustomStage::Stateful { state, initial }) = &mut stage.custom {
                state.write(0, initial)?;
            }
        }
        Ok(())
    }

    /// Calls the user's code of each branch that enqueues its own work, between the two kernels
    /// that signal the stage's start and end.
    ///
    /// # Safety
    /// As for [`Engine::process`](crate::backend::Engine::process), and the job's other stages must
    /// have been enqueued.
    pub(super) unsafe fn enqueue_users_work(&self, job: Job) -> Result<(), Fault> {
        for (index, stage) in self.stages.iter().enumerate() {
            let Some(CustomStage::Enqueued { enqueue, after, tensor_made }) = &stage.custom else {
                continue;
            };
            // A user who has been told of a hang may have freed what the callback uses.
            if self.context.is_abandoned() {
                return Err(Fault::Abandoned);
            }
            let region = &self.layout.regions[index - FIRST_BRANCH];
            let tensor_count = self.layout.tensors.len();
            for tensor in &self.stages[FIRST_BRANCH..][..tensor_count] {
                tensor.stream.record(tensor_made)?;
                stage.stream.wait_for(tensor_made)?;
            }
            if tensor_count == 0 {
                stage.stream.wait_for(&self.unpacked)?;
            }
            let arguments = Enqueue::new(stage.stream.handle(), &job, &self.layout, region);
            let launch_marker = |kernel: &Kernel| {
                // SAFETY: both kernels take the head of this argument, and write only this stage's
                // signal.
                unsafe { stage.stream.launch(kernel, 1, 1, &stage.pass.argument) }
            };
            launch_marker(&stage.pass.kernel)?;
            let key = SpanKey::of_stage(ENQUEUE, index);
            span::timed(key, || call_user(enqueue, &arguments, &region.name))?;
            launch_marker(after)?;
        }
        Ok(())
    }

    /// Fails if a custom branch has written just outside its result.
    ///
    /// # Safety
    /// The work on `slot` must have ended.
    pub(super) unsafe fn check_guards(&self, slot: &Slot) -> Result<(), Fault> {
        for (index, region) in self.layout.regions.iter().enumerate() {
            // SAFETY: the caller rules out writers.
            if unsafe { slot.is_overrun(region) } {
                return Err(Fault::Overrun(index));
            }
        }
        Ok(())
    }
}

fn refused_ptx(name: &str, error: CallError, remedy: &str, log: &str) -> Error {
    let summary = error.summary(&[]);
    let message = format!("the driver refuses the PTX of {name}: {summary}. {remedy}\n{log}");
    Error::new(ErrorKind::Cuda, message)
}

fn remedy_for_refused_ptx(compiled_by: Option<Release>, driver: Release) -> String {
    match compiled_by {
        Some(nvrtc) if nvrtc > driver => format!(
            "NVRTC {nvrtc} is newer than the driver, which is for CUDA {driver}: install \
             cuda-nvrtc-{}-{}, or put the newer toolkit's compat folder on LD_LIBRARY_PATH",
            driver.major, driver.minor
        ),
        _ => "It must be for this GPU or an older one, from a CUDA no newer than the driver".into(),
    }
}

/// Writes a kernel's `Parameters`, if any are given, and returns its `State`, if it has one.
fn set_up_variables(
    module: &Module,
    name: &str,
    parameters: Option<Vec<u8>>,
) -> Result<Option<CustomStage>> {
    // SAFETY: this variable is dropped before the function returns, and so before the module.
    let parameters_variable = unsafe { module.variable(c"steadyframe_parameters") }?;
    // SAFETY: the state goes into a stage, whose kernel keeps the module loaded.
    let state = unsafe { module.variable(c"steadyframe_state") }?;
    if let Some(parameters) = parameters {
        write_parameters(parameters_variable, &parameters, name)?;
    }
    let Some(state) = state else { return Ok(None) };
    let mut initial = vec![0; state.len()];
    state.read(0, &mut initial)?;
    Ok(Some(CustomStage::Stateful { state, initial }))
}

fn write_parameters(variable: Option<DeviceMemory>, parameters: &[u8], name: &str) -> Result<()> {
    let given = parameters.len();
    match variable {
        Some(mut variable) if variable.len() == given => Ok(variable.write(0, parameters)?),
        _ => {
            let wanted = variable.map_or(0, |variable| variable.len());
            Err(Error::settings(format!(
                "{name} was given {given} bytes of parameters, but its Parameters has {wanted}: \
                 make the two structs alike"
            )))
        }
    }
}

/// Calls the user's code, and turns its error or its panic into a fault.
fn call_user(enqueue: &Enqueuer, arguments: &Enqueue, name: &str) -> Result<(), Fault> {
    let call = || {
        let outcome = catch_unwind(AssertUnwindSafe(|| enqueue(arguments)))
            .unwrap_or_else(|_| Err("it panicked".into()));
        outcome.map_err(|reason| {
            let message = format!("the branch {name} could not enqueue its work: {reason}");
            Fault::Users(Error::new(ErrorKind::Cuda, message))
        })
    };
    // The promise not to allocate does not cover a user's code.
    #[cfg(test)]
    let call = || assert_no_alloc::permit_alloc(call);
    call()
}

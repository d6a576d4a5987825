//! A user's branches as stages.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{CudaEngine, Stage, params, ptx};
use crate::backend::custom::{Built, Enqueue, Enqueuer};
use crate::backend::{Fault, Job};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::span::{self, SpanKey};
use crate::plan::Branch;
use crate::sys::ENQUEUE;
use crate::sys::cuda::{CallError, DeviceMemory, Event, Kernel, Module, Stream};
use crate::sys::toolkit::Release;

/// Blocks for each multiprocessor.
const BLOCKS: u32 = 2;

pub(super) enum CustomStage {
    /// A kernel's state, and what it began as.
    State(DeviceMemory, Vec<u8>),
    /// The stage's kernel only marks the start. Then come the user's work, and `after`.
    Cuda { enqueue: Enqueuer, after: Kernel, tensor_made: Event },
}

impl CudaEngine {
    /// Call it for each of the layout's places that is a user's, in order.
    pub(crate) fn add_stage(&mut self, built: Built) -> Result<()> {
        let index = self.stages.len();
        let context = &self.context;
        let region = &self.layout.regions[index - 1];
        let argument = params::Custom {
            stage: self.scratch.stage(index, region.bytes.start),
            geometry: self.layout.geometry,
        };
        let (kernel, blocks, own) = match built {
            Built::Kernel { ptx, compiled_by, parameters } => {
                let remedy = remedy_for_refused_ptx(compiled_by, context.device.driver);
                let refuse = |(error, log): (CallError, String)| {
                    Error::new(
                        ErrorKind::Cuda,
                        format!(
                            "the driver refuses the PTX of {}: {}. {remedy}\n{log}",
                            region.name,
                            error.summary(&[])
                        ),
                    )
                };
                let module = Module::load_with_log(context, &ptx).map_err(refuse)?;
                let state = set_variables(&module, &region.name, parameters)?;
                let kernel = module
                    .kernel(c"steadyframe_branch_1")
                    .map_err(|error| refuse((error, String::new())))?;
                (kernel, BLOCKS * context.device.multiprocessors, state)
            }
            Built::Cuda(enqueue) => {
                let module = Module::load(context, ptx!("bracket"))?;
                (
                    module.kernel(c"before")?,
                    1,
                    Some(CustomStage::Cuda {
                        enqueue,
                        after: module.kernel(c"after")?,
                        tensor_made: Event::new(context)?,
                    }),
                )
            }
        };
        let argument = bytemuck::cast_slice(&[argument]).to_vec();
        self.stages.push(Stage {
            stream: Stream::new(context, index)?,
            kernel,
            blocks,
            argument,
            own,
        });
        Ok(())
    }

    pub(super) fn reset_states(&mut self) -> Result<(), CallError> {
        self.stages.iter_mut().try_for_each(|stage| match &mut stage.own {
            Some(CustomStage::State(state, initial)) => state.write(0, initial),
            _ => Ok(()),
        })
    }

    /// # Safety
    /// As for [`Engine::process`](crate::backend::Engine::process), and our own stages must have been enqueued.
    pub(super) unsafe fn enqueue_users_work(&self, job: Job) -> Result<(), Fault> {
        for (index, stage) in self.stages.iter().enumerate() {
            let Some(CustomStage::Cuda { enqueue, after, tensor_made }) = &stage.own else {
                continue;
            };
            // The user may have freed what the call uses, on hearing of the hang.
            if self.context.is_abandoned() {
                return Err(Fault::Abandoned);
            }
            let region = &self.layout.regions[index - 1];
            let tensor = self.layout.region_of(Branch::Tensor);
            if tensor.is_some() {
                // It is the first branch whenever it is on.
                self.stages[1].stream.record(tensor_made)?;
            }
            stage.stream.wait_for(if tensor.is_some() { tensor_made } else { &self.unpacked })?;
            let given = Enqueue {
                stream: stage.stream.handle(),
                number: job.number,
                picture: job.slot.device_picture(self.layout.geometry),
                tensor: tensor.map(|region| job.slot.address_of(region)),
                result: job.slot.address_of(region),
            };
            // SAFETY: both kernels take the head of that argument, and write only this stage's signal.
            let launch = |kernel| unsafe { stage.stream.launch(kernel, 1, 1, &stage.argument) };
            launch(&stage.kernel)?;
            span::timed(SpanKey::of_stage(ENQUEUE, index), || call(enqueue, &given, &region.name))?;
            launch(after)?;
        }
        Ok(())
    }

    /// # Safety
    /// The job's work must have ended.
    pub(super) unsafe fn check_guards(&self, job: Job) -> Result<(), Fault> {
        // SAFETY: the caller rules out writers.
        let overrun =
            self.layout.regions.iter().position(|region| unsafe { job.slot.is_overrun(region) });
        overrun.map_or(Ok(()), |region| Err(Fault::Overrun(region)))
    }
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

fn set_variables(
    module: &Module,
    name: &str,
    parameters: Option<Vec<u8>>,
) -> Result<Option<CustomStage>> {
    // SAFETY: the state goes into a stage, whose kernel keeps the module.
    let (theirs, state) = unsafe {
        (module.variable(c"steadyframe_parameters")?, module.variable(c"steadyframe_state")?)
    };
    match (parameters, theirs) {
        (None, _) => {}
        (Some(given), Some(mut theirs)) if given.len() == theirs.len() => {
            theirs.write(0, &given)?
        }
        (Some(given), theirs) => {
            let given = given.len();
            let wanted = theirs.map_or(0, |theirs| theirs.len());
            return Err(Error::settings(format!(
                "{name} was given {given} bytes of parameters, but its Parameters has {wanted}: make the two structs alike"
            )));
        }
    }
    let Some(state) = state else { return Ok(None) };
    let mut initial = vec![0; state.len()];
    state.read(0, &mut initial)?;
    Ok(Some(CustomStage::State(state, initial)))
}

fn call(enqueue: &Enqueuer, given: &Enqueue, name: &str) -> Result<(), Fault> {
    let call = || {
        let outcome = catch_unwind(AssertUnwindSafe(|| enqueue(given)))
            .unwrap_or_else(|_| Err("it panicked".into()));
        outcome.map_err(|why| {
            Fault::Users(Error::new(
                ErrorKind::Cuda,
                format!("the branch {name} could not enqueue its work: {why}"),
            ))
        })
    };
    // The promise not to allocate does not cover a user's code.
    #[cfg(test)]
    let call = || assert_no_alloc::permit_alloc(call);
    call()
}

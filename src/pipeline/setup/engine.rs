//! Opens the backend, and creates and warms up the engine that computes a source's results.

use std::sync::Arc;

use super::hooks::{EditLaunches, LoadDriver};
use super::{submit, uncached};
use crate::backend::cpu::CpuEngine;
use crate::backend::cuda::CudaEngine;
use crate::backend::custom::Built;
use crate::backend::{Backend, Engine, Submit, open_gpu};
use crate::base::error::{Error, ErrorKind, Result};
use crate::memory::{Pool, Slots};
use crate::monitor::run_guarded;
use crate::pipeline::realtime::WarmUpRun;
use crate::pipeline::settings::Settings;
use crate::plan::Layout;
use crate::sys::cuda::Context;
use crate::timing::{Record, RunInfo};

/// Returns the GPU's context, current on this thread, or `None` for the CPU backend.
pub(super) fn open_backend(
    settings: &Settings,
    already_open: Option<Arc<Context>>,
    load_driver: LoadDriver,
) -> Result<Option<Arc<Context>>> {
    match already_open {
        Some(gpu) => {
            gpu.make_current();
            Ok(Some(gpu))
        }
        None => open_gpu(settings.backend, settings.wait, load_driver),
    }
}

/// Opens the GPU before the frame thread exists, for a source whose format depends on what the GPU
/// can import. It is kept in `already_open`, for [`open_backend`].
pub(super) fn open_backend_early(
    settings: &Settings,
    already_open: &mut Option<Arc<Context>>,
    load_driver: &mut LoadDriver,
) -> Result<Option<Arc<Context>>> {
    if already_open.is_none() {
        // If this finds no driver, a second look would find none either.
        let load_driver = std::mem::replace(load_driver, Box::new(|| Ok(None)));
        let Settings { backend, wait, hang_limit, .. } = *settings;
        *already_open =
            run_guarded("open-gpu", hang_limit, move |_| open_gpu(backend, wait, load_driver))?;
    }
    Ok(already_open.clone())
}

/// Compiles the custom branches, adds their output regions to `layout`, and marks the early ones.
pub(super) fn build_custom_branches(
    settings: &Settings,
    gpu: Option<&Context>,
    layout: &mut Layout,
) -> Result<Vec<Built>> {
    let picture_size = (layout.geometry.width, layout.geometry.height);
    let mut all_built = Vec::new();
    for branch in &settings.custom_branches {
        let name = branch.name();
        let Some(gpu) = gpu else {
            let message = format!(
                "the branch {name} needs a GPU, and this is the CPU backend: leave it out, or use \
                 --backend cuda"
            );
            return Err(Error::new(ErrorKind::Cuda, message));
        };
        let (built, result_bytes) = branch.build(&gpu.device, picture_size)?;
        layout.add_region(name, result_bytes);
        if u32::try_from(layout.result_bytes).is_err() {
            return Err(Error::settings(
                "a frame's results have over 4 GiB in all: make them smaller",
            ));
        }
        all_built.push(built);
    }
    for region in &mut layout.regions {
        region.is_early = settings.early_branches.contains(&region.name);
    }
    Ok(all_built)
}

/// What an engine is made from.
pub(super) struct Request<'a> {
    pub(super) settings: &'a Settings,
    /// `None` for the CPU backend.
    pub(super) gpu: Option<&'a Arc<Context>>,
    pub(super) custom_branches: Vec<Built>,
    /// This and `copies` come from the [`Hooks`](super::Hooks).
    pub(super) edit_launches: EditLaunches,
    pub(super) copies: bool,
    /// Whether the run has other sources, which share the GPU.
    pub(super) is_one_of_several: bool,
}

/// Returns an engine that is ready for the first frame, and the records of its last warm-up round.
/// The backend, the submit mode and the warm-up are described in `info`.
pub(super) fn create(
    request: Request,
    pool: &mut Pool,
    slots: &Slots,
    info: &mut RunInfo,
) -> Result<(Box<dyn Engine>, Vec<Record>)> {
    let layout = slots.layout.clone();
    let mut warm_up = WarmUpRun::new(pool, slots);
    let mut engine: Box<dyn Engine> = match request.gpu {
        Some(gpu) => Box::new(create_on_gpu(request, gpu, layout, &mut warm_up, info)?),
        None => Box::new(create_on_cpu(request.settings, layout, info)?),
    };
    let records = warm_up.round(engine.as_mut())?;
    info.warm_up = warm_up.finish();
    engine.reset_state()?;
    Ok((engine, records))
}

fn create_on_gpu(
    request: Request,
    gpu: &Arc<Context>,
    layout: Arc<Layout>,
    warm_up: &mut WarmUpRun,
    info: &mut RunInfo,
) -> Result<CudaEngine> {
    let settings = request.settings;
    if gpu.device.has_uncached_host_memory() {
        info.warnings.extend(uncached::warnings(settings, &layout));
    }
    let mut engine = if request.copies {
        CudaEngine::copying(gpu, layout, settings.wait)?
    } else {
        CudaEngine::new(gpu, layout, settings.wait, request.edit_launches)?
    };
    for branch in request.custom_branches {
        engine.add_stage(branch)?;
    }
    // The driver loads a kernel at its first launch, which it cannot do during a graph's capture.
    warm_up.round(&mut engine)?;
    let neighbours = submit::Neighbours {
        is_one_of_several: request.is_one_of_several,
        source_uses_cuda: info
            .source
            .gstreamer
            .as_ref()
            .is_some_and(|gstreamer| gstreamer.uses_cuda),
    };
    let choice = submit::choose(settings, neighbours, gpu, &mut engine, warm_up)?;

    choice.describe(info);
    info.backend = Backend::Cuda.to_string();
    info.device = gpu.device.to_string();
    if let Some(board) = &mut info.board {
        board.cuda = Some(info.device.clone());
    }
    info.source.capture_route = "mapped".into();
    Ok(engine)
}

fn create_on_cpu(
    settings: &Settings,
    layout: Arc<Layout>,
    info: &mut RunInfo,
) -> Result<CpuEngine> {
    let reason =
        if settings.backend == Backend::Cpu { "as asked" } else { "no CUDA driver is installed" };
    info.backend = Backend::Cpu.to_string();
    info.device = reason.into();
    info.submit = "threads".into();
    info.submit_reason = "the CPU backend has one for each branch".into();
    info.source.capture_route = "plain".into();
    if settings.submit != Submit::Auto {
        info.warnings.push(format!(
            "--submit {} does nothing on the CPU: add --backend cuda to insist on a GPU",
            settings.submit
        ));
    }
    CpuEngine::new(layout, settings.is_realtime)
}

//! All that the frame thread does before the first frame: it loads the driver, allocates, warms
//! up, and asks the scheduler for what the user wants.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::warm_up::WarmUpRun;
use super::{Pipeline, submit, uncached};
use crate::backend::cpu::CpuEngine;
use crate::backend::cuda::{CudaEngine, Launch};
use crate::backend::custom::{Built, CustomBranch};
use crate::backend::{Backend, Engine, Submit, open_gpu};
use crate::base::error::{Error, ErrorKind, Result};
use crate::board::{self, Sensors};
use crate::memory::{Allocator, Pool, Slots};
use crate::monitor::watchdog::Watched;
use crate::plan::Layout;
use crate::raw::{Raw, RawReporter, Tuning};
use crate::source::{FrameReader, Opened, Pace, Playback, SourceBackend, Started, fed};
use crate::sys::cuda::{Api, Context};
use crate::sys::sched::{self, LockedMappings};
use crate::sys::v4l2::{self, Opener};
use crate::timing::{Record, RunInfo, Scheduling};

/// Where tests put a scripted driver or a board's files, drills a fault, and `bench` its own ways.
pub(crate) struct Hooks {
    pub(crate) load: Box<dyn FnOnce() -> Result<Option<Api>> + Send>,
    /// In place of loading the driver.
    pub(crate) gpu: Option<Arc<Context>>,
    /// With `streams`: the copying way.
    pub(crate) copies: bool,
    pub(crate) edit_launches: EditLaunches,
    pub(crate) wrap_reader: Option<WrapReader>,
    pub(crate) open_camera: Opener,
    /// Of `/sys` and `/proc`.
    pub(crate) root: PathBuf,
}

type EditLaunches = Box<dyn FnOnce(&mut [Launch]) + Send>;
type WrapReader = Box<dyn FnOnce(Box<dyn FrameReader>) -> Box<dyn FrameReader> + Send>;

impl Default for Hooks {
    fn default() -> Self {
        Self {
            load: Box::new(Api::load),
            gpu: None,
            copies: false,
            edit_launches: Box::new(|_| {}),
            wrap_reader: None,
            open_camera: v4l2::real_opener(),
            root: "/".into(),
        }
    }
}

pub(super) struct SetUp {
    /// First, so that its work ends before the memory below is freed.
    pub(super) engine: Box<dyn Engine>,
    pub(super) slots: Arc<Slots>,
    pub(super) source: Started,
    pub(super) tuning: Tuning,
    pub(super) raw: Option<RawReporter>,
    pub(super) warm_up: Vec<Record>,
}

/// Fills in what `info` has to say of the backend, the warm-up and the scheduler.
pub(super) fn set_up(
    settings: &Pipeline,
    hooks: Hooks,
    mut layout: Layout,
    (opened, pace): (Opened, Pace),
    watched: &Watched,
    info: &mut RunInfo,
) -> Result<SetUp> {
    let rate = opened.rate();
    let Opened { backend, mut raw, .. } = opened;
    let context = match hooks.gpu {
        Some(gpu) => {
            gpu.make_current();
            Some(gpu)
        }
        None => open_gpu(settings.backend, settings.wait, hooks.load)?,
    };
    watched.watch_gpu(context.as_ref());
    if let Some(budget) = settings.budget {
        budget.check(&hooks.root, context.as_ref().is_none_or(|gpu| gpu.device.is_integrated))?;
    }
    describe_sensors(&hooks.root, info);
    let custom = build_custom_branches(settings, context.as_deref(), &mut layout)?;
    describe_stages(&layout, info);
    #[cfg(feature = "publish")]
    {
        info.source.published =
            settings.published_as.as_ref().map(|name| super::publish::describe(name, &layout));
    }
    let layout = Arc::new(layout);
    let allocator = context.clone().map_or(Allocator::Plain, Allocator::Cuda);
    let mut pool = Pool::new(&allocator, layout.frame.frame_bytes())?;
    let count = settings.slot_count();
    let slots = Arc::new(Slots::new(&allocator, layout.clone(), count, settings.max_loans)?);
    info.work.slots = count as u32;
    watched.slots.get_or_init(|| Arc::downgrade(&slots));

    let mut warm_up_run = WarmUpRun::new(&mut pool, &slots);
    let mut engine: Box<dyn Engine> = match &context {
        Some(context) => {
            if context.device.has_uncached_host_memory() {
                info.warnings.extend(uncached::warnings(settings, &layout));
            }
            let mut engine = CudaEngine::new(context, layout, settings.wait, hooks.edit_launches)?;
            custom.into_iter().try_for_each(|built| engine.add_stage(built))?;
            // Kernels load on their first launch, which is not allowed during a capture.
            warm_up_run.round(&mut engine)?;
            submit::choose(settings, context, &mut engine, &mut warm_up_run, info)?;
            if hooks.copies {
                engine.copy_from_now_on()?;
            }
            info.backend = Backend::Cuda.to_string();
            info.device = context.device.to_string();
            info.board.iter_mut().for_each(|board| board.cuda = Some(info.device.clone()));
            info.source.capture_route = "mapped".into();
            Box::new(engine)
        }
        None => {
            describe_cpu(settings, info);
            Box::new(CpuEngine::new(layout, settings.realtime)?)
        }
    };
    let warm_up = warm_up_run.round(engine.as_mut())?;
    info.warm_up = warm_up_run.finish();
    engine.reset_state()?;
    let mut source = match backend {
        SourceBackend::Camera(camera) => camera.realtime(settings.realtime).start(
            &allocator,
            pool,
            rate,
            settings.frames,
            raw.as_mut(),
            info,
        )?,
        SourceBackend::Fed { is_in_place } => fed::start(
            &allocator,
            slots.layout.frame.frame_bytes(),
            is_in_place,
            rate,
            settings.frames,
            info,
        )?,
        SourceBackend::Filled { mut frames, .. } => {
            frames.prepare();
            let frames = hooks.wrap_reader.into_iter().fold(frames, |frames, wrap| wrap(frames));
            Playback::start(pool, pace, settings.frames, frames)
        }
    };
    let (tuning, raw) = raw.map(|raw| start_tuning(raw, &mut source, info)).unzip();
    // Last, or the driver's threads and the CPU backend's would inherit it.
    info.scheduling = schedule(settings, &mut info.warnings);
    Ok(SetUp { engine, slots, source, tuning: tuning.unwrap_or_default(), raw, warm_up })
}

/// Compiles them, and gives each its place.
fn build_custom_branches(
    settings: &Pipeline,
    gpu: Option<&Context>,
    layout: &mut Layout,
) -> Result<Vec<Built>> {
    let build = |custom: &CustomBranch| {
        let needs_gpu = || {
            Error::new(
                ErrorKind::Cuda,
                format!(
                    "the branch {} needs a GPU, and this is the CPU backend: leave it out, or use --backend cuda",
                    custom.name()
                ),
            )
        };
        let (built, bytes) = custom.build(
            &gpu.ok_or_else(needs_gpu)?.device,
            (layout.geometry.width, layout.geometry.height),
        )?;
        layout.add_region(custom.name(), bytes);
        u32::try_from(layout.result_bytes).map_err(|_| {
            Error::settings("a frame's results have over 4 GiB in all: make them smaller")
        })?;
        Ok(built)
    };
    let built = settings.custom_branches.iter().map(build).collect();
    layout
        .regions
        .iter_mut()
        .for_each(|region| region.is_early = settings.early.contains(&region.name));
    built
}

/// Call this once CUDA is open: the GPU's files can be absent until then.
fn describe_sensors(root: &Path, info: &mut RunInfo) {
    if let Some(board) = &mut info.board {
        board::survey_powered_gpu(root, board);
    }
    info.missing_evidence.splice(..0, Sensors::find(root).missing().map(String::from));
}

fn describe_stages(layout: &Layout, info: &mut RunInfo) {
    info.stages = layout.stage_names().into_iter().map(String::from).collect();
    info.work.branches = info.stages[1..].into();
}

fn start_tuning(raw: Raw, source: &mut Started, info: &mut RunInfo) -> (Tuning, RawReporter) {
    let (tuning, tuner, reporter) = raw.start();
    let name = info.source.name.clone();
    let control = source.control.clone();
    info.source.raw = Some(reporter.info());
    if let Some(tuner) = tuner {
        source.helpers.push(("tuner", Box::new(move || tuner.run(&name, || control.is_stopped()))));
    }
    (tuning, reporter)
}

fn describe_cpu(settings: &Pipeline, info: &mut RunInfo) {
    let why =
        if settings.backend == Backend::Cpu { "as asked" } else { "no CUDA driver is installed" };
    info.backend = Backend::Cpu.to_string();
    info.device = why.into();
    info.submit = "threads".into();
    info.submit_reason = "the CPU backend has one for each branch".into();
    info.source.capture_route = "plain".into();
    if settings.submit != Submit::Auto {
        let submit = settings.submit;
        info.warnings.push(format!(
            "--submit {submit} does nothing on the CPU: add --backend cuda to insist on a GPU"
        ));
    }
}

fn schedule(settings: &Pipeline, warnings: &mut Vec<String>) -> Scheduling {
    sched::wake_punctually();
    let mut granted = Scheduling {
        wait: settings.wait.to_string(),
        realtime_asked: settings.realtime,
        ..Scheduling::default()
    };
    if let Some(cpu) = settings.cpu {
        match sched::pin_to(cpu) {
            Ok(()) => granted.cpu = Some(cpu),
            Err(refusal) => warnings.push(refusal),
        }
    }
    if !settings.realtime {
        return granted;
    }
    match sched::run_first() {
        Ok(()) => granted.fifo_priority = Some(sched::PRIORITY),
        Err(refusal) => warnings.push(refusal),
    }
    match sched::lock_memory() {
        Ok(mappings) => {
            granted.memory_locked = true;
            granted.future_memory_locked = mappings == LockedMappings::CurrentAndFuture;
        }
        Err(refusal) => warnings.push(refusal),
    }
    granted
}

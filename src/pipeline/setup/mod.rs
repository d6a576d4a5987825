//! Everything that happens before the first frame.
//!
//! [`prepare`] is the whole start-up, as a list of steps. One of them, [`set_up_source`], runs on each
//! source's frame thread: it calls the drivers, and so must be under that thread's watchdog.

mod budget;
mod checks;
mod engine;
mod hooks;
mod monitored;
mod run_info;
mod scheduling;
mod source_plan;
mod source_start;
mod submit;
mod uncached;

use std::path::Path;
use std::sync::Arc;

pub(crate) use hooks::Hooks;

use self::monitored::PendingMonitor;
use self::source_plan::SourcePlan;
use super::realtime::{FrameThread, SourceResources, Spawned};
use super::runtime::Runtime;
use super::sets::{Arrivals, SetInput, SetQueue};
use super::settings::Settings;
use super::source_runtime::SourceRuntime;
use super::stills;
use crate::base::error::Result;
use crate::base::time;
use crate::board::Sensors;
use crate::memory::{Allocator, PictureCopy, PinnedDownload, Pool, Slots};
use crate::monitor::logger::AsyncLogger;
use crate::monitor::watchdog::WatchedThread;
use crate::monitor::{Gatherer, SourceState, records};
use crate::recording::{Destination, Writer};
use crate::source::{HelperThread, Pace, SaveQueue};
use crate::sys::usage::Meter;
use crate::timing::FrameCounters;

/// Sets a run up, and returns its threads, which are waiting for the start.
///
/// The cheap steps come first, for all sources, so that a wrong setting is found before any slow
/// set-up. Files are created last, so that a run that cannot start leaves none.
pub(super) fn prepare(sources: Vec<Settings>, hooks: Vec<Hooks>) -> Result<Runtime> {
    checks::check_run(&sources)?;
    let plans = source_plan::open_and_plan(sources, hooks)?;
    let recording = plans[0].settings.recording.clone();
    let root = plans[0].hooks.root.clone();

    let mut gatherer = Gatherer::new(plans[0].settings.culprits, &root);

    let mut runtime = Runtime::new();
    runtime.has_live_page = plans[0].settings.live_page.is_some();
    let mut monitors = Vec::new();
    let mut set_inputs = Vec::new();
    for mut plan in plans {
        if let Some(gatherer) = &mut gatherer {
            gatherer.add_source(&mut plan.info);
        }
        let (arrivals, set_input) = plan.info.sets.is_some().then(SetInput::new).unzip();
        set_inputs.extend(set_input);
        monitors.push(spawn_source(plan, arrivals, &mut runtime)?);
    }
    if let Some((queue, records)) = SetQueue::new(&runtime.sources, set_inputs) {
        runtime.sets = Some(queue);
        for (monitor, records) in monitors.iter_mut().zip(records) {
            monitor.sets = Some(records);
        }
    }
    spawn_recorder(monitors, gatherer, &recording, &root, &mut runtime)?;
    Ok(runtime)
}

/// Sets one source up, on its frame thread. Returns that thread's state, and the source's helpers.
fn set_up_source(
    plan: SourcePlan,
    mut records: records::Producer,
    arrivals: Option<Arrivals>,
    save_queue: Option<SaveQueue>,
    watched: &WatchedThread,
) -> Result<(FrameThread, Vec<HelperThread>)> {
    let began_at = time::now();
    let SourcePlan { settings, hooks, opened, pace, mut layout, mut info, budget, label } = plan;
    let meter = Meter::new();

    // 1. Open the GPU. Its driver takes memory, and its sensors can be absent until now.
    let gpu = engine::open_backend(&settings, hooks.gpu, hooks.load_driver)?;
    watched.watch_gpu(gpu.as_ref());
    if let Some(budget) = budget {
        budget.check(&hooks.root, gpu.as_deref())?;
    }
    run_info::note_missing_measurements(&mut info, &hooks.root, &meter);

    // 2. Compile the custom branches. The sizes of their results complete the layout.
    let custom_branches = engine::build_custom_branches(&settings, gpu.as_deref(), &mut layout)?;
    run_info::add_layout(&mut info, &settings, &layout);

    // 3. Allocate the capture buffers and the slots.
    let allocator = gpu.clone().map_or(Allocator::Plain, Allocator::Cuda);
    let mut pool = Pool::new(&allocator, layout.frame.frame_bytes())?;
    let slots =
        Slots::new(&allocator, Arc::new(layout), settings.slot_count(), settings.max_loans)?;
    let slots = Arc::new(slots.with_set_depth(settings.sets.depth()));
    watched.watch_stages(slots.clone());
    let picture_copy = match settings.live_page {
        Some(_) => PictureCopy::new(&allocator, &slots.layout)?.map(|copy| Arc::new(copy.into())),
        None => None,
    };
    let pinned_download = match settings.has_pictures_on_request {
        true => PinnedDownload::new(&allocator, &slots.layout)?.map(|it| Arc::new(it.into())),
        false => None,
    };

    // 4. Create the engine, choose its submit mode, and warm it up.
    let request = engine::Request {
        settings: &settings,
        gpu: gpu.as_ref(),
        custom_branches,
        edit_launches: hooks.edit_launches,
        copies: hooks.copies,
        is_one_of_several: label.is_some(),
    };
    let (engine, warm_up_records) = engine::create(request, &mut pool, &slots, &mut info)?;
    for record in warm_up_records {
        // The ring is empty and far longer than the warm-up.
        let _ = records.push((record, FrameCounters::default()));
    }

    // 5. Start the source. A camera starts streaming here, and waits for a good frame.
    let is_unpaced = pace == Pace::Unpaced;
    let request = source_start::Request { opened, pace, wrap_reader: hooks.wrap_reader };
    let source = source_start::start(request, &settings, pool, &slots, &mut info)?;

    // 6. Ask for real-time scheduling. The driver's and the engine's threads must not inherit it.
    info.scheduling = scheduling::apply(&settings, &mut info.warnings);
    info.warm_up.set_up_us = time::micros(time::now() - began_at);

    let thread = FrameThread {
        engine,
        receiver: source.receiver,
        frame_wait: scheduling::frame_wait(&settings, &info),
        resources: SourceResources {
            deadline_tracker: scheduling::deadline_tracker(&settings, &info),
            info: Arc::new(info),
            slots,
            control: source.control,
            raw_controls: source.raw_controls,
            raw_reporter: source.raw_reporter,
            picture_copy,
            pinned_download,
        },
        records,
        arrivals,
        save_queue,
        is_unpaced,
        kept: settings.kept_frames,
        meter,
        tuning: source.tuning,
    };
    Ok((thread, source.helpers))
}

/// Spawns a source's frame thread, waits for its set-up, and then spawns its helper threads.
fn spawn_source(
    plan: SourcePlan,
    arrivals: Option<Arrivals>,
    runtime: &mut Runtime,
) -> Result<PendingMonitor> {
    let state = SourceState::new(runtime.consumer.clone(), plan.label.clone());
    let start_latch = runtime.start_latch.clone();
    let duration = plan.settings.duration;
    let hang_limit = plan.settings.hang_limit;
    let (save_queue, saver) = plan.saver().unzip();
    let (record_producer, records) = records::ring();
    let (loan_records, loans) = crossbeam_channel::unbounded();

    let set_up = move |watched: &WatchedThread| {
        set_up_source(plan, record_producer, arrivals, save_queue, watched)
    };
    let Spawned { resources, mut helpers, handle } =
        FrameThread::spawn(&state, hang_limit, start_latch.clone(), set_up)?;
    // The source goes into the `Runtime` before anything else can fail. After an error, only
    // `Runtime::drop` opens the start latch that the frame thread is waiting on.
    let source = runtime.add_source(SourceRuntime {
        state,
        resources,
        loan_records,
        hang_limit,
        helpers_ended: None,
        frame_thread: Some(handle),
    });

    for warning in &source.resources.info.warnings {
        log::warn!("{}", source.state.labelled(warning));
    }
    let (copier, stills) = stills::open(&source.resources, &source.state).unzip();
    helpers.extend(copier);
    #[cfg(feature = "publish")]
    let reports = {
        let opened = super::publish::open(&source.resources, &source.state, &source.loan_records)?;
        let (publisher, reports) = opened.unzip();
        helpers.extend(publisher);
        reports
    };
    source.spawn_helpers(helpers, &start_latch)?;
    runtime.stills.push(stills);
    Ok(PendingMonitor {
        records,
        loans,
        sets: None,
        saver,
        duration,
        #[cfg(feature = "publish")]
        reports,
    })
}

/// Creates the recording and the files of saved frames, and spawns the recorder.
fn spawn_recorder(
    pending: Vec<PendingMonitor>,
    gatherer: Option<Gatherer>,
    recording: &Destination,
    root: &Path,
    runtime: &mut Runtime,
) -> Result<()> {
    let sensors = Sensors::find(root);
    let logger = AsyncLogger::new()?;
    let writer = recording.create()?.map(Writer::new).transpose()?;
    let mut monitors = Vec::new();
    for (index, monitor) in pending.into_iter().enumerate() {
        monitors.push(monitor.start(index, &runtime.sources[index], &runtime.metrics)?);
    }
    runtime.spawn_recorder(monitors, sensors, gatherer, logger, writer)
}

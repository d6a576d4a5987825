//! Starts a run's threads, and ends them in an order that a hang cannot hold up.

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use crossbeam_channel::Sender;

use super::budget::Budget;
use super::recorder::Recorder;
use super::shared::{PanicGuard, Shared, cue};
use super::source_runtime::SourceRuntime;
use super::{Failure, Hooks, Pipeline};
use crate::base::error::Result;
use crate::base::time::{self, Nanos};
use crate::board::Sensors;
use crate::monitor::logger::AsyncLogger;
use crate::monitor::watchdog::Hang;
use crate::recording::Writer;
use crate::report::{Metrics, Report};
use crate::source::Opened;
use crate::sys::event_count::EventCount;
use crate::sys::sched;

pub(super) struct Runtime {
    pub(super) source_runtimes: Vec<SourceRuntime>,
    pub(super) consumer: Arc<EventCount>,
    pub(super) is_recorded: bool,
    pub(super) metrics: Metrics,
    /// Set before any thread is let go.
    started_at: Arc<OnceLock<Nanos>>,
    halted_at: Arc<OnceLock<Nanos>>,
    go: Option<Sender<()>>,
    recorder: Option<JoinHandle<Result<Report, Failure>>>,
}

impl Runtime {
    pub(super) fn assemble(mut parts: Vec<(Pipeline, Hooks)>) -> Result<Self> {
        let destination = parts[0].0.recording.clone();
        let root = parts[0].1.root.clone();
        // All of them first, so that a wrong setting is found before any slow set-up.
        let open = |(settings, hooks): &(Pipeline, Hooks)| {
            settings.source.open(&hooks.open_camera, &hooks.root)
        };
        let mut opened = parts.iter().map(open).collect::<Result<Vec<_>>>()?;
        tell_apart(&mut opened);
        let budget = Budget::of_run(parts.iter().map(|(settings, _)| settings).zip(&opened))?;
        parts[0].0.budget = Some(budget);

        let (go, started) = cue();
        let are_several = parts.len() > 1;
        let mut runtime = Self {
            source_runtimes: Vec::new(),
            consumer: Arc::default(),
            is_recorded: false,
            metrics: Metrics::new(),
            started_at: Arc::default(),
            halted_at: Arc::default(),
            go: Some(go),
            recorder: None,
        };
        let mut accounts = Vec::new();
        let mut savers = Vec::new();
        for ((settings, hooks), opened) in parts.into_iter().zip(opened) {
            let shared =
                Shared::new(runtime.consumer.clone(), are_several.then(|| opened.name.clone()));
            let (source_runtime, helpers, account, saver) = SourceRuntime::assemble(
                settings,
                opened,
                hooks,
                shared,
                &started,
                &runtime.metrics,
            )?;
            runtime.source_runtimes.push(source_runtime);
            runtime
                .source_runtimes
                .last_mut()
                .map_or(Ok(()), |source_runtime| source_runtime.spawn_helpers(helpers, &started))?;
            accounts.push(account);
            savers.push(saver);
        }
        // After the lanes have opened CUDA, as the GPU's sensors can be absent until then.
        let sensors = Sensors::find(&root);
        let logger = AsyncLogger::new()?;
        // Last, so that a run that cannot start leaves no file.
        let writer = destination.create()?.map(Writer::new).transpose()?;
        for ((account, saver), source_runtime) in
            accounts.iter_mut().zip(savers).zip(&runtime.source_runtimes)
        {
            account.saving = saver
                .map(|saver| saver.start(&source_runtime.resources.info.source))
                .transpose()?;
        }
        runtime.is_recorded = writer.is_some();
        let guard = PanicGuard(
            runtime
                .source_runtimes
                .iter()
                .map(|source_runtime| source_runtime.shared.clone())
                .collect(),
        );
        let recorder = Recorder { accounts, sensors, logger, halted_at: runtime.halted_at.clone() };
        let started_at = runtime.started_at.clone();
        runtime.recorder = Some(sched::spawn("recorder", move || {
            let _guard = guard;
            let _ = started.recv();
            recorder.run(*started_at.get_or_init(time::now), writer)
        })?);
        Ok(runtime)
    }

    pub(super) fn start(&mut self) {
        self.started_at.get_or_init(time::now);
        self.go = None;
    }

    /// Stops the sources, and waits for the recorder, which waits for the last frames or a hang.
    fn halt(&mut self) -> Option<std::thread::Result<Result<Report, Failure>>> {
        self.source_runtimes
            .iter()
            .for_each(|source_runtime| source_runtime.resources.control.stop());
        self.start();
        self.halted_at.get_or_init(time::now);
        self.recorder.take().map(JoinHandle::join)
    }

    pub(super) fn finish(mut self) -> Result<Report, Failure> {
        let joined = self.halt().expect("an assembled crew has a recorder");
        let mut frame_threads: Vec<_> = self
            .source_runtimes
            .iter_mut()
            .filter_map(|source_runtime| source_runtime.frame_thread.take())
            .collect();
        drop(self);
        // All at once, as behind a kernel that hangs each would wait out its limit.
        frame_threads.iter_mut().for_each(|thread| thread.dismiss());
        let hang =
            frame_threads.iter_mut().filter_map(|thread| thread.join()).reduce(|first, _| first);
        match (joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), hang) {
            // The caller must hear of any hang, as it changes how the process can exit.
            (Ok(report), Some(Hang { error, .. })) => {
                Err(Failure { report: report.failed_with(&error), error })
            }
            (Err(Failure { report, error }), Some(hang)) if error.kind() != hang.error.kind() => {
                Err(Failure { report, error: hang.error })
            }
            (ending, _) => ending,
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.halt();
    }
}

/// Sources of one name get their places after it: `synthetic#0`, `synthetic#1`.
fn tell_apart(sources: &mut [Opened]) {
    let names: Vec<_> = sources.iter().map(|source| source.name.clone()).collect();
    for (index, source) in sources.iter_mut().enumerate() {
        if names.iter().filter(|&name| *name == source.name).count() > 1 {
            source.name += &format!("#{index}");
        }
    }
}

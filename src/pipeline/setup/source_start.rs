//! Starts an open source, and a raw sensor's control loops.

use std::sync::Arc;

use super::hooks::WrapReader;
use crate::base::error::Result;
use crate::memory::{Pool, Slots};
use crate::pipeline::settings::Settings;
use crate::raw::{RawControls, RawReporter, Tuning};
use crate::source::{
    FrameReceiver, HelperThread, Opened, Pace, Playback, SourceBackend, SourceControl, Started, fed,
};
use crate::timing::RunInfo;

/// The source to start.
pub(super) struct Request {
    pub(super) opened: Opened,
    pub(super) pace: Pace,
    pub(super) wrap_reader: Option<WrapReader>,
}

/// A source that delivers frames as soon as its receiver is asked and its helpers run.
pub(super) struct StartedSource {
    pub(super) receiver: Box<dyn FrameReceiver>,
    pub(super) control: Arc<dyn SourceControl>,
    pub(super) helpers: Vec<HelperThread>,
    pub(super) tuning: Tuning,
    pub(super) raw_controls: Option<Arc<RawControls>>,
    pub(super) raw_reporter: Option<RawReporter>,
}

/// Starts the source, and describes its route and its stamps in `info`.
pub(super) fn start(
    request: Request,
    settings: &Settings,
    pool: Pool,
    slots: &Slots,
    info: &mut RunInfo,
) -> Result<StartedSource> {
    let allocator = &slots.allocator;
    let frame = &slots.layout.frame;
    let rate = request.opened.rate();
    let Opened { backend, mut raw, .. } = request.opened;
    let Started { receiver, control, mut helpers } = match backend {
        SourceBackend::Camera(camera) => {
            let camera = camera.realtime(settings.is_realtime);
            camera.start(allocator, pool, rate, settings.frames, raw.as_mut(), info)?
        }
        SourceBackend::Gstreamer(stream) => stream.start(pool, request.pace, settings.frames, info),
        SourceBackend::Fed { is_in_place } => {
            fed::start(allocator, frame, is_in_place, rate, settings.frames, info)?
        }
        SourceBackend::Filled { frames: mut reader, .. } => {
            reader.prepare();
            if let Some(wrap) = request.wrap_reader {
                reader = wrap(reader);
            }
            Playback::start(pool, request.pace, settings.frames, reader)
        }
    };

    let mut tuning = Tuning::default();
    let mut raw_reporter = None;
    if let Some(raw) = raw {
        let raw = raw.start();
        if let Some(tuner) = raw.tuner {
            let name = info.source.name.clone();
            let control = control.clone();
            helpers.push(HelperThread::new("tuner", move || {
                tuner.run(&name, || control.is_stopped())
            }));
        }
        info.source.raw = Some(raw.reporter.info());
        tuning = raw.tuning;
        raw_reporter = Some(raw.reporter);
    }
    let raw_controls = frame.pixels.is_bayer().then(|| tuning.raw_controls.clone());
    Ok(StartedSource { receiver, control, helpers, tuning, raw_controls, raw_reporter })
}

//! Starts an open camera: connects its stream, describes it for the report, and builds the parts
//! that its threads will own.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::buffer_cache::BufferCache;
use super::connector::{Connection, Connector};
use super::discovery::cannot_open;
use super::exposure::ExposureControls;
use super::formats::Encoding;
use super::receiver::CameraReceiver;
use super::reconnector::Reconnector;
use super::state::CameraState;
use super::stream::{Route, Stream};
use super::{decoder, packed, slow_rate};
use crate::base::error::{Error, Result};
use crate::base::time::Nanos;
use crate::memory::{Allocator, Pool};
use crate::raw::Raw;
use crate::source::{HelperThread, Rate, Started};
use crate::sys::v4l2::Device;
use crate::timing::{RunInfo, SourceInfo, Timestamp};

/// A camera whose mode is set, and which has yet to stream.
pub(crate) struct Camera {
    pub(super) device: Device,
    pub(super) connector: Connector,
}

impl Camera {
    /// Sets whether the driver's kernel threads get real-time priority.
    pub(crate) fn realtime(mut self, is_realtime: bool) -> Self {
        self.connector.is_realtime = is_realtime;
        self
    }

    /// Starts streaming, blocks until a good frame has come, and records in `info` what was found.
    /// The `pool` is used only if the frames must be decoded.
    pub(crate) fn start(
        self,
        allocator: &Allocator,
        pool: Pool,
        rate: Rate,
        limit: Option<u64>,
        raw: Option<&mut Raw>,
        info: &mut RunInfo,
    ) -> Result<Started> {
        let Self { device, connector } = self;
        let mode = connector.mode.clone();
        let is_decoded = mode.encoding != Encoding::Plain;
        // No kernel reads a frame that has yet to be decoded, so ordinary memory will do for it.
        let cache = BufferCache::new(if is_decoded { Allocator::Plain } else { allocator.clone() });
        let slow_rate_remedy =
            slow_rate::remedy(&device, mode.fps.is_some(), connector.follows_signal);

        let connection = connect(&connector, device, &cache, info)?;
        describe(&connector, &connection, info);
        if let Err(warning) = connector.raise_driver_threads(&connection) {
            info.warnings.push(warning);
        }
        let mut exposure = None;
        if let Some(raw) = raw {
            examine_first_frames(&connector, &connection.stream, raw)?;
            exposure = start_auto_exposure(&connection.stream.device, mode.period(), raw, info);
        }

        let state = Arc::new(CameraState::new(
            info.source.name.clone(),
            mode.period(),
            connector.wanted.is_triggered,
            limit,
            slow_rate_remedy,
        ));
        let (reconnector, link) =
            Reconnector::new(connector, exposure, state.clone(), cache.clone());
        let reconnector = HelperThread::new("keeper", move || reconnector.run());
        let receiver = CameraReceiver::new(state.clone(), connection, link, rate, cache);
        if is_decoded {
            return Ok(decoder::start(receiver, reconnector, pool, mode));
        }
        Ok(Started { receiver: Box::new(receiver), control: state, helpers: vec![reconnector] })
    }
}

/// Connects on the best route that is safe and allowed, and warns if that route copies each frame.
fn connect(
    connector: &Connector,
    device: Device,
    cache: &Arc<BufferCache>,
    info: &mut RunInfo,
) -> Result<Box<Connection>> {
    const STALE: &str = "its driver may write through the CPU's cache, which this GPU does not see";
    let name = &info.source.name;
    // Tegra's own input writes by DMA. USB drivers, among others, copy with the CPU and clean no
    // cache, so the GPU could read cache lines of an older frame, too seldom for any probe to find.
    let could_be_stale = cache.allocator.bypasses_cpu_caches() && !device.is_tegra();
    let routes: &[Route] = match (could_be_stale, connector.wanted.is_strictly_zero_copy) {
        (false, false) => &[Route::UserPtr, Route::Mmap, Route::MmapCopy],
        (false, true) => &[Route::UserPtr, Route::Mmap],
        (true, false) => &[Route::MmapCopy],
        (true, true) => {
            return Err(Error::settings(format!(
                "each frame of {name} must be copied, as {STALE}: leave out --strict-zero-copy"
            )));
        }
    };
    let never_stopped = AtomicBool::new(false);
    let (connection, failures) = connector.connect(device, routes, cache, &never_stopped)?;
    if connection.stream.route == Route::MmapCopy && connector.mode.encoding == Encoding::Plain {
        let reason = if could_be_stale {
            STALE.into()
        } else {
            format!("the other routes failed:{failures}")
        };
        info.warnings.push(format!("each frame of {name} is copied once, as {reason}"));
    }
    Ok(connection)
}

/// Records the stream's route, timestamps and driver in `info`.
fn describe(connector: &Connector, connection: &Connection, info: &mut RunInfo) {
    let mode = &connector.mode;
    let route = connection.stream.route;
    let source = &mut info.source;
    source.capture_route = route.name().into();
    source.timestamp = connection.stamper.describe();
    source.driver = Some(connector.identity.driver.clone());
    source.packed = mode.encoding == Encoding::Packed;
    if mode.encoding == Encoding::Jpeg {
        source.format = SourceInfo::MJPEG.into();
    }
    if mode.encoding != Encoding::Plain || route == Route::MmapCopy {
        info.copied_bytes_per_frame = mode.format.frame_bytes() as u64;
    }
    if source.timestamp.point == Timestamp::ARMING && connector.wanted.readout.is_some() {
        info.warnings.push(format!(
            "--readout is ignored, as the stamps of {} do not mark a frame's start: leave it out",
            source.name
        ));
    }
    if connector.chip.is_some() && !connection.driver_threads.is_measured() {
        info.missing_evidence.push("camera_threads".into());
    }
}

/// Shows a raw sensor's first frames to the level finder, which finds their shift and levels.
fn examine_first_frames(connector: &Connector, stream: &Stream, raw: &mut Raw) -> Result<()> {
    let mode = &connector.mode;
    let mut unpacked = Vec::new();
    let examine = |captured: &[u8]| {
        let frame = if mode.encoding == Encoding::Packed {
            unpacked.resize(mode.format.frame_bytes(), 0);
            packed::unpack(captured, &mode.planes[0], &mode.format, &mut unpacked);
            &unpacked
        } else {
            captured
        };
        raw.level_finder.examine(frame, 0)
    };
    stream.preview(examine).map_err(|error| cannot_open(&connector.path, &error))
}

/// Hands the sensor's exposure over to `raw`, if that wants it, and returns the controls. Warns if
/// the camera does not allow that.
fn start_auto_exposure(
    device: &Device,
    period: Nanos,
    raw: &mut Raw,
    info: &mut RunInfo,
) -> Option<Arc<ExposureControls>> {
    if !raw.exposes {
        return None;
    }
    match take_over_exposure(device, period, raw) {
        Ok(controls) => Some(controls),
        Err(reason) => {
            info.warnings.push(format!(
                "the exposure of {} stays as it is, since {reason}: `steadyframe cameras` lists \
                 what --control can set",
                info.source.name
            ));
            None
        }
    }
}

fn take_over_exposure(
    device: &Device,
    period: Nanos,
    raw: &mut Raw,
) -> Result<Arc<ExposureControls>, String> {
    let (controls, auto_exposure) =
        ExposureControls::find(device, period).ok_or("it has no control for it")?;
    controls.attach(device).map_err(|error| format!("it refused a setting ({error})"))?;
    let for_tuner = controls.clone();
    raw.exposure = Some((auto_exposure, Box::new(move |setting| for_tuner.set(setting))));
    Ok(controls)
}

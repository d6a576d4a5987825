//! V4L2 cameras. The frame thread dequeues the frames itself, so that no other thread's wake-up
//! comes between a frame and its results.

mod arrival;
mod buffer_cache;
mod catalogue;
mod choice;
mod clock;
mod controls;
mod decoder;
mod formats;
mod losses;
mod mjpeg;
mod mode;
mod negotiate;
mod packed;
mod receiver;
mod reconnector;
mod sensor;
mod slow_rate;
mod state;
mod stream;
mod tegra;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use buffer_cache::BufferCache;
pub use catalogue::CameraInfo;
use formats::Encoding;
use negotiate::Configured;
use receiver::CameraReceiver;
use reconnector::{Connection, Reconnector};
use sensor::Sensor;
use state::CameraState;
pub(crate) use stream::BUFFERS;
use stream::{Route, Stream};
use tegra::Chip;

use super::cadence::PeriodFinder;
use super::rate::Shortfall;
use super::{DEFAULT_FPS, Helper, Opened, Rate, Source, SourceBackend, Started};
use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::base::time::{Nanos, SECOND};
use crate::memory::{Allocator, Pool};
use crate::raw::{Alignment, Origin, Raw};
use crate::sys::v4l2::{Device, Opener};
use crate::timing::{RunInfo, SourceCounts, SourceInfo, SourceKind, Timestamp};

/// Longer than Tegra's own timeout, after which its driver recovers by itself.
const LONGEST_SILENCE: Nanos = 3 * SECOND;

/// A camera whose mode is set, and which has yet to stream.
pub(crate) struct Camera {
    device: Device,
    reconnector: Reconnector,
}

pub(super) fn open(wanted: &Source, path: &Path, opener: &Opener, root: &Path) -> Result<Opened> {
    let device = catalogue::open(opener, path)?;
    let Configured { mut mode, follows_signal, mut warnings } =
        negotiate::configure(&device, device.adopt_signal(), path, wanted)?;
    if device.is_multi_planar && mode.has_room_for_offsets {
        // If no frame comes, starting it will say why.
        let stream = Stream::new(device.clone(), mode.clone(), BufferCache::new(Allocator::Plain));
        let offsets = stream.find_data_offsets(reconnector::patience(wanted, &mode));
        mode = offsets.and_then(|offsets| mode.with_data_offsets(offsets)).unwrap_or(mode);
    }
    let name = printable(path);
    if mode.fps.is_none() {
        warnings.push(format!(
            "{name} does not tell its rate, so {DEFAULT_FPS} fps is assumed: give --fps"
        ));
    }
    let chip = Chip::of(&device, root);
    let alignment = match mode.encoding {
        Encoding::Packed => Alignment::Unpacked,
        _ => chip.map_or(Alignment::V4l2, Chip::alignment),
    };
    let is_exposed_by_hand = sensor::is_exposed_by_hand(&device, wanted);
    let origin = Origin::Camera { alignment, is_exposed_by_hand };
    let format = mode.format.clone();
    let fps = mode.fps;
    let reconnector = Reconnector {
        modes: device.modes(),
        wanted: wanted.clone(),
        path: path.into(),
        stable_path: catalogue::stable_path(path),
        identity: device.identity.clone(),
        mode,
        follows_signal,
        chip,
        is_realtime: false,
        opener: opener.clone(),
        root: root.into(),
        sensor: None,
    };
    let backend = SourceBackend::Camera(Box::new(Camera { device, reconnector }));
    let opened = Opened::new(SourceKind::Camera, name, format, fps, backend);
    Opened { warnings, ..opened }.developed(wanted, &origin, None)
}

impl Camera {
    /// Has its driver's threads raised too.
    pub(crate) fn realtime(mut self, is_realtime: bool) -> Self {
        self.reconnector.is_realtime = is_realtime;
        self
    }

    /// Starts it streaming, and writes in `info` what was found. Only frames that are decoded need
    /// the `pool`.
    pub(crate) fn start(
        self,
        allocator: &Allocator,
        pool: Pool,
        rate: Rate,
        limit: Option<u64>,
        raw: Option<&mut Raw>,
        info: &mut RunInfo,
    ) -> Result<Started> {
        let Self { device, mut reconnector } = self;
        let is_decoded = reconnector.mode.encoding != Encoding::Plain;
        // No kernel reads what is yet to be decoded.
        let cache = BufferCache::new(if is_decoded { Allocator::Plain } else { allocator.clone() });
        let remedy =
            slow_rate::remedy(&device, reconnector.mode.fps.is_some(), reconnector.follows_signal);
        let connection = connect(&reconnector, device, &cache, info)?;
        describe(&reconnector, &connection, info);
        info.warnings.extend(reconnector.raise_driver_threads(&connection).err());
        if let Some(raw) = raw {
            reconnector.sensor = start_raw(&reconnector, &connection.stream, raw, info)?;
        }

        let period = reconnector.mode.period();
        let is_triggered = reconnector.wanted.is_triggered;
        let state = Arc::new(CameraState {
            name: info.source.name.clone(),
            period,
            is_triggered,
            longest_silence: if is_triggered {
                Nanos::MAX
            } else {
                LONGEST_SILENCE.max(10 * period)
            },
            limit: limit.unwrap_or(u64::MAX),
            shortfall: Shortfall::new(remedy),
            ..CameraState::default()
        });
        let (broken, to_mend) = rtrb::RingBuffer::new(1);
        let (returned, mended) = rtrb::RingBuffer::new(1);
        let receiver = CameraReceiver {
            state: state.clone(),
            connection: Some(connection),
            broken,
            mended,
            source_counts: SourceCounts::default(),
            finder: PeriodFinder::new(rate),
            held: None,
            last_at: 0,
            awaited_since: 0,
            was_last_corrupt: false,
            _cache: cache.clone(),
        };
        let mode = reconnector.mode.clone();
        let control = state.clone();
        let reconnector: Helper =
            ("keeper", Box::new(move || reconnector.keep(&state, &cache, to_mend, returned)));
        Ok(if is_decoded {
            decoder::start(receiver, reconnector, pool, mode)
        } else {
            Started { receiver: Box::new(receiver), control, helpers: vec![reconnector] }
        })
    }
}

/// On the best route that is safe and allowed. A copy that is made comes with a warning.
fn connect(
    reconnector: &Reconnector,
    device: Device,
    cache: &Arc<BufferCache>,
    info: &mut RunInfo,
) -> Result<Box<Connection>> {
    const STALE: &str = "its driver may write through the CPU's cache, which this GPU does not see";
    let name = &info.source.name;
    // Tegra's own input writes by DMA. USB drivers, among others, copy with the CPU and clean no
    // cache, so lines of an older frame could show, too seldom for any probe to find.
    let could_be_stale = cache.allocator.bypasses_cpu_caches() && !device.is_tegra();
    let routes = match (could_be_stale, reconnector.wanted.is_strictly_zero_copy) {
        (false, false) => &[Route::UserPointer, Route::Mapped, Route::Copied][..],
        (false, true) => &[Route::UserPointer, Route::Mapped],
        (true, false) => &[Route::Copied],
        (true, true) => {
            return Err(Error::settings(format!(
                "each frame of {name} must be copied, as {STALE}: leave out --strict-zero-copy"
            )));
        }
    };
    let (connection, reasons) =
        reconnector.connect(device, routes, cache, &AtomicBool::new(false))?;
    if connection.stream.route == Route::Copied && reconnector.mode.encoding == Encoding::Plain {
        let why = if could_be_stale {
            STALE.into()
        } else {
            format!("the other routes failed:{reasons}")
        };
        info.warnings.push(format!("each frame of {name} is copied once, as {why}"));
    }
    Ok(connection)
}

fn describe(reconnector: &Reconnector, connection: &Connection, info: &mut RunInfo) {
    let route = connection.stream.route;
    let source = &mut info.source;
    source.capture_route = route.name().into();
    source.timestamp = connection.stamper.describe();
    source.driver = Some(reconnector.identity.driver.clone());
    source.packed = reconnector.mode.encoding == Encoding::Packed;
    if reconnector.mode.encoding == Encoding::Jpeg {
        source.format = SourceInfo::MJPEG.into();
    }
    if reconnector.mode.encoding != Encoding::Plain || route == Route::Copied {
        info.copied_bytes_per_frame = reconnector.mode.format.frame_bytes() as u64;
    }
    if source.timestamp.point == Timestamp::ARMING && reconnector.wanted.readout.is_some() {
        info.warnings.push(format!(
            "--readout is ignored, as the stamps of {} do not mark a frame's start: leave it out",
            source.name
        ));
    }
    if reconnector.chip.is_some() && !connection.driver_threads.is_measured() {
        info.missing_evidence.push("camera_threads".into());
    }
}

/// Shows `raw` the first frames. Returns the sensor, if its exposure is automatic.
fn start_raw(
    reconnector: &Reconnector,
    stream: &Stream,
    raw: &mut Raw,
    info: &mut RunInfo,
) -> Result<Option<Arc<Sensor>>> {
    let mode = &reconnector.mode;
    let mut unpacked = Vec::new();
    let examine = |sent: &[u8]| {
        let frame = if mode.encoding == Encoding::Packed {
            unpacked.resize(mode.format.frame_bytes(), 0);
            packed::unpack(sent, &mode.planes[0], &mode.format, &mut unpacked);
            &unpacked
        } else {
            sent
        };
        raw.scaler.examine(frame, 0)
    };
    stream.preview(examine).map_err(|error| catalogue::cannot_open(&reconnector.path, &error))?;
    if !raw.exposes {
        return Ok(None);
    }
    let sensor = take_over_exposure(&stream.device, mode.period(), raw).inspect_err(|why| {
        info.warnings.push(format!(
            "the exposure of {} stays as it is, since {why}: `steadyframe cameras` lists what --control can set",
            info.source.name
        ))
    });
    Ok(sensor.ok())
}

fn take_over_exposure(
    device: &Device,
    period: Nanos,
    raw: &mut Raw,
) -> Result<Arc<Sensor>, String> {
    let (sensor, exposure) = Sensor::find(device, period).ok_or("it has no control for it")?;
    sensor.attach(device).map_err(|error| format!("it refused a setting ({error})"))?;
    let theirs = sensor.clone();
    raw.exposure = Some((exposure, Box::new(move |setting| theirs.set(setting))));
    Ok(sensor)
}

//! V4L2 cameras. The frame thread dequeues the frames itself, so that no other thread's wake-up
//! comes between a frame and its results.

mod arrival;
mod catalogue;
mod choice;
mod clock;
mod controls;
mod decoder;
mod formats;
mod intake;
mod keeper;
mod link;
mod losses;
mod mjpeg;
mod mode;
mod negotiate;
mod packed;
#[cfg(test)]
pub(crate) mod scripted;
mod sensor;
mod slow_rate;
mod stock;
mod stream;
mod tegra;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use catalogue::CameraInfo;
use formats::Encoding;
use intake::CameraIntake;
use keeper::{Connection, Keeper};
use link::Link;
use negotiate::Configured;
use sensor::Sensor;
use stock::Stock;
pub(crate) use stream::BUFFERS;
use stream::{Route, Stream};
use tegra::Chip;

use super::cadence::PeriodFinder;
use super::rate::Shortfall;
use super::{DEFAULT_FPS, Delivery, Helper, Opened, Rate, Source, Started};
use crate::error::{Error, Result};
use crate::ledger::{Census, RunInfo, SourceInfo, SourceKind, Timestamp};
use crate::memory::{Allocator, Pool};
use crate::printable::printable;
use crate::raw::{Alignment, Origin, Raw};
use crate::sys::v4l2::{Device, Opener};
use crate::time::{Nanos, SECOND};

/// Longer than Tegra's own timeout, after which its driver recovers by itself.
const LONGEST_SILENCE: Nanos = 3 * SECOND;

/// A camera whose mode is set, and which has yet to stream.
pub(crate) struct Camera {
    device: Device,
    keeper: Keeper,
}

pub(super) fn open(wanted: &Source, path: &Path, opener: &Opener, root: &Path) -> Result<Opened> {
    let device = catalogue::open(opener, path)?;
    let Configured { mut mode, follows_signal, mut warnings } =
        negotiate::configure(&device, device.adopt_signal(), path, wanted)?;
    if device.is_multi_planar && mode.has_room_for_offsets {
        // If no frame comes, starting it will say why.
        let stream = Stream::new(device.clone(), mode.clone(), Stock::new(Allocator::Plain));
        let offsets = stream.find_data_offsets(keeper::patience(wanted, &mode));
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
    let keeper = Keeper {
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
    let delivery = Delivery::Camera(Box::new(Camera { device, keeper }));
    let opened = Opened::new(SourceKind::Camera, name, format, fps, delivery);
    Opened { warnings, ..opened }.developed(wanted, &origin, None)
}

impl Camera {
    /// Has its driver's threads raised too.
    pub(crate) fn realtime(mut self, is_realtime: bool) -> Self {
        self.keeper.is_realtime = is_realtime;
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
        let Self { device, mut keeper } = self;
        let is_decoded = keeper.mode.encoding != Encoding::Plain;
        // No kernel reads what is yet to be decoded.
        let stock = Stock::new(if is_decoded { Allocator::Plain } else { allocator.clone() });
        let remedy = slow_rate::remedy(&device, keeper.mode.fps.is_some(), keeper.follows_signal);
        let connection = connect(&keeper, device, &stock, info)?;
        describe(&keeper, &connection, info);
        info.warnings.extend(keeper.raise_driver_threads(&connection).err());
        if let Some(raw) = raw {
            keeper.sensor = start_raw(&keeper, &connection.stream, raw, info)?;
        }

        let period = keeper.mode.period();
        let is_triggered = keeper.wanted.is_triggered;
        let link = Arc::new(Link {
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
            ..Link::default()
        });
        let (broken, to_mend) = rtrb::RingBuffer::new(1);
        let (returned, mended) = rtrb::RingBuffer::new(1);
        let intake = CameraIntake {
            link: link.clone(),
            connection: Some(connection),
            broken,
            mended,
            census: Census::default(),
            finder: PeriodFinder::new(rate),
            held: None,
            last_at: 0,
            awaited_since: 0,
            was_last_corrupt: false,
            _stock: stock.clone(),
        };
        let mode = keeper.mode.clone();
        let supply = link.clone();
        let keeper: Helper =
            ("keeper", Box::new(move || keeper.keep(&link, &stock, to_mend, returned)));
        Ok(if is_decoded {
            decoder::start(intake, keeper, pool, mode)
        } else {
            Started { intake: Box::new(intake), supply, helpers: vec![keeper] }
        })
    }
}

/// On the best route that is safe and allowed. A copy that is made comes with a warning.
fn connect(
    keeper: &Keeper,
    device: Device,
    stock: &Arc<Stock>,
    info: &mut RunInfo,
) -> Result<Box<Connection>> {
    const STALE: &str = "its driver may write through the CPU's cache, which this GPU does not see";
    let name = &info.source.name;
    // Tegra's own input writes by DMA. USB drivers, among others, copy with the CPU and clean no
    // cache, so lines of an older frame could show, too seldom for any probe to find.
    let could_be_stale = stock.allocator.bypasses_cpu_caches() && !device.is_tegra();
    let routes = match (could_be_stale, keeper.wanted.is_strictly_zero_copy) {
        (false, false) => &[Route::UserPointer, Route::Mapped, Route::Copied][..],
        (false, true) => &[Route::UserPointer, Route::Mapped],
        (true, false) => &[Route::Copied],
        (true, true) => {
            return Err(Error::settings(format!(
                "each frame of {name} must be copied, as {STALE}: leave out --strict-zero-copy"
            )));
        }
    };
    let (connection, reasons) = keeper.connect(device, routes, stock, &AtomicBool::new(false))?;
    if connection.stream.route == Route::Copied && keeper.mode.encoding == Encoding::Plain {
        let why = if could_be_stale {
            STALE.into()
        } else {
            format!("the other routes failed:{reasons}")
        };
        info.warnings.push(format!("each frame of {name} is copied once, as {why}"));
    }
    Ok(connection)
}

fn describe(keeper: &Keeper, connection: &Connection, info: &mut RunInfo) {
    let route = connection.stream.route;
    let source = &mut info.source;
    source.capture_route = route.name().into();
    source.timestamp = connection.stamper.describe();
    source.driver = Some(keeper.identity.driver.clone());
    source.packed = keeper.mode.encoding == Encoding::Packed;
    if keeper.mode.encoding == Encoding::Jpeg {
        source.format = SourceInfo::MJPEG.into();
    }
    if keeper.mode.encoding != Encoding::Plain || route == Route::Copied {
        info.copied_bytes_per_frame = keeper.mode.format.frame_bytes() as u64;
    }
    if source.timestamp.point == Timestamp::ARMING && keeper.wanted.readout.is_some() {
        info.warnings.push(format!(
            "--readout is ignored, as the stamps of {} do not mark a frame's start: leave it out",
            source.name
        ));
    }
    if keeper.chip.is_some() && !connection.driver_threads.is_measured() {
        info.missing_evidence.push("camera_threads".into());
    }
}

/// Shows `raw` the first frames. Returns the sensor, if its exposure is automatic.
fn start_raw(
    keeper: &Keeper,
    stream: &Stream,
    raw: &mut Raw,
    info: &mut RunInfo,
) -> Result<Option<Arc<Sensor>>> {
    let mode = &keeper.mode;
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
    stream.preview(examine).map_err(|error| catalogue::cannot_open(&keeper.path, &error))?;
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

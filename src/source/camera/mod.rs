//! V4L2 cameras. The frame thread dequeues the frames itself, so that no other thread's wake-up
//! comes between a frame and its results.

mod catalogue;
mod clock;
mod formats;
mod intake;
mod keeper;
mod losses;
mod mjpeg;
mod negotiate;
#[cfg(test)]
pub(crate) mod scripted;
mod sensor;
mod stock;
mod stream;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use catalogue::CameraInfo;
use intake::CameraIntake;
use keeper::{Keeper, Link};
use sensor::Sensor;
use stock::Stock;
use stream::{Route, Stream};

use super::{DEFAULT_FPS, Delivery, Helper, Opened, Source, Started};
use crate::error::Result;
use crate::ledger::{Census, RunInfo, SourceInfo};
use crate::memory::{Allocator, Pool};
use crate::raw::Raw;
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
    let mut mode = negotiate::configure(&device, path, wanted)?;
    if device.is_multi_planar && mode.has_room_for_offsets {
        // If no frame comes, starting it will say why.
        let stream = Stream::new(device.clone(), mode.clone(), Stock::new(Allocator::Plain));
        let offsets = stream.find_data_offsets(keeper::patience(wanted, &mode));
        mode = offsets.and_then(|offsets| mode.with_data_offsets(offsets)).unwrap_or(mode);
    }
    let (name, format, fps) = (super::printable(path), mode.format.clone(), mode.fps);
    let warnings = Vec::from_iter(fps.is_none().then(|| {
        format!("{name} does not tell its rate, so {DEFAULT_FPS} fps is assumed: give --fps")
    }));
    let (stable_path, identity) = (catalogue::stable_path(path), device.identity.clone());
    let keeper = Keeper {
        modes: device.modes(),
        wanted: wanted.clone(),
        path: path.into(),
        stable_path,
        identity,
        mode,
        opener: opener.clone(),
        root: root.into(),
        sensor: None,
    };
    let origin = sensor::origin(&device, wanted, root);
    let opened = Opened {
        raw: None,
        is_saved: false,
        name,
        format,
        fps: fps.unwrap_or(DEFAULT_FPS),
        warnings,
        delivery: Delivery::Camera(Box::new(Camera { device, keeper })),
    };
    opened.developed(wanted, origin, None)
}

impl Camera {
    /// Starts it streaming, and writes in `info` what was found. Only MJPEG needs the `pool`.
    pub(crate) fn start(
        self,
        allocator: &Allocator,
        pool: Pool,
        limit: Option<u64>,
        raw: Option<&mut Raw>,
        info: &mut RunInfo,
    ) -> Result<Started> {
        let Self { device, mut keeper } = self;
        let routes = &Route::ALL[..if keeper.wanted.is_strictly_zero_copy { 2 } else { 3 }];
        let (is_jpeg, format) = (keeper.mode.is_jpeg, keeper.mode.format.clone());
        // No kernel reads a JPEG.
        let (pool, stock) = (
            is_jpeg.then_some(pool),
            Stock::new(if is_jpeg { Allocator::Plain } else { allocator.clone() }),
        );
        let (connection, reasons) =
            keeper.connect(device, routes, &stock, &AtomicBool::new(false))?;
        let (route, source) = (connection.stream.route, &mut info.source);
        (source.capture_route, source.timestamp) =
            (route.name().into(), connection.stamper.describe());
        source.driver = Some(keeper.identity.driver.clone());
        if is_jpeg {
            (source.format, info.copied_bytes_per_frame) =
                (SourceInfo::MJPEG.into(), format.frame_bytes() as u64);
        } else if route == Route::Copied {
            info.copied_bytes_per_frame = format.frame_bytes() as u64;
            info.warnings.push(format!(
                "each frame of {} is copied once, as the other routes failed:{reasons}",
                source.name
            ));
        }

        let (period, is_triggered) = ((1e9 / source.fps) as Nanos, keeper.wanted.is_triggered);
        let longest_silence =
            if is_triggered { Nanos::MAX } else { LONGEST_SILENCE.max(10 * period) };
        let (name, limit) = (source.name.clone(), limit.unwrap_or(u64::MAX));
        if let Some(raw) = raw {
            let sample = connection
                .stream
                .sample()
                .map_err(|error| catalogue::cannot_open(&keeper.path, &error))?;
            info.warnings.extend(sample.and_then(|sample| raw.check_against(&sample)));
            match raw.exposes.then(|| take_over_exposure(&connection.stream.device, period, raw)) {
                Some(Ok(sensor)) => keeper.sensor = Some(sensor),
                Some(Err(why)) => info.warnings.push(format!("the exposure of {name} stays as it is, since {why}: `steadyframe cameras` lists what --control can set")),
                None => {}
            }
        }
        let link = Arc::new(Link {
            name,
            period,
            is_triggered,
            longest_silence,
            limit,
            ..Link::default()
        });
        let ((broken, to_mend), (returned, mended)) =
            (rtrb::RingBuffer::new(1), rtrb::RingBuffer::new(1));
        let intake = CameraIntake {
            link: link.clone(),
            connection: Some(connection),
            broken,
            mended,
            census: Census::default(),
            held: None,
            last_at: 0,
            _stock: stock.clone(),
        };
        let supply = link.clone();
        let keeper: Helper =
            ("keeper", Box::new(move || keeper.keep(&link, &stock, to_mend, returned)));
        Ok(match pool {
            Some(pool) => mjpeg::start(intake, keeper, pool, (format.width, format.height)),
            None => Started { intake: Box::new(intake), supply, helpers: vec![keeper] },
        })
    }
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

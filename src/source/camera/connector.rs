//! Connects to a camera: starts its stream for the first time, and again after an outage.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::buffer_cache::BufferCache;
use super::choice::is_same_rate;
use super::discovery::{self, cannot_open};
use super::mode::Mode;
use super::negotiate::{self, ConfigError};
use super::stamps::{LossDetector, LossEvidence, StampPoint, Stamper};
use super::stream::{FirstFrame, Route, StartError, Stream};
use super::tegra::{CaptureTimeout, Chip};
use crate::base::error::{Error, Result};
use crate::base::time::{self, Nanos, SECOND};
use crate::source::Source;
use crate::source::cadence::rate_meter::RateMeter;
use crate::sys::kthreads::KernelThreads;
use crate::sys::v4l2::{Device, Identity, ModeInfo, Opener, Signal};

const FIRST_FRAME_TIMEOUT: Nanos = 5 * SECOND;
const FIRST_TRIGGER_TIMEOUT: Nanos = 20 * SECOND;
/// Tegra's driver starts one thread that queues a stream's buffers, and one that hands them over.
const TEGRA_THREADS: usize = 2;

/// Returns how long to wait for the first frame of a stream.
pub(super) fn first_frame_timeout(wanted: &Source, mode: &Mode) -> Nanos {
    if wanted.is_triggered {
        FIRST_TRIGGER_TIMEOUT
    } else {
        FIRST_FRAME_TIMEOUT + 3 * mode.period()
    }
}

/// A running stream, with everything that starts afresh when the stream is restarted.
pub(super) struct Connection {
    pub(super) stream: Stream,
    pub(super) stamper: Stamper,
    pub(super) losses: LossDetector,
    pub(super) rate_meter: RateMeter,
    pub(super) driver_threads: KernelThreads,
    /// Declared after `stream`, because the timeout must be restored after the stream has stopped.
    _capture_timeout: Option<CaptureTimeout>,
}

/// Everything that is needed to find one camera, set its mode and start its stream.
pub(super) struct Connector {
    pub(super) wanted: Source,
    pub(super) path: PathBuf,
    pub(super) stable_path: Option<PathBuf>,
    pub(super) identity: Identity,
    /// The modes that the driver lists. The nodes of one USB device may differ in nothing else.
    pub(super) listed_modes: Vec<ModeInfo>,
    /// The mode that was set when the camera was opened. A run cannot change it.
    pub(super) mode: Mode,
    pub(super) follows_signal: bool,
    /// `None` unless the camera is on a Tegra's own input.
    pub(super) chip: Option<Chip>,
    /// Whether the driver's threads are to run under `SCHED_FIFO`.
    pub(super) is_realtime: bool,
    pub(super) opener: Opener,
    /// The folder that holds `/proc` and `/sys`.
    pub(super) root: PathBuf,
}

impl Connector {
    /// Tries the `routes` in turn, and blocks until one delivers a good frame or `stop` is set.
    /// Returns the connection, and a line of text for each route that failed before.
    pub(super) fn connect(
        &self,
        device: Device,
        routes: &[Route],
        cache: &Arc<BufferCache>,
        stop: &AtomicBool,
    ) -> Result<(Box<Connection>, String)> {
        let capture_timeout = CaptureTimeout::set(&device, &self.wanted);
        let mut stream = Stream::new(device, self.mode.clone(), cache.clone());
        let mut failures = String::new();
        for &route in routes {
            match stream.start(route, first_frame_timeout(&self.wanted, &self.mode), stop) {
                Ok(first) => {
                    return Ok((self.new_connection(stream, &first, capture_timeout), failures));
                }
                Err(StartError::Device(error)) => return Err(cannot_open(&self.path, &error)),
                Err(StartError::Route(reason) | StartError::Dequeue(reason)) => {
                    failures += &format!("\n  {}: {reason}", route.name());
                }
            }
        }
        let remedy = if self.wanted.is_strictly_zero_copy {
            "leave out --strict-zero-copy to allow one copy a frame"
        } else {
            "check its cable and mode, and look for its driver's messages in `sudo dmesg`"
        };
        let path = &self.path;
        Err(Error::input(format!("no frame came from {path:?} on any route: {remedy}{failures}")))
    }

    fn new_connection(
        &self,
        stream: Stream,
        first: &FirstFrame,
        capture_timeout: Option<CaptureTimeout>,
    ) -> Box<Connection> {
        let period = self.mode.period();
        let point = StampPoint::of(first, self.chip, self.wanted.readout.map(time::nanos));
        let is_tegra = self.chip.is_some();
        let evidence = match (is_tegra, self.wanted.is_triggered) {
            (false, _) => LossEvidence::Sequence,
            (true, false) => LossEvidence::Stamps,
            (true, true) => LossEvidence::Nothing,
        };
        let driver_threads = if is_tegra {
            KernelThreads::newest(&self.root, &self.identity.card, TEGRA_THREADS)
        } else {
            KernelThreads::default()
        };
        Box::new(Connection {
            stream,
            stamper: Stamper::new(first.frame.stamp, point, period, is_tegra, &self.root),
            losses: LossDetector::new(evidence),
            rate_meter: RateMeter::new(period),
            driver_threads,
            _capture_timeout: capture_timeout,
        })
    }

    /// Gives the driver's threads real-time priority, if the run has it. Otherwise load could delay
    /// a frame before the frame thread ever sees it. The error is a warning for the user.
    pub(super) fn raise_driver_threads(&self, connection: &Connection) -> Result<(), String> {
        if self.is_realtime { connection.driver_threads.set_realtime_priority() } else { Ok(()) }
    }

    /// Makes one attempt to find the camera again, restore its mode and restart it on its `route`.
    pub(super) fn reconnect(
        &self,
        route: Route,
        cache: &Arc<BufferCache>,
        stop: &AtomicBool,
    ) -> Result<Box<Connection>, ConfigError> {
        let Some(device) = self.find_device() else {
            return Err(ConfigError::Unavailable(Error::input("it is not there")));
        };
        let signal = device.adopt_signal();
        if let Err(error) = self.restore_mode(&device, signal) {
            // Without a signal, a grabber's mode says nothing about the mode that it will have.
            if signal == Some(Signal::Absent) {
                return Err(ConfigError::Unavailable(Error::input("it has no signal")));
            }
            return Err(error);
        }
        let (connection, _) =
            self.connect(device, &[route], cache, stop).map_err(ConfigError::Unavailable)?;
        Ok(connection)
    }

    /// Opens the camera wherever it is now. The number of its node may have changed.
    fn find_device(&self) -> Option<Device> {
        let mut paths = Vec::from_iter(self.stable_path.clone());
        paths.push(self.path.clone());
        paths.extend(discovery::video_nodes());
        paths.iter().find_map(|path| {
            let device = discovery::open_camera(&self.opener, path).ok()?;
            self.is_same_camera(&device, path).then_some(device)
        })
    }

    fn is_same_camera(&self, device: &Device, path: &Path) -> bool {
        let Identity { driver, card, bus } = &device.identity;
        // A camera that the user named by its id may come back on another port.
        let may_change_port = path == self.path && path.starts_with("/dev/v4l/by-id");
        let codes =
            |modes: &[ModeInfo]| modes.iter().map(|mode| mode.code.0).collect::<BTreeSet<_>>();
        *driver == self.identity.driver
            && *card == self.identity.card
            && (may_change_port || *bus == self.identity.bus)
            && (self.follows_signal || codes(&device.modes()) == codes(&self.listed_modes))
    }

    /// Configures the device as at the start, and checks that this gives the run's mode again.
    fn restore_mode(&self, device: &Device, signal: Option<Signal>) -> Result<(), ConfigError> {
        let mode = negotiate::configure(device, signal, &self.path, &self.wanted)?.mode;
        // The rate need only be close, and the data offsets are not known before a frame has come.
        let has_same_rate = is_same_rate(mode.period() as f64, self.mode.period() as f64);
        let comparable =
            Mode { fps: self.mode.fps, ..mode.clone() }.with_data_offsets(self.mode.data_offsets);
        if has_same_rate && comparable.as_ref() == Some(&self.mode) {
            return Ok(());
        }
        let message = format!("it gives {mode} now, and not {}", self.mode);
        Err(ConfigError::Mismatch(Error::input(message)))
    }
}

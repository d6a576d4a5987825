//! Connects a camera, and again after each outage, on a thread that may block and log.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::buffer_cache::BufferCache;
use super::catalogue::{self, cannot_open};
use super::choice::is_same_rate;
use super::clock::{Point, Stamper};
use super::losses::{LossEvidence, Losses};
use super::mode::Mode;
use super::negotiate::{self, Unconfigured};
use super::sensor::Sensor;
use super::state::CameraState;
use super::stream::{Proof, Refusal, Route, Stream};
use super::tegra::{CaptureTimeout, Chip};
use crate::base::error::{Error, Result};
use crate::base::time::{self, MILLISECOND, Micros, Nanos, SECOND};
use crate::source::rate::RateMeter;
use crate::source::{Source, SourceControl};
use crate::sys::kthreads::KernelThreads;
use crate::sys::v4l2::{Device, Identity, ModeInfo, Opener, Signal};

const FIRST_FRAME: Nanos = 5 * SECOND;
const FIRST_TRIGGER: Nanos = 20 * SECOND;
const BACK_OFF: std::ops::RangeInclusive<Nanos> = 100 * MILLISECOND..=2 * SECOND;
/// A camera that is back in another mode gets so long to return to its own: a sender may pass
/// through others as it starts.
const LONGEST_IN_ANOTHER_MODE: Nanos = 2 * SECOND;
/// Tegra's driver starts one thread that queues a stream's buffers, and one that hands them over.
const TEGRA_THREADS: usize = 2;
/// A loose cable could otherwise fill the log.
const OUTAGES_LOGGED: u64 = 10;

/// For a stream's first frame.
pub(super) fn patience(wanted: &Source, mode: &Mode) -> Nanos {
    if wanted.is_triggered { FIRST_TRIGGER } else { FIRST_FRAME + 3 * mode.period() }
}

pub(super) struct Connection {
    pub(super) stream: Stream,
    pub(super) stamper: Stamper,
    pub(super) losses: Losses,
    pub(super) rate: RateMeter,
    pub(super) driver_threads: KernelThreads,
    /// After `stream`, so that it is put back once that has stopped.
    _timeout: Option<CaptureTimeout>,
}

pub(super) enum Outage {
    Failed(io::Error),
    Silent,
    SignalChanged,
}

pub(super) type Broken = (Box<Connection>, Outage);

pub(super) struct Reconnector {
    pub(super) wanted: Source,
    pub(super) path: PathBuf,
    pub(super) stable_path: Option<PathBuf>,
    pub(super) identity: Identity,
    /// The nodes of one USB device may differ in nothing else.
    pub(super) modes: Vec<ModeInfo>,
    pub(super) mode: Mode,
    pub(super) follows_signal: bool,
    pub(super) chip: Option<Chip>,
    /// Whether the driver's threads are to run under `SCHED_FIFO`.
    pub(super) is_realtime: bool,
    pub(super) opener: Opener,
    /// Of `/sys`.
    pub(super) root: PathBuf,
    /// If its exposure is automatic.
    pub(super) sensor: Option<Arc<Sensor>>,
}

impl Reconnector {
    /// Tries each of `routes`, and returns also why the earlier ones failed.
    pub(super) fn connect(
        &self,
        device: Device,
        routes: &[Route],
        cache: &Arc<BufferCache>,
        stop: &AtomicBool,
    ) -> Result<(Box<Connection>, String)> {
        let wanted = &self.wanted;
        let timeout = CaptureTimeout::set(&device, wanted);
        let mut stream = Stream::new(device, self.mode.clone(), cache.clone());
        let mut reasons = String::new();
        for &route in routes {
            match stream.start(route, patience(wanted, &self.mode), stop) {
                Ok(proof) => return Ok((self.connection(stream, &proof, timeout), reasons)),
                Err(Refusal::Device(error)) => return Err(cannot_open(&self.path, &error)),
                Err(Refusal::Route(reason) | Refusal::Stream(reason)) => {
                    reasons += &format!("\n  {}: {reason}", route.name())
                }
            }
        }
        let remedy = match wanted.is_strictly_zero_copy {
            true => "leave out --strict-zero-copy to allow one copy a frame",
            false => "check its cable and mode, and look for its driver's messages in `sudo dmesg`",
        };
        Err(Error::input(format!(
            "no frame came from {:?} on any route: {remedy}{reasons}",
            self.path
        )))
    }

    fn connection(
        &self,
        stream: Stream,
        proof: &Proof,
        timeout: Option<CaptureTimeout>,
    ) -> Box<Connection> {
        let period = self.mode.period();
        let point = Point::of(proof, self.chip, self.wanted.readout.map(time::nanos));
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
            stamper: Stamper::new(proof.frame.stamp, point, period, is_tegra, &self.root),
            losses: Losses::new(evidence),
            rate: RateMeter::new(period),
            driver_threads,
            _timeout: timeout,
        })
    }

    /// With `--realtime`, or load could delay a frame before our thread ever sees it.
    pub(super) fn raise_driver_threads(&self, connection: &Connection) -> Result<(), String> {
        if self.is_realtime { connection.driver_threads.run_first() } else { Ok(()) }
    }

    /// Its number may have changed; and its port, if the user named it by its id.
    fn find_again(&self) -> Option<Device> {
        let mut paths =
            self.stable_path.iter().chain([&self.path]).cloned().chain(catalogue::nodes());
        paths.find_map(|path| {
            let device = catalogue::open(&self.opener, &path).ok()?;
            let may_move = path == self.path && path.starts_with("/dev/v4l/by-id");
            let bus = if may_move { &self.identity } else { &device.identity }.bus.clone();
            let codes =
                |modes: &[ModeInfo]| modes.iter().map(|mode| mode.code.0).collect::<BTreeSet<_>>();
            let is_it = Identity { bus, ..device.identity.clone() } == self.identity
                && (self.follows_signal || codes(&device.modes()) == codes(&self.modes));
            is_it.then_some(device)
        })
    }

    fn reconnect(
        &self,
        route: Route,
        cache: &Arc<BufferCache>,
        state: &CameraState,
    ) -> Result<Box<Connection>, Unconfigured> {
        let absent = || Unconfigured::Unavailable(Error::input("it is not there"));
        let device = self.find_again().ok_or_else(absent)?;
        let signal = device.adopt_signal();
        self.restore_mode(&device, signal).map_err(|why| match signal {
            Some(Signal::Absent) => Unconfigured::Unavailable(Error::input("it has no signal")),
            _ => why,
        })?;
        let connected = self.connect(device, &[route], cache, &state.stopped);
        connected.map(|(connection, _)| connection).map_err(Unconfigured::Unavailable)
    }

    fn restore_mode(&self, device: &Device, signal: Option<Signal>) -> Result<(), Unconfigured> {
        let mode = negotiate::configure(device, signal, &self.path, &self.wanted)?.mode;
        let has_same_rate = is_same_rate(mode.period() as f64, self.mode.period() as f64);
        let same_but_for_rate = Mode { fps: self.mode.fps, ..mode.clone() };
        if has_same_rate
            && same_but_for_rate.with_data_offsets(self.mode.data_offsets).as_ref()
                == Some(&self.mode)
        {
            return Ok(());
        }
        Err(Error::input(format!("it gives {mode} now, and not {}", self.mode)).into())
    }

    pub(super) fn keep(
        &self,
        state: &Arc<CameraState>,
        cache: &Arc<BufferCache>,
        mut broken: rtrb::Consumer<Broken>,
        mut mended: rtrb::Producer<Box<Connection>>,
    ) {
        loop {
            state.reconnector.wait_for(|| state.is_stopped() || !broken.is_empty());
            let Ok((connection, outage)) = broken.pop() else { return };
            let name = &state.name;
            let route = connection.stream.route;
            let began_at = time::now();
            cache.allocator.serve_this_thread();
            self.sensor.iter().for_each(|sensor| sensor.detach());
            drop(connection);
            let what = match outage {
                Outage::Silent => {
                    format!(
                        "{name} has sent no good frame for {}",
                        Micros::of(state.longest_silence)
                    )
                }
                Outage::SignalChanged => format!("the signal of {name} changed"),
                Outage::Failed(error) if error.raw_os_error() == Some(libc::ENODEV) => {
                    format!("{name} was unplugged")
                }
                Outage::Failed(error) => format!("{name} failed: {error}"),
            };
            let outages = state.outages.fetch_add(1, SeqCst) + 1;
            if self.wanted.fails_on_outage {
                let error = Error::input(format!(
                    "{what}. Check its cable and power; without --no-reconnect the run waits for it"
                ));
                state.set_error(Some(error));
                return state.stop();
            }
            let level = if outages <= OUTAGES_LOGGED || outages.is_power_of_two() {
                log::Level::Warn
            } else {
                log::Level::Debug
            };
            log::log!(
                level,
                "{what} (outage {outages}). Its frames count as lost until it is back"
            );
            let Some(connection) = self.await_return(route, cache, state, level) else { return };
            log::log!(level, "{name} is back, after {}", Micros::of(time::now() - began_at));
            // A refusal was reported for the first stream.
            let _ = self.raise_driver_threads(&connection);
            // If that is refused, so will the next change be, which the tuner logs.
            self.sensor.iter().for_each(|sensor| _ = sensor.attach(&connection.stream.device));
            let _ = mended.push(connection);
            state.frame_thread.notify();
        }
    }

    /// `None` if the run has ended, or must.
    fn await_return(
        &self,
        route: Route,
        cache: &Arc<BufferCache>,
        state: &CameraState,
        level: log::Level,
    ) -> Option<Box<Connection>> {
        let mut pause = *BACK_OFF.start();
        let mut has_said_why = false;
        let mut unsuited_since = None;
        loop {
            let until = time::now() + pause;
            while time::now() < until {
                let epoch = state.reconnector.epoch();
                if state.is_stopped() {
                    return None;
                }
                state.reconnector.wait(epoch, Some(until));
            }
            let attempt = self.reconnect(route, cache, state);
            if let Err(Unconfigured::Unsuited(why)) = attempt {
                // At once, so that a run which ends meanwhile fails too.
                state.set_error(Some(Error::input(format!(
                    "{} is back, but a run cannot change its mode, so start it again: {why}",
                    state.name
                ))));
                let since = *unsuited_since.get_or_insert(time::now());
                if time::now() - since >= LONGEST_IN_ANOTHER_MODE {
                    state.stop();
                }
                pause = *BACK_OFF.start();
                continue;
            }
            unsuited_since = None;
            state.set_error(None);
            match attempt.map_err(Error::from) {
                Ok(connection) => return Some(connection),
                Err(error)
                    if pause == *BACK_OFF.end() && !std::mem::replace(&mut has_said_why, true) =>
                {
                    log::log!(level, "still waiting for {}: {error}", state.name);
                }
                Err(_) => {}
            }
            pause = (2 * pause).min(*BACK_OFF.end());
        }
    }
}

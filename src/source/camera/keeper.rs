//! Connects a camera, and again after each outage, on a thread that may block and log.
// The lock is between the keeper and whoever closes the run. The frame thread never takes it.
#![allow(clippy::disallowed_types)]

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};

use super::catalogue::{self, cannot_open};
use super::clock::Stamper;
use super::losses::Losses;
use super::negotiate::{self, Mode};
use super::sensor::Sensor;
use super::stock::Stock;
use super::stream::{Refusal, Route, Stream};
use crate::error::{Error, Result};
use crate::ledger::Census;

use crate::source::{Source, Supply};
use crate::sys::bell::Bell;
use crate::sys::v4l2::{Device, Identity, ModeInfo, Opener};
use crate::time::{self, MILLISECOND, Micros, Nanos, SECOND};

const FIRST_FRAME: Nanos = 5 * SECOND;
const FIRST_TRIGGER: Nanos = 20 * SECOND;
const BACK_OFF: std::ops::RangeInclusive<Nanos> = 100 * MILLISECOND..=2 * SECOND;
/// A loose cable could otherwise fill the log.
const OUTAGES_LOGGED: u64 = 10;

/// For a stream's first frame.
pub(super) fn patience(wanted: &Source, mode: &Mode) -> Nanos {
    if wanted.is_triggered {
        FIRST_TRIGGER
    } else {
        FIRST_FRAME + (3e9 / mode.fps.unwrap_or(30.0)) as Nanos
    }
}

pub(super) struct Connection {
    pub(super) stream: Stream,
    pub(super) stamper: Stamper,
    pub(super) losses: Losses,
}

pub(super) enum Outage {
    Failed(io::Error),
    Silent,
}

pub(super) type Broken = (Box<Connection>, Outage);

/// What the frame thread, the keeper and whoever ends the run share.
#[derive(Default)]
pub(super) struct Link {
    pub(super) name: String,
    pub(super) period: Nanos,
    pub(super) is_triggered: bool,
    pub(super) longest_silence: Nanos,
    pub(super) limit: u64,
    pub(super) is_out: AtomicBool,
    pub(super) inferred: AtomicU64,
    pub(super) keeper: Bell,
    pub(super) frame_thread: Bell,
    /// The census's total, lost and corrupt, and when the last frame came.
    pub(super) counts: [AtomicU64; 4],
    pub(super) outages: AtomicU64,
    pub(super) stopped: AtomicBool,
    pub(super) error: Mutex<Option<Error>>,
}

impl Link {
    /// The total first, and it is read last, so that it always covers the other two.
    pub(super) fn publish(&self, Census { total, lost, corrupt }: Census, last_at: Nanos) {
        self.counts
            .iter()
            .zip([total, lost, corrupt, last_at])
            .for_each(|(word, value)| word.store(value, SeqCst));
    }

    pub(super) fn frames_missing_since(&self, last_at: Nanos) -> u64 {
        if self.is_triggered || last_at == 0 {
            0
        } else {
            time::now().saturating_sub(last_at) / self.period
        }
    }
}

impl Supply for Link {
    fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.keeper.ring();
        self.frame_thread.ring();
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    fn close(&self) -> (Census, Vec<String>, Option<Error>) {
        self.stop();
        let [last_at, corrupt, lost, total] =
            [3, 2, 1, 0].map(|index| self.counts[index].load(SeqCst));
        // A camera that fell silent just before the end has not been given up yet.
        let is_out = self.is_out.load(SeqCst)
            || self.frames_missing_since(last_at) * self.period > SECOND && total < self.limit;
        let missing =
            if is_out { self.frames_missing_since(last_at).min(self.limit - total) } else { 0 };
        let (outages, inferred, name) =
            (self.outages.load(SeqCst), self.inferred.load(SeqCst) + missing, &self.name);
        let warnings = [
            (outages > 0).then(|| {
                format!("outages of {name}: {outages}. Check its cable and power, and `dmesg`")
            }),
            (inferred > 0).then(|| {
                format!("{inferred} of the lost frames are inferred from the time that passed")
            }),
        ];
        let error = self.error.lock().unwrap_or_else(PoisonError::into_inner).clone();
        (
            Census { total: total + missing, lost: lost + missing, corrupt },
            warnings.into_iter().flatten().collect(),
            error,
        )
    }
}

pub(super) struct Keeper {
    pub(super) wanted: Source,
    pub(super) path: PathBuf,
    pub(super) stable_path: Option<PathBuf>,
    pub(super) identity: Identity,
    /// The nodes of one USB device may differ in nothing else.
    pub(super) modes: Vec<ModeInfo>,
    pub(super) mode: Mode,
    pub(super) opener: Opener,
    /// Of `/sys`.
    pub(super) root: PathBuf,
    /// If its exposure is automatic.
    pub(super) sensor: Option<Arc<Sensor>>,
}

impl Keeper {
    /// Tries each of `routes`, and returns also why the earlier ones failed.
    pub(super) fn connect(
        &self,
        device: Device,
        routes: &[Route],
        stock: &Arc<Stock>,
        stop: &AtomicBool,
    ) -> Result<(Box<Connection>, String)> {
        let (is_tegra, wanted, mut reasons) = (device.is_tegra(), &self.wanted, String::new());
        let patience = patience(wanted, &self.mode);
        let mut stream = Stream::new(device, self.mode.clone(), stock.clone());
        for &route in routes {
            match stream.start(route, patience, stop) {
                Ok(first) => {
                    let stamper = Stamper::find(
                        &first,
                        is_tegra,
                        wanted.readout.map(time::nanos),
                        &self.root,
                    );
                    return Ok((
                        Box::new(Connection {
                            stream,
                            stamper,
                            losses: Losses::new(is_tegra && !wanted.is_triggered),
                        }),
                        reasons,
                    ));
                }
                Err(Refusal::Device(error)) => return Err(cannot_open(&self.path, &error)),
                Err(Refusal::Route(reason)) => {
                    reasons += &format!("\n  {}: {reason}", route.name())
                }
            }
        }
        let remedy = match wanted.is_strictly_zero_copy {
            true => "leave out --strict-zero-copy to allow one copy a frame",
            false => "check its cable and mode, and look for its driver's messages in `dmesg`",
        };
        Err(Error::input(format!(
            "no frame came from {:?} on any route: {remedy}{reasons}",
            self.path
        )))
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
                && codes(&device.modes()) == codes(&self.modes);
            is_it.then_some(device)
        })
    }

    fn reconnect(&self, route: Route, stock: &Arc<Stock>, link: &Link) -> Result<Box<Connection>> {
        let device = self.find_again().ok_or_else(|| Error::input("it is not there"))?;
        if negotiate::configure(&device, &self.path, &self.wanted)?
            .with_data_offsets(self.mode.data_offsets)
            .as_ref()
            != Some(&self.mode)
        {
            return Err(Error::input("it has another mode than before: start the run again"));
        }
        self.connect(device, &[route], stock, &link.stopped).map(|(connection, _)| connection)
    }

    pub(super) fn keep(
        &self,
        link: &Arc<Link>,
        stock: &Arc<Stock>,
        mut broken: rtrb::Consumer<Broken>,
        mut mended: rtrb::Producer<Box<Connection>>,
    ) {
        loop {
            link.keeper.wait_for(|| link.is_stopped() || !broken.is_empty());
            let Ok((connection, outage)) = broken.pop() else { return };
            let (name, route, began_at) = (&link.name, connection.stream.route, time::now());
            stock.allocator.serve_this_thread();
            self.sensor.iter().for_each(|sensor| sensor.detach());
            drop(connection);
            let what = match outage {
                Outage::Silent => {
                    format!("{name} has sent nothing for {}", Micros::of(link.longest_silence))
                }
                Outage::Failed(error) if error.raw_os_error() == Some(libc::ENODEV) => {
                    format!("{name} was unplugged")
                }
                Outage::Failed(error) => format!("{name} failed: {error}"),
            };
            let outages = link.outages.fetch_add(1, SeqCst) + 1;
            if self.wanted.fails_on_outage {
                let error = Error::input(format!(
                    "{what}. Check its cable and power; without --no-reconnect the run waits for it"
                ));
                *link.error.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
                return link.stop();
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
            let Some(connection) = self.await_return(route, stock, link, level) else { return };
            log::log!(level, "{name} is back, after {}", Micros::of(time::now() - began_at));
            // If that is refused, so will the next change be, which the tuner logs.
            self.sensor.iter().for_each(|sensor| _ = sensor.attach(&connection.stream.device));
            let _ = mended.push(connection);
            link.frame_thread.ring();
        }
    }

    fn await_return(
        &self,
        route: Route,
        stock: &Arc<Stock>,
        link: &Link,
        level: log::Level,
    ) -> Option<Box<Connection>> {
        let (mut pause, mut has_said_why) = (*BACK_OFF.start(), false);
        loop {
            let until = time::now() + pause;
            while time::now() < until {
                let heard = link.keeper.listen();
                if link.is_stopped() {
                    return None;
                }
                link.keeper.wait(heard, Some(until));
            }
            match self.reconnect(route, stock, link) {
                Ok(connection) => return Some(connection),
                Err(error)
                    if pause == *BACK_OFF.end() && !std::mem::replace(&mut has_said_why, true) =>
                {
                    log::log!(level, "still waiting for {}: {error}", link.name);
                }
                Err(_) => {}
            }
            pause = (2 * pause).min(*BACK_OFF.end());
        }
    }
}

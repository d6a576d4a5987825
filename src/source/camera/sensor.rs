//! A raw sensor's controls for exposure and gain.
// The lock is between the tuner and the keeper. The frame thread takes it only in its set-up.
#![allow(clippy::disallowed_types)]

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::controls::given_value;
use super::tegra;
use crate::base::time::{MICROSECOND, Nanos};
use crate::raw::{Exposure, Knob, Setting};
use crate::source::Source;
use crate::sys::v4l2::{ControlInfo, Device};

/// The best first, each with its unit. The last counts rows, and its driver ends it at the period.
const TIMES: [(u32, Option<Nanos>); 3] = [
    (tegra::EXPOSURE, Some(MICROSECOND)),
    (0x009a_0902, Some(100 * MICROSECOND)),
    (0x0098_0911, None),
];
/// Tegra's, the analogue one, and the general one.
const GAINS: [u32; 3] = [tegra::GAIN, 0x009e_0903, 0x0098_0913];
/// The camera's own automatic exposure and gain, each with the value that switches it off.
const AUTOMATICS: [(u32, i64); 2] = [(0x009a_0901, 1), (0x0098_0912, 0)];

/// Whether the user set its exposure or gain, or the camera's own automatics.
pub(super) fn is_exposed_by_hand(device: &Device, wanted: &Source) -> bool {
    let ids = TIMES.map(|(id, _)| id).into_iter().chain(GAINS).chain(AUTOMATICS.map(|(id, _)| id));
    let is_by_hand = |control: &ControlInfo| {
        ids.clone().any(|id| id == control.id) && given_value(wanted, control).is_some()
    };
    device.controls().iter().any(is_by_hand)
}

pub(super) struct Sensor {
    time: ControlInfo,
    gain: Option<ControlInfo>,
    /// The device, unless it is away, and the setting that it is to have.
    state: Mutex<(Option<Device>, Setting)>,
}

impl Sensor {
    /// For a device that is streaming, as only then are the ranges known. `None` if it has no
    /// control for its exposure.
    pub(super) fn find(device: &Device, period: Nanos) -> Option<(Arc<Self>, Exposure)> {
        let controls = device.controls();
        let usable =
            |id: u32| controls.iter().find(|it| it.id == id && it.most > it.least).cloned();
        let (time, unit) = TIMES.into_iter().find_map(|(id, unit)| Some((usable(id)?, unit)))?;
        let gain = GAINS.into_iter().find_map(usable);
        let knob = |it: &ControlInfo, most: i64| {
            let highest = if device.is_tegra() { tegra::highest_effective(it) } else { it.most };
            Knob { range: it.least..=highest.min(most), step: it.step as i64 }
        };
        let value = |it: &ControlInfo| it.value.unwrap_or(it.default);
        let exposure = Exposure::new(
            knob(&time, unit.map_or(i64::MAX, |unit| (period / unit) as i64)),
            gain.as_ref().map_or(Knob::FIXED, |gain| knob(gain, i64::MAX)),
            Setting { time: value(&time), gain: gain.as_ref().map_or(1, value) },
        );
        Some((Arc::new(Self { time, gain, state: Mutex::new((None, exposure.setting)) }), exposure))
    }

    fn state(&self) -> MutexGuard<'_, (Option<Device>, Setting)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the exposure over from the camera, and restores the setting.
    pub(super) fn attach(&self, device: &Device) -> io::Result<()> {
        for control in device.controls() {
            let off = AUTOMATICS.iter().find(|(id, _)| *id == control.id);
            off.map(|&(_, off)| device.set_control(&control, off));
        }
        let mut state = self.state();
        state.0 = Some(device.clone());
        self.send(device, state.1)
    }

    /// A descriptor that stays open would keep the camera from coming back under its number.
    pub(super) fn detach(&self) {
        self.state().0 = None;
    }

    pub(super) fn set(&self, setting: Setting) -> io::Result<()> {
        let mut state = self.state();
        state.1 = setting;
        match state.0.as_ref().map(|device| self.send(device, setting)) {
            // The keeper will say so.
            Some(Err(error)) if error.raw_os_error() != Some(libc::ENODEV) => Err(error),
            _ => Ok(()),
        }
    }

    fn send(&self, device: &Device, Setting { time, gain }: Setting) -> io::Result<()> {
        device.set_control(&self.time, time)?;
        self.gain.iter().try_for_each(|control| device.set_control(control, gain).map(drop))
    }
}

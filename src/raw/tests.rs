//! Tests the automatic loops against a simulated sensor, through the CPU backend's own `unpack` and `stats`.

use std::collections::VecDeque;

use super::exposure::{AutoExposure, ControlRange, ExposureSetting};
use super::setup::StartedRaw;
use super::tuner::Tuner;
use super::*;
use crate::image::{FrameFormat, Gains, Gamma, PixelFormat, RawSettings};
use crate::plan::Totals;
use crate::tools::selftest::totals_of;

const SIZE: (u32, u32) = (64, 48);
const PERIOD_US: i64 = 33_333;
/// The response of a green-tinted sensor to white.
const COLOUR_CAST: [f64; 3] = [0.5, 1.0, 0.65];
const BLACK: u32 = 64;

struct Simulation {
    /// The brightness of the light. At 1, a reflectance of 1 fills the range in a whole period at
    /// the least gain.
    light: f64,
    /// Gives the reflectance at a pixel.
    scene: fn(u32, u32) -> f64,
    /// Gives the factor for a value of the gain's control.
    gain_curve: fn(i64) -> f64,
    /// The settings of the next frames. The last is the one that was sent last.
    pending: VecDeque<ExposureSetting>,
    sent: crossbeam_channel::Receiver<ExposureSetting>,
    tuning: Tuning,
    tuner: Tuner,
    frame: u64,
    random: fastrand::Rng,
}

/// What one simulated frame had.
#[derive(Debug)]
struct Seen {
    setting: ExposureSetting,
    mean_light: f64,
    mean_levels: [f64; 3],
}

impl Simulation {
    fn new(
        light: f64,
        scene: fn(u32, u32) -> f64,
        gain: ControlRange,
        gain_curve: fn(i64) -> f64,
    ) -> Self {
        let origin = Origin::Camera { alignment: Alignment::V4l2, is_exposed_by_hand: false };
        let options = RawOptions { black_level: Some(BLACK), ..RawOptions::default() };
        let format = FrameFormat::new(PixelFormat::Rggb10, SIZE, None).unwrap();
        let mut raw = Raw::new(options, &format, &origin).unwrap().unwrap();
        let exposure = AutoExposure::new(
            ControlRange { range: 19..=PERIOD_US, step: 19 },
            gain,
            ExposureSetting { time: 2495, gain: 0 },
        );
        let (send, sent) = crossbeam_channel::unbounded();
        let pending = [exposure.setting; 3].into();
        raw.exposure = Some((
            exposure,
            Box::new(move |setting| send.send(setting).map_err(std::io::Error::other)),
        ));
        let StartedRaw { tuning, tuner, .. } = raw.start();
        Self {
            light,
            scene,
            gain_curve,
            pending,
            sent,
            tuning,
            tuner: tuner.unwrap(),
            frame: 0,
            random: fastrand::Rng::with_seed(2),
        }
    }

    fn linear(light: f64, scene: fn(u32, u32) -> f64) -> Self {
        Self::new(light, scene, ControlRange { range: 16..=256, step: 1 }, |gain| {
            gain as f64 / 16.0
        })
    }

    fn frames(&mut self, count: usize) -> Vec<Seen> {
        (0..count).map(|_| self.frame()).collect()
    }

    /// Simulates one frame. A setting that is sent after it first shows three frames later.
    fn frame(&mut self) -> Seen {
        let mut format = FrameFormat::new(PixelFormat::Rggb10, SIZE, None).unwrap();
        format.gamma = Gamma::Srgb;
        let setting = self.pending.pop_front().unwrap();
        let exposed =
            self.light * setting.time as f64 / PERIOD_US as f64 * (self.gain_curve)(setting.gain);
        let sample = |at: u32| {
            let x = at % SIZE.0;
            let y = at / SIZE.0;
            let signal = exposed
                * (self.scene)(x, y)
                * COLOUR_CAST[(x % 2 + y % 2) as usize]
                * f64::from(1023 - BLACK);
            let noise = (self.random.f64() - 0.5) * (3.0 + signal.sqrt() / 2.0);
            ((f64::from(BLACK) + signal + noise).round().min(1023.0) as u16).to_le_bytes()
        };
        let frame: Vec<_> = (0..SIZE.0 * SIZE.1).flat_map(sample).collect();
        let RawSettings { gains, scale } = self.tuning.for_frame(RawSettings::default());
        let totals: Totals = totals_of(format, &frame, scale.levels(gains));
        self.tuning.report(self.frame, gains, || Some(totals));
        assert!(self.tuner.tune().unwrap());
        self.pending.push_back(self.sent.try_recv().unwrap_or(self.pending[1]));
        self.frame += 1;

        let pixels = f64::from(SIZE.0 * SIZE.1);
        let light = (0..)
            .zip(totals.histogram)
            .map(|(level, count)| f64::from(count) * Gamma::Srgb.light_of(level.into()));
        Seen {
            setting,
            mean_light: light.sum::<f64>() / pixels,
            mean_levels: totals.channel_sums.map(|sum| sum as f64 / pixels),
        }
    }
}

const SCENES: [fn(u32, u32) -> f64; 3] = [
    |_, _| 0.18,
    |x, y| 0.02 + 0.5 * f64::from((x / 8 + y / 8) % 4) / 3.0,
    // A window in a dim room.
    |x, _| if x < 8 { 3.0 } else { 0.08 },
];

struct Settling {
    /// The number of frames until the setting changed for the last time.
    frames: usize,
    /// How often the exposure changed direction until then.
    turns: usize,
}

fn settling(seen: &[Seen], gain_curve: fn(i64) -> f64) -> Settling {
    let totals: Vec<_> = seen
        .iter()
        .map(|Seen { setting, .. }| setting.time as f64 * gain_curve(setting.gain))
        .collect();
    let directions: Vec<_> =
        totals.windows(2).filter(|pair| pair[0] != pair[1]).map(|pair| pair[0] < pair[1]).collect();
    let last_change = totals.windows(2).rposition(|pair| pair[0] != pair[1]).map_or(0, |at| at + 1);
    let turns = directions.windows(2).filter(|pair| pair[0] != pair[1]).count();
    Settling { frames: last_change, turns }
}

#[test]
fn exposure_settles_within_20_frames_of_a_sixteenfold_change_and_never_turns_back() {
    let mut slowest = 0;
    for (scene, dim) in
        SCENES.into_iter().flat_map(|scene| [0.1, 0.4, 1.5, 9.0].map(|dim| (scene, dim)))
    {
        let mut simulation = Simulation::linear(dim, scene);
        simulation.frames(40);
        for light in [16.0 * dim, dim] {
            simulation.light = light;
            let seen = simulation.frames(60);
            let Settling { frames, turns } = settling(&seen, simulation.gain_curve);
            assert!(
                frames <= 20 && turns == 0,
                "{frames} frames, {turns} turns at {light}: {seen:.2?}"
            );
            assert!((0.16..0.203).contains(&seen[20].mean_light), "{:?} at {light}", seen[20]);
            let is_in_order = |Seen { setting, .. }: &Seen| {
                setting.time <= PERIOD_US && (setting.gain == 16 || setting.time > PERIOD_US - 19)
            };
            assert!(seen.iter().all(is_in_order), "time comes before gain, up to the period");
            slowest = slowest.max(frames);
        }
    }
    println!("the slowest took {slowest} frames");
}

#[test]
fn a_grey_scene_comes_out_grey_from_a_tinted_sensor() {
    for scene in SCENES {
        let seen = Simulation::linear(2.0, scene).frames(40);
        let tint = |Seen { mean_levels: [red, green, blue], .. }: &Seen| {
            (red / green - 1.0).abs().max((blue / green - 1.0).abs())
        };
        assert!(
            tint(&seen[0]) > 0.15 && seen[20..].iter().all(|seen| tint(seen) < 0.03),
            "{seen:.1?}"
        );
        println!("tint {:.4}", seen[20..].iter().map(tint).fold(0.0, f64::max));
    }
}

#[test]
fn gains_in_decibels_of_any_span_and_coarse_steps_come_to_rest() {
    let decibels = |most| ControlRange { range: 0..=most, step: 3 };
    for (gain, gain_curve) in [
        (decibels(240), (|gain| 10_f64.powf(gain as f64 / 200.0)) as fn(i64) -> f64),
        (decibels(480), |gain| 10_f64.powf(gain as f64 / 200.0)),
        (decibels(999), |gain| 10_f64.powf(gain as f64 / 200.0)),
        (ControlRange { range: 1..=16, step: 1 }, |gain| gain as f64),
    ] {
        for light in [0.11, 0.29, 0.7, 500.0] {
            let seen = Simulation::new(light, SCENES[1], gain.clone(), gain_curve).frames(100);
            assert!(
                settling(&seen, gain_curve).frames < 50
                    && (0.12..0.26).contains(&seen[99].mean_light),
                "{gain:?} at {light}: {seen:.2?}"
            );
        }
    }
}

#[test]
fn in_the_dark_the_controls_rest_at_their_limits_and_gains_set_by_hand_stay() {
    let mut simulation = Simulation::linear(0.0, SCENES[0]);
    assert_eq!(simulation.frames(30)[29].setting, ExposureSetting { time: 33_326, gain: 256 });
    assert_eq!(simulation.tuning.for_frame(RawSettings::default()).gains, Gains::NEUTRAL);
    simulation.tuning.raw_controls.set_by_hand([2.0, 1.0, 0.5]).unwrap();
    simulation.light = 1.0;
    simulation.frames(30);
    assert_eq!(simulation.tuning.for_frame(RawSettings::default()).gains.to_rgb(), [2.0, 1.0, 0.5]);
}

//! The thread that runs the loops, on the totals of `stats` that the frame thread hands it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::balance::rebalanced;
use super::{Exposure, Scaler, Setting};
use crate::base::error::Result;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::image::{Gains, Gamma, RawSettings, Scale};
use crate::plan::Totals;
use crate::sys::event_count::EventCount;

/// How soon the thread notices the end of the run.
const LONGEST_WAIT: Nanos = 50 * MILLISECOND;
const CLIPPED_FROM: usize = 250;
/// In the word of the gains: no loop may change them.
const BY_HAND: u64 = 1 << 63;

/// Sends a setting to a sensor. It may block.
pub(crate) type Control = Box<dyn FnMut(Setting) -> io::Result<()> + Send>;

/// What the frame thread, the tuner and the user share.
pub(crate) struct RawControls {
    gains: AtomicU64,
    newest_frame: AtomicU64,
    readings: EventCount,
}

impl RawControls {
    pub(crate) fn set_by_hand(&self, gains: [f32; 3]) -> Result<()> {
        Gains::new(gains).map(|gains| self.gains.store(gains.0 | BY_HAND, SeqCst))
    }
}

struct Reading {
    frame: u64,
    gains: Gains,
    totals: Totals,
}

/// The frame thread's end. No method allocates, or takes a lock.
pub(crate) struct Tuning {
    /// Of a raw format.
    pub(crate) scaler: Option<Scaler>,
    pub(crate) raw_controls: Arc<RawControls>,
    /// Whether saved frames keep the gains that they had.
    keeps_saved_gains: bool,
    readings: Option<rtrb::Producer<Reading>>,
}

pub(crate) struct Tuner {
    raw_controls: Arc<RawControls>,
    readings: rtrb::Consumer<Reading>,
    gamma: Gamma,
    balances: bool,
    exposure: Option<(Exposure, Control)>,
}

/// For a format that is not raw.
impl Default for Tuning {
    fn default() -> Self {
        Self::new(None, Gains::NEUTRAL, false)
    }
}

impl Tuning {
    pub(super) fn new(scaler: Option<Scaler>, gains: Gains, keeps_saved_gains: bool) -> Self {
        let raw_controls = Arc::new(RawControls {
            gains: gains.0.into(),
            newest_frame: 0.into(),
            readings: EventCount::default(),
        });
        Self { scaler, raw_controls, keeps_saved_gains, readings: None }
    }

    pub(super) fn tuner(
        &mut self,
        gamma: Gamma,
        balances: bool,
        exposure: Option<(Exposure, Control)>,
    ) -> Tuner {
        // One, so that the tuner never works on old frames.
        let (producer, readings) = rtrb::RingBuffer::new(1);
        self.readings = Some(producer);
        Tuner { raw_controls: self.raw_controls.clone(), readings, gamma, balances, exposure }
    }

    /// For a frame that may have been `saved` with settings of its own.
    pub(crate) fn for_frame(&mut self, saved: RawSettings) -> RawSettings {
        let word = self.raw_controls.gains.load(SeqCst);
        let keeps_gains = self.keeps_saved_gains && word & BY_HAND == 0;
        let gains = saved.gains.given().filter(|_| keeps_gains).unwrap_or(Gains(word & !BY_HAND));
        let scale = match &mut self.scaler {
            Some(scaler) => scaler.for_frame(saved.scale.given()),
            None => Scale::plain(8),
        };
        RawSettings { gains, scale }
    }

    /// Whether the tuner has yet to finish with the last frame.
    pub(crate) fn is_busy(&self) -> bool {
        self.readings
            .as_ref()
            .is_some_and(|readings| readings.is_full() && !readings.is_abandoned())
    }

    pub(crate) fn report(
        &mut self,
        frame: u64,
        gains: Gains,
        totals: impl FnOnce() -> Option<Totals>,
    ) {
        let Some(readings) = &mut self.readings else { return };
        self.raw_controls.newest_frame.store(frame, SeqCst);
        if !readings.is_full()
            && let Some(totals) = totals()
        {
            let _ = readings.push(Reading { frame, gains, totals });
            self.raw_controls.readings.notify();
        }
    }
}

impl Tuner {
    pub(crate) fn run(mut self, source: &str, is_over: impl Fn() -> bool) {
        let mut has_warned = false;
        while !is_over() {
            let epoch = self.raw_controls.readings.epoch();
            match self.tune() {
                Ok(true) => {}
                Ok(false) => {
                    self.raw_controls.readings.wait(epoch, Some(time::now() + LONGEST_WAIT))
                }
                Err(_) if std::mem::replace(&mut has_warned, true) => {}
                Err(error) => log::warn!(
                    "{source} refused a change of exposure: {error}. Set it by hand, with --control"
                ),
            }
        }
    }

    /// Works on the reading that is waiting, and says whether there was one.
    pub(super) fn tune(&mut self) -> io::Result<bool> {
        let Ok(&Reading { frame, gains, totals: Totals { histogram, channel_sums, .. } }) =
            self.readings.peek()
        else {
            return Ok(false);
        };
        let pixels = histogram.iter().map(|&count| f64::from(count)).sum::<f64>();
        let is_mostly_clipped =
            f64::from(histogram[CLIPPED_FROM..].iter().sum::<u32>()) > pixels / 2.0;
        let of_channels = channel_sums.map(|sum| self.gamma.light_of(sum as f64 / pixels));
        if let Some(Gains(new)) =
            rebalanced(gains, of_channels).filter(|_| self.balances && !is_mostly_clipped)
        {
            let _ = self
                .raw_controls
                .gains
                .fetch_update(SeqCst, SeqCst, |word| (word & BY_HAND == 0).then_some(new));
        }
        let light = (0..)
            .zip(histogram)
            .map(|(level, count)| f64::from(count) * self.gamma.light_of(level.into()))
            .sum::<f64>()
            / pixels;
        let sent = self.exposure.as_mut().and_then(|(exposure, control)| {
            let sent = control(exposure.consider(frame, light, is_mostly_clipped)?);
            exposure.sent_during(self.raw_controls.newest_frame.load(SeqCst));
            Some(sent)
        });
        // Only now, so that an unpaced run's next frame has the new gains.
        let _ = self.readings.pop();
        sent.unwrap_or(Ok(())).map(|()| true)
    }
}

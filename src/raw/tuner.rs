//! Runs automatic exposure and white balance on a thread of their own, because setting a sensor's
//! controls can block. The frame thread hands that thread the totals of the `stats` branch.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::balance::next_gains;
use super::exposure::{AutoExposure, ExposureSetting};
use super::level_finder::LevelFinder;
use crate::base::error::Result;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::image::{Gains, Gamma, RawSettings, Scale};
use crate::plan::Totals;
use crate::sys::event_count::EventCount;

/// The tuner thread checks this often whether the run has ended.
const POLL_INTERVAL: Nanos = 50 * MILLISECOND;
/// A pixel of this level or more counts as clipped.
const CLIPPED_LEVEL: usize = 250;
/// This bit of [`RawControls::gains`] says that the user set them, so the tuner must not.
const SET_BY_HAND: u64 = 1 << 63;

/// Sends a setting to a sensor. It may block.
pub(crate) type SendSetting = Box<dyn FnMut(ExposureSetting) -> io::Result<()> + Send>;

/// The state that the frame thread, the tuner and the user share.
pub(crate) struct RawControls {
    /// The [`Gains`] for the next frame, and the bit [`SET_BY_HAND`].
    gains: AtomicU64,
    newest_frame: AtomicU64,
    reading_ready: EventCount,
}

impl RawControls {
    /// Sets the white balance, and ends the automatic one.
    pub(crate) fn set_by_hand(&self, gains: [f32; 3]) -> Result<()> {
        let gains = Gains::new(gains)?;
        self.gains.store(gains.0 | SET_BY_HAND, SeqCst);
        Ok(())
    }

    fn set_unless_by_hand(&self, gains: Gains) {
        let update = |word| (word & SET_BY_HAND == 0).then_some(gains.0);
        let _ = self.gains.fetch_update(SeqCst, SeqCst, update);
    }
}

/// The statistics of one frame, and the gains that it had.
#[derive(Clone, Copy)]
struct Reading {
    frame: u64,
    gains: Gains,
    totals: Totals,
}

/// The frame thread's side of raw processing. No method allocates, or takes a lock.
pub(crate) struct Tuning {
    /// `None` unless the format is raw.
    pub(crate) level_finder: Option<LevelFinder>,
    pub(crate) raw_controls: Arc<RawControls>,
    /// Whether saved frames keep the gains that they had.
    keeps_saved_gains: bool,
    /// The queue to the tuner, if there is one.
    readings: Option<rtrb::Producer<Reading>>,
}

/// The default is for a format that is not raw.
impl Default for Tuning {
    fn default() -> Self {
        Self::new(None, Gains::NEUTRAL, false)
    }
}

impl Tuning {
    pub(super) fn new(
        level_finder: Option<LevelFinder>,
        gains: Gains,
        keeps_saved_gains: bool,
    ) -> Self {
        let raw_controls = Arc::new(RawControls {
            gains: gains.0.into(),
            newest_frame: 0.into(),
            reading_ready: EventCount::default(),
        });
        Self { level_finder, raw_controls, keeps_saved_gains, readings: None }
    }

    /// Returns a tuner, to which [`report`](Self::report) sends readings from here on.
    pub(super) fn create_tuner(
        &mut self,
        gamma: Gamma,
        auto_white_balance: bool,
        exposure: Option<(AutoExposure, SendSetting)>,
    ) -> Tuner {
        // The queue holds one reading, so that the tuner never works through a backlog of old frames.
        let (producer, readings) = rtrb::RingBuffer::new(1);
        self.readings = Some(producer);
        let raw_controls = self.raw_controls.clone();
        Tuner { raw_controls, readings, gamma, auto_white_balance, exposure }
    }

    /// Returns the settings for the next frame, which may have been `saved` with settings of its own.
    pub(crate) fn for_frame(&mut self, saved: RawSettings) -> RawSettings {
        let word = self.raw_controls.gains.load(SeqCst);
        let is_set_by_hand = word & SET_BY_HAND != 0;
        let gains = match saved.gains.given() {
            Some(gains) if self.keeps_saved_gains && !is_set_by_hand => gains,
            _ => Gains(word & !SET_BY_HAND),
        };
        let scale = match &mut self.level_finder {
            Some(level_finder) => level_finder.for_frame(saved.scale.given()),
            None => Scale::plain(8),
        };
        RawSettings { gains, scale }
    }

    /// Returns whether the tuner has yet to finish with the last frame.
    pub(crate) fn is_busy(&self) -> bool {
        self.readings
            .as_ref()
            .is_some_and(|readings| readings.is_full() && !readings.is_abandoned())
    }

    /// Sends a processed frame's statistics to the tuner. If that is busy, `totals` is not called.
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
            self.raw_controls.reading_ready.notify();
        }
    }
}

/// The tuner thread's side.
pub(crate) struct Tuner {
    raw_controls: Arc<RawControls>,
    readings: rtrb::Consumer<Reading>,
    gamma: Gamma,
    auto_white_balance: bool,
    exposure: Option<(AutoExposure, SendSetting)>,
}

impl Tuner {
    /// Handles readings until the run `is_over`. `source` is the name to use in a warning.
    pub(crate) fn run(mut self, source: &str, is_over: impl Fn() -> bool) {
        let mut has_warned = false;
        while !is_over() {
            let epoch = self.raw_controls.reading_ready.epoch();
            match self.tune() {
                Ok(true) => {}
                Ok(false) => {
                    self.raw_controls.reading_ready.wait(epoch, Some(time::now() + POLL_INTERVAL));
                }
                Err(_) if has_warned => {}
                Err(error) => {
                    has_warned = true;
                    log::warn!(
                        "{source} refused a change of exposure: {error}. Set it by hand, with --control"
                    );
                }
            }
        }
    }

    /// Handles the reading that is waiting, and returns whether there was one.
    pub(super) fn tune(&mut self) -> io::Result<bool> {
        let Ok(&reading) = self.readings.peek() else { return Ok(false) };
        let histogram = &reading.totals.histogram;
        let pixels = histogram.iter().map(|&count| f64::from(count)).sum::<f64>();
        let clipped = f64::from(histogram[CLIPPED_LEVEL..].iter().sum::<u32>());
        let is_mostly_clipped = clipped > pixels / 2.0;

        if self.auto_white_balance && !is_mostly_clipped {
            self.adjust_white_balance(&reading, pixels);
        }
        let result = self.adjust_exposure(&reading, pixels, is_mostly_clipped);
        // The reading leaves the queue last. An unpaced run waits for that, so that its next frame
        // has the new gains.
        let _ = self.readings.pop();
        result.map(|()| true)
    }

    fn adjust_white_balance(&self, reading: &Reading, pixels: f64) {
        let light = reading.totals.channel_sums.map(|sum| self.gamma.light_of(sum as f64 / pixels));
        if let Some(gains) = next_gains(reading.gains, light) {
            self.raw_controls.set_unless_by_hand(gains);
        }
    }

    fn adjust_exposure(
        &mut self,
        reading: &Reading,
        pixels: f64,
        is_mostly_clipped: bool,
    ) -> io::Result<()> {
        let Some((exposure, send)) = &mut self.exposure else { return Ok(()) };
        let mut total_light = 0.0;
        for (level, &count) in reading.totals.histogram.iter().enumerate() {
            total_light += f64::from(count) * self.gamma.light_of(level as f64);
        }
        let Some(setting) = exposure.update(reading.frame, total_light / pixels, is_mostly_clipped)
        else {
            return Ok(());
        };
        let result = send(setting);
        exposure.mark_sent(self.raw_controls.newest_frame.load(SeqCst));
        result
    }
}

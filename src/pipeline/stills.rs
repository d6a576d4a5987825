//! The thread that copies a source's newest picture out, whenever the live page asks for one. While
//! nobody asks, it does nothing.
// The frame thread keeps the picture's copy alive, but never takes its lock.
#![allow(clippy::disallowed_types)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use serde::Serialize;

use super::consumer::Frame;
use super::realtime::SourceResources;
use crate::base::error::{Error, Result};
use crate::base::latch::{Latch, LatchGuard};
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::{Loan, PictureCopy, Pixels, Slots};
use crate::monitor::SourceState;
use crate::source::HelperThread;
use crate::sys::{sched, signals};
use crate::timing::RunInfo;

/// How soon the thread notices that its source has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// On a board with no idle time, the encoder does not run at all, and must not hold up the run's end.
const LONGEST_WAIT_FOR_ENCODER: Duration = Duration::from_secs(1);
/// The copy is made just after a frame's results, when the bus is idle for longest. If no frame comes
/// within this time, the last one is copied.
const LONGEST_WAIT_FOR_FRAME: Nanos = 50 * MILLISECOND;
/// If the last frame lacks RGB that it could have had, the wait is this long. Its luma is then copied.
const LONGEST_WAIT_FOR_RGB: Nanos = 250 * MILLISECOND;

/// One frame's picture, and the results that are drawn on it or beside it.
pub(crate) struct Still {
    results: StillResults,
    picture: Arc<Mutex<PictureCopy>>,
    /// The copying thread waits for this, so that the encoder never frees the picture's memory. It
    /// would hold the driver's locks at the lowest priority. This field must be dropped last.
    _in_use: LatchGuard,
}

/// Positions are in the pixels of the whole picture.
#[derive(Serialize)]
pub(crate) struct StillResults {
    pub(crate) frame: u64,
    width: u32,
    height: u32,
    corners: Option<Vec<[u32; 2]>>,
    /// The name of each tensor, and the left, top, width and height of what it shows.
    regions: Vec<(String, [u32; 4])>,
    stats: Option<StillStats>,
}

#[derive(Serialize)]
struct StillStats {
    histogram: Vec<u32>,
    sharpness: f64,
    clipped_dark: f64,
    clipped_bright: f64,
}

impl Still {
    /// See [`PictureCopy::shrunk`]. Call this before asking for the source's next still, which
    /// replaces the picture.
    pub(crate) fn into_parts(self, max_side: u32) -> (StillResults, Pixels) {
        let pixels = self.picture.lock().unwrap_or_else(PoisonError::into_inner).shrunk(max_side);
        (self.results, pixels)
    }
}

/// The live page's end of a source's thread.
#[derive(Clone)]
pub(crate) struct Stills(Sender<Sender<Result<Still>>>);

impl Stills {
    /// Blocks until the newest picture has been copied. Only one thread may call it.
    pub(crate) fn take(&self) -> Result<Still> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        let _ = self.0.send(reply);
        answer.recv().unwrap_or_else(|_| Err(Error::input("the source has ended")))
    }
}

/// If the live page shows the source's picture, returns the thread and the page's end of it.
pub(super) fn open(
    resources: &SourceResources,
    state: &Arc<SourceState>,
) -> Option<(HelperThread, Stills)> {
    let copier = StillCopier {
        picture: resources.picture_copy.clone()?,
        info: resources.info.clone(),
        slots: resources.slots.clone(),
        state: state.clone(),
    };
    // A request is never queued, so none can be left unanswered when the thread ends.
    let (requests, received) = crossbeam_channel::bounded(0);
    Some((HelperThread::new("stills", move || copier.run(&received)), Stills(requests)))
}

struct StillCopier {
    info: Arc<RunInfo>,
    slots: Arc<Slots>,
    state: Arc<SourceState>,
    picture: Arc<Mutex<PictureCopy>>,
}

impl StillCopier {
    fn run(self, requests: &Receiver<Sender<Result<Still>>>) {
        signals::block_all();
        sched::run_in_background();
        let (stills_dropped, in_use) = Latch::closed();
        while self.state.ending().is_none() {
            match requests.recv_timeout(POLL_INTERVAL) {
                Ok(reply) => _ = reply.send(self.copy(in_use.clone())),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        drop(in_use);
        stills_dropped.wait_timeout(LONGEST_WAIT_FOR_ENCODER);
    }

    fn copy(&self, in_use: LatchGuard) -> Result<Still> {
        self.slots.is_rgb_wanted.store(true, Relaxed);
        let loan = self.next_frame();
        self.slots.is_rgb_wanted.store(false, Relaxed);
        let loan = loan.ok_or_else(|| Error::input("no frame has come yet"))?;
        self.picture.lock().unwrap_or_else(PoisonError::into_inner).fill(&loan)?;
        let frame = Frame::untimed(loan, 0, &self.info, &self.state);
        Ok(Still {
            results: StillResults::of(&frame),
            picture: self.picture.clone(),
            _in_use: in_use,
        })
    }

    fn next_frame(&self) -> Option<Loan> {
        let layout = &self.slots.layout;
        let number = |loan: &Option<Loan>| loan.as_ref().map(|loan| loan.meta.number);
        let last = self.slots.lend_for_copy().map(|loan| loan.meta);
        let previous = last.map(|meta| meta.number);
        // The waits count from the last frame, so that a source which is out holds no other up.
        let began_at = last.map_or(time::now(), |meta| meta.complete_at + meta.latency);
        loop {
            let epoch = self.state.consumer.epoch();
            let loan = self.slots.lend_for_copy();
            let lacks_rgb = layout.routing.is_rgb_on_request
                && loan.as_ref().is_some_and(|loan| !loan.slot().has_rgb(layout));
            let give_up_at =
                began_at + if lacks_rgb { LONGEST_WAIT_FOR_RGB } else { LONGEST_WAIT_FOR_FRAME };
            if (number(&loan) > previous && !lacks_rgb) || time::now() >= give_up_at {
                return loan;
            }
            drop(loan);
            self.state.consumer.wait(epoch, Some(give_up_at));
        }
    }
}

impl StillResults {
    fn of(frame: &Frame) -> Self {
        let (width, height) = frame.size();
        let mut regions = Vec::new();
        for tensor in frame.tensors() {
            let shown = tensor.letterbox().shown;
            regions
                .push((tensor.name().into(), [shown.left, shown.top, shown.width, shown.height]));
        }
        let stats = frame.stats().map(|stats| StillStats {
            histogram: stats.histogram().into(),
            sharpness: stats.sharpness(),
            clipped_dark: stats.clipped_dark(),
            clipped_bright: stats.clipped_bright(),
        });
        let corners = frame.corners().map(|all| all.map(|corner| [corner.x, corner.y]).collect());
        Self { frame: frame.number(), width, height, corners, regions, stats }
    }
}

//! A loan of one frame's results.
// Only the consumer's threads take the lock here, never the frame thread.
#![allow(unsafe_code, clippy::disallowed_types)]

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use crossbeam_channel::Sender;

use super::loan_timer::LoanTimer;
use super::results::{Corner, Stats, Tensor};
use crate::backend::custom::Plain;
use crate::base::error::{Error, Result};
use crate::base::time::{self, Nanos};
use crate::image::picture_to_sensor;
use crate::memory::{Allocator, FrameMeta, Loan, PinnedDownload, Slots};
use crate::monitor::SourceState;
use crate::monitor::spans::SpanTimer;
use crate::pipeline::source_runtime::SourceRuntime;
use crate::plan::{Branch, DevicePicture, Totals};
use crate::sys::event_count::EventCount;
use crate::sys::{cuda, sched};
use crate::timing::{Interval, LoanRecord, RunInfo};

/// A loan of one frame's results. They do not change while it lives, on whatever thread, even
/// after the pipeline has stopped. Dropping it gives them back.
///
/// A result cannot outlive its loan:
///
/// ```compile_fail,E0505
/// fn late_read(frame: steadyframe::Frame) -> u32 {
///     let stats = frame.stats().unwrap();
///     drop(frame);
///     stats.histogram()[0]
/// }
/// ```
pub struct Frame {
    /// `None` for an early result. It is dropped before the loan, so that its record is sent before
    /// the slot is free.
    timing: Option<Timing>,
    loan: Loan,
    source: usize,
    pub(crate) info: Arc<RunInfo>,
    /// This is weak because a frame can end in a CUDA callback, which must free no memory of CUDA's.
    pinned_download: Weak<Mutex<PinnedDownload>>,
    /// Dropped after the loan, so that a consumer that is waiting for a loan to end finds it ended.
    _consumer: NotifyOnDrop,
}

/// Sends the loan's record to the recorder when it is dropped, if the loan is measured.
struct Timing {
    timer: Mutex<LoanTimer>,
    /// Otherwise the loan is measured only if a span is timed in it, or it is finished.
    is_always_measured: bool,
    /// The source's count of results that nobody took, when the loan began.
    untaken: u64,
    recorder: Sender<LoanRecord>,
}

impl Drop for Timing {
    fn drop(&mut self) {
        let timer = self.timer.get_mut().unwrap_or_else(PoisonError::into_inner);
        if self.is_always_measured || timer.spans.has_switched() {
            // A loan can outlive its run, and there is then no recorder to send to.
            let _ =
                self.recorder.send(LoanRecord { untaken: Some(self.untaken), ..timer.finish() });
        }
    }
}

struct NotifyOnDrop(Arc<EventCount>);

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        self.0.notify();
    }
}

impl Frame {
    /// Wraps a loan that is no part of the end-to-end timing: an early result, or the publisher's.
    pub(crate) fn untimed(
        loan: Loan,
        source: usize,
        info: &Arc<RunInfo>,
        state: &SourceState,
    ) -> Self {
        Self {
            timing: None,
            loan,
            source,
            info: info.clone(),
            pinned_download: Weak::new(),
            _consumer: NotifyOnDrop(state.consumer.clone()),
        }
    }

    /// Wraps the consumer's loan of a whole frame, and starts its timer. `set_ready_at` is for a
    /// frame of a set.
    pub(crate) fn timed(
        loan: Loan,
        source: usize,
        runtime: &SourceRuntime,
        set_ready_at: Option<Nanos>,
    ) -> Self {
        let info = &runtime.resources.info;
        let FrameMeta { number, complete_at, latency, .. } = loan.meta;
        let latency = Interval { start: complete_at, end: complete_at + latency };
        let is_always_measured = info.measures_every_loan();
        let mut timer = LoanTimer::start(number, latency, is_always_measured);
        timer.set_ready_at = set_ready_at;
        let timing = Timing {
            timer: Mutex::new(timer),
            is_always_measured,
            untaken: runtime.resources.slots.untaken(),
            recorder: runtime.loan_records.clone(),
        };
        let pinned_download = runtime.resources.pinned_download.as_ref();
        Self {
            timing: Some(timing),
            pinned_download: pinned_download.map(Arc::downgrade).unwrap_or_default(),
            ..Self::untimed(loan, source, info, &runtime.state)
        }
    }

    /// Returns a second loan of the same results, which is not timed.
    ///
    /// Use it to keep the results after the frame has been [finished](Self::finish). The two count
    /// as one frame towards [`max_loans`](crate::Pipeline::max_loans), until both have ended.
    #[must_use]
    pub fn retain(&self) -> Self {
        Self {
            timing: None,
            loan: self.loan.retain(),
            source: self.source,
            info: self.info.clone(),
            pinned_download: self.pinned_download.clone(),
            _consumer: NotifyOnDrop(self._consumer.0.clone()),
        }
    }

    #[cfg(feature = "publish")]
    pub(crate) fn meta(&self) -> &FrameMeta {
        &self.loan.meta
    }

    /// The position of the frame's source, counted from 0 in the order in which they were given.
    pub fn source(&self) -> usize {
        self.source
    }

    /// The name that reports give that source.
    pub fn source_name(&self) -> &str {
        &self.info.source.name
    }

    /// The source's number for the frame, from 0. Skipped and lost frames leave gaps.
    pub fn number(&self) -> u64 {
        self.loan.meta.number
    }

    /// The camera's own number for the frame, or the number that it was fed with. For any other
    /// source this is the same as [`number`](Self::number).
    pub fn sequence(&self) -> u64 {
        self.loan.meta.sequence
    }

    /// The source's stamp, on `CLOCK_MONOTONIC`.
    pub fn captured_at_monotonic(&self) -> Duration {
        Duration::from_nanos(self.loan.meta.stamp())
    }

    /// The source's stamp, converted to the real-time clock with that clock's present offset.
    pub fn captured_at(&self) -> SystemTime {
        let unix =
            time::nanos(self.captured_at_monotonic()).saturating_add_signed(time::unix_offset());
        SystemTime::UNIX_EPOCH + Duration::from_nanos(unix)
    }

    /// The time from the moment at which the frame was complete until these results were visible.
    pub fn latency(&self) -> Duration {
        Duration::from_nanos(self.loan.meta.latency)
    }

    /// Whether the latency was within the deadline.
    pub fn is_on_time(&self) -> bool {
        self.loan.meta.latency <= self.info.deadline
    }

    /// Maps a point of the picture back to the sensor's pixels: through the flip, the rotation, the
    /// crop and the lens. Both count from the corner of the first pixel, so a [`Corner`] lies at
    /// `x + 0.5, y + 0.5`. A direction that is behind the camera gives NaN.
    pub fn to_sensor(&self, x: f32, y: f32) -> (f32, f32) {
        let frame = &self.loan.layout().frame;
        picture_to_sensor(&frame.view, frame.lens.as_ref(), x, y)
    }

    /// The gains that were applied to this frame's red, green and blue. `None` unless it is Bayer.
    pub fn white_balance(&self) -> Option<[f32; 3]> {
        self.loan.layout().frame.pixels.is_bayer().then(|| self.loan.meta.gains.to_rgb())
    }

    /// The picture's width and height, after any crop and rotation.
    pub fn size(&self) -> (u32, u32) {
        let geometry = self.loan.layout().geometry;
        (geometry.width, geometry.height)
    }

    /// The result of the `tensor` branch, or `None` if that is off. If the pipeline has named
    /// tensors, this is the first of them.
    pub fn tensor(&self) -> Option<Tensor<'_>> {
        self.named_tensor(&self.loan.layout().tensors.first()?.name)
    }

    /// The [tensor of this name](crate::Pipeline::named_tensor), or `None` if there is none.
    pub fn named_tensor(&self, name: &str) -> Option<Tensor<'_>> {
        self.tensors().find(|tensor| tensor.name() == name)
    }

    /// All the tensors, in the order in which they were added. An early frame has only its own.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'_>> {
        let loan = &self.loan;
        let plans = loan.layout().tensors.iter();
        plans
            .filter(|plan| loan.address_of(&plan.name).is_some())
            .map(move |plan| Tensor { loan, plan })
    }

    /// The best corner of each cell that has one, in raster order. `None` if the branch is off.
    pub fn corners(&self) -> Option<impl Iterator<Item = Corner> + Clone + '_> {
        let cells: &[u32] = bytemuck::cast_slice(self.loan.host_result(Branch::Corners.name())?);
        let (cells_across, _) = self.loan.layout().geometry.cells();
        let decode = move |(&word, cell)| Corner::decode(word, cell, cells_across as u32);
        Some(cells.iter().zip(0..).filter_map(decode))
    }

    /// The result of the `stats` branch, or `None` if that is off.
    pub fn stats(&self) -> Option<Stats<'_>> {
        let result = self.loan.host_result(Branch::Stats.name())?;
        let (totals, changes) = result.split_at(size_of::<Totals>());
        let totals = bytemuck::from_bytes(totals);
        let changes = bytemuck::cast_slice(changes);
        Some(Stats { layout: self.loan.layout(), totals, changes })
    }

    /// The name and the result's bytes of each custom branch.
    #[doc(alias = "custom_results")]
    pub fn own_results(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let custom = self.loan.regions().filter(|region| region.branch.is_none());
        custom.filter_map(|region| {
            let bytes = self.loan.host_result(&region.name)?;
            Some((region.name.as_str(), bytes))
        })
    }

    /// The result of a custom branch, in place.
    ///
    /// # Errors
    /// If no branch has that name, or its result has another size than `T`.
    pub fn result<T: Plain>(&self, name: &str) -> Result<&T> {
        let Some((_, bytes)) = self.own_results().find(|&(branch, _)| branch == name) else {
            let names: Vec<_> = self.own_results().map(|(branch, _)| branch).collect();
            return Err(Error::settings(format!(
                "this frame has no result called {name:?}: use one of {names:?}"
            )));
        };
        let result = bytes.as_ptr().cast::<T>();
        if bytes.len() != size_of::<T>() || !result.is_aligned() {
            return Err(Error::settings(format!(
                "the result of {name} has {} bytes, and {} has {}: make the two structs alike",
                bytes.len(),
                std::any::type_name::<T>(),
                size_of::<T>()
            )));
        }
        // SAFETY: the size and the alignment fit, any bytes are a valid `Plain`, and they do not
        // change while `self` lives.
        Ok(unsafe { &*result })
    }

    /// The GPU's addresses of the unpacked picture. They are valid as long as the loan, and only for
    /// reading.
    pub fn device_picture(&self) -> DevicePicture {
        self.loan.device_picture()
    }

    /// Copies the unpacked picture out of the backend's memory: red, green and blue bytes, in rows
    /// with no padding.
    ///
    /// This is meant for inspection. A copy from the GPU can delay frames, and the watchdog does not
    /// cover it. It fails if the picture is [omitted](crate::Pipeline::omit_picture).
    pub fn copy_rgb(&self) -> Result<Vec<u8>> {
        let (width, height) = self.size();
        let mut rgb = vec![0; 3 * width as usize * height as usize];
        self.copy_rgb_to(&mut rgb)?;
        Ok(rgb)
    }

    /// Like [`copy_rgb`](Self::copy_rgb), into memory of yours that has three bytes for each pixel.
    pub fn copy_rgb_to(&self, rgb: &mut [u8]) -> Result<()> {
        self.loan.copy_rgb(rgb)
    }

    /// Says whether the source's following frames are to have the pictures that are written on request.
    #[doc(hidden)]
    pub fn want_pictures(&self, are_wanted: bool) {
        self.loan.slots.are_pictures_wanted.store(are_wanted, Relaxed);
    }

    /// Copies such a picture, with one byte a pixel or three. Returns false if this frame lacks it.
    #[doc(hidden)]
    pub fn copy_requested_picture(
        &self,
        is_distorted: bool,
        is_grey: bool,
        to: &mut [u8],
    ) -> Result<bool> {
        let pinned = self.pinned_download.upgrade();
        let mut pinned = pinned.as_ref().and_then(|pinned| pinned.lock().ok());
        self.loan.copy_requested(is_distorted, is_grey, pinned.as_deref_mut(), to)
    }

    /// Returns `None` for a loan that is not timed.
    fn with_spans<T>(&self, change: impl FnOnce(&mut SpanTimer) -> T) -> Option<T> {
        let mut timer = self.timing.as_ref()?.timer.lock().unwrap_or_else(PoisonError::into_inner);
        Some(change(&mut timer.spans))
    }

    /// Runs `work` as a named span of this loan. If the loan ends late, the report can blame that span.
    pub fn time<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let outer = self.enter_span(name);
        let result = work();
        self.leave_span(outer);
        result
    }

    /// Starts a span, and returns what [`leave_span`](Self::leave_span) needs to end it.
    pub(crate) fn enter_span(&self, name: &str) -> Option<usize> {
        self.with_spans(|spans| spans.switch_to(Some(name)))
    }

    pub(crate) fn leave_span(&self, outer: Option<usize>) {
        if let Some(outer) = outer {
            self.with_spans(|spans| spans.resume(outer));
        }
    }

    /// Charges the loan's time to the span `name` from now on. `None` ends the named span.
    pub fn span(&self, name: Option<&str>) {
        self.with_spans(|spans| spans.switch_to(name));
    }

    /// Ends the loan, and with it the frame's end-to-end time. Dropping it does the same if there is an
    /// [end-to-end deadline](crate::Pipeline::end_to_end_deadline), or a span was timed.
    pub fn finish(self) {
        self.span(None);
    }

    /// Ends the loan once all the work that is now on your `CUstream`, or `cudaStream_t`, has ended.
    /// This call does not wait for that.
    ///
    /// # Errors
    /// On the CPU backend, or if CUDA fails. After an error from CUDA the slot is never used again.
    ///
    /// # Safety
    /// The stream must be live, belong to the GPU's primary context, and not be in a graph capture.
    /// All work that reads this frame must be on it, or joined to it.
    pub unsafe fn finish_on(mut self, stream: *mut c_void) -> Result<()> {
        let Some(context) = self.gpu().cloned() else {
            return Err(Error::settings(
                "the CPU backend has no streams: use finish, or --backend cuda",
            ));
        };
        self.span(Some(LoanRecord::STREAM));
        let cancel_drain = self.loan.drain();
        let end_loan = move || {
            let slots = self.loan.slots.clone();
            drop(self);
            release_from_callback(slots);
        };
        // SAFETY: the caller vouches for the stream.
        let result = unsafe { cuda::after_work_on(&context, stream, end_loan) };
        if result.is_err() {
            cancel_drain();
        }
        Ok(result?)
    }

    /// Ends the loan once the work that is now on CUDA's default stream has ended, and at once if
    /// there is none.
    #[doc(hidden)]
    pub fn finish_on_default_stream(self) -> Result<()> {
        if self.gpu().is_none_or(|gpu| cuda::is_default_stream_idle(gpu)) {
            self.finish();
            return Ok(());
        }
        // SAFETY: the default stream is always live, and cannot be captured. No safe code can
        // read the frame on another stream.
        unsafe { self.finish_on(std::ptr::null_mut()) }
    }

    /// Ends the loan once all the GPU work that the process has queued so far has ended. It is for
    /// a frame that is being read on a stream which may no longer exist. This call does not wait.
    #[doc(hidden)]
    pub fn finish_on_every_stream(mut self) -> Result<()> {
        let Some(gpu) = self.gpu().cloned() else {
            self.finish();
            return Ok(());
        };
        self.span(Some(LoanRecord::STREAM));
        let cancel_drain = self.loan.drain();
        // If the thread cannot start, the slot must stay out of use, since the work may still read it.
        let frame = ManuallyDrop::new(self);
        let spawned = sched::spawn("drain", move || {
            // After a fault the wait fails, and no work is left either.
            let _ = cuda::wait_for_all_work(&gpu);
            drop(ManuallyDrop::into_inner(frame));
        });
        spawned.map(drop).inspect_err(|_| cancel_drain())
    }

    /// Whether the results were computed on a GPU. If not, device addresses are the host's.
    pub fn is_on_gpu(&self) -> bool {
        self.gpu().is_some()
    }

    fn gpu(&self) -> Option<&Arc<cuda::Context>> {
        match &self.loan.slots.allocator {
            Allocator::Cuda(context) => Some(context),
            Allocator::Plain => None,
        }
    }
}

/// Drops a reference to the slots from inside a CUDA callback, which may not call CUDA.
///
/// The last reference would free the GPU's memory, so it is handed to a new thread. If that thread
/// cannot be spawned, the memory is leaked.
fn release_from_callback(slots: Arc<Slots>) {
    if let Some(slots) = Arc::into_inner(slots) {
        let slots = ManuallyDrop::new(slots);
        let _ = sched::spawn("free", move || drop(ManuallyDrop::into_inner(slots)));
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("number", &self.number())
            .field("latency", &self.latency())
            .finish()
    }
}

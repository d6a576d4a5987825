//! A loan of one frame's results.
// Only the consumer's threads take the lock here, never the frame thread.
#![allow(unsafe_code, clippy::disallowed_types)]

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::loan_timer::LoanTimer;
use super::results::{Corner, Stats, Tensor};
use crate::backend::custom::Plain;
use crate::base::error::{Error, Result};
use crate::base::time;
use crate::image::picture_to_sensor;
use crate::memory::{Allocator, Loan, Slots};
use crate::monitor::SourceState;
use crate::pipeline::source_runtime::SourceRuntime;
use crate::plan::{Branch, DevicePicture, Totals};
use crate::sys::event_count::EventCount;
use crate::sys::{cuda, sched};
use crate::timing::{LoanRecord, RunInfo};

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
    timer: Option<Mutex<LoanTimer>>,
    loan: Loan,
    source: usize,
    pub(crate) info: Arc<RunInfo>,
    /// Dropped after the loan, so that a consumer that is waiting for a loan to end finds it ended.
    _consumer: NotifyOnDrop,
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
            timer: None,
            loan,
            source,
            info: info.clone(),
            _consumer: NotifyOnDrop(state.consumer.clone()),
        }
    }

    /// Wraps the consumer's loan of a whole frame, and starts its timer.
    pub(super) fn timed(loan: Loan, source: usize, runtime: &SourceRuntime) -> Self {
        let info = &runtime.resources.info;
        let untaken = runtime.resources.slots.untaken();
        let is_measured = info.end_to_end_deadline.is_some();
        let timer = LoanTimer::new(loan.meta, untaken, is_measured, runtime.loan_records.clone());
        Self { timer: Some(Mutex::new(timer)), ..Self::untimed(loan, source, info, &runtime.state) }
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
        Duration::from_nanos(self.loan.meta.complete_at.saturating_sub(self.loan.meta.readout))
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
        let geometry = self.loan.layout().geometry;
        let words = self.loan.copy_rgb_words()?;
        let mut rgb = Vec::with_capacity(3 * geometry.plane_bytes());
        for row in words.as_chunks::<4>().0.chunks(geometry.pitch as usize) {
            for pixel in &row[..geometry.width as usize] {
                rgb.extend_from_slice(&pixel[..3]);
            }
        }
        Ok(rgb)
    }

    /// Starts the span `span`, and returns the name of the one that was under way.
    fn switch_to(&self, span: Option<&str>) -> Option<String> {
        let mut timer = self.timer.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        timer.switch_to(span)
    }

    /// Runs `work` as a named span of this loan. If the loan ends late, the report can blame that span.
    pub fn time<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let outer = self.switch_to(Some(name));
        let result = work();
        self.switch_to(outer.as_deref());
        result
    }

    /// Charges the loan's time to the span `name` from now on. `None` ends the named span.
    pub fn span(&self, name: Option<&str>) {
        self.switch_to(name);
    }

    /// Ends the loan, and with it the frame's end-to-end time. Dropping it does the same if there is an
    /// [end-to-end deadline](crate::Pipeline::end_to_end_deadline), or a span was timed.
    pub fn finish(self) {
        self.switch_to(None);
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
        let Allocator::Cuda(context) = self.loan.slots.allocator.clone() else {
            return Err(Error::settings(
                "the CPU backend has no streams: use finish, or --backend cuda",
            ));
        };
        self.switch_to(Some(LoanRecord::STREAM));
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

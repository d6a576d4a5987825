//! A loan of one frame's results.
// The lock is among the consumer's threads.
#![allow(unsafe_code, clippy::disallowed_types)]

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::loan_timer::LoanTimer;
use super::shared::Shared;
use super::source_runtime::SourceRuntime;
use super::{Corner, Stats, Tensor};
use crate::backend::custom::Plain;
use crate::base::error::{Error, Result};
use crate::base::time;
use crate::image::CELL;
use crate::memory::{Allocator, Loan};
use crate::plan::{Branch, DevicePicture, PLACE_BITS, Totals};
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
    /// Before the loan, so that its record is sent before the slot is free. An early result has none.
    timer: Option<Mutex<LoanTimer>>,
    loan: Loan,
    source: usize,
    pub(super) info: Arc<RunInfo>,
    /// After the loan, so that a consumer that is waiting for room finds it.
    _consumer: NotifyOnDrop,
}

struct NotifyOnDrop(Arc<EventCount>);

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        self.0.notify();
    }
}

impl Frame {
    /// One whose end is no part of the accounts.
    pub(super) fn unaccounted(
        loan: Loan,
        source: usize,
        info: &Arc<RunInfo>,
        shared: &Shared,
    ) -> Self {
        Self {
            timer: None,
            loan,
            source,
            info: info.clone(),
            _consumer: NotifyOnDrop(shared.consumer.clone()),
        }
    }

    pub(super) fn new(
        loan: Loan,
        source: usize,
        SourceRuntime { resources, shared, loans, .. }: &SourceRuntime,
    ) -> Self {
        let info = &resources.info;
        let timer = LoanTimer::new(
            loan.meta,
            resources.slots.untaken(),
            info.end_to_end_deadline.is_some(),
            loans.clone(),
        );
        Self { timer: Some(timer.into()), ..Self::unaccounted(loan, source, info, shared) }
    }

    /// Which source it is from, counted from 0 in the order in which they were given.
    pub fn source(&self) -> usize {
        self.source
    }

    /// What reports call that source.
    pub fn source_name(&self) -> &str {
        &self.info.source.name
    }

    /// The source's number for the frame, from 0. Skipped and lost frames leave gaps.
    pub fn number(&self) -> u64 {
        self.loan.meta.number
    }

    /// The camera's own number for it, or the one that it was fed with; else the same as `number`.
    pub fn sequence(&self) -> u64 {
        self.loan.meta.sequence
    }

    /// The source's stamp, on `CLOCK_MONOTONIC`.
    pub fn captured_at_monotonic(&self) -> Duration {
        Duration::from_nanos(self.loan.meta.complete_at.saturating_sub(self.loan.meta.readout))
    }

    /// The same moment on the real-time clock, as that stands now.
    pub fn captured_at(&self) -> SystemTime {
        let unix =
            time::nanos(self.captured_at_monotonic()).saturating_add_signed(time::unix_offset());
        SystemTime::UNIX_EPOCH + Duration::from_nanos(unix)
    }

    /// From the moment the frame was complete until these results were visible.
    pub fn latency(&self) -> Duration {
        Duration::from_nanos(self.loan.meta.latency)
    }

    /// Whether the latency was within the deadline.
    pub fn is_on_time(&self) -> bool {
        self.loan.meta.latency <= self.info.deadline
    }

    /// Maps a point of the picture back to the sensor's pixels, before the crop and the rotation.
    /// Both count from the corner of the first pixel, so a [`Corner`] lies at `x + 0.5, y + 0.5`.
    pub fn to_sensor(&self, x: f32, y: f32) -> (f32, f32) {
        self.loan.layout().frame.view.to_sensor(x, y)
    }

    /// The gains that this frame's red, green and blue had. `None` unless it is Bayer.
    pub fn white_balance(&self) -> Option<[f32; 3]> {
        self.loan.layout().frame.pixels.is_bayer().then(|| self.loan.meta.gains.to_rgb())
    }

    /// The picture's width and height, after any crop.
    pub fn size(&self) -> (u32, u32) {
        let geometry = self.loan.layout().geometry;
        (geometry.width, geometry.height)
    }

    /// `None` if the branch is off.
    pub fn tensor(&self) -> Option<Tensor<'_>> {
        self.loan.address_of(Branch::Tensor.name()).map(|_| Tensor(&self.loan))
    }

    /// A corner for each cell that has one, cells in raster order. `None` if the branch is off.
    pub fn corners(&self) -> Option<impl Iterator<Item = Corner> + Clone + '_> {
        let cells: &[u32] = bytemuck::cast_slice(self.loan.host_result(Branch::Corners.name())?);
        let across = self.loan.layout().geometry.cells().0 as u32;
        Some(cells.iter().zip(0..).filter(|&(&word, _)| word != 0).map(move |(word, cell)| {
            let region = CELL * CELL - 1 - word % (1 << PLACE_BITS);
            let x = cell % across * CELL + region % CELL;
            let y = cell / across * CELL + region / CELL;
            Corner { x, y, score: word >> PLACE_BITS }
        }))
    }

    /// `None` if the branch is off.
    pub fn stats(&self) -> Option<Stats<'_>> {
        let (totals, changes) =
            self.loan.host_result(Branch::Stats.name())?.split_at(size_of::<Totals>());
        let totals = bytemuck::from_bytes(totals);
        let changes = bytemuck::cast_slice(changes);
        Some(Stats { layout: self.loan.layout(), totals, changes })
    }

    /// The names and the bytes of the results of your own branches.
    pub fn own_results(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let own = self.loan.regions().filter(|region| region.branch.is_none());
        own.filter_map(|region| Some((region.name.as_str(), self.loan.host_result(&region.name)?)))
    }

    /// The result of a branch of your own, in place.
    ///
    /// # Errors
    /// If there is none of that name, or it has another size than `T`.
    pub fn result<T: Plain>(&self, name: &str) -> Result<&T> {
        let fault = match self.own_results().find(|&(own, _)| own == name) {
            Some((_, bytes))
                if bytes.len() == size_of::<T>() && bytes.as_ptr().cast::<T>().is_aligned() =>
            {
                // SAFETY: size and alignment fit, any bytes make a `Plain`, and they live as long as `self`.
                return Ok(unsafe { &*bytes.as_ptr().cast() });
            }
            Some((_, bytes)) => format!(
                "the result of {name} has {} bytes, and {} has {}: make the two structs alike",
                bytes.len(),
                std::any::type_name::<T>(),
                size_of::<T>()
            ),
            None => format!(
                "this frame has no result called {name:?}: use one of {:?}",
                self.own_results().map(|(name, _)| name).collect::<Vec<_>>()
            ),
        };
        Err(Error::settings(fault))
    }

    /// Where the GPU has the picture. The addresses hold as long as the loan, and are only for reading.
    pub fn device_picture(&self) -> DevicePicture {
        self.loan.device_picture()
    }

    /// Copies the unpacked picture out of the backend's memory: red, green and blue bytes, in rows
    /// with no padding. It is for looking at, as a copy from the GPU can delay frames, and no
    /// watchdog sees it.
    pub fn copy_rgb(&self) -> Result<Vec<u8>> {
        let geometry = self.loan.layout().geometry;
        let words = self.loan.copy_rgb_words()?;
        let mut rgb = Vec::with_capacity(3 * geometry.plane_bytes());
        for row in words.as_chunks::<4>().0.chunks(geometry.pitch as usize) {
            row[..geometry.width as usize]
                .iter()
                .for_each(|pixel| rgb.extend_from_slice(&pixel[..3]));
        }
        Ok(rgb)
    }

    fn switch_to(&self, span: Option<&str>) -> Option<String> {
        self.timer.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner).switch_to(span)
    }

    /// Runs `work` as a span of this loan, which can take the blame if that ends late.
    pub fn time<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let outer = self.switch_to(Some(name));
        let result = work();
        self.switch_to(outer.as_deref());
        result
    }

    /// Has the loan's time count towards this span from now on, or with `None` towards no named one.
    pub fn span(&self, name: Option<&str>) {
        self.switch_to(name);
    }

    /// Ends the loan, and with it the frame's end-to-end time. Dropping it does the same if there is an
    /// [end-to-end deadline](crate::Pipeline::end_to_end_deadline), or a span was timed.
    pub fn finish(self) {
        self.switch_to(None);
    }

    /// Ends the loan when all the work that is now on your `CUstream`, or `cudaStream_t`, has ended. It
    /// does not wait. After an error from CUDA the slot is never used again; the CPU backend refuses it.
    ///
    /// # Safety
    /// It is trusted that the stream is live, of the GPU's primary context and not being captured, and
    /// that all work which reads this frame is on it, or joined to it.
    pub unsafe fn finish_on(mut self, stream: *mut c_void) -> Result<()> {
        let Allocator::Cuda(context) = self.loan.slots.allocator.clone() else {
            return Err(Error::settings(
                "the CPU backend has no streams: use finish, or --backend cuda",
            ));
        };
        self.switch_to(Some(LoanRecord::STREAM));
        let undo = self.loan.drain();
        let end = move || {
            let slots = self.loan.slots.clone();
            drop(self);
            // The last owner frees the memory, which this thread may not call CUDA to do.
            if let Some(slots) = Arc::into_inner(slots).map(std::mem::ManuallyDrop::new) {
                drop(sched::spawn("free", move || drop(std::mem::ManuallyDrop::into_inner(slots))));
            }
        };
        // SAFETY: the caller vouches for the stream.
        Ok(unsafe { cuda::after_work_on(&context, stream, end) }.inspect_err(|_| undo())?)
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

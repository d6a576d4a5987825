//! One frame's published results, as a reader holds them.
// Only a reader's threads take the lock here.
#![allow(clippy::disallowed_types)]

use std::fmt;
use std::mem::offset_of;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytemuck::Zeroable;
use iceoryx2::port::publisher::Publisher;

use super::header::{Header, MAGIC, TableEntry, VERSION};
use super::report::Report;
use super::services::Ipc;
use crate::base::error::{Error, Result};
use crate::image::{Lens, LensModel, map_to_sensor};
use crate::monitor::spans::SpanTimer;
use crate::pipeline::consumer::LoanTimer;
use crate::timing::{Interval, LoanRecord, ReaderLoan};

pub(super) type Payload = iceoryx2::sample::Sample<Ipc, [u8], ()>;

/// A reader's port for its reports. It says that the reader is leaving when it is dropped.
pub(super) struct Outbox {
    pub(super) port: Publisher<Ipc, [u8], ()>,
    /// A reader that has failed takes no leave.
    pub(super) has_failed: AtomicBool,
}

impl Outbox {
    /// A report that cannot be sent is lost, and its frame then counts as not measured.
    fn send(&self, report: &Report) {
        let bytes = report.encode();
        if let Ok(message) = self.port.loan_slice_uninit(bytes.len()) {
            let _ = message.write_from_slice(&bytes).send();
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        if !std::thread::panicking() && !*self.has_failed.get_mut() {
            self.send(&Report::Leaving);
        }
    }
}

/// One frame's results in shared memory. Dropping it ends its end-to-end time.
pub struct Sample {
    payload: Payload,
    pub(super) header: Header,
    reporting: Option<Reporting>,
}

struct Reporting {
    timer: Mutex<LoanTimer>,
    untaken_before: u64,
    outbox: Arc<Outbox>,
}

/// One of the arrays of a [`Sample`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Array<'a> {
    /// The name of a tensor or a branch, or one such as `stats.histogram`.
    pub name: &'a str,
    /// The type of the elements as NumPy writes it, such as `<f4`.
    pub element: &'a str,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The elements, little-endian and without padding.
    pub bytes: &'a [u8],
}

impl Sample {
    pub(super) fn new(payload: Payload) -> Result<Self> {
        let header = read_header(payload.payload()).ok_or_else(|| {
            Error::input(
                "the service's samples are not steadyframe's, or are of a later version: check \
                 the name, or upgrade the reader",
            )
        })?;
        Ok(Self { payload, header, reporting: None })
    }

    /// Starts to time the loan, which is reported to `outbox` when it ends.
    pub(super) fn report_to(&mut self, outbox: Arc<Outbox>, untaken_before: u64) {
        let Header { number, complete_at, latency, .. } = self.header;
        let latency = Interval { start: complete_at, end: complete_at.saturating_add(latency) };
        let timer = Mutex::new(LoanTimer::start(number, latency, true));
        self.reporting = Some(Reporting { timer, untaken_before, outbox });
    }

    /// As [`Frame::number`](crate::Frame::number).
    pub fn number(&self) -> u64 {
        self.header.number
    }

    /// As [`Frame::sequence`](crate::Frame::sequence).
    pub fn sequence(&self) -> u64 {
        self.header.sequence
    }

    /// The source's stamp, on `CLOCK_MONOTONIC`.
    pub fn captured_at_monotonic(&self) -> Duration {
        Duration::from_nanos(self.header.captured_at_monotonic)
    }

    /// The source's stamp, on the real-time clock.
    pub fn captured_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.header.captured_at_unix)
    }

    /// As [`Frame::latency`](crate::Frame::latency).
    pub fn latency(&self) -> Duration {
        Duration::from_nanos(self.header.latency)
    }

    /// Whether the latency was within the deadline.
    pub fn is_on_time(&self) -> bool {
        self.header.is_on_time != 0
    }

    /// The picture's width and height.
    pub fn size(&self) -> (u32, u32) {
        self.header.size.into()
    }

    /// All the arrays, in the order in which they are published.
    pub fn arrays(&self) -> impl Iterator<Item = Array<'_>> {
        let Header { header_bytes, entry_bytes, entries, .. } = self.header;
        let bytes = self.payload.payload();
        let starts = (0..entries as usize)
            .map(move |index| header_bytes as usize + index * entry_bytes as usize);
        starts.map_while(|start| read_array(bytes, start))
    }

    /// The array of this name, or `None` if there is none.
    pub fn array(&self, name: &str) -> Option<Array<'_>> {
        self.arrays().find(|array| array.name == name)
    }

    /// Returns the function that maps a point of this tensor, or else of the picture, back to the
    /// sensor's pixels. See [`Frame::to_sensor`](crate::Frame::to_sensor).
    pub fn to_sensor(
        &self,
        tensor: Option<&str>,
    ) -> Option<impl Fn(f32, f32) -> (f32, f32) + use<>> {
        let to_frame = self.constants(&format!("{}.affine", tensor.unwrap_or("unpack")))?;
        let lens = self.lens();
        Some(move |x, y| map_to_sensor(&to_frame, lens.as_ref(), x, y))
    }

    fn lens(&self) -> Option<Lens> {
        let (model, distortion) = match self.constants("unpack.equidistant") {
            Some::<[f64; 4]>([k1, k2, k3, k4]) => {
                (LensModel::Equidistant, [k1, k2, k3, k4, 0.0, 0.0, 0.0, 0.0])
            }
            None => (LensModel::RationalPolynomial, self.constants("unpack.rational_polynomial")?),
        };
        let camera = self.constants("unpack.camera")?;
        let to_ray = self.constants("unpack.to_ray")?;
        // The size serves only to scale a lens to another frame.
        Some(Lens { model, size: (0, 0), camera, distortion, to_ray, rectification: None })
    }

    fn constants<T: bytemuck::Pod>(&self, name: &str) -> Option<T> {
        bytemuck::try_pod_read_unaligned(self.array(name)?.bytes).ok()
    }

    /// Returns `None` if the reader does not report.
    fn with_spans<T>(&self, change: impl FnOnce(&mut SpanTimer) -> T) -> Option<T> {
        let timer = &self.reporting.as_ref()?.timer;
        Some(change(&mut timer.lock().unwrap_or_else(PoisonError::into_inner).spans))
    }

    /// As [`Frame::span`](crate::Frame::span).
    pub fn span(&self, name: Option<&str>) {
        self.with_spans(|spans| spans.switch_to(name));
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        let Some(Reporting { timer, untaken_before, outbox }) = self.reporting.take() else {
            return;
        };
        let mut timer = timer.into_inner().unwrap_or_else(PoisonError::into_inner);
        // The run gives the reader its id.
        let loan =
            LoanRecord { reader: Some(ReaderLoan { id: 0, untaken_before }), ..timer.finish() };
        let Header { run, results_before, .. } = self.header;
        outbox.send(&Report::Loan { run, results_before, loan });
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sample").field("number", &self.number()).finish_non_exhaustive()
    }
}

/// The fields that an earlier release did not send are zero.
fn read_header(bytes: &[u8]) -> Option<Header> {
    let length = bytes.get(offset_of!(Header, header_bytes)..)?.first_chunk()?;
    let length = size_of::<Header>().min(u32::from_le_bytes(*length) as usize);
    let mut header = Header::zeroed();
    bytemuck::bytes_of_mut(&mut header)[..length].copy_from_slice(bytes.get(..length)?);
    let is_known = header.magic == MAGIC && header.version == VERSION;
    (is_known && header.entry_bytes as usize >= size_of::<TableEntry>()).then_some(header)
}

/// Reads the array whose entry begins at byte `start`. Returns `None` if the entry is invalid.
fn read_array(bytes: &[u8], start: usize) -> Option<Array<'_>> {
    let entry_bytes = bytes.get(start..)?.get(..size_of::<TableEntry>())?;
    let entry: TableEntry = bytemuck::pod_read_unaligned(entry_bytes);
    let text = |offset, length| {
        let padded = &entry_bytes[offset..][..length];
        str::from_utf8(padded).ok().map(|text| text.trim_end_matches('\0'))
    };
    let name = text(offset_of!(TableEntry, name), entry.name.len())?;
    let element = text(offset_of!(TableEntry, element), entry.element.len())?;
    let shape: Vec<_> =
        entry.shape.get(..entry.rank as usize)?.iter().map(|&length| length as usize).collect();
    // A type string ends in the size of an element.
    let element_bytes: usize = element.get(2..)?.parse().ok()?;
    let length =
        shape.iter().try_fold(element_bytes, |product, &length| product.checked_mul(length))?;
    let bytes = bytes.get(entry.offset as usize..)?.get(..length)?;
    Some(Array { name, element, shape, bytes })
}

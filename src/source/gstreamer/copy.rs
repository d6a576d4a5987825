//! Copies a frame into a capture buffer. One core cannot use all of the memory's bandwidth, so a second
//! thread (`sf-bands`) shares the work on a large frame.
#![allow(unsafe_code)]

use crossbeam_channel::{Receiver, Sender};

use crate::base::latch::{Latch, LatchGuard};
use crate::image::Plane;
use crate::sys::sched;

/// A smaller frame has been copied by the time that another thread wakes.
const MIN_SHARED_BYTES: usize = 1 << 20;
/// The last band that the second thread takes has to be waited for, so it must be small.
const BAND_BYTES: usize = 128 << 10;

/// Some rows of a plane, and their place in the capture buffer. Each slice ends with its last row.
struct Band<'a> {
    from: &'a [u8],
    to: &'a mut [u8],
    from_stride: usize,
    to_stride: usize,
    row_bytes: usize,
}

impl Band<'_> {
    fn copy(self) {
        let Self { from, to, from_stride, to_stride, row_bytes } = self;
        if from_stride == to_stride {
            return to.copy_from_slice(from);
        }
        for (to, from) in to.chunks_mut(to_stride).zip(from.chunks(from_stride)) {
            to[..row_bytes].copy_from_slice(&from[..row_bytes]);
        }
    }
}

/// A band that either thread may copy. Its guard is dropped once that is done.
type Offer = (Band<'static>, LatchGuard);

/// The second thread ends when this is dropped.
pub(super) struct FrameCopier {
    offers: Sender<Offer>,
    unclaimed: Receiver<Offer>,
}

impl FrameCopier {
    pub(super) fn new(frame_bytes: usize) -> Self {
        let (offers, unclaimed) = crossbeam_channel::unbounded::<Offer>();
        if frame_bytes >= MIN_SHARED_BYTES {
            let unclaimed = unclaimed.clone();
            // If the thread cannot start, or gets no CPU, `copy` takes every band itself.
            let _ = sched::spawn("bands", move || copy_all(unclaimed.iter()));
        }
        Self { offers, unclaimed }
    }

    /// Copies `planes`, each of which is its rows and their stride, to where `layout` has them in `buffer`.
    pub(super) fn copy(&self, planes: &[(&[u8], usize)], buffer: &mut [u8], layout: &[Plane]) {
        let (all_copied, copying) = Latch::closed();
        for band in bands_of(planes, buffer, layout) {
            // SAFETY: only the lifetime changes. The band is gone before its guard, and this call does not
            // return until every guard has been dropped.
            let band = unsafe { std::mem::transmute::<Band<'_>, Band<'static>>(band) };
            let _ = self.offers.send((band, copying.clone()));
        }
        drop(copying);
        copy_all(self.unclaimed.try_iter());
        all_copied.wait();
    }
}

fn copy_all(offers: impl Iterator<Item = Offer>) {
    for (band, copying) in offers {
        band.copy();
        drop(copying);
    }
}

/// Cuts the planes into bands. All of the bounds are checked here, so that copying cannot panic.
fn bands_of<'a>(
    planes: &[(&'a [u8], usize)],
    mut buffer: &'a mut [u8],
    layout: &[Plane],
) -> Vec<Band<'a>> {
    let mut bands = Vec::new();
    let mut buffer_offset = 0;
    for (&(rows, from_stride), plane) in planes.iter().zip(layout) {
        let Plane { stride: to_stride, row_bytes, .. } = *plane;
        assert!(from_stride >= row_bytes, "a row is longer than its stride");
        let from = &rows[..Plane { stride: from_stride, ..*plane }.extent()];
        let (to, rest) = buffer[plane.offset - buffer_offset..].split_at_mut(plane.extent());
        buffer = rest;
        buffer_offset = plane.offset + plane.extent();

        let band_rows = BAND_BYTES.div_ceil(row_bytes);
        let pairs = from.chunks(band_rows * from_stride).zip(to.chunks_mut(band_rows * to_stride));
        bands.extend(pairs.map(|(from, to)| Band { from, to, from_stride, to_stride, row_bytes }));
    }
    bands
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{FrameFormat, PixelFormat};

    #[test]
    fn every_row_arrives_whatever_the_strides_and_the_threads() {
        let mut random = fastrand::Rng::with_seed(1);
        for (size, from_stride, to_stride) in
            [((38, 18), 64, 40), ((1278, 719), 1280, 1280), ((1278, 719), 1280, 1536)]
        {
            let format =
                |stride| FrameFormat::new(PixelFormat::Yuv420, size, Some(stride)).unwrap();
            let (from, to) = (format(from_stride), format(to_stride));
            let frame = Vec::from_iter((0..from.frame_bytes()).map(|_| random.u8(..)));
            let planes = from.planes().iter().map(|plane| (&frame[plane.offset..], plane.stride));
            let mut buffer = vec![0; to.frame_bytes()];
            FrameCopier::new(buffer.len()).copy(&Vec::from_iter(planes), &mut buffer, to.planes());
            for (from, to) in from.planes().iter().zip(to.planes()) {
                assert!((0..to.rows).all(|row| buffer[to.row(row)] == frame[from.row(row)]));
            }
        }
    }
}

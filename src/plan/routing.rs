//! Decides what `unpack` writes, and what the tensors read.
//!
//! A picture's RGB takes four bytes a pixel, which is more than all the rest of a frame's writes. It
//! is therefore written only if something needs it. Every route gives the same results, bit for bit.

use super::direct::DirectRead;
use super::intermediate::{Gather, Intermediate};
use super::tensors::TensorPlan;
use crate::image::{Filter, FrameFormat};

/// What all the tensors of a frame read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TensorInput {
    /// The RGB plane of the picture.
    Rgb,
    /// The [`Intermediate`] picture.
    Intermediate,
    /// The frame's own samples, in a copy of the rows that they need. `unpack` makes the copy.
    KeptRows,
    /// The capture buffer. `unpack` then reads nothing.
    Capture,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Routing {
    /// Whether the slot gets the picture's luma plane.
    pub(crate) writes_luma: bool,
    /// Whether the slot gets the picture's RGB plane.
    pub(crate) writes_rgb: bool,
    /// Whether it gets that plane only in the jobs that ask for it. No branch then reads it.
    pub(crate) is_rgb_on_request: bool,
    pub(crate) tensor_input: TensorInput,
}

impl Routing {
    /// The routing for a picture that the consumer or a custom branch may read.
    pub(super) const WHOLE_PICTURE: Self = Self {
        writes_luma: true,
        writes_rgb: true,
        is_rgb_on_request: false,
        tensor_input: TensorInput::Rgb,
    };

    /// Returns the routing that moves the fewest bytes, for a picture that only the built-in
    /// branches read. `needs_luma` says whether `corners` or `stats` is on.
    pub(super) fn least(
        frame: &FrameFormat,
        intermediate: Option<&Intermediate>,
        tensors: &[TensorPlan],
        needs_luma: bool,
    ) -> Self {
        let tensor_input = match intermediate {
            Some(intermediate) => input_with(intermediate, tensors, needs_luma),
            None => input_from_rows(frame, tensors, needs_luma),
        };
        let writes_rgb = tensor_input == TensorInput::Rgb;
        Self { writes_luma: needs_luma, writes_rgb, is_rgb_on_request: false, tensor_input }
    }

    /// Returns the routing that moves the fewest bytes, and can give any frame its RGB on request.
    pub(super) fn least_with_rgb_on_request(
        frame: &FrameFormat,
        intermediate: Option<&Intermediate>,
        tensors: &[TensorPlan],
    ) -> Self {
        // Only a routing with luma converts the whole frame.
        let least = Self::least(frame, intermediate, tensors, true);
        Self { writes_rgb: true, is_rgb_on_request: !least.writes_rgb, ..least }
    }

    /// Returns whether any plane of the picture is written.
    pub(crate) fn writes_picture(&self) -> bool {
        self.writes_luma || self.writes_rgb
    }
}

fn input_with(
    intermediate: &Intermediate,
    tensors: &[TensorPlan],
    needs_luma: bool,
) -> TensorInput {
    // `antialias` reads each pixel four times, which is too often to gather it each time.
    let has_antialias = tensors.iter().any(|tensor| tensor.spec.filter == Filter::Antialias);
    // If the whole picture is undistorted anyway, storing its RGB costs less than a second lookup.
    let repeats_lookups =
        needs_luma && !tensors.is_empty() && matches!(intermediate.gather, Gather::Lens { .. });
    if has_antialias || repeats_lookups { TensorInput::Rgb } else { TensorInput::Intermediate }
}

fn input_from_rows(frame: &FrameFormat, tensors: &[TensorPlan], needs_luma: bool) -> TensorInput {
    let part = frame.part_in_view();
    let mut bytes_read = 0;
    for tensor in tensors {
        match DirectRead::new(&part, tensor) {
            Some(read) => bytes_read += read.bytes,
            None => return TensorInput::Rgb,
        }
    }
    // The capture buffer is uncached, so rows that are read several times are worth a copy.
    let rereads_rows = bytes_read > 2 * part.sample_bytes();
    if needs_luma || rereads_rows { TensorInput::KeptRows } else { TensorInput::Capture }
}

#[cfg(test)]
mod tests {
    use super::TensorInput::*;
    use crate::image::{Filter, FrameFormat, PixelFormat, TensorSpec, View};
    use crate::plan::{Branch, Layout, NamedTensor, Work};
    use crate::tools::selftest::routes;

    const FULL_HD: (u32, u32) = (1920, 1080);

    /// Returns whether luma and RGB are written, and what the tensor reads.
    fn route(
        frame: FrameFormat,
        branches: &[Branch],
        spec: TensorSpec,
    ) -> (bool, bool, super::TensorInput) {
        let work = Work {
            branches: branches.into(),
            tensors: vec![NamedTensor::unnamed(spec)],
            corner_threshold: 20,
            keeps_picture: false,
            shows_picture: false,
            shows_distorted: false,
        };
        let routing = Layout::for_work(frame, &work).unwrap().routing;
        (routing.writes_luma, routing.writes_rgb, routing.tensor_input)
    }

    fn frame(pixels: PixelFormat) -> FrameFormat {
        FrameFormat::new(pixels, FULL_HD, None).unwrap()
    }

    #[test]
    fn rgb_is_written_only_for_a_tensor_that_cannot_do_without() {
        let nv12 = || frame(PixelFormat::Nv12);
        let plain = TensorSpec::default();
        assert_eq!(route(nv12(), &[], plain), (false, false, Capture));
        assert_eq!(route(nv12(), &[Branch::Stats], plain), (true, false, KeptRows));
        assert_eq!(route(nv12(), &[], TensorSpec::new(4096, 4096)), (false, false, KeptRows));
        assert_eq!(route(nv12(), &[], plain.filter(Filter::Antialias)), (false, true, Rgb));
        assert_eq!(route(nv12(), &[], TensorSpec::new(16, 16)), (false, true, Rgb));
        assert_eq!(route(frame(PixelFormat::Rggb10), &[], plain), (false, true, Rgb));
    }

    #[test]
    fn a_turned_or_undistorted_tensor_alone_reads_the_intermediate_picture() {
        let plain = TensorSpec::default();
        let view = View { rotation: 90, ..View::whole(FULL_HD) };
        let turned = frame(PixelFormat::Yuyv).with_view(view).unwrap();
        assert_eq!(route(turned, &[Branch::Corners], plain), (true, false, Intermediate));

        let mut undistorted = frame(PixelFormat::Yuyv);
        undistorted.lens = Some(routes::lens(FULL_HD, 0));
        assert_eq!(route(undistorted.clone(), &[], plain), (false, false, Intermediate));
        assert_eq!(route(undistorted, &[Branch::Corners], plain), (true, true, Rgb));
    }
}

//! The layouts and pictures that the checks use, chosen to be awkward.

use std::sync::Arc;

use crate::base::error::Result;
use crate::image::{
    self, FrameFormat, Gains, Gamma, Matrix, Packing, PixelFormat, Range, Scale, TensorMemory,
    TensorSpec, TensorType, View,
};
use crate::plan::{Branch, Layout};
use crate::source::Scene;

/// The least; then a pixel or two to either side of a cell, of a warp's run, and of two runs.
pub(super) const SMALL_SIZES: [(u32, u32); 6] =
    [(16, 16), (17, 19), (33, 31), (62, 65), (513, 35), (1022, 17)];
pub(super) const LARGE_SIZES: [(u32, u32); 3] = [(8192, 17), (19, 8192), (1283, 721)];

/// Every format at each size, while strides, colours, views and settings rotate.
pub(super) fn layouts(sizes: &[(u32, u32)]) -> impl Iterator<Item = Result<Arc<Layout>>> {
    let formats = || PixelFormat::ALL.iter().copied().enumerate();
    let of_size = move |(turn, &size)| {
        formats().map(move |(index, pixels)| layout(pixels, size, turn + index))
    };
    sizes.iter().enumerate().flat_map(of_size)
}

pub(super) fn layout(
    pixels: PixelFormat,
    (width, height): (u32, u32),
    turn: usize,
) -> Result<Arc<Layout>> {
    let packing = pixels.packing();
    let width = if matches!(packing, Packing::Packed422 { .. }) {
        width.next_multiple_of(2)
    } else {
        width
    };
    let tight = FrameFormat::new(pixels, (width, height), None)?.planes()[0].stride as u32;
    let stride = [tight, tight + 1, (tight + 1).next_multiple_of(64)][turn % 3];
    let range = Some(Range::ALL[turn % 2]).filter(|_| !pixels.is_always_full_range());
    let format = FrameFormat::new(pixels, (width, height), Some(stride))?;
    let mut format = format
        .with_colour(Some(Matrix::ALL[turn / 2 % 2]), range)?
        .with_view(view((width, height), turn))?;
    format.gamma = Gamma::ALL[turn / 3 % 2];

    let tensor = [
        TensorSpec::new(64, 64),
        TensorSpec::new(97, 33).normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        TensorSpec::new(50, 131).element(TensorType::F32),
        TensorSpec::new(322, 200).memory(TensorMemory::Device),
        TensorSpec::new(1, 1).element(TensorType::F32).memory(TensorMemory::Device),
    ][turn % 5];
    let threshold = [20, 20, 1, 20, 90, 20, 254][turn % 7];
    Layout::new(format, Branch::ALL, tensor, threshold).map(Arc::new)
}

/// Whole or with margins of up to seven pixels, and upright or turned.
fn view((width, height): (u32, u32), turn: usize) -> View {
    let mut random = fastrand::Rng::with_seed(turn as u64);
    let mut within = |side: u32| {
        let spare = if turn % 4 < 2 { 0 } else { (side - 16) / 2 };
        let [before, after] = [(); 2].map(|()| random.u32(..=spare.min(7)));
        (before, side - before - after)
    };
    let (left, width) = within(width);
    let (top, height) = within(height);
    View { left, top, width, height, rotation: [0, 180, 180, 0][turn % 4] }
}

/// So many jobs meet each of the [`levels`].
pub(super) const LEVELS: usize = 5;

/// Those of a bench's job. They change with each, as white balance does.
pub(super) fn levels(format: &FrameFormat, job: usize) -> (Scale, Gains) {
    let plain = Scale::plain(format.pixels.bits());
    let spare = plain.spare_bits();
    let most = plain.most();
    let (shift, black, white, gains) = [
        (spare, 0, most, [1.0; 3]),
        (0, most.div_ceil(16), most, [1.9, 1.0, 1.4]),
        (spare / 2, 3, most, [0.125, 1.1, 8.0]),
        (0, 0, most, [1.0; 3]),
        // A level window, as narrow as a thermal camera's.
        (0, most * 18 / 40, most * 19 / 40, [1.0, 1.0, 8.0]),
    ][job % LEVELS];
    (Scale { shift, black, white, ..plain }, Gains::nearest(gains))
}

pub(super) fn describe(layout: &Layout) -> String {
    let frame = &layout.frame;
    let tensor = &layout.tensor;
    format!(
        "{frame} cropped to {} and rotated by {}, {} {}, tensor {}x{} {}",
        frame.view,
        frame.view.rotation,
        frame.matrix,
        frame.range,
        tensor.width,
        tensor.height,
        tensor.element
    )
}

/// Noise, which reaches every sample value; a scene; and white dots on black, whose scores tie.
pub(super) fn pictures(format: &FrameFormat) -> [Vec<u8>; 3] {
    let mut scene = vec![0; format.frame_bytes()];
    Scene::new(format).draw(5, &mut scene);
    let dots = image::encode(format, |x, y| [if x % 7 == 3 && y % 5 == 3 { 255 } else { 0 }; 3]);
    [noise(format.frame_bytes(), 1), scene, dots]
}

pub(super) fn noise(bytes: usize, seed: u64) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

/// The same picture, with noise in its padding.
pub(super) fn poisoned(format: &FrameFormat, picture: &[u8], seed: u64) -> Vec<u8> {
    let mut frame = noise(picture.len(), seed);
    for row in format.planes().iter().flat_map(|plane| (0..plane.rows).map(|row| plane.row(row))) {
        frame[row.clone()].copy_from_slice(&picture[row]);
    }
    frame
}

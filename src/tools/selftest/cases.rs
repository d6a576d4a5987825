//! The layouts and pictures that the checks use, chosen to be awkward.

use std::sync::Arc;

use crate::base::error::Result;
use crate::image::{
    self, Flip, FrameFormat, Gains, Gamma, Matrix, Packing, PixelFormat, Range, Scale,
    TensorMemory, TensorSpec, TensorType, View,
};
use crate::plan::{Branch, Layout};
use crate::source::Scene;

/// The smallest frame, and then sizes within a pixel or two of a cell, of a warp's run of pixels,
/// and of two runs.
pub(crate) const SMALL_SIZES: [(u32, u32); 6] =
    [(16, 16), (17, 19), (33, 31), (62, 65), (513, 35), (1022, 17)];
/// The widest frame, the tallest, and an odd one of ordinary size.
pub(super) const LARGE_SIZES: [(u32, u32); 3] = [(8192, 17), (19, 8192), (1283, 721)];

/// Returns a layout for every format at each size. Strides, colours, views and settings vary from
/// one to the next.
pub(crate) fn layouts(sizes: &[(u32, u32)]) -> impl Iterator<Item = Result<Arc<Layout>>> {
    sizes.iter().enumerate().flat_map(|(size_index, &size)| {
        let formats = PixelFormat::ALL.iter().enumerate();
        formats.map(move |(format_index, &pixels)| layout(pixels, size, size_index + format_index))
    })
}

/// Returns the layout for the checks that are not about formats. Its frames take little time.
pub(super) fn small_layout() -> Result<Arc<Layout>> {
    layout(PixelFormat::Yuyv, (64, 64), 0)
}

/// Returns a frame's format. `variant` selects the stride, the colours and the view, each with a
/// different period.
pub(super) fn format(
    pixels: PixelFormat,
    (mut width, height): (u32, u32),
    variant: usize,
) -> Result<FrameFormat> {
    if matches!(pixels.packing(), Packing::Packed422 { .. }) {
        width = width.next_multiple_of(2);
    }
    let tight = FrameFormat::new(pixels, (width, height), None)?.planes()[0].stride as u32;
    let stride = [tight, tight + 1, (tight + 1).next_multiple_of(64)][variant % 3];
    let range = if pixels.is_always_full_range() { None } else { Some(Range::ALL[variant % 2]) };
    let mut format = FrameFormat::new(pixels, (width, height), Some(stride))?
        .with_colour(Some(Matrix::ALL[variant / 2 % 2]), range)?
        .with_view(view((width, height), variant))?;
    format.gamma = Gamma::ALL[variant / 3 % 2];
    Ok(format)
}

/// Returns a layout with all branches. `variant` selects the [`format()`] and the branches' settings.
pub(super) fn layout(pixels: PixelFormat, size: (u32, u32), variant: usize) -> Result<Arc<Layout>> {
    let format = format(pixels, size, variant)?;
    let tensor = [
        TensorSpec::new(64, 64),
        TensorSpec::new(97, 33).normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        TensorSpec::new(50, 131).element(TensorType::F32),
        TensorSpec::new(322, 200).memory(TensorMemory::Device),
        TensorSpec::new(1, 1).element(TensorType::F32).memory(TensorMemory::Device),
    ][variant % 5];
    let threshold = [20, 20, 1, 20, 90, 20, 254][variant % 7];
    Layout::new(format, Branch::ALL, tensor, threshold).map(Arc::new)
}

/// Returns a view that is whole or has margins of up to seven pixels, and is upright or rotated.
fn view((width, height): (u32, u32), variant: usize) -> View {
    let mut random = fastrand::Rng::with_seed(variant as u64);
    let mut crop = |side: u32| {
        let spare = if variant % 4 < 2 { 0 } else { (side - 16) / 2 };
        let before = random.u32(..=spare.min(7));
        let after = random.u32(..=spare.min(7));
        (before, side - before - after)
    };
    let (left, width) = crop(width);
    let (top, height) = crop(height);
    View { left, top, width, height, rotation: [0, 180, 180, 0][variant % 4], flip: Flip::None }
}

/// The number of jobs after which the [`levels`] repeat.
pub(super) const LEVEL_VARIANTS: usize = 5;

/// Returns the raw levels for a harness's job. They change with each job, as white balance does.
pub(super) fn levels(format: &FrameFormat, job: usize) -> (Scale, Gains) {
    let plain = Scale::plain(format.pixels.bits());
    let spare = plain.spare_bits();
    let most = plain.max_sample();
    let (shift, black, white, gains) = [
        (spare, 0, most, [1.0; 3]),
        (0, most.div_ceil(16), most, [1.9, 1.0, 1.4]),
        (spare / 2, 3, most, [0.125, 1.1, 8.0]),
        (0, 0, most, [1.0; 3]),
        // A level window, as narrow as a thermal camera's.
        (0, most * 18 / 40, most * 19 / 40, [1.0, 1.0, 8.0]),
    ][job % LEVEL_VARIANTS];
    (Scale { shift, black, white, ..plain }, Gains::nearest(gains))
}

/// Describes a layout for a failure's message.
pub(super) fn describe(layout: &Layout) -> String {
    let frame = &layout.frame;
    let mut text = format!(
        "{frame} cropped to {}, rotated by {}, flip {}, {} {}",
        frame.view, frame.view.rotation, frame.view.flip, frame.matrix, frame.range
    );
    if let Some(lens) = &frame.lens {
        text += &format!(", lens {}", lens.model);
    }
    for tensor in &layout.tensors {
        let TensorSpec { width, height, element, layout, order, fit, filter, .. } = tensor.spec;
        text += &format!(
            ", {} {width}x{height} {element} {layout} {order} {fit} {filter}",
            tensor.name
        );
    }
    if !layout.keeps_picture {
        text += &format!(", read from {:?}", layout.routing.tensor_input);
    }
    text
}

/// Returns three frames: noise, which has every sample value; the synthetic scene; and white dots
/// on black, whose corner scores tie.
pub(super) fn pictures(format: &FrameFormat) -> [Vec<u8>; 3] {
    let dots = image::encode(format, |x, y| [if x % 7 == 3 && y % 5 == 3 { 255 } else { 0 }; 3]);
    [noise(format.frame_bytes(), 1), scene(format), dots]
}

/// Returns a frame of the synthetic scene.
pub(super) fn scene(format: &FrameFormat) -> Vec<u8> {
    let mut scene = vec![0; format.frame_bytes()];
    Scene::new(format).draw(5, &mut scene);
    scene
}

pub(super) fn noise(bytes: usize, seed: u64) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

/// Returns a copy of `picture` with noise in its padding, which no result may depend on.
pub(super) fn poisoned(format: &FrameFormat, picture: &[u8], seed: u64) -> Vec<u8> {
    let mut frame = noise(picture.len(), seed);
    for plane in format.planes().iter() {
        for row in 0..plane.rows {
            let bytes = plane.row(row);
            frame[bytes.clone()].copy_from_slice(&picture[bytes]);
        }
    }
    frame
}

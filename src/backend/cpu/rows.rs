//! Converts a frame to luma and RGB, one row at a time.
//!
//! A row of YUV is first expanded to three rows, with a Y, a U and a V sample for every pixel. One
//! loop without branches then converts all the YUV formats. A new family of pixel formats needs an
//! arm in [`RowConverter::convert`].

use super::raw::Demosaicer;
use crate::image::{COLOUR_SHIFT, Colour, Component, FrameFormat, Levels, Packing, luma_of};
use crate::memory::HostPlanes;

/// Converts the rows of a frame's view, with its crop and its mirroring.
pub(super) struct ViewConverter {
    converter: RowConverter,
    /// These two hold a converted row before it is cropped, if it is wider than the view.
    uncropped_luma: Vec<u8>,
    uncropped_rgb: Vec<u32>,
}

struct RowConverter {
    /// The part of the frame that is in view.
    format: FrameFormat,
    components: Vec<Component>,
    colour: Colour,
    /// The U sample of each pixel in the current row.
    us: Vec<u8>,
    /// The V sample of each pixel in the current row.
    vs: Vec<u8>,
    demosaicer: Demosaicer,
}

impl ViewConverter {
    /// `format` is the part of a frame that is in view. Its view has no quarter turn.
    pub(super) fn new(format: FrameFormat) -> Self {
        let width = format.width as usize;
        let demosaicer = Demosaicer::new(&format);
        // Grey formats never write these rows, so they start as neutral chroma. They have room for a
        // whole last group of four.
        let chroma = vec![128; width.next_multiple_of(4)];
        let colour = Colour::new(format.matrix, format.range);
        let components = format.pixels.packing().components();
        let converter =
            RowConverter { format, components, colour, us: chroma.clone(), vs: chroma, demosaicer };
        Self { converter, uncropped_luma: vec![0; width], uncropped_rgb: vec![0; width] }
    }

    pub(super) fn begin_frame(&mut self) {
        self.converter.demosaicer.begin_frame();
    }

    /// Converts row `y` of the view. `luma` and `rgb` are as long as the view is wide.
    pub(super) fn convert(
        &mut self,
        frame: &HostPlanes,
        levels: &Levels,
        y: usize,
        luma: &mut [u8],
        rgb: &mut [u32],
    ) {
        let Self { converter, uncropped_luma, uncropped_rgb } = self;
        let view = converter.format.view;
        let orientation = view.orientation();
        let y = if orientation.mirrors_y { view.height as usize - 1 - y } else { y };
        let frame_y = view.top as usize + y;
        if uncropped_luma.len() == luma.len() {
            converter.convert(frame, levels, frame_y, luma, rgb);
        } else {
            converter.convert(frame, levels, frame_y, uncropped_luma, uncropped_rgb);
            let columns = view.left as usize..(view.left + view.width) as usize;
            luma.copy_from_slice(&uncropped_luma[columns.clone()]);
            rgb.copy_from_slice(&uncropped_rgb[columns]);
        }
        if orientation.mirrors_x {
            luma.reverse();
            rgb.reverse();
        }
    }
}

impl RowConverter {
    /// Converts row `y` of the frame to luma and RGB.
    fn convert(
        &mut self,
        frame: &HostPlanes,
        levels: &Levels,
        y: usize,
        luma: &mut [u8],
        rgb: &mut [u32],
    ) {
        let Self { format, components, colour, us, vs, demosaicer } = self;
        let row = |plane: usize, y: usize| frame.get(plane, format.planes()[plane].row(y));
        match format.pixels.packing() {
            Packing::Bayer { .. } => {
                demosaicer.demosaic(frame, levels, y, rgb);
                return luma_from_rgb(rgb, luma);
            }
            Packing::DeepGrey => demosaicer.convert_grey(row(0, y), levels, luma),
            Packing::PackedRgb { bytes, red_first } => {
                let convert = match (bytes, red_first) {
                    (3, true) => from_rgb::<3, 0, 2>,
                    (3, false) => from_rgb::<3, 2, 0>,
                    (_, true) => from_rgb::<4, 0, 2>,
                    (_, false) => from_rgb::<4, 2, 0>,
                };
                return convert(row(0, y), luma, rgb);
            }
            Packing::Packed422 { .. } => {
                spread::<2, 1>(row(0, y), components[0].byte, luma);
                spread::<4, 2>(row(0, y), components[1].byte, us);
                spread::<4, 2>(row(0, y), components[2].byte, vs);
            }
            Packing::Grey => luma.copy_from_slice(row(0, y)),
            Packing::SemiPlanar { shift_x, shift_y, .. } => {
                let spread = [spread::<2, 1>, spread::<2, 2>][shift_x as usize];
                luma.copy_from_slice(row(0, y));
                spread(row(1, y >> shift_y), components[1].byte, us);
                spread(row(1, y >> shift_y), components[2].byte, vs);
            }
            Packing::Planar { shift_x, shift_y } => {
                let spread = [spread::<1, 1>, spread::<1, 2>, spread::<1, 4>][shift_x as usize];
                luma.copy_from_slice(row(0, y));
                spread(row(1, y >> shift_y), 0, us);
                spread(row(2, y >> shift_y), 0, vs);
            }
        }
        from_yuv(colour, luma, us, vs, rgb);
    }
}

/// Takes the byte with index `byte` from each group of `STEP` bytes, and writes it `COPIES` times.
/// It loads and stores whole words, because a strided loop over single bytes does not vectorise.
fn spread<const STEP: usize, const COPIES: usize>(from: &[u8], byte: u32, to: &mut [u8]) {
    let (groups, _) = from.as_chunks::<STEP>();
    let (outputs, _) = to.as_chunks_mut::<COPIES>();
    for (group, copies) in groups.iter().zip(outputs) {
        let mut word = [0; 4];
        word[..STEP].copy_from_slice(group);
        let sample = u32::from_le_bytes(word) >> (8 * byte) & 0xff;
        copies.copy_from_slice(&(sample * 0x0101_0101).to_le_bytes()[..COPIES]);
    }
}

/// Converts a row with one Y, U and V sample per pixel to RGB, in fixed-point arithmetic.
fn from_yuv(colour: &Colour, ys: &[u8], us: &[u8], vs: &[u8], rgb: &mut [u32]) {
    // Products of 16-bit values are one instruction on every vector unit.
    let times = |gain: i32, sample: i16| i32::from(gain as i16) * i32::from(sample);
    let level = |fixed: i32| ((fixed >> COLOUR_SHIFT) as i16).clamp(0, 255) as u32;
    let Colour { black, luma_gain, red_v, green_u, green_v, blue_u } = *colour;
    for (((rgb, y), &u), &v) in rgb.iter_mut().zip(ys).zip(us).zip(vs) {
        let u = i16::from(u) - 128;
        let v = i16::from(v) - 128;
        let y = times(luma_gain, y.saturating_sub(black as u8).into()) + (1 << (COLOUR_SHIFT - 1));
        let red = level(y + times(red_v, v));
        let green = level(y + times(green_u, u) + times(green_v, v));
        let blue = level(y + times(blue_u, u));
        *rgb = red | green << 8 | blue << 16;
    }
}

/// Converts a row of pixels of `BYTES` each, in which red and blue are at the given indexes.
fn from_rgb<const BYTES: usize, const RED: usize, const BLUE: usize>(
    from: &[u8],
    luma: &mut [u8],
    rgb: &mut [u32],
) {
    for (pixel, rgb) in from.as_chunks::<BYTES>().0.iter().zip(&mut *rgb) {
        *rgb = u32::from_le_bytes([pixel[RED], pixel[1], pixel[BLUE], 0]);
    }
    luma_from_rgb(rgb, luma);
}

fn luma_from_rgb(rgb: &[u32], luma: &mut [u8]) {
    for (luma, rgb) in luma.iter_mut().zip(rgb) {
        *luma = luma_of([*rgb as u8, (rgb >> 8) as u8, (rgb >> 16) as u8]);
    }
}

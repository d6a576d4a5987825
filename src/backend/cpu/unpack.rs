//! `unpack`. Each row is first spread into three rows of samples, one for every pixel, so that a
//! single loop without branches converts all formats.

use super::raw::Demosaicer;
use crate::image::{COLOUR_SHIFT, Colour, FrameFormat, Levels, Packing, luma_of};
use crate::plan::Geometry;

pub(super) struct Unpacker {
    rows: RowReader,
    /// A row that is wider than the picture.
    luma: Vec<u8>,
    rgb: Vec<u32>,
}

struct RowReader {
    /// The part of the frame that is in view.
    format: FrameFormat,
    colour: Colour,
    us: Vec<u8>,
    vs: Vec<u8>,
    demosaicer: Demosaicer,
}

impl Unpacker {
    pub(super) fn new(format: &FrameFormat) -> Self {
        let format = format.part_in_view();
        let width = format.width as usize;
        let demosaicer = Demosaicer::new(&format);
        // Neutral, which is how grey leaves them, and long enough for a last group of four.
        let chroma = vec![128; width.next_multiple_of(4)];
        let colour = Colour::new(format.matrix, format.range);
        let rows = RowReader { format, colour, us: chroma.clone(), vs: chroma, demosaicer };
        Self { rows, luma: vec![0; width], rgb: vec![0; width] }
    }

    pub(super) fn run(
        &mut self,
        frame: &[u8],
        levels: &Levels,
        geometry: Geometry,
        luma: &mut [u8],
        rgb: &mut [u32],
    ) {
        let view = self.rows.format.view;
        let width = geometry.width as usize;
        self.rows.demosaicer.begin_frame();
        for y in 0..view.height {
            let at =
                (geometry.pitch * if view.is_turned() { view.height - 1 - y } else { y }) as usize;
            let luma = &mut luma[at..][..width];
            let rgb = &mut rgb[at..][..width];
            let y = (view.top + y) as usize;
            if self.luma.len() == width {
                self.rows.read(frame, levels, y, luma, rgb);
            } else {
                self.rows.read(frame, levels, y, &mut self.luma, &mut self.rgb);
                luma.copy_from_slice(&self.luma[view.left as usize..][..width]);
                rgb.copy_from_slice(&self.rgb[view.left as usize..][..width]);
            }
            if view.is_turned() {
                luma.reverse();
                rgb.reverse();
            }
        }
    }
}

impl RowReader {
    fn read(&mut self, frame: &[u8], levels: &Levels, y: usize, luma: &mut [u8], rgb: &mut [u32]) {
        let Self { format, colour, us, vs, demosaicer } = self;
        let row = |plane: usize, y: usize| &frame[format.planes()[plane].row(y)];
        match format.pixels.packing() {
            Packing::Bayer { .. } => {
                demosaicer.demosaic(frame, levels, y, rgb);
                return add_luma(rgb, luma);
            }
            Packing::DeepGrey => demosaicer.grey(row(0, y), levels, luma),
            Packing::Packed24 { red_first: true } => return from_rgb::<0, 2>(row(0, y), luma, rgb),
            Packing::Packed24 { red_first: false } => {
                return from_rgb::<2, 0>(row(0, y), luma, rgb);
            }
            Packing::Packed422 { luma_first } => {
                let first = u32::from(!luma_first);
                spread::<2, 1>(row(0, y), first, luma);
                spread::<4, 2>(row(0, y), 1 - first, us);
                spread::<4, 2>(row(0, y), 3 - first, vs);
            }
            Packing::Grey => luma.copy_from_slice(row(0, y)),
            Packing::SemiPlanar420 => {
                luma.copy_from_slice(row(0, y));
                spread::<2, 2>(row(1, y / 2), 0, us);
                spread::<2, 2>(row(1, y / 2), 1, vs);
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

/// Takes one `byte` of every `STEP`, and writes it `COPIES` times. Whole words are loaded and
/// stored, since a loop over single bytes at a distance does not vectorise.
fn spread<const STEP: usize, const COPIES: usize>(from: &[u8], byte: u32, to: &mut [u8]) {
    for (group, copies) in from.as_chunks::<STEP>().0.iter().zip(to.as_chunks_mut::<COPIES>().0) {
        let mut word = [0; 4];
        word[..STEP].copy_from_slice(group);
        let sample = u32::from_le_bytes(word) >> (8 * byte) & 0xff;
        copies.copy_from_slice(&(sample * 0x0101_0101).to_le_bytes()[..COPIES]);
    }
}

fn from_yuv(colour: &Colour, ys: &[u8], us: &[u8], vs: &[u8], rgb: &mut [u32]) {
    // Products of 16-bit values are one instruction on every vector unit.
    let times = |gain: i32, sample: i16| i32::from(gain as i16) * i32::from(sample);
    let level = |fixed: i32| ((fixed >> COLOUR_SHIFT) as i16).clamp(0, 255) as u32;
    let Colour { black, luma_gain, red_v, green_u, green_v, blue_u } = *colour;
    for (((rgb, y), &u), &v) in rgb.iter_mut().zip(ys).zip(us).zip(vs) {
        let (u, v) = (i16::from(u) - 128, i16::from(v) - 128);
        let y = times(luma_gain, y.saturating_sub(black as u8).into()) + (1 << (COLOUR_SHIFT - 1));
        *rgb = level(y + times(red_v, v))
            | level(y + times(green_u, u) + times(green_v, v)) << 8
            | level(y + times(blue_u, u)) << 16;
    }
}

fn from_rgb<const RED: usize, const BLUE: usize>(from: &[u8], luma: &mut [u8], rgb: &mut [u32]) {
    for (pixel, rgb) in from.as_chunks::<3>().0.iter().zip(&mut *rgb) {
        *rgb = u32::from_le_bytes([pixel[RED], pixel[1], pixel[BLUE], 0]);
    }
    add_luma(rgb, luma);
}

fn add_luma(rgb: &[u32], luma: &mut [u8]) {
    for (luma, rgb) in luma.iter_mut().zip(rgb) {
        *luma = luma_of([*rgb as u8, (rgb >> 8) as u8, (rgb >> 16) as u8]);
    }
}

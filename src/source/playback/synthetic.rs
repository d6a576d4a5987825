//! The synthetic scene: a street, seen from a moving vehicle.
//!
//! The street is drawn once, as a strip that repeats. Each frame scrolls the strip, nearer bands
//! faster than distant ones, so a frame costs no more than a copy.

use std::cell::OnceCell;
use std::sync::atomic::AtomicBool;

use super::reader::{Fetched, FrameReader};
use crate::base::error::Result;
use crate::image::{self, FrameFormat};

const STRIP_WIDTH: u32 = 1024;
/// The strip moves in steps of so many pixels, which splits the chroma samples of no format.
const STEP_PIXELS: u32 = 4;

pub(crate) struct Scene {
    format: FrameFormat,
    strip_format: FrameFormat,
    /// The strip is drawn when it is first needed, so that a run that is refused does not pay for
    /// it.
    strip: OnceCell<Vec<u8>>,
    next_number: u64,
}

impl Scene {
    pub(crate) fn new(format: &FrameFormat) -> Self {
        let strip_format = format.at_width(STRIP_WIDTH);
        Self { format: format.clone(), strip_format, strip: OnceCell::new(), next_number: 0 }
    }

    /// Returns the memory that a scene takes.
    pub(crate) fn bytes(format: &FrameFormat) -> usize {
        format.at_width(STRIP_WIDTH).frame_bytes()
    }

    fn strip(&self) -> &[u8] {
        let colour = |x, y| colour_at(x, y, self.format.height);
        self.strip.get_or_init(|| image::encode(&self.strip_format, colour))
    }

    /// Draws the frame with this `number`.
    pub(crate) fn draw(&self, number: u64, frame: &mut [u8]) {
        let steps = (STRIP_WIDTH / STEP_PIXELS) as usize;
        for (plane, strip_plane) in self.format.planes().iter().zip(self.strip_format.planes()) {
            for row in 0..plane.rows {
                let y = row * self.format.height.div_ceil(plane.rows as u32) as usize;
                let speed = Band::at(y as u32, self.format.height) as usize;
                let strip_row = &self.strip()[strip_plane.row(row)];
                let steps_moved = number as usize % steps * speed % steps;
                let shift = steps_moved * (strip_row.len() / steps);
                let (tail, head) = strip_row.split_at(shift);
                for repeat in frame[plane.row(row)].chunks_mut(strip_row.len()) {
                    let (first, second) = repeat.split_at_mut(head.len().min(repeat.len()));
                    first.copy_from_slice(&head[..first.len()]);
                    second.copy_from_slice(&tail[..second.len()]);
                }
            }
        }
    }
}

impl FrameReader for Scene {
    fn prepare(&mut self) {
        self.strip();
    }

    fn next(&mut self, into: Option<&mut [u8]>, _stop: &AtomicBool) -> Result<Fetched> {
        if let Some(frame) = into {
            self.draw(self.next_number, frame);
        }
        self.next_number += 1;
        Ok(Fetched::Frame)
    }
}

/// A horizontal band of the scene. The value is the band's speed, in steps a frame.
#[derive(Clone, Copy)]
enum Band {
    Skyline = 1,
    Wall = 2,
    Road = 3,
}

impl Band {
    /// Returns the band of a row. Bands change on even rows, which keeps 4:2:0 chroma with its
    /// luma.
    fn at(y: u32, height: u32) -> Self {
        match (y & !1) * 8 / height {
            0..5 => Self::Skyline,
            5 => Self::Wall,
            _ => Self::Road,
        }
    }
}

fn hash(a: u32, b: u32) -> u32 {
    let mixed = a.wrapping_mul(0x9e37_79b1) ^ b.wrapping_mul(0x85eb_ca77);
    (mixed ^ mixed >> 15).wrapping_mul(0x2c1b_3c6d) >> 8
}

fn colour_at(x: u32, y: u32, height: u32) -> [u8; 3] {
    let depth = y * 256 / height;
    let is_road_marking = (222..228).contains(&depth) && x % 256 < 144;
    let (colour, grain) = match Band::at(y, height) {
        Band::Skyline => skyline(x, y, depth),
        Band::Wall => {
            let along = (x + y / 16 % 2 * 16) % STRIP_WIDTH;
            let shade = hash(along / 32, y / 16) % 48;
            let is_mortar = y % 16 < 2 || along % 32 < 2;
            if is_mortar { ([190, 185, 175], 8) } else { ([130 + shade, 60 + shade / 2, 45], 12) }
        }
        Band::Road if is_road_marking => ([235, 200, 60], 10),
        Band::Road => ([62, 62, 68], 30),
    };
    colour.map(|level| (level + hash(x, y) % grain).min(255) as u8)
}

/// Returns the colour of a pixel of the skyline, and how much noise is added to it.
fn skyline(x: u32, y: u32, depth: u32) -> ([u32; 3], u32) {
    let house = x / 128;
    let across = x % 128;
    let is_sky = across >= 112 || depth < 16 + hash(house, 1) % 80;
    if is_sky {
        return ([90 + depth / 2, 145 + depth / 3, 225], 3);
    }
    let is_window = across % 24 >= 12 && across < 100 && y % 28 >= 12;
    if is_window {
        let is_lit = hash(x / 128 * 8 + across / 24, y / 28).is_multiple_of(3);
        return (if is_lit { [245, 220, 140] } else { [25, 35, 55] }, 4);
    }
    ([2, 3, 4].map(|channel| 95 + hash(house, channel) % 70), 10)
}

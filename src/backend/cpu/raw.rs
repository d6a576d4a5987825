//! The part of `unpack` for raw formats: black and white levels, gains, the bilinear demosaic, and
//! the tone curve.

use crate::image::{FrameFormat, Levels, Packing, Plane, Tones};
use crate::memory::HostPlanes;

const RED: usize = 0;
const GREEN: usize = 1;

/// Converts raw samples to 8-bit levels, one row at a time.
pub(super) struct Demosaicer {
    plane: Plane,
    packing: Packing,
    /// Whether a sample takes a 16-bit word, and not a byte.
    is_deep: bool,
    tones: Tones,
    /// The three most recent rows. Row `y` is at index `y % 3`.
    rows: [LinearRow; 3],
}

/// One row of samples, converted to linear light.
struct LinearRow {
    /// Which row of the current frame this is, if any.
    y: Option<usize>,
    /// The samples, with one mirrored sample added at each end.
    light: Vec<u16>,
}

impl Demosaicer {
    pub(super) fn new(format: &FrameFormat) -> Self {
        let empty_row = |_| LinearRow { y: None, light: vec![0; format.width as usize + 2] };
        Self {
            plane: format.planes()[0],
            packing: format.pixels.packing(),
            is_deep: format.pixels.bits() > 8,
            tones: format.gamma.tones(),
            rows: std::array::from_fn(empty_row),
        }
    }

    /// Discards the rows of the last frame.
    pub(super) fn begin_frame(&mut self) {
        for row in &mut self.rows {
            row.y = None;
        }
    }

    /// Converts a row of grey samples in 16-bit words to luma.
    pub(super) fn convert_grey(&self, row: &[u8], levels: &Levels, luma: &mut [u8]) {
        let (words, _) = row.as_chunks();
        for (&word, luma) in words.iter().zip(luma) {
            let light = levels.light(u16::from_le_bytes(word), GREEN);
            *luma = self.tones[usize::from(light)];
        }
    }

    /// Converts row `y` of a Bayer frame to RGB.
    pub(super) fn demosaic(
        &mut self,
        frame: &HostPlanes,
        levels: &Levels,
        y: usize,
        rgb: &mut [u32],
    ) {
        // At the edges the rows are mirrored, which preserves the colour pattern.
        let y_above = y.abs_diff(1);
        let y_below = if y + 1 < self.plane.rows { y + 1 } else { y - 1 };
        for row in [y_above, y, y_below] {
            self.linearise(frame, levels, row);
        }
        let triples = |y: usize| self.rows[y % 3].light.windows(3);
        let neighbourhoods = triples(y_above).zip(triples(y)).zip(triples(y_below));

        // A row has samples of green and of its `own` colour, which is red or blue. The `other`
        // colour comes from the adjacent rows.
        let channels = self.channels_in(y);
        let own_shift = if channels.contains(&RED) { 0 } else { 16 };
        // The remainder changes no index, but spares the bounds check.
        let tone =
            |sum_of_four: u16| u32::from(self.tones[usize::from((sum_of_four + 2) >> 2) % 4096]);
        for (x, (rgb, ((up, here), down))) in rgb.iter_mut().zip(neighbourhoods).enumerate() {
            let horizontal = here[0] + here[2];
            let vertical = up[1] + down[1];
            let [own, green, other] = match channels[x % 2] {
                GREEN => [2 * horizontal, 4 * here[1], 2 * vertical],
                _ => [4 * here[1], horizontal + vertical, up[0] + up[2] + down[0] + down[2]],
            };
            *rgb = tone(own) << own_shift | tone(green) << 8 | tone(other) << (16 - own_shift);
        }
    }

    /// Returns the colour channels of the even and the odd columns of row `y`.
    fn channels_in(&self, y: usize) -> [usize; 2] {
        [0, 1].map(|x| self.packing.channel_at(x, y as u32).unwrap_or(GREEN))
    }

    /// Converts row `y` to linear light, unless `rows` has it already.
    fn linearise(&mut self, frame: &HostPlanes, levels: &Levels, y: usize) {
        let channels = self.channels_in(y);
        let samples = frame.get(0, self.plane.row(y));
        let row = &mut self.rows[y % 3];
        if row.y == Some(y) {
            return;
        }
        row.y = Some(y);

        let from_column_0 = row.light[1..].iter_mut();
        if self.is_deep {
            let (words, _) = samples.as_chunks();
            for (x, (light, &word)) in from_column_0.zip(words).enumerate() {
                *light = levels.light(u16::from_le_bytes(word), channels[x % 2]);
            }
        } else {
            for (x, (light, &byte)) in from_column_0.zip(samples).enumerate() {
                *light = levels.light(byte.into(), channels[x % 2]);
            }
        }
        let last = row.light.len() - 1;
        row.light[0] = row.light[2];
        row.light[last] = row.light[last - 2];
    }
}

//! The part of `unpack` for a sensor's own samples: levels, and the bilinear demosaic.

use crate::image::{FrameFormat, Levels, Packing, Plane, Tones};

pub(super) struct Demosaicer {
    plane: Plane,
    packing: Packing,
    is_deep: bool,
    tones: Tones,
    /// The last three rows as linear light, each with its number, and a mirrored sample at each end.
    rows: [(Option<usize>, Vec<u16>); 3],
}

impl Demosaicer {
    pub(super) fn new(format: &FrameFormat) -> Self {
        Self {
            plane: format.planes()[0],
            packing: format.pixels.packing(),
            is_deep: format.pixels.bits() > 8,
            tones: format.gamma.tones(),
            rows: std::array::from_fn(|_| (None, vec![0; format.width as usize + 2])),
        }
    }

    pub(super) fn begin_frame(&mut self) {
        self.rows.iter_mut().for_each(|(number, _)| *number = None);
    }

    pub(super) fn grey(&self, row: &[u8], levels: &Levels, luma: &mut [u8]) {
        for (&word, luma) in row.as_chunks().0.iter().zip(luma) {
            *luma = self.tones[usize::from(levels.light(u16::from_le_bytes(word), 1))];
        }
    }

    pub(super) fn demosaic(&mut self, frame: &[u8], levels: &Levels, y: usize, rgb: &mut [u32]) {
        // At the edges the rows are mirrored, which keeps their colours.
        let around = [y.abs_diff(1), y, if y + 1 < self.plane.rows { y + 1 } else { y - 1 }];
        around.iter().for_each(|&y| self.linearise(frame, levels, y));
        let [up, here, down] = around.map(|y| self.rows[y % 3].1.windows(3));
        let channels = self.channels_in(y);
        let own_shift = if channels.contains(&0) { 0 } else { 16 };
        let tone =
            |four_times: u16| u32::from(self.tones[usize::from((four_times + 2) >> 2) % 4096]);
        for (x, (rgb, ((up, here), down))) in rgb.iter_mut().zip(up.zip(here).zip(down)).enumerate()
        {
            let beside = here[0] + here[2];
            let upright = up[1] + down[1];
            let [own, green, other] = match channels[x % 2] {
                1 => [2 * beside, 4 * here[1], 2 * upright],
                _ => [4 * here[1], beside + upright, up[0] + up[2] + down[0] + down[2]],
            };
            *rgb = tone(own) << own_shift | tone(green) << 8 | tone(other) << (16 - own_shift);
        }
    }

    /// Of the even and the odd columns.
    fn channels_in(&self, y: usize) -> [usize; 2] {
        [0, 1].map(|x| self.packing.channel_at(x, y as u32).unwrap_or(1))
    }

    fn linearise(&mut self, frame: &[u8], levels: &Levels, y: usize) {
        let channels = self.channels_in(y);
        let samples = &frame[self.plane.row(y)];
        let (number, light) = &mut self.rows[y % 3];
        if number.replace(y) == Some(y) {
            return;
        }
        let put = |(x, (light, word)): (usize, (&mut u16, u16))| {
            *light = levels.light(word, channels[x % 2])
        };
        match self.is_deep {
            true => light[1..]
                .iter_mut()
                .zip(samples.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word)))
                .enumerate()
                .for_each(put),
            false => light[1..]
                .iter_mut()
                .zip(samples.iter().map(|&byte| byte.into()))
                .enumerate()
                .for_each(put),
        }
        let last = light.len() - 1;
        (light[0], light[last]) = (light[2], light[last - 2]);
    }
}

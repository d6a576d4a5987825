//! `stats`: integer sums, a row at a time.

use super::Picture;
use crate::image::CELL;
use crate::plan::Totals;

/// `previous` is the last frame's luma.
pub(super) fn run(picture: Picture, previous: &[u8], result: &mut [u8]) {
    let (totals, changes) = result.split_at_mut(size_of::<Totals>());
    let changes: &mut [u32] = bytemuck::cast_slice_mut(changes);
    let geometry = picture.geometry;
    let width = geometry.width as usize;
    let height = geometry.height as usize;
    let pitch = geometry.pitch as usize;
    // Neighbours tend to hit the same bin, and would each wait for the last one's store.
    let mut histograms = [[0_u32; 256]; 4];
    let mut channel_sums = [0; 3];
    let mut gradient_energy = 0;
    changes.fill(0);

    for y in 0..height {
        let row = &picture.luma[y * pitch..][..width];
        let below = &picture.luma[(y + 1).min(height - 1) * pitch..][..width];
        gradient_energy += squared_differences(row, &row[1..]) + squared_differences(row, below);

        let (fours, rest) = row.as_chunks::<4>();
        for four in fours {
            (0..4).for_each(|i| histograms[i][usize::from(four[i])] += 1);
        }
        rest.iter().for_each(|&level| histograms[0][usize::from(level)] += 1);

        for (channel, sum) in channel_sums.iter_mut().enumerate() {
            let levels =
                picture.rgb[y * pitch..][..width].iter().map(|rgb| rgb >> (8 * channel) & 0xff);
            *sum += u64::from(levels.sum::<u32>());
        }

        // Whole tiles, as the pixels past the edge are zero in both frames.
        let [now, before] = [picture.luma, previous]
            .map(|luma| luma[y * pitch..][..pitch].as_chunks::<{ CELL as usize }>().0);
        let tiles = &mut changes[y / CELL as usize * geometry.cells().0..];
        for ((change, now), before) in tiles.iter_mut().zip(now).zip(before) {
            *change += now.iter().zip(before).map(|(a, b)| u32::from(a.abs_diff(*b))).sum::<u32>();
        }
    }

    let histogram = std::array::from_fn(|bin| histograms.iter().map(|counts| counts[bin]).sum());
    *bytemuck::from_bytes_mut(totals) = Totals { histogram, channel_sums, gradient_energy };
}

/// A row of 8192 pixels cannot overflow 32 bits.
fn squared_differences(a: &[u8], b: &[u8]) -> u64 {
    let squares = a.iter().zip(b).map(|(a, b)| u32::from(u16::from(a.abs_diff(*b)).pow(2)));
    squares.sum::<u32>().into()
}

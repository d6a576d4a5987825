//! The `stats` branch on the CPU. All its results are integer sums, which it adds up row by row.

use super::picture::Picture;
use crate::image::CELL;
use crate::plan::Totals;

const TILE: usize = CELL as usize;

/// Four copies of the histogram. Neighbouring pixels tend to hit the same bin, and with one copy
/// each increment would wait for the store of the one before.
type Histograms = [[u32; 256]; 4];

/// Writes the [`Totals`] to `result`, followed by each tile's change since `previous_luma`.
pub(super) fn run(picture: Picture, previous_luma: &[u8], result: &mut [u8]) {
    let (totals, changes) = result.split_at_mut(size_of::<Totals>());
    let changes: &mut [u32] = bytemuck::cast_slice_mut(changes);
    let geometry = picture.geometry;
    let width = geometry.width as usize;
    let height = geometry.height as usize;
    let pitch = geometry.pitch as usize;
    let mut histograms: Histograms = [[0; 256]; 4];
    let mut channel_sums = [0; 3];
    let mut gradient_energy = 0;
    changes.fill(0);

    for y in 0..height {
        let row = &picture.luma[y * pitch..][..width];
        // The last row stands in for the row below it, which adds nothing to the gradient.
        let below = &picture.luma[(y + 1).min(height - 1) * pitch..][..width];
        gradient_energy += squared_differences(row, &row[1..]) + squared_differences(row, below);
        count_levels(row, &mut histograms);
        add_channels(&picture.rgb[y * pitch..][..width], &mut channel_sums);

        // The pixels past the edge are zero in both frames, so partial tiles need no special case.
        let padded_row = y * pitch..(y + 1) * pitch;
        let tiles = &mut changes[y / TILE * geometry.cells_across()..];
        add_changes(&picture.luma[padded_row.clone()], &previous_luma[padded_row], tiles);
    }

    let histogram = std::array::from_fn(|bin| histograms.iter().map(|counts| counts[bin]).sum());
    *bytemuck::from_bytes_mut(totals) = Totals { histogram, channel_sums, gradient_energy };
}

/// Returns the sum of the squared differences between two rows. The sum fits in 32 bits, because a
/// row has at most 8192 pixels.
fn squared_differences(a: &[u8], b: &[u8]) -> u64 {
    let squares = a.iter().zip(b).map(|(a, b)| u32::from(u16::from(a.abs_diff(*b)).pow(2)));
    squares.sum::<u32>().into()
}

fn count_levels(row: &[u8], histograms: &mut Histograms) {
    let (fours, rest) = row.as_chunks::<4>();
    for four in fours {
        for copy in 0..4 {
            histograms[copy][usize::from(four[copy])] += 1;
        }
    }
    for &level in rest {
        histograms[0][usize::from(level)] += 1;
    }
}

fn add_channels(row: &[u32], sums: &mut [u64; 3]) {
    for (channel, sum) in sums.iter_mut().enumerate() {
        let levels = row.iter().map(|rgb| rgb >> (8 * channel) & 0xff);
        *sum += u64::from(levels.sum::<u32>());
    }
}

/// Adds the absolute changes in one row to the tiles that the row crosses.
fn add_changes(row: &[u8], previous_row: &[u8], tiles: &mut [u32]) {
    let (now, _) = row.as_chunks::<TILE>();
    let (before, _) = previous_row.as_chunks::<TILE>();
    for ((change, now), before) in tiles.iter_mut().zip(now).zip(before) {
        *change += now.iter().zip(before).map(|(a, b)| u32::from(a.abs_diff(*b))).sum::<u32>();
    }
}

//! The `corners` branch on the CPU, which finds the best FAST-9 corner of each cell.
//!
//! It scores a whole row of a cell at once. The score needs only minima, maxima and differences of
//! bytes, which the compiler turns into vector instructions.

use std::array::from_fn;

use super::picture::Picture;
use crate::image::CELL;
use crate::plan::PLACE_BITS;

/// The radius of FAST's ring of sixteen pixels.
const RADIUS: usize = 3;
/// The number of pixels that are scored at once.
const LANES: usize = CELL as usize;
/// The horizontal offset of each pixel of the ring, clockwise from north. The vertical offsets are
/// the same numbers, a quarter turn behind.
const RING_X: [isize; 16] = [0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1];

type Lanes = [u8; LANES];

/// Returns the offset of each pixel of the ring from its centre, in a plane with this pitch.
fn ring_offsets(pitch: usize) -> [isize; 16] {
    from_fn(|i| RING_X[(i + 12) % 16] * pitch as isize + RING_X[i])
}

/// Writes one word for each cell, encoded as [`PLACE_BITS`] describes.
pub(super) fn run(picture: Picture, threshold: u8, cells: &mut [u32]) {
    let geometry = picture.geometry;
    let width = geometry.width as usize;
    let pitch = geometry.pitch as usize;
    let cells_across = geometry.cells_across();
    let ring = ring_offsets(pitch);
    cells.fill(0);

    for y in RADIUS..geometry.height as usize - RADIUS {
        let row_of_cells = &mut cells[y / LANES * cells_across..][..cells_across];
        for (column, best) in row_of_cells.iter_mut().enumerate() {
            let left = (column * LANES).max(RADIUS);
            let right = ((column + 1) * LANES).min(width - RADIUS);
            // Later rows lose ties, so they have to beat the best score so far.
            let threshold = if *best == 0 { threshold } else { (*best >> PLACE_BITS) as u8 + 1 };
            let Some(contrasts) = contrasts(picture.luma, y * pitch + left, &ring, threshold)
            else {
                continue;
            };
            for (x, contrast) in (left..right).zip(contrasts) {
                if contrast > threshold {
                    let score = u32::from(contrast - 1);
                    let place = (y % LANES * LANES + x % LANES) as u32;
                    let corner = score << PLACE_BITS | (CELL * CELL - 1 - place);
                    *best = corner.max(*best);
                }
            }
        }
    }
}

/// Returns, for each of the [`LANES`] pixels from `at` on, by how much its best arc of nine differs
/// from it. Returns `None` if no pixel's contrast exceeds `threshold`.
fn contrasts(luma: &[u8], at: usize, ring: &[isize; 16], threshold: u8) -> Option<Lanes> {
    let load = |offset: isize| -> Lanes {
        let pixels = &luma[at.wrapping_add_signed(offset)..][..LANES];
        from_fn(|lane| pixels[lane])
    };
    let centre = load(0);
    let min = lanewise(u8::min);
    let max = lanewise(u8::max);
    let saturating_sub = lanewise(u8::saturating_sub);
    let contrasts_with = |brightest, darkest| {
        let contrasts = max(saturating_sub(brightest, centre), saturating_sub(centre, darkest));
        let highest = contrasts.into_iter().fold(0, u8::max);
        if highest > threshold { Some(contrasts) } else { None }
    };

    // Any arc of nine contains north or south, and east or west. These four pixels therefore give an
    // upper bound on the contrast, which rules out most rows early.
    let north = load(ring[0]);
    let east = load(ring[4]);
    let south = load(ring[8]);
    let west = load(ring[12]);
    let brightest = min(max(north, south), max(east, west));
    let darkest = max(min(north, south), min(east, west));
    contrasts_with(brightest, darkest)?;

    let ring = from_fn(|i| load(ring[i]));
    contrasts_with(best_arc(&ring, min, max), best_arc(&ring, max, min))
}

/// Turns an operation on two bytes into one on each pair of lanes.
fn lanewise(operation: impl Fn(u8, u8) -> u8 + Copy) -> impl Fn(Lanes, Lanes) -> Lanes + Copy {
    #[inline(always)]
    move |a, b| {
        // Do not write the result into `a`: in an optimised build, Rust 1.95 then changes the
        // caller's copy as well.
        let mut result = [0; LANES];
        for lane in 0..LANES {
            result[lane] = operation(a[lane], b[lane]);
        }
        result
    }
}

/// Takes the `worst` pixel within each arc of nine, and returns the `best` of these. The arcs are
/// handled in pairs that share eight pixels.
#[inline(always)]
fn best_arc(
    ring: &[Lanes; 16],
    worst: impl Fn(Lanes, Lanes) -> Lanes,
    best: impl Fn(Lanes, Lanes) -> Lanes,
) -> Lanes {
    let two: [Lanes; 8] = from_fn(|i| worst(ring[2 * i + 1], ring[(2 * i + 2) % 16]));
    let four: [Lanes; 8] = from_fn(|i| worst(two[i], two[(i + 1) % 8]));
    let nine = |i: usize| {
        worst(worst(four[i], four[(i + 2) % 8]), best(ring[2 * i], ring[(2 * i + 9) % 16]))
    };
    (1..8).fold(nine(0), |so_far, i| best(so_far, nine(i)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The corner is alone in its row, so that it must pass the early test by itself.
    #[test]
    fn a_lone_arc_of_nine_is_found_at_every_angle_and_one_of_eight_is_not() {
        const PITCH: usize = 64;
        let ring = ring_offsets(PITCH);
        for (start, arc) in (0..16).flat_map(|start| [(start, 20), (start, 220)]) {
            let contrast_with = |length| {
                let mut luma = [120; 8 * PITCH];
                let centre = 3 * PITCH + 20;
                for i in start..start + length {
                    luma[centre.wrapping_add_signed(ring[i % 16])] = arc;
                }
                contrasts(&luma, centre - 10, &ring, 50).map_or(0, |contrasts| contrasts[10])
            };
            assert_eq!(contrast_with(9), 100, "from {start}, level {arc}");
            assert_eq!(contrast_with(8), 0, "from {start}, level {arc}");
        }
    }
}

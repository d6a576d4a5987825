//! `corners`: FAST-9, scored for a whole row of a cell at once, with only byte minima and maxima.

use std::array::from_fn;

use super::Picture;
use crate::image::CELL;
use crate::plan::PLACE_BITS;

const RADIUS: usize = 3;
const LANES: usize = CELL as usize;
/// The ring's distances to the right, clockwise from north. Those down are a quarter turn behind.
const RING: [isize; 16] = [0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1];

type Lanes = [u8; LANES];

pub(super) fn run(picture: Picture, threshold: u8, cells: &mut [u32]) {
    let geometry = picture.geometry;
    let width = geometry.width as usize;
    let pitch = geometry.pitch as usize;
    let ring: [isize; 16] = from_fn(|i| RING[(i + 12) % 16] * pitch as isize + RING[i]);
    cells.fill(0);

    for y in RADIUS..geometry.height as usize - RADIUS {
        let row_of_cells = &mut cells[y / LANES * geometry.cells().0..][..geometry.cells().0];
        for (column, best) in row_of_cells.iter_mut().enumerate() {
            let xs = (column * LANES).max(RADIUS)..((column + 1) * LANES).min(width - RADIUS);
            // Later rows lose ties, so they have to beat the best score so far.
            let threshold = if *best == 0 { threshold } else { (*best >> PLACE_BITS) as u8 + 1 };
            let Some(contrasts) = contrasts(picture.luma, y * pitch + xs.start, &ring, threshold)
            else {
                continue;
            };
            for (x, contrast) in xs.zip(contrasts).filter(|&(_, contrast)| contrast > threshold) {
                let place = (y % LANES * LANES + x % LANES) as u32;
                *best =
                    (u32::from(contrast - 1) << PLACE_BITS | (CELL * CELL - 1 - place)).max(*best);
            }
        }
    }
}

/// By how much the best arc of nine differs from each pixel, or `None` if none exceeds `threshold`.
fn contrasts(luma: &[u8], at: usize, ring: &[isize; 16], threshold: u8) -> Option<Lanes> {
    let load = |offset: isize| -> Lanes {
        let pixels = &luma[at.wrapping_add_signed(offset)..][..LANES];
        from_fn(|lane| pixels[lane])
    };
    let centre = load(0);
    let beyond = |brightest, darkest| {
        let saturating_sub = lanewise(u8::saturating_sub);
        let contrasts =
            lanewise(u8::max)(saturating_sub(brightest, centre), saturating_sub(centre, darkest));
        (contrasts.into_iter().fold(0, u8::max) > threshold).then_some(contrasts)
    };
    let min = lanewise(u8::min);
    let max = lanewise(u8::max);

    // Any arc of nine takes in north or south, and east or west.
    let [north, east, south, west] = [load(ring[0]), load(ring[4]), load(ring[8]), load(ring[12])];
    beyond(min(max(north, south), max(east, west)), max(min(north, south), min(east, west)))?;

    let ring = from_fn(|i| load(ring[i]));
    beyond(best_arc(&ring, min, max), best_arc(&ring, max, min))
}

fn lanewise(operation: impl Fn(u8, u8) -> u8 + Copy) -> impl Fn(Lanes, Lanes) -> Lanes + Copy {
    #[inline(always)]
    move |a, b| {
        // Not in place in `a`: optimised, Rust 1.95 then changes the caller's copy as well.
        let mut result = [0; LANES];
        for lane in 0..LANES {
            result[lane] = operation(a[lane], b[lane]);
        }
        result
    }
}

/// The `best` over all arcs of nine of the `worst` within the arc. Arcs go in pairs that share eight.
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

    /// Alone in its row, so that no other pixel gets it past the early rejection.
    #[test]
    fn a_lone_arc_of_nine_is_found_at_every_turn_and_one_of_eight_is_not() {
        const PITCH: usize = 64;
        let ring: [isize; 16] = from_fn(|i| RING[(i + 12) % 16] * PITCH as isize + RING[i]);
        for (start, arc) in (0..16).flat_map(|start| [(start, 20), (start, 220)]) {
            let contrast_with = |length| {
                let mut luma = [120; 8 * PITCH];
                let centre = 3 * PITCH + 20;
                for i in start..start + length {
                    luma[centre.wrapping_add_signed(ring[i % 16])] = arc;
                }
                contrasts(&luma, centre - 10, &ring, 50).map_or(0, |contrasts| contrasts[10])
            };
            assert_eq!([contrast_with(9), contrast_with(8)], [100, 0], "from {start}, level {arc}");
        }
    }
}

//! The weights with which the picture is resized into a tensor. Both backends use these tables.

use bytemuck::{Pod, Zeroable};

use super::Letterbox;

/// The fractional bits of a [`Tap`]'s weight.
pub(crate) const WEIGHT_BITS: u32 = 11;
/// The fractional bits of a [`Footprint`]'s weights.
pub(crate) const FOOTPRINT_BITS: u32 = 22;

/// The bilinear filter for one output column or row: the first of the two pixels that it blends,
/// and the second's weight. On the last pixel the weight is zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tap {
    pub(crate) first: u16,
    pub(crate) weight: u16,
}

impl Tap {
    /// Returns the two columns or rows that are blended. If the second has no weight, the first is
    /// returned twice, because a tap on the last pixel has no second one.
    pub(crate) fn sources(self) -> [usize; 2] {
        [self.first.into(), usize::from(self.first) + usize::from(self.weight > 0)]
    }

    /// Returns the tap that blends the same pixels in a line of `length` that runs the other way.
    pub(crate) fn mirrored(self, length: u32) -> Self {
        let first = (length as usize - 1 - self.sources()[1]) as u16;
        let weight = if self.weight == 0 { 0 } else { (1 << WEIGHT_BITS) - self.weight };
        Self { first, weight }
    }
}

/// The bilinear filter of a tensor.
#[derive(Clone, Debug)]
pub(crate) struct Taps {
    pub(crate) columns: Vec<Tap>,
    pub(crate) rows: Vec<Tap>,
}

impl Taps {
    /// Returns the taps in the picture's pixels.
    pub(crate) fn new(Letterbox { shown, inner, .. }: &Letterbox) -> Self {
        Self {
            columns: taps_along(shown.left, shown.width, inner.0),
            rows: taps_along(shown.top, shown.height, inner.1),
        }
    }
}

/// Returns the taps that resize the line of `from` pixels that begins at `start`, `to` so many.
fn taps_along(start: u32, from: u32, to: u32) -> Vec<Tap> {
    let tap = |index: u32| {
        let centre = (f64::from(index) + 0.5) * f64::from(from) / f64::from(to) - 0.5;
        let centre = centre.clamp(0.0, f64::from(from - 1));
        let fixed = (centre * f64::from(1 << WEIGHT_BITS)).round() as u32;
        let first = start + (fixed >> WEIGHT_BITS);
        Tap { first: first as u16, weight: (fixed % (1 << WEIGHT_BITS)) as u16 }
    };
    (0..to).map(tap).collect()
}

/// The antialiasing filter for one output column or row: the `count` pixels from `first` on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Footprint {
    pub(crate) first: u16,
    pub(crate) count: u16,
    /// The index of the first pixel's weight in [`Footprints::weights`].
    pub(crate) weights_at: u32,
}

/// The antialiasing filter of a tensor: a triangle that reaches one output pixel to each side, or
/// one input pixel if that is farther.
#[derive(Clone, Debug, Default)]
pub(crate) struct Footprints {
    pub(crate) columns: Vec<Footprint>,
    pub(crate) rows: Vec<Footprint>,
    pub(crate) weights: Vec<u32>,
}

impl Footprints {
    /// Returns the footprints in the picture's pixels.
    pub(crate) fn new(Letterbox { shown, inner, .. }: &Letterbox) -> Self {
        let mut footprints = Self::default();
        footprints.columns = footprints.add_axis(shown.left, shown.width, inner.0);
        footprints.rows = footprints.add_axis(shown.top, shown.height, inner.1);
        footprints
    }

    pub(crate) fn weights_of(&self, footprint: Footprint) -> &[u32] {
        &self.weights[footprint.weights_at as usize..][..footprint.count.into()]
    }

    /// Adds the weights that resize the line of `from` pixels that begins at `start`, `to` so many.
    fn add_axis(&mut self, start: u32, from: u32, to: u32) -> Vec<Footprint> {
        let step = f64::from(from) / f64::from(to);
        let reach = step.max(1.0);
        let mut footprints = Vec::new();
        for index in 0..to {
            let centre = (f64::from(index) + 0.5) * step;
            let first = (centre - reach).round().max(0.0) as u32;
            let end = ((centre + reach).round() as u32).min(from);
            let height_at =
                |pixel: u32| (1.0 - (f64::from(pixel) + 0.5 - centre).abs() / reach).max(0.0);
            footprints.push(Footprint {
                first: (start + first) as u16,
                count: (end - first) as u16,
                weights_at: self.weights.len() as u32,
            });
            // At an edge part of the triangle is missing, and the rest is scaled to make up for it.
            let unit = f64::from(1 << FOOTPRINT_BITS) / (first..end).map(height_at).sum::<f64>();
            self.weights.extend((first..end).map(|pixel| (height_at(pixel) * unit).round() as u32));
        }
        footprints
    }
}

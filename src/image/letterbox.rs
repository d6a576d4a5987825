//! The shape of a network's input, and how a frame is fitted into it.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::View;
use crate::base::error::{Error, Result};
use crate::base::named::named_enum;

const MAX_SIDE: u32 = 4096;
const PADDING_LEVEL: u8 = 114;

named_enum! {
    /// The type of a tensor's elements.
    pub enum TensorType as "tensor type" {
        /// IEEE half precision.
        F16 = "f16" | "fp16" | "float16",
        /// IEEE single precision.
        F32 = "f32" | "fp32" | "float32",
    }
}

named_enum! {
    /// Where a tensor is written.
    pub enum TensorMemory as "tensor memory" {
        /// Mapped host memory, which the consumer reads in place.
        Host = "host",
        /// The GPU's own memory.
        Device = "device",
    }
}

impl TensorType {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

/// What the `tensor` branch makes: 1×3×H×W, RGB, the frame centred on a padding of grey.
///
/// The default is 640×640, `f16`, scaled to 0..1, in host memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorSpec {
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) element: TensorType,
    pub(crate) memory: TensorMemory,
    pub(crate) mean: [f32; 3],
    pub(crate) deviation: [f32; 3],
}

impl Default for TensorSpec {
    fn default() -> Self {
        Self::new(640, 640)
    }
}

impl TensorSpec {
    /// A tensor of this size. Each side can be 1 to 4096.
    pub fn new(width: u32, height: u32) -> Self {
        Self {
            width,
            height,
            element: TensorType::F16,
            memory: TensorMemory::Host,
            mean: [0.0; 3],
            deviation: [1.0; 3],
        }
    }

    /// Sets the type of the elements.
    pub fn element(self, element: TensorType) -> Self {
        Self { element, ..self }
    }

    /// Sets where the tensor is written.
    pub fn memory(self, memory: TensorMemory) -> Self {
        Self { memory, ..self }
    }

    /// Makes each element `(level / 255 - mean) / deviation`, for red, green and blue. Both are
    /// on the scale of 0 to 1, and values beyond 2 are refused.
    pub fn normalize(self, mean: [f32; 3], deviation: [f32; 3]) -> Self {
        Self { mean, deviation, ..self }
    }

    /// Refuses a size outside the limits, and a normalization that gives no finite numbers.
    pub(crate) fn check(&self) -> Result<()> {
        if ![self.width, self.height].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Error::settings(format!(
                "a tensor of {}x{} is outside the limits: each side of --tensor-size can be 1 \
                 to {MAX_SIDE}",
                self.width, self.height
            )));
        }
        let fits_f16 = |channel, level| f16::from_f32(self.value(channel, level)).is_finite();
        let is_usable = |channel: usize| {
            // A larger value was most likely given on the scale of 0 to 255, by mistake.
            let is_on_scale = self.mean[channel].abs() <= 2.0 && self.deviation[channel] <= 2.0;
            is_on_scale
                && self.deviation[channel] > 0.0
                && fits_f16(channel, 0)
                && fits_f16(channel, 255)
        };
        if !(0..3).all(is_usable) {
            return Err(Error::settings(format!(
                "a mean of {:?} and a deviation of {:?} give no usable tensor: state both on the \
                 scale of 0 to 1, with deviations above 0",
                self.mean, self.deviation
            )));
        }
        Ok(())
    }

    /// Returns the factor of each channel in `element = level × scale + bias`.
    pub(crate) fn scale(&self) -> [f32; 3] {
        self.deviation.map(|deviation| 1.0 / (255.0 * deviation))
    }

    pub(crate) fn bias(&self) -> [f32; 3] {
        [0, 1, 2].map(|channel| -self.mean[channel] / self.deviation[channel])
    }

    /// Returns the element for a `level` in one channel.
    pub(crate) fn value(&self, channel: usize, level: u8) -> f32 {
        f32::from(level) * self.scale()[channel] + self.bias()[channel]
    }

    pub(crate) fn bytes(&self) -> usize {
        3 * self.width as usize * self.height as usize * self.element.bytes()
    }

    /// Returns a whole tensor of padding. A slot gets it once, and frames overwrite only the
    /// middle.
    pub(crate) fn padding(&self) -> Vec<u8> {
        let count = self.width as usize * self.height as usize;
        let plane = |channel| {
            let value = self.value(channel, PADDING_LEVEL);
            match self.element {
                TensorType::F16 => f16::from_f32(value).to_ne_bytes().repeat(count),
                TensorType::F32 => value.to_ne_bytes().repeat(count),
            }
        };
        [0, 1, 2].map(plane).concat()
    }
}

/// Where a frame lies in its tensor: `tensor = frame × scale + offset`. The frame is the picture
/// as it was cropped and rotated. Points count from the corner of the first pixel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Letterbox {
    view: View,
    /// The width and height of the scaled picture, without the padding.
    pub(crate) inner: (u32, u32),
    offset: (u32, u32),
}

/// The fractional bits of a [`Tap`]'s weight.
pub(crate) const WEIGHT_BITS: u32 = 11;

/// The bilinear filter for one output column or row: the first of the two pixels that it blends,
/// and the second's weight. On the last pixel the weight is zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tap {
    pub(crate) first: u16,
    pub(crate) weight: u16,
}

impl Letterbox {
    pub(crate) fn new(view: View, spec: &TensorSpec) -> Self {
        let ratio = |to: u32, from: u32| f64::from(to) / f64::from(from);
        let scale = ratio(spec.width, view.width).min(ratio(spec.height, view.height));
        // Ties go to even, as in the Python that most networks were trained with.
        let scaled = |side: u32| ((f64::from(side) * scale).round_ties_even() as u32).max(1);
        let width = scaled(view.width);
        let height = scaled(view.height);
        let left = (spec.width - width) / 2;
        let top = (spec.height - height) / 2;
        Self { view, inner: (width, height), offset: (left, top) }
    }

    /// Returns the tensor pixels for each frame pixel, across and down. The two differ only by
    /// rounding.
    pub fn scale(&self) -> (f32, f32) {
        let across = self.inner.0 as f32 / self.view.width as f32;
        let down = self.inner.1 as f32 / self.view.height as f32;
        (across, down)
    }

    /// Returns the padding to the left of the picture, and above it.
    pub fn offset(&self) -> (u32, u32) {
        self.offset
    }

    /// Maps a point of the tensor, such as a box's corner, back to the frame.
    pub fn to_frame(&self, x: f32, y: f32) -> (f32, f32) {
        let (scale_x, scale_y) = self.scale();
        ((x - self.offset.0 as f32) / scale_x, (y - self.offset.1 as f32) / scale_y)
    }

    /// Maps a point of the tensor back to the sensor's pixels, before the crop and the rotation.
    pub fn to_sensor(&self, x: f32, y: f32) -> (f32, f32) {
        let (x, y) = self.to_frame(x, y);
        self.view.to_sensor(x, y)
    }

    /// Returns the taps of the columns, then those of the rows.
    pub(crate) fn taps(&self) -> Vec<Tap> {
        let columns = taps_along(self.view.width, self.inner.0);
        let rows = taps_along(self.view.height, self.inner.1);
        columns.chain(rows).collect()
    }
}

/// Returns the taps that resize one axis `from` so many pixels `to` so many.
fn taps_along(from: u32, to: u32) -> impl Iterator<Item = Tap> {
    (0..to).map(move |index| {
        let centre = (f64::from(index) + 0.5) * f64::from(from) / f64::from(to) - 0.5;
        let centre = centre.clamp(0.0, f64::from(from - 1));
        let fixed = (centre * f64::from(1 << WEIGHT_BITS)).round() as u32;
        Tap { first: (fixed >> WEIGHT_BITS) as u16, weight: (fixed % (1 << WEIGHT_BITS)) as u16 }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_maps_back_to_the_frame() {
        let letterbox = Letterbox::new(View::whole((1920, 1080)), &TensorSpec::default());
        assert_eq!(letterbox.offset(), (0, 140));
        assert_eq!(letterbox.to_frame(0.0, 140.0), (0.0, 0.0));
        assert_eq!(letterbox.to_frame(640.0, 500.0), (1920.0, 1080.0));
    }

    #[test]
    fn a_sliver_of_a_frame_keeps_one_row() {
        assert_eq!(
            Letterbox::new(View::whole((8192, 16)), &TensorSpec::new(64, 64)).inner,
            (64, 1)
        );
    }

    #[test]
    fn a_normalization_that_gives_no_numbers_is_refused() {
        for (mean, deviation) in
            [(0.0, 0.0), (f32::NAN, 1.0), (0.0, -1.0), (0.0, 1e-9), (123.7, 58.4)]
        {
            assert!(TensorSpec::default().normalize([mean; 3], [deviation; 3]).check().is_err());
        }
    }
}

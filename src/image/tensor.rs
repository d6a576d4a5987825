//! The description of a network's input: its shape, its elements, and how the picture fills it.

use half::f16;

use crate::base::error::{Error, Result};
use crate::base::named::named_enum;

const MAX_SIDE: u32 = 4096;

named_enum! {
    /// The type of a tensor's elements.
    pub enum TensorType as "tensor type" {
        /// IEEE half precision.
        F16 = "f16" | "fp16" | "float16",
        /// IEEE single precision.
        F32 = "f32" | "fp32" | "float32",
        /// The 8-bit levels themselves, from 0 to 255.
        U8 = "u8" | "uint8",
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

named_enum! {
    /// The order of a tensor's axes.
    pub enum TensorLayout as "tensor layout" {
        /// A plane for each channel: 1×C×H×W.
        Nchw = "nchw" | "chw",
        /// The channels of each pixel side by side: 1×H×W×C.
        Nhwc = "nhwc" | "hwc",
    }
}

named_enum! {
    /// A tensor's channels.
    pub enum ChannelOrder as "channel order" {
        /// Red, green, blue.
        Rgb = "rgb",
        /// Blue, green, red.
        Bgr = "bgr",
        /// One channel: the luma of the resized RGB, by BT.601's weights.
        Grey = "grey" | "gray",
    }
}

named_enum! {
    /// How a picture of another shape is fitted into a tensor.
    pub enum Fit as "fit" {
        /// The whole picture keeps its shape, and is centred on a padding.
        Letterbox = "letterbox",
        /// The whole picture fills the whole tensor.
        Stretch = "stretch",
        /// The largest centred part of the picture that has the tensor's shape fills the tensor.
        Crop = "crop",
    }
}

named_enum! {
    /// How the picture is resized.
    pub enum Filter as "filter" {
        /// Blends the four nearest pixels, as OpenCV's `INTER_LINEAR` does.
        Bilinear = "bilinear",
        /// Averages all the pixels that an element covers, as Pillow's `BILINEAR` does.
        Antialias = "antialias",
    }
}

impl TensorType {
    /// Returns the size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 => 2,
            Self::F32 => 4,
        }
    }

    /// Returns the type as NumPy writes it, such as `<f2`.
    pub fn numpy_name(self) -> &'static str {
        match self {
            Self::U8 => "|u1",
            Self::F16 => "<f2",
            Self::F32 => "<f4",
        }
    }
}

/// A rectangle of the picture, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) left: u32,
    pub(crate) top: u32,
    pub(crate) width: u32,
    pub(crate) height: u32,
}

/// Formats the region as `region=` takes it.
impl std::fmt::Display for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{}+{}+{}", self.width, self.height, self.left, self.top)
    }
}

/// Describes a tensor to make from each frame.
///
/// The default is 1×3×640×640, RGB, `f16`, scaled to 0..1, in host memory. The picture is resized
/// bilinearly, and centred on a padding of level 114.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorSpec {
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) element: TensorType,
    pub(crate) memory: TensorMemory,
    pub(crate) layout: TensorLayout,
    pub(crate) order: ChannelOrder,
    pub(crate) fit: Fit,
    pub(crate) filter: Filter,
    pub(crate) region: Option<Region>,
    pub(crate) pad: u8,
    /// This and `deviation` are for red, green and blue, whatever the order of the channels.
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
            layout: TensorLayout::Nchw,
            order: ChannelOrder::Rgb,
            fit: Fit::Letterbox,
            filter: Filter::Bilinear,
            region: None,
            pad: 114,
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

    /// Sets the order of the axes.
    pub fn layout(self, layout: TensorLayout) -> Self {
        Self { layout, ..self }
    }

    /// Sets the channels and their order.
    pub fn order(self, order: ChannelOrder) -> Self {
        Self { order, ..self }
    }

    /// Sets how a picture of another shape is fitted in.
    pub fn fit(self, fit: Fit) -> Self {
        Self { fit, ..self }
    }

    /// Sets how the picture is resized.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Uses only this part of the picture, as it is after any undistortion, crop, rotation and flip.
    pub fn region(self, left: u32, top: u32, width: u32, height: u32) -> Self {
        Self { region: Some(Region { left, top, width, height }), ..self }
    }

    /// Sets the level of a letterbox's padding. It is normalized like any other level.
    pub fn pad(self, level: u8) -> Self {
        Self { pad: level, ..self }
    }

    /// Makes each element `(level / 255 - mean) / deviation`. Both are for red, green and blue,
    /// whatever the [`order`](Self::order). They are on the scale of 0 to 1, and values beyond 2 are
    /// refused.
    pub fn normalize(self, mean: [f32; 3], deviation: [f32; 3]) -> Self {
        Self { mean, deviation, ..self }
    }

    /// Refuses a size outside the limits, and a normalization that cannot be applied. `size_setting`
    /// is what a message calls the size.
    pub(crate) fn check(&self, size_setting: &str) -> Result<()> {
        if ![self.width, self.height].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
            return Err(Error::settings(format!(
                "a tensor of {}x{} is outside the limits: each side of {size_setting} can be 1 \
                 to {MAX_SIDE}",
                self.width, self.height
            )));
        }
        let Self { mean, deviation, .. } = *self;
        if self.element == TensorType::U8 && (mean != [0.0; 3] || deviation != [1.0; 3]) {
            return Err(Error::settings(
                "a u8 tensor holds the levels themselves: leave out its mean and deviation, or use \
                 the type f16 or f32",
            ));
        }
        let fits_f16 = |channel, level| f16::from_f32(self.value(channel, level)).is_finite();
        let is_usable = |channel: usize| {
            // A larger value was most likely given on the scale of 0 to 255, by mistake.
            let is_on_scale = mean[channel].abs() <= 2.0 && deviation[channel] <= 2.0;
            is_on_scale
                && deviation[channel] > 0.0
                && fits_f16(channel, 0)
                && fits_f16(channel, 255)
        };
        if !(0..3).all(is_usable) {
            return Err(Error::settings(format!(
                "a mean of {mean:?} and a deviation of {deviation:?} give no usable tensor: state \
                 both on the scale of 0 to 1, by dividing levels by 255, with deviations above 0"
            )));
        }
        let is_one_for_all = mean == [mean[0]; 3] && deviation == [deviation[0]; 3];
        if self.order == ChannelOrder::Grey && !is_one_for_all {
            return Err(Error::settings(
                "a grey tensor has one channel: give its mean and its deviation one value each",
            ));
        }
        Ok(())
    }

    pub(crate) fn channels(&self) -> usize {
        if self.order == ChannelOrder::Grey { 1 } else { 3 }
    }

    /// Returns whether the channels of a pixel lie side by side. With one channel they do not.
    pub(crate) fn is_interleaved(&self) -> bool {
        self.layout == TensorLayout::Nhwc && self.channels() > 1
    }

    pub(crate) fn shape(&self) -> [usize; 4] {
        let width = self.width as usize;
        let height = self.height as usize;
        match self.layout {
            TensorLayout::Nchw => [1, self.channels(), height, width],
            TensorLayout::Nhwc => [1, height, width, self.channels()],
        }
    }

    /// Puts three values for red, green and blue into the order of the tensor's channels.
    pub(crate) fn in_channel_order<T>(&self, [red, green, blue]: [T; 3]) -> [T; 3] {
        if self.order == ChannelOrder::Bgr { [blue, green, red] } else { [red, green, blue] }
    }

    /// Returns the factor of each of the tensor's channels in `element = level × scale + bias`.
    pub(crate) fn scale(&self) -> [f32; 3] {
        self.in_channel_order(self.deviation.map(|deviation| 1.0 / (255.0 * deviation)))
    }

    pub(crate) fn bias(&self) -> [f32; 3] {
        self.in_channel_order([0, 1, 2].map(|colour| -self.mean[colour] / self.deviation[colour]))
    }

    /// Returns the floating-point element for a `level` in one of the tensor's channels.
    pub(crate) fn value(&self, channel: usize, level: u8) -> f32 {
        f32::from(level) * self.scale()[channel] + self.bias()[channel]
    }

    /// Returns the size of one pixel, over all the channels.
    pub(crate) fn pixel_bytes(&self) -> usize {
        self.channels() * self.element.bytes()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.width as usize * self.height as usize * self.pixel_bytes()
    }

    /// Returns a whole tensor of padding, as patterns that are each repeated so many times. A slot
    /// gets it once, and frames overwrite only the middle.
    pub(crate) fn padding(&self) -> Vec<(Vec<u8>, usize)> {
        let pixels = self.width as usize * self.height as usize;
        let elements = (0..self.channels()).map(|channel| {
            let value = self.value(channel, self.pad);
            match self.element {
                TensorType::U8 => vec![self.pad],
                TensorType::F16 => f16::from_f32(value).to_ne_bytes().into(),
                TensorType::F32 => value.to_ne_bytes().into(),
            }
        });
        if self.is_interleaved() {
            vec![(elements.flatten().collect(), pixels)]
        } else {
            elements.map(|element| (element, pixels)).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_normalization_that_gives_no_numbers_is_refused() {
        for (mean, deviation) in
            [(0.0, 0.0), (f32::NAN, 1.0), (0.0, -1.0), (0.0, 1e-9), (123.7, 58.4)]
        {
            assert!(TensorSpec::default().normalize([mean; 3], [deviation; 3]).check("").is_err());
        }
    }

    #[test]
    fn a_mean_belongs_to_its_colour_whatever_the_order() {
        let spec = TensorSpec::new(2, 1).element(TensorType::F32).pad(255);
        let spec = spec.normalize([0.25, 0.5, 0.75], [1.0; 3]).order(ChannelOrder::Bgr);
        let padding = |spec: TensorSpec| -> Vec<f32> {
            let bytes: Vec<_> =
                spec.padding().iter().flat_map(|(pattern, count)| pattern.repeat(*count)).collect();
            bytes.chunks(4).map(bytemuck::pod_read_unaligned).collect()
        };
        assert_eq!(padding(spec), [0.25, 0.25, 0.5, 0.5, 0.75, 0.75]);
        assert_eq!(padding(spec.layout(TensorLayout::Nhwc)), [0.25, 0.5, 0.75, 0.25, 0.5, 0.75]);
    }
}

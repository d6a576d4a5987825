//! Which part of the picture a tensor shows, and where in the tensor that part lies.

use super::view::{Affine, transform};
use super::{Fit, FrameFormat, Lens, Region, TensorSpec, View};
use crate::base::error::{Error, Result};

/// Where the picture lies in a tensor, whatever the tensor's [`Fit`].
///
/// The *frame* here is the picture as it was undistorted, cropped, rotated and flipped. The tensor
/// shows the part of it that starts at [`origin`](Self::origin), so that
/// `tensor = (frame - origin) × scale + offset`. Points count from the corner of the first pixel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Letterbox {
    view: View,
    lens: Option<Lens>,
    /// The part of the picture that is resized.
    pub(crate) shown: Region,
    /// The width and height of that part once it is resized, without the padding.
    pub(crate) inner: (u32, u32),
    offset: (u32, u32),
}

impl Letterbox {
    /// Fits the picture into the tensor. Fails if the tensor's region is not inside the picture.
    pub(crate) fn new(frame: &FrameFormat, spec: &TensorSpec) -> Result<Self> {
        let region = region_in(frame.view.picture_size(), spec)?;
        let tensor_size = (spec.width, spec.height);
        let region_size = (region.width, region.height);
        let mut shown = region;
        let mut inner = tensor_size;
        match spec.fit {
            Fit::Letterbox => inner = largest_within(tensor_size, region_size),
            Fit::Stretch => {}
            Fit::Crop => {
                (shown.width, shown.height) = largest_within(region_size, tensor_size);
                shown.left += (region.width - shown.width) / 2;
                shown.top += (region.height - shown.height) / 2;
            }
        }
        let offset = ((spec.width - inner.0) / 2, (spec.height - inner.1) / 2);
        Ok(Self { view: frame.view, lens: frame.lens, shown, inner, offset })
    }

    /// Returns the tensor pixels for each frame pixel, across and down. Unless the picture is
    /// stretched, the two differ only by rounding.
    pub fn scale(&self) -> (f32, f32) {
        let across = self.inner.0 as f32 / self.shown.width as f32;
        let down = self.inner.1 as f32 / self.shown.height as f32;
        (across, down)
    }

    /// Returns the padding to the left of the picture, and above it.
    pub fn offset(&self) -> (u32, u32) {
        self.offset
    }

    /// Returns the left and top edge of the part of the frame that the tensor shows. They are zero
    /// unless the tensor has a region, or [`Fit::Crop`].
    pub fn origin(&self) -> (u32, u32) {
        (self.shown.left, self.shown.top)
    }

    /// Maps a point of the tensor, such as a box's corner, back to the frame.
    pub fn to_frame(&self, x: f32, y: f32) -> (f32, f32) {
        let (scale_x, scale_y) = self.scale();
        let x = (x - self.offset.0 as f32) / scale_x + self.shown.left as f32;
        let y = (y - self.offset.1 as f32) / scale_y + self.shown.top as f32;
        (x, y)
    }

    /// Maps a point of the tensor back to the sensor's pixels, as
    /// [`Frame::to_sensor`](crate::Frame::to_sensor) does for a point of the frame.
    pub fn to_sensor(&self, x: f32, y: f32) -> (f32, f32) {
        let (x, y) = self.to_frame(x, y);
        picture_to_sensor(&self.view, self.lens.as_ref(), x, y)
    }

    /// Returns whether [`to_sensor`](Self::to_sensor) only scales and shifts each axis. A lens and a
    /// quarter turn do more.
    pub fn is_aligned_with_sensor(&self) -> bool {
        self.lens.is_none() && !self.view.orientation().is_transposed
    }

    /// Returns the map from a point of the tensor to the whole frame, before the crop. That frame is
    /// the sensor's, unless it is undistorted.
    pub(crate) fn affine(&self) -> Affine {
        let step_x = f64::from(self.shown.width) / f64::from(self.inner.0);
        let step_y = f64::from(self.shown.height) / f64::from(self.inner.1);
        let left = f64::from(self.shown.left) - step_x * f64::from(self.offset.0);
        let top = f64::from(self.shown.top) - step_y * f64::from(self.offset.1);
        self.view.affine().map(|[by_x, by_y, shift]| {
            [by_x * step_x, by_y * step_y, by_x * left + by_y * top + shift]
        })
    }
}

/// Maps a point of the picture to the sensor. Returns NaN for a direction behind the camera.
pub(crate) fn picture_to_sensor(view: &View, lens: Option<&Lens>, x: f32, y: f32) -> (f32, f32) {
    map_to_sensor(&view.affine(), lens, x, y)
}

/// Maps a point to the whole frame by `to_frame`, and from there through any lens.
pub(crate) fn map_to_sensor(to_frame: &Affine, lens: Option<&Lens>, x: f32, y: f32) -> (f32, f32) {
    let in_frame = transform(to_frame, x.into(), y.into());
    let (x, y) = match lens {
        Some(lens) => lens.to_sensor(in_frame.0, in_frame.1).unwrap_or((f64::NAN, f64::NAN)),
        None => in_frame,
    };
    (x as f32, y as f32)
}

/// Returns the tensor's region, which by default is the whole picture.
fn region_in((width, height): (u32, u32), spec: &TensorSpec) -> Result<Region> {
    let region = spec.region.unwrap_or(Region { left: 0, top: 0, width, height });
    let fits = |start: u32, length: u32, whole: u32| {
        length > 0 && start.checked_add(length).is_some_and(|end| end <= whole)
    };
    if !fits(region.left, region.width, width) || !fits(region.top, region.height, height) {
        return Err(Error::settings(format!(
            "the region {region} is not a part of the picture, which is {width}x{height} after any \
             crop and rotation: give a region that lies inside it"
        )));
    }
    Ok(region)
}

/// Returns the largest size that fits within `bounds`, and is a multiple of `shape`.
fn largest_within(bounds: (u32, u32), shape: (u32, u32)) -> (u32, u32) {
    let ratio = |to: u32, from: u32| f64::from(to) / f64::from(from);
    let scale = ratio(bounds.0, shape.0).min(ratio(bounds.1, shape.1));
    // Ties go to even, as in the Python that most networks were trained with.
    let scaled = |side: u32| ((f64::from(side) * scale).round_ties_even() as u32).max(1);
    (scaled(shape.0), scaled(shape.1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::PixelFormat;

    fn frame(size: (u32, u32)) -> FrameFormat {
        FrameFormat::new(PixelFormat::Grey, size, None).unwrap()
    }

    #[test]
    fn a_box_maps_back_to_the_frame() {
        let letterbox = Letterbox::new(&frame((1920, 1080)), &TensorSpec::default()).unwrap();
        assert_eq!(letterbox.offset(), (0, 140));
        assert_eq!(letterbox.to_frame(0.0, 140.0), (0.0, 0.0));
        assert_eq!(letterbox.to_frame(640.0, 500.0), (1920.0, 1080.0));
    }

    #[test]
    fn a_sliver_of_a_frame_keeps_one_row() {
        let letterbox = Letterbox::new(&frame((8192, 16)), &TensorSpec::new(64, 64)).unwrap();
        assert_eq!(letterbox.inner, (64, 1));
    }

    #[test]
    fn a_crop_is_centred_in_its_region_and_maps_back_through_a_quarter_turn() {
        let view = View { rotation: 90, ..View::whole((1920, 1080)) };
        let frame = frame((1920, 1080)).with_view(view).unwrap();
        let spec = TensorSpec::new(100, 100).fit(Fit::Crop).region(80, 100, 400, 1000);
        let letterbox = Letterbox::new(&frame, &spec).unwrap();

        assert_eq!(letterbox.shown, Region { left: 80, top: 400, width: 400, height: 400 });
        assert_eq!(letterbox.to_frame(100.0, 50.0), (480.0, 600.0));
        assert_eq!(letterbox.to_sensor(100.0, 50.0), (600.0, 600.0));
        assert_eq!(transform(&letterbox.affine(), 0.0, 25.0), (500.0, 1000.0));
        assert!(!letterbox.is_aligned_with_sensor());
    }

    #[test]
    fn a_region_outside_the_picture_is_refused() {
        for [left, top, width, height] in [[1, 0, 64, 32], [0, 0, 0, 5], [0, u32::MAX, 5, 5]] {
            let spec = TensorSpec::default().region(left, top, width, height);
            let error = Letterbox::new(&frame((64, 32)), &spec).unwrap_err();
            assert!(error.to_string().contains("which is 64x32"), "{error}");
        }
    }
}

//! The layouts that vary the geometry, the tensors and what `unpack` writes. They are drawn at random,
//! from fixed seeds.

use std::sync::Arc;

use fastrand::Rng;

use super::cases;
use crate::base::error::Result;
use crate::image::{
    ChannelOrder, Filter, Fit, Flip, FrameFormat, Lens, LensModel, PixelFormat, TensorLayout,
    TensorMemory, TensorSpec, TensorType, View,
};
use crate::plan::{Branch, Layout, NamedTensor, Work};

/// The raw formats take the same routes as each other, so these stand for them all.
const RAW_FORMATS: [PixelFormat; 3] = [PixelFormat::Y12, PixelFormat::Grbg8, PixelFormat::Rggb10];

/// The same work, with the picture omitted and with it kept. Both must give the same results.
pub(crate) struct Routes {
    pub(crate) omitted: Arc<Layout>,
    pub(crate) kept: Arc<Layout>,
}

/// Returns a case for each format at each size.
pub(crate) fn routes(sizes: &[(u32, u32)]) -> impl Iterator<Item = Result<Routes>> {
    let formats =
        PixelFormat::ALL.iter().copied().filter(|pixels| !pixels.is_raw()).chain(RAW_FORMATS);
    sizes.iter().enumerate().flat_map(move |(size_index, &size)| {
        formats.clone().enumerate().flat_map(move |(format_index, pixels)| {
            let index = size_index + format_index;
            let case_for = move |shows_picture| {
                let mut random = Rng::with_seed((1000 * size_index + format_index) as u64);
                // Each format has a tensor that can read its samples at every other size.
                let is_direct = index % 2 == 0;
                let format = cases::format(pixels, size, random.usize(..120))?;
                case(format, is_direct, shows_picture, &mut random)
            };
            // Every third case is repeated with the RGB on request, as for the live page and ROS.
            [false].into_iter().chain((index % 3 == 0).then_some(true)).map(case_for)
        })
    })
}

/// With `is_direct`, the case has nothing that rules out reading the frame's own samples.
fn case(
    mut format: FrameFormat,
    is_direct: bool,
    shows_picture: bool,
    random: &mut Rng,
) -> Result<Routes> {
    let rotations: &[u32] = if is_direct { &[0, 180] } else { &View::ROTATIONS };
    let view = View {
        rotation: one_of(rotations, random),
        flip: one_of(Flip::ALL, random),
        ..format.view
    };
    if !is_direct && random.bool() {
        format.lens = Some(lens((format.width, format.height), random.usize(..3)));
    }
    let format = format.with_view(view)?;

    let tensor = |index: usize| {
        let has_antialias = !is_direct && random.u32(..4) == 0;
        let filter = if has_antialias { Filter::Antialias } else { Filter::Bilinear };
        NamedTensor {
            name: format!("t{index}"),
            spec: spec(view.picture_size(), random).filter(filter),
        }
    };
    let tensors = (0..3).map(tensor).collect::<Vec<_>>();
    let tensors = tensors[..one_of(&[0, 1, 1, 1, 2, 3], random).max(is_direct.into())].to_vec();
    let mut branches =
        one_of(&[&[][..], &[], &[Branch::Corners], &[Branch::Stats], Branch::ALL], random);
    if tensors.is_empty() {
        branches = Branch::ALL;
    }
    let work = Work {
        branches: branches.into(),
        tensors,
        corner_threshold: 20,
        keeps_picture: false,
        shows_picture,
        shows_distorted: shows_picture,
    };
    let mut omitted = Layout::for_work(format.clone(), &work)?;
    // An early tensor can split `unpack` into two passes.
    omitted.regions[0].is_early = random.u32(..4) > 0;
    Ok(Routes {
        omitted: Arc::new(omitted),
        kept: Arc::new(Layout::for_work(format, &Work { keeps_picture: true, ..work })?),
    })
}

fn one_of<T: Copy>(choices: &[T], random: &mut Rng) -> T {
    choices[random.usize(..choices.len())]
}

fn spec((picture_width, picture_height): (u32, u32), random: &mut Rng) -> TensorSpec {
    let mut width = picture_width;
    let mut height = picture_height;
    let has_region = random.u32(..3) == 0;
    if has_region {
        width = random.u32(1..=width);
        height = random.u32(1..=height);
    }
    // A third of the size needs no blending, for which the kernels have a path of its own.
    let third = ((width / 3).max(1), (height / 3).max(1));
    let any = (random.u32(1..=300), random.u32(1..=100));
    let size = one_of(&[third, (width.min(4096), height.min(4096)), any, any], random);
    let mut spec = TensorSpec::new(size.0, size.1)
        .element(one_of(TensorType::ALL, random))
        .layout(one_of(TensorLayout::ALL, random))
        .order(one_of(ChannelOrder::ALL, random))
        .fit(one_of(Fit::ALL, random))
        .memory(one_of(TensorMemory::ALL, random))
        .pad(random.u8(..));
    if has_region {
        let left = random.u32(..=picture_width - width);
        let top = random.u32(..=picture_height - height);
        spec = spec.region(left, top, width, height);
    }
    match (spec.element, spec.order) {
        (TensorType::U8, _) => spec,
        (_, ChannelOrder::Grey) => spec.normalize([0.4; 3], [0.3; 3]),
        _ => spec.normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    }
}

/// Returns one of three lenses. Each is tilted a little. The first shows less than the whole sensor,
/// and the others look past its edges.
pub(crate) fn lens(size: (u32, u32), variant: usize) -> Lens {
    let (model, distortion, zoom) = [
        (LensModel::PlumbBob, [-0.3, 0.09, 0.002, -0.001, 0.0, 0.0, 0.0, 0.0], 1.4),
        (LensModel::RationalPolynomial, [0.5, 0.1, 0.001, 0.002, 0.01, 0.2, 0.1, 0.02], 0.9),
        (LensModel::Equidistant, [-0.02, 0.01, -0.004, 0.001, 0.0, 0.0, 0.0, 0.0], 0.6),
    ][variant];
    let focal = 0.7 * f64::from(size.0.max(size.1));
    let centre_x = 0.48 * f64::from(size.0);
    let centre_y = 0.51 * f64::from(size.1);
    let step = 1.0 / (zoom * focal);
    Lens {
        model,
        size,
        camera: [[focal, 0.0, centre_x], [0.0, focal, centre_y], [0.0, 0.0, 1.0]],
        distortion,
        to_ray: [
            [step, 0.0, -centre_x * step],
            [0.0, step, -centre_y * step],
            [0.05 * step, 0.0, 1.0],
        ],
        rectification: None,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_cases_take_every_route_and_read_every_format_directly() {
        let mut routings = HashSet::new();
        let mut read_directly = HashSet::new();
        for case in routes(&cases::SMALL_SIZES) {
            let layout = case.unwrap().omitted;
            let input = format!("{:?}", layout.routing.tensor_input);
            if ["Capture", "KeptRows"].contains(&input.as_str()) {
                read_directly.insert(layout.frame.pixels);
            }
            routings.insert((input, layout.routing.writes_luma, layout.routing.is_rgb_on_request));
        }
        // Four inputs with and without luma, except that luma rules out `Capture`. Two of those
        // with luma can have their RGB on request.
        assert_eq!(routings.len(), 9, "{routings:?}");
        let plain_formats = PixelFormat::ALL.iter().filter(|pixels| !pixels.is_raw());
        assert_eq!(read_directly, plain_formats.copied().collect());
    }
}

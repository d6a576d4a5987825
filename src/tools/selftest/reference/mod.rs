//! The check `cpu`: the CPU backend's results match their definitions.
//!
//! The definitions work a pixel at a time, in floating point, with no thought for speed. The CPU
//! backend is compared with them, and the kernels are compared with the CPU backend.

mod picture;
mod pixel;
mod tensor;

use std::sync::Arc;

use self::picture::Picture;
use super::cases::{self, SMALL_SIZES};
use super::check::{Outcome, failure};
use super::harness::{Harness, Output};
use super::routes::{Routes, routes};
use crate::base::error::Result;
use crate::image::PixelFormat;
use crate::plan::{Branch, Layout};

pub(super) fn check_cpu() -> Result<Outcome> {
    let mut frames = 0;
    for layout in cases::layouts(&SMALL_SIZES) {
        frames += check_layout(&layout?, None)?;
    }
    for case in routes(&SMALL_SIZES) {
        let Routes { omitted, kept } = case?;
        frames += check_layout(&kept, Some(&omitted))?;
    }
    let formats = PixelFormat::ALL.len();
    Ok(Outcome::Passed(format!("{frames} frames of {formats} formats match the definitions")))
}

/// Compares a few frames with the definitions, and returns how many. `omitted` is the same work
/// without the picture, which must give the same results.
fn check_layout(layout: &Arc<Layout>, omitted: Option<&Arc<Layout>>) -> Result<usize> {
    let mut harness = Harness::on_cpu(layout)?;
    let mut without_picture = omitted.map(Harness::on_cpu).transpose()?;
    let mut without_lens = None;
    if layout.distorted_offset().is_some() {
        let mut frame = layout.frame.clone();
        frame.lens = None;
        let plain = Layout::new(frame, &[Branch::Stats], Default::default(), 20)?;
        without_lens = Some(Harness::on_cpu(&Arc::new(plain))?);
    }
    let mut previous = None;
    let pictures = cases::pictures(&layout.frame);
    let jobs = if layout.frame.pixels.is_raw() { cases::LEVEL_VARIANTS } else { pictures.len() };
    let fail = |what: String| Err(failure(format!("{}: {what}", cases::describe(layout))));
    for job in 0..jobs {
        let frame = &pictures[job % pictures.len()];
        harness.process(&cases::poisoned(&layout.frame, frame, 2))?;
        let output = harness.output()?;
        if let Some(part) = first_wrong_part(layout, frame, job, &output, previous.as_ref()) {
            return fail(format!("the CPU's {part} is wrong"));
        }
        if let Some(harness) = &mut without_lens {
            harness.process(frame)?;
            if !output.distorted.is_empty() && output.distorted != harness.output()?.rgb {
                return fail("the CPU's distorted picture is wrong".into());
            }
        }
        if let Some(harness) = &mut without_picture {
            harness.process(frame)?;
            if let Some(difference) = harness.output()?.difference(&output, layout) {
                return fail(format!("without the picture, the CPU's {difference}"));
            }
        }
        previous = Some(output);
    }
    Ok(jobs)
}

/// Returns the name of the first part of `output` that does not match its definition. `job` is the
/// job's number in its harness, which selects the raw levels.
fn first_wrong_part<'a>(
    layout: &'a Layout,
    frame: &[u8],
    job: usize,
    output: &Output,
    previous: Option<&Output>,
) -> Option<&'a str> {
    let picture = Picture { layout, output };
    if !picture.is_unpacked_from(frame, job) {
        return Some("picture");
    }
    let previous = Picture { layout, output: previous.unwrap_or(output) };
    for (index, (region, result)) in layout.regions.iter().zip(&output.branches).enumerate() {
        let is_right = match region.branch? {
            Branch::Tensor => tensor::is_made_from(&picture, &layout.tensors[index], result),
            Branch::Corners => result == bytemuck::cast_slice::<_, u8>(&picture.corners()),
            Branch::Stats => *result == picture.stats(&previous),
        };
        if !is_right {
            return Some(&region.name);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_backend_matches_the_definitions() {
        check_cpu().unwrap();
    }

    #[test]
    fn one_wrong_bit_in_any_part_is_noticed() {
        let layout = cases::layout(PixelFormat::Nv12, (40, 40), 0).unwrap();
        let [frame, ..] = cases::pictures(&layout.frame);
        let mut harness = Harness::on_cpu(&layout).unwrap();
        harness.process(&frame).unwrap();
        let right = harness.output().unwrap();
        let parts = ["picture", "picture", "tensor", "corners", "stats"];
        for (index, part) in parts.into_iter().enumerate() {
            let mut wrong = right.clone();
            let bytes = match index {
                0 => &mut wrong.luma,
                1 => &mut wrong.rgb,
                _ => &mut wrong.branches[index - 2],
            };
            bytes[1] ^= 4;
            assert_eq!(first_wrong_part(&layout, &frame, 0, &wrong, None), Some(part));
            assert!(wrong.difference(&right, &layout).unwrap().ends_with("from byte 1 on"));
        }
    }
}

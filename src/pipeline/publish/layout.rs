//! Writes a frame's results as one sample: a header, a table of arrays, and the arrays.
//! `docs/reference/published-layout.md` specifies it byte for byte.

use std::ops::Range;
use std::time::SystemTime;

use bytemuck::{bytes_of, cast_slice};

use super::header::{Header, MAGIC, TableEntry, VERSION};
use crate::base::error::Result;
use crate::base::time;
use crate::image::{Lens, LensModel};
use crate::pipeline::consumer::Frame;
use crate::plan::{Branch, Layout, TensorPlan};
use crate::timing::Mapping;

const ALIGNMENT: usize = 64;

/// Which of a frame's results an array holds.
enum Content {
    /// The tensor with this index.
    Tensor(usize),
    /// Numbers that are the same for every frame.
    Constants(Vec<f64>),
    Picture,
    Corners,
    Histogram,
    Figures,
    Changes,
    /// The result of the custom branch at this position among the custom branches.
    Custom(usize),
}

/// An element type's NumPy type string, and its size.
#[derive(Clone, Copy)]
struct Element {
    name: &'static str,
    bytes: usize,
}

const U8: Element = Element { name: "|u1", bytes: 1 };
const U32: Element = Element { name: "<u4", bytes: 4 };
const F64: Element = Element { name: "<f8", bytes: 8 };

/// An array that has no offset yet.
struct ArraySpec {
    content: Content,
    name: String,
    element: Element,
    shape: Vec<usize>,
}

impl ArraySpec {
    fn new(content: Content, name: &str, element: Element, shape: &[usize]) -> Self {
        Self { content, name: name.into(), element, shape: shape.into() }
    }

    fn of_constants(name: &str, values: &[f64], shape: &[usize]) -> Self {
        Self::new(Content::Constants(values.into()), name, F64, shape)
    }
}

struct Array {
    content: Content,
    entry: TableEntry,
    bytes: Range<usize>,
}

/// Where each array lies in a source's samples.
pub(super) struct SampleLayout {
    arrays: Vec<Array>,
    /// The size of a whole sample.
    pub(super) bytes: usize,
}

impl SampleLayout {
    pub(super) fn new(layout: &Layout, has_picture: bool) -> Self {
        let mut specs = array_specs(layout);
        if has_picture {
            let shape = [layout.geometry.height as usize, layout.geometry.width as usize, 3];
            specs.push(ArraySpec::new(Content::Picture, "unpack.rgb", U8, &shape));
        }
        let mut end = size_of::<Header>() + specs.len() * size_of::<TableEntry>();
        let mut arrays = Vec::new();
        for spec in specs {
            let offset = end.next_multiple_of(ALIGNMENT);
            end = offset + spec.shape.iter().product::<usize>() * spec.element.bytes;
            let entry = TableEntry {
                name: zero_padded(spec.name.as_bytes()),
                element: zero_padded(spec.element.name.as_bytes()),
                offset: offset as u64,
                rank: spec.shape.len() as u32,
                shape: zero_padded::<_, 5>(&spec.shape).map(|length| length as u32),
            };
            arrays.push(Array { content: spec.content, entry, bytes: offset..end });
        }
        Self { arrays, bytes: end }
    }

    /// Writes `frame` into `sample`, which is [`bytes`](Self::bytes) long.
    pub(super) fn write(&self, frame: &Frame, run: u64, sample: &mut [u8]) -> Result<()> {
        let since_epoch = frame.captured_at().duration_since(SystemTime::UNIX_EPOCH);
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            header_bytes: size_of::<Header>() as u32,
            entry_bytes: size_of::<TableEntry>() as u32,
            entries: self.arrays.len() as u32,
            is_on_time: frame.is_on_time().into(),
            size: frame.size().into(),
            number: frame.number(),
            sequence: frame.sequence(),
            captured_at_monotonic: time::nanos(frame.captured_at_monotonic()),
            captured_at_unix: time::nanos(since_epoch.unwrap_or_default()),
            latency: time::nanos(frame.latency()),
            complete_at: frame.meta().complete_at,
            results_before: frame.meta().results_before,
            run,
        };
        write_prefix(sample, bytes_of(&header));
        for (index, array) in self.arrays.iter().enumerate() {
            let mut entry = array.entry;
            if let Some(rows) =
                write_array(&array.content, frame, &mut sample[array.bytes.clone()])?
            {
                entry.shape[0] = rows;
            }
            let entry_offset = size_of::<Header>() + index * size_of::<TableEntry>();
            write_prefix(&mut sample[entry_offset..], bytes_of(&entry));
        }
        Ok(())
    }
}

/// Lists the arrays of the branches that are on, in the order in which they are published.
fn array_specs(layout: &Layout) -> Vec<ArraySpec> {
    let (across, down) = layout.geometry.cells();
    let mut specs = Vec::new();
    let mut custom_branches = 0;
    for (index, region) in layout.regions.iter().enumerate() {
        match region.branch {
            Some(Branch::Tensor) => specs.extend(tensor_arrays(index, &layout.tensors[index])),
            Some(Branch::Corners) => {
                specs.push(ArraySpec::new(Content::Corners, "corners", U32, &[across * down, 3]));
            }
            Some(Branch::Stats) => specs.extend([
                ArraySpec::new(Content::Histogram, "stats.histogram", U32, &[256]),
                ArraySpec::new(Content::Figures, "stats.figures", F64, &[7]),
                ArraySpec::new(Content::Changes, "stats.changes", F64, &[down, across]),
            ]),
            None => {
                let content = Content::Custom(custom_branches);
                specs.push(ArraySpec::new(content, &region.name, U8, &[region.bytes.len()]));
                custom_branches += 1;
            }
        }
    }
    // No branch can be called `unpack`, so these names are free.
    specs.push(ArraySpec::of_constants(
        "unpack.affine",
        layout.frame.view.affine().as_flattened(),
        &[2, 3],
    ));
    specs.extend(layout.frame.lens.iter().flat_map(lens_arrays));
    specs
}

fn tensor_arrays(
    index: usize,
    TensorPlan { name, spec, letterbox }: &TensorPlan,
) -> Vec<ArraySpec> {
    let element = Element { name: spec.element.numpy_name(), bytes: spec.element.bytes() };
    let mut specs = vec![ArraySpec::new(Content::Tensor(index), name, element, &spec.shape())];
    if let Some(Mapping { scale, offset }) = Mapping::of(letterbox) {
        let values = [scale.0, scale.1, offset.0, offset.1];
        specs.push(ArraySpec::of_constants(&format!("{name}.to_sensor"), &values, &[2, 2]));
    }
    let affine = letterbox.affine();
    specs.push(ArraySpec::of_constants(&format!("{name}.affine"), affine.as_flattened(), &[2, 3]));
    specs
}

fn lens_arrays(lens: &Lens) -> [ArraySpec; 3] {
    let (name, count) = match lens.model {
        LensModel::PlumbBob | LensModel::RationalPolynomial => ("unpack.rational_polynomial", 8),
        LensModel::Equidistant => ("unpack.equidistant", 4),
    };
    [
        ArraySpec::of_constants("unpack.to_ray", lens.to_ray.as_flattened(), &[3, 3]),
        ArraySpec::of_constants(name, &lens.distortion[..count], &[count]),
        ArraySpec::of_constants("unpack.camera", lens.camera.as_flattened(), &[3, 3]),
    ]
}

/// Writes one array. Returns its number of rows, if that changes from frame to frame.
fn write_array(content: &Content, frame: &Frame, array: &mut [u8]) -> Result<Option<u32>> {
    match (content, frame.stats()) {
        (&Content::Tensor(index), _) => {
            if let Some(tensor) = frame.tensors().nth(index) {
                tensor.loan.copy_result(tensor.name(), array)?;
            }
        }
        (Content::Constants(values), _) => write_prefix(array, cast_slice(values)),
        (Content::Picture, _) => frame.copy_rgb_to(array)?,
        (Content::Corners, _) => {
            let corners = frame.corners().into_iter().flatten();
            let rows: Vec<_> = corners.map(|corner| [corner.x, corner.y, corner.score]).collect();
            write_prefix(array, cast_slice(&rows));
            return Ok(Some(rows.len() as u32));
        }
        (Content::Histogram, Some(stats)) => write_prefix(array, cast_slice(stats.histogram())),
        (Content::Figures, Some(stats)) => {
            write_prefix(array, cast_slice(&stats.figures()));
        }
        (Content::Changes, Some(stats)) => {
            let changes: Vec<_> = stats.changes().collect();
            write_prefix(array, cast_slice(&changes));
        }
        // These arrays exist only if `stats` is on.
        (Content::Histogram | Content::Figures | Content::Changes, None) => {}
        (&Content::Custom(index), _) => {
            if let Some((_, bytes)) = frame.own_results().nth(index) {
                write_prefix(array, bytes);
            }
        }
    }
    Ok(None)
}

fn write_prefix(target: &mut [u8], bytes: &[u8]) {
    target[..bytes.len()].copy_from_slice(bytes);
}

fn zero_padded<T: Copy + Default, const N: usize>(items: &[T]) -> [T; N] {
    std::array::from_fn(|index| items.get(index).copied().unwrap_or_default())
}

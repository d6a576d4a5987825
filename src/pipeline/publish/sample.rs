//! What is published of a frame: `docs/reference/published-layout.md` has it byte for byte.

use std::time::SystemTime;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice};

use crate::base::error::Result;
use crate::base::time;
use crate::image::TensorType;
use crate::pipeline::Frame;
use crate::plan::{Branch, Layout};
use crate::timing::Mapping;

const VERSION: u32 = 1;
const ALIGNMENT: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: u32,
    /// Where the table starts, and how far apart its entries are, so that both can grow.
    header_bytes: u32,
    entry_bytes: u32,
    entries: u32,
    is_on_time: u32,
    size: [u32; 2],
    number: u64,
    sequence: u64,
    captured_at_monotonic: u64,
    captured_at_unix: u64,
    latency: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    name: [u8; 32],
    /// As NumPy writes it.
    element: [u8; 8],
    offset: u64,
    rank: u32,
    shape: [u32; 5],
}

#[derive(Clone, Copy)]
enum Part {
    Tensor,
    ToSensor,
    Corners,
    Histogram,
    Figures,
    Changes,
    Custom(usize),
}

pub(super) struct Plan {
    parts: Vec<(Part, Entry, usize)>,
    pub(super) bytes: usize,
}

fn padded<T: Copy + Default, const N: usize>(items: &[T]) -> [T; N] {
    std::array::from_fn(|index| items.get(index).copied().unwrap_or_default())
}

impl Plan {
    pub(super) fn new(layout: &Layout) -> Self {
        let tensor = &layout.tensor;
        let (across, down) = layout.geometry.cells();
        let mut own = 0..;
        let element = if tensor.element == TensorType::F16 { "<f2" } else { "<f4" };
        let arrays: Vec<_> = layout
            .regions
            .iter()
            .flat_map(|region| match region.branch {
                Some(Branch::Tensor) => vec![
                    (
                        Part::Tensor,
                        "tensor",
                        element,
                        vec![1, 3, tensor.height as usize, tensor.width as usize],
                    ),
                    (Part::ToSensor, "tensor.to_sensor", "<f8", vec![2, 2]),
                ],
                Some(Branch::Corners) => {
                    vec![(Part::Corners, "corners", "<u4", vec![across * down, 3])]
                }
                Some(Branch::Stats) => vec![
                    (Part::Histogram, "stats.histogram", "<u4", vec![256]),
                    (Part::Figures, "stats.figures", "<f8", vec![7]),
                    (Part::Changes, "stats.changes", "<f8", vec![down, across]),
                ],
                None => vec![(
                    Part::Custom(own.next().unwrap_or(0)),
                    region.name.as_str(),
                    "|u1",
                    vec![region.bytes.len()],
                )],
            })
            .collect();
        let mut bytes = size_of::<Header>() + arrays.len() * size_of::<Entry>();
        let region = |(part, name, element, shape): (Part, &str, &str, Vec<usize>)| {
            let offset = bytes.next_multiple_of(ALIGNMENT);
            let length = shape.iter().product::<usize>() * element[2..].parse().unwrap_or(1);
            bytes = offset + length;
            let name = padded(name.as_bytes());
            let element = padded(element.as_bytes());
            let rank = shape.len() as u32;
            (
                part,
                Entry {
                    name,
                    element,
                    offset: offset as u64,
                    rank,
                    shape: padded::<_, 5>(&shape).map(|side| side as u32),
                },
                length,
            )
        };
        Self { parts: arrays.into_iter().map(region).collect(), bytes }
    }

    pub(super) fn write(&self, frame: &Frame, sample: &mut [u8]) -> Result<()> {
        let header = Header {
            magic: *b"SFRM",
            version: VERSION,
            header_bytes: size_of::<Header>() as u32,
            entry_bytes: size_of::<Entry>() as u32,
            entries: self.parts.len() as u32,
            is_on_time: frame.is_on_time().into(),
            size: frame.size().into(),
            number: frame.number(),
            sequence: frame.sequence(),
            captured_at_monotonic: time::nanos(frame.captured_at_monotonic()),
            captured_at_unix: time::nanos(
                frame.captured_at().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
            ),
            latency: time::nanos(frame.latency()),
        };
        sample[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
        for (index, &(part, mut entry, length)) in self.parts.iter().enumerate() {
            if let Some(rows) = fill(part, frame, &mut sample[entry.offset as usize..][..length])? {
                entry.shape[0] = rows;
            }
            sample[size_of::<Header>() + index * size_of::<Entry>()..][..size_of::<Entry>()]
                .copy_from_slice(bytes_of(&entry));
        }
        Ok(())
    }
}

/// Returns the number of rows, where that changes from frame to frame.
fn fill(part: Part, frame: &Frame, to: &mut [u8]) -> Result<Option<u32>> {
    let mut put = |bytes: &[u8]| to[..bytes.len()].copy_from_slice(bytes);
    match (part, frame.tensor(), frame.stats()) {
        (Part::Tensor, Some(tensor), _) => tensor.0.copy_result(Branch::Tensor.name(), to)?,
        (Part::ToSensor, ..) => {
            if let Some(Mapping { scale, offset }) = frame.info.source.tensor_to_sensor {
                put(cast_slice(&[scale.0, scale.1, offset.0, offset.1]));
            }
        }
        (Part::Corners, ..) => {
            let corners: Vec<_> =
                frame.corners().into_iter().flatten().map(|it| [it.x, it.y, it.score]).collect();
            put(cast_slice(&corners));
            return Ok(Some(corners.len() as u32));
        }
        (Part::Histogram, _, Some(stats)) => put(cast_slice(stats.histogram())),
        (Part::Figures, _, Some(stats)) => {
            let [red, green, blue] = stats.mean_rgb();
            put(cast_slice(&[
                stats.mean_luma(),
                red,
                green,
                blue,
                stats.clipped_dark(),
                stats.clipped_bright(),
                stats.sharpness(),
            ]));
        }
        (Part::Changes, _, Some(stats)) => put(cast_slice(&stats.changes().collect::<Vec<_>>())),
        (Part::Custom(index), ..) => put(frame.own_results().nth(index).unwrap_or_default().1),
        _ => {}
    }
    Ok(None)
}

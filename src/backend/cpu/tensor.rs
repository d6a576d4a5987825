//! A tensor on the CPU. Each of its rows is resized to 8-bit levels, in integers. The element for each
//! level is then looked up in a table.

use bytemuck::Pod;
use half::f16;

use super::blend::{blend, channels_of, round_to_word};
use super::picture::Picture;
use crate::image::{
    ChannelOrder, FOOTPRINT_BITS, Filter, Footprints, Letterbox, Tap, Taps, TensorSpec, TensorType,
    WEIGHT_BITS, luma_of,
};
use crate::plan::TensorPlan;

pub(super) struct Resizer {
    spec: TensorSpec,
    letterbox: Letterbox,
    filter: RowFilter,
    elements: Elements,
    /// One resized row, as words with red in the lowest byte.
    row: Vec<u32>,
}

/// The element for each of the tensor's channels and each level.
enum Elements {
    Bytes(Table<u8>),
    Halves(Table<u16>),
    Singles(Table<f32>),
}

type Table<T> = Vec<[T; 256]>;

enum RowFilter {
    Bilinear(Taps),
    /// `sums` has the weighted sums of red, green and blue in each column that the tensor shows.
    Antialias {
        footprints: Footprints,
        sums: Vec<[u32; 4]>,
    },
}

impl Resizer {
    pub(super) fn new(&TensorPlan { spec, letterbox, .. }: &TensorPlan) -> Self {
        let filter = match spec.filter {
            Filter::Bilinear => RowFilter::Bilinear(Taps::new(&letterbox)),
            Filter::Antialias => RowFilter::Antialias {
                footprints: Footprints::new(&letterbox),
                sums: vec![[0; 4]; letterbox.shown.width as usize],
            },
        };
        let elements = match spec.element {
            TensorType::U8 => Elements::Bytes(table(&spec, |_, level| level)),
            TensorType::F16 => Elements::Halves(table(&spec, |channel, level| {
                f16::from_f32(spec.value(channel, level)).to_bits()
            })),
            TensorType::F32 => {
                Elements::Singles(table(&spec, |channel, level| spec.value(channel, level)))
            }
        };
        Self { spec, letterbox, filter, elements, row: vec![0; letterbox.inner.0 as usize] }
    }

    /// Writes the part of the tensor that the picture fills. The padding is in the slot already.
    pub(super) fn run(&mut self, picture: Picture, tensor: &mut [u8]) {
        for y in 0..self.letterbox.inner.1 as usize {
            match &mut self.filter {
                RowFilter::Bilinear(taps) => resize_row(picture, taps, y, &mut self.row),
                RowFilter::Antialias { footprints, sums } => {
                    average_row(picture, footprints, y, sums, &mut self.row);
                }
            }
            self.put_channels_in_order();
            match &self.elements {
                Elements::Bytes(table) => self.write_row(y, table, tensor),
                Elements::Halves(table) => self.write_row(y, table, tensor),
                Elements::Singles(table) => self.write_row(y, table, tensor),
            }
        }
    }

    /// Rewrites the row so that byte `i` of each word is the level of the tensor's channel `i`.
    fn put_channels_in_order(&mut self) {
        let reorder: fn(u32) -> u32 = match self.spec.order {
            ChannelOrder::Rgb => return,
            ChannelOrder::Bgr => |word| word.swap_bytes() >> 8,
            ChannelOrder::Grey => |word| {
                let [red, green, blue, _] = word.to_le_bytes();
                luma_of([red, green, blue]).into()
            },
        };
        for word in &mut self.row {
            *word = reorder(*word);
        }
    }

    fn write_row<T: Pod>(&self, y: usize, table: &Table<T>, tensor: &mut [u8]) {
        let tensor: &mut [T] = bytemuck::cast_slice_mut(tensor);
        let (left, top) = self.letterbox.offset();
        let first_pixel = (top as usize + y) * self.spec.width as usize + left as usize;
        let plane_length = tensor.len() / table.len();
        for (channel, elements) in table.iter().enumerate() {
            let values =
                self.row.iter().map(|word| elements[(word >> (8 * channel) & 0xff) as usize]);
            if self.spec.is_interleaved() {
                for (pixel, value) in tensor[3 * first_pixel..].chunks_exact_mut(3).zip(values) {
                    pixel[channel] = value;
                }
            } else {
                for (element, value) in
                    tensor[channel * plane_length + first_pixel..].iter_mut().zip(values)
                {
                    *element = value;
                }
            }
        }
    }
}

fn table<T>(spec: &TensorSpec, element: impl Fn(usize, u8) -> T) -> Table<T> {
    let of_channel = |channel| std::array::from_fn(|level| element(channel, level as u8));
    (0..spec.channels()).map(of_channel).collect()
}

/// Makes row `y` with the bilinear filter.
fn resize_row(picture: Picture, taps: &Taps, y: usize, resized: &mut [u32]) {
    let pitch = picture.geometry.pitch as usize;
    let row = taps.rows[y];
    let [upper, lower] = row.sources().map(|y| &picture.rgb[y * pitch..][..pitch]);
    for (word, &column) in resized.iter_mut().zip(&taps.columns) {
        let above = blend_across(upper, column);
        let below = blend_across(lower, column);
        let sums = blend(above, below, row.weight.into(), WEIGHT_BITS);
        *word = round_to_word(sums, 2 * WEIGHT_BITS);
    }
}

/// Blends the two pixels of a row that a column's tap selects.
#[inline]
fn blend_across(row: &[u32], column: Tap) -> [u32; 4] {
    let [first, second] = column.sources().map(|x| channels_of(row[x]));
    blend(first, second, column.weight.into(), WEIGHT_BITS)
}

/// Makes row `y` with the antialiasing filter: first down each column, and then across.
fn average_row(
    picture: Picture,
    footprints: &Footprints,
    y: usize,
    sums: &mut [[u32; 4]],
    resized: &mut [u32],
) {
    let add = |sum: &mut [u32; 4], word: u32, weight: u32| {
        for (sum, level) in sum.iter_mut().zip(channels_of(word)) {
            *sum += level * weight;
        }
    };
    let pitch = picture.geometry.pitch as usize;
    let left = usize::from(footprints.columns[0].first);
    let row = footprints.rows[y];
    sums.fill([0; 4]);
    for (&weight, y) in footprints.weights_of(row).iter().zip(usize::from(row.first)..) {
        for (sum, &word) in sums.iter_mut().zip(&picture.rgb[y * pitch + left..]) {
            add(sum, word, weight);
        }
    }
    for (word, &column) in resized.iter_mut().zip(&footprints.columns) {
        let column_sums = &sums[usize::from(column.first) - left..];
        let mut sum = [0; 4];
        for (&weight, &column_sum) in footprints.weights_of(column).iter().zip(column_sums) {
            add(&mut sum, round_to_word(column_sum, FOOTPRINT_BITS), weight);
        }
        *word = round_to_word(sum, FOOTPRINT_BITS);
    }
}

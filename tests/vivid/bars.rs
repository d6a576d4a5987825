//! Checks that a dumped picture shows `vivid`'s colour bars.

use std::fs::{self, File};
use std::io::BufReader;

/// Where a run must dump its picture to be checked.
pub(crate) const DUMP_FOLDER: &str = "/tmp/bars";
/// Which of red, green and blue are lit in each bar: white, yellow, cyan, green, magenta, red, blue
/// and black.
const BARS: [[u8; 3]; 8] =
    [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]];
const TOLERANCE: u8 = 5;

#[derive(Clone, Copy)]
pub(crate) enum Bars {
    Colour,
    Grey,
}

impl Bars {
    fn expected_rgb(self, [red, green, blue]: [u8; 3]) -> [u8; 3] {
        match self {
            Self::Colour => [255 * red, 255 * green, 255 * blue],
            // BT.709's weights.
            Self::Grey => [54 * red + 183 * green + 18 * blue; 3],
        }
    }
}

struct Picture {
    width: usize,
    height: usize,
    rgb: Vec<u8>,
}

/// Reads the dumped picture, and removes the dump.
fn take_dumped_picture() -> Picture {
    let path = fs::read_dir(DUMP_FOLDER)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.extension().unwrap() == "png")
        .unwrap();
    let file = BufReader::new(File::open(path).unwrap());
    let mut reader = png::Decoder::new(file).read_info().unwrap();
    let mut rgb = vec![0; reader.output_buffer_size().unwrap()];
    let info = reader.next_frame(&mut rgb).unwrap();
    fs::remove_dir_all(DUMP_FOLDER).unwrap();
    Picture { width: info.width as usize, height: info.height as usize, rgb }
}

/// Checks the centre of each bar in the first, middle and last rows. `case` names a failure.
pub(crate) fn assert_dump_shows(bars: Bars, case: &str) {
    let Picture { width, height, rgb } = take_dumped_picture();
    for y in [0, height / 2, height - 1] {
        for (bar, lit) in BARS.into_iter().enumerate() {
            let x = (2 * bar + 1) * width / (2 * BARS.len());
            let pixel = &rgb[3 * (y * width + x)..][..3];
            for (value, expected) in pixel.iter().zip(bars.expected_rgb(lit)) {
                let is_near = value.abs_diff(expected) <= TOLERANCE;
                assert!(is_near, "{case}: bar {bar} of row {y} is {pixel:?}");
            }
        }
    }
}

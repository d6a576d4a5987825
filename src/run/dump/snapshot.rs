//! A copy of one frame's results, and the formats of the files in which they are written.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::run::png_file;
use crate::{Corner, Frame, Stats, Tensor};
use serde_json::json;

const PICTURE_SUFFIX: &str = "rgb.png";

pub(super) struct Snapshot {
    pub(super) number: u64,
    width: u32,
    height: u32,
    /// The picture is compressed only when it is written, to keep that work off the consumer.
    rgb: Vec<u8>,
    results: Vec<ResultFile>,
}

struct ResultFile {
    /// The part of the file's name that follows the frame's number.
    suffix: String,
    contents: Vec<u8>,
}

impl Snapshot {
    pub(super) fn of(frame: &Frame) -> Result<Self> {
        let mut results = Vec::new();
        let mut add =
            |suffix: &str, contents| results.push(ResultFile { suffix: suffix.into(), contents });
        for tensor in frame.tensors() {
            add(&format!("{}.npy", tensor.name()), encode_npy(tensor)?);
        }
        if let Some(corners) = frame.corners() {
            add("corners.csv", encode_csv(corners));
        }
        if let Some(stats) = frame.stats() {
            add("stats.json", encode_json(stats, frame.white_balance()));
        }
        for (branch, bytes) in frame.own_results() {
            add(&format!("{branch}.bin"), bytes.to_vec());
        }
        let (width, height) = frame.size();
        Ok(Self { number: frame.number(), width, height, rgb: frame.copy_rgb()?, results })
    }

    pub(super) fn bytes(&self) -> usize {
        self.rgb.len() + self.results.iter().map(|file| file.contents.len()).sum::<usize>()
    }

    pub(super) fn picture_path(folder: &Path, number: u64) -> PathBuf {
        file_path(folder, number, PICTURE_SUFFIX)
    }

    /// Writes the results, and the picture last.
    pub(super) fn write(mut self, folder: &Path) -> Result<()> {
        let picture = png_file::encode(&self.rgb, (self.width, self.height), true)?;
        self.results.push(ResultFile { suffix: PICTURE_SUFFIX.into(), contents: picture });
        for ResultFile { suffix, contents } in &self.results {
            let path = file_path(folder, self.number, suffix);
            // The folder may have been deleted since the start.
            fs::create_dir_all(folder).and_then(|()| fs::write(&path, contents)).map_err(
                |error| {
                    Error::system(
                        format!("--dump needs room and the right to write {path:?}"),
                        error,
                    )
                },
            )?;
        }
        Ok(())
    }
}

fn file_path(folder: &Path, number: u64, suffix: &str) -> PathBuf {
    folder.join(format!("{number:06}.{suffix}"))
}

/// Encodes the tensor in NumPy's format, version 1.0.
fn encode_npy(tensor: Tensor) -> Result<Vec<u8>> {
    const MAGIC_AND_VERSION: &[u8] = b"\x93NUMPY\x01\x00";
    // The header is padded to this length, so that the data start at byte 128.
    const HEADER_BYTES: u16 = 118;

    let element = tensor.element().numpy_name();
    let shape = tensor.shape().map(|length| length.to_string()).join(", ");
    let header = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': ({shape})}}");
    let header = format!("{header:<padded$}\n", padded = usize::from(HEADER_BYTES) - 1);
    let data = tensor.copy_bytes()?;
    Ok([MAGIC_AND_VERSION, &HEADER_BYTES.to_le_bytes(), header.as_bytes(), &data].concat())
}

fn encode_csv(corners: impl Iterator<Item = Corner>) -> Vec<u8> {
    let mut text = String::from("x,y,score\n");
    for Corner { x, y, score, .. } in corners {
        let _ = writeln!(text, "{x},{y},{score}");
    }
    text.into_bytes()
}

fn encode_json(stats: Stats, white_balance: Option<[f32; 3]>) -> Vec<u8> {
    let (tiles_per_row, _) = stats.tiles();
    let changes: Vec<_> = stats.changes().collect();
    let json = json!({
        "histogram": stats.histogram().as_slice(),
        "mean_luma": stats.mean_luma(),
        "mean_rgb": stats.mean_rgb(),
        "clipped_dark": stats.clipped_dark(),
        "clipped_bright": stats.clipped_bright(),
        "sharpness": stats.sharpness(),
        "white_balance": white_balance,
        "changes": changes.chunks(tiles_per_row).collect::<Vec<_>>(),
    });
    format!("{json}\n").into_bytes()
}

//! `--dump`: a frame's results as files. They are copied out of their loan at once, and written
//! on a thread of their own, so that a slow disk holds no slot.

use std::fmt::Write;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender};
use serde_json::json;
use steadyframe::{Corner, Frame, Stats, Tensor, TensorType};

use crate::terminal;

/// The most that snapshots may take while they wait for the disk.
const QUEUE_BYTES: usize = 256 << 20;
const LONGEST_QUEUE: usize = 1024;
const PICTURE: &str = "rgb.png";

pub(crate) struct Dump {
    folder: PathBuf,
    /// Empty for the first frame that has results.
    wanted: Vec<RangeInclusive<u64>>,
    taken: u64,
    writer: Option<(Sender<Snapshot>, JoinHandle<Result<()>>)>,
}

struct Snapshot {
    number: u64,
    size: (u32, u32),
    rgb: Vec<u8>,
    /// Each with the end of its name.
    files: Vec<(String, Vec<u8>)>,
}

impl Dump {
    pub(crate) fn new(folder: &Path, wanted: &[RangeInclusive<u64>]) -> Result<Self> {
        let probed = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        probed.with_context(|| {
            format!("--dump needs a folder that you can write to, which {folder:?} is not")
        })?;
        Ok(Self { folder: folder.into(), wanted: wanted.to_vec(), taken: 0, writer: None })
    }

    /// `finish` says why.
    pub(crate) fn has_failed(&self) -> bool {
        self.writer.as_ref().is_some_and(|(_, thread)| thread.is_finished())
    }

    pub(crate) fn offer(&mut self, frame: &Frame) -> Result<()> {
        let is_first = self.wanted.is_empty() && self.taken == 0;
        if is_first || self.wanted.iter().any(|range| range.contains(&frame.number())) {
            let snapshot = Snapshot::of(frame)?;
            if self.writer.is_none() {
                let (sender, snapshots) = crossbeam_channel::bounded::<Snapshot>(
                    (QUEUE_BYTES / snapshot.bytes()).min(LONGEST_QUEUE),
                );
                let folder = self.folder.clone();
                let write_all = move || write_all(&snapshots, &folder);
                self.writer = Some((
                    sender,
                    std::thread::Builder::new().name("sf-dump".into()).spawn(write_all)?,
                ));
            }
            self.taken += 1;
            let _ = self.writer.as_ref().map(|(sender, _)| sender.send(snapshot));
        }
        Ok(())
    }

    /// Waits for the disk. The run had `total` frames.
    pub(crate) fn finish(self, total: u64) -> Result<()> {
        if let Some((sender, thread)) = self.writer {
            drop(sender);
            thread.join().map_err(|_| anyhow!("the thread that writes the dump panicked"))??;
        }
        let unprocessed = count_below(&self.wanted, total).saturating_sub(self.taken);
        if unprocessed > 0 {
            log::warn!(
                "{unprocessed} of --dump-frames had no results to write: of a file or a pipe, --unpaced processes every frame"
            );
        }
        if self.wanted.iter().any(|range| *range.end() >= total) {
            log::warn!(
                "--dump-frames goes past the end: the run had {total} frames, numbered from 0"
            );
        }
        Ok(())
    }
}

fn write_all(snapshots: &Receiver<Snapshot>, folder: &Path) -> Result<()> {
    let mut numbers = Vec::new();
    for snapshot in snapshots {
        numbers.push(snapshot.number);
        snapshot.write(folder)?;
    }
    let deleted =
        numbers.iter().filter(|&&number| !path_of(folder, number, PICTURE).exists()).count();
    if deleted > 0 {
        terminal::warn(format_args!(
            "{deleted} of the {} frames in {folder:?} were deleted or moved during the run",
            numbers.len()
        ));
    }
    Ok(())
}

fn path_of(folder: &Path, number: u64, ending: &str) -> PathBuf {
    folder.join(format!("{number:06}.{ending}"))
}

/// Ranges may overlap.
fn count_below(ranges: &[RangeInclusive<u64>], limit: u64) -> u64 {
    let mut ranges = ranges.to_vec();
    ranges.sort_by_key(|range| *range.start());
    let mut count = 0;
    let mut counted_until = 0;
    for range in ranges {
        let end = range.end().saturating_add(1).min(limit);
        count += end.saturating_sub(counted_until.max(*range.start()));
        counted_until = counted_until.max(end);
    }
    count
}

impl Snapshot {
    fn of(frame: &Frame) -> Result<Self> {
        let mut files = Vec::new();
        files.extend(frame.tensor().map(npy).transpose()?.map(|bytes| ("tensor.npy", bytes)));
        files.extend(frame.corners().map(|corners| ("corners.csv", csv(corners))));
        files.extend(
            frame.stats().map(|stats| ("stats.json", stats_json(stats, frame.white_balance()))),
        );
        let own = frame.own_results().map(|(name, bytes)| (format!("{name}.bin"), bytes.to_vec()));
        let files =
            files.into_iter().map(|(ending, bytes)| (ending.into(), bytes)).chain(own).collect();
        Ok(Self { number: frame.number(), size: frame.size(), rgb: frame.copy_rgb()?, files })
    }

    fn bytes(&self) -> usize {
        self.rgb.len() + self.files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
    }

    fn write(mut self, folder: &Path) -> Result<()> {
        self.files.push((PICTURE.into(), png(self.size, &self.rgb)?));
        self.files.iter().try_for_each(|(ending, bytes)| {
            let path = path_of(folder, self.number, ending);
            // The folder may have been deleted since the start.
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(&path, bytes))
                .with_context(|| format!("--dump needs room and the right to write {path:?}"))
        })
    }
}

fn png((width, height): (u32, u32), rgb: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(rgb)?;
    writer.finish()?;
    Ok(bytes)
}

/// NumPy's format, version 1.0, whose header is padded so that the data start at byte 128.
fn npy(tensor: Tensor) -> Result<Vec<u8>> {
    let element = if tensor.element() == TensorType::F16 { "<f2" } else { "<f4" };
    let [batch, channels, height, width] = tensor.shape();
    let header = format!(
        "{{'descr': '{element}', 'fortran_order': False, 'shape': ({batch}, {channels}, {height}, {width})}}"
    );
    Ok([
        b"\x93NUMPY\x01\x00".as_slice(),
        &118_u16.to_le_bytes(),
        format!("{header:<117}\n").as_bytes(),
        &tensor.copy_bytes()?,
    ]
    .concat())
}

fn csv(corners: impl Iterator<Item = Corner>) -> Vec<u8> {
    let mut text = String::from("x,y,score\n");
    corners.for_each(|Corner { x, y, score, .. }| _ = writeln!(text, "{x},{y},{score}"));
    text.into_bytes()
}

fn stats_json(stats: Stats, white_balance: Option<[f32; 3]>) -> Vec<u8> {
    let changes: Vec<_> = stats.changes().collect();
    let json = json!({
        "histogram": stats.histogram().as_slice(),
        "mean_luma": stats.mean_luma(),
        "mean_rgb": stats.mean_rgb(),
        "clipped_dark": stats.clipped_dark(),
        "clipped_bright": stats.clipped_bright(),
        "sharpness": stats.sharpness(),
        "white_balance": white_balance,
        "changes": changes.chunks(stats.tiles().0).collect::<Vec<_>>(),
    });
    format!("{json}\n").into_bytes()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_frame_in_two_ranges_counts_once() {
        assert_eq!(super::count_below(&[5..=9, 0..=0, 7..=12, 8..=8, 90..=u64::MAX], 100), 19);
    }
}

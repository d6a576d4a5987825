//! The thread that shrinks and encodes pictures. It runs only on CPU time that nothing else wants.

use crossbeam_channel::{Receiver, Sender};
use jpeg_encoder::ColorType;

use crate::base::error::{Error, Result};
use crate::memory::Pixels;
use crate::pipeline::{StillResults, Stills};
use crate::run::png_file;
use crate::sys::{sched, signals};

/// The page's picture has no longer side than this, which halves 1080p.
const MAX_SIDE_ON_PAGE: u32 = 1280;
const JPEG_QUALITY: u8 = 80;

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// A JPEG that is shrunk for the page.
    Shrunk,
    /// A PNG of every pixel.
    Whole,
}

pub(super) struct Encoded {
    pub(super) results: StillResults,
    pub(super) file: Vec<u8>,
}

struct Job {
    stills: Stills,
    format: Format,
    reply: Sender<Result<Encoded>>,
}

/// The server's end of the thread, which ends when this is dropped.
pub(super) struct Encoder {
    /// `None` for a source that has no picture.
    stills: Vec<Option<Stills>>,
    jobs: Sender<Job>,
}

impl Encoder {
    pub(super) fn start(stills: Vec<Option<Stills>>) -> Result<Self> {
        let (jobs, queue) = crossbeam_channel::bounded::<Job>(2 * stills.len());
        if stills.iter().any(Option::is_some) {
            sched::spawn("encoder", move || {
                signals::block_all();
                sched::run_when_idle();
                for job in queue {
                    let _ = job.reply.send(encode(&job.stills, job.format));
                }
            })?;
        }
        Ok(Self { stills, jobs })
    }

    /// Returns whether each source has a picture. It is empty for a monitor.
    pub(super) fn has_pictures(&self) -> Vec<bool> {
        self.stills.iter().map(Option::is_some).collect()
    }

    /// The channel is disconnected if the source has no picture, or the thread has too much to do.
    pub(super) fn ask(&self, source: usize, format: Format) -> Receiver<Result<Encoded>> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        if let Some(Some(stills)) = self.stills.get(source).cloned() {
            let _ = self.jobs.try_send(Job { stills, format, reply });
        }
        answer
    }
}

fn encode(stills: &Stills, format: Format) -> Result<Encoded> {
    let still = stills.take()?;
    let max_side = match format {
        Format::Shrunk => MAX_SIDE_ON_PAGE,
        Format::Whole => u32::MAX,
    };
    let (results, pixels) = still.into_parts(max_side);
    let file = match format {
        Format::Shrunk => encode_jpeg(&pixels)?,
        Format::Whole => {
            png_file::encode(&pixels.bytes, (pixels.width, pixels.height), pixels.is_rgb)?
        }
    };
    Ok(Encoded { results, file })
}

fn encode_jpeg(pixels: &Pixels) -> Result<Vec<u8>> {
    let colour = if pixels.is_rgb { ColorType::Rgb } else { ColorType::Luma };
    let mut file = Vec::new();
    jpeg_encoder::Encoder::new(&mut file, JPEG_QUALITY)
        .encode(&pixels.bytes, pixels.width as u16, pixels.height as u16, colour)
        .map_err(|error| Error::system("cannot encode a picture", error))?;
    Ok(file)
}

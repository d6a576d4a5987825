//! Plays saved frames under their own numbers, at their own times.

use std::sync::atomic::AtomicBool;

use serde::de::DeserializeOwned;

use super::format::{Header, Label, MAGIC, VERSION};
use crate::base::error::{Error, Result};
use crate::base::time::Nanos;
use crate::image::RawSettings;
use crate::source::file::Input;
use crate::source::settings::RATES;
use crate::source::{Fetched, FrameReader, Opened, Source, SourceBackend, Timetable};
use crate::timing::SourceKind;

/// A header has a path in it.
const LONGEST_HEADER: usize = 64 << 10;
const LONGEST_LABEL: usize = 1024;
/// Years of frames. What is beyond these is damage.
const MOST_FRAMES: u64 = 1 << 40;
const LONGEST_RUN: Nanos = 1 << 58;

pub(in crate::source) fn open(source: &Source, mut input: Input) -> Result<Opened> {
    let name = input.name.clone();
    let refuse = |fault: &str| Error::input(format!("{name} holds saved frames, but {fault}"));
    let length =
        input.length().ok_or_else(|| refuse("is a pipe: name the file itself with --source"))?;
    input.position += MAGIC.len();
    let damaged = || refuse("its header is cut off or damaged: use another copy");
    let version: u32 = read_line(&mut input, 16)?.ok_or_else(damaged)?;
    if version != VERSION {
        return Err(refuse(&format!(
            "of version {version}, and this release reads {VERSION}: upgrade steadyframe"
        )));
    }
    let header: Header = read_line(&mut input, LONGEST_HEADER)?
        .filter(|it: &Header| RATES.contains(&it.fps))
        .ok_or_else(damaged)?;
    let format = header
        .frame_format()
        .map_err(|error| refuse(&format!("{error}. Upgrade steadyframe, or use another copy")))?;
    if source.size.is_some_and(|size| size != (format.width, format.height))
        || source.format.is_some_and(|pixels| pixels != format.pixels)
        || source.stride.is_some_and(|stride| stride as usize != format.planes()[0].stride)
        || source.padding.is_some()
    {
        return Err(Error::settings(format!(
            "{name} says that it is {format}: leave out --size, --format, --stride and --padding"
        )));
    }

    let mut frames = Vec::<Entry>::new();
    let mut end = input.position;
    while let Some(label @ Label { frame, at_ns, .. }) = read_line(&mut input, LONGEST_LABEL)?
        && let Some(settings) = label.settings(format.pixels)
        && (frames.last().map_or(0, |last| last.number + 1)..MOST_FRAMES).contains(&frame)
        && at_ns < LONGEST_RUN
        && header.frame_bytes <= length - input.position
    {
        let at = at_ns.max(frames.last().map_or(0, |last| last.at));
        frames.push(Entry { number: frame, at, settings, position: input.position });
        input.position += header.frame_bytes;
        end = input.position;
    }
    let (Some(first), Some(last)) = (frames.first(), frames.last()) else {
        return Err(refuse("no whole one: the run that saved it had none, or the copy is cut off"));
    };
    let warnings = Vec::from_iter((end < length).then(|| {
        format!(
            "{name} is cut off or damaged after frame {}, and its last {} bytes are not played",
            last.number,
            length - end
        )
    }));
    let times = frames.iter().map(|frame| (frame.number, frame.at - first.at)).collect();
    let timetable = source.fps.map_or(Timetable::saved(header.fps, times), Timetable::even);
    let mut scales = frames.iter().filter_map(|frame| frame.settings.scale.given());
    let has_window = scales.any(|scale| scale.white < scale.most());
    let player = Box::new(Player { input, frames, index: 0, number: 0, looped: source.looped });
    let format = format.with_colour(source.matrix, source.range)?;
    let fps = source.fps.unwrap_or(header.fps);
    let backend = SourceBackend::Filled { frames: player, timetable: Some(timetable) };
    let opened = Opened::new(SourceKind::File, name, format, Some(fps), backend);
    Opened { warnings, is_saved: true, ..opened }.developed(
        source,
        &header.origin(has_window)?,
        None,
    )
}

/// `None` unless a whole line comes, and is such a value.
fn read_line<T: DeserializeOwned>(input: &mut Input, longest: usize) -> Result<Option<T>> {
    let ahead = input.peek(longest)?;
    let Some(length) = ahead.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
    input.position += length + 1;
    Ok(serde_json::from_slice(&ahead[..length]).ok())
}

struct Entry {
    number: u64,
    at: Nanos,
    settings: RawSettings,
    position: usize,
}

struct Player {
    input: Input,
    frames: Vec<Entry>,
    /// Of the next frame that is there.
    index: usize,
    /// Of the next frame, there or not.
    number: u64,
    looped: bool,
}

impl FrameReader for Player {
    fn pass_missing(&mut self) -> u64 {
        if self.looped && self.index == self.frames.len() {
            self.index = 0;
            self.number = 0;
        }
        let next = self.frames.get(self.index).map_or(self.number, |frame| frame.number);
        next - std::mem::replace(&mut self.number, next)
    }

    fn saved_settings(&self) -> RawSettings {
        self.index.checked_sub(1).map(|last| self.frames[last].settings).unwrap_or_default()
    }

    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        let Some(frame) = self.frames.get(self.index) else { return Ok(Fetched::End) };
        self.input.check_length()?;
        self.input.position = frame.position;
        self.index += 1;
        self.number = frame.number + 1;
        into.map(|buffer| self.input.read(buffer, stop)).transpose()?;
        Ok(Fetched::Frame)
    }
}

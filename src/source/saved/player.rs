//! Plays a file of saved frames, with the numbers and the timing that they were saved with.

use std::sync::atomic::AtomicBool;

use serde::de::DeserializeOwned;

use super::format::{FrameLabel, Header, MAGIC, VERSION};
use crate::base::error::{Error, Result};
use crate::base::time::Nanos;
use crate::image::{FrameFormat, RawSettings};
use crate::source::file::Input;
use crate::source::opened::{Opened, SourceBackend};
use crate::source::playback::{Fetched, FrameReader, SavedTime, Timetable};
use crate::source::settings::Source;
use crate::timing::{SourceKind, check_fps};

const MAX_VERSION_BYTES: usize = 16;
/// The header's limit is generous, because it has a path in it.
const MAX_HEADER_BYTES: usize = 64 << 10;
const MAX_LABEL_BYTES: usize = 1024;
/// These two limits allow for years of frames. A larger number or time means damage.
const MAX_FRAME_NUMBER: u64 = 1 << 40;
const MAX_FRAME_TIME: Nanos = 1 << 58;

/// Opens an input that begins with [`MAGIC`]. It reads every frame's label, but no pixels.
pub(in crate::source) fn open(source: &Source, mut input: Input) -> Result<Opened> {
    let name = input.name.clone();
    let Some(length) = input.length() else {
        return Err(unusable(&input, "is a pipe: name the file itself with --source"));
    };
    let header = read_header(&mut input)?;
    let format = header.frame_format().map_err(|error| {
        unusable(&input, &format!("{error}. Upgrade steadyframe, or use another copy"))
    })?;
    check_options(source, &name, &format)?;

    let frames = read_index(&mut input, length, &format)?;
    let Some(last) = frames.last() else {
        let fault = "no whole one: the run that saved it had none, or the copy is cut off";
        return Err(unusable(&input, fault));
    };
    let mut warnings = Vec::new();
    let unplayed_bytes = length - (last.position + format.frame_bytes());
    if unplayed_bytes > 0 {
        warnings.push(format!(
            "{name} is cut off or damaged after frame {}, and its last {unplayed_bytes} bytes are \
             not played",
            last.number
        ));
    }

    let timetable = match source.fps {
        Some(fps) => Timetable::even(fps),
        None => saved_timetable(&header, &frames),
    };
    let mut scales = frames.iter().filter_map(|frame| frame.settings.scale.given());
    let has_window = scales.any(|scale| scale.white < scale.max_sample());
    let format = format.with_colour(source.matrix, source.range)?;
    let fps = source.fps.unwrap_or(header.fps);
    let player = Player { input, frames, next_index: 0, next_number: 0, looped: source.looped };
    let backend = SourceBackend::Filled { frames: Box::new(player), timetable: Some(timetable) };
    let opened = Opened::new(SourceKind::File, name, format, Some(fps), backend);
    let opened = Opened { warnings, is_saved: true, ..opened };
    opened.with_view_and_raw(source, &header.origin(has_window)?, None)
}

fn unusable(input: &Input, fault: &str) -> Error {
    Error::input(format!("{} holds saved frames, but {fault}", input.name))
}

/// Reads the first two lines: the version, and the header.
fn read_header(input: &mut Input) -> Result<Header> {
    const DAMAGED: &str = "its header is cut off or damaged: use another copy";
    input.position += MAGIC.len();
    let Some(version) = read_json_line::<u32>(input, MAX_VERSION_BYTES)? else {
        return Err(unusable(input, DAMAGED));
    };
    if version != VERSION {
        let fault =
            format!("of version {version}, and this release reads {VERSION}: upgrade steadyframe");
        return Err(unusable(input, &fault));
    }
    match read_json_line::<Header>(input, MAX_HEADER_BYTES)? {
        Some(header) if check_fps(header.fps).is_ok() => Ok(header),
        _ => Err(unusable(input, DAMAGED)),
    }
}

/// Refuses options that contradict the format that the file states.
fn check_options(source: &Source, name: &str, format: &FrameFormat) -> Result<()> {
    if source.size.is_some_and(|size| size != (format.width, format.height))
        || source.format.is_some_and(|pixels| pixels != format.pixels)
        || source.stride.is_some_and(|stride| stride as usize != format.planes()[0].stride)
        || source.padding.is_some()
    {
        return Err(Error::settings(format!(
            "{name} says that it is {format}: leave out --size, --format, --stride and --padding"
        )));
    }
    Ok(())
}

/// Lists the frames up to the end of the file, or up to the first that is damaged or cut off.
fn read_index(input: &mut Input, length: usize, format: &FrameFormat) -> Result<Vec<IndexEntry>> {
    let mut frames = Vec::new();
    let mut min_number = 0;
    let mut latest_at = 0;
    while let Some(label) = read_json_line::<FrameLabel>(input, MAX_LABEL_BYTES)? {
        let Some(settings) = label.settings(format.pixels) else { break };
        let is_plausible =
            (min_number..MAX_FRAME_NUMBER).contains(&label.frame) && label.at_ns < MAX_FRAME_TIME;
        let is_whole = format.frame_bytes() <= length - input.position;
        if !is_plausible || !is_whole {
            break;
        }
        min_number = label.frame + 1;
        // A schedule cannot run backwards, although a camera's stamps can.
        latest_at = label.at_ns.max(latest_at);
        let position = input.position;
        frames.push(IndexEntry { number: label.frame, at: latest_at, settings, position });
        input.position += format.frame_bytes();
    }
    Ok(frames)
}

/// Returns the schedule that the frames were saved with. There must be at least one.
fn saved_timetable(header: &Header, frames: &[IndexEntry]) -> Timetable {
    let first_at = frames[0].at;
    let time = |frame: &IndexEntry| SavedTime { number: frame.number, offset: frame.at - first_at };
    let mut timetable = Timetable::saved(header.fps, frames.iter().map(time).collect());
    let to_unix = |at: Nanos| at.saturating_add_signed(header.unix_offset_ns);
    timetable.captured = Some(to_unix(first_at)..=to_unix(frames[frames.len() - 1].at));
    timetable
}

/// Returns `None` unless a whole line comes within `max_bytes`, and is the JSON of a `T`.
fn read_json_line<T: DeserializeOwned>(input: &mut Input, max_bytes: usize) -> Result<Option<T>> {
    let ahead = input.peek(max_bytes)?;
    let Some(length) = ahead.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
    input.position += length + 1;
    Ok(serde_json::from_slice(&ahead[..length]).ok())
}

/// One frame that the file holds.
struct IndexEntry {
    number: u64,
    at: Nanos,
    settings: RawSettings,
    /// The offset of the frame's first byte in the file.
    position: usize,
}

struct Player {
    input: Input,
    frames: Vec<IndexEntry>,
    /// The index in `frames` of the next frame that the file holds.
    next_index: usize,
    /// The number of the next frame, whether or not the file holds it.
    next_number: u64,
    looped: bool,
}

impl FrameReader for Player {
    fn pass_missing(&mut self) -> u64 {
        if self.looped && self.next_index == self.frames.len() {
            self.next_index = 0;
            self.next_number = 0;
        }
        let Some(frame) = self.frames.get(self.next_index) else { return 0 };
        let missing = frame.number - self.next_number;
        self.next_number = frame.number;
        missing
    }

    fn saved_settings(&self) -> RawSettings {
        self.next_index.checked_sub(1).map(|last| self.frames[last].settings).unwrap_or_default()
    }

    fn next(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        let Some(frame) = self.frames.get(self.next_index) else { return Ok(Fetched::End) };
        self.input.check_length()?;
        self.input.position = frame.position;
        self.next_index += 1;
        self.next_number = frame.number + 1;
        if let Some(buffer) = into {
            self.input.read(buffer, stop)?;
        }
        Ok(Fetched::Frame)
    }
}

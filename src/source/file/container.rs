//! Frames in a file or a pipe: Y4M, or raw with nothing between them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::input::Input;
use super::y4m::{self, Header};
use super::{headerless, sniff};
use crate::base::error::{Error, Result};
use crate::base::time::{self, Nanos, SECOND};
use crate::image::FrameFormat;
use crate::raw;
use crate::source::playback::{Backlog, Fetched, FrameReader, Timetable};
use crate::source::{DEFAULT_FPS, Opened, Source, SourceBackend, saved};
use crate::timing::SourceKind;

/// Of a Y4M header, or of a frame's. Real ones stay under 200 bytes.
const MAX_LINE: usize = 4096;
/// A writer may begin with this much of its frames at once: ffmpeg 6.1 sends half a second.
const FIRST_BURST: Nanos = SECOND;
static NEVER_STOP: AtomicBool = AtomicBool::new(false);

pub(in crate::source) fn open(source: &Source, mut input: Input) -> Result<Opened> {
    let name = input.name.clone();
    let is_pipe = input.length().is_none();
    if is_pipe && source.looped {
        return Err(Error::settings(format!(
            "{name} cannot be played again: leave out --loop, and give ffmpeg -stream_loop -1"
        )));
    }
    let head = input.peek(sniff::HEAD_BYTES.max(saved::MAGIC.len()))?;
    if head.starts_with(saved::MAGIC) {
        return saved::open(source, input);
    }
    if head.is_empty() {
        let remedy = "look at the messages of the program that was to write the frames";
        return Err(Error::input(format!("{name} is empty: {remedy}")));
    }
    if let Some(kind) = sniff::compressed_kind(&head) {
        return Err(Error::input(format!(
            "{name} is {kind}, and steadyframe reads only uncompressed frames. Pipe it in:\n  {}",
            sniff::ffmpeg_line("-re", input.path.as_deref())
        )));
    }

    let mut warnings = Vec::new();
    let (format, header) = match head.starts_with(y4m::MAGIC) {
        true => {
            read_y4m_header(source, &mut input).map(|(format, header)| (format, Some(header)))?
        }
        false => (headerless::format(source, &input, &mut warnings)?, None),
    };
    if header.as_ref().is_some_and(|header| header.is_interlaced) {
        warnings.push(format!(
            "{name} is interlaced, and both fields are read as one picture; ffmpeg's -vf yadif \
             removes the combing"
        ));
    }
    let first = format.pixels.is_raw().then(|| input.peek(format.frame_bytes())).transpose()?;
    let has_alpha = header.as_ref().is_some_and(|header| header.has_alpha);
    let fps = source.fps.or(header.as_ref().and_then(|header| header.fps));
    let mut container = Container {
        opened_at: time::now(),
        period: (1e9 / fps.unwrap_or(DEFAULT_FPS)) as Nanos,
        first_frame_at: input.position,
        input,
        has_markers: header.is_some(),
        frame_bytes: format.frame_bytes(),
        alpha_bytes: if has_alpha { format.frame_bytes() / 3 } else { 0 },
        looped: source.looped,
        index: 0,
        warning: None,
        has_warned: false,
    };
    if !is_pipe {
        container.require_one_frame()?;
    }
    let timetable = (!is_pipe).then(|| Timetable::even(fps.unwrap_or(DEFAULT_FPS)));
    let kind = if is_pipe { SourceKind::Pipe } else { SourceKind::File };
    let backend = SourceBackend::Filled { frames: Box::new(container), timetable };
    let opened = Opened { warnings, ..Opened::new(kind, name, format, fps, backend) };
    opened.developed(source, &raw::Origin::File, first.as_deref())
}

/// A line without its end, and whether it had one.
fn read_line(input: &mut Input, stop: &AtomicBool) -> Result<(Vec<u8>, bool)> {
    let mut line = Vec::new();
    let mut byte = [0];
    while line.len() < MAX_LINE && input.read(&mut byte, stop)? == 1 {
        if byte == *b"\n" {
            return Ok((line, true));
        }
        line.push(byte[0]);
    }
    Ok((line, false))
}

fn read_y4m_header(source: &Source, input: &mut Input) -> Result<(FrameFormat, Header)> {
    let header = match read_line(input, &NEVER_STOP)? {
        (line, true) => Header::parse(&line),
        (_, false) => Err(format!("it is cut off, or longer than {MAX_LINE} bytes")),
    };
    let name = &input.name;
    let header = header.map_err(|fault| {
        Error::input(format!(
            "cannot use the Y4M header of {name}: {fault}. Convert it from its original:\n  {}",
            sniff::ffmpeg_line("-re", input.path.as_deref())
        ))
    })?;
    let format = FrameFormat::new(header.pixels, header.size, None)
        .map_err(|error| Error::input(format!("{name}: {error}")))?
        .with_colour(source.matrix, source.range.or(header.range))?;
    if source.frame_format(source.size.unwrap_or(header.size), header.pixels)?.planes()
        != format.planes()
        || source.format.is_some_and(|given| given != header.pixels)
    {
        return Err(Error::settings(format!(
            "{name} is Y4M, and says that it is {format}: leave out --size, --format, --stride and --padding"
        )));
    }
    Ok((with_padding_found(format, input)?, header))
}

/// GStreamer's y4menc pads rows without saying so, but it shows in where the first frame ends.
fn with_padding_found(tight: FrameFormat, input: &mut Input) -> Result<FrameFormat> {
    const MARKER: &[u8] = b"FRAME\n";
    let padded = tight.padded_as_gstreamer();
    if padded == tight {
        return Ok(tight);
    }
    let ahead = input.peek(padded.frame_bytes() + 2 * MARKER.len())?;
    let fits = |format: &FrameFormat| {
        let rest = ahead.get(MARKER.len() + format.frame_bytes()..);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(y4m::FRAME_MARKER))
    };
    Ok(if ahead.starts_with(MARKER) && fits(&padded) && !fits(&tight) { padded } else { tight })
}

struct Container {
    input: Input,
    opened_at: Nanos,
    period: Nanos,
    first_frame_at: usize,
    has_markers: bool,
    frame_bytes: usize,
    alpha_bytes: usize,
    looped: bool,
    /// Of the next frame in the input.
    index: u64,
    warning: Option<String>,
    has_warned: bool,
}

impl Container {
    fn require_one_frame(&mut self) -> Result<()> {
        if self.read(None, &NEVER_STOP)? != Fetched::Frame {
            return Err(Error::input(format!(
                "{} ends before its first whole frame: the program that wrote it was stopped, or \
                 ran out of disk. Write it again",
                self.input.name
            )));
        }
        self.rewind();
        Ok(())
    }

    fn rewind(&mut self) {
        self.input.position = self.first_frame_at;
        self.index = 0;
    }

    fn read(&mut self, into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        self.input.check_length()?;
        let start = self.input.position;
        if self.has_markers && !self.read_marker(stop)? {
            return Ok(Fetched::End);
        }
        let count = match into {
            Some(buffer) => self.input.read(buffer, stop)?,
            None => self.input.skip(self.frame_bytes, stop)?,
        } + self.input.skip(self.alpha_bytes, stop)?;

        let whole = self.frame_bytes + self.alpha_bytes;
        if count == whole {
            self.index += 1;
            return Ok(Fetched::Frame);
        }
        if self.input.position == start || stop.load(Relaxed) {
            return Ok(Fetched::End);
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            let remedy = match self.has_markers {
                true => "let the program that writes it finish, or stop before it with --frames",
                false => {
                    "check --size, --format, --stride and --padding, for then the others were misread too"
                }
            };
            self.warning = Some(format!(
                "the last frame of {}, number {}, is cut off after {count} of {whole} bytes and \
                 is not processed; {remedy}",
                self.input.name, self.index
            ));
        }
        Ok(Fetched::CutOff)
    }

    /// False at the input's end. A marker that is cut off passes: its frame is then found missing.
    fn read_marker(&mut self, stop: &AtomicBool) -> Result<bool> {
        let (line, ended) = read_line(&mut self.input, stop)?;
        let is_marker = match line.strip_prefix(y4m::FRAME_MARKER) {
            Some(parameters) => {
                parameters.first().is_none_or(u8::is_ascii_whitespace) && line.len() < MAX_LINE
            }
            None => !ended && y4m::FRAME_MARKER.starts_with(&line),
        };
        if is_marker {
            return Ok(ended || !line.is_empty());
        }
        // An editor may have put a line end after the last frame.
        let at = self.input.position - line.len() - usize::from(ended);
        if line.trim_ascii().is_empty() && self.input.read(&mut [0], stop)? == 0 {
            return Ok(false);
        }
        Err(Error::input(format!(
            "{} has no FRAME marker at byte {at}, where frame {} should start: it is damaged, or \
             its header is wrong. Write it again",
            self.input.name, self.index
        )))
    }
}

impl FrameReader for Container {
    fn next(&mut self, mut into: Option<&mut [u8]>, stop: &AtomicBool) -> Result<Fetched> {
        match self.read(into.as_deref_mut(), stop)? {
            Fetched::End | Fetched::CutOff if self.looped => {
                self.rewind();
                self.read(into, stop)
            }
            fetched => Ok(fetched),
        }
    }

    fn backlog(&self) -> Backlog {
        let unread_for = time::now() - self.opened_at;
        Backlog { frames: (unread_for + FIRST_BURST) / self.period + 2, period: self.period }
    }

    fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }
}

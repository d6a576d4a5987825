//! Finds out what a file or a pipe holds, and opens the reader for that.

use super::container::{Container, Framing};
use super::input::Input;
use super::{headerless, sniff, y4m};
use crate::base::error::{Error, Result};
use crate::image::FrameFormat;
use crate::raw;
use crate::source::gstreamer::{self, OpenContext};
use crate::source::location::Location;
use crate::source::opened::{Opened, SourceBackend};
use crate::source::playback::Timetable;
use crate::source::saved;
use crate::source::settings::{DEFAULT_FPS, Source};
use crate::timing::SourceKind;

/// Opens an input of Y4M, headerless or saved frames, or a video file. On a pipe, this blocks until its first bytes.
pub(in crate::source) fn open(
    source: &Source,
    mut input: Input,
    context: OpenContext,
) -> Result<Opened> {
    let name = input.name.clone();
    if input.is_pipe() && source.looped {
        return Err(Error::settings(format!(
            "{name} cannot be played again: leave out --loop, and give ffmpeg -stream_loop -1"
        )));
    }
    let head = input.peek(sniff::HEAD_BYTES.max(saved::MAGIC.len()))?;
    if head.is_empty() {
        let remedy = "look at the messages of the program that was to write the frames";
        return Err(Error::input(format!("{name} is empty: {remedy}")));
    }
    if head.starts_with(saved::MAGIC) {
        return saved::open(source, input);
    }
    let compressed_kind = sniff::compressed_kind(&head);
    let is_named_as_video = input.path.as_deref().is_some_and(sniff::has_video_extension);
    let may_be_raw = source.size.is_some() || head.starts_with(y4m::MAGIC);
    if !input.is_pipe() && (compressed_kind.is_some() || (is_named_as_video && !may_be_raw)) {
        let path = input.path.unwrap_or_else(|| "/dev/stdin".into());
        return gstreamer::open(source, Location::File(path), context);
    }
    if let Some(kind) = compressed_kind {
        return Err(Error::input(format!(
            "{name} is {kind}, and a pipe must have uncompressed frames. Give the file itself as the \
             source, or decode it:\n  {}",
            input.ffmpeg_command()
        )));
    }
    let contents = if head.starts_with(y4m::MAGIC) {
        read_y4m_header(source, &mut input)?
    } else {
        let mut warnings = Vec::new();
        let format = headerless::format(source, &input, &mut warnings)?;
        Contents { format, framing: Framing::Headerless, fps: None, warnings }
    };
    open_container(source, input, contents)
}

/// What an input's header, or the user's options, say that it holds.
struct Contents {
    format: FrameFormat,
    framing: Framing,
    /// The rate that the header states.
    fps: Option<f64>,
    warnings: Vec<String>,
}

fn open_container(source: &Source, mut input: Input, contents: Contents) -> Result<Opened> {
    let Contents { format, framing, fps, warnings } = contents;
    let name = input.name.clone();
    let kind = if input.is_pipe() { SourceKind::Pipe } else { SourceKind::File };
    let stated_fps = source.fps.or(fps);
    let fps = stated_fps.unwrap_or(DEFAULT_FPS);
    let mut first_frame = None;
    if format.pixels.is_raw() {
        first_frame = Some(input.peek(format.frame_bytes())?);
    }

    let mut container = Container::new(input, framing, format.frame_bytes(), fps, source.looped);
    let mut timetable = None;
    if kind == SourceKind::File {
        container.require_one_frame()?;
        timetable = Some(Timetable::even(fps));
    }
    let backend = SourceBackend::Filled { frames: Box::new(container), timetable };
    let opened = Opened { warnings, ..Opened::new(kind, name, format, stated_fps, backend) };
    opened.with_view_and_raw(source, &raw::Origin::File, first_frame.as_deref())
}

fn read_y4m_header(source: &Source, input: &mut Input) -> Result<Contents> {
    let header = y4m::Header::read(input)?;
    let name = input.name.clone();
    let format = FrameFormat::new(header.pixels, header.size, None)
        .map_err(|error| Error::input(format!("{name}: {error}")))?
        .with_colour(source.matrix, source.range.or(header.range))?;
    let requested = source.frame_format(source.size.unwrap_or(header.size), header.pixels)?;
    if requested.planes() != format.planes() || requested.pixels != header.pixels {
        return Err(Error::settings(format!(
            "{name} is Y4M, and says that it is {format}: leave out --size, --format, --stride and --padding"
        )));
    }
    let mut warnings = Vec::new();
    if header.is_interlaced {
        warnings.push(format!(
            "{name} is interlaced, and both fields are read as one picture; ffmpeg's -vf yadif \
             removes the combing"
        ));
    }
    Ok(Contents {
        format: y4m::detect_padding(format, input)?,
        framing: Framing::Y4m { has_alpha: header.has_alpha },
        fps: header.fps,
        warnings,
    })
}

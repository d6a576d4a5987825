//! Opens a source: starts its pipeline, and adds converters until its first frame can be read.

use std::sync::Arc;

use super::connection::Connection;
use super::mapper::{Mapper, Rejection};
use super::origin::{Origin, Producer};
use super::recipe::Recipe;
use super::remedies;
use super::stream::Stream;
use crate::base::error::{Error, Result};
use crate::base::printable::printable;
use crate::base::time::Micros;
use crate::image::FrameFormat;
use crate::raw;
use crate::source::location::{GpuImport, Location};
use crate::source::opened::{Opened, SourceBackend};
use crate::source::settings::Source;
use crate::sys::cuda::Context;
use crate::sys::gstreamer::{self, Caps, MemoryKind, Sample};
use crate::timing::{GstreamerInfo, SourceKind, check_fps};

/// What the rest of a run's settings mean for its GStreamer source.
pub(crate) struct OpenContext<'a> {
    /// Opens the run's GPU, or returns `None` for the CPU backend.
    pub(crate) open_gpu: &'a mut dyn FnMut() -> Result<Option<Arc<Context>>>,
    /// Saving copies frames with the CPU, so they must be in its memory.
    pub(crate) are_frames_saved: bool,
}

/// Blocks until the source has sent a frame that can be read.
pub(in crate::source) fn open(
    source: &Source,
    location: Location,
    context: OpenContext,
) -> Result<Opened> {
    let name = source.given_name().map_or_else(|| location.name(), printable);
    check_settings(source, &location, &name)?;
    let version = gstreamer::version().map_err(|error| remedies::for_loading(&location, &error))?;
    // The GPU is opened first even if every frame is copied. A live pipeline would otherwise run
    // unread for as long as that takes.
    let gpu = (context.open_gpu)()?;
    let no_import_because = match &gpu {
        None => Some("this is the CPU backend"),
        Some(_) if source.gpu_import == GpuImport::Off => Some("--gpu-import is off"),
        Some(_) if context.are_frames_saved => Some("--save needs them in the CPU's memory"),
        Some(_) => None,
    };
    let gpu = gpu.filter(|_| no_import_because.is_none());

    let mut recipe = Recipe::new(location, source.clone(), gpu);
    let First { connection, mut mapper, sample, format, memory } = negotiate(&mut recipe, &name)?;
    let caps = sample.caps().expect("a frame that was mapped has caps");
    if memory == MemoryKind::System {
        mapper.gpu = None;
        if source.is_strictly_zero_copy {
            let reason =
                no_import_because.unwrap_or("they are not in memory that the GPU can import");
            let conversions =
                recipe.conversions().into_iter().map(|step| format!(" (converted {step})"));
            return Err(Error::input(format!(
                "each frame of {name} must be copied, as {reason}{}: leave out --strict-zero-copy",
                String::from_iter(conversions)
            )));
        }
    }
    if source.size.is_some_and(|size| size != caps.size) {
        let (width, height) = caps.size;
        return Err(Error::settings(format!(
            "{name} is {width}x{height}: leave out --size, or use --crop"
        )));
    }

    let origin = Origin::of(&connection.pipeline);
    // A camera that sends MJPEG over HTTP does not say that it is live, and has no stamps to pace by.
    let is_unstamped_camera =
        origin.producer == Producer::Network && sample.running_time().is_none();
    let is_live = connection.is_live() || is_unstamped_camera;
    check_pace(source, is_live, &name)?;
    let info = GstreamerInfo {
        version,
        pipeline: recipe.location.sanitize(&recipe.description()),
        is_live,
        is_from_network: origin.producer == Producer::Network,
        decoder: origin.decoder.clone(),
        conversions: recipe.conversions(),
        stamp: is_live.then(|| origin.producer.stamp_meaning().into()),
        uses_cuda: origin.uses_cuda,
    };
    let warnings = warnings_about(source, &caps, &origin, is_live, &name);
    // A live source's frames from before the run are no part of it.
    let first = if is_live {
        connection.sink.element.set("drop", "true");
        None
    } else {
        Some(sample)
    };
    let stream = Stream {
        first,
        mapper,
        connection,
        recipe,
        origin,
        info,
        memory,
        format: format.clone(),
        start: Default::default(),
    };
    let fps = source.fps.or(caps.fps.filter(|&fps| check_fps(fps).is_ok()));
    let backend = SourceBackend::Gstreamer(Box::new(stream));
    let raw_origin =
        if memory == MemoryKind::System { raw::Origin::File } else { raw::Origin::Fed };
    let opened =
        Opened { warnings, ..Opened::new(SourceKind::Gstreamer, name, format, fps, backend) };
    opened.with_view_and_raw(source, &raw_origin, None)
}

fn warnings_about(
    source: &Source,
    caps: &Caps,
    origin: &Origin,
    is_live: bool,
    name: &str,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if caps.is_interlaced {
        warnings.push(format!(
            "{name} is interlaced, and both fields are read as one picture; a `deinterlace` element \
             removes the combing"
        ));
    }
    if let Some(latency) = origin.jitter_latency {
        warnings.push(format!(
            "{name} has a jitter buffer of {}, which may hold frames or stamp them early: give rtspsrc \
             latency=0, or use an rtsp:// source",
            Micros::of(latency)
        ));
    }
    if let Some((wanted, stated)) = source.fps.zip(caps.fps).filter(|_| is_live)
        && (wanted / stated - 1.0).abs() > 0.01
    {
        warnings.push(format!(
            "{name} says that it sends {stated:.2} fps, but the deadline and the gaps go by --fps {wanted}"
        ));
    }
    warnings
}

/// A pipeline whose first frame can be read.
struct First {
    connection: Connection,
    mapper: Mapper,
    sample: Sample,
    format: FrameFormat,
    memory: MemoryKind,
}

/// Starts the pipeline again with another converter for as long as its frames cannot be read. Which
/// converter is needed shows only once a decoder has seen the stream.
fn negotiate(recipe: &mut Recipe, name: &str) -> Result<First> {
    loop {
        let mut connection = Connection::start(recipe)?;
        let first = connection.first_sample(recipe.wanted.is_triggered, || false);
        let sample =
            first.map_err(|failure| failure.into_error(name))?.expect("nothing stops the wait");
        let mapper = Mapper::new(recipe);
        let (reason, converter) = match mapper.map(&sample) {
            Ok(frame) => {
                let format = frame.format.clone();
                return Ok(First { connection, mapper, sample, format, memory: frame.memory });
            }
            Err(Rejection::Unreadable(reason, converter)) => (reason, converter),
            Err(Rejection::Damaged) => {
                ("its first buffer is smaller than its caps say".into(), None)
            }
        };
        let reason = recipe.location.sanitize(&reason);
        if !converter.is_some_and(|converter| recipe.add(converter, reason.clone())) {
            return Err(Error::input(format!(
                "{name}: {reason}. Give a `gst:` pipeline that decodes its video, as decodebin does, to \
                 a format that --format lists"
            )));
        }
    }
}

/// Refuses the settings that cannot suit any source of this kind.
fn check_settings(source: &Source, location: &Location, name: &str) -> Result<()> {
    if matches!(location, Location::Launch(text) if text.trim().is_empty()) {
        return Err(Error::settings("the pipeline is empty: give one, as in gst:videotestsrc"));
    }
    if source.stride.is_some() || source.chroma_stride.is_some() || source.padding.is_some() {
        return Err(Error::settings(format!(
            "{name} tells its own strides: leave out --stride, --chroma-stride and --padding"
        )));
    }
    source.fps.map_or(Ok(()), check_fps)
}

fn check_pace(source: &Source, is_live: bool, name: &str) -> Result<()> {
    if !is_live && (source.is_triggered || source.readout.is_some()) {
        return Err(Error::settings(format!(
            "{name} is not live, and is played on a schedule: leave out --triggered and --readout"
        )));
    }
    Ok(())
}

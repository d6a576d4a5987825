//! Builds a source's pipeline, for the first connection and for each one after an outage.
//!
//! A file's name, a URL and a password are set as properties, so none is ever parsed as a pipeline.
#![allow(unsafe_code)]

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::launch::Launch;
use super::{formats, remedies};
use crate::base::error::{Error, Result};
use crate::source::location::{Location, Login};
use crate::source::settings::{DEFAULT_FPS, Source};
use crate::sys::cuda::Context;
use crate::sys::gstreamer::{self, AppSink, Element, Pipeline};

const DEFAULT_CSI_SIZE: (u32, u32) = (1920, 1080);
/// This decodes the video, in whatever memory its decoder likes, and leaves other streams alone.
const DECODER: &str = "decodebin caps=video/x-raw(ANY) expose-all-streams=false";
/// The formats that `nvvidconv` writes and the kernels read. It keeps its input's if that is here.
const NVIDIA_FORMATS: [&str; 7] = ["NV12", "I420", "RGBA", "BGRx", "UYVY", "YUY2", "GRAY8"];

/// A step that is added in front of the sink, because its frames cannot be read without it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Converter {
    /// NVIDIA's hardware converter makes a pitch-linear surface of a readable format.
    PitchLinear,
    /// NVIDIA's hardware converter writes to the CPU's memory.
    SystemMemory,
    /// `videoconvert` changes the pixel format.
    Format,
    /// `videoconvert` changes the matrix to BT.709, and the format too if need be.
    Matrix,
}

/// All that is needed to build a pipeline again.
pub(super) struct Recipe {
    pub(super) location: Location,
    pub(super) wanted: Source,
    /// `None` unless the GPU's memory may be read in place.
    pub(super) gpu: Option<Arc<Context>>,
    /// The two kinds of converter, each with the reason for it.
    in_hardware: Option<(Converter, String)>,
    in_software: Option<(Converter, String)>,
}

/// A pipeline that has not been started.
pub(super) struct Built {
    pub(super) pipeline: Pipeline,
    pub(super) sink: AppSink,
}

impl Recipe {
    pub(super) fn new(location: Location, wanted: Source, gpu: Option<Arc<Context>>) -> Self {
        let mut recipe = Self { location, wanted, gpu, in_hardware: None, in_software: None };
        // Argus is slow to start, so the converter that its frames always need is there at once.
        if matches!(recipe.location, Location::Csi(_)) {
            let converter =
                if recipe.gpu.is_some() { Converter::PitchLinear } else { Converter::SystemMemory };
            recipe.add(converter, "Argus writes block-linear NVMM".into());
        }
        recipe
    }

    /// Adds a converter, or a stronger one if that has been tried. Returns false if none is left.
    pub(super) fn add(&mut self, converter: Converter, reason: String) -> bool {
        use Converter::*;
        let (step, stronger) = match converter {
            PitchLinear | SystemMemory => (&mut self.in_hardware, SystemMemory),
            Format | Matrix => (&mut self.in_software, Matrix),
        };
        match step {
            None => *step = Some((converter, reason)),
            Some((tried, _)) if *tried != stronger => *step = Some((stronger, reason)),
            Some(_) => return false,
        }
        true
    }

    fn converters(&self) -> impl Iterator<Item = &(Converter, String)> {
        self.in_hardware.iter().chain(&self.in_software)
    }

    /// Describes each converter, for the report.
    pub(super) fn conversions(&self) -> Vec<String> {
        let describe = |(converter, reason): &(Converter, String)| match converter {
            Converter::PitchLinear => format!("to pitch-linear NVMM, in hardware: {reason}"),
            Converter::SystemMemory => format!("to the CPU's memory, in hardware: {reason}"),
            Converter::Format | Converter::Matrix => {
                format!("by videoconvert, on the CPU: {reason}")
            }
        };
        self.converters().map(describe).collect()
    }

    fn launch(&self) -> Launch {
        let upstream = match &self.location {
            Location::Launch(text) => return Launch::split(text),
            Location::Csi(sensor) => {
                let (width, height) = self.wanted.size.unwrap_or(DEFAULT_CSI_SIZE);
                let rate = as_fraction(self.wanted.fps.unwrap_or(DEFAULT_FPS));
                format!(
                    "nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),format=NV12,\
                     width={width},height={height},framerate={rate}"
                )
            }
            Location::Rtsp(_) => {
                format!("rtspsrc latency=0 ! application/x-rtp,media=video ! {DECODER}")
            }
            Location::File(_) => format!("filesrc ! {DECODER}"),
        };
        Launch { upstream, sink: "appsink".into() }
    }

    /// Returns whether the frames pass through NVIDIA's converter.
    pub(super) fn has_hardware_converter(&self) -> bool {
        let is_converter = |element: &str| ["nvvidconv", "nvvideoconvert"].contains(&element);
        self.in_hardware.is_some() || self.launch().elements().any(is_converter)
    }

    /// Returns the pipeline's whole text. It may have a password.
    pub(super) fn description(&self) -> String {
        let Launch { upstream, sink } = self.launch();
        let mut links = vec![upstream];
        links.extend(self.converters().map(|&(converter, _)| self.text_of(converter)));
        links.push(sink);
        links.join(" ! ")
    }

    fn text_of(&self, converter: Converter) -> String {
        // DeepStream's converter, on a discrete GPU, always writes pitch-linear surfaces.
        let is_deepstream =
            !gstreamer::has_element("nvvidconv") && gstreamer::has_element("nvvideoconvert");
        let nvidia = if is_deepstream { "nvvideoconvert" } else { "nvvidconv bl-output=false" };
        let wanted = self.wanted.format.and_then(formats::raw_name);
        let in_hardware = match wanted {
            Some(wanted) if NVIDIA_FORMATS.contains(&wanted) => wanted.into(),
            _ => format!("{{{}}}", NVIDIA_FORMATS.join(",")),
        };
        match converter {
            Converter::PitchLinear => {
                format!("{nvidia} ! video/x-raw(memory:NVMM),format={in_hardware}")
            }
            Converter::SystemMemory => format!("{nvidia} ! video/x-raw,format={in_hardware}"),
            Converter::Format => {
                let format = wanted.unwrap_or("{I420,RGB,GRAY8}");
                format!("videoconvert ! video/x-raw,format={format}")
            }
            Converter::Matrix => {
                let format = wanted.unwrap_or("I420");
                format!("videoconvert ! video/x-raw,format={format},colorimetry=bt709")
            }
        }
    }

    /// Returns what the sink accepts, best first. It accepts unreadable video too, so that the first
    /// frame can show which converter is needed.
    fn sink_caps(&self) -> String {
        // `cudaupload` uploads nothing if the sink also accepts the CPU's memory.
        let ends_in_upload = self.launch().elements().last() == Some("cudaupload");
        if ends_in_upload && self.gpu.is_some() && self.converters().next().is_none() {
            return "video/x-raw(memory:CUDAMemory)".into();
        }
        let readable = formats::readable();
        let mut memories = vec![""];
        if self.gpu.is_some() {
            memories.splice(..0, ["(memory:NVMM)", "(memory:CUDAMemory)"]);
        }
        let format = self.wanted.format.and_then(formats::raw_name).unwrap_or(&readable);
        let mut wish = format!("format={format}");
        if let Some((width, height)) = self.wanted.size {
            wish += &format!(",width={width},height={height}");
        }
        if let Some(fps) = self.wanted.fps {
            wish += &format!(",framerate={}", as_fraction(fps));
        }
        let mut caps = Vec::new();
        for fields in [wish, format!("format={readable}")] {
            caps.extend(memories.iter().map(|memory| format!("video/x-raw{memory},{fields}")));
        }
        caps.extend(["video/x-raw", "video/x-bayer", "video/x-raw(ANY)"].map(String::from));
        caps.join("; ")
    }

    pub(super) fn build(&self) -> Result<Built> {
        let pipeline = Pipeline::parse(&self.description())
            .map_err(|error| remedies::for_parsing(&self.location, error))?;
        let mut sinks = Vec::new();
        for element in pipeline.elements() {
            self.set_location(&element)?;
            sinks.extend(AppSink::new(element));
        }
        let Ok([sink]) = <[AppSink; 1]>::try_from(sinks) else {
            let name = self.location.name();
            return Err(Error::settings(format!("{name} has several appsinks: keep one")));
        };
        self.configure_sink(&sink);
        if matches!(self.location, Location::Rtsp(_)) {
            pipeline.on_element_added(minimize_decoder_delay);
        }
        if let Some(gpu) = &self.gpu {
            // SAFETY: a connection keeps the context until its pipeline has stopped, and a mapper
            // until its frames are gone.
            unsafe { pipeline.share_cuda_context(gpu) };
        }
        Ok(Built { pipeline, sink })
    }

    fn set_location(&self, element: &Element) -> Result<()> {
        match (&self.location, element.factory_name().as_str()) {
            (Location::File(path), "filesrc") => {
                element.set_text("location", path.as_os_str().as_bytes());
            }
            (Location::Rtsp(url), "rtspsrc") => {
                let Login { url, user_and_password } = Login::of(url)?;
                // With no time to wait for them, UDP's late packets would be lost.
                if url.starts_with("rtsp://") {
                    element.set("protocols", "tcp");
                }
                element.set_text("location", url);
                if let Some([user, password]) = user_and_password {
                    element.set_text("user-id", user);
                    element.set_text("user-pw", password);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Overrides whatever a user's text has set. The sink must neither wait for the clock, nor drop a
    /// frame that has not been counted, nor keep buffers from a small pool.
    fn configure_sink(&self, sink: &AppSink) {
        for (property, value) in [
            ("sync", "false"),
            ("drop", "false"),
            ("max-buffers", "1"),
            ("enable-last-sample", "false"),
            ("emit-signals", "false"),
        ] {
            sink.element.set(property, value);
        }
        sink.element.set("caps", &self.sink_caps());
        sink.accept_video_meta();
    }
}

/// Has a Jetson's decoder run at its full clock, and give out each frame at once. It otherwise keeps
/// frames back in case they need reordering, which those of a network camera seldom do.
fn minimize_decoder_delay(element: &Element) {
    if element.factory_name() == "nvv4l2decoder" {
        element.set("disable-dpb", "true");
        element.set("enable-max-performance", "true");
    }
}

/// Returns a rate as caps have it. NTSC's rates, such as 29.97, are exact.
fn as_fraction(fps: f64) -> String {
    let ntsc = (fps * 1.001).round();
    if fps.fract() != 0.0 && (ntsc / 1.001 - fps).abs() < 0.005 {
        return format!("{ntsc}000/1001");
    }
    format!("{}/1000", (fps * 1000.0).round())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_become_the_fractions_that_sources_have() {
        assert_eq!([30.0, 29.97, 7.5].map(as_fraction), ["30000/1000", "30000/1001", "7500/1000"]);
    }

    #[test]
    fn each_converter_is_tried_once() {
        let mut recipe = Recipe::new(Location::Launch("a".into()), Source::default(), None);
        let converters = [Converter::PitchLinear; 3].into_iter().chain([Converter::Matrix; 2]);
        let added = converters.map(|converter| recipe.add(converter, String::new()));
        assert_eq!(Vec::from_iter(added), [true, true, false, true, false]);
        assert_eq!(recipe.in_hardware.unwrap().0, Converter::SystemMemory);
    }
}

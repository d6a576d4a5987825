//! Puts each kind of evidence into words.

use crate::base::plural::count_of;
use crate::base::time::Micros;
use crate::diagnose::{Blame, Evidence};
use crate::timing::{RunInfo, SourceKind};

/// Returns the evidence for a blame as a clause, which the report prints after the cause.
pub(super) fn explanation(blame: &Blame, info: &RunInfo) -> String {
    let Some(evidence) = blame.evidence else {
        return "no counter or stamp accounts for the time".into();
    };
    let encoding = if info.source.packed { "packed samples" } else { "MJPEG" };
    match evidence {
        Evidence::RunQueue { waited_us, cpu: Some(cpu), .. } => {
            format!("{} on the run queue of CPU {cpu}", Micros(waited_us))
        }
        Evidence::RunQueue { waited_us, .. } if info.is_own_loop() => {
            format!("the thread spent {} on the run queue", Micros(waited_us))
        }
        Evidence::RunQueue { waited_us, .. } => {
            format!("a branch's thread spent {} on the run queue", Micros(waited_us))
        }
        Evidence::Stopped { at_most_us } => {
            format!("the whole process was stopped, for up to {}", Micros(at_most_us))
        }
        Evidence::CpuQuota { throttled_us } => {
            format!("a CPU quota kept the process from running for {}", Micros(throttled_us))
        }
        Evidence::RealtimeThrottled { waited_us } => {
            format!("the real-time thread was throttled for {}", Micros(waited_us))
        }
        Evidence::Away { away_us, preemptions } => {
            format!(
                "for {} the thread neither ran nor chose to sleep; involuntary switches: {preemptions}",
                Micros(away_us)
            )
        }
        Evidence::PageFaults { minor, major } => {
            format!("page faults: {major} major, {minor} minor")
        }
        Evidence::AsleepInCall { asleep_us, .. } => {
            format!("{} asleep in the call, not waiting for our kernels", Micros(asleep_us))
        }
        Evidence::SpinningInCall { on_cpu_us } => format!(
            "{} more on the CPU in the call, not waiting for our kernels",
            Micros(on_cpu_us)
        ),
        Evidence::StartedLate { late_by_us } => {
            format!("our kernels waited {} for the GPU", Micros(late_by_us))
        }
        Evidence::StretchedTogether { kernels, by_us } => {
            format!("{kernels} kernels stretched together, by up to {}", Micros(by_us))
        }
        Evidence::RanLong { by_us } if blame.is_steady => {
            format!("it runs for {} of the frame", Micros(by_us))
        }
        Evidence::RanLong { by_us } => {
            format!("it started on time, and ran {} longer", Micros(by_us))
        }
        Evidence::TimeSliced { by_us } => {
            format!("it ran {} longer, while another process used the GPU", Micros(by_us))
        }
        Evidence::BusTraffic { by_us, mb_per_s, usual_mb_per_s } => format!(
            "our kernels took {} longer, while the GPU's PCIe link carried {mb_per_s} MB/s, usually \
             {usual_mb_per_s}",
            Micros(by_us)
        ),
        Evidence::MemoryLoad { by_us, busy_mhz, usual_busy_mhz } => format!(
            "our kernels took {} longer, while the memory controller was busy for {busy_mhz} MHz, \
             usually {usual_busy_mhz}",
            Micros(by_us)
        ),
        Evidence::GpuClock { mhz, usual_mhz, celsius } => {
            format!("the GPU ran at {mhz} MHz, usually {usual_mhz}{}", at_temperature(celsius))
        }
        Evidence::CpuClock { mhz, usual_mhz, celsius } => {
            format!(
                "the CPU was capped at {mhz} MHz, usually {usual_mhz}{}",
                at_temperature(celsius)
            )
        }
        Evidence::OverCurrent { events } => {
            format!("over-current events in the last half second: {events}")
        }
        Evidence::RailGated { late_by_us } => {
            format!("the GPU was powered down, and started {} late", Micros(late_by_us))
        }
        Evidence::NoFreeSlot { slots } => format!(
            "none of the {slots} slots was free of results that the consumer holds or is to get"
        ),
        Evidence::DeliveredLate { late_by_us } if info.source.is_live_stream() => {
            format!("the frame was in GStreamer for {} after its stamp", Micros(late_by_us))
        }
        Evidence::DeliveredLate { late_by_us } => {
            format!("{} delivered {} after the frame was due", info.source.name, Micros(late_by_us))
        }
        Evidence::Silent { for_us } => {
            format!(
                "{} sent nothing for {} after a frame was due",
                info.source.name,
                Micros(for_us)
            )
        }
        Evidence::CatchingUp => "the source is sending the frames that were due in a gap".into(),
        Evidence::Lost { frames } => format!("frames that were due and never came: {frames}"),
        Evidence::Damaged { frames } => format!("frames that came cut off or damaged: {frames}"),
        Evidence::DriverRunQueue { waited_us } => {
            let thread = match info.source.kind() {
                SourceKind::Camera => "a thread that delivers the camera's frames",
                SourceKind::Pipe => "the thread that reads the pipe",
                SourceKind::File => "the thread that reads the file",
                SourceKind::Synthetic => "the thread that draws the scene",
                SourceKind::Gstreamer => "the thread that pulls from GStreamer",
                SourceKind::Fed | SourceKind::Monitor => "the thread that feeds the frames",
            };
            format!("{thread} spent {} on the run queue", Micros(waited_us))
        }
        Evidence::SlowDecoding { by_us } if info.source.gstreamer.is_some() => {
            format!(
                "{} in copying or importing GStreamer's buffer",
                time_beyond_usual(blame, by_us)
            )
        }
        Evidence::SlowDecoding { by_us } if blame.is_steady => {
            format!("decoding {encoding} takes {} of the frame", Micros(by_us))
        }
        Evidence::SlowDecoding { by_us } => {
            format!("decoding {encoding} took {} longer", Micros(by_us))
        }
        Evidence::NotSaved { frames } => {
            let frames = count_of(frames, "frame");
            format!("the {frames} before it came too late from the file, or never")
        }
        Evidence::Burst { frames, within_us } => {
            format!("{frames} frames came within {}", Micros(within_us))
        }
        Evidence::Overrun { by_us } => {
            format!("the frame before was still under way for {}", Micros(by_us))
        }
        Evidence::FirstFrame { in_call_us } => {
            format!("the run's first frame spent {} in the call", Micros(in_call_us))
        }
        Evidence::OwnGpuWork { by_us } => {
            format!("it waited {} for the program's own GPU work", Micros(by_us))
        }
        Evidence::SharedGpu { by_us } => {
            format!("it waited {} longer than usual for the same GPU work", Micros(by_us))
        }
        Evidence::QueuedBehind { waited_us } => {
            format!("its kernel waited {} for other GPU work of the program", Micros(waited_us))
        }
        Evidence::Allocating { by_us } => {
            format!("{} in allocating or freeing, not waiting for GPU work", Micros(by_us))
        }
        Evidence::SleptOnLock { by_us, .. } => format!("{} asleep on a lock", Micros(by_us)),
        Evidence::FirstTime { in_call_us } => {
            format!("{} of initialisation, or the first call of its kind", Micros(in_call_us))
        }
        Evidence::SlowResults { by_us } => {
            format!("{} of it had gone before the results were there", Micros(by_us))
        }
        Evidence::AwaitedPartners { by_us } => {
            format!("the results waited {} for the other frames of their set", Micros(by_us))
        }
        Evidence::NotTaken { by_us } => format!("the results lay waiting for {}", Micros(by_us)),
        Evidence::NeverTaken { frames } => {
            format!("results that newer ones replaced before the consumer asked: {frames}")
        }
        Evidence::OwnWork { by_us } if blame.is_steady || blame.usual.is_none() => {
            format!("the consumer's own work takes {}", Micros(by_us))
        }
        Evidence::OwnWork { by_us } => {
            format!("the consumer's own work took {} longer", Micros(by_us))
        }
        Evidence::ConsumerRunQueue { waited_us } => {
            format!("the consumer's thread spent {} on the run queue", Micros(waited_us))
        }
        Evidence::ConsumerPageFaults { minor, major } => {
            format!("the consumer's page faults: {major} major, {minor} minor")
        }
        Evidence::ReaderGone { frames } => {
            format!("results that came after a reader had hung or died: {frames}")
        }
        Evidence::GarbageCollection { for_us } => {
            format!("garbage collection held the thread up for {}", Micros(for_us))
        }
        Evidence::Computed { by_us, in_kernel_us } if in_kernel_us > by_us / 2.0 => {
            format!("{} on the CPU, much of it inside Linux", time_beyond_usual(blame, by_us))
        }
        Evidence::Computed { by_us, .. } => {
            format!("{} on the CPU", time_beyond_usual(blame, by_us))
        }
        Evidence::Slept { by_us, .. } => format!("{} asleep", time_beyond_usual(blame, by_us)),
        Evidence::HandedOver { by_us } => {
            format!("{} on the way from one thread to another", time_beyond_usual(blame, by_us))
        }
        Evidence::Stale { by_us } => {
            format!("{} between its capture and its start", time_beyond_usual(blame, by_us))
        }
        Evidence::MarkedFailed => "the program's own work on the frame failed".into(),
        Evidence::GivenUp { after_us } => format!("it had not ended after {}", Micros(after_us)),
    }
}

/// Returns "8 ms more", or "8 ms" where the whole time counts.
fn time_beyond_usual(blame: &Blame, us: f64) -> String {
    let is_whole = blame.is_steady || blame.usual.is_none();
    format!("{}{}", Micros(us), if is_whole { "" } else { " more" })
}

/// Returns a clause such as ", at 85 °C", or nothing if the temperature is not known.
fn at_temperature(celsius: Option<f64>) -> String {
    match celsius {
        Some(celsius) => format!(", at {celsius:.0} °C"),
        None => String::new(),
    }
}

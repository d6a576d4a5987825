//! Chooses the remedy for each kind of evidence.
//!
//! A remedy allows for the options that the run had. It names none that this source, these
//! branches or this machine would refuse.

use crate::base::span::Activity;
use crate::diagnose::{Blame, Cause, Culprit, CulpritKind, Evidence};
use crate::image::Filter;
use crate::plan::HIGHEST_CORNER_THRESHOLD;
use crate::timing::TensorInfo;
use crate::timing::{RunInfo, SourceKind};

const CHECK_THE_CAMERA: &str =
    "Check the camera's cable, and its driver's messages in `sudo dmesg`";

/// Like [`remedy`], but about the main culprit if there is one.
pub(super) fn remedy_given(culprits: &[Culprit], blame: &Blame, info: &RunInfo) -> String {
    let Some(culprit) = culprits.first() else { return remedy(blame, info) };
    let label = culprit.label();
    match (culprit.kind, blame.cause()) {
        (CulpritKind::Freezer, _) => "Find what freezes that cgroup: `docker pause`, `systemctl \
                                      freeze`, or a backup or a checkpoint of the container"
            .into(),
        (CulpritKind::Signal, _) => {
            "Find what sends it: a shell, a debugger, a profiler or a tool such as cpulimit".into()
        }
        (CulpritKind::Process | CulpritKind::Thread, Cause::Preempted) => {
            let is_of_source = matches!(blame.evidence, Some(Evidence::DriverRunQueue { .. }));
            let lower = format!("Give {label} a lower priority or other CPUs");
            if is_of_source && info.source.kind() != SourceKind::Camera {
                return lower;
            }
            let other = remedy(blame, info);
            let (initial, rest) = other.split_at(1);
            format!("{lower}. Or {}{rest}", initial.to_lowercase())
        }
        (_, Cause::GpuBusy) => {
            format!("Shorten the kernels of {label}, or run them between frames")
        }
        (_, Cause::MemoryBusy) => format!("Have {label} move less data, or move it between frames"),
        _ => remedy(blame, info),
    }
}

/// Returns the one thing to try, as a sentence without its full stop.
pub(super) fn remedy(blame: &Blame, info: &RunInfo) -> String {
    use Evidence::*;
    let is_waking = blame.key().activity == Activity::WAKING;
    let is_other_than_jetson = info.board.as_ref().is_some_and(|board| !board.is_jetson);
    let is_gstreamer = info.source.kind() == SourceKind::Gstreamer;
    // Only a Tegra's driver has threads of its own.
    let has_driver_threads = info.source.kind() == SourceKind::Camera && !is_other_than_jetson;
    if info.is_own_loop()
        && let Some(text) = for_an_own_loop(blame)
    {
        return text.into();
    }
    let Some(evidence) = blame.evidence else { return for_an_unknown_cause(blame, info).into() };
    let text = match evidence {
        RunQueue { cpu, .. } => return for_preemption(info, cpu),
        Away { preemptions: 1.., .. } => return for_preemption(info, None),
        Away { .. } if is_waking && info.scheduling.wait != "spin" => {
            "Try --wait spin, which keeps the CPU out of its idle states"
        }
        Away { .. } => "Look for long interrupts or, in a virtual machine, stolen time",
        Stopped { .. } => "Find what stops it: SIGSTOP, Ctrl-Z, a debugger or a paused container",
        CpuQuota { .. } => {
            "Raise or remove the quota, which is --cpus in Docker and CPUQuota= in systemd, or limit \
             the group with a cpuset instead"
        }
        RealtimeThrottled { .. } => {
            "Have the real-time threads on that CPU sleep more. Before Linux 6.12, `sudo sysctl -w \
             kernel.sched_rt_runtime_us=-1` lifts the limit; later, keep other threads off that CPU"
        }
        PageFaults { .. } => for_page_faults(info),
        AsleepInCall { .. } | SpinningInCall { .. } => for_a_blocked_call(blame, info),
        OwnGpuWork { .. } => "The driver is not at fault: profile that work, or wait for it later",
        FirstTime { .. } => "It happens once: make such a call before the frames begin",
        StartedLate { .. } | StretchedTogether { .. } | SharedGpu { .. } | TimeSliced { .. } => {
            "Find the GPU's other users, and shorten their kernels or move them"
        }
        BusTraffic { .. } | MemoryLoad { .. } => {
            "Find what else moves data, and have it move less or in smaller pieces"
        }
        QueuedBehind { .. } => {
            "Shorten that kernel, or give the urgent work a non-blocking stream of a higher priority"
        }
        Allocating { .. } => "Allocate at start-up, and reuse the memory",
        SleptOnLock { .. } => "Find the thread that holds the lock, and shorten its hold",
        RanLong { .. } | Overrun { .. } => return for_a_slow_stage(blame, info),
        GpuClock { .. } | CpuClock { .. } if is_other_than_jetson => {
            "Check the cooling, and what caps the clocks"
        }
        GpuClock { .. } | CpuClock { .. } => {
            "Hold the clocks with `sudo jetson_clocks`, and check the cooling"
        }
        OverCurrent { .. } => "Check the power supply, or choose a lower mode with `nvpmodel`",
        RailGated { .. } => "Switch rail gating off, as `sudo jetson_clocks` does",
        NoFreeSlot { .. } => "Keep or dump fewer frames, or have the consumer take them sooner",
        DeliveredLate { .. } | Silent { .. } | CatchingUp | Lost { .. } => {
            for_a_late_source(evidence, info)
        }
        Damaged { .. } if info.source.kind() == SourceKind::Camera => CHECK_THE_CAMERA,
        Damaged { .. } if info.source.is_live_stream() => "Check the camera's cable or its network",
        Damaged { .. } if is_gstreamer => "Play a copy of the video that is not damaged",
        Damaged { .. } => "Let the program that writes the frames finish its last one",
        DriverRunQueue { .. } if !has_driver_threads => {
            "Free a CPU for that thread: look for what keeps all of them busy"
        }
        DriverRunQueue { .. } if info.scheduling.realtime_asked => {
            "Allow --realtime to raise the driver's threads, with CAP_SYS_NICE; if it has, look for \
             real-time threads of a higher priority"
        }
        DriverRunQueue { .. } => {
            "Try --realtime as root or with CAP_SYS_NICE, which raises the driver's threads too"
        }
        SlowDecoding { .. } if is_gstreamer => {
            "Have the pipeline deliver smaller frames, or frames in the GPU's memory"
        }
        SlowDecoding { .. } if info.source.packed => {
            "Free a CPU for the decoder, or choose a smaller mode"
        }
        SlowDecoding { .. } => {
            "Free a CPU for the decoder, or choose a smaller or an uncompressed mode"
        }
        NotSaved { .. } => {
            "The report of the run that saved it says why; if that missed none, try --unpaced"
        }
        Burst { .. } if info.source.kind() == SourceKind::Pipe => {
            "The writer is unpaced, or catching up after a stall: try ffmpeg -re, or --unpaced"
        }
        Burst { .. } => {
            "The source hands its frames over unevenly: look for what queues them there"
        }
        SlowResults { .. } => "See that frame's own latency, and its incident",
        AwaitedPartners { .. } => {
            "See the other sources' latency and incidents, and the sets' skew"
        }
        NotTaken { .. } => "Shorten the consumer's work on the frames before, or raise max_loans",
        NeverTaken { .. } => {
            "Have the consumer ask once in each frame period: shorten its work, overlap that with \
             the next frame's, or lower the source's rate"
        }
        OwnWork { .. } => "Shorten that work, or allow for it with end_to_end_deadline",
        ConsumerRunQueue { .. } => {
            "Give the consumer's thread a CPU of its own, or a real-time priority"
        }
        ConsumerPageFaults { .. } => {
            "Have the consumer allocate and touch its memory before the run"
        }
        ReaderGone { .. } => {
            "Look at that reader's log, and have it close its connection when it ends"
        }
        GarbageCollection { .. } => {
            "Call gc.freeze() after the set-up, or switch the collector off and run it when there \
             is time"
        }
        Computed { .. } => "Profile that span. A wait for the GPU counts too, if it spins",
        Slept { .. } => "Find what it waits for: a camera, a disk, the network, a lock or the GPU",
        HandedOver { .. } => "Shorten the queue between the threads, or speed the later one up",
        Stale { .. } => "Look for a queue between the camera and the loop, and drop its old frames",
        MarkedFailed => "See the program's own error",
        FirstFrame { .. } => "It happens once: allow for it with --max-missed 1",
        GivenUp { .. } => {
            "Look for the driver's messages in `sudo dmesg`; if the work is only slow, raise \
             --hang-limit"
        }
    };
    text.into()
}

/// Returns the remedy for a monitored loop, where the usual one names an option of the pipeline.
fn for_an_own_loop(blame: &Blame) -> Option<&'static str> {
    use Evidence::*;
    Some(match blame.evidence {
        None if blame.key().activity == Activity::SOURCE => {
            "Put all of the loop's work inside the frame, so that it can be named"
        }
        None => "Divide that span into shorter ones, each on one thread",
        Some(RunQueue { .. } | Away { preemptions: 1.., .. }) => {
            "Give the thread a real-time priority with `chrt`, or a CPU of its own with `taskset`"
        }
        Some(PageFaults { .. }) => "Allocate and touch that memory before the loop, and reuse it",
        Some(Overrun { .. }) => {
            "Shorten the frames before it, or take only the camera's newest frame"
        }
        Some(GivenUp { .. }) => "Find what it waits for; if it is only slow, raise --hang-limit",
        Some(_) => return None,
    })
}

fn for_an_unknown_cause(blame: &Blame, info: &RunInfo) -> &'static str {
    let is_inside_graph = uses_a_graph(info) && !info.is_before_dequeue(blame.key().activity);
    if is_inside_graph {
        "Try --submit streams, which times each step"
    } else {
        "Run for longer, so that a period or a clearer case can show"
    }
}

fn uses_a_graph(info: &RunInfo) -> bool {
    ["graph", "armed"].contains(&info.submit.as_str())
}

fn for_page_faults(info: &RunInfo) -> &'static str {
    let scheduling = &info.scheduling;
    let is_refused = info.board.as_ref().is_some_and(|board| board.may_lock_memory == Some(false));
    if scheduling.future_memory_locked {
        "Memory is locked already: look for fork() in this process, or memory compaction"
    } else if scheduling.memory_locked {
        "Memory that was mapped after the set-up is not locked: allow that with `ulimit -l \
         unlimited`. Otherwise look for fork() in this process, or memory compaction"
    } else if scheduling.realtime_asked || is_refused {
        "Allow --realtime to lock memory, with `ulimit -l unlimited`"
    } else {
        "Try --realtime, which locks memory"
    }
}

fn for_a_blocked_call(blame: &Blame, info: &RunInfo) -> &'static str {
    let call = info.span_name(blame.key());
    if call.starts_with("VIDIOC") {
        CHECK_THE_CAMERA
    } else if call.starts_with("enqueue") {
        "Look for allocations, pageable copies or a synchronize in that branch's code"
    } else if uses_a_graph(info) || info.needs_streams {
        "Move other threads' CUDA allocations, frees and first launches to start-up"
    } else {
        "Try --submit graph, which makes one call a frame"
    }
}

fn for_a_late_source(evidence: Evidence, info: &RunInfo) -> &'static str {
    // Advice to mark the source as triggered helps only if it paused, and is not marked yet.
    let is_only_late = matches!(evidence, Evidence::DeliveredLate { .. }) || info.source.triggered;
    let is_from_network =
        info.source.gstreamer.as_ref().is_some_and(|gstreamer| gstreamer.is_from_network);
    match info.source.kind() {
        SourceKind::Camera => CHECK_THE_CAMERA,
        SourceKind::Synthetic => "Free a CPU for the thread that draws the scene, or lower --fps",
        SourceKind::File => "Play the file from a faster disk, or from /dev/shm",
        SourceKind::Gstreamer if !info.source.is_live_stream() => {
            "Free a CPU for GStreamer, which decodes or draws too slowly, or lower --fps"
        }
        SourceKind::Gstreamer if is_only_late && is_from_network => {
            "Check the network, turn the camera's B-frames off, give any jitter buffer latency=0, or \
             free a CPU for the decoder"
        }
        SourceKind::Gstreamer if is_only_late => {
            "Look for a queue or a slow element in the pipeline, or free a CPU for its threads"
        }
        SourceKind::Gstreamer => {
            "Check the camera and its network, and look for an element that drops or blocks frames"
        }
        SourceKind::Monitor => "Find what holds the loop up",
        SourceKind::Fed if is_only_late => "Feed each frame sooner after its capture",
        SourceKind::Fed => {
            "Find what holds up the feeding thread or its camera; if it pauses by design, mark the \
             source as triggered"
        }
        SourceKind::Pipe if is_only_late => "Find what holds up the pipe's writer",
        SourceKind::Pipe => {
            "Find what holds up the pipe's writer; if it pauses by design, give --triggered"
        }
    }
}

/// Suggests the next scheduling step that the run has not taken. `busy_cpu` is the CPU for which
/// the thread had to wait, if that is known.
fn for_preemption(info: &RunInfo, busy_cpu: Option<u32>) -> String {
    let scheduling = &info.scheduling;
    let better_cpu = cpu_to_pin_to(info, busy_cpu);
    if !scheduling.realtime_asked {
        if info.board.as_ref().is_some_and(|board| board.may_run_realtime == Some(false)) {
            return "Allow real-time priority, as `steadyframe doctor` shows, and then try --realtime"
                .into();
        }
        return match better_cpu {
            Some(cpu) => format!("Try --realtime --cpu {cpu}"),
            None => "Try --realtime".into(),
        };
    }
    if scheduling.fifo_priority.is_none() {
        "Allow --realtime, which was refused, with `ulimit -r 45`".into()
    } else if let Some(cpu) = better_cpu {
        format!("Try --cpu {cpu}")
    } else if let Some(cpu) = scheduling.cpu {
        format!("Keep interrupts and other real-time threads off CPU {cpu}")
    } else {
        "Look for real-time threads of a higher priority, with `ps -eLo rtprio,comm`".into()
    }
}

/// Returns a CPU to suggest for `--cpu`, or `None` if pinning is done already or would not help.
fn cpu_to_pin_to(info: &RunInfo, busy_cpu: Option<u32>) -> Option<u32> {
    // The CPU backend needs all CPUs.
    if info.scheduling.cpu.is_some() || !info.is_on_gpu() {
        return None;
    }
    // CPU 0 takes most interrupts.
    info.allowed_cpus.iter().copied().rfind(|&cpu| cpu > 0 && Some(cpu) != busy_cpu)
}

/// Suggests how to lighten the blamed stage.
fn for_a_slow_stage(blame: &Blame, info: &RunInfo) -> String {
    let threshold = info.work.corner_threshold;
    let has_several_branches = info.work.branches.len() > 1;
    // Automatic exposure and white balance read the results of `stats`.
    let needs_stats = info
        .source
        .raw
        .as_ref()
        .is_some_and(|raw| raw.auto_exposure || raw.white_balance == "auto");
    let stage = info.stage_name(blame.key().stage);
    let tensor = info.work.tensors().iter().find(|tensor| Some(tensor.name.as_str()) == stage);
    if let Some(TensorInfo { name, filter, .. }) = tensor {
        // This filter reads its whole region, whatever the tensor's size.
        if filter == Filter::Antialias.name() {
            return format!("Try a smaller region= in --tensor {name}, or filter=bilinear");
        }
        if name != "tensor" {
            return format!("Try a smaller size= in --tensor {name}");
        }
    }
    match stage {
        Some("tensor") => "Try a smaller --tensor-size".into(),
        Some("corners") if threshold < HIGHEST_CORNER_THRESHOLD => {
            format!("Try a --corner-threshold above {threshold}")
        }
        Some("stats") if has_several_branches && !needs_stats => {
            "Leave stats out of --branches".into()
        }
        Some("unpack" | "corners" | "stats") | None => {
            let less_input = match info.source.kind() {
                SourceKind::Camera => "a smaller or slower mode that `steadyframe cameras` lists",
                SourceKind::Synthetic | SourceKind::File => "a lower --fps",
                SourceKind::Pipe
                | SourceKind::Fed
                | SourceKind::Gstreamer
                | SourceKind::Monitor => "smaller or fewer frames from their producer",
            };
            let fewer_branches = if has_several_branches { ", fewer --branches" } else { "" };
            format!("Try a smaller picture with --crop{fewer_branches}, or {less_input}")
        }
        Some(custom) => format!("Profile {custom} with ncu, or give it less work"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::span::SpanKey;
    use crate::testing::invented;
    use crate::timing::{Board, RawInfo};

    const PREEMPTED: Evidence = Evidence::RunQueue { waited_us: 1.0, cpu: Some(3), preemptions: 0 };
    const BLOCKED: Evidence = Evidence::SpinningInCall { on_cpu_us: 1.0 };

    fn remedy_for(evidence: Evidence, info: &RunInfo) -> String {
        remedy(&Blame { evidence: Some(evidence), ..Blame::default() }, info)
    }

    fn on_streams() -> RunInfo {
        RunInfo { submit: "streams".into(), allowed_cpus: vec![0, 1, 2, 3], ..invented::info() }
    }

    #[test]
    fn an_option_that_was_given_is_not_suggested_again() {
        let mut info = on_streams();
        assert_eq!(remedy_for(PREEMPTED, &info), "Try --realtime --cpu 2");
        info.scheduling.realtime_asked = true;
        assert!(remedy_for(PREEMPTED, &info).contains("was refused"));
        info.scheduling.fifo_priority = Some(45);
        assert_eq!(remedy_for(PREEMPTED, &info), "Try --cpu 2");
        info.scheduling.cpu = Some(3);
        assert!(remedy_for(PREEMPTED, &info).ends_with("off CPU 3"));

        assert!(remedy_for(BLOCKED, &info).contains("--submit graph"));
        info.submit = "graph".into();
        assert!(!remedy_for(BLOCKED, &info).contains("--submit"));
    }

    #[test]
    fn a_step_that_the_machine_or_the_source_would_refuse_is_not_suggested() {
        let in_cpuset = RunInfo { allowed_cpus: vec![3, 7], ..on_streams() };
        assert_eq!(remedy_for(PREEMPTED, &in_cpuset), "Try --realtime --cpu 7");
        let board = Some(Board { may_run_realtime: Some(false), ..Board::default() });
        assert!(remedy_for(PREEMPTED, &RunInfo { board, ..on_streams() }).starts_with("Allow"));
        let without_graphs = RunInfo { needs_streams: true, ..on_streams() };
        assert!(!remedy_for(BLOCKED, &without_graphs).contains("--submit"));

        use SourceKind::*;
        for (kind, refused) in [
            (Camera, ["--unpaced", "--fps"]),
            (Fed, ["--unpaced", "--size"]),
            (File, ["--triggered", "--size"]),
            (Pipe, ["/dev/shm", "--size"]),
        ] {
            let mut info = on_streams();
            info.source.kind = Some(kind);
            for evidence in [
                Evidence::Burst { frames: 2, within_us: 1.0 },
                Evidence::Silent { for_us: 1.0 },
                Evidence::DeliveredLate { late_by_us: 1.0 },
                Evidence::Overrun { by_us: 1.0 },
            ] {
                let remedy = remedy_for(evidence, &info);
                assert!(!refused.iter().any(|step| remedy.contains(step)), "{kind:?}: {remedy}");
            }
        }
    }

    #[test]
    fn a_branch_is_not_lightened_beyond_what_a_run_accepts() {
        let for_stage = |stage, info: &RunInfo| {
            let mut blame =
                Blame { evidence: Some(Evidence::RanLong { by_us: 1.0 }), ..Blame::default() };
            blame.span.key = SpanKey::of_stage(Activity::KERNEL, stage);
            remedy(&blame, info)
        };
        let mut info = on_streams();
        info.work.branches = vec!["stats".into()];
        assert!(!for_stage(3, &info).contains("--branches"));
        info.work.branches.push("corners".into());
        assert_eq!(for_stage(3, &info), "Leave stats out of --branches");
        info.source.raw = Some(RawInfo { auto_exposure: true, ..RawInfo::default() });
        assert!(!for_stage(3, &info).contains("stats"));
        info.work.corner_threshold = 254;
        assert!(!for_stage(2, &info).contains("--corner-threshold"));
    }
}

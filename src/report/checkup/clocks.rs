//! The findings on clocks and idle states, all of which `steadyframe-tune` can fix.

use super::finding::{DOCTOR_AS_ROOT, Finding, Reading, Status};
use crate::timing::{Board, Clock};

const TUNE: &str = "sudo steadyframe-tune apply";
const SHOW_JETSON_CLOCKS: &str = "sudo jetson_clocks --show";
/// An idle state that is left this quickly adds little to the time that any wake-up takes.
const MAX_HARMLESS_IDLE_EXIT_US: u64 = 20;

pub(super) fn cpu_clock(board: &Board) -> Finding {
    let worst_clock = board.cpu_clocks.iter().min_by_key(|clock| match clock.is_held {
        Some(false) => 0,
        None => 1,
        Some(true) => 2,
    });
    let effect = "A CPU that idles between frames begins each one slowly";
    Finding::new("cpu_clock", worst_clock.and_then(read_clock), effect, TUNE)
        .if_unknown("grep . /sys/devices/system/cpu/cpufreq/policy*/scaling_*")
}

pub(super) fn gpu_clock(board: &Board) -> Finding {
    let reading = board.gpu_clock.as_ref().and_then(read_clock);
    let effect = "Short kernels do not raise it, so they run several times as long, and unevenly";
    let show_clock = if board.is_jetson { SHOW_JETSON_CLOCKS } else { "nvidia-smi -q -d CLOCK" };
    Finding::new("gpu_clock", reading, effect, TUNE).if_unknown(show_clock)
}

pub(super) fn memory_clock(board: &Board) -> Finding {
    let reading = board.memory_clock.as_ref().and_then(|clock| {
        let mut reading = read_clock(clock)?;
        if reading.status == Status::Fine && is_far_below_maximum(clock) {
            reading.status = Status::Warning;
        }
        Some(reading)
    });
    let effect = "It sets how quickly a frame is read, and each change stalls the memory";
    Finding::new("memory_clock", reading, effect, TUNE).if_unknown(DOCTOR_AS_ROOT)
}

pub(super) fn rail_gating(board: &Board) -> Finding {
    let reading = board
        .rail_gating
        .map(|is_on| Reading::new(Status::fine_if(!is_on), if is_on { "on" } else { "off" }));
    let effect = "An idle GPU is powered down, and the next frame waits for it to come up";
    Finding::new("rail_gating", reading, effect, TUNE).if_unknown(SHOW_JETSON_CLOCKS)
}

pub(super) fn idle_states(board: &Board) -> Finding {
    let reading = board.idle_exit_us.map(|exit_us| {
        let status = Status::fine_if(exit_us <= MAX_HARMLESS_IDLE_EXIT_US);
        Reading::new(status, format!("waking takes up to {exit_us} µs"))
    });
    Finding::new("idle_states", reading, "That time can be added to any frame's latency", TUNE)
        .if_unknown("grep . /sys/devices/system/cpu/cpu0/cpuidle/state*/{latency,disable}")
}

/// Describes a clock, which is fine if it is held. Returns `None` if nothing is known of it.
fn read_clock(clock: &Clock) -> Option<Reading> {
    let held = clock.is_held.map(|is_held| if is_held { "held" } else { "follows the load" });
    let facts = [describe_rate(clock), clock.governor.clone(), held.map(String::from)];
    let known_facts: Vec<_> = facts.into_iter().flatten().collect();
    if known_facts.is_empty() {
        return None;
    }
    Some(Reading::new(Status::of(clock.is_held), known_facts.join(", ")))
}

fn describe_rate(clock: &Clock) -> Option<String> {
    let mhz = |hz: Option<u64>| hz.map(|hz| hz / 1_000_000);
    match (mhz(clock.min_hz), mhz(clock.max_hz), mhz(clock.hz)) {
        (Some(min), Some(max), _) if min < max && clock.is_held != Some(true) => {
            Some(format!("{min} to {max} MHz"))
        }
        (None, Some(max), Some(current)) => Some(format!("{current} of {max} MHz")),
        (_, max, current) => current.or(max).map(|mhz| format!("{mhz} MHz")),
    }
}

/// Returns whether a clock that shows no minimum runs below 90% of its maximum.
fn is_far_below_maximum(clock: &Clock) -> bool {
    let Some(hz) = clock.hz else { return false };
    let Some(max_hz) = clock.max_hz else { return false };
    clock.min_hz.is_none() && hz < max_hz / 10 * 9
}

//! The clocks of the CPUs, the GPU and the memory, and the idle states from which a frame has to
//! wake the CPU or the GPU.

use std::path::Path;

use super::files::{list_with_prefix, read_flag, read_text, read_u64};
use super::paths;
use crate::timing::Clock;

/// The files that cap the memory's clock: that of JetPack 4 and 5, and that of JetPack 6.
const MEMORY_CAPS: [&str; 2] =
    ["sys/kernel/nvpmodel_emc_cap/emc_iso_cap", "sys/kernel/nvpmodel_clk_cap/emc"];

/// Returns the clock of each group of CPUs.
pub(super) fn cpus(root: &Path) -> Vec<Clock> {
    paths::cpu_policies(root).iter().map(|policy| cpufreq_clock(policy)).collect()
}

pub(super) fn gpu(root: &Path) -> Option<Clock> {
    paths::gpu_devfreq(root).map(|folder| devfreq_clock(&folder))
}

/// Returns the memory's clock (EMC). Thor has it in `devfreq`. The other chips have it in debugfs,
/// which only root can read.
pub(super) fn memory(root: &Path) -> Option<Clock> {
    let devfreq = root.join("sys/class/devfreq/bwmgr");
    if devfreq.is_dir() {
        return Some(devfreq_clock(&devfreq));
    }
    let debugfs = root.join("sys/kernel/debug");
    let mut clock = bpmp_memory_clock(&debugfs).or_else(|| nano_memory_clock(&debugfs))?;
    if let Some(cap_hz) = memory_cap_hz(root) {
        clock.max_hz = clock.max_hz.map(|max_hz| max_hz.min(cap_hz));
    }
    Some(clock)
}

fn cpufreq_clock(policy: &Path) -> Clock {
    let read_khz_as_hz = |name| read_u64(policy.join(name))?.checked_mul(1000);
    let mut clock = Clock {
        governor: read_text(policy.join("scaling_governor")),
        hz: read_khz_as_hz("scaling_cur_freq"),
        min_hz: read_khz_as_hz("scaling_min_freq"),
        max_hz: read_khz_as_hz("scaling_max_freq"),
        is_held: None,
    };
    clock.is_held = is_held_at_maximum(&clock);
    clock
}

fn devfreq_clock(folder: &Path) -> Clock {
    let mut clock = Clock {
        governor: read_text(folder.join("governor")),
        hz: read_u64(folder.join("cur_freq")),
        min_hz: read_u64(folder.join("min_freq")),
        max_hz: read_u64(folder.join("max_freq")),
        is_held: None,
    };
    clock.is_held = is_held_at_maximum(&clock);
    clock
}

/// Returns whether the governor, or a minimum that equals the maximum, keeps a clock from slowing.
fn is_held_at_maximum(clock: &Clock) -> Option<bool> {
    if clock.governor.as_deref() == Some("performance") {
        return Some(true);
    }
    Some(clock.min_hz? >= clock.max_hz?)
}

/// From TX2 on, the firmware of the power-management processor (BPMP) owns the memory's clock.
fn bpmp_memory_clock(debugfs: &Path) -> Option<Clock> {
    let bpmp = debugfs.join("bpmp/debug");
    let mut clock = Clock {
        hz: read_u64(bpmp.join("clk/emc/rate")),
        max_hz: read_u64(bpmp.join("clk/emc/max_rate")),
        is_held: read_flag(bpmp.join("clk/emc/mrq_rate_locked")),
        ..Clock::default()
    };
    if !was_read(&clock) {
        return None;
    }
    // Orin's bandwidth manager moves even a locked clock, and `rate` does not show that.
    let halt = bpmp.join("bwmgr/bwmgr_halt");
    if clock.is_held == Some(true) && halt.exists() {
        clock.is_held = read_flag(halt);
    }
    Some(clock)
}

fn nano_memory_clock(debugfs: &Path) -> Option<Clock> {
    let clock = Clock {
        hz: read_u64(debugfs.join("clk/override.emc/clk_rate")),
        max_hz: read_u64(debugfs.join("tegra_bwmgr/emc_max_rate")),
        is_held: read_flag(debugfs.join("clk/override.emc/clk_state")),
        ..Clock::default()
    };
    was_read(&clock).then_some(clock)
}

fn was_read(clock: &Clock) -> bool {
    clock.hz.is_some() || clock.is_held.is_some()
}

/// Returns the power mode's ceiling for the memory's clock. A file that holds 0 sets no ceiling.
fn memory_cap_hz(root: &Path) -> Option<u64> {
    MEMORY_CAPS.iter().filter_map(|file| read_u64(root.join(file))).filter(|&hz| hz > 0).min()
}

/// Returns whether the GPU is powered off while it is idle.
pub(super) fn rail_gating(root: &Path) -> Option<bool> {
    let device = paths::gpu_device(root)?;
    let switch = device.join("railgate_enable");
    if switch.exists() {
        read_flag(switch)
    } else if device.join("vendor").exists() {
        // Thor's GPU is a PCI device, which the kernel suspends.
        read_text(device.join("power/control")).map(|control| control != "on")
    } else {
        None
    }
}

/// Returns the longest time that a CPU takes to wake from an idle state that is enabled. Returns
/// `None` unless every state can be read, since the one that cannot may be the deepest.
pub(super) fn idle_exit_us(root: &Path) -> Option<u64> {
    let mut longest_us = None;
    for cpu in list_with_prefix(root.join("sys/devices/system/cpu"), "cpu") {
        for state in list_with_prefix(cpu.join("cpuidle"), "state") {
            let is_disabled = read_flag(state.join("disable"))?;
            let exit_us = if is_disabled { 0 } else { read_u64(state.join("latency"))? };
            longest_us = longest_us.max(Some(exit_us));
        }
    }
    longest_us
}

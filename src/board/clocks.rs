//! The clocks, and the idle states from which a frame has to wake the CPU or the GPU.

use std::path::Path;

use super::places::{self, under};
use super::{count, flag, text};
use crate::timing::Clock;

/// The first file is that of JetPack 4 and 5, and the second that of JetPack 6.
const MEMORY_CAPS: [&str; 2] =
    ["sys/kernel/nvpmodel_emc_cap/emc_iso_cap", "sys/kernel/nvpmodel_clk_cap/emc"];

fn scaled(governor: Option<String>, [hz, min_hz, max_hz]: [Option<u64>; 3]) -> Clock {
    let is_held = match (governor.as_deref(), min_hz.zip(max_hz)) {
        (Some("performance"), _) => Some(true),
        (_, range) => range.map(|(min, max)| min >= max),
    };
    Clock { governor, hz, min_hz, max_hz, is_held }
}

fn of_devfreq(folder: &Path) -> Clock {
    let rates = ["cur_freq", "min_freq", "max_freq"].map(|name| count(folder.join(name)));
    scaled(text(folder.join("governor")), rates)
}

pub(super) fn cpus(root: &Path) -> Vec<Clock> {
    let of_policy = |policy: std::path::PathBuf| {
        let hz = |which| count(policy.join(format!("scaling_{which}_freq")))?.checked_mul(1000);
        scaled(text(policy.join("scaling_governor")), ["cur", "min", "max"].map(hz))
    };
    places::cpu_policies(root).into_iter().map(of_policy).collect()
}

pub(super) fn gpu(root: &Path) -> Option<Clock> {
    places::gpu(root).map(|folder| of_devfreq(&folder))
}

/// Thor has the memory's clock in `devfreq`. The others have it in debugfs, which only root reads.
pub(super) fn memory(root: &Path) -> Option<Clock> {
    let devfreq = root.join("sys/class/devfreq/bwmgr");
    if devfreq.is_dir() {
        return Some(of_devfreq(&devfreq));
    }
    let debug = root.join("sys/kernel/debug");
    let mut clock = bpmp_memory(&debug.join("bpmp/debug")).or_else(|| nano_memory(&debug))?;
    if let Some(cap_hz) = memory_cap_hz(root) {
        clock.max_hz = clock.max_hz.map(|max_hz| max_hz.min(cap_hz));
    }
    Some(clock)
}

/// From TX2 on, the firmware of the power-management processor (BPMP) owns the memory's clock.
fn bpmp_memory(bpmp: &Path) -> Option<Clock> {
    let emc = bpmp.join("clk/emc");
    let mut clock =
        lockable(&emc.join("rate"), &emc.join("max_rate"), &emc.join("mrq_rate_locked"))?;
    // Orin's bandwidth manager moves even a locked clock, and `rate` does not show that.
    let halt = bpmp.join("bwmgr/bwmgr_halt");
    if clock.is_held == Some(true) && halt.exists() {
        clock.is_held = flag(halt);
    }
    Some(clock)
}

fn nano_memory(debug: &Path) -> Option<Clock> {
    let emc = debug.join("clk/override.emc");
    lockable(&emc.join("clk_rate"), &debug.join("tegra_bwmgr/emc_max_rate"), &emc.join("clk_state"))
}

fn lockable(rate: &Path, max_rate: &Path, lock: &Path) -> Option<Clock> {
    let clock =
        Clock { hz: count(rate), max_hz: count(max_rate), is_held: flag(lock), ..Clock::default() };
    (clock.hz.is_some() || clock.is_held.is_some()).then_some(clock)
}

/// The power mode's ceiling for the memory's clock. A file that holds 0 sets none.
fn memory_cap_hz(root: &Path) -> Option<u64> {
    MEMORY_CAPS.iter().filter_map(|file| count(root.join(file))).filter(|&hz| hz > 0).min()
}

pub(super) fn rail_gating(root: &Path) -> Option<bool> {
    let device = places::gpu_device(root)?;
    let switch = device.join("railgate_enable");
    match switch.exists() {
        true => flag(switch),
        // Thor's GPU is a PCI device, which the kernel suspends.
        false if device.join("vendor").exists() => {
            text(device.join("power/control")).map(|control| control != "on")
        }
        false => None,
    }
}

/// `None` unless every state can be read, since the one that cannot may be the deepest.
pub(super) fn idle_exit_us(root: &Path) -> Option<u64> {
    let cpus = under(root, "sys/devices/system/cpu", "cpu");
    let states = cpus.iter().flat_map(|cpu| under(cpu, "cpuidle", "state"));
    let exit_us = |state: std::path::PathBuf| match count(state.join("disable"))? {
        0 => count(state.join("latency")),
        _ => Some(0),
    };
    states.map(exit_us).collect::<Option<Vec<_>>>()?.into_iter().max()
}

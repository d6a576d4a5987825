//! The clocks, and the idle states from which a frame has to wake the CPU or the GPU.

use std::path::Path;

use super::places::{self, under};
use super::{count, text};
use crate::ledger::Clock;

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

/// Thor has it in `devfreq`. The others have it in debugfs, which only root reads.
pub(super) fn memory(root: &Path) -> Option<Clock> {
    let (thors, debug) = (root.join("sys/class/devfreq/bwmgr"), root.join("sys/kernel/debug"));
    let cap = count(root.join("sys/kernel/nvpmodel_emc_cap/emc_iso_cap")).filter(|&hz| hz > 0);
    let locked = |files: [&str; 3]| {
        let [hz, top, lock] = files.map(|file| count(debug.join(file)));
        let is_held = lock.map(|lock| lock != 0);
        let max_hz = top.map(|top| top.min(cap.unwrap_or(top)));
        (hz.or(lock).is_some()).then_some(Clock { hz, max_hz, is_held, ..Clock::default() })
    };
    (thors.is_dir().then(|| of_devfreq(&thors)))
        .or_else(|| {
            locked([
                "bpmp/debug/clk/emc/rate",
                "bpmp/debug/clk/emc/max_rate",
                "bpmp/debug/clk/emc/mrq_rate_locked",
            ])
        })
        .or_else(|| {
            locked([
                "clk/override.emc/clk_rate",
                "tegra_bwmgr/emc_max_rate",
                "clk/override.emc/clk_state",
            ])
        })
}

pub(super) fn rail_gating(root: &Path) -> Option<bool> {
    let device = places::gpu(root)?.join("device");
    let switch = device.join("railgate_enable");
    match switch.exists() {
        true => count(switch).map(|on| on != 0),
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

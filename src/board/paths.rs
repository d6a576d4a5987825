//! Finds the folders in `/sys` that describe the GPU, the CPUs and the sensors. Their names differ
//! from one chip and release to the next.

use std::path::{Path, PathBuf};

use super::files::{list, list_all, list_with_prefix, read_text};

/// The first folder links to every device, but a tree that was copied or mounted in part may lack it.
const PLATFORM_DEVICES: [&str; 3] =
    ["sys/bus/platform/devices", "sys/devices/platform", "sys/devices/platform/bus@0"];

fn is_gpu_name(name: &str) -> bool {
    ["gv11b", "gp10b", "ga10b", "gb10b", "gpu"].iter().any(|gpu| name.contains(gpu))
}

/// Returns the GPU's folder in `devfreq`. The driver creates it when the GPU is first powered on.
pub(super) fn gpu_devfreq(root: &Path) -> Option<PathBuf> {
    let is_gpu = |folder: &PathBuf| {
        let node_name = read_text(folder.join("device/of_node/name")).unwrap_or_default();
        let folder_name = folder.file_name().unwrap_or_default().to_string_lossy();
        let names = [&*node_name, &*folder_name];
        // Thor's `gpu-nvd-0` is its video decoder.
        let is_video_decoder = names.iter().any(|name| name.contains("nvd"));
        !is_video_decoder && names.into_iter().any(is_gpu_name)
    };
    list_all(root.join("sys/class/devfreq")).into_iter().find(is_gpu)
}

/// Returns the GPU's device folder, which exists even before the GPU is first powered on.
pub(super) fn gpu_device(root: &Path) -> Option<PathBuf> {
    if let Some(devfreq) = gpu_devfreq(root) {
        return Some(devfreq.join("device"));
    }
    // Other devices have `gpu` in their names too, such as the thermal alert's.
    PLATFORM_DEVICES
        .iter()
        .flat_map(|folder| list(root.join(folder), is_gpu_name))
        .find(|device| device.join("railgate_enable").exists())
}

/// Returns the `cpufreq` folder of each group of CPUs that is online. A power mode can take a whole
/// group offline.
pub(super) fn cpu_policies(root: &Path) -> Vec<PathBuf> {
    let is_online = |policy: &PathBuf| {
        read_text(policy.join("affected_cpus")).is_none_or(|cpus| !cpus.is_empty())
    };
    let mut policies = list_with_prefix(root.join("sys/devices/system/cpu/cpufreq"), "policy");
    policies.retain(is_online);
    policies
}

/// Returns the thermal zones, except the power controller's, whose sensor reports a constant.
pub(super) fn thermal_zones(root: &Path) -> Vec<PathBuf> {
    let mut zones = list_with_prefix(root.join("sys/class/thermal"), "thermal_zone");
    zones.retain(|zone| read_text(zone.join("type")).is_some_and(|kind| !kind.contains("PMIC")));
    zones
}

/// Returns the files that count over-current events, each of which throttles the clocks briefly.
pub(super) fn over_current_counters(root: &Path) -> Vec<PathBuf> {
    let is_counter = |name: &str| name.ends_with("_event_cnt") || name.ends_with("_irq_cnt");
    let mut counters = Vec::new();
    for monitor in list_all(root.join("sys/class/hwmon")) {
        if read_text(monitor.join("name")).as_deref() == Some("soctherm_oc") {
            counters.extend(list(monitor, is_counter));
        }
    }
    counters
}

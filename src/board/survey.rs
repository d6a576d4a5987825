//! One look at all that bears on a deadline. It changes nothing, and opens no device.

use std::path::{Path, PathBuf};

use super::{cgroups, clocks, count, places, processes, text, thermal};
use crate::sys;
use crate::timing::{Board, Machine, PowerMode, VideoNode};

/// Each release of Linux for Tegra, up to its revision, and the JetPack that has it.
const JETPACKS: [(&str, &str); 12] = [
    ("32.7", "4.6"),
    ("32", "4"),
    ("34", "5.0"),
    ("35", "5"),
    ("36.2", "6.0"),
    ("36.3", "6.0"),
    ("36.4", "6.1 or 6.2"),
    ("36", "6"),
    ("38.2", "7.0"),
    ("38.4", "7.1"),
    ("39.2", "7.2"),
    ("39", "7"),
];

/// All but CUDA, which only opening it shows.
pub(crate) fn survey(root: &Path, machine: &Machine) -> Board {
    let (gpu_users, processes_unread) = processes::gpu_users(root);
    let counts: Option<Vec<_>> = places::over_current_counters(root).iter().map(count).collect();
    let chip = text(root.join("proc/device-tree/compatible"));
    Board {
        is_jetson: machine.l4t.is_some()
            || chip.map_or(machine.architecture == "aarch64", |chip| chip.contains("nvidia,tegra")),
        jetpack: machine.l4t.as_deref().and_then(jetpack),
        cuda: None,
        cuda_error: None,
        power_modes: text(root.join("etc/nvpmodel.conf"))
            .unwrap_or_default()
            .lines()
            .filter_map(power_mode)
            .collect(),
        cpu_clocks: clocks::cpus(root),
        gpu_clock: clocks::gpu(root),
        memory_clock: clocks::memory(root),
        rail_gating: clocks::rail_gating(root),
        idle_exit_us: clocks::idle_exit_us(root),
        temperature: thermal::temperature(root),
        over_current_events: counts
            .and_then(|counts| counts.into_iter().reduce(u64::saturating_add)),
        may_run_realtime: processes::may_run_realtime(),
        has_realtime_limit: processes::has_realtime_limit(root),
        has_realtime_budget: cgroups::has_realtime_budget(root),
        may_lock_memory: processes::may_lock_memory(root),
        gpu_users,
        processes_unread,
        cameras: cameras(root),
    }
}

/// Reads again what opening CUDA can reveal. Until the GPU is first powered on it has no folder in
/// `devfreq`, and whenever it is off its thermal zone cannot be read.
pub(crate) fn survey_powered_gpu(root: &Path, board: &mut Board) {
    if board.gpu_clock.is_none() {
        board.gpu_clock = clocks::gpu(root);
    }
    if board.rail_gating.is_none() {
        board.rail_gating = clocks::rail_gating(root);
    }
    board.temperature = thermal::temperature(root);
}

/// From `R36 (release), REVISION: 4.3, …`.
fn jetpack(l4t: &str) -> Option<String> {
    let release = l4t.strip_prefix('R')?.split(' ').next()?;
    let version = format!("{release}.{}", l4t.split_once("REVISION: ")?.1);
    JETPACKS.iter().find(|(start, _)| version.starts_with(start)).map(|&(_, name)| name.into())
}

/// From `< POWER_MODEL ID=0 NAME=MAXN >`.
fn power_mode(line: &str) -> Option<PowerMode> {
    let fields = line.trim().strip_prefix('<')?.trim().strip_prefix("POWER_MODEL")?;
    let field = |key| fields.split([' ', '\t', '>']).find_map(|field| field.strip_prefix(key));
    Some(PowerMode { id: field("ID=")?.parse().ok()?, name: field("NAME=")?.into() })
}

fn cameras(root: &Path) -> Option<Vec<VideoNode>> {
    root.join("dev").read_dir().ok()?;
    let node = |device: PathBuf| {
        let name = device.file_name()?.to_str()?;
        Some(VideoNode {
            path: format!("/dev/{name}"),
            name: text(root.join("sys/class/video4linux").join(name).join("name")),
            may_open: sys::io::may_read_and_write(&device),
        })
    };
    Some(places::under(root, "dev", "video").into_iter().filter_map(node).collect())
}

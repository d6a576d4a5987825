//! How the board stood when a run began, or when `doctor` looked. What could not be read is `None`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Board {
    /// Or it may be one: a container hides what would tell.
    pub(crate) is_jetson: bool,
    pub(crate) jetpack: Option<String>,
    /// The GPU and its driver.
    pub(crate) cuda: Option<String>,
    pub(crate) cuda_error: Option<String>,
    /// Those that `nvpmodel` offers.
    pub(crate) power_modes: Vec<PowerMode>,
    /// One for each group of CPUs that is online.
    pub(crate) cpu_clocks: Vec<Clock>,
    pub(crate) gpu_clock: Option<Clock>,
    pub(crate) memory_clock: Option<Clock>,
    pub(crate) rail_gating: Option<bool>,
    /// How long the deepest idle state that is allowed takes to leave.
    pub(crate) idle_exit_us: Option<u64>,
    /// The sensor that is nearest to throttling, or else the hottest.
    pub(crate) temperature: Option<Temperature>,
    /// Since the boot.
    pub(crate) over_current_events: Option<u64>,
    pub(crate) may_run_realtime: Option<bool>,
    /// Its resource limit, or a capability, allows our real-time priority.
    pub(crate) has_realtime_limit: Option<bool>,
    /// Its cgroup allows real-time priority.
    pub(crate) has_realtime_budget: Option<bool>,
    pub(crate) may_lock_memory: Option<bool>,
    pub(crate) gpu_users: Vec<Process>,
    /// Those whose open files are hidden from us.
    pub(crate) processes_unread: Option<u64>,
    pub(crate) cameras: Option<Vec<VideoNode>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PowerMode {
    pub(crate) id: u32,
    pub(crate) name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub(crate) governor: Option<String>,
    pub(crate) hz: Option<u64>,
    pub(crate) min_hz: Option<u64>,
    pub(crate) max_hz: Option<u64>,
    /// It stays at its top, whatever the load.
    pub(crate) is_held: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Temperature {
    pub(crate) zone: String,
    pub(crate) celsius: f64,
    pub(crate) throttles_at_celsius: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    pub(crate) name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct VideoNode {
    pub(crate) path: String,
    pub(crate) name: Option<String>,
    pub(crate) may_open: bool,
}

impl Temperature {
    const NEAR_LIMIT_CELSIUS: f64 = 10.0;

    pub(crate) fn margin_celsius(&self) -> Option<f64> {
        Some(self.throttles_at_celsius? - self.celsius)
    }

    pub(crate) fn is_near_limit(&self) -> Option<bool> {
        Some(self.margin_celsius()? <= Self::NEAR_LIMIT_CELSIUS)
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name.as_deref().unwrap_or("?").escape_debug(), self.pid)
    }
}

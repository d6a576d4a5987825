//! From a board's facts to findings: what each does to a deadline, and a command that fixes it or tells more.

mod driver;
mod rights;

use std::fmt::{self, Display, Formatter};

pub(crate) use driver::cupti;
pub(crate) use rights::service_realtime;
use serde::Serialize;

use crate::timing::{Board, Clock, Machine};

const TUNE: &str = "sudo steadyframe-tune apply";
const AS_ROOT: &str = "sudo steadyframe doctor";
/// Leaving an idle state this quickly is lost in the time that any wake-up takes.
const QUICK_WAKE_US: u64 = 20;
const NAMES_SHOWN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Fine,
    Warning,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub(crate) name: &'static str,
    pub(crate) status: Status,
    pub(crate) found: String,
    /// What it does to a deadline when it is not fine.
    effect: &'static str,
    /// A command that mends it or, if it is unknown, tells more.
    fix: Option<String>,
}

/// What was found, and whether that is fine.
type Reading = Option<(String, Option<bool>)>;

fn finding(
    name: &'static str,
    reading: Reading,
    effect: &'static str,
    fix: impl Into<String>,
) -> Finding {
    let (found, is_fine) = reading.unwrap_or(("cannot be read".into(), None));
    let status = is_fine
        .map_or(Status::Unknown, |is_fine| if is_fine { Status::Fine } else { Status::Warning });
    Finding {
        name,
        status,
        found: found.replace(char::is_control, " "),
        effect,
        fix: (status != Status::Fine).then(|| fix.into()),
    }
}

impl Finding {
    fn if_unknown(self, command: &str) -> Self {
        if self.status == Status::Unknown {
            Self { fix: Some(command.into()), ..self }
        } else {
            self
        }
    }
}

pub(crate) fn findings(machine: &Machine, board: &Board) -> Vec<Finding> {
    let of_jetson = |finding| board.is_jetson.then_some(finding);
    let all = [
        Some(model(machine)),
        of_jetson(jetpack(machine, board)),
        Some(driver::cuda(board)),
        of_jetson(power_mode(machine, board)),
        Some(cpu_clock(board)),
        Some(gpu_clock(board)),
        of_jetson(memory_clock(board)),
        of_jetson(rail_gating(board)),
        Some(idle_states(board)),
        Some(temperature(board)),
        of_jetson(over_current(board)),
        Some(rights::realtime(board)),
        Some(rights::memory_lock(board)),
        Some(gpu_users(board)),
        Some(cameras(board)),
    ];
    all.into_iter().flatten().collect()
}

fn model(machine: &Machine) -> Finding {
    let reading =
        machine.model.as_ref().map(|model| (format!("{model}, {} CPUs", machine.cpus), Some(true)));
    finding(
        "model",
        reading,
        "Figures from one model say little of another",
        "cat /proc/device-tree/model",
    )
}

fn jetpack(machine: &Machine, board: &Board) -> Finding {
    let reading = machine.l4t.as_ref().map(|l4t| {
        let release = l4t.split(", GCID").next().unwrap_or(l4t);
        match &board.jetpack {
            Some(jetpack) => (format!("{jetpack}; L4T {release}"), Some(true)),
            None => (format!("L4T {release}"), None),
        }
    });
    finding(
        "jetpack",
        reading,
        "It decides the ways to submit: `armed` needs JetPack 6 or later",
        "apt-cache policy nvidia-jetpack",
    )
}

fn power_mode(machine: &Machine, board: &Board) -> Finding {
    let unlimited = || board.power_modes.iter().filter(|mode| mode.name.contains("MAXN"));
    let reading =
        machine.power_mode.map(|id| match board.power_modes.iter().find(|mode| mode.id == id) {
            // Xavier NX has only modes that trade cores for clocks.
            Some(mode) => (
                format!("{id}, {}", mode.name),
                unlimited().next().map(|_| mode.name.contains("MAXN")),
            ),
            None => (id.to_string(), None),
        });
    let fix = format!("sudo nvpmodel -m {}", unlimited().next().map_or(0, |mode| mode.id));
    finding(
        "power_mode",
        reading,
        "A lower mode caps the clocks and switches cores off, so every frame takes longer",
        fix,
    )
    .if_unknown("sudo nvpmodel -p --verbose")
}

fn clock(clock: &Clock) -> Reading {
    let mhz = |hz: Option<u64>| hz.map(|hz| hz / 1_000_000);
    let rate = match (mhz(clock.min_hz), mhz(clock.max_hz), mhz(clock.hz)) {
        (Some(min), Some(max), _) if min < max && clock.is_held != Some(true) => {
            Some(format!("{min} to {max} MHz"))
        }
        (None, Some(max), Some(now)) => Some(format!("{now} of {max} MHz")),
        (_, max, now) => now.or(max).map(|mhz| format!("{mhz} MHz")),
    };
    let held =
        clock.is_held.map(|is_held| if is_held { "held" } else { "follows the load" }.into());
    let words: Vec<_> = [rate, clock.governor.clone(), held].into_iter().flatten().collect();
    (!words.is_empty()).then(|| (words.join(", "), clock.is_held))
}

fn cpu_clock(board: &Board) -> Finding {
    let worst = board
        .cpu_clocks
        .iter()
        .min_by_key(|clock| clock.is_held.map_or(1, |is_held| 2 * u8::from(is_held)));
    finding(
        "cpu_clock",
        worst.and_then(clock),
        "A CPU that idles between frames begins each one slowly",
        TUNE,
    )
    .if_unknown("grep . /sys/devices/system/cpu/cpufreq/policy*/scaling_*")
}

fn gpu_clock(board: &Board) -> Finding {
    finding(
        "gpu_clock",
        board.gpu_clock.as_ref().and_then(clock),
        "Short kernels do not raise it, so they run several times as long, and unevenly",
        TUNE,
    )
    .if_unknown(if board.is_jetson {
        "sudo jetson_clocks --show"
    } else {
        "nvidia-smi -q -d CLOCK"
    })
}

fn memory_clock(board: &Board) -> Finding {
    let is_low = |it: &Clock| {
        it.hz.zip(it.max_hz).is_some_and(|(hz, max)| it.min_hz.is_none() && hz < max / 10 * 9)
    };
    let reading = board.memory_clock.as_ref().and_then(|it| {
        clock(it).map(|(words, is_held)| (words, is_held.map(|is_held| is_held && !is_low(it))))
    });
    finding(
        "memory_clock",
        reading,
        "It sets how quickly a frame is read, and each change stalls the memory",
        TUNE,
    )
    .if_unknown(AS_ROOT)
}

fn rail_gating(board: &Board) -> Finding {
    let reading =
        board.rail_gating.map(|is_on| (if is_on { "on" } else { "off" }.into(), Some(!is_on)));
    finding(
        "rail_gating",
        reading,
        "An idle GPU is powered down, and the next frame waits for it to come up",
        TUNE,
    )
    .if_unknown("sudo jetson_clocks --show")
}

fn idle_states(board: &Board) -> Finding {
    let reading = board
        .idle_exit_us
        .map(|us| (format!("waking takes up to {us} µs"), Some(us <= QUICK_WAKE_US)));
    finding("idle_states", reading, "That time can be added to any frame's latency", TUNE)
        .if_unknown("grep . /sys/devices/system/cpu/cpu0/cpuidle/state*/{latency,disable}")
}

fn temperature(board: &Board) -> Finding {
    let reading = board.temperature.as_ref().map(|it| {
        let limit = it
            .throttles_at_celsius
            .map_or("its limit is not told".into(), |limit| format!("throttles at {limit:.0}"));
        (
            format!("{:.0} °C at {}, {limit}", it.celsius, it.zone),
            it.is_near_limit().map(|is_near| !is_near),
        )
    });
    let look = if board.is_jetson { "tegrastats" } else { "sensors" };
    finding(
        "temperature",
        reading,
        "At the limit the clocks drop, held or not: see to the cooling",
        if board.is_jetson { "sudo jetson_clocks --fan" } else { look },
    )
    .if_unknown(look)
}

fn over_current(board: &Board) -> Finding {
    let reading = board
        .over_current_events
        .map(|events| (format!("{events} events since the boot"), Some(events == 0)));
    finding(
        "over_current",
        reading,
        "Each one cuts the clocks for a moment: use a stronger supply, or a lower mode",
        "sudo nvpmodel -p --verbose && sudo nvpmodel -m MODE",
    )
    .if_unknown("sudo dmesg | grep -i soctherm")
}

fn list(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().checked_sub(NAMES_SHOWN + 1).map(|more| format!("{} more", more + 1));
    names.take(NAMES_SHOWN).chain(more).collect::<Vec<_>>().join(", ")
}

fn gpu_users(board: &Board) -> Finding {
    let users = &board.gpu_users;
    let reading = board.processes_unread.map(|unread| match (users.is_empty(), unread) {
        (false, _) => (list(users.iter().map(ToString::to_string)), Some(false)),
        (true, 0) => ("none".into(), Some(true)),
        (true, _) => (format!("none seen; processes that are hidden: {unread}"), None),
    });
    let is_desktop = |name: &str| ["Xorg", "gnome-shell", "Xwayland"].contains(&name);
    let fix = match users.iter().filter_map(|user| user.name.as_deref()).any(is_desktop) {
        true => "sudo systemctl isolate multi-user.target".into(),
        // Only their owner knows which of them can go.
        false => {
            users.iter().fold("ps -f".into(), |command, user| format!("{command} -p {}", user.pid))
        }
    };
    finding(
        "gpu_users",
        reading,
        "While one of them has work, a frame can wait milliseconds for its time slice to end",
        fix,
    )
    .if_unknown(AS_ROOT)
}

fn cameras(board: &Board) -> Finding {
    let reading = board.cameras.as_ref().map(|nodes| {
        let names = nodes.iter().map(|node| {
            format!(
                "{}{} ({})",
                if node.may_open { "" } else { "no right to open " },
                node.path,
                node.name.as_deref().unwrap_or("?")
            )
        });
        if nodes.is_empty() {
            ("none".into(), Some(false))
        } else {
            (list(names), Some(nodes.iter().all(|node| node.may_open)))
        }
    });
    let fix = match board.cameras.as_deref() {
        Some([_, ..]) => "sudo usermod -aG video $USER  # then log in again",
        _ => "sudo dmesg | grep -i -e video -e camera",
    };
    finding(
        "cameras",
        reading,
        "Without one that opens, only files and the synthetic scene can be measured",
        fix,
    )
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

/// `{:#}` adds the effect and the fix, unless it is fine.
impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:<9}{:<14}{}", self.status, self.name, self.found)?;
        match self.fix.as_ref().filter(|_| f.alternate()) {
            Some(fix) => write!(f, "\n{0:23}{1}.\n{0:23}$ {fix}", "", self.effect),
            None => Ok(()),
        }
    }
}

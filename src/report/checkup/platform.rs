//! The findings on the board itself: its model, software release, power and temperature.

use super::finding::{Finding, Reading, Status};
use crate::timing::{Board, Machine};

pub(super) fn model(machine: &Machine) -> Finding {
    let reading = machine
        .model
        .as_ref()
        .map(|model| Reading::new(Status::Fine, format!("{model}, {} CPUs", machine.cpus)));
    let effect = "Figures from one model say little of another";
    Finding::new("model", reading, effect, "cat /proc/device-tree/model")
}

pub(super) fn jetpack(machine: &Machine, board: &Board) -> Finding {
    let reading = machine.l4t.as_ref().map(|l4t| {
        let release = l4t.split(", GCID").next().unwrap_or(l4t);
        match &board.jetpack {
            Some(jetpack) => Reading::new(Status::Fine, format!("{jetpack}; L4T {release}")),
            None => Reading::new(Status::Unknown, format!("L4T {release}")),
        }
    });
    let effect = "It decides the ways to submit: `armed` needs JetPack 6 or later";
    Finding::new("jetpack", reading, effect, "apt-cache policy nvidia-jetpack")
}

pub(super) fn power_mode(machine: &Machine, board: &Board) -> Finding {
    let unlimited_mode = board.power_modes.iter().find(|mode| mode.name.contains("MAXN"));
    let reading = machine.power_mode.map(|id| {
        let Some(mode) = board.power_modes.iter().find(|mode| mode.id == id) else {
            return Reading::new(Status::Unknown, id.to_string());
        };
        let status = match unlimited_mode {
            Some(_) => Status::fine_if(mode.name.contains("MAXN")),
            // Xavier NX has no best mode, only modes that trade cores for clocks.
            None => Status::Unknown,
        };
        Reading::new(status, format!("{id}, {}", mode.name))
    });
    let effect = "A lower mode caps the clocks and switches cores off, so every frame takes longer";
    let fix = format!("sudo nvpmodel -m {}", unlimited_mode.map_or(0, |mode| mode.id));
    Finding::new("power_mode", reading, effect, fix).if_unknown("sudo nvpmodel -p --verbose")
}

pub(super) fn temperature(board: &Board) -> Finding {
    let reading = board.temperature.as_ref().map(|sensor| {
        let limit = match sensor.throttles_at_celsius {
            Some(limit) => format!("throttles at {limit:.0}"),
            None => "its limit is not told".into(),
        };
        let status = Status::of(sensor.is_near_limit().map(|is_near| !is_near));
        Reading::new(status, format!("{:.0} °C at {}, {limit}", sensor.celsius, sensor.zone))
    });
    let effect = "At the limit the clocks drop, held or not: see to the cooling";
    let show_sensors = if board.is_jetson { "tegrastats" } else { "sensors" };
    let fix = if board.is_jetson { "sudo jetson_clocks --fan" } else { show_sensors };
    Finding::new("temperature", reading, effect, fix).if_unknown(show_sensors)
}

pub(super) fn over_current(board: &Board) -> Finding {
    let reading = board.over_current_events.map(|events| {
        Reading::new(Status::fine_if(events == 0), format!("{events} events since the boot"))
    });
    let effect = "Each one cuts the clocks for a moment: use a stronger supply, or a lower mode";
    let fix = "sudo nvpmodel -p --verbose && sudo nvpmodel -m MODE";
    Finding::new("over_current", reading, effect, fix).if_unknown("sudo dmesg | grep -i soctherm")
}

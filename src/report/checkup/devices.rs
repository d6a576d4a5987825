//! The findings on access to devices: the GPU's other users, the cameras, and GStreamer.

use super::finding::{DOCTOR_AS_ROOT, Finding, Reading, Status};
use crate::timing::{Board, Process};

const MAX_NAMES_SHOWN: usize = 8;
const DESKTOP_PROCESSES: [&str; 3] = ["Xorg", "gnome-shell", "Xwayland"];

pub(super) fn gpu_users(board: &Board) -> Finding {
    let users = &board.gpu_users;
    let reading = board.processes_unread.map(|unread| {
        if !users.is_empty() {
            let names = users.iter().map(ToString::to_string).collect();
            Reading::new(Status::Warning, shortened_list(names))
        } else if unread > 0 {
            Reading::new(Status::Unknown, format!("none seen; processes that are hidden: {unread}"))
        } else {
            Reading::new(Status::Fine, "none")
        }
    });
    let effect =
        "While one of them has work, a frame can wait milliseconds for its time slice to end";
    Finding::new("gpu_users", reading, effect, gpu_users_fix(users)).if_unknown(DOCTOR_AS_ROOT)
}

fn gpu_users_fix(users: &[Process]) -> String {
    let mut names = users.iter().filter_map(|user| user.name.as_deref());
    if names.any(|name| DESKTOP_PROCESSES.contains(&name)) {
        return "sudo systemctl isolate multi-user.target".into();
    }
    // Only the board's owner knows which processes may be stopped, so the command just lists them.
    let mut command = String::from("ps -f");
    for user in users {
        command += &format!(" -p {}", user.pid);
    }
    command
}

pub(super) fn cameras(board: &Board) -> Finding {
    let reading = board.cameras.as_ref().map(|nodes| {
        if nodes.is_empty() {
            return Reading::new(Status::Warning, "none");
        }
        let mut names = Vec::new();
        for node in nodes {
            let refusal = if node.may_open { "" } else { "no right to open " };
            let name = node.name.as_deref().unwrap_or("?");
            names.push(format!("{refusal}{} ({name})", node.path));
        }
        let may_open_all = nodes.iter().all(|node| node.may_open);
        Reading::new(Status::fine_if(may_open_all), shortened_list(names))
    });
    let effect = "Without one that opens, only files and the synthetic scene can be measured";
    let fix = match board.cameras.as_deref() {
        Some([_, ..]) => "sudo usermod -aG video $USER  # then log in again",
        _ => "sudo dmesg | grep -i -e video -e camera",
    };
    Finding::new("cameras", reading, effect, fix)
}

/// `version` is GStreamer's, or why there is none. `missing` has each absent element and its package.
pub(crate) fn gstreamer(version: Result<String, String>, missing: &[(&str, &str)]) -> Finding {
    let (elements, mut packages): (Vec<_>, Vec<_>) = missing.iter().copied().unzip();
    packages.dedup();
    let reading = match version {
        Err(reason) => Reading::new(Status::Warning, format!("none: {reason}")),
        Ok(version) if missing.is_empty() => Reading::new(Status::Fine, version),
        Ok(version) => {
            Reading::new(Status::Warning, format!("{version}, without {}", elements.join(", ")))
        }
    };
    let effect = "Video files, csi:// and rtsp:// need it; other sources do not";
    Finding::new(
        "gstreamer",
        Some(reading),
        effect,
        format!("sudo apt install {}", packages.join(" ")),
    )
}

/// Joins the first few names with commas, and counts the rest.
fn shortened_list(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMES_SHOWN {
        let left_out = names.len() - MAX_NAMES_SHOWN;
        names.truncate(MAX_NAMES_SHOWN);
        names.push(format!("{left_out} more"));
    }
    names.join(", ")
}

//! What the machine says of itself. All paths are below a root, so that tests can lay out a board.

mod cgroups;
mod clocks;
mod machine;
pub(crate) mod memory;
mod places;
mod processes;
mod sensors;
mod survey;
mod thermal;

use std::path::{Path, PathBuf};

pub(crate) use cgroups::{service_has_realtime_budget, shows_realtime_budgets};
pub(crate) use machine::describe;
#[cfg(feature = "watch")]
pub(crate) use processes::gpu_users;
pub(crate) use sensors::Sensors;
pub(crate) use survey::{survey, survey_powered_gpu};

/// The device tree ends its strings with a zero.
fn text(path: impl AsRef<Path>) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.trim_matches(|c: char| c == '\0' || c.is_whitespace()).into())
}

fn number(path: impl AsRef<Path>) -> Option<i64> {
    text(path)?.parse().ok()
}

fn count(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

fn flag(path: impl AsRef<Path>) -> Option<bool> {
    count(path).map(|value| value != 0)
}

/// In order, and none if the folder cannot be read.
fn entries(folder: impl AsRef<Path>, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| is_wanted(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

#[cfg(test)]
pub(crate) fn lay_out(root: &Path, files: &[(&str, &str)]) {
    for (path, contents) in files {
        std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), contents).unwrap();
    }
}

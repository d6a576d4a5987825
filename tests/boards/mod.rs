//! The `/proc`, `/sys` and `/etc` of four Jetson boards, to be laid out in a temporary folder.
//!
//! Each line of a board's file is `file = contents`, `link -> target`, or a comment after `#`.

use std::fs;
use std::path::Path;

pub(crate) const NANO: &str = include_str!("nano.txt");
pub(crate) const XAVIER: &str = include_str!("xavier.txt");
pub(crate) const ORIN: &str = include_str!("orin.txt");
pub(crate) const THOR: &str = include_str!("thor.txt");
pub(crate) const BOARDS: [(&str, &str); 4] =
    [("nano", NANO), ("xavier", XAVIER), ("orin", ORIN), ("thor", THOR)];

pub(crate) const DEVFREQ: &str = "sys/class/devfreq";
pub(crate) const DEVFREQ_TO_COME: &str = "sys/class/devfreq-to-come";

/// Creates the files of a `board`, and returns their root.
pub(crate) fn lay_out(board: &str) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for line in board.lines().filter(|line| !line.starts_with('#')) {
        let (name, rest) = line.split_once(' ').unwrap();
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if let Some(target) = rest.strip_prefix("-> ") {
            std::os::unix::fs::symlink(target, path).unwrap();
        } else {
            let escaped = rest.strip_prefix('=').unwrap().trim();
            let contents = escaped.replace("\\n", "\n").replace("\\0", "\0");
            fs::write(path, contents + "\n").unwrap();
        }
    }
    root
}

/// Makes a board look as if its GPU had not been powered on since the boot. Renaming
/// `DEVFREQ_TO_COME` to `DEVFREQ` then does what the driver does at the first power-on.
pub(crate) fn hide_devfreq(root: &Path) {
    fs::rename(root.join(DEVFREQ), root.join(DEVFREQ_TO_COME)).unwrap();
}

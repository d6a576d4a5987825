//! Checks that the released names, on which users' scripts, programs and dashboards rely, still
//! exist. The lists in this folder hold them. `scripts/check_api.sh` guards the Rust API.

mod c_interface;
mod command;
mod library;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

type Entries = BTreeSet<String>;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns the lines of a list, apart from blank lines and comments.
fn read_list(name: &str) -> Entries {
    let text = std::fs::read_to_string(in_repository("tests/released").join(name)).unwrap();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let entries: Entries = lines.map(String::from).collect();
    assert!(!entries.is_empty(), "tests/released/{name} is empty");
    entries
}

/// Fails if the product lacks an entry of the list. The product may have more than is listed.
#[track_caller]
fn assert_all_kept(list: &str, product_has: impl Fn(&str) -> bool) {
    let missing: Vec<_> = read_list(list).into_iter().filter(|entry| !product_has(entry)).collect();
    assert!(
        missing.is_empty(),
        "These entries of tests/released/{list} were removed or changed. Users rely on them, so \
         restore them in the code, and leave the list as it is:\n{}",
        missing.join("\n")
    );
}

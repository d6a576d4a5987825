//! Checks the source's structure: the layers of `docs/dev/architecture.md`, and no import cycles.

mod imports;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use imports::{Crate, Graph};

/// The library's modules, lowest layer first. Each may use only those in the rows above it.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["sys", "image"],
    &["plan"],
    &["memory", "timing"],
    &["board", "raw"],
    &["source", "backend"],
    &["diagnose"],
    &["recording"],
    &["report"],
    &["monitor"],
    &["pipeline"],
    &["options", "tools"],
    &["run"],
    &["lib"],
];

/// `monitor` must be usable without a pipeline, so it may not use these, although they lie lower.
const HIDDEN_FROM_MONITOR: [&str; 5] = ["plan", "memory", "raw", "source", "backend"];

const CRATE_ROOTS: [&str; 4] =
    ["src/lib.rs", "src/cli/main.rs", "src/tools/watch/injected/lib.rs", "capi/src/lib.rs"];

fn read_crate(root: &str) -> Crate {
    Crate::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root))
}

/// Returns the top-level module that a file belongs to.
fn module_of(file: &Path) -> &str {
    file.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs")
}

fn layer_of(module: &str) -> usize {
    let layer = LAYERS.iter().position(|row| row.contains(&module));
    layer.unwrap_or_else(|| panic!("give `{module}` a row in LAYERS and in architecture.md"))
}

fn may_use(user: &str, used: &str) -> bool {
    let is_hidden = user == "monitor" && HIDDEN_FROM_MONITOR.contains(&used);
    let is_lower = layer_of(used) < layer_of(user);
    user == used || (is_lower && !is_hidden)
}

/// Describes each use of one file by another for which `is_wrong` holds.
fn wrong_uses(graph: &Graph, is_wrong: impl Fn(&PathBuf, &PathBuf) -> bool) -> Vec<String> {
    let mut uses = Vec::new();
    for (file, used_files) in graph {
        for used in used_files {
            if is_wrong(file, used) {
                uses.push(format!("{} uses {}", file.display(), used.display()));
            }
        }
    }
    uses
}

fn layer_violations(graph: &Graph) -> Vec<String> {
    wrong_uses(graph, |file, used| !may_use(module_of(file), module_of(used)))
}

/// Returns the files that `start` uses, directly or through others.
fn reachable_from<'a>(graph: &'a Graph, start: &Path) -> BTreeSet<&'a PathBuf> {
    let mut reached = BTreeSet::new();
    let mut pending = Vec::from_iter(&graph[start]);
    while let Some(file) = pending.pop() {
        if reached.insert(file) {
            pending.extend(&graph[file]);
        }
    }
    reached
}

/// Returns each use that is part of a cycle.
fn uses_in_cycles(graph: &Graph) -> Vec<String> {
    wrong_uses(graph, |file, used| reachable_from(graph, used).contains(file))
}

#[test]
fn each_module_uses_only_lower_layers() {
    let graph = read_crate("src/lib.rs").uses_and_re_exports();
    let violations = layer_violations(&graph);
    assert!(violations.is_empty(), "{violations:#?}");

    let found: BTreeSet<_> = graph.keys().map(|file| module_of(file)).collect();
    assert_eq!(found, BTreeSet::from_iter(LAYERS.concat()));
}

#[test]
fn no_files_use_each_other_in_a_cycle() {
    for root in CRATE_ROOTS {
        let graph = read_crate(root).uses();
        assert!(graph.values().any(|used| !used.is_empty()), "no use was found under {root}");
        let uses = uses_in_cycles(&graph);
        assert!(uses.is_empty(), "under {root}: {uses:#?}");
    }
}

#[test]
fn a_cycle_through_a_re_export_and_a_use_of_a_higher_layer_are_noticed() {
    let files = [
        ("lib.rs", "mod base; mod plan; mod sys;"),
        ("base.rs", "pub fn now() { println!(\"{}\", crate::plan::Layout::SIZE); }"),
        ("plan/mod.rs", "mod layout; pub use layout::Layout;"),
        ("plan/layout.rs", "use crate::base; pub struct Layout; fn start() { base::now(); }"),
        ("sys.rs", "#[cfg(test)] mod tests { use crate::plan::Layout; }"),
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("plan")).unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }

    let graph = Crate::read(&folder.path().join("lib.rs")).uses();
    let upward = "base.rs uses plan/layout.rs";
    assert_eq!(layer_violations(&graph), [upward]);
    assert_eq!(uses_in_cycles(&graph), [upward, "plan/layout.rs uses base.rs"]);
}

//! Decides which existing files a report may replace: only an empty file or an earlier report.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read};
use std::path::Path;

use crate::{Recording, Source};
use serde::de::IgnoredAny;

use super::identity::{FileId, is_stderr, is_stdout};

/// The first bytes of a run's JSON, a CSV and a trace. They identify even a file that is cut off.
const REPORT_PREFIXES: [&str; 3] = [
    "{\n  \"schema\": 1,\n  \"version\": ",
    "source,frame,fate,time_unix_ms,",
    "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[",
];
const HTML_TITLE: &str = "<title>steadyframe: ";
const HEAD_BYTES: u64 = 1024;
/// The JSON of each subcommand has the field `schema`, and one of these pairs of fields.
const JSON_FIELDS: [[&str; 2]; 8] = [
    ["verdict", "causes"],
    ["regressions", "times_us"],
    ["processes", "exit_status"],
    ["findings", "board"],
    ["cameras", "errors"],
    ["checks", "passed"],
    ["drills", "passed"],
    ["ways", "kernels"],
];
/// The most JSON that is parsed. It is several times the size of the largest report.
const MAX_JSON_BYTES: u64 = 256 << 20;

/// Describes the file at `path` if a report must not replace it. `inputs` are the files that the
/// subcommand reads.
pub(super) fn describe_if_protected(path: &Path, inputs: &[Metadata]) -> Option<&'static str> {
    let existing = path.metadata().ok()?;
    if !existing.is_file() || path == Path::new("-") {
        return None;
    }
    if inputs.iter().any(|input| FileId::of(input) == FileId::of(&existing)) {
        Some("the source or the config file")
    } else if Recording::is_at(path) {
        Some("a recording")
    } else if Source::is_saved_at(path) {
        Some("saved frames")
    } else if existing.len() == 0 || is_stdout(path) || is_stderr(path) {
        None
    } else {
        match is_report(path) {
            Ok(true) => None,
            Ok(false) => Some("a file that is no report of steadyframe's"),
            Err(_) => Some("a file that cannot be read, and may be no report"),
        }
    }
}

fn is_report(path: &Path) -> io::Result<bool> {
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    let head = String::from_utf8_lossy(&head);
    let is_html_report = head.starts_with("<!DOCTYPE html>") && head.contains(HTML_TITLE);
    if is_html_report || REPORT_PREFIXES.iter().any(|prefix| head.starts_with(prefix)) {
        return Ok(true);
    }

    // Other JSON is known by its fields, which survive reformatting by a tool such as `jq`.
    let json = BufReader::new(File::open(path)?.take(MAX_JSON_BYTES));
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_reader(json).unwrap_or_default();
    let has_pair = |pair: &[&str; 2]| pair.iter().all(|&name| fields.contains_key(name));
    Ok(fields.contains_key("schema") && JSON_FIELDS.iter().any(has_pair))
}

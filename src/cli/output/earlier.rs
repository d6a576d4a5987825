//! Tells an earlier report of ours, which may be replaced, from any other file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::de::IgnoredAny;

/// How a run's JSON, a CSV and a trace begin, even if they are cut off.
const BEGINNINGS: [&str; 3] = [
    "{\n  \"schema\": 1,\n  \"version\": ",
    "source,frame,fate,time_unix_ms,",
    "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[",
];
const PAGE_TITLE: &str = "<title>steadyframe: ";
const HEAD_BYTES: u64 = 1024;
/// Beside `schema`, the JSON of each subcommand has one of these pairs.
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
/// Several times the largest report.
const LARGEST_JSON: u64 = 256 << 20;

pub(super) fn is_report(path: &Path) -> io::Result<bool> {
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    let head = String::from_utf8_lossy(&head);
    let is_page = head.starts_with("<!DOCTYPE html>") && head.contains(PAGE_TITLE);
    if is_page || BEGINNINGS.iter().any(|beginning| head.starts_with(beginning)) {
        return Ok(true);
    }
    let json = BufReader::new(File::open(path)?.take(LARGEST_JSON));
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_reader(json).unwrap_or_default();
    let has = |name: &&str| fields.contains_key(*name);
    Ok(has(&"schema") && JSON_FIELDS.iter().any(|pair| pair.iter().all(has)))
}

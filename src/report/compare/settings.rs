//! Finds the settings that differ between two runs.

use serde_json::{Value, json};

use super::change::{Change, NamedValues, of_each_source, pair_by_name};
use crate::base::time::Micros;
use crate::report::checkup;
use crate::report::model::{Summaries, Summary};
use crate::timing::SourceInfo;

/// The fields of a source that are not compared. They say how a setting came about or what the run
/// found, and recordings of release 1 lack them.
const IGNORED_SOURCE_FIELDS: [&str; 4] = ["kind", "assumed", "slow_rate", "early_silence_us"];

pub(super) fn changes(before: &Summaries, after: &Summaries) -> Vec<Change<Value>> {
    let mut changes = if source_names(before) == source_names(after) {
        pair_by_name(of_each_source(before, of_source), of_each_source(after, of_source))
    } else {
        pair_by_name(with_sources_in_one_line(before), with_sources_in_one_line(after))
    };
    changes.retain(|change| change.before != change.after && !is_unrecorded(change));
    changes
}

/// Returns whether a setting of the picture or of a tensor is missing from one run. Either that run is
/// of release 1, which recorded none, or it lacks the tensor, which `branches` shows.
fn is_unrecorded(Change { name, before, after }: &Change<Value>) -> bool {
    let is_optional = name.contains("tensor ") || name.ends_with("picture");
    is_optional && (before.is_null() || after.is_null())
}

fn source_names(run: &Summaries) -> Vec<&str> {
    run.sources().iter().map(|source| source.info.source.name.as_str()).collect()
}

/// Returns one setting that describes all sources, and the first source's pipeline settings.
fn with_sources_in_one_line(run: &Summaries) -> NamedValues<Value> {
    let describe = |source: &Summary| {
        let SourceInfo { name, width, height, format, fps, .. } = &source.info.source;
        format!("{name} ({width}x{height} {format} at {fps:.1} fps)")
    };
    let sources: Vec<_> = run.sources().iter().map(describe).collect();
    let mut settings = vec![("sources".into(), sources.join(", ").into())];
    settings.extend(of_pipeline(&run.combined));
    settings
}

fn of_source(source: &Summary) -> NamedValues<Value> {
    let mut described = json!(source.info.source);
    if let Some(lens) = &source.info.source.lens {
        // Thirty numbers would hide the other changes, so a checksum stands for them.
        let checksum = crc32fast::hash(described["lens"].to_string().as_bytes());
        described["lens"] = format!("{} ({checksum:08x})", lens.model).into();
    }
    let mut own_settings = fields(described);
    own_settings.retain(|(name, _)| !IGNORED_SOURCE_FIELDS.contains(&name.as_str()));
    [of_pipeline(source), own_settings].concat()
}

/// Returns the settings of the pipeline and of the machine.
fn of_pipeline(summary: &Summary) -> NamedValues<Value> {
    let info = &summary.info;
    let loan_deadline = summary.loans.as_ref().map(|loans| Micros(loans.deadline_us).to_string());
    let general = json!({
        "version": info.version,
        "backend": info.backend,
        "device": info.device,
        "submit": info.submit,
        "deadline": Micros::of(info.deadline).to_string(),
        "end_to_end_deadline": loan_deadline,
        "sync_tolerance": info.sets.as_ref().map(|sets| Micros::of(sets.tolerance).to_string()),
    });
    let mut board = json!({});
    for finding in checkup::findings_of_run(info) {
        board[format!("board {}", finding.name)] = json!(finding.status);
    }
    let mut work = json!(info.work);
    work["tensors"].take();
    for tensor in info.work.tensors() {
        let mut described = json!(tensor);
        described["region"] = tensor.region.as_deref().unwrap_or("whole").into();
        // The map follows from the other settings.
        described["affine"].take();
        for (key, value) in fields(described) {
            work[format!("tensor {} {key}", tensor.name)] = value;
        }
    }
    let groups = [general, board, work, json!(info.scheduling), json!(info.machine)];
    groups.into_iter().flat_map(fields).collect()
}

fn fields(object: Value) -> NamedValues<Value> {
    match object {
        Value::Object(fields) => fields.into_iter().collect(),
        _ => Vec::new(),
    }
}

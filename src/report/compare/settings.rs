//! The settings of a run, as they are compared.

use serde_json::{Value, json};

use crate::base::time::micros;
use crate::report::summary::Summary;
use crate::report::{Report, plan, text};
use crate::timing::SourceInfo;

/// These say how a setting came about, or what the run found, and release 1 has none of them.
const NO_SETTINGS: [&str; 4] = ["kind", "assumed", "slow_rate", "early_silence_us"];

pub(super) fn have_same_sources([before, after]: [&Report; 2]) -> bool {
    let names = |report: &Report| -> Vec<_> {
        report.parts().iter().map(|part| part.info.source.name.clone()).collect()
    };
    names(before) == names(after)
}

/// For runs with different sources: those in one line, and the other settings of the first.
pub(super) fn with_sources_as_one(report: &Report) -> Vec<(String, Value)> {
    let describe = |part: &Summary| {
        let SourceInfo { name, width, height, format, fps, .. } = &part.info.source;
        format!("{name} ({width}x{height} {format} at {fps:.1} fps)")
    };
    let sources: Vec<_> = report.parts().iter().map(describe).collect();
    [vec![("sources".into(), sources.join(", ").into())], of_run(&report.whole)].concat()
}

pub(super) fn of_source(part: &Summary) -> Vec<(String, Value)> {
    let mut own = fields([json!(part.info.source)]);
    own.retain(|(name, _)| !NO_SETTINGS.contains(&name.as_str()));
    [of_run(part), own].concat()
}

fn of_run(run: &Summary) -> Vec<(String, Value)> {
    let info = &run.info;
    let own = json!({
        "version": info.version,
        "backend": info.backend,
        "device": info.device,
        "submit": info.submit,
        "deadline": text::time(Some(micros(info.deadline))),
        "end_to_end_deadline": run.loans.as_ref().map(|loans| text::time(Some(loans.deadline_us))),
    });
    let findings = plan::findings(info).into_iter();
    let board = findings.map(|it| (format!("board {}", it.name), json!(it.status))).collect();
    fields([
        own,
        Value::Object(board),
        json!(info.work),
        json!(info.scheduling),
        json!(info.machine),
    ])
}

fn fields<const N: usize>(objects: [Value; N]) -> Vec<(String, Value)> {
    let fields = objects.iter().filter_map(Value::as_object).flatten();
    fields.map(|(name, value)| (name.clone(), value.clone())).collect()
}

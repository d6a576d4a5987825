//! Compares the pipelines that flags build with those that the library's own calls build.
#![allow(unsafe_code)]

use std::time::Duration;

use clap::Parser;

use super::{ConsumerOptions, PipelineOptions};
use crate::{Backend, Pipeline, Source, Submit};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct WithoutConsumer {
    #[command(flatten)]
    options: PipelineOptions,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct WithConsumer {
    #[command(flatten)]
    options: PipelineOptions,
    #[command(flatten)]
    consumer: ConsumerOptions,
}

fn build_with_consumer(flags: &str) -> Vec<Pipeline> {
    let parsed = WithConsumer::try_parse_from(flags.split_whitespace()).unwrap();
    // SAFETY: no test names a kernel.
    unsafe { parsed.options.build(Some(&parsed.consumer)) }
}

fn build_without_consumer(flags: &str) -> Vec<Pipeline> {
    let options = WithoutConsumer::try_parse_from(flags.split_whitespace()).unwrap().options;
    // SAFETY: no test names a kernel.
    unsafe { options.build(None) }
}

#[track_caller]
fn assert_same(built: &[Pipeline], expected: &[Pipeline]) {
    assert_eq!(format!("{built:?}"), format!("{expected:?}"));
}

#[test]
fn the_defaults_are_the_librarys() {
    let expected = [Pipeline::new(Source::synthetic())];
    assert_same(&build_with_consumer(""), &expected);
    assert_same(&build_without_consumer(""), &expected);
}

#[test]
fn a_sources_settings_override_the_runs_and_only_the_first_source_records() {
    let flags = "--source synthetic --source b=synthetic,fps=60,deadline=2ms,cpu=3,save=b.frames \
                 --fps 30 --deadline 8ms --cpu 1 --frames 5 --duration 2s --unpaced --backend cpu \
                 --submit graph --record a.sfr --record-limit 20MB --overwrite";
    let shared = |source| {
        Pipeline::new(source)
            .frames(5)
            .duration(Duration::from_secs(2))
            .unpaced(true)
            .backend(Backend::Cpu)
            .submit(Submit::Graph)
            .overwrite(true)
    };
    let first = shared(Source::synthetic().fps(30.0))
        .deadline(Duration::from_millis(8))
        .cpu(1)
        .record("a.sfr")
        .record_limit(20_000_000);
    let second = shared(Source::synthetic().name("b").fps(60.0))
        .deadline(Duration::from_millis(2))
        .cpu(3)
        .save("b.frames");
    let expected = [first, second];
    assert_same(&build_with_consumer(flags), &expected);
    assert_same(&build_without_consumer(flags), &expected);
}

#[test]
fn the_consumers_options_reach_the_pipeline() {
    let flags =
        "--end-to-end-deadline 9ms --max-loans 4 --keep-all --early stats,tensor --tell-overdue";
    let expected = Pipeline::new(Source::synthetic())
        .end_to_end_deadline(Duration::from_millis(9))
        .max_loans(4)
        .keep(..)
        .early("stats")
        .early("tensor")
        .tell_overdue(true);
    assert_same(&build_with_consumer(flags), &[expected]);
}

#[test]
fn fed_is_a_keyword_only_with_a_consumer() {
    let flags = "--source a=fed --source fed-in-place";
    let fed = [Source::fed().name("a"), Source::fed_in_place()];
    assert_same(&build_with_consumer(flags), &fed.map(Pipeline::new));
    let files = [Source::file("fed").name("a"), Source::file("fed-in-place")];
    assert_same(&build_without_consumer(flags), &files.map(Pipeline::new));
}

#[test]
#[cfg(feature = "publish")]
fn each_of_several_sources_is_published_under_its_name_or_its_index() {
    let unnamed = Pipeline::new(Source::synthetic());
    let named = Pipeline::new(Source::synthetic().name("left"));
    let one = "--publish robot --source left=synthetic";
    assert_same(&build_with_consumer(one), &[named.clone().publish("robot")]);
    let two = format!("{one} --source synthetic");
    assert_same(
        &build_with_consumer(&two),
        &[named.publish("robot/left"), unnamed.publish("robot/1")],
    );
}

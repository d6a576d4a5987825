//! Runs on a machine with little memory.

use super::*;
use crate::pipeline::Hooks;
use crate::testing::cuda::Gpu;
use crate::{Error, ErrorKind};

/// 4 capture buffers of 8 MB and 4 pictures of 21 MB, for each source.
fn prepare(sources: usize, available_mb: u64, hooks: Hooks) -> Result<(), Error> {
    let root = tempfile::tempdir().unwrap();
    let meminfo = format!("MemAvailable: {} kB", available_mb * 1_000_000 / 1024);
    crate::board::lay_out(root.path(), &[("proc/meminfo", &meminfo)]);
    let source =
        || Pipeline::new(Source::synthetic().size(2048, 2048)).branches([crate::Branch::Stats]);
    let pipeline = (0..sources).map(|_| source()).reduce(Pipeline::beside).unwrap();
    pipeline.prepare_with(Hooks { root: root.path().into(), ..hooks }).map(drop)
}

#[test]
fn all_sources_are_counted_before_the_first_takes_its_memory() {
    let script = Script::on(Gpu::XAVIER_NX);
    let error = prepare(16, 2000, script.driver()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::System);
    assert_says(error, &["this run needs 2", "are left on this machine", "fewer sources"]);
    assert!(!script.take_log().iter().any(|step| step.contains("Alloc")));
}

#[test]
fn pictures_count_only_where_the_gpu_shares_the_hosts_memory() {
    let fits = |gpu, available_mb| prepare(1, available_mb, Script::on(gpu).driver()).is_ok();
    assert!(!fits(Gpu::XAVIER_NX, 100) && fits(Gpu::XAVIER_NX, 150));
    assert!(fits(Gpu { is_integrated: false, ..Gpu::XAVIER_NX }, 100));
}

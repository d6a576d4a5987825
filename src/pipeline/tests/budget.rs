//! Runs on a machine with little memory.

use super::*;
use crate::board::lay_out;
use crate::testing::cuda::Gpu;
use crate::{Error, Ready};

/// Prepares sources that each need 4 capture buffers of 8 MB and 4 pictures of 21 MB.
fn prepare(sources: usize, available_mb: u64, script: &'static Script) -> Result<Ready, Error> {
    let root = tempfile::tempdir().unwrap();
    let meminfo = format!("MemAvailable: {} kB", available_mb * 1_000_000 / 1024);
    lay_out(root.path(), &[("proc/meminfo", &meminfo)]);

    let one = Pipeline::new(Source::synthetic().size(2048, 2048)).branches([Branch::Stats]);
    let all = std::iter::repeat_n(one, sources).reduce(Pipeline::beside).unwrap();
    all.prepare_with(Hooks { root: root.path().into(), ..script.driver() })
}

#[test]
fn all_sources_are_counted_before_the_first_takes_its_memory() {
    let script = Script::on(Gpu::XAVIER_NX);
    let error = prepare(16, 2000, script).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::System);
    assert_says(error, &["this run needs 2", "are left on this machine", "fewer sources"]);
    assert!(!script.take_log().iter().any(|step| step.contains("Alloc")));
}

#[test]
fn pictures_count_only_where_the_gpu_shares_the_hosts_memory() {
    let fits = |gpu, available_mb| prepare(1, available_mb, Script::on(gpu)).is_ok();
    assert!(!fits(Gpu::XAVIER_NX, 100));
    assert!(fits(Gpu::XAVIER_NX, 150));
    assert!(fits(Gpu { is_integrated: false, ..Gpu::XAVIER_NX }, 100));
}

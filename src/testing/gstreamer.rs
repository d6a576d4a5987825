//! The environment of a test that needs GStreamer. `scripts/check_gstreamer.sh` builds the helpers,
//! and says which GStreamer to use. The tests of the command compile this file too.

use std::path::PathBuf;
use std::process::Command;

/// Returns the folder that has the RTSP server and the mock of NVMM.
pub(crate) fn helpers() -> PathBuf {
    std::env::var_os("STEADYFRAME_TEST_GSTREAMER").expect("run `make test-gstreamer`").into()
}

/// Returns the prefix of GStreamer 1.14, if the tests are to use that in place of the system's.
pub(crate) fn oldest_prefix() -> Option<PathBuf> {
    std::env::var_os("STEADYFRAME_TEST_GSTREAMER_PREFIX").map(PathBuf::from)
}

/// Has `command` use the GStreamer under test, with the mocks of a Jetson's elements.
pub(crate) fn set_environment(command: &mut Command) -> &mut Command {
    let helpers = helpers();
    let mut libraries = vec![helpers.clone()];
    let mut registry = "registry.bin";
    if let Some(prefix) = oldest_prefix() {
        command.env("GST_PLUGIN_SYSTEM_PATH", prefix.join("lib/gstreamer-1.0"));
        libraries.push(prefix.join("lib"));
        registry = "registry-1.14.bin";
    }
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
    command
        .env("GST_PLUGIN_PATH", helpers.join("plugins"))
        .env("GST_REGISTRY", helpers.join(registry))
}

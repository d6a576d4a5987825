//! Warnings for Nano, TX1 and TX2, whose CPU reads mapped memory without its caches.

use crate::pipeline::settings::Settings;
use crate::plan::{Branch, Layout, OutputRegion};

/// A result up to this size is not worth a warning. `corners` and `stats` stay below it at 4K.
const SMALL_RESULT_BYTES: usize = 64 << 10;

const CAUSE: &str = "mapped memory, which this board's CPU reads slowly, without its caches";

/// Returns a warning for each large thing that the CPU is likely to read from mapped memory.
pub(super) fn warnings(settings: &Settings, layout: &Layout) -> Vec<String> {
    let mut warnings: Vec<_> = layout.regions.iter().filter_map(warning_for).collect();
    if settings.saved_to.is_some() {
        warnings.push(format!(
            "--save copies each frame out of {CAUSE}: if frames are missing from the file, lower \
             --fps or --size"
        ));
    }
    warnings
}

fn warning_for(region: &OutputRegion) -> Option<String> {
    let bytes = region.bytes.len();
    if region.on_device || bytes <= SMALL_RESULT_BYTES {
        return None;
    }
    let remedy = match region.branch {
        Some(Branch::Tensor) if region.name != Branch::Tensor.name() => {
            "If the CPU reads it, as --publish and --dump do, give it memory=device and have it \
             copied out; `steadyframe bench --only reads` compares the ways"
        }
        Some(Branch::Tensor) => {
            "If the CPU reads it, as --publish and --dump do, use --tensor-memory device and have \
             it copied out; `steadyframe bench --only reads` compares the ways"
        }
        _ => "Copy it to ordinary memory in one piece before the CPU works on it",
    };
    Some(format!("the result of {} is {bytes} bytes of {CAUSE}. {remedy}", region.name))
}

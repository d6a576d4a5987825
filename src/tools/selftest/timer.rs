//! The GPU's timer, from which the kernels' stamps come. Its step and its rate differ by board.

use std::sync::Arc;
use std::time::Duration;

use super::bench::Bench;
use super::{Shown, cases, wrong};
use crate::base::error::Result;
use crate::base::time;
use crate::image::PixelFormat;
use crate::sys::cuda::Context;

const JOBS: usize = 100;
const PAUSE: Duration = Duration::from_millis(5);

pub(super) fn check(gpu: &Arc<Context>) -> Result<Shown> {
    let layout = cases::layout(PixelFormat::Yuyv, (64, 64), 0)?;
    let mut bench = Bench::on_gpu(gpu, &layout, |_| {})?;
    let [_, scene, _] = cases::pictures(&layout.frame);
    let mut stamps = Vec::new();
    let mut sightings = Vec::new();
    for _ in 0..JOBS {
        std::thread::sleep(PAUSE);
        let began_at = time::now();
        bench.process(&scene)?;
        let took = time::now() - began_at;
        let first = stamps.len();
        stamps.extend(bench.last_slot().stamps().take(layout.stage_count()).flatten());
        sightings.push((took, began_at, stamps[first]));
    }
    // The quickest jobs tie the two clocks most closely.
    let [early, late] = [&sightings[..JOBS / 4], &sightings[3 * JOBS / 4..]]
        .map(|some| some.iter().min().copied().unwrap_or_default());
    if late.2 <= early.2 {
        return Err(wrong("the GPU's timer does not advance, so kernels cannot be timed".into()));
    }
    let rate = (late.2 - early.2) as f64 / (late.1 - early.1) as f64;
    stamps.sort_unstable();
    let step = stamps.windows(2).map(|pair| pair[1] - pair[0]).fold(0, common_divisor);
    let least =
        stamps.windows(2).map(|pair| pair[1] - pair[0]).filter(|&gap| gap > 0).min().unwrap_or(0);
    Ok(Shown::That(format!(
        "it runs at {rate:.3} times the host's rate, in units of {step} ns; the least step seen was {least} ns"
    )))
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

//! The check `timer`: it measures the GPU's timer, from which the kernels' stamps come. The timer's
//! step and rate differ from board to board.

use std::sync::Arc;
use std::time::Duration;

use super::cases;
use super::check::{Outcome, failure};
use super::harness::Harness;
use crate::base::error::Result;
use crate::base::time::{self, Nanos};
use crate::sys::cuda::Context;

const JOBS: usize = 100;
const PAUSE: Duration = Duration::from_millis(5);

/// The start of one job, on both clocks.
#[derive(Clone, Copy, Default)]
struct Sample {
    host_time: Nanos,
    gpu_time: u64,
    /// How long the job took. The two readings are at most this far apart.
    duration: Nanos,
}

pub(super) fn check(gpu: &Arc<Context>) -> Result<Outcome> {
    let layout = cases::small_layout()?;
    let mut harness = Harness::on_gpu(gpu, &layout, |_| {})?;
    let scene = cases::scene(&layout.frame);
    let mut stamps = Vec::new();
    let mut samples = Vec::new();
    for _ in 0..JOBS {
        std::thread::sleep(PAUSE);
        let host_time = time::now();
        harness.process(&scene)?;
        let duration = time::now() - host_time;
        let first_stamp = stamps.len();
        stamps.extend(harness.last_slot().stamps().take(layout.stage_count()).flatten());
        samples.push(Sample { host_time, gpu_time: stamps[first_stamp], duration });
    }

    let early = quickest(&samples[..JOBS / 4]);
    let late = quickest(&samples[3 * JOBS / 4..]);
    if late.gpu_time <= early.gpu_time {
        return Err(failure("the GPU's timer does not advance, so kernels cannot be timed".into()));
    }
    let rate = (late.gpu_time - early.gpu_time) as f64 / (late.host_time - early.host_time) as f64;

    stamps.sort_unstable();
    let steps = || stamps.windows(2).map(|pair| pair[1] - pair[0]);
    let unit = steps().fold(0, greatest_common_divisor);
    let least = steps().filter(|&step| step > 0).min().unwrap_or(0);
    Ok(Outcome::Passed(format!(
        "it runs at {rate:.3} times the host's rate, in units of {unit} ns; the least step seen was {least} ns"
    )))
}

/// Returns the quickest job, which ties the two clocks together most closely.
fn quickest(samples: &[Sample]) -> Sample {
    samples.iter().copied().min_by_key(|sample| sample.duration).unwrap_or_default()
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

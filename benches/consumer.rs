//! Measures how soon a Rust loop sees a frame, and what a span costs it. It prints JSON, which
//! `benches/python_loop.py` sets beside the same figures for C and Python.

use std::time::{Duration, Instant};

use steadyframe::{Error, MonitorBuilder, Next, Pipeline, Source};

const FRAMES: u64 = 600;
const SPANS: usize = 2000;
/// A span of this length makes the timer read the thread's counters.
const LONG_SPAN: Duration = Duration::from_micros(200);

fn median_us(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e6
}

#[allow(unsafe_code)]
fn monotonic() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Returns what `time` adds to work of this length.
fn span_cost_us(length: Duration, time: impl Fn(&mut dyn FnMut())) -> f64 {
    let measure = |_| {
        let mut inside = Duration::ZERO;
        let start = Instant::now();
        time(&mut || {
            let start = Instant::now();
            while inside < length {
                inside = start.elapsed();
            }
        });
        start.elapsed() - inside
    };
    median_us((0..SPANS).map(measure).collect())
}

fn main() -> Result<(), Error> {
    let source = Source::synthetic().size(1280, 720).fps(60.0);
    let pipeline = Pipeline::new(source).end_to_end_deadline(Duration::from_secs(1));
    let mut live = pipeline.frames(FRAMES).prepare()?.start();
    let mut delays = Vec::with_capacity(FRAMES as usize);
    let mut last_frame = None;
    while let Next::Frame(frame) = live.wait(Duration::MAX)? {
        delays.push(monotonic().saturating_sub(frame.captured_at_monotonic() + frame.latency()));
        if frame.number() == FRAMES - 1 {
            last_frame = Some(frame);
        }
    }
    let loan = last_frame.expect("the last results wait for the consumer");
    let monitor = MonitorBuilder::new(Duration::from_secs(60)).start()?;
    let frame = monitor.frame();
    let figures = serde_json::json!({
        "delay": median_us(delays),
        "empty span of a loan": span_cost_us(Duration::ZERO, |work| loan.time("a", work)),
        "long span of a loan": span_cost_us(LONG_SPAN, |work| loan.time("a", work)),
        "empty span of a monitor": span_cost_us(Duration::ZERO, |work| frame.time("a", work)),
        "long span of a monitor": span_cost_us(LONG_SPAN, |work| frame.time("a", work)),
    });
    println!("{figures}");
    Ok(())
}

//! Borrows each frame's results: `cargo run --release --example consume [FILE.y4m]`.

use std::time::Duration;

use steadyframe::{Error, Next, Pipeline, Source, TensorSpec, TensorType};

fn main() -> Result<(), Error> {
    let source = match std::env::args_os().nth(1) {
        Some(path) => Source::file(path),
        None => Source::synthetic(),
    };
    let ready = Pipeline::new(source)
        .tensor(TensorSpec::new(640, 384).element(TensorType::F32))
        .deadline(Duration::from_millis(20))
        .duration(Duration::from_secs(1))
        .prepare()?;

    let mut live = ready.start();
    loop {
        let frame = match live.wait(Duration::from_millis(100))? {
            Next::Frame(frame) => frame,
            Next::End => break,
            _ => continue,
        };
        print!("frame {:>2} after {:>8.1?}", frame.number(), frame.latency());
        if let Some(corners) = frame.corners() {
            print!(", {} corners", corners.count());
        }
        if let Some(stats) = frame.stats() {
            print!(", mean luma {:.1}", stats.mean_luma());
        }
        // A network would read these elements, where the backend wrote them.
        if let Some(elements) = frame.tensor().and_then(|tensor| tensor.as_f32()) {
            print!(", {} elements", elements.len());
        }
        println!();
    }
    println!("\n{}", live.stop()?);
    Ok(())
}

//! Measures how much steadyframe's own timing and counting add to a frame's processing time. It needs
//! a GPU: `cargo bench --features bench`.

fn main() -> Result<(), steadyframe::Error> {
    // At a camera's pace the caches are cold. A higher rate gives more frames, and so a more
    // precise result.
    for (fps, frames) in [(60.0, 4800), (500.0, 12_000)] {
        print!("{}", steadyframe::measure_overhead(fps, frames)?);
    }
    Ok(())
}

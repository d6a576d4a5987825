//! A kernel of one's own, with a typed result: `cargo run --release --example centroid`. It needs a GPU
//! and NVRTC.
#![allow(unsafe_code)]

use std::time::Duration;

use steadyframe::{Error, Kernel, Pipeline, Plain, Source};

/// `Centroid::Result` in centroid.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Centroid {
    x: f32,
    y: f32,
    pixels: u32,
    frames: u32,
}

// SAFETY: it is four numbers, with no gaps.
unsafe impl Plain for Centroid {}

fn main() -> Result<(), Error> {
    // SAFETY: it writes only its result and its state.
    let kernel = unsafe { Kernel::from_cuda("centroid", include_str!("centroid.cu")) };
    let pipeline = Pipeline::new(Source::synthetic()).kernel(kernel.parameters(200_u32));

    let report = pipeline.duration(Duration::from_secs(1)).prepare()?.run(|frame| {
        let Centroid { x, y, pixels, frames } =
            frame.result("centroid").expect("the structs are alike");
        println!("{frames:>3}: {pixels} bright pixels around {x:.1}, {y:.1}");
    })?;
    println!("\n{report}");
    Ok(())
}

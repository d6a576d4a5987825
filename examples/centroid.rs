//! Runs a custom kernel and reads its result as a struct: `cargo run --release --example centroid`.
//! This example needs a GPU and NVRTC.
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

// SAFETY: the struct is four numbers, with no padding.
unsafe impl Plain for Centroid {}

fn main() -> Result<(), Error> {
    // SAFETY: the kernel writes only its result and its state.
    let kernel = unsafe { Kernel::from_cuda("centroid", include_str!("centroid.cu")) };
    let pipeline = Pipeline::new(Source::synthetic()).kernel(kernel.parameters(200_u32));

    let report = pipeline.duration(Duration::from_secs(1)).prepare()?.run(|frame| {
        let Centroid { x, y, pixels, frames } =
            frame.result("centroid").expect("both structs have the same size");
        println!("{frames:>3}: {pixels} bright pixels around {x:.1}, {y:.1}");
    })?;
    println!("\n{report}");
    Ok(())
}

//! Names the library for the loader.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsteadyframe.so.1");
}

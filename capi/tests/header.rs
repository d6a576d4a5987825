//! Checks that the committed header is the one that the source generates, or rewrites it.

use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let bindings = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_root_or_default(crate_folder))
        .with_src(crate_folder.join("src/lib.rs"))
        .generate()
        .unwrap();
    let mut generated = Vec::new();
    bindings.write(&mut generated);

    let path = crate_folder.join("../include/steadyframe.h");
    if std::env::var_os("STEADYFRAME_WRITE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == generated, "run `make header`, and commit the result");
}

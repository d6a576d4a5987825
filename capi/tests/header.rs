//! The committed header is the one that the source gives.

#[test]
fn the_header_is_up_to_date() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut fresh = Vec::new();
    let builder =
        cbindgen::Builder::new().with_config(cbindgen::Config::from_root_or_default(folder));
    builder.with_src(folder.join("src/lib.rs")).generate().unwrap().write(&mut fresh);
    let path = folder.join("../include/steadyframe.h");
    if std::env::var_os("STEADYFRAME_WRITE_HEADER").is_some() {
        std::fs::write(&path, &fresh).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == fresh, "run `make header`, and commit the result");
}

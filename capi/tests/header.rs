//! The C headers are what the source says. `make docs` rewrites them.

use std::path::Path;
use std::{env, fs};

fn check(folder: &str, source: &str, header: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(folder);
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join(source));
    let mut text = Vec::new();
    builder.generate().unwrap().write(&mut text);
    let path = root.join(header);
    if env::var_os("REGENERATE").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert!(fs::read(path).unwrap() == text, "{folder}/{header} is stale: make docs");
}

#[test]
fn the_header_matches_the_source() {
    check("capi", "src/lib.rs", "include/toroid.h");
}

#[test]
fn the_header_of_the_btl_shims_matches_the_source() {
    check("mpi-btl", "src/ffi.rs", "shim/toroid_btl.h");
}

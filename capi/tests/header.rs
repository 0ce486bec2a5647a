//! `include/toroid.h` is what the source says. `make docs` rewrites it.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_matches_the_source() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    let path = root.join("include/toroid.h");
    if env::var_os("REGENERATE").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(fs::read(path).unwrap() == header, "capi/include/toroid.h is stale: make docs");
}

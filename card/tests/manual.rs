//! `docs/hardware.md` is what the definitions say. `make docs` rewrites it.

use std::{env, fs};

#[test]
fn the_hardware_manual_matches_the_contract() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/hardware.md");
    let manual = toroid_card::manual::render();
    assert!(!manual.contains("{{"), "manual.md names a table that does not exist");
    if env::var_os("REGENERATE").is_some() {
        fs::write(path, &manual).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == manual, "docs/hardware.md is stale: make docs");
}

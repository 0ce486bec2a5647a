//! Linker options for `libtoroid`.

fn main() {
    println!(
        "cargo::rustc-cdylib-link-arg=-Wl,-soname,libtoroid.so.{}",
        env!("CARGO_PKG_VERSION_MAJOR")
    );
    // The library has threads of its own, so `dlclose` must leave its code in place.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}

//! The long soak: ten million packets over links that damage frames, fail and heal.

#[path = "../tests/routed/soak.rs"]
mod soak;

fn main() {
    let packets = 10_000_000;
    let report = soak::soak("3x3x3".parse().unwrap(), packets, 1);
    println!("{packets} packets arrived once, whole and in order: {report:?}");
}

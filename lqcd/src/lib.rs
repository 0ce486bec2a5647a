//! Lattice QCD on Toroid: a Wilson solver as the reference application, and QMP for existing codes.
//!
//! QMP has no Rust interface. Its C functions are defined here and exported by `libtoroid`; they
//! are declared in `include/qmp.h`.
//!
//! The crate is built on `toroid-rdma`, and knows nothing of cards or fabrics.

mod qmp;
pub mod wilson;

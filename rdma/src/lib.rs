//! One-sided transfers between the ranks of a job on a 3D torus.
//!
//! Each rank opens an [`Endpoint`], registers [`Buffer`]s, and tells its peers their ids. They then
//! [`put`](Endpoint::put) into them and [`get`](Endpoint::get) from them, and both sides learn of
//! it from [`Event`]s. `toroid run` starts a job of processes; [`run_as_threads`] runs one inside a
//! test.
//!
//! ```
//! use toroid_rdma::{Axis, Endpoint, EventKind, Options, Permission, Result, run_as_threads};
//!
//! let results = run_as_threads("3x1x1".parse::<toroid_rdma::Torus>()?, || -> Result<u32> {
//!     let endpoint = Endpoint::init()?;
//!     let inbox = endpoint.alloc(4)?;
//!     let ids = endpoint.allgather(&endpoint.register(&inbox, Permission::ReadWrite)?)?;
//!
//!     let next = endpoint.neighbor(Axis::X, 1);
//!     let greeting = endpoint.rank().0.to_ne_bytes();
//!     endpoint.put(&greeting, ids[next.index()], 0, Options::new().no_local_event())?;
//!     assert_eq!(endpoint.wait_event()?.kind, EventKind::Written);
//!
//!     endpoint.finalize()?;
//!     Ok(inbox.load(0))
//! })?;
//! assert_eq!(results.into_iter().collect::<Result<Vec<_>>>()?, [2, 0, 1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The crate is built on the driver. Only its `fabric` module picks what is behind the bus.

mod biased;
mod endpoint;
mod error;
mod event;
mod fabric;
mod firehose;
pub mod foreign;
mod halo;
mod job;
pub mod launch;
mod layout;
pub mod map_file;
mod memory;
mod network;
mod options;
mod placement;
pub mod schedule;
pub mod settings;
pub mod table;
mod thread;
pub mod trace;

pub use endpoint::{
    Atomic, Exchange, Number, Operation, Packer, Refused, Routes, Team, Word, strided,
};
pub use endpoint::{CardReport, Endpoint, Loan, MAX_OUTSTANDING};
pub use error::{Error, ErrorKind, Result};
pub use event::{BufferId, Event, EventKind};
pub use fabric::{Distance, Fabric, prefetch};
pub use halo::{Block, Lattice, MAX_DIMS};
pub use job::{Coordinator, RankStatus, run_as_threads};
pub use layout::{Axis, Layout, Rank};
pub use memory::{Buffer, PinReport, Slice, Source};
pub use options::{Options, Permission};
pub use settings::Settings;
pub use thread::spawn as spawn_thread;
pub use toroid_card::combine::{Op, Scalar};
pub use toroid_card::host::{INLINE_BYTES, POLLABLE_BYTES};
pub use toroid_card::piece::{MAX_PIECES, Piece};
pub use toroid_card::registers::SCRATCH_REGISTERS;
pub use toroid_card::{Node, Port, Torus, copy};
pub use toroid_driver::{ContextReport, LinkReport, Rings};
pub use toroid_firmware_model::process::PinCost;
pub use toroid_firmware_model::router::FaultSpec;

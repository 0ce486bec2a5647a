//! The hardware contract: what a Toroid card is, to the host and to other cards.
//!
//! Registers, descriptors, events and packets are each defined once, here, and
//! [`manual::render`] turns those definitions into `docs/hardware.md`. The driver and the model
//! share nothing else. This crate does no I/O and knows neither of them.

#![allow(clippy::result_unit_err, reason = "bitfield-struct generates such setters")]

#[cfg(not(all(target_endian = "little", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("Toroid runs on x86-64 and little-endian AArch64");

#[macro_use]
pub mod spec;

pub mod atomic;
pub mod barrier;
pub mod buffer;
pub mod bus;
pub mod combine;
mod copy;
pub mod descriptor;
pub mod event;
pub mod frame;
pub mod host;
pub mod inline;
pub mod manual;
pub mod packet;
pub mod pci;
pub mod piece;
pub mod registers;
pub mod ring;
pub mod torus;

pub use buffer::{BufferKey, BufferKind};
pub use bus::{Access, Bus, BusError, ContextBus, ContextId, Interrupt, Iova};
pub use copy::{CACHED_BYTES, copy, copy_shared};
pub use descriptor::{Descriptor, Opcode};
pub use event::{Event, EventKind, Status};
pub use packet::{Class, Packet, PacketKind};
pub use torus::{Node, Port, Torus};

//! Open MPI's byte transfer layer (BTL) on the RDMA API.
//!
//! A [`Transport`] carries tagged messages through rings that senders put into and receivers poll,
//! and passes puts, gets and atomics through to the endpoint. The C shims in `shim/` adapt it to
//! each Open MPI's structs, by way of the `ffi` module.
//!
//! It knows neither those structs nor the fabric.

mod ffi;
mod one_sided;
mod ring;
mod transport;
mod turn;

pub use one_sided::{Region, Remote};
pub use ring::{MAX_HEADER, MAX_MESSAGE, Message};
pub use transport::{Config, Ticket, Transport, Upcalls};

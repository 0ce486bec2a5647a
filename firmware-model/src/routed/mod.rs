//! The `routed` fabric: every packet goes hop by hop through the [`router`](crate::router).
//!
//! From the top: a [`RoutedWire`] gives an engine its connections, which number, keep and resend
//! packets from end to end. A [`Station`] moves them between those, a router and its [`Cable`]s. A
//! [`Keeper`] gives the station its time and its turns: [`RoutedBus`] for one rank of a job, and
//! [`LocalTorus`] for every card of a torus in one process.

mod bus;
mod cable;
mod connection;
mod keeper;
mod links;
mod local;
mod parcel;
mod ring_cable;
mod socket;
mod station;
mod tether;
mod transport;
mod wire;

use std::time::Duration;

pub use bus::{ROUTER_PANEL, RankKeeper, RoutedBus};
pub use cable::{Cable, MAX_FRAME_BYTES};
pub use connection::PATIENCE;
pub use local::{LocalCard, LocalTorus, LocalWire};
pub use station::{MAX_STATIONS, Seat, Station};
pub use wire::{Keeper, RoutedLink, RoutedWire};

/// The least time between two ticks of a station.
const TICK: Duration = Duration::from_micros(100);

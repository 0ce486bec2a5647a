//! The cases, by topic. One that pins down a row of the table of faults starts with that row.

mod atomics;
mod collectives;
mod costs;
mod deaths;
mod firehose;
mod flush;
mod halos;
mod huge;
mod jobs;
mod memory;
mod pieces;
mod pressure;
mod protection;
mod random;
mod runs;
mod sends;
mod staleness;
mod teams;
mod transfers;
mod waiting;

use crate::case::Case;

pub fn topics() -> Vec<(&'static str, Vec<Case>)> {
    vec![
        ("transfers", transfers::cases()),
        ("atomics", atomics::cases()),
        ("pieces", pieces::cases()),
        ("sends", sends::cases()),
        ("flush", flush::cases()),
        ("protection", protection::cases()),
        ("memory", memory::cases()),
        ("firehose", firehose::cases()),
        ("staleness", staleness::cases()),
        ("pressure", pressure::cases()),
        ("random", random::cases()),
        ("collectives", collectives::cases()),
        ("teams", teams::cases()),
        ("runs", runs::cases()),
        ("halos", halos::cases()),
        ("waiting", waiting::cases()),
        ("jobs", jobs::cases()),
        ("deaths", deaths::cases()),
        ("costs", costs::cases()),
        ("huge", huge::cases()),
    ]
}

/// What nearly every case uses.
mod prelude {
    pub use std::time::{Duration, Instant};

    pub use toroid_rdma::EventKind::*;
    pub use toroid_rdma::{
        Buffer, BufferId, Endpoint, ErrorKind, Event, Options, Permission, Rank,
    };

    pub(crate) use crate::case::{Case, Path, case};
    pub use crate::member::*;
}

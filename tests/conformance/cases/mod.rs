//! The cases, by topic. One that pins down a row of the table of faults starts with that row.

mod transfers;

use crate::case::Case;

pub fn topics() -> Vec<(&'static str, Vec<Case>)> {
    vec![("transfers", transfers::cases())]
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

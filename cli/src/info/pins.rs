//! What the ranks of running jobs have pinned.

use std::io::{self, Write};

use serde::Serialize;
use toroid_firmware_model::process::{FileAddress, find_memfds};
use toroid_rdma::PinReport;
use toroid_rdma::launch::Membership;

/// One budget of one process.
#[derive(Serialize)]
pub struct Pins {
    pid: u32,
    rank: Option<u32>,
    #[serde(flatten, with = "Counts")]
    counts: PinReport,
}

#[derive(Serialize)]
#[serde(remote = "PinReport")]
struct Counts {
    hits: u64,
    misses: u64,
    moves: u64,
    local_hits: u64,
    local_misses: u64,
    evictions: u64,
    invalidations: u64,
    pinned_bytes: u64,
    peak_bytes: u64,
    limit_bytes: u64,
}

pub fn of_running_jobs() -> Vec<Pins> {
    let read = |(file, _): (FileAddress, _)| {
        let (pid, counts) = (file.pid, PinReport::read_from(file.path().as_ref()).ok()?);
        Some(Pins { pid, rank: Membership::of(pid).map(|of| of.rank.0), counts })
    };
    find_memfds(PinReport::FILE_NAME).filter_map(read).collect()
}

pub fn print(out: &mut impl Write, all: &[Pins]) -> io::Result<()> {
    let fields = "pid rank hits misses moves local_hits local_misses evictions invalidations \
                  pinned_bytes peak_bytes limit_bytes";
    if !all.is_empty() {
        writeln!(out, "\nPinned memory")?;
    }
    super::print_table(out, &fields.split(' ').collect::<Vec<_>>(), all)
}

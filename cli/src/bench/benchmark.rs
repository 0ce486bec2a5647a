//! What a benchmark is.

use std::time::Duration;

use anyhow::Result;
use toroid_rdma::Endpoint;

use super::mailbox::Memory;

/// A table with a row for each size, and the code that measures a row.
pub struct Benchmark {
    /// Its name on the command line.
    pub name: &'static str,
    pub title: &'static str,
    /// What one sample is, and anything else needed to read the table. It may have several lines.
    pub method: &'static str,
    /// Whether a bare `toroid bench` runs it.
    pub by_default: bool,
    pub fewest_ranks: u32,
    pub scale: Scale,
    /// The default sizes, as a user would write them.
    pub sizes: &'static str,
    pub largest: usize,
    pub columns: &'static [Column],
    /// The label of the plot's vertical axis.
    pub quantity: &'static str,
    /// Every rank calls it for each size. Rank 0's answer has a figure for each column.
    pub measure: fn(&Trial<'_>, usize) -> Result<Vec<f64>>,
}

/// What a benchmark's sizes count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    /// Bytes in a message.
    Bytes,
    /// Sites along a lattice's edge.
    Edge,
    /// Sites of the whole lattice. There is one size, which `--lattice` gives.
    Sites,
    /// Bytes that messages are spread over.
    WorkingSet,
    /// Entries in a table.
    Entries,
}

pub struct Column {
    /// Its name in JSON.
    pub key: &'static str,
    pub heading: &'static str,
    pub decimals: usize,
    /// Its name in the plot's legend, if it is drawn.
    pub curve: Option<&'static str>,
}

impl Column {
    pub const SAMPLES: Column = Column::new("samples", "Samples", 0);

    pub const fn new(key: &'static str, heading: &'static str, decimals: usize) -> Column {
        Column { key, heading, decimals, curve: None }
    }

    pub const fn drawn_as(self, curve: &'static str) -> Column {
        Column { curve: Some(curve), ..self }
    }
}

/// What a rank measures with.
pub struct Trial<'a> {
    pub endpoint: &'a Endpoint,
    pub memory: Memory,
    /// How long to take samples for each figure.
    pub time: Duration,
    pub lattice: [usize; 4],
    pub seed: u64,
}

//! The published comparison of ways to register memory, and what Firehose's hits cost.

pub mod hit_cost;
pub mod hit_rates;
pub mod rivals;

use anyhow::Result;
use toroid_rdma::{
    Buffer, BufferId, Endpoint, Fabric, Options, Permission, PinCost, Settings, Slice,
};

use crate::bench::benchmark::Benchmark;

/// What `toroid bench register` runs after timing the card's registers.
pub const ALL: [&Benchmark; 4] =
    [&rivals::WORKING_SETS, &rivals::SMALL_PUTS, &hit_rates::BENCHMARK, &hit_cost::BENCHMARK];

/// What a rank that uses Firehose may pin.
const BUDGET: usize = 8 << 20;

/// The size of a bucket at that budget and above.
const BUCKET: usize = 64 << 10;

const SILENT: Options = Options::new().no_local_event().no_remote_event();

/// A model pins for nothing, which would leave nothing to compare.
pub fn configure(benchmark: &Benchmark, settings: &mut Settings) {
    let compares = [rivals::WORKING_SETS.name, rivals::SMALL_PUTS.name].contains(&benchmark.name);
    if compares && settings.fabric != Fabric::Vfio {
        settings.pin_cost.get_or_insert(PinCost::MYRINET);
    }
}

/// Ordinary memory that starts on a bucket, and is too large to be pinned whole within the budget.
struct Window {
    memory: Buffer,
    start: usize,
}

impl Window {
    fn new(len: usize) -> Window {
        let memory = Buffer::from(vec![0; len.max(BUDGET) + BUCKET]);
        Window { start: memory.as_ptr().align_offset(BUCKET), memory }
    }

    fn part(&self, offset: usize, len: usize) -> Slice<'_> {
        self.memory.slice(self.start + offset..self.start + offset + len)
    }

    /// Registers all of it, and returns every rank's id.
    fn share(&self, endpoint: &Endpoint) -> Result<Vec<BufferId>> {
        let id = endpoint.register(self.memory.slice(self.start..), Permission::ReadWrite)?;
        Ok(endpoint.allgather(&id)?)
    }
}

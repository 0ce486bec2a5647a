//! Where the cases run: a fabric, and how much it can take.

use std::time::Duration;

use toroid_rdma::settings::Bytes;
use toroid_rdma::{Fabric, Settings};

use crate::case::{Case, Start};

/// Names the targets to run, with commas between.
const TARGETS: &str = "TOROID_TEST_TARGETS";

/// It needs every rank to be one copy from every other.
const RUNS_AHEAD: &str = "a_root_runs_ahead";

pub const ALL: &[Target] = &[DIRECT, ROUTED, DAMAGED, LIMITED, VFIO, HOSTS];

const DIRECT: Target = Target {
    name: "direct",
    configure: |settings| settings.fabric = Fabric::Direct,
    by_default: true,
    max_nodes: u32::MAX,
    max_ranks: u32::MAX,
    max_bytes: usize::MAX,
    thinning: 1,
    threads: true,
    counted: true,
    batched: false,
    left_out: &[],
    timeout: Duration::from_secs(60),
};

const ROUTED: Target = Target {
    name: "routed",
    configure: |settings| settings.fabric = Fabric::Routed,
    thinning: 4,
    left_out: &[RUNS_AHEAD],
    ..DIRECT
};

/// One frame in twenty is corrupted or dropped, on every link.
const DAMAGED: Target = Target {
    name: "damaged",
    configure: |settings| {
        settings.fabric = Fabric::Routed;
        settings.faults = ["corrupt=2.5%", "drop=2.5%"].map(|spec| spec.parse().unwrap()).into();
    },
    max_bytes: 0,
    counted: false,
    ..ROUTED
};

/// Nearly every buffer is paged, and every long transfer goes in parts.
const LIMITED: Target = Target {
    name: "limited",
    configure: |settings| {
        (settings.fabric, settings.pin_limit) = (Fabric::Direct, Some(Bytes(1 << 20)))
    },
    max_bytes: 0,
    ..ROUTED
};

/// Two cabled PCIe cards, such as those of the guest. A job takes them whole, so run one trial at
/// a time.
const VFIO: Target = Target {
    name: "vfio",
    configure: |settings| settings.fabric = Fabric::Vfio,
    by_default: false,
    max_nodes: 2,
    max_ranks: 8,
    max_bytes: 0,
    thinning: 16,
    counted: false,
    batched: true,
    ..DIRECT
};

/// Ranks on several hosts, which `tests/hosts` starts with mpirun.
pub const HOSTS: Target = Target {
    name: "hosts",
    by_default: false,
    max_ranks: 12,
    max_bytes: 0,
    thinning: 16,
    threads: false,
    counted: false,
    // Ranks are placed by host.
    left_out: &["ranks_are_numbered_x_first", RUNS_AHEAD],
    ..DIRECT
};

pub struct Target {
    pub name: &'static str,
    /// Turns the default settings for a case's layout into this target's.
    pub configure: fn(&mut Settings),
    /// Whether it runs when none is named.
    pub by_default: bool,
    pub max_nodes: u32,
    pub max_ranks: u32,
    /// The most memory that a case may take on one rank. Every case may take [`Case::BYTES`].
    pub max_bytes: usize,
    /// Counts of transfers are divided by this.
    pub thinning: usize,
    /// Whether a job can be the threads of one process.
    pub threads: bool,
    /// Whether a warm transfer is held to the counts of system calls and allocations.
    pub counted: bool,
    /// Whether a topic's trials share a job when all are run. Each job waits for its cards to reset.
    pub batched: bool,
    /// How the names start of the cases that do not apply.
    pub left_out: &'static [&'static str],
    /// A trial that takes longer has hung.
    pub timeout: Duration,
}

impl Target {
    pub fn fits(&self, case: &Case) -> bool {
        case.layout.torus().node_count() <= self.max_nodes
            && case.layout.size() <= self.max_ranks
            && case.bytes <= self.max_bytes.max(Case::BYTES)
            && (case.start != Start::Threads || self.threads)
            && (!case.counted || self.counted)
            && !self.left_out.iter().any(|name| case.name.starts_with(name))
    }

    pub fn settings(&self, case: &Case) -> Settings {
        let mut settings = Settings::new(case.layout);
        (self.configure)(&mut settings);
        settings
    }
}

pub fn chosen() -> Vec<&'static Target> {
    let Ok(names) = std::env::var(TARGETS) else {
        return ALL.iter().filter(|target| target.by_default).collect();
    };
    let known: Vec<_> = ALL.iter().map(|target| target.name).collect();
    let find = |name: &str| {
        let target = ALL.iter().find(|target| target.name == name.trim());
        target.unwrap_or_else(|| panic!("{TARGETS} names `{name}`: choose among {known:?}"))
    };
    names.split(',').map(find).collect()
}

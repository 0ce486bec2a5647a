//! The flags that describe a job, for every subcommand that starts one.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use toroid_rdma::launch::{Binding, Launch};
use toroid_rdma::map_file::MapFile;
use toroid_rdma::{Fabric, FaultSpec, Layout, PinCost, Settings, Torus, settings};

/// How many ranks there are, and where.
#[derive(clap::Args, Clone)]
pub struct Shape {
    /// How many ranks to start, on the torus closest to a cube
    #[arg(short = 'n', long, value_name = "N", env = settings::RANKS, value_parser = rank_count)]
    ranks: Option<u32>,
    /// The shape of the torus, such as 4x4x2
    #[arg(long, value_name = "XxYxZ", env = settings::TORUS)]
    torus: Option<Torus>,
    /// How many ranks share each card [default: 1]
    #[arg(long, value_name = "K", env = settings::RANKS_PER_NODE)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    ranks_per_node: Option<u32>,
}

fn rank_count(text: &str) -> Result<u32> {
    // This is how mpirun's `-np` arrives.
    ensure!(text != "p", "write -n, not -np");
    text.parse().ok().filter(|&count| count > 0).context("write a whole number from 1 up")
}

impl Shape {
    /// The ranks, the torus and the ranks a node, as far as the flags give them.
    pub fn given(&self) -> (Option<u32>, Option<Torus>, Option<u32>) {
        (self.ranks, self.torus, self.ranks_per_node)
    }

    /// The layout that the flags ask for, or else that on the given torus.
    pub fn layout_or(&self, default: Torus) -> Result<Layout> {
        let per_node = self.ranks_per_node.unwrap_or(1);
        let torus = match (self.torus, self.ranks) {
            (Some(torus), _) => torus,
            (None, Some(ranks)) => {
                ensure!(
                    ranks.is_multiple_of(per_node),
                    "-n {ranks} is not a multiple of --ranks-per-node {per_node}"
                );
                Torus::balanced(ranks / per_node)?
            }
            (None, None) => default,
        };
        let layout = Layout::new(torus, per_node)?;
        let (size, ranks) = (layout.size(), self.ranks.unwrap_or(layout.size()));
        ensure!(
            ranks == size,
            "-n {ranks} contradicts --torus {torus}, which holds {size} ranks at {per_node} a node"
        );
        Ok(layout)
    }

    /// The layout of a map, which the flags need not repeat and must not contradict.
    pub fn layout_of(&self, map: &MapFile) -> Result<Layout> {
        let layout = map.layout(self.torus.map_or_else(|| map.torus(), Ok)?)?;
        let (size, per_node) = (layout.size(), layout.ranks_per_node());
        for (flag, given, mapped) in
            [("-n", self.ranks, size), ("--ranks-per-node", self.ranks_per_node, per_node)]
        {
            let given = given.unwrap_or(mapped);
            ensure!(
                given == mapped,
                "{flag} {given} contradicts the map, which has {size} ranks at {per_node} a node"
            );
        }
        Ok(layout)
    }
}

/// What the ranks run on.
#[derive(clap::Args, Clone)]
pub struct Machine {
    /// What moves the bytes [default: vfio if a card is bound, or else direct]
    #[arg(long, value_name = "F", env = settings::FABRIC)]
    fabric: Option<Fabric>,
    #[command(flatten)]
    injection: Injection,
    /// The most memory that each rank may pin, such as 1MiB [default: what the system allows]
    #[arg(long, value_name = "SIZE", env = settings::PIN_LIMIT)]
    pin_limit: Option<settings::Bytes>,
    /// The time that a modelled card takes to pin a page and to unpin a range, such as 40us,6ms
    #[arg(long, value_name = "PIN,UNPIN", env = settings::PIN_COST)]
    pin_cost: Option<PinCost>,
    /// Record every rank's calls in this file, for `toroid trace`, `toroid sim` and `toroid map`
    #[arg(long, value_name = "FILE", env = settings::TRACE)]
    trace: Option<PathBuf>,
    /// Whether each rank is tied to its share of the CPUs
    #[arg(long, value_name = "auto|none", env = settings::BIND, default_value = "auto")]
    bind: Binding,
}

/// What is to go wrong with the links.
#[derive(clap::Args, Clone)]
pub struct Injection {
    /// A fault to inject on modelled links (the routed fabric): corrupt=0.01, drop=0.01 or down=1,0,2:+x, each
    /// perhaps followed by @50ms or @50ms..2s
    #[arg(long = "fault", value_name = "SPEC", env = settings::FAULTS, value_delimiter = ';')]
    pub faults: Vec<FaultSpec>,
    /// Decides which frames the faults hit, and a benchmark's random fields
    #[arg(long, value_name = "N", env = settings::SEED, default_value_t = 0)]
    pub seed: u64,
}

impl Machine {
    /// The settings of a job of this layout.
    pub fn settings(&self, layout: Layout) -> Result<Settings> {
        let mut settings = Settings::new(layout);
        settings.fabric = self.fabric.map_or_else(Fabric::detect, Ok)?;
        (settings.faults, settings.seed) = (self.injection.faults.clone(), self.injection.seed);
        (settings.pin_limit, settings.pin_cost) = (self.pin_limit, self.pin_cost);
        settings.check()?;
        Ok(settings)
    }

    /// A job of this layout, ready to run.
    pub fn launch(&self, layout: Layout, program: impl Into<OsString>) -> Result<Launch> {
        let mut launch = Launch::new(self.settings(layout)?, program);
        launch.binding = self.bind;
        // A rank may change its folder.
        launch.settings.trace = self.trace.as_ref().map(std::path::absolute).transpose()?;
        let is_text = launch.settings.trace.iter().all(|path| path.to_str().is_some());
        ensure!(is_text, "the path of a trace must be UTF-8");
        Ok(launch)
    }
}

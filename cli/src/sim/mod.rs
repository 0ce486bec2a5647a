//! `toroid sim`. It describes a machine, has the simulator run something on it, and shows the result.

mod loads;
mod lqcd;
mod meter;
mod patterns;
mod replay;
mod study;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use toroid_rdma::map_file::MapFile;
use toroid_rdma::{Layout, Torus};
use toroid_sim::{Machine, Noise, Profile};

use crate::job::{Injection, Shape};
use crate::output;
use study::Outputs;
pub use study::columns;

const LONGEST_RECORDING: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(mut_arg("ranks", |it| it.help("How many ranks there are, on the torus closest to a cube")))]
#[command(mut_arg("seed", |it| it.help("Decides the traffic, the faults and the phases of the noise")))]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    patterns: patterns::Args,
    #[command(flatten)]
    replay: replay::Args,
    #[command(flatten)]
    shape: Shape,
    /// Place the ranks by this file, as `toroid map` writes it
    #[arg(long, value_name = "FILE", conflicts_with = "ranks_per_node")]
    map: Option<PathBuf>,
    #[command(flatten)]
    hardware: Hardware,
    #[command(flatten)]
    injection: Injection,
    /// Put each ring on one virtual channel, to see the deadlock that the other prevents
    #[arg(long)]
    no_deadlock_avoidance: bool,
    /// Print the settings in effect, as a profile to edit, and simulate nothing
    #[arg(long, visible_alias = "print-profile", conflicts_with_all = ["plot", "report", "links"])]
    print_settings: bool,
    #[command(flatten)]
    outputs: Outputs,
}

/// What each node is like.
#[derive(clap::Args)]
struct Hardware {
    /// The machine's figures: apenet+, gen5 (hypothetical) or a TOML file
    #[arg(long, value_name = "NAME|FILE", default_value = "apenet+")]
    profile: String,
    /// System noise, at a random phase on each node: a pause and its period, such as 25us/1ms, or a
    /// file from `toroid sim noise`
    #[arg(long, value_name = "PAUSE/PERIOD|FILE")]
    noise: Option<String>,
}

impl Hardware {
    /// What may name a file.
    fn paths(&self) -> [Option<&Path>; 2] {
        [Some(&self.profile), self.noise.as_ref()].map(|name| name.map(Path::new))
    }

    fn load(&self) -> Result<(Profile, Option<Noise>)> {
        Ok((Profile::find(&self.profile)?, self.noise.as_deref().map(Noise::find).transpose()?))
    }
}

#[derive(clap::Subcommand)]
enum Command {
    /// Predict the Wilson Dslash for each number of nodes and of GPUs a node
    Lqcd(lqcd::Args),
    /// Record this host's system noise, for --noise
    Noise {
        /// The CSV file to write
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        /// How long to record
        #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
        time: Duration,
    },
}

pub fn main(args: Args) -> Result<ExitCode> {
    match &args.command {
        Some(Command::Lqcd(args)) => lqcd::main(args)?,
        Some(Command::Noise { output, time }) => {
            ensure!(
                (Duration::from_millis(1)..=LONGEST_RECORDING).contains(time),
                "record for 1 ms to 10 minutes"
            );
            output::check_path(output)?;
            let noise = Noise::record(*time)?;
            output::write(output, &noise.to_string())?;
            writeln!(io::stdout(), "Measured on this host: {}", noise.summary())?;
        }
        None => args.simulate()?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn simulate(&self) -> Result<()> {
        let ([profile, noise], trace) = (self.hardware.paths(), self.replay.trace.as_deref());
        self.outputs.check(&[profile, noise, trace, self.map.as_deref()])?;
        if let Some(path) = trace {
            return self.replay(path);
        }
        self.replay.refuse_without_trace()?;
        let placed = match &self.map {
            Some(path) => self.shape.layout_of(&MapFile::open(path)?)?,
            None => self.shape.layout_or(Torus::new([8, 8, 8])?)?,
        };
        // A rank's neighbours in a pattern go by its number, wherever it is placed.
        let layout = Layout::new(placed.torus(), placed.ranks_per_node())?;
        let machine = self.machine(placed)?;
        if self.print_settings {
            return self.outputs.show_settings(&machine);
        }
        let pattern =
            self.patterns.pattern.context("say what to simulate, with --pattern or --trace")?;
        ensure!(
            self.map.is_none() || pattern.has_ranks(),
            "this pattern is of nodes: it takes no --map"
        );
        ensure!(
            layout.ranks_per_node() == 1 || pattern.has_ranks(),
            "this pattern is of nodes: it takes no --ranks-per-node, since --load is a whole node's"
        );
        self.patterns.study(pattern, machine, layout)?.show(&self.outputs)
    }

    fn machine(&self, layout: Layout) -> Result<Machine> {
        let (profile, noise) = self.hardware.load()?;
        Ok(Machine {
            faults: self.injection.faults.clone(),
            noise,
            seed: self.injection.seed,
            avoids_deadlock: !self.no_deadlock_avoidance,
            ..Machine::new(profile, layout)
        })
    }
}

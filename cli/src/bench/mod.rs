//! `toroid bench`. It starts itself as the ranks of a job, which send their figures up a pipe.
//!
//! The measuring is in `loops`, and knows nothing of the printing, which is in `report`.

mod benchmark;
mod gpu;
mod loops;
mod mailbox;
mod rank;
mod report;
pub mod sizes;
mod stopwatch;

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use toroid_lqcd::wilson::Partition;
use toroid_rdma::launch::{Keeper, Launch, Notice};
use toroid_rdma::{Layout, Rank, Settings, Torus};

use crate::job::{Machine, Shape};
use benchmark::{Benchmark, Scale};
use mailbox::Memory;
use rank::{Message, Plan};
use report::Report;
use sizes::{Lattice, Sizes};

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: pingpong bandwidth rate halo]
    #[arg(value_name = "BENCHMARK", value_parser = names(), ignore_case = true)]
    benchmarks: Vec<String>,
    /// Message sizes in bytes: a list such as 8,4K,1M, or a doubling range such as 1:64K
    #[arg(long, value_name = "LIST")]
    sizes: Option<Sizes>,
    /// Edges L of each rank's lattice, written like the sizes
    #[arg(long, value_name = "LIST")]
    edges: Option<Sizes>,
    /// The whole lattice of dslash [default: 8x8x8x16]
    #[arg(long, value_name = "XxYxZxT")]
    lattice: Option<Lattice>,
    /// Where the messages live
    #[arg(long, value_enum, default_value = "alloc", ignore_case = true)]
    memory: Memory,
    /// How long to take samples for each figure
    #[arg(long, default_value = "100ms", value_parser = humantime::parse_duration)]
    time: Duration,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Also draw the figures, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    machine: Machine,
    /// Be one of the ranks.
    #[arg(long, hide = true)]
    plan: Option<String>,
}

fn names() -> PossibleValuesParser {
    let all =
        loops::ALL.iter().map(|known| (known.name, known.title)).chain([(gpu::NAME, gpu::TITLE)]);
    all.map(|(name, title)| PossibleValue::new(name).help(title)).into()
}

/// Whether mpirun or srun has started this process as a rank.
pub fn is_launched() -> bool {
    std::env::var_os("PMIX_NAMESPACE").is_some()
}

pub fn main(args: Args) -> Result<ExitCode> {
    if let Some(plan) = &args.plan {
        return if plan == gpu::NAME {
            gpu::rank()
        } else {
            rank::main(&serde_json::from_str(plan)?)
        };
    }
    if args.benchmarks.iter().any(|name| name.eq_ignore_ascii_case(gpu::NAME)) {
        return gpu::main(&args);
    }
    let jobs = args.jobs()?;
    args.plot.as_deref().map(crate::output::check_plot_path).transpose()?;
    ensure!(
        jobs.len() == 1 || jobs[0].launch.settings.trace.is_none(),
        "a trace holds one job, and these benchmarks are {}: name one",
        jobs.len()
    );
    let rows = jobs.iter().map(|job| job.plan.sizes.len()).sum();
    if is_launched() {
        return args.join(&jobs, rows);
    }
    let keeper = Keeper::enter()?;
    let cpus = std::thread::available_parallelism().ok().map(usize::from);
    let mut report = Report::new(args.json, rows, cpus);
    for job in jobs {
        let status = job.run(&keeper, &mut report)?;
        if status != 0 {
            return Ok(status.into());
        }
    }
    report.finish(args.plot.as_deref())?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Is a rank of the job that mpirun or srun has started. Rank 0 prints.
    fn join(&self, jobs: &[Job], rows: usize) -> Result<ExitCode> {
        let mut own_report = None;
        for Job { benchmark, plan, .. } in jobs {
            rank::measure(plan, |endpoint, message| {
                let Benchmark { name, fewest_ranks, .. } = **benchmark;
                ensure!(
                    endpoint.size() >= fewest_ranks,
                    "{name} needs at least {fewest_ranks} ranks"
                );
                let (size, asked) = (endpoint.size(), self.shape.given().0);
                ensure!(
                    asked.is_none_or(|asked| asked == size),
                    "the launcher has started {size} ranks: give -n to it, not to toroid bench"
                );
                let report = own_report.get_or_insert_with(|| Report::new(self.json, rows, None));
                match message {
                    Message::Ready { modelled } => {
                        let mut settings = Settings::from_environment()?;
                        settings.layout = endpoint.layout();
                        report.begin(benchmark, &settings, plan.memory, modelled)?;
                    }
                    Message::Row(size, figures) => report.row(size, figures)?,
                    Message::Failure(..) => {}
                }
                Ok(())
            })?;
        }
        own_report.map(|report| report.finish(self.plot.as_deref())).transpose()?;
        Ok(ExitCode::SUCCESS)
    }

    fn jobs(&self) -> Result<Vec<Job>> {
        let mut chosen: Vec<_> = match &self.benchmarks[..] {
            [] => loops::ALL.iter().copied().filter(|known| known.by_default).collect(),
            names => names.iter().map(|name| loops::named(name)).collect::<Result<_>>()?,
        };
        // Their sizes mean other things than the registers' do, and they need a peer.
        if chosen.iter().any(|benchmark| benchmark.name == "register")
            && self.sizes.is_none()
            && self.layout()?.size() > 1
        {
            chosen.extend(loops::pinning::ALL);
        }
        for scale in [Scale::Bytes, Scale::Edge, Scale::Sites] {
            let (flag, given) = self.sizes_on(scale);
            let is_used = chosen.iter().any(|benchmark| self.sizes_on(benchmark.scale).0 == flag);
            ensure!(is_used || given.is_none(), "{} does not take {flag}", chosen[0].name);
        }
        chosen.into_iter().map(|benchmark| self.job(benchmark)).collect()
    }

    fn layout(&self) -> Result<Layout> {
        self.shape.layout_or(Torus::new([2, 1, 1])?)
    }

    fn sizes_on(&self, scale: Scale) -> (&str, Option<Sizes>) {
        match scale {
            Scale::Bytes | Scale::WorkingSet | Scale::Entries => ("--sizes", self.sizes.clone()),
            Scale::Edge => ("--edges", self.edges.clone()),
            Scale::Sites => ("--lattice", self.lattice.map(Lattice::sites)),
        }
    }

    fn job(&self, benchmark: &'static Benchmark) -> Result<Job> {
        let Benchmark { name, fewest_ranks, largest, .. } = *benchmark;
        let (flag, given) = self.sizes_on(benchmark.scale);
        let Sizes(sizes) = given.map_or_else(|| benchmark.sizes.parse(), Ok)?;
        let last = sizes[sizes.len() - 1];
        ensure!(last <= largest, "{name} takes {flag} up to {largest}, and {last} is more");
        let layout = self.layout()?;
        ensure!(layout.size() >= fewest_ranks, "{name} needs at least {fewest_ranks} ranks");

        let Lattice(lattice) = self.lattice.unwrap_or(Lattice([8, 8, 8, 16]));
        if benchmark.scale == Scale::Sites {
            Partition::new(layout, Rank(0), lattice)?;
            ensure!(matches!(self.memory, Memory::Alloc), "{name} does not take --memory");
        }

        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let mut launch = self.machine.launch(layout, program)?;
        loops::pinning::configure(benchmark, &mut launch.settings);
        let (memory, time, seed) = (self.memory, self.time, launch.settings.seed);
        let plan = Plan { name: name.into(), sizes, memory, time, lattice, seed };
        launch.args = vec!["bench".into(), "--plan".into(), serde_json::to_string(&plan)?.into()];
        Ok(Job { benchmark, plan, launch })
    }
}

struct Job {
    benchmark: &'static Benchmark,
    plan: Plan,
    launch: Launch,
}

impl Job {
    /// Returns the job's exit status, having said why if it is not 0.
    fn run(self, keeper: &Keeper, report: &mut Report) -> Result<u8> {
        let Job { benchmark, plan, mut launch } = self;
        let settings = launch.settings.clone();
        let (messages, output) = io::pipe()?;
        launch.output = Some(Arc::new(output.into()));
        let listen = || -> Result<Vec<(Rank, String)>> {
            let mut failures = Vec::new();
            for line in BufReader::new(messages).lines() {
                match serde_json::from_str(&line?)? {
                    Message::Ready { modelled } => {
                        report.begin(benchmark, &settings, plan.memory, modelled)?
                    }
                    Message::Row(size, figures) => report.row(size, figures)?,
                    Message::Failure(rank, cause) => failures.push((Rank(rank), cause)),
                }
            }
            Ok(failures)
        };
        let mut notices = Vec::new();
        let (status, failures) = std::thread::scope(|scope| {
            let listener = scope.spawn(listen);
            let status = launch.run_under(keeper, |notice| notices.push(notice));
            // It holds the pipe open.
            drop(launch);
            (status, listener.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        // If the listener gave up, the ranks only failed for want of it.
        let failures = failures?;
        for notice in notices {
            let (Notice::Failed(rank, _) | Notice::Deserted(rank)) = notice;
            report.abandon();
            let name = benchmark.name;
            match failures.iter().find(|(failed, _)| *failed == rank) {
                Some((_, cause)) => crate::complain(format_args!("{name}: rank {rank}: {cause}")),
                None => crate::complain(format_args!("{name}: {notice}")),
            }
        }
        Ok(status?)
    }
}

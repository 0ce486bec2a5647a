//! `toroid map`: a placement of tasks on the torus.

mod report;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use toroid_rdma::map_file::MapFile;
use toroid_rdma::table::Table;
use toroid_rdma::{Torus, settings};
use toroid_sim::map::{Options, Strategy, Tasks, place};
use toroid_sim::trace::Summary;

use crate::output;
use report::Report;

#[derive(clap::Args)]
pub struct Args {
    /// A trace, or a task graph with the columns from,to,bytes
    #[arg(value_name = "INPUT")]
    input: PathBuf,
    /// The shape of the torus, such as 8x8x8
    #[arg(long, value_name = "XxYxZ", env = settings::TORUS)]
    torus: Torus,
    /// Where to write the map, as task,x,y,z [default: only print its figures]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The tasks' loads, coordinates or both, with the columns task,load,x,y,z
    #[arg(long, value_name = "FILE")]
    tasks: Option<PathBuf>,
    /// The map that the tasks have now [default: in order, node by node]
    #[arg(long, value_name = "MAP")]
    from: Option<PathBuf>,
    /// Use only this strategy [default: the best of those that apply]
    #[arg(long, value_name = "NAME", value_parser = strategies(), ignore_case = true)]
    strategy: Option<Strategy>,
    /// Move at most N tasks, by the refine strategy
    #[arg(long, value_name = "N")]
    max_moves: Option<usize>,
    /// How far above the mean a node's load may be
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = percentage)]
    imbalance: f64,
    /// How many tasks a node may have [default: any if a task file gives a graph loads, or else equal]
    #[arg(long)]
    counts: Option<Counts>,
    /// Scales the time spent on the search, from 0.01 to 1000
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = effort)]
    effort: f64,
    /// The same seed gives the same map
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Counts {
    /// No more than an even share, as `toroid run` needs
    Equal,
    /// As many as its load allows
    Any,
}

fn strategies() -> impl TypedValueParser<Value = Strategy> {
    PossibleValuesParser::new(Strategy::ALL.map(Strategy::name)).try_map(|name| {
        let mut all = Strategy::ALL.into_iter();
        all.find(|it| it.name().eq_ignore_ascii_case(&name)).context("no such strategy")
    })
}

fn percentage(text: &str) -> Result<f64> {
    let number = text.trim_end_matches('%').trim().parse::<f64>().ok();
    let number = number.filter(|it| (0.0..=1000.0).contains(it));
    let percent = number.context("write a percentage from 0% to 1000%, such as 5%")?;
    ensure!(
        text.ends_with('%') || percent == 0.0 || percent >= 1.0,
        "write {percent}% or {}%",
        percent * 100.0
    );
    Ok(percent / 100.0)
}

fn effort(text: &str) -> Result<f64> {
    let factor = text.parse().ok().filter(|it| (0.01..=1000.0).contains(it));
    factor.context("write a number from 0.01 to 1000")
}

fn traced_tasks(path: &Path) -> Result<Tasks> {
    let summary = Summary::without_lines(path)?;
    crate::trace::warn(&summary.warnings);
    Ok(Tasks::from_trace(&summary))
}

/// A map file does not name its torus, so its readers take the smallest that has its nodes.
fn warn_if_smaller(torus: Torus, map: &str) -> Result<()> {
    let implied = MapFile::parse(Table::new("the map", map))?.torus()?;
    if implied != torus {
        crate::complain(format_args!(
            "warning: the map reaches only {implied}: give --torus {torus} to the commands that take it"
        ));
    }
    Ok(())
}

pub fn main(args: Args) -> Result<ExitCode> {
    let strategy = match (args.max_moves, args.strategy) {
        (None, strategy) => strategy,
        (Some(_), None | Some(Strategy::Refine)) => Some(Strategy::Refine),
        (Some(_), Some(other)) => bail!("--max-moves limits the refine strategy, not {other}"),
    };
    args.output.as_deref().map(output::check_path).transpose()?;
    // It may replace the map that it starts from.
    output::check_apart(&[args.output.as_deref()], &[Some(&args.input), args.tasks.as_deref()])?;
    let (torus, task_file) = (args.torus, args.tasks.as_deref().map(Table::open).transpose()?);
    let is_trace = toroid_rdma::trace::is_trace(&args.input);
    let tasks = match (is_trace, &task_file) {
        (false, _) => match Tasks::from_tables(&Table::open(&args.input)?, task_file.as_ref()) {
            Err(cause) if toroid_rdma::trace::is_pipe(&args.input) => {
                bail!("{cause}. A pipe is read as a task graph, so save a trace as a file")
            }
            tasks => tasks?,
        },
        (true, None) => traced_tasks(&args.input)?,
        (true, Some(task_file)) => traced_tasks(&args.input)?.with_task_file(task_file)?,
    };
    let start = args.from.map(|path| MapFile::open(&path)?.nodes(torus, tasks.numbers()));
    let are_ranks = is_trace || tasks.loads().is_none();
    let options = Options {
        strategy,
        start: start.transpose()?,
        equal_counts: args.counts.map_or(are_ranks, |counts| counts == Counts::Equal),
        tolerance: args.imbalance,
        max_moves: args.max_moves,
        effort: args.effort,
        seed: args.seed,
    };
    let mapping = place(&tasks, torus, &options)?;
    if let Some(path) = &args.output {
        let (mut text, numbers) = (Vec::new(), tasks.numbers().iter().copied());
        MapFile::write(&mut text, torus, numbers.zip(mapping.after.iter().copied()))?;
        let text = str::from_utf8(&text)?;
        output::write(path, text)?;
        warn_if_smaller(torus, text)?;
    }

    let (report, mut out) = (Report::new(&tasks, torus, &mapping), io::stdout().lock());
    match args.json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?,
        false => report.print(&mut out)?,
    }
    if report.after.imbalance > args.imbalance + 1e-6 && tasks.count() > report.nodes as usize {
        let cure = match strategy {
            Some(Strategy::Refine | Strategy::Diffusion) => "another strategy may do better",
            _ if options.equal_counts && tasks.loads().is_some() => "--counts any may do better",
            _ => "the tasks are too few or too unequal to share more evenly",
        };
        let percent = 100.0 * report.after.imbalance;
        crate::complain(format_args!("warning: the imbalance is {percent:.1}%: {cure}"));
    }
    Ok(ExitCode::SUCCESS)
}

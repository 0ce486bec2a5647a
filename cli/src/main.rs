//! The `toroid` command. It parses and prints; the work is in the libraries.
//!
//! Each subcommand is a module with an `Args` and a `main`. Print with `writeln!` and `?`, so that
//! a closed pipe ends the command quietly.

mod bench;
mod calibrate;
mod card;
mod doctor;
mod info;
mod job;
mod manual;
mod map;
mod mpirun;
mod output;
mod program;
mod run;
mod sim;
mod trace;
mod variables;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Runs, measures and inspects jobs on a 3D torus of network cards, modelled or real.
#[derive(Parser)]
#[command(name = "toroid", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program as the ranks of a job
    #[command(
        after_help = "Example:\n  toroid run --torus 2x2x2 -- ./solver --mass 0.01\n\nAn MPI program needs `toroid mpirun` instead."
    )]
    Run(run::Args),
    /// Run the mpirun on PATH, with Toroid as the only transport between ranks
    #[command(
        after_help = "The job's settings are variables, which `toroid help run` lists. Example:\n  TOROID_FABRIC=routed toroid mpirun -n 8 ./solver"
    )]
    Mpirun(mpirun::Args),
    /// Measure latency, bandwidth, message rate and halo exchange
    #[command(
        after_help = "Example:\n  toroid bench pingpong --sizes 8,4K:1M --fabric routed --plot speed.svg"
    )]
    Bench(bench::Args),
    /// Place tasks on the torus, from a trace or a task graph
    Map(map::Args),
    /// Predict time on a torus of real cards, packet by packet
    #[command(
        after_help = "Example:\n  toroid sim --torus 4x4x4 --pattern halo --bytes 768K --report halo.html"
    )]
    Sim(Box<sim::Args>),
    /// Show where a traced run communicated and waited, or fit its marked blocks
    Trace(trace::Args),
    /// Measure a profile of this host, for `toroid sim --profile`
    Calibrate(calibrate::Args),
    /// Show cards, their links and their counters
    Info(info::Args),
    /// Say what is wrong with this host, and the cure
    Doctor(doctor::Args),
    /// Prepare PCIe cards, or serve modelled ones to QEMU
    Card(card::Args),
    /// Print a shell's completions for this command
    Completions(manual::Completions),
    /// Write this command's manual pages
    #[command(hide = true)]
    ManPages(manual::ManPages),
}

fn main() -> ExitCode {
    let matches = variables::without_empty(Cli::command()).try_get_matches();
    let matches = matches.unwrap_or_else(|error| variables::trace_value(error).exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Some(("bench", flags)) = matches.subcommand().filter(|_| bench::is_launched()) {
        let grammar = <bench::Args as clap::Args>::augment_args(clap::Command::new("bench"));
        // SAFETY: no thread has been started.
        unsafe { variables::export_typed(&grammar, flags) };
    }
    // Under mpirun, rank 0 does.
    if !matches!(cli.command, Command::Mpirun(_)) {
        toroid_rdma::settings::report_misspelt();
    }
    let outcome = match cli.command {
        Command::Run(args) => run::main(args),
        Command::Mpirun(args) => mpirun::main(args),
        Command::Bench(args) => bench::main(args),
        Command::Map(args) => map::main(args),
        Command::Sim(args) => sim::main(*args),
        Command::Trace(args) => trace::main(args),
        Command::Calibrate(args) => calibrate::main(args),
        Command::Info(args) => info::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Card(args) => card::main(args),
        Command::Completions(args) => manual::completions(args, Cli::command()),
        Command::ManPages(args) => manual::man_pages(args, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        if causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Writes a line to standard error in one piece, since ranks share it.
fn complain(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("toroid: {message}\n").as_bytes());
}

//! `toroid run`: a program as the ranks of a job.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use toroid_rdma::launch::Keeper;
use toroid_rdma::map_file::MapFile;
use toroid_rdma::{Torus, settings};

use crate::job::{Machine, Shape};
use crate::program;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    machine: Machine,
    /// A file that places each rank, as `toroid map` writes it. It gives the job's shape too
    #[arg(long, value_name = "FILE", env = settings::MAP)]
    map: Option<PathBuf>,
    /// Let the other ranks live when one fails
    #[arg(long, env = settings::KEEP_GOING, value_parser = BoolishValueParser::new())]
    keep_going: bool,
    /// What each rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let layout = match &args.map {
        Some(path) => args.shape.layout_of(&MapFile::open(path)?)?,
        None => args.shape.layout_or(Torus::SINGLE)?,
    };
    let name = Path::new(&args.command[0]);
    if layout.size() > 1 && program::calls_mpi(name) {
        crate::complain(format_args!(
            "warning: {} calls MPI, where each rank will be a job of one: use `toroid mpirun`",
            name.display()
        ));
    }
    let mut launch = args.machine.launch(layout, &args.command[0])?;
    if let Some(path) = &args.map {
        ensure!(path.is_file(), "every rank reads the map, so save {} as a file", path.display());
        launch.environment.push((settings::MAP.into(), path.canonicalize()?.into()));
    }
    launch.args = args.command[1..].to_vec();
    launch.keep_going = args.keep_going;
    // A job that opens no endpoint must not leave an older one's trace.
    launch.settings.trace.as_deref().map(toroid_rdma::trace::make_room).transpose()?;
    Ok(launch.run_under(&Keeper::enter()?, crate::complain)?.into())
}

//! `toroid mpirun`: Open MPI's launcher, with Toroid as the only transport between ranks.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use toroid_rdma::{Settings, settings};

use crate::{program, run};

/// The components that leave Toroid the only way between ranks.
const CHOICES: [(&str, &str); 3] = [("pml", "ob1"), ("btl", "self,toroid"), ("osc", "rdma,sm")];

/// Open MPI 5 passes the short name on to PMIx, which then loses its own components.
const COMPONENT_PATH: &str = "OMPI_MCA_opal_mca_base_component_path";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// What mpirun is given
    #[arg(value_name = "ARGS", trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn main(Args { arguments }: Args) -> Result<ExitCode> {
    Settings::from_environment()?;
    refuse_flags_of_run(&arguments)?;
    refuse_other_transports(&arguments)?;
    let (series, folder) = component_folder(&version()?)?;
    let mut path = folder.into_os_string();
    let others = [COMPONENT_PATH, "OMPI_MCA_mca_base_component_path"].into_iter();
    path.push(":");
    path.push(
        others.filter_map(env::var_os).next().unwrap_or("SYSTEM_DEFAULT:USER_DEFAULT".into()),
    );

    let mut mpirun = Command::new("mpirun");
    mpirun.env(COMPONENT_PATH, path).env_remove("OMPI_MCA_mca_base_component_path");
    for (framework, components) in CHOICES {
        mpirun.env(format!("OMPI_MCA_{framework}"), components);
    }
    if series == "4.1" {
        // The BTL leaves it the windows that span hosts, where osc/rdma goes wrong before 4.1.5.
        mpirun.env("OMPI_MCA_osc", "rdma,sm,pt2pt");
        // As in 5.0, osc/sm then has the windows that are allocated within one host. Neither
        // component uses a BTL for their bytes, and osc/rdma takes four times as long to copy them.
        const PRIORITY: &str = "OMPI_MCA_osc_rdma_priority";
        mpirun.env(PRIORITY, env::var_os(PRIORITY).unwrap_or("99".into()));
    }
    // Ranks on other hosts inherit only what is named, for each program of the job.
    let names = env::vars_os().map(|(name, _)| name);
    let names = names.filter(|name| name.as_encoded_bytes().starts_with(b"TOROID_"));
    let exports: Vec<_> = names.flat_map(|name| ["-x".into(), name]).collect();
    for program in arguments.split_inclusive(|word| word == ":") {
        mpirun.args(&exports).args(program);
    }
    Err(mpirun.exec()).context("cannot run mpirun")
}

/// mpirun would only call them unknown. What follows the program's name is the program's.
fn refuse_flags_of_run(arguments: &[OsString]) -> Result<()> {
    let own = arguments.iter().position(|word| program::find(word.as_ref()).is_some()).unwrap_or(0);
    let grammar = <run::Args as clap::Args>::augment_args(clap::Command::new("run"));
    let for_launcher = [settings::RANKS, settings::BIND, settings::KEEP_GOING];
    for word in arguments[..own].iter().filter_map(|word| word.to_str()?.strip_prefix("--")) {
        let long = word.split('=').next();
        let flag = grammar.get_arguments().find(|flag| flag.get_long() == long);
        let name = flag.and_then(|flag| flag.get_env()?.to_str());
        if let Some((long, name)) = long.zip(name).filter(|(_, name)| !for_launcher.contains(name))
        {
            bail!("mpirun has no --{long}: set {name} instead");
        }
    }
    Ok(())
}

/// `--mca` and `-x` outrank the environment, so they could undo [`CHOICES`].
fn refuse_other_transports(arguments: &[OsString]) -> Result<()> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let parameters = words.windows(3).filter(|it| it[0].starts_with('-') && it[0].ends_with("mca"));
    let variables = words.iter().filter_map(|word| word.strip_prefix("OMPI_MCA_")?.split_once('='));
    for (framework, asked) in parameters.map(|it| (&*it[1], &*it[2])).chain(variables) {
        if let Some((_, allowed)) = CHOICES.iter().find(|(name, _)| *name == framework) {
            ensure!(
                asked.split(',').all(|one| allowed.split(',').any(|choice| choice == one)),
                "setting {framework} to `{asked}` could take messages past Toroid, which needs \
                 `{allowed}`: leave it out, or run mpirun itself"
            );
        }
    }
    Ok(())
}

/// The version of the Open MPI on PATH.
pub fn version() -> Result<String> {
    let output = Command::new("mpirun")
        .arg("--version")
        .output()
        .context("cannot run mpirun: put Open MPI 4.1 or 5.0 on PATH")?;
    let text = String::from_utf8_lossy(&output.stdout);
    let line = text.lines().next().unwrap_or_default();
    let Some((_, version)) = line.split_once("(Open MPI) ").or(line.split_once("(OpenRTE) "))
    else {
        bail!("the mpirun on PATH is not Open MPI's: it calls itself `{line}`");
    };
    Ok(version.into())
}

/// The series of that Open MPI, and where `make install` puts the BTL for it.
pub fn component_folder(version: &str) -> Result<(String, PathBuf)> {
    let series = version.split('.').take(2).collect::<Vec<_>>().join(".");
    ensure!(
        ["4.1", "5.0"].contains(&&*series),
        "the mpirun on PATH is Open MPI {version}, and the BTL needs 4.1 or 5.0"
    );
    let command = env::current_exe().context("cannot find where toroid is installed")?;
    let prefix = command.ancestors().nth(2).context("toroid is not installed in a bin folder")?;
    let folder = prefix.join(format!("lib/toroid/openmpi-{series}"));
    ensure!(
        folder.join("mca_btl_toroid.so").is_file(),
        "the mpirun on PATH is Open MPI {version}, and {} has no BTL for it: run `make install` \
         with that Open MPI on PATH, and use the toroid that it installs",
        folder.display()
    );
    Ok((series, folder))
}

//! Turns a rank into a process.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};

use super::{Keeper, Launch};
use crate::error::error;
use crate::{Coordinator, Error, Rank, Result};

/// The launcher's open files, apart from a line to each rank.
const SPARE_FILES: u64 = 64;

pub(super) struct Spawner<'a> {
    launch: &'a Launch,
    keeper: Option<&'a Keeper>,
    masks: Vec<CpuSet>,
    /// As the user set them, which is how the ranks get them.
    file_limits: (u64, u64),
}

impl<'a> Spawner<'a> {
    pub fn new(launch: &'a Launch, keeper: Option<&'a Keeper>) -> Result<Spawner<'a>> {
        let size = launch.settings.layout.size();
        let needed = u64::from(size) + SPARE_FILES;
        let (soft, hard) = getrlimit(RLIMIT_NOFILE).map_err(Error::during("read ulimit -n"))?;
        if needed > hard {
            return Err(error!(
                NoMemory,
                "{size} ranks need {needed} open files, and the limit is {hard}: raise ulimit -Hn"
            ));
        }
        if needed > soft {
            setrlimit(RLIMIT_NOFILE, hard, hard).map_err(Error::during("raise ulimit -n"))?;
        }
        let masks = launch.binding.masks(size as usize);
        Ok(Spawner { launch, keeper, masks, file_limits: (soft, hard) })
    }

    pub fn spawn(&self, rank: Rank, coordinator: &Coordinator) -> Result<Pid> {
        let Launch { program, args, environment, .. } = self.launch;
        let mut command = Command::new(program);
        command.args(args).envs(environment.iter().cloned()).envs(coordinator.environment(rank));
        if rank != Rank(0) {
            command.stdin(Stdio::null());
        }
        if let Some(output) = &self.launch.output {
            command.stdout(output.try_clone().map_err(Error::during("pass on the output"))?);
        }
        if let Some(group) = self.keeper.and_then(|keeper| keeper.group) {
            command.process_group(group.as_raw());
        }
        let (launcher, (soft, hard)) = (Pid::this(), self.file_limits);
        let cpus = self.masks.get(rank.index()).copied();
        let signals = self.keeper.map(|keeper| keeper.mask);
        let prepare = move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() != launcher {
                return Err(io::ErrorKind::Interrupted.into());
            }
            // Where a sandbox forbids binding, the rank is only slower.
            let _ = cpus.map(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
            setrlimit(RLIMIT_NOFILE, soft, hard)?;
            Ok(signals.map_or(Ok(()), |mask| mask.thread_set_mask())?)
        };
        // SAFETY: `prepare` makes only system calls: it neither allocates nor locks.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        child.map(|child| Pid::from_raw(child.id() as i32)).map_err(|cause| {
            let path = Path::new(program);
            let name = path.display();
            match cause.kind() {
                io::ErrorKind::NotFound if path.components().count() == 1 && path.is_file() => {
                    error!(Invalid, "cannot run `{name}`: it is not in PATH; try `./{name}`")
                }
                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => {
                    error!(Invalid, "cannot run `{name}`: {cause}")
                }
                _ => Error::during(&format!("start `{name}` as rank {rank}"))(cause),
            }
        })
    }
}

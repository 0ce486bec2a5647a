//! Every process that descends from this one.

use std::collections::HashMap;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Ending;

/// The living descendants, but for the `spared` and their own.
pub(super) fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let mut children = HashMap::<_, Vec<_>>::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        let pid = Pid::from_raw(pid);
        if let Some(parent) = parent_of(pid).filter(|_| !spared.contains(&pid)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = vec![Pid::this()];
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found.split_off(1)
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the bracket may hold any bytes, brackets too.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
}

/// Kills and reaps the descendants of a subreaper, again and again while they fork.
pub(super) fn exterminate(spared: &[Pid]) {
    // The bound is for a process that is stuck in the kernel.
    for _ in 0..5000 {
        let killed =
            descendants(spared).into_iter().filter(|pid| kill(*pid, Signal::SIGKILL).is_ok());
        if killed.count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(2));
        while let Reaped::Child(..) = reap(None) {}
    }
}

pub(super) enum Reaped {
    Child(Pid, Ending),
    StillRunning,
    NoChild,
}

/// Collects the given child, or any, if it has ended. nix's call loses real-time signals.
pub(super) fn reap(child: Option<Pid>) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is valid for the call.
    match unsafe { libc::waitpid(child.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG) } {
        0 => Reaped::StillRunning,
        ..0 => Reaped::NoChild,
        pid if libc::WIFSIGNALED(status) => {
            Reaped::Child(Pid::from_raw(pid), Ending::Killed(libc::WTERMSIG(status)))
        }
        pid => Reaped::Child(Pid::from_raw(pid), Ending::Exited(libc::WEXITSTATUS(status) as u8)),
    }
}

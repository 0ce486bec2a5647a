//! Splits a launcher in two, so that whichever half is killed, the other ends the job.
//!
//! The front half is the process that the shell knows. It only relays signals and waits. The
//! keeper is its child and the ranks' parent. Both adopt orphans, so no descendant gets away. The
//! keeper has a process group of its own, to outlive a signal to the whole job; the ranks join the
//! front's, so the terminal treats them as it does any program.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal, Signal::*};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork, getpgrp, setpgid};

use super::Ending;
use super::family::{self, Reaped};
use crate::error::error;
use crate::{Error, Result};

/// The signals that end a job.
pub(super) const FATAL: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Those that batch systems send to ask for a checkpoint.
const PASSED_ON: [Signal; 2] = [SIGUSR1, SIGUSR2];

/// Proof that this process exists to run jobs, and is watched by another.
pub struct Keeper {
    front: UnixStream,
    signals: SignalFd,
    /// The signal mask that the launcher started with.
    pub(super) mask: SigSet,
    /// The process group that the ranks join.
    pub(super) group: Option<Pid>,
}

/// A signal for the job.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub signal: Signal,
    /// The terminal has sent it to the ranks already.
    pub typed: bool,
}

impl Keeper {
    /// Forks, and returns in the child. The parent waits, and exits as the child does.
    ///
    /// Call it once, before the process starts a thread.
    pub fn enter() -> Result<Keeper> {
        let threads = std::fs::read_dir("/proc/self/task").map_err(Error::during("read /proc"))?;
        if threads.count() != 1 {
            return Err(error!(Invalid, "a process with several threads cannot become a keeper"));
        }
        Keeper::split().map_err(Error::during("start the job's keeper"))
    }

    fn split() -> std::io::Result<Keeper> {
        let watched: SigSet = FATAL.into_iter().chain(PASSED_ON).chain([SIGCHLD]).collect();
        // With SIGTTOU blocked, the keeper may write to the terminal from the background.
        let mask = (watched | SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: the default action runs no code. An ignored SIGCHLD would discard statuses.
        unsafe { signal::signal(SIGCHLD, SigHandler::SigDfl) }?;
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?;
        let (front, to_keeper) = UnixStream::pair()?;
        // Such as the `tee` of `exec toroid run ... > >(tee log)`.
        let strangers = match family::reap(None) {
            Reaped::NoChild => Vec::new(),
            _ => family::descendants(&[]),
        };
        prctl::set_child_subreaper(true)?;
        // SAFETY: the process has one thread.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            relay(child, &signals, &to_keeper, &strangers);
        }
        prctl::set_child_subreaper(true)?;
        // A group whose leader is outside this PID namespace reads as 0, and cannot be joined.
        let group = Some(getpgrp()).filter(|group| group.as_raw() != 0);
        if group.is_some() {
            setpgid(Pid::this(), Pid::this())?;
        }
        Ok(Keeper { front, signals, mask, group })
    }

    /// Sleeps until a child ends, an order comes or the time is up. A dead front orders SIGKILL.
    pub(super) fn pause(&self, limit: Option<Duration>) -> Option<Order> {
        let limit = limit.and_then(|limit| limit.as_micros().div_ceil(1000).try_into().ok());
        let mut sources =
            [self.front.as_fd(), self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut sources, limit.unwrap_or(PollTimeout::NONE)).ok()?;
        if sources[0].any()? {
            let mut word = [0; 2];
            let heard = (&self.front).read_exact(&mut word).ok();
            let signal = heard.and_then(|()| Signal::try_from(i32::from(word[0])).ok());
            return Some(Order { signal: signal.unwrap_or(SIGKILL), typed: word[1] != 0 });
        }
        sources[1].any()?.then(|| next_order(&self.signals))?
    }
}

fn next_order(signals: &SignalFd) -> Option<Order> {
    let info = signals.read_signal().ok()??;
    let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
    let typed = info.ssi_code == libc::SI_KERNEL && [SIGINT, SIGQUIT].contains(&signal);
    // `nohup`, and a script's `&`, shield a job from the terminal by ignoring its signals.
    let shielded = (typed || signal == SIGHUP) && is_ignored(signal);
    (signal != SIGCHLD && !shielded).then_some(Order { signal, typed })
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// The whole life of the front half.
fn relay(keeper: Pid, signals: &SignalFd, mut line: &UnixStream, strangers: &[Pid]) -> ! {
    let mut relayed = Vec::new();
    let ending = loop {
        if let Some(Order { signal, typed }) = next_order(signals) {
            // If the keeper has gone, its status is on the way.
            let _ = line.write_all(&[signal as u8, typed.into()]);
            relayed.push(signal);
        } else if let Reaped::Child(_, ending) = family::reap(Some(keeper)) {
            break ending;
        }
    };
    // A keeper that was killed, or panicked, has not cleared up.
    if ending != Ending::Exited(0) {
        family::exterminate(strangers);
    }
    // A shell stops its loop or script only if the command died of the Ctrl-C.
    if relayed.contains(&SIGINT) && ending.status() == Ending::Killed(SIGINT as i32).status() {
        let _ = SigSet::from(SIGINT).thread_unblock().and_then(|()| signal::raise(SIGINT));
    }
    std::process::exit(ending.status().into())
}

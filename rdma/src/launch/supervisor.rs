//! Watches a job's ranks, and ends the rest when one fails or the user says so.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::family::{self, Reaped};
use super::keeper::{FATAL, Order};
use super::spawn::Spawner;
use super::verdict::notices;
use super::{Ending, Keeper, Launch, Notice};
use crate::{Coordinator, Rank, Result};

/// How long a process has to end by itself, before the next and harsher step.
const GRACE: Duration = Duration::from_secs(1);
/// How long it has after the user's own signal, which may ask it to save its work.
const LAST_WORDS: Duration = Duration::from_secs(5);
/// How far a signal to the whole job may reach the ranks ahead of the keeper.
const RELAY: Duration = Duration::from_millis(100);
/// How often the ranks are looked at, where there is no keeper to be woken.
const POLL: Duration = Duration::from_millis(5);

pub(super) struct Supervisor<'a> {
    keeper: Option<&'a Keeper>,
    coordinator: Coordinator,
    running: HashMap<Pid, Rank>,
    endings: Vec<(Rank, Ending)>,
    /// Whether a child is left, be it a rank or an orphan.
    has_children: bool,
    /// The fatal signals that the user has sent.
    interruptions: Vec<Signal>,
}

impl<'a> Supervisor<'a> {
    pub fn run(
        launch: &Launch,
        keeper: Option<&'a Keeper>,
        tell: &mut dyn FnMut(Notice),
    ) -> Result<u8> {
        let spawner = Spawner::new(launch, keeper)?;
        let mut job = Supervisor {
            keeper,
            coordinator: Coordinator::start(launch.settings.clone())?,
            running: HashMap::new(),
            endings: Vec::new(),
            has_children: false,
            interruptions: Vec::new(),
        };
        for rank in launch.settings.layout.ranks() {
            job.running.insert(spawner.spawn(rank, &job.coordinator)?, rank);
            job.has_children = true;
            job.take_order(Some(Duration::ZERO));
            if !job.interruptions.is_empty() {
                break;
            }
        }
        let failure = job.watch(launch.keep_going, tell);
        job.wind_up();
        let interruption = job.interruptions.first().map(|signal| Ending::Killed(*signal as i32));
        Ok(failure.or(interruption).map_or(0, Ending::status))
    }

    /// Returns when the job is over, or must be ended, with the failure that is to blame.
    fn watch(&mut self, keep_going: bool, tell: &mut dyn FnMut(Notice)) -> Option<Ending> {
        let (mut told, mut blamed, mut seen) = (HashSet::new(), None, 0);
        while !self.running.is_empty() {
            self.wait(None, |job| job.endings.len() > seen);
            let failed = self.await_explanation(seen);
            seen = self.endings.len();
            if !self.interruptions.is_empty() {
                break;
            }
            let first_loss = self.coordinator.first_loss();
            let deserted = first_loss.is_some_and(|lost| self.has_ended(lost));
            if !(failed || deserted && !self.running.is_empty()) {
                continue;
            }
            for notice in notices(&self.endings, first_loss) {
                if told.insert(notice) {
                    tell(notice);
                }
                if let Notice::Failed(_, ending) = notice {
                    blamed.get_or_insert(ending);
                    if !keep_going {
                        return blamed;
                    }
                }
            }
        }
        blamed
    }

    /// Waits for what would explain the endings from `since` on. Returns whether any is a failure.
    fn await_explanation(&mut self, since: usize) -> bool {
        let failed = |job: &Self| job.endings[since..].iter().any(|(_, end)| end.status() != 0);
        let lost = self.coordinator.first_loss();
        if self.endings[since..].iter().any(|(rank, _)| Some(*rank) == lost) {
            // If the others end well and soon, they did not need it.
            self.wait(Some(GRACE), |job| failed(job) || job.running.is_empty());
        }
        if !failed(self) {
            return false;
        }
        // A rank may drop its endpoint, and so fail the others, well before it exits.
        let lost = self.coordinator.first_loss();
        self.wait(Some(GRACE), |job| lost.is_none_or(|lost| job.has_ended(lost)));
        let signalled = FATAL.map(|signal| Ending::Killed(signal as i32).status());
        if self.endings[since..].iter().any(|(_, ending)| signalled.contains(&ending.status())) {
            self.wait(Some(RELAY), |_| false);
        }
        true
    }

    /// Asks what is left of the job to end. Dropping the supervisor then kills it.
    fn wind_up(&mut self) {
        let all_gone = |job: &Self| !job.has_children;
        if self.running.is_empty() && self.interruptions.is_empty() {
            // Such as a filter that is still writing out a rank's log.
            self.wait(Some(GRACE), all_gone);
        }
        if self.interruptions.is_empty() && self.has_children {
            self.signal_everyone(Signal::SIGTERM);
            self.wait(Some(GRACE), all_gone);
        } else if self.interruptions != [Signal::SIGKILL] {
            self.wait_through(1, Some(LAST_WORDS), all_gone);
        }
    }

    fn has_ended(&self, rank: Rank) -> bool {
        self.endings.iter().any(|(ended, _)| *ended == rank)
    }

    /// Waits until `done`, the limit, or an interruption.
    fn wait(&mut self, limit: Option<Duration>, done: impl Fn(&Self) -> bool) {
        self.wait_through(0, limit, done);
    }

    fn wait_through(
        &mut self,
        borne: usize,
        limit: Option<Duration>,
        done: impl Fn(&Self) -> bool,
    ) {
        let start = Instant::now();
        loop {
            self.reap();
            let left = limit.map(|limit| limit.saturating_sub(start.elapsed()));
            if done(self) || self.interruptions.len() > borne || left == Some(Duration::ZERO) {
                return;
            }
            match self.keeper {
                Some(_) => self.take_order(left),
                None => std::thread::sleep(POLL),
            }
        }
    }

    fn take_order(&mut self, limit: Option<Duration>) {
        let Some(Order { signal, typed }) = self.keeper.and_then(|keeper| keeper.pause(limit))
        else {
            return;
        };
        if signal != Signal::SIGKILL && !FATAL.contains(&signal) {
            return self.running.keys().for_each(|rank| _ = kill(*rank, signal));
        }
        // `timeout` sends its signal twice, but a second Ctrl-C means "now".
        if typed || !self.interruptions.contains(&signal) {
            self.interruptions.push(signal);
            if !typed {
                self.signal_everyone(signal);
            }
        }
    }

    fn reap(&mut self) {
        let mut ended = Vec::new();
        if self.keeper.is_some() {
            self.has_children = loop {
                match family::reap(None) {
                    Reaped::Child(pid, ending) => ended.push((pid, ending)),
                    Reaped::StillRunning => break true,
                    Reaped::NoChild => break false,
                }
            };
        } else {
            ended.extend(self.running.keys().filter_map(|pid| match family::reap(Some(*pid)) {
                Reaped::Child(pid, ending) => Some((pid, ending)),
                Reaped::StillRunning => None,
                // The caller ignores SIGCHLD, so the status is lost and success cannot be claimed.
                Reaped::NoChild => Some((*pid, Ending::Exited(u8::MAX))),
            }));
            self.has_children = ended.len() < self.running.len();
        }
        for (pid, ending) in ended {
            if let Some(rank) = self.running.remove(&pid) {
                self.coordinator.rank_exited(rank);
                self.endings.push((rank, ending));
            }
        }
    }

    fn signal_everyone(&self, signal: Signal) {
        let everyone = match self.keeper {
            Some(_) => family::descendants(&[]),
            None => self.running.keys().copied().collect(),
        };
        everyone.into_iter().for_each(|pid| _ = kill(pid, signal));
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        if self.keeper.is_none() {
            self.signal_everyone(Signal::SIGKILL);
            self.wait(Some(LAST_WORDS), |job| !job.has_children);
        } else if self.has_children {
            family::exterminate(&[]);
        }
    }
}

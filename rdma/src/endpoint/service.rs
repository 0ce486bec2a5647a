//! The thread that finishes transfers while the program computes.
//!
//! While the program uses the endpoint it only looks in once a tick, and takes no lock. When the
//! program stops polling it does the work. When there has been none for a while it parks on its
//! interrupt, and costs nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use toroid_card::registers::Vector;

use super::lifecycle::Inner;

/// How long it ticks idly before parking. Waking a parked thread costs the waker a system call.
const IDLE: Duration = Duration::from_millis(8);

/// After doing some work, more is looked for this long: a long transfer comes in pieces.
const LINGER: Duration = Duration::from_micros(30);

impl Inner {
    pub fn serve(&self) {
        let (mut idle_ticks, mut raised) = (0, false);
        let mut ticket = self.service.ticket();
        while !self.stopping.load(Acquire) {
            let attended = self.attended.swap(false, Relaxed);
            let mut nap = Some(self.tick);
            if attended {
                idle_ticks = 0;
            }
            if raised || !attended {
                let (worked, unfinished) = self.work();
                idle_ticks = if worked || raised { 0 } else { idle_ticks + 1 };
                nap = self.rest(unfinished, self.tick * idle_ticks > IDLE.max(self.tick));
            }
            self.service.wait(ticket, nap);
            let latest = self.service.ticket();
            (raised, ticket) = (latest != ticket, latest);
        }
    }

    /// Works until there is nothing to do or the program is back. Returns whether anything moved,
    /// and whether something is left.
    fn work(&self) -> (bool, bool) {
        let mut last_progress = None;
        loop {
            let mut state = self.state.visit();
            let sweep = state.sweep();
            state.signal_readiness();
            drop(state);
            if sweep.progressed {
                last_progress = Some(Instant::now());
            }
            let attended = self.attended.load(Relaxed) || self.state.is_wanted();
            if attended
                || self.stopping.load(Relaxed)
                || last_progress.is_none_or(|at| at.elapsed() > LINGER)
            {
                return (last_progress.is_some(), sweep.unfinished && !attended);
            }
        }
    }

    /// Arms the interrupt if the next thing to happen should wake this thread, and returns how long
    /// to sleep.
    fn rest(&self, unfinished: bool, idle: bool) -> Option<Duration> {
        if !(unfinished || idle || self.event_fd.get().is_some()) {
            return Some(self.tick);
        }
        let mut state = self.state.visit();
        if !(unfinished || idle || state.awaits_readiness()) {
            return Some(self.tick);
        }
        if state.context.arm(Vector::Service).is_err() {
            // The card has failed, and the program's next call will say so.
            self.waiter.raise();
            return None;
        }
        let sweep = state.sweep();
        state.signal_readiness();
        match (sweep.progressed, sweep.unfinished || !idle) {
            (true, _) => Some(Duration::ZERO),
            (false, true) => Some(self.tick),
            (false, false) => None,
        }
    }
}

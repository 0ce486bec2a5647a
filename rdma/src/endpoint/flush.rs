//! Waiting for transfers to be complete, and reporting the first that failed.

use std::time::Duration;

use super::lifecycle::Inner;
use super::state::State;
use super::wait::Effort;
use crate::error::error;
use crate::{Rank, Result};

impl Inner {
    /// Waits until the transfers so far, to one rank or to all, are complete.
    pub fn settle(&self, only: Option<Rank>, timeout: Option<Duration>) -> Result<bool> {
        let (mut ticket, mut settled, mut mark) = (None, 0, None);
        let outcome = self.block_for(Effort::Chase, timeout, |state| {
            let (ticket, peers) =
                *ticket.get_or_insert((state.next_ticket, state.peers.used.len()));
            while settled < if only.is_some() { 1 } else { peers } {
                let rank = only.unwrap_or_else(|| state.peers.used[settled]);
                state.settle_sends(rank);
                let peer = state.peers.of(rank);
                if peer.holds_before(ticket)
                    || !state
                        .context
                        .has_retired(&peer.queue, *mark.get_or_insert(peer.queue.mark()))
                {
                    return None;
                }
                state.release_retired(rank);
                (settled, mark) = (settled + 1, None);
            }
            state.store_events();
            Some(())
        });
        Ok(outcome?.is_some())
    }

    #[inline]
    pub fn flush(&self, only: Option<Rank>, timeout: Option<Duration>) -> Result<()> {
        if self.state.lock_if_favoured().is_some_and(|state| state.has_nothing_to_flush(only)) {
            return Ok(());
        }
        self.flush_slowly(only, timeout)
    }

    #[inline(never)]
    fn flush_slowly(&self, only: Option<Rank>, timeout: Option<Duration>) -> Result<()> {
        if let (false, Some(rank), Some(timeout)) = (self.settle(only, timeout)?, only, timeout) {
            return Err(error!(
                TimedOut,
                "transfers to rank {rank} were not complete after {timeout:?}"
            ));
        }
        let mut state = self.state.lock();
        if state.may_have_failed { state.take_failure(only) } else { Ok(()) }
    }
}

impl State {
    /// Whether a flush has nothing to wait for, let go of or report.
    #[inline(always)]
    fn has_nothing_to_flush(&self, only: Option<Rank>) -> bool {
        let is_idle = |rank: &Rank| {
            self.peers.find(*rank).is_none_or(|peer| {
                peer.holds.is_empty() && self.context.has_retired(&peer.queue, peer.queue.mark())
            })
        };
        self.held == 0
            && only.as_ref().map_or_else(|| self.peers.used.iter().all(is_idle), is_idle)
            && self.context.next_event_control().is_none()
            && !self.may_have_failed
    }

    /// The first failure since the last flush of one rank, or of all.
    #[cold]
    fn take_failure(&mut self, only: Option<Rank>) -> Result<()> {
        self.may_have_failed = only.is_some();
        let first = match only {
            Some(rank) => self.peers.of(rank).failure.take(),
            None => (0..self.peers.used.len())
                .filter_map(|index| self.peers.of(self.peers.used[index]).failure.take())
                .min_by_key(|(order, _)| *order),
        };
        first.map_or(Ok(()), |(_, event)| event.ok().map(drop))
    }
}

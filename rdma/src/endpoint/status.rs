//! Describes a long wait, for whoever asks why a job hangs.

use std::time::{Duration, Instant};

use super::lifecycle::Inner;
use super::state::State;
use crate::job::Note;

/// A wait is described once it has lasted this long, and no more often than this.
const LONG: Duration = Duration::from_millis(200);

/// The most peers that a description names.
const NAMED_PEERS: usize = 8;

/// Keeps the rank's board up to date for one waiting thread.
pub(super) struct Waiting<'a> {
    inner: &'a Inner,
    awaited: &'static str,
    note: Option<Note<'a>>,
    described_at: Instant,
    /// Something may have changed since then.
    outdated: bool,
}

impl<'a> Waiting<'a> {
    pub fn new(inner: &'a Inner, awaited: &'static str, now: Instant) -> Self {
        Waiting { inner, awaited, note: None, described_at: now, outdated: true }
    }

    /// Returns how soon it should be called again, even if nothing happens.
    pub fn update(
        &mut self,
        state: &mut State,
        now: Instant,
        progressed: bool,
    ) -> Option<Duration> {
        self.outdated |= progressed;
        if self.outdated && now - self.described_at >= LONG {
            self.note =
                Some(self.inner.note(&format!("waits for {}", self.awaited), &state.outstanding()));
            (self.described_at, self.outdated) = (now, false);
        }
        self.outdated.then_some(LONG)
    }
}

impl Inner {
    pub fn note(&self, activity: &str, outstanding: &str) -> Note<'_> {
        self.job.board.post(format!("endpoint {} {activity}{outstanding}", self.group.0))
    }
}

impl State {
    /// What has been started and not finished, each part after a semicolon.
    pub fn outstanding(&mut self) -> String {
        let mut parts = Vec::new();
        for rank in self.peers.used.clone() {
            let peer = self.peers.of(rank);
            let unretired = peer.queue.mark().wrapping_sub(self.context.retired(&peer.queue));
            let counts = [
                (peer.sends.stranded(), "sends with no receive buffer"),
                (peer.backlog.len(), "transfers held for room or credit"),
                (unretired as usize, "transfers unanswered"),
            ];
            let counts = counts.into_iter().filter(|(count, _)| *count > 0);
            parts.extend(counts.map(|(count, what)| format!("{what} at rank {rank}: {count}")));
            parts.extend(peer.dead.then(|| format!("rank {rank} is dead")));
        }
        if parts.len() > NAMED_PEERS {
            let more = parts.split_off(NAMED_PEERS).len();
            parts.push(format!("{more} more like these"));
        }
        parts.extend(
            (!self.store.is_empty()).then(|| format!("unread events: {}", self.store.len())),
        );
        parts.iter().flat_map(|part| ["; ", part]).collect()
    }
}

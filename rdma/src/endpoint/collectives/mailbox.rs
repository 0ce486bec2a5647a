//! What has arrived for collectives before it was waited for, and why a wait must end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use toroid_card::{Descriptor, Event, Status};

use super::block::Progress;
use crate::endpoint::events::Message;
use crate::endpoint::state::State;
use crate::error::error;
use crate::event::dead_rank;
use crate::{Error, ErrorKind, Rank, Result};

/// A rank may do its part in a collective and then die, so the others get this long to finish.
const GRACE: Duration = Duration::from_millis(400);

/// A put that waits for a message from its target, and has one of its own behind it.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub opened_by: u64,
    pub put: Descriptor,
    pub followed_by: u64,
}

impl Gate {
    pub fn rank(&self) -> Rank {
        Rank(self.put.control.peer())
    }
}

#[derive(Default)]
pub(in crate::endpoint) struct Mailbox {
    /// The collective block's results.
    combined: Vec<Event>,
    /// By id and sender: how many such steps have come, and the words of the last.
    steps: BTreeMap<(u64, Rank), (u64, [u64; 2])>,
    /// Puts whose targets are not ready.
    gates: Vec<Gate>,
    /// Why one of the library's own descriptors failed.
    failure: Option<(Rank, ErrorKind)>,
    /// The memory of dropped teams, until the block ends its pass with that key.
    pub(super) remains: Vec<(u64, Progress)>,
    /// Failed links have cut the torus in two.
    pub cut: bool,
    /// A collective has failed for that reason, so the ranks no longer agree on which is next.
    severed: bool,
}

impl Mailbox {
    pub fn has_gates(&self, id: u64) -> bool {
        self.gates.iter().any(|gate| gate.opened_by == id)
    }

    /// Drops all that belongs to a plan.
    pub fn forget(&mut self, ids: [u64; 2]) {
        self.gates.retain(|gate| !ids.contains(&gate.opened_by));
        self.steps.retain(|(id, _), _| !ids.contains(id));
    }

    pub fn take(&mut self, from: Rank, id: u64) -> Option<[u64; 2]> {
        let (count, words) = self.steps.get_mut(&(id, from))?;
        *count -= 1;
        if *count > 0 { Some(*words) } else { self.steps.remove(&(id, from)).map(|step| step.1) }
    }

    pub fn deliver_combined(&mut self, event: &Event) {
        self.combined.push(*event);
    }

    #[inline]
    pub fn take_combined(&mut self, key: u64) -> Option<Event> {
        let index = self.combined.iter().position(|event| event.key.into_bits() == key)?;
        Some(self.combined.swap_remove(index))
    }

    pub(super) fn take_ended_remains(&mut self) -> Vec<Progress> {
        let mut remains = std::mem::take(&mut self.remains);
        let ended = remains.extract_if(.., |(key, _)| self.take_combined(*key).is_some());
        let ended = ended.map(|(_, progress)| progress).collect();
        self.remains = remains;
        ended
    }

    /// The library's own gets and atomics are signalled only if they fail. One with a tag is waited
    /// for like a pass of the block with that key.
    pub fn note_failed_get(&mut self, event: &Event) {
        if event.tag != 0 {
            self.combined.push(Event { key: event.tag.into(), ..*event });
        }
    }

    pub fn note_failure(&mut self, rank: Rank, status: Status) {
        // Deaths are handled with more patience.
        if let Err(kind) = ErrorKind::check(status)
            && kind != ErrorKind::PeerDead
        {
            self.failure.get_or_insert((rank, kind));
        }
    }

    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |(rank, kind)| Err(failed_at(rank, kind)))
    }
}

#[cold]
pub(super) fn failed_at(rank: Rank, kind: ErrorKind) -> Error {
    let cure = if kind == ErrorKind::NoMemory { crate::event::WANT_OF_ROOM } else { "" };
    Error::new(kind, format_args!("a collective failed at rank {rank}: {kind}{cure}"))
}

impl State {
    pub(in crate::endpoint) fn hear_step(&mut self, from: Rank, id: u64, words: [u64; 2]) {
        let gates = &mut self.mailbox.gates;
        if let Some(index) = gates.iter().position(|it| (it.opened_by, it.rank()) == (id, from)) {
            let gate = gates.swap_remove(index);
            return self.pass(gate);
        }
        let (count, last) = self.mailbox.steps.entry((id, from)).or_default();
        (*count, *last) = (*count + 1, words);
    }

    /// Posts the put now if its message has come, and otherwise when it does.
    pub(super) fn post_gated(&mut self, gate: Gate) {
        if gate.rank() == self.rank {
            return self.post_errand(gate.put);
        }
        match self.mailbox.take(gate.rank(), gate.opened_by) {
            Some(_) => self.pass(gate),
            None => self.mailbox.gates.push(gate),
        }
    }

    fn pass(&mut self, gate: Gate) {
        self.post_errand(gate.put);
        self.post_errand(Message::Step { id: gate.followed_by, words: [0; 2] }.to(gate.rank()));
    }

    /// Whether something that needs all of `ranks` may begin.
    #[inline(always)]
    pub(in crate::endpoint) fn check_company(
        &mut self,
        ranks: impl Iterator<Item = Rank> + Clone,
    ) -> Result<()> {
        if self.closing || self.first_death.is_some() {
            self.check_survivors(ranks)
        } else {
            Ok(())
        }
    }

    /// It names the first of `ranks` to have died.
    #[cold]
    fn check_survivors(&mut self, ranks: impl Iterator<Item = Rank>) -> Result<()> {
        if self.closing {
            return Err(error!(Invalid, "the endpoint has been finalized"));
        }
        let first = self.first_death.map(|(rank, _)| rank);
        let is_dead = |rank: &Rank| self.peers.get(*rank).is_some_and(|peer| peer.dead);
        let dead = ranks.filter(is_dead).min_by_key(|rank| Some(*rank) != first);
        dead.map_or(Ok(()), |rank| Err(dead_rank(rank)))
    }

    /// Whether it may be waited for any longer. `mourning` keeps when a death was first seen.
    #[inline]
    pub(in crate::endpoint) fn check_hope(
        &mut self,
        ranks: impl Iterator<Item = Rank> + Clone,
        mourning: &mut Option<Instant>,
    ) -> Result<()> {
        self.mailbox.take_failure()?;
        if let Err(error) = self.check_company(ranks) {
            let is_over =
                self.closing || mourning.get_or_insert_with(Instant::now).elapsed() > GRACE;
            return if is_over { Err(error) } else { Ok(()) };
        }
        self.mailbox.severed |= self.mailbox.cut;
        if self.mailbox.severed {
            return Err(error!(
                Unreachable,
                "a collective cannot finish: failed links cut the torus in two"
            ));
        }
        Ok(())
    }
}

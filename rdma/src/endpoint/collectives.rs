//! Barrier and allgather. In round `k` each rank hears from the one `2^k` above it.

use std::time::Duration;

use toroid_card::descriptor::DescriptorControl;
use toroid_card::{BufferKind, Descriptor, Iova, Opcode, Status};

use super::events::Message;
use super::lifecycle::Inner;
use super::wait::Effort;
use crate::error::error;
use crate::event::dead_rank;
use crate::memory::Local;
use crate::thread::lock;
use crate::{BufferId, Error, ErrorKind, Rank, Result};

/// A rank may do its part in a collective and then die, so the others get this long to finish.
const GRACE: Duration = Duration::from_millis(400);

/// What a step of a barrier carries where one of an allgather has its length.
const BARRIER: u64 = u64::MAX;

/// Steps of collectives that have arrived before they were waited for.
#[derive(Default)]
pub(super) struct Mailbox {
    steps: Vec<(u64, [u64; 2])>,
    /// Why one of the library's own descriptors failed.
    failure: Option<(Rank, ErrorKind)>,
    /// Failed links have cut the torus in two.
    pub cut: bool,
    /// A collective has failed for that reason, so the ranks no longer agree on which is next.
    severed: bool,
}

impl Mailbox {
    pub fn deliver(&mut self, id: u64, words: [u64; 2]) {
        self.steps.push((id, words));
    }

    pub fn note_failure(&mut self, rank: Rank, status: Status) {
        // Deaths are handled with more patience.
        if let Err(kind) = ErrorKind::check(status)
            && kind != ErrorKind::PeerDead
        {
            self.failure.get_or_insert((rank, kind));
        }
    }

    fn take(&mut self, id: u64) -> Option<[u64; 2]> {
        let index = self.steps.iter().position(|(step, _)| *step == id)?;
        Some(self.steps.swap_remove(index).1)
    }
}

/// One rank's part in one round of one collective.
#[derive(Clone, Copy)]
struct Round {
    /// Its two steps have this id and the next.
    id: u64,
    distance: u32,
    above: Rank,
    below: Rank,
}

impl Inner {
    pub fn barrier(&self) -> Result<()> {
        self.collective(|rounds| {
            rounds.try_for_each(|round| {
                self.step(round.below, round.id, [BARRIER, 0]);
                self.await_step(round.above, round.id, BARRIER).map(drop)
            })
        })
    }

    /// # Safety
    /// `mine` is readable for `each` bytes, and `all` writable for that many for each rank.
    pub unsafe fn allgather(&self, mine: *const u8, all: *mut u8, each: usize) -> Result<()> {
        let size = self.job.settings.layout.size() as usize;
        let total = each.checked_mul(size).filter(|total| *total <= isize::MAX as usize);
        let total =
            total.ok_or_else(|| error!(Invalid, "{size} ranks of {each} bytes each overflow"))?;
        self.collective(|rounds| {
            // SAFETY: `all` is unregistered again before this returns.
            let (id, address) =
                unsafe { self.register_at(Local::raw(all, total), BufferKind::ReadWrite) }?;
            if each > 0 {
                // SAFETY: the caller vouches for both ranges, and no peer has the id yet.
                unsafe { all.add(self.job.rank.index() * each).copy_from(mine, each) };
            }
            let gathered =
                rounds.try_for_each(|round| self.pass_blocks(round, id, address, each as u64));
            self.unregister(id).and(gathered)
        })
    }

    /// Each rank has the `distance` blocks from its own upwards, and gives them to the one below.
    fn pass_blocks(&self, round: Round, own: BufferId, address: Iova, each: u64) -> Result<()> {
        self.step(round.above, round.id, [each, own.key.into()]);
        let key = self.await_step(round.below, round.id, each)?.into();
        let (size, first) =
            (u64::from(self.job.settings.layout.size()), u64::from(self.job.rank.0));
        let blocks = u64::from(round.distance).min(size - u64::from(round.distance));
        let before_wrap = blocks.min(size - first);
        let control = DescriptorControl::new()
            .with_opcode(Opcode::Put)
            .with_peer(round.below.0)
            .with_mark(true);
        for (offset, len) in
            [(first * each, before_wrap * each), (0, (blocks - before_wrap) * each)]
        {
            if len > 0 {
                let data = Descriptor::pointing_at(address.offset(offset), len);
                self.state.lock().post_control(Descriptor { control, key, offset, tag: 0, data });
            }
        }
        self.step(round.below, round.id + 1, [each, 0]);
        // The card must have finished reading `all` before the caller has it back.
        let mut mark = None;
        self.block(Effort::Chase, |state| {
            let peer = state.peers.of(round.below);
            let posted = peer.control.is_empty();
            (posted
                && state.context.has_retired(&peer.queue, *mark.get_or_insert(peer.queue.mark())))
            .then_some(())
        })?;
        self.await_step(round.above, round.id + 1, each).map(drop)
    }

    #[inline(always)]
    fn collective(&self, body: impl FnOnce(&mut Rounds) -> Result<()>) -> Result<()> {
        let mut begun = lock(&self.collectives);
        *begun += 1;
        if let Some((rank, _)) = self.state.lock().first_death {
            return Err(dead_rank(rank));
        }
        let (rank, size) = (self.job.rank.0, self.job.settings.layout.size());
        body(&mut Rounds { next_id: *begun << 6, distance: 1, rank, size })
    }

    fn step(&self, to: Rank, id: u64, words: [u64; 2]) {
        self.state.lock().tell(to, Message::Step { id, words });
    }

    /// Returns the step's second word. Its first says which call the sender is in.
    fn await_step(&self, from: Rank, id: u64, call: u64) -> Result<u64> {
        let [their_call, word] = self.block(Effort::Listen, |state| {
            if let Some(words) = state.mailbox.take(id) {
                return Some(Ok(words));
            }
            if let Some((rank, kind)) = state.mailbox.failure.take() {
                return Some(Err(Error::new(
                    kind,
                    format_args!("a collective failed at rank {rank}: {kind}"),
                )));
            }
            let Some((first, since)) = state.first_death else {
                state.mailbox.severed |= state.mailbox.cut;
                return state.mailbox.severed.then(|| Err(severed()));
            };
            (state.peers.of(from).dead || since.elapsed() > GRACE).then(|| Err(dead_rank(first)))
        })??;
        if their_call != call {
            let [ours, theirs] = [call, their_call].map(|call| match call {
                BARRIER => "a barrier or finalize".to_owned(),
                len => format!("an allgather of {len} bytes each"),
            });
            return Err(error!(Invalid, "this rank is in {ours}, but rank {from} is in {theirs}"));
        }
        Ok(word)
    }
}

fn severed() -> Error {
    error!(Unreachable, "a collective cannot finish: failed links cut the torus in two")
}

struct Rounds {
    next_id: u64,
    distance: u32,
    rank: u32,
    size: u32,
}

impl Iterator for Rounds {
    type Item = Round;

    #[inline(always)]
    fn next(&mut self) -> Option<Round> {
        let Rounds { next_id: id, distance, rank, size } = *self;
        (self.next_id, self.distance) = (id + 2, 2 * distance);
        (distance < size).then(|| {
            let [above, below] = [distance, size - distance].map(|step| Rank((rank + step) % size));
            Round { id, distance, above, below }
        })
    }
}

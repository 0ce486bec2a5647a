//! Shelves: each member of a team has some memory that it stocks and the others get from.
//!
//! A round is: stock, meet in the block, get. A shelf has two sides, used in turn, so whoever stocks
//! a side again has since met all who were reading it. Nothing is sent until the calls have been
//! compared, and nobody waits for a relay. If all have long inputs in `am_alloc` memory, they lend
//! those instead, which spares the stocking.

use toroid_card::copy_shared;
use toroid_card::descriptor::DescriptorControl;
use toroid_card::{BufferKey, BufferKind, Descriptor, Opcode};

use super::Call;
use super::block::{Session, Value};
use super::board;
use super::mailbox::failed_at;
use super::runner::Spare;
use crate::memory::Local;
use crate::schedule::BLOCK_BYTES;
use crate::{ErrorKind, Rank, Result};

/// The most that each of `size` members stocks in a round. Where all get from all, a get should be
/// long beside the cost of finding a peer's state, which the copies have pushed out of the cache.
pub(super) fn longest_batch(size: u32) -> usize {
    (size as usize * (32 << 10)).clamp(512 << 10, 2 << 20)
}

/// The bytes in one side of a shelf: a batch, and one member's share of its results.
fn side_bytes(size: u32) -> usize {
    longest_batch(size) + (256 << 10)
}

/// Every member comes to hold a link to every other, so a larger team keeps to its rings.
pub(super) const MAX_MEMBERS: u32 = 128;
const _: () = assert!(MAX_MEMBERS as usize * size_of::<BufferKey>() <= BLOCK_BYTES);

/// From this length on, a copy costs more than registering, revoking and two more rounds.
const WORTH_LENDING: usize = 1 << 20;

/// Sets the tags of a team's gets apart from the keys of its passes.
const GET: u64 = 1 << 63;

#[derive(Default)]
pub(super) enum Shelves {
    #[default]
    Untried,
    /// Some member could not have one.
    Refused,
    Open(Box<Shelf>),
}

pub(super) struct Shelf {
    own: Spare,
    /// Of every member's.
    keys: Vec<BufferKey>,
    /// Of every member's input, while they are lent.
    loans: Vec<BufferKey>,
    side_bytes: usize,
    /// Where the side starts that is being stocked.
    side: usize,
    /// The ranks that have not been seen to finish a get.
    awaited: Vec<Rank>,
    /// For the operands of a reduction.
    pub scratch: Vec<u8>,
}

/// Where a member has some bytes.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Shelf(usize),
    Input(usize),
    /// Only member 0 has a [board].
    Board(usize),
}

impl Shelf {
    fn other_side(&self) -> usize {
        self.side_bytes - self.side
    }

    /// For member 0, which has the board behind its two sides.
    pub fn write_board(&self, at: usize, words: &[u64]) {
        self.own.buffer.write(2 * self.side_bytes + at, words);
    }
}

impl Shelves {
    pub fn are_open(&self) -> bool {
        matches!(self, Shelves::Open(_))
    }

    pub fn close(self) -> Option<Spare> {
        match self {
            Shelves::Open(shelf) => Some(shelf.own),
            _ => None,
        }
    }
}

impl Session<'_> {
    /// Whether a long `call` should use shelves. All members get the same answer.
    #[inline]
    pub fn has_shelves(&mut self, call: Call) -> Result<bool> {
        if let Shelves::Untried = self.progress.shelves {
            self.progress.shelves = self.open_shelves(call)?;
        }
        Ok(self.progress.shelves.are_open())
    }

    #[cold]
    fn open_shelves(&mut self, call: Call) -> Result<Shelves> {
        let (inner, size) = (&self.team.inner, self.team.size());
        if !inner.job.card.bus().is_flat()
            || !(2..=MAX_MEMBERS).contains(&size)
            || !self.has_value(call)?
        {
            return Ok(Shelves::Refused);
        }
        // A budget for pinning has better uses.
        let has_budget = inner.state.lock().pager.is_some();
        let own = if has_budget { None } else { self.new_shelf() };
        let (none, mut keys) = (BufferKey::new(), Vec::new());
        let joined = self.join_keys(call, own.as_ref().map_or(none, |own| own.id.key), &mut keys);
        match (own, joined) {
            (Some(own), Ok(())) if !keys.contains(&none) => {
                let (loans, awaited, scratch) = Default::default();
                let side_bytes = side_bytes(size);
                let shelf = Shelf { own, keys, loans, side_bytes, side: 0, awaited, scratch };
                Ok(Shelves::Open(Box::new(shelf)))
            }
            (own, joined) => {
                own.into_iter().for_each(|own| own.release(inner));
                joined.map(|()| Shelves::Refused)
            }
        }
    }

    fn new_shelf(&self) -> Option<Spare> {
        let inner = &self.team.inner;
        self.team.check_company().ok()?;
        inner.release_remains();
        let size = self.team.size();
        let board = if self.team.index == 0 { board::area_of(size) } else { 0 };
        Spare::new(inner, 2 * side_bytes(size) + board).ok()
    }

    fn join_keys(&mut self, call: Call, own: BufferKey, all: &mut Vec<BufferKey>) -> Result<()> {
        let keys = self.value().cast::<BufferKey>();
        // SAFETY: the value has room for every member's key, and the block has it only in a pass.
        unsafe {
            keys.write_unaligned(own);
            let (size, own) = (self.team.size() as usize, size_of::<BufferKey>());
            self.combine(call, Value::Joined { own, whole: size * own })?;
            all.extend((0..size).map(|at| keys.add(at).read_unaligned()));
        }
        Ok(())
    }

    /// Runs `work`, and tells it whether all members have lent their `len` bytes of input.
    ///
    /// # Safety
    /// `input` is readable for `len` bytes.
    pub unsafe fn lending(
        &mut self,
        call: Call,
        (input, len): (*const u8, usize),
        work: impl FnOnce(&mut Self, bool) -> Result<()>,
    ) -> Result<()> {
        if len < WORTH_LENDING {
            return work(self, false);
        }
        let (inner, local) = (&self.team.inner, Local::raw(input, len));
        let is_reachable = inner.state.lock().maps.find(local).is_some();
        // SAFETY: it is unregistered below.
        let id = is_reachable.then(|| unsafe { inner.register(local, BufferKind::ReadOnly) }.ok());
        let (id, none) = (id.flatten(), BufferKey::new());
        let mut loans = std::mem::take(&mut self.shelf().loans);
        loans.clear();
        let outcome =
            self.join_keys(call, id.map_or(none, |id| id.key), &mut loans).and_then(|()| {
                let are_lent = !loans.contains(&none);
                self.shelf().loans = loans;
                work(self, are_lent)?;
                if are_lent { self.meet(call) } else { Ok(()) }
            });
        outcome.and(id.map_or(Ok(()), |id| inner.unregister(id)))
    }

    #[inline]
    pub fn shelf(&mut self) -> &mut Shelf {
        match &mut self.progress.shelves {
            Shelves::Open(shelf) => shelf,
            _ => unreachable!("the shelves have been opened"),
        }
    }

    /// Puts bytes on this member's shelf, for the others to get after the next [`turn`](Self::turn).
    ///
    /// # Safety
    /// `from` is readable for `len` bytes.
    #[inline]
    pub unsafe fn stock(&mut self, at: usize, from: *const u8, len: usize) {
        let shelf = self.shelf();
        assert!(at + len <= shelf.side_bytes);
        // SAFETY: the bytes lie in a side that nobody is reading.
        unsafe { copy_shared(from, shelf.own.buffer.as_ptr().add(shelf.side + at), len) };
    }

    /// Waits until all members have stocked their shelves, and have got what they wanted before.
    pub fn turn(&mut self, call: Call) -> Result<()> {
        self.meet(call)?;
        let shelf = self.shelf();
        shelf.side = shelf.other_side();
        Ok(())
    }

    /// Gets each run of bytes from a member's place to an address here.
    ///
    /// # Safety
    /// Each address is writable for its length.
    pub unsafe fn get(
        &mut self,
        runs: impl IntoIterator<Item = (u32, Place, *mut u8, usize)>,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.reach(DescriptorControl::new().with_opcode(Opcode::Get), [0; 2], runs) }
    }

    /// The same for any kind of transfer. Only an atomic has an `operand` and a word `compared`.
    ///
    /// # Safety
    /// Each address is valid for what the transfer does there.
    pub unsafe fn reach(
        &mut self,
        control: DescriptorControl,
        [operand, compared]: [u64; 2],
        runs: impl IntoIterator<Item = (u32, Place, *mut u8, usize)>,
    ) -> Result<()> {
        let (team, tag) = (self.team, GET | self.team.id);
        let (shelf, mut state) = (self.shelf(), team.inner.state.lock());
        state.attend();
        let mut lost = None;
        for (member, place, to, len) in runs {
            let (keys, offset) = match place {
                Place::Shelf(at) => (&shelf.keys, (shelf.other_side() + at) as u64),
                Place::Input(at) => (&shelf.loans, at as u64),
                Place::Board(at) => (&shelf.keys, (2 * shelf.side_bytes + at) as u64),
            };
            let (rank, key) = (team.rank(member), keys[member as usize]);
            let control = control.with_peer(rank.0).with_mark(true);
            let data = [to.expose_provenance() as u64, len as u64, operand, compared];
            state.post_errand(Descriptor { control, key, offset, tag, data });
            let state = &mut *state;
            let peer = state.peers.of(rank);
            if !(peer.errands.is_empty()
                && state.context.has_retired(&peer.queue, peer.queue.mark()))
            {
                shelf.awaited.push(rank);
            }
            lost = lost.or(peer.loss().map(|kind| (rank, kind)));
        }
        while let Some(rank) = shelf.awaited.pop() {
            drop(state);
            team.inner.settle_control(rank)?;
            state = team.inner.state.lock();
            lost = lost.or(state.peers.of(rank).loss().map(|kind| (rank, kind)));
        }
        state.store_events();
        while let Some(failed) = state.mailbox.take_combined(tag) {
            let kind = ErrorKind::check(failed.control.status()).err();
            lost = lost.or(kind.map(|kind| (Rank(failed.control.peer()), kind)));
        }
        state.mailbox.take_failure()?;
        let Some((rank, kind)) = lost else { return Ok(()) };
        state.check_company(team.ranks()).and(Err(failed_at(rank, kind)))
    }
}

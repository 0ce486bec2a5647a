//! A team's passes through the card's collective block.

use toroid_card::combine::{Action, Op};
use toroid_card::descriptor::DescriptorControl;
use toroid_card::inline::Inline;
use toroid_card::{Access, ContextBus, Descriptor, Event, EventKind, Iova, Opcode, Status};
use zerocopy::IntoBytes;

use super::board::Board;
use super::mailbox::failed_at;
use super::runner::Spare;
use super::shelf::Shelves;
use super::{Call, Kind, Team};
use crate::biased::Guard;
use crate::endpoint::lifecycle::Inner;
use crate::endpoint::state::State;
use crate::endpoint::wait::Effort;
use crate::error::error;
use crate::memory::{Hold, Local, OwnMap, Share};
use crate::schedule::{self, BLOCK_BYTES, Pattern};
use crate::{Buffer, Error, ErrorKind, Rank, Result};

/// How far a team has got. Its lock is held through each collective.
#[derive(Default)]
pub(super) struct Progress {
    /// The team's list of steps, and how many they are.
    steps: Option<(Mapped, u32)>,
    /// For values that are too long to be inline, if every member has such memory.
    value: Option<Mapped>,
    /// The members have found out whether they do.
    is_value_settled: bool,
    /// Flips with each use of the block. No member is ever two uses ahead of another.
    parity: bool,
    /// The block is at work on a barrier that nobody is waiting for yet.
    notified: bool,
    /// How many such barriers have ended and not been waited for.
    passed: u64,
    /// The block has not been seen to end its last pass.
    in_use: bool,
    pub spares: [Option<Spare>; 2],
    pub shelves: Shelves,
    pub board: Board,
}

/// Memory that the block can reach.
struct Mapped {
    buffer: Buffer,
    address: Iova,
    hold: Hold,
}

impl Mapped {
    fn new(buffer: Buffer, (address, own_map): (Iova, Option<OwnMap>)) -> Mapped {
        let hold = Hold { own_map, owner: Local::from(buffer.slice(..)).owner.cloned() };
        Mapped { buffer, address, hold }
    }

    /// `None` if the budget for pinning has no room.
    fn for_values(state: &mut State) -> Option<Mapped> {
        let buffer = Buffer::from(vec![0; BLOCK_BYTES]);
        let (local, bus) = (buffer.slice(..).into(), state.context.bus());
        // SAFETY: the hold keeps the buffer, which is only ever reached by pointer.
        let map =
            unsafe { state.maps.map_whole(bus, local, Access::Write, Share::Whole) }.ok()??;
        Some(Mapped::new(buffer, map))
    }

    fn release(self, inner: &Inner) {
        self.hold.release(inner.state.lock().context.bus());
    }
}

/// What a member gives the block.
#[derive(Clone, Copy)]
pub(super) enum Value {
    /// The result is 1 if any member's is set, whatever the call's own operation.
    Flag(bool),
    /// So many bytes, to be reduced.
    Inline(Inline, usize),
    /// So many bytes at [`Session::value`], to be reduced there.
    Reduced(usize),
    /// The same, to be joined to the other members' in their order, making `whole`.
    Joined { own: usize, whole: usize },
}

const NOTHING: Value = Value::Inline([0; 4], 0);

/// A team that is in a collective.
pub(super) struct Session<'a> {
    pub team: &'a Team,
    pub progress: Guard<'a, Progress>,
}

impl Team {
    #[inline(always)]
    pub(super) fn session(&self) -> Result<Session<'_>> {
        let mut session = Session { team: self, progress: self.session.lock() };
        if session.progress.notified {
            session.finish_notified()?;
        }
        Ok(session)
    }

    pub(super) fn await_barrier(&self) -> Result<()> {
        let passed = &mut self.session()?.progress.passed;
        *passed = passed
            .checked_sub(1)
            .ok_or_else(|| error!(Invalid, "a barrier must be notified before it is waited for"))?;
        Ok(())
    }

    /// Whether a call may begin.
    pub(super) fn check_company(&self) -> Result<()> {
        self.inner.state.lock().check_company(self.ranks())
    }

    /// Waits until `ready` gives a value, or the team can no longer finish.
    #[inline]
    pub(super) fn wait<T>(
        &self,
        effort: Effort,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let (mut mourning, ranks) = (None, self.ranks());
        self.inner.block(effort, |state| {
            let value = ready(state).map(Ok);
            value.or_else(|| state.check_hope(ranks.clone(), &mut mourning).err().map(Err))
        })?
    }

    #[inline(never)]
    fn await_result(&self, key: u64) -> Result<Event> {
        self.wait(Effort::Relay, |state| state.mailbox.take_combined(key))
    }

    #[cold]
    fn map_steps(&self, state: &mut State) -> Result<(Mapped, u32)> {
        if !self.inner.job.card.capabilities().collectives() {
            return Err(error!(Device, "the card has no collective block"));
        }
        let pattern = Pattern::for_team(self.size(), self.inner.cards_share_cores);
        let mut steps = schedule::combine(pattern, self.size(), self.index);
        for step in steps.iter_mut().filter(|it| matches!(it.action(), Action::Give | Action::Take))
        {
            step.set_peer(self.rank(step.peer()).0);
        }
        // Aligned to its size, so that it straddles no pages: the least budget has one to spare.
        let len = steps.as_bytes().len();
        let list = Buffer::from(vec![0; len + len.next_power_of_two()]);
        let start = list.as_ptr().addr().wrapping_neg() % len.next_power_of_two();
        list.write(start, &steps[..]);
        let (local, bus) = (list.slice(start..start + len).into(), state.context.bus());
        // SAFETY: the hold keeps the list, which nothing writes.
        let map = unsafe { state.maps.map_essential(bus, local, Access::Read) }?;
        Ok((Mapped::new(list, map), steps.len() as u32))
    }
}

impl Session<'_> {
    /// One pass. It returns when every member has begun it, with the result if that is inline.
    #[inline(always)]
    pub fn combine(&mut self, call: Call, value: Value) -> Result<Inline> {
        self.begin(call, value)?;
        self.finish()
    }

    /// A barrier that compares the members' calls.
    #[inline(never)]
    pub fn meet(&mut self, call: Call) -> Result<()> {
        self.combine(call, NOTHING).map(drop)
    }

    pub fn notify(&mut self) -> Result<()> {
        self.begin(Call::new(Kind::Barrier, 0), NOTHING)?;
        self.progress.notified = true;
        Ok(())
    }

    #[inline(never)]
    fn finish_notified(&mut self) -> Result<()> {
        self.progress.notified = false;
        self.finish().map(|_| self.progress.passed += 1)
    }

    /// Whether `call` may give the block values that are not inline. All members get the same answer.
    #[inline]
    pub fn has_value(&mut self, call: Call) -> Result<bool> {
        if !self.progress.is_value_settled {
            self.settle_value(call)?;
        }
        Ok(self.progress.value.is_some())
    }

    #[cold]
    fn settle_value(&mut self, call: Call) -> Result<()> {
        let inner = &self.team.inner;
        if self.progress.value.is_none() {
            let mut state = inner.state.lock();
            state.check_company(self.team.ranks())?;
            self.progress.value = Mapped::for_values(&mut state);
        }
        if self.combine(call, Value::Flag(self.progress.value.is_none()))?[0] != 0 {
            self.progress.value.take().into_iter().for_each(|value| value.release(inner));
        }
        self.progress.is_value_settled = true;
        Ok(())
    }

    /// Room for [`BLOCK_BYTES`], if the team [has it](Self::has_value).
    #[inline]
    pub fn value(&self) -> *mut u8 {
        self.progress.value.as_ref().expect("the team has room for values").buffer.as_ptr()
    }

    fn key(&self) -> u64 {
        self.team.id << 1 | u64::from(self.progress.parity)
    }

    #[inline(always)]
    fn begin(&mut self, call: Call, value: Value) -> Result<()> {
        if self.progress.board.last.is_some() {
            self.end_run(call)?;
        }
        let (mut state, progress) = (self.team.inner.state.lock(), &mut *self.progress);
        state.check_company(self.team.ranks())?;
        let (steps, count) = match &mut progress.steps {
            Some(steps) => steps,
            none => none.insert(self.team.map_steps(&mut state)?),
        };
        let control = DescriptorControl::new()
            .with_opcode(Opcode::Combine)
            .with_op(call.op)
            .with_scalar(call.scalar)
            .with_peer(*count);
        let address = || progress.value.as_ref().expect("the value is there").address.0;
        let inline = |len: usize| control.with_inline(true).with_inline_len(len as u8);
        let (control, data) = match value {
            Value::Inline(data, len) => (inline(len), data),
            Value::Flag(is_set) => (inline(4).with_op(Op::Or), [is_set.into(), 0, 0, 0]),
            Value::Reduced(len) => (control, [address(), len as u64, len as u64, 0]),
            Value::Joined { own, whole } => (control, [address(), own as u64, whole as u64, 1]),
        };
        let offset = steps.address.0;
        (progress.parity, progress.in_use) = (!progress.parity, true);
        let (key, tag) = (self.key().into(), call.tag());
        let State { context, commands, .. } = &mut *state;
        Ok(context.post(commands, Descriptor { control, key, offset, tag, data })?)
    }

    #[inline(always)]
    fn finish(&mut self) -> Result<Inline> {
        let key = self.key();
        let event = match self.team.inner.quick_result(key) {
            Some(event) => event,
            None => self.team.await_result(key)?,
        };
        self.progress.in_use = false;
        if event.control.status() != Status::Ok {
            return Err(failure(&event));
        }
        Ok([event.offset, event.tag, event.length, event.retired])
    }
}

#[cold]
fn failure(event: &Event) -> Error {
    match ErrorKind::check(event.control.status()) {
        Err(kind) if event.control.status() != Status::Mismatch => {
            failed_at(Rank(event.control.peer()), kind)
        }
        _ => Call::mismatch([event.offset, event.tag]),
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if self.inner.is_inherited() {
            return;
        }
        // This waits for a barrier that was only notified.
        drop(self.session());
        let mut session = Session { team: self, progress: self.session.lock() };
        // The others may still be reading its shelf, until they too have freed the team.
        if session.progress.shelves.are_open() && !session.progress.in_use {
            let _ = session.begin(Call::new(Kind::Free, 0), NOTHING);
        }
        let (key, progress) = (session.key(), std::mem::take(&mut *session.progress));
        match progress.in_use {
            true => self.inner.state.lock().mailbox.remains.push((key, progress)),
            false => progress.release(&self.inner),
        }
        self.inner.release_remains();
    }
}

impl Progress {
    fn release(self, inner: &Inner) {
        let spares = self.spares.into_iter().chain([self.shelves.close()]);
        spares.flatten().for_each(|spare| spare.release(inner));
        [self.steps.map(|(list, _)| list), self.value]
            .into_iter()
            .flatten()
            .for_each(|mapped| mapped.release(inner));
    }
}

impl Inner {
    /// Polls briefly for the end of a pass, with nothing else to look at between polls.
    #[inline(always)]
    fn quick_result(&self, key: u64) -> Option<Event> {
        let mut state = self.state.lock_if_favoured().filter(|_| !self.crowded)?;
        state.attend();
        if let Some(event) = state.mailbox.take_combined(key) {
            return Some(event);
        }
        let context = &mut state.context;
        (0..self.quick_polls)
            .find(|_| context.next_event_control().is_some() || context.bus().poll())?;
        if context.next_event_control().is_some_and(|it| it.kind() == EventKind::Combined) {
            let event = context.take_found_event();
            if event.key.into_bits() == key {
                return Some(event);
            }
            state.mailbox.deliver_combined(&event);
        }
        // The block may have something to pass on.
        state.sweep();
        None
    }

    /// Frees the memory of dropped teams whose last pass has ended.
    pub(super) fn release_remains(&self) {
        let ended = self.state.lock().mailbox.take_ended_remains();
        ended.into_iter().for_each(|progress| progress.release(self));
    }
}

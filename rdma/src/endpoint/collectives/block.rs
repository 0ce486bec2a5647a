//! Barriers and small reductions, in the card's collective block.

use std::sync::MutexGuard;

use toroid_card::combine::Action;
use toroid_card::descriptor::DescriptorControl;
use toroid_card::host::INLINE_BYTES;
use toroid_card::inline::{self, Inline};
use toroid_card::{Access, Descriptor, Iova, Opcode, Status};
use zerocopy::IntoBytes;

use super::mailbox::failed_at;
use super::runner::Spare;
use super::{Call, Kind, Team};
use crate::endpoint::state::State;
use crate::endpoint::wait::Effort;
use crate::error::error;
use crate::memory::{Hold, Local};
use crate::schedule::{self, Pattern};
use crate::thread::lock;
use crate::{Buffer, ErrorKind, Rank, Result};

/// How far a team has got. Its lock is held through each collective.
#[derive(Default)]
pub(super) struct Progress {
    steps: Option<Steps>,
    /// Flips with each use of the block. No member is ever two uses ahead of another.
    parity: bool,
    /// The block is at work on a barrier that nobody is waiting for yet.
    notified: bool,
    /// How many such barriers have ended and not been waited for.
    passed: u64,
    pub spares: [Option<Spare>; 2],
}

/// The team's list of steps, where the card can read it.
struct Steps {
    address: Iova,
    count: u32,
    hold: Hold,
}

/// A team that is in a collective.
pub(super) struct Session<'a> {
    pub team: &'a Team,
    pub progress: MutexGuard<'a, Progress>,
}

impl Team {
    #[inline]
    pub(super) fn session(&self) -> Result<Session<'_>> {
        let mut session = Session { team: self, progress: lock(&self.session) };
        if session.progress.notified {
            session.progress.notified = false;
            session.finish()?;
            session.progress.passed += 1;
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

    #[cold]
    fn map_steps(&self, state: &mut State) -> Result<Steps> {
        if !self.inner.job.card.capabilities().collectives() {
            return Err(error!(Device, "the card has no collective block"));
        }
        let pattern = Pattern::for_team(self.size(), self.inner.cards_share_cores);
        let mut steps = schedule::combine(pattern, self.size(), self.index);
        for step in steps.iter_mut().filter(|it| matches!(it.action(), Action::Give | Action::Take))
        {
            step.set_peer(self.rank(step.peer()).0);
        }
        let list = Buffer::from(steps.as_bytes().to_vec());
        let local = Local::from(list.slice(..));
        // SAFETY: the hold keeps the list, which nothing writes.
        let (address, own_map) =
            unsafe { state.maps.map_essential(state.context.bus(), local, Access::Read) }?;
        let hold = Hold { own_map, owner: local.owner.cloned() };
        Ok(Steps { address, count: steps.len() as u32, hold })
    }
}

impl Session<'_> {
    /// Replaces `bytes` by the reduction of all members'. With none, it is a barrier.
    #[inline]
    pub fn combine(&mut self, call: Call, mut bytes: &mut [u8]) -> Result<()> {
        loop {
            let len = bytes.len().min(INLINE_BYTES);
            // SAFETY: `bytes` has `len`, which is short enough.
            self.begin(call, unsafe { inline::load(bytes.as_ptr(), len) }, len)?;
            let result = self.finish()?;
            // SAFETY: as above.
            unsafe { inline::store(bytes.as_mut_ptr(), result, len) };
            bytes = &mut bytes[len..];
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn notify(&mut self) -> Result<()> {
        self.begin(Call::new(Kind::Barrier, 0), Inline::default(), 0)?;
        self.progress.notified = true;
        Ok(())
    }

    fn key(&self) -> u64 {
        self.team.id << 1 | u64::from(self.progress.parity)
    }

    fn begin(&mut self, call: Call, data: Inline, len: usize) -> Result<()> {
        let mut state = self.team.inner.state.lock();
        state.check_company(self.team.ranks())?;
        let &mut Steps { address, count, .. } = match &mut self.progress.steps {
            Some(steps) => steps,
            none => none.insert(self.team.map_steps(&mut state)?),
        };
        self.progress.parity ^= true;
        let control = DescriptorControl::new()
            .with_opcode(Opcode::Combine)
            .with_inline(true)
            .with_inline_len(len as u8)
            .with_op(call.op)
            .with_scalar(call.scalar)
            .with_peer(count);
        let (key, tag) = (self.key().into(), call.tag());
        state.command(Descriptor { control, key, offset: address.0, tag, data }).map(drop)
    }

    fn finish(&mut self) -> Result<Inline> {
        let key = self.key();
        let event = self.team.wait(Effort::Relay, |state| state.mailbox.take_combined(key))?;
        if event.control.status() == Status::Mismatch {
            let [one, other] = [event.offset, event.tag].map(Call::from_tag);
            return Err(error!(Invalid, "one rank is in {one}, but another is in {other}"));
        }
        ErrorKind::check(event.control.status())
            .map_err(|kind| failed_at(Rank(event.control.peer()), kind))?;
        Ok([event.offset, event.tag, event.length, event.retired])
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if self.inner.is_inherited() {
            return;
        }
        // The card may not have read the steps of a barrier that was only notified.
        drop(self.session());
        let Progress { steps, spares, .. } = std::mem::take(&mut *lock(&self.session));
        spares.into_iter().flatten().for_each(|spare| spare.release(&self.inner));
        if let Some(steps) = steps {
            steps.hold.release(self.inner.state.lock().context.bus());
        }
    }
}

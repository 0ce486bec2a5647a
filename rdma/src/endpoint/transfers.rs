//! Puts, gets and sends, from the call to the card.
//!
//! A transfer goes straight to the card while its peer has an allowance. Otherwise it is held, in
//! order, until the card has room and the peer has granted a credit for the event it will raise.

pub(super) mod atomics;
pub(super) mod batch;
mod held;
pub(super) mod parts;
pub(super) mod pieces;
mod quick;

use toroid_card::descriptor::DescriptorControl;
use toroid_card::host::INLINE_BYTES;
use toroid_card::{Access, BufferKey, Descriptor, Opcode, inline};
use toroid_driver::Context;

use self::held::{Attempt, attempt};
use super::peer::{Held, Peer};
use super::state::{MAX_OUTSTANDING, State};
use crate::error::error;
use crate::event::dead_rank;
use crate::fabric::AnyContext;
use crate::firehose::is_paged;
use crate::memory::{Hold, Local, Maps, OwnMap};
use crate::{BufferId, Options, Rank, Result};

/// Transfers from one poll to the next. Their completions must fit the event ring.
const HOUSEKEEPING_PERIOD: u32 = 128;

#[inline(always)]
fn addressed(opcode: Opcode, rank: Rank, options: Options) -> DescriptorControl {
    DescriptorControl::new()
        .with_opcode(opcode)
        .with_peer(rank.0)
        .with_signal(options.local_event)
        .with_notify(options.remote_event)
}

/// A descriptor whose address, if it has one, is still the local pointer.
///
/// # Safety
/// `local` is readable, unless `opcode` is a get.
#[inline(always)]
pub(super) unsafe fn describe(
    opcode: Opcode,
    local: Local<'_>,
    (rank, key, offset): (Rank, BufferKey, u64),
    options: Options,
) -> Descriptor {
    let control = addressed(opcode, rank, options);
    let (control, data) = if opcode != Opcode::Get && local.len <= INLINE_BYTES {
        // SAFETY: the caller vouches for the memory, and it is short enough.
        let data = unsafe { inline::load(local.start, local.len) };
        (control.with_inline(true).with_inline_len(local.len as u8), data)
    } else {
        (control, [local.start.expose_provenance() as u64, local.len as u64, 0, 0])
    };
    Descriptor { control, key, offset, tag: options.tag, data }
}

/// Like [`describe`], for foreign memory, which is never inline.
fn point_at(
    opcode: Opcode,
    local: Local<'_>,
    (rank, key, offset): (Rank, BufferKey, u64),
    options: Options,
) -> Descriptor {
    let data = [local.start.expose_provenance() as u64, local.len as u64, 0, 0];
    Descriptor { control: addressed(opcode, rank, options), key, offset, tag: options.tag, data }
}

/// Maps a descriptor's memory and posts it. The peer's queue has room.
///
/// # Safety
/// `local` is the descriptor's memory, and is valid until that retires or has an owner.
#[inline(always)]
unsafe fn post(
    context: &mut Context<AnyContext>,
    maps: &mut Maps,
    peer: &mut Peer,
    mut descriptor: Descriptor,
    local: Local<'_>,
) -> Result<()> {
    let mut own_map = None;
    if !descriptor.control.inline() {
        let access =
            if descriptor.control.opcode().fetches() { Access::Write } else { Access::Read };
        let address;
        // SAFETY: passed on from the caller; the hold below keeps an owner.
        (address, own_map) = unsafe { maps.map(context.bus(), local, access) }?;
        descriptor.data[0] = address.0;
    }
    context.post(&mut peer.queue, descriptor)?;
    peer.credits -= u32::from(descriptor.control.notify());
    if !descriptor.control.inline() && (own_map.is_some() || local.owner.is_some()) {
        hold_until_retired(context, peer, own_map, local);
    }
    Ok(())
}

/// Keeps the memory of the descriptor just posted, unless the card has already finished with it.
#[inline(always)]
fn hold_until_retired(
    context: &mut Context<AnyContext>,
    peer: &mut Peer,
    own_map: Option<OwnMap>,
    local: Local<'_>,
) {
    let mark = peer.queue.mark();
    if context.has_retired(&peer.queue, mark) {
        Hold { own_map, owner: None }.release(context.bus());
    } else {
        peer.holds.push_back((mark, Hold { own_map, owner: local.owner.cloned() }));
    }
}

fn release_retired(context: &mut Context<AnyContext>, peer: &mut Peer) {
    if !peer.holds.is_empty() {
        peer.release_holds(context.retired(&peer.queue), context.bus());
    }
}

impl State {
    /// A put or a get.
    ///
    /// # Safety
    /// `local` has an owner, or is valid until the transfer is complete.
    #[inline(always)]
    pub unsafe fn transfer(
        &mut self,
        opcode: Opcode,
        local: Local<'_>,
        buffer: BufferId,
        offset: u64,
        options: Options,
    ) -> Result<()> {
        self.check_target(buffer, offset, local.len)?;
        if self.maps.foreign_at(local).is_some() {
            let target = (buffer.owner(), buffer.key, offset);
            return self.accept(point_at(opcode, local, target, options), local);
        }
        // SAFETY: passed on from the caller.
        let descriptor =
            unsafe { describe(opcode, local, (buffer.owner(), buffer.key, offset), options) };
        // SAFETY: passed on from the caller.
        if unsafe { self.post_on_allowance(descriptor, local) } {
            Ok(())
        } else {
            self.accept(descriptor, local)
        }
    }

    /// Posts a descriptor whose target has been checked, if its peer has an allowance. Returns
    /// whether it did.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[inline(always)]
    unsafe fn post_on_allowance(&mut self, descriptor: Descriptor, local: Local<'_>) -> bool {
        let Descriptor { control, key, offset, .. } = descriptor;
        if let Some(peer) = self.peers.get(Rank(control.peer()))
            && peer.allowance > 0
            && self.until_housekeeping > 0
            && (!is_paged(key) || peer.hoses.hit(key, offset, descriptor.length()))
            // SAFETY: passed on from the caller.
            && unsafe { post(&mut self.context, &mut self.maps, peer, descriptor, local) }.is_ok()
        {
            peer.allowance -= 1;
            self.until_housekeeping -= 1;
            self.maps.counts().hits += u64::from(is_paged(key));
            return true;
        }
        false
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    pub unsafe fn send(&mut self, local: Local<'_>, rank: Rank, options: Options) -> Result<()> {
        let size = self.peers.size();
        if rank.index() >= size {
            return Err(error!(Invalid, "cannot send to rank {rank} in a job of {size}"));
        }
        if self.maps.foreign_at(local).is_some() {
            let target = (rank, BufferKey::new(), 0);
            return self.accept(point_at(Opcode::Send, local, target, options), local);
        }
        // SAFETY: passed on from the caller.
        let descriptor =
            unsafe { describe(Opcode::Send, local, (rank, BufferKey::new(), 0), options) };
        if self.peers.of(rank).sends.are_flowing()
            // SAFETY: passed on from the caller.
            && unsafe { self.post_on_allowance(descriptor, local) }
        {
            self.hold(descriptor, local);
            let peer = self.peers.of(rank);
            peer.sends.next_was_posted(peer.queue.mark());
        } else {
            self.accept(descriptor, local)?;
            self.renew_allowance(rank);
        }
        self.settle_sends(rank);
        Ok(())
    }

    #[inline(always)]
    fn check_target(&self, buffer: BufferId, offset: u64, len: usize) -> Result<()> {
        if buffer.job_key != self.job_key || offset.checked_add(len as u64).is_none() {
            return Err(self.reject(buffer, offset, len));
        }
        Ok(())
    }

    #[cold]
    fn reject(&self, buffer: BufferId, offset: u64, len: usize) -> crate::Error {
        if buffer.job_key == self.job_key && buffer.owner().index() < self.peers.size() {
            return error!(Bounds, "{len} bytes at offset {offset} overflow 64 bits");
        }
        let [low, high] = buffer.to_bits();
        error!(
            Stale,
            "the buffer id {low:#x}:{high:#x} was never issued to this endpoint's peers: use an id \
             that the target registered on its matching endpoint"
        )
    }

    /// Takes a transfer the long way: with the checks that an allowance stands for.
    #[inline(never)]
    fn accept(&mut self, descriptor: Descriptor, local: Local<'_>) -> Result<()> {
        let (control, rank) = (descriptor.control, Rank(descriptor.control.peer()));
        if rank.index() >= self.peers.size() {
            let id = BufferId { key: descriptor.key, owner: rank.0, job_key: self.job_key };
            return Err(self.reject(id, descriptor.offset, local.len));
        }
        self.meet_any(&descriptor, local)?;
        if self.until_housekeeping == 0 {
            self.attend();
            self.poll();
            let outstanding = self.held + self.stored_completions;
            if outstanding >= MAX_OUTSTANDING {
                return Err(error!(
                    Busy,
                    "{outstanding} transfers are waiting for room or have unread completion \
                     events: read events and try again, or post with no local event"
                ));
            }
            self.until_housekeeping = HOUSEKEEPING_PERIOD;
        }
        self.until_housekeeping -= 1;
        let peer = self.peers.of(rank);
        if peer.dead {
            return Err(dead_rank(rank));
        }
        if peer.overwhelmed && peer.credits == 0 && control.notify() {
            return Err(error!(
                Busy,
                "rank {rank} has {MAX_OUTSTANDING} unread events and is blocked: it must read them first"
            ));
        }
        if control.opcode() != Opcode::Send && !peer.has_unposted() {
            let (context, maps) = (&mut self.context, &mut self.maps);
            if let Attempt::Posted = attempt(context, maps, peer, descriptor, local) {
                self.renew_allowance(rank);
                return Ok(());
            }
        }
        self.hold(descriptor, local);
        self.post_held_for(rank);
        Ok(())
    }

    fn renew_allowance(&mut self, rank: Rank) {
        let peer = self.peers.of(rank);
        if !peer.has_unposted() && peer.loss().is_none() {
            peer.allowance = peer.credits.min(self.context.room(&peer.queue) as u32);
        }
    }

    /// Puts a transfer at the end of its peer's queue.
    #[inline(always)]
    fn hold(&mut self, descriptor: Descriptor, local: Local<'_>) {
        let owner = local.owner.filter(|_| !descriptor.control.inline()).cloned();
        let held = Held { descriptor, owner, ticket: self.next_ticket };
        let peer = self.peers.of(Rank(descriptor.control.peer()));
        match descriptor.control.opcode() {
            Opcode::Send => peer.sends.push(held),
            _ => peer.backlog.push_back(held),
        }
        self.next_ticket += 1;
        self.held += 1;
    }

    pub fn release_retired(&mut self, rank: Rank) {
        release_retired(&mut self.context, self.peers.of(rank));
    }
}

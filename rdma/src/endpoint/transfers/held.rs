//! Descriptors that wait, in order, for room in the card or for credit at the peer.

use std::ptr;

use toroid_card::{Descriptor, Opcode, Status};
use toroid_driver::Context;

use super::{Held, Peer, State, parts, post, release_retired};
use crate::fabric::AnyContext;
use crate::firehose::is_paged;
use crate::memory::{Local, Maps};
use crate::{ErrorKind, Rank};

/// The memory behind a descriptor from [`describe`](super::describe), if it is not inline.
fn local_of(held: &Held) -> Local<'_> {
    let [start, len, ..] = held.descriptor.data;
    let start = ptr::with_exposed_provenance_mut(start as usize);
    Local { start, len: len as usize, owner: held.owner.as_ref() }
}

/// What became of a held transfer.
pub(super) enum Attempt {
    Posted,
    Later,
    Failed(ErrorKind),
}

/// Posts a held transfer if the card has room and the peer has credit.
pub(super) fn attempt(
    context: &mut Context<AnyContext>,
    maps: &mut Maps,
    peer: &mut Peer,
    descriptor: Descriptor,
    local: Local<'_>,
) -> Attempt {
    if let Some(kind) = peer.loss() {
        return Attempt::Failed(kind);
    }
    if descriptor.control.notify() && peer.credits == 0 {
        return if peer.overwhelmed { Attempt::Failed(ErrorKind::Busy) } else { Attempt::Later };
    }
    if context.room(&peer.queue) == 0 {
        return Attempt::Later;
    }
    release_retired(context, peer);
    if parts::applies(maps, peer, &descriptor, local) {
        return parts::advance(context, maps, peer, descriptor, local);
    }
    // SAFETY: whoever made the transfer vouched for its memory until it is complete.
    match unsafe { post(context, maps, peer, descriptor, local) } {
        Ok(()) => Attempt::Posted,
        Err(error) if may_pass(&error, peer) => Attempt::Later,
        Err(error) => Attempt::Failed(error.kind()),
    }
}

/// Whether a failure to map may be for want of room that earlier transfers hold.
pub(super) fn may_pass(error: &crate::Error, peer: &Peer) -> bool {
    error.kind() == ErrorKind::Busy || error.kind() == ErrorKind::NoMemory && !peer.holds.is_empty()
}

impl State {
    /// Posts a descriptor of the library's own, ahead of the program's held transfers.
    pub fn post_control(&mut self, descriptor: Descriptor) {
        let rank = Rank(descriptor.control.peer());
        if descriptor.control.opcode() != Opcode::Message || !self.post_at_once(rank, descriptor) {
            self.peers.of(rank).control.push_back(descriptor);
            self.post_held_for(rank);
        }
    }

    /// Posts one of the library's own puts, whose address is still the local pointer, or a message
    /// that must follow those. The memory stays valid until the peer's errands have retired.
    pub fn post_errand(&mut self, descriptor: Descriptor) {
        let rank = Rank(descriptor.control.peer());
        if !self.post_at_once(rank, descriptor) {
            self.peers.of(rank).errands.push_back(descriptor);
            self.post_held_for(rank);
        }
    }

    /// Posts an errand that has nothing to wait for, and nothing to pin at either end.
    #[inline(always)]
    fn post_at_once(&mut self, rank: Rank, mut descriptor: Descriptor) -> bool {
        let peer = self.peers.of(rank);
        let is_clear = peer.control.is_empty() && peer.errands.is_empty() && peer.loss().is_none();
        if !is_clear || self.context.room(&peer.queue) == 0 {
            return false;
        }
        match descriptor.control.opcode() {
            Opcode::Message => {}
            Opcode::Put | Opcode::Get | Opcode::Atomic if !is_paged(descriptor.key) => {
                let errand = Held { descriptor, owner: None, ticket: 0 };
                let found = match crate::foreign::may_be_loaded() {
                    true => self.maps.find_in_latest(local_of(&errand)),
                    false => self.maps.find_for_transfer(self.context.bus(), local_of(&errand)),
                };
                let Some(address) = found else { return false };
                descriptor.data[0] = address.0;
            }
            _ => return false,
        }
        peer.allowance = peer.allowance.saturating_sub(1);
        self.context.post(&mut peer.queue, descriptor).is_ok()
    }

    /// Posts what was waiting for room. Returns whether anything moved.
    #[inline(always)]
    pub fn post_held(&mut self) -> bool {
        self.has_unposted && self.post_all_held()
    }

    #[inline(never)]
    fn post_all_held(&mut self) -> bool {
        self.has_unposted = false;
        (0..self.peers.used.len())
            .fold(false, |moved, i| moved | self.post_held_for(self.peers.used[i]))
    }

    pub fn post_held_for(&mut self, rank: Rank) -> bool {
        let mut moved = false;
        while self.post_next(rank) {
            moved = true;
        }
        let peer = self.peers.of(rank);
        let unposted = peer.has_unposted();
        if moved || unposted {
            peer.allowance = 0;
        }
        self.has_unposted |= unposted;
        moved
    }

    /// Posts, fails or cancels one descriptor. Returns whether there was one to.
    fn post_next(&mut self, rank: Rank) -> bool {
        let (context, maps, peer) = (&mut self.context, &mut self.maps, self.peers.of(rank));
        if let Some(descriptor) = peer.control.pop_front() {
            if peer.dead {
                return true;
            }
            let posted =
                context.room(&peer.queue) > 0 && context.post(&mut peer.queue, descriptor).is_ok();
            if !posted {
                peer.control.push_front(descriptor);
            }
            return posted;
        }
        if let Some(&descriptor) = peer.errands.front() {
            let errand = Held { descriptor, owner: None, ticket: 0 };
            match attempt(context, maps, peer, descriptor, local_of(&errand)) {
                Attempt::Later => return self.may_post_control(rank),
                Attempt::Posted | Attempt::Failed(ErrorKind::PeerDead) => {}
                Attempt::Failed(ErrorKind::Unreachable) => {
                    self.mailbox.note_failure(rank, Status::Unreachable)
                }
                Attempt::Failed(_) => self.mailbox.note_failure(rank, Status::Fault),
            }
            return peer.errands.pop_front().is_some();
        }
        let loss = peer.loss();
        if (loss.is_some() || self.closing && peer.sends.is_stranded())
            && let Some(send) = peer.sends.take_unposted()
        {
            self.fail(&send, loss.unwrap_or(ErrorKind::PeerDead));
            return true;
        }
        // A send sees the puts before it. Puts after it may pass.
        let first_put = peer.backlog.front().map_or(u64::MAX, |put| put.ticket);
        let send = peer.sends.next().filter(|send| send.ticket < first_put);
        let is_send = send.is_some();
        let Some(held) = send.or(peer.backlog.front()) else { return false };
        let (mut descriptor, Local { start, len, .. }) = (held.descriptor, local_of(held));
        // A send's owner stays in its queue until it is complete.
        let owner = if is_send { None } else { held.owner.clone() };
        if is_send {
            let signal = descriptor.control.signal() || peer.sends.fills_window();
            descriptor.control =
                descriptor.control.with_signal(signal).with_resume(peer.sends.resumes());
            if peer.sends.resumes() {
                // The peer told no other waiter of its buffer, so this send must not wait or fail.
                peer.credits = peer.credits.max(1);
            }
        }
        let outcome =
            attempt(context, maps, peer, descriptor, Local { start, len, owner: owner.as_ref() });
        match (outcome, is_send) {
            (Attempt::Later, _) => return self.may_post_control(rank),
            (Attempt::Posted, true) => peer.sends.next_was_posted(peer.queue.mark()),
            (Attempt::Posted, false) => {
                peer.backlog.pop_front();
                self.held -= 1;
            }
            (Attempt::Failed(kind), _) => {
                let held =
                    if is_send { peer.sends.take_unposted() } else { peer.backlog.pop_front() };
                self.fail(&held.expect("it was just looked at"), kind);
            }
        }
        true
    }

    /// A transfer that must wait may have left a request for the peer.
    fn may_post_control(&mut self, rank: Rank) -> bool {
        !self.peers.of(rank).control.is_empty()
    }

    /// Ends a held transfer that the card will never see.
    fn fail(&mut self, held: &Held, kind: ErrorKind) {
        self.held -= 1;
        let d = &held.descriptor;
        let (opcode, rank) = (d.control.opcode(), Rank(d.control.peer()));
        self.peers.of(rank).progress[parts::queue_of(d.control)] = parts::Progress::default();
        self.peers.of(rank).visits[parts::queue_of(d.control)].abandon();
        let event =
            self.completion(opcode, rank, Err(kind), [d.key.into(), d.offset, d.tag, d.length()]);
        self.announce(event);
    }
}

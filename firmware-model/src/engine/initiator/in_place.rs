//! Transfers where the wire can reach the target's memory itself.

use std::ptr::NonNull;

use toroid_card::descriptor::DescriptorControl;
use toroid_card::host::INLINE_BYTES;
use toroid_card::{Access, Class, Descriptor, Opcode, PacketKind, Status};

use super::{Lane, Shared, Shortcut, put_in_place, request};
use crate::{Host, Link};

impl<H: Host, L: Link> Lane<H, L> {
    /// Puts that raise no event at either end fill rings, such as MPI's. One that meets nothing in
    /// its way gets code of its own, in which the compiler knows its flags. Returns whether it did.
    #[inline(always)]
    pub(super) fn try_silent_put(&mut self, host: &H, d: &Descriptor) -> bool {
        const PUT: DescriptorControl = DescriptorControl::new().with_opcode(Opcode::Put);
        const FULL: DescriptorControl = PUT.with_inline(true).with_inline_len(INLINE_BYTES as u8);
        const EMPTY: DescriptorControl = PUT.with_inline(true);
        match d.control.with_phase(false).with_peer(0) {
            flags if flags == FULL => self.put_silently(host, &Descriptor { control: FULL, ..*d }),
            flags if flags == PUT => self.put_silently(host, &Descriptor { control: PUT, ..*d }),
            flags if flags == EMPTY => {
                self.put_silently(host, &Descriptor { control: EMPTY, ..*d })
            }
            _ => false,
        }
    }

    #[inline(always)]
    fn put_silently(&mut self, host: &H, d: &Descriptor) -> bool {
        if !self.outgoing.flying.is_empty() {
            return false;
        }
        let (Some(remote), len) = (self.link.enter(d.key), d.length()) else { return false };
        if let Some(start) = remote.start
            && remote.kind.admits(remote.len, d.offset, len, Access::Write).is_ok()
            // SAFETY: the buffer admits the range, and stays mapped until `leave`.
            && let there = unsafe { start.add(d.offset as usize) }
            // SAFETY: the same.
            && unsafe { put_in_place(host, d, there.as_ptr()) }.is_ok()
        {
            self.link.placed_silently(there, len as usize);
            self.link.leave(len);
            self.outgoing.packet_streak = 0;
            self.outgoing.retired.advance(1);
            return true;
        }
        self.link.leave(0);
        false
    }

    #[inline(never)]
    fn read_entered(&mut self, host: &H, get: &Descriptor) -> bool {
        // SAFETY: a get's local memory is the card's to write, and has been checked for that.
        host.lend(get.address(), get.length() as usize)
            .is_some_and(|to| unsafe { self.link.read_entered(get.offset, to) })
    }

    /// Calls `act` with the byte at the descriptor's offset, if the buffer admits `len` from there
    /// and every earlier request has landed. Then notifies the target.
    #[inline(always)]
    pub(super) fn act_in_place(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        (len, access): (u64, Access),
        act: impl FnOnce(&mut Self, NonNull<u8>) -> Result<(), Status>,
    ) -> Shortcut {
        let (notify, mut moved) = (d.control.notify(), 0);
        if notify {
            self.link.expect_request();
        }
        let Some(remote) = self.link.enter(d.key) else { return Shortcut::Closed };
        let is_readable = access == Access::Read
            && d.control.opcode() == Opcode::Get
            && self.link.can_read_entered(len);
        let outcome = match (remote.kind.admits(remote.len, d.offset, len, access), remote.start) {
            (Err(status), _) => Shortcut::Ended(status),
            (Ok(()), None)
                if self.link.entered_on_peer().is_none() && !is_readable
                    || d.control.opcode() == Opcode::Atomic =>
            {
                Shortcut::Closed
            }
            _ if self.outgoing.awaits_answers() && !self.await_answers(host, shared)
                || notify && self.link.reserve(Class::Request, 0).is_none() =>
            {
                Shortcut::Later
            }
            (Ok(()), None) if is_readable && !self.read_entered(host, d) => Shortcut::Closed,
            (Ok(()), start) => {
                // SAFETY: the buffer admits the transfer, and stays mapped until `leave`.
                let acted = unsafe {
                    match start {
                        Some(start) => act(self, start.add(d.offset as usize)),
                        None if is_readable => Ok(()),
                        None => self.copy_on_peer(host, d, access),
                    }
                };
                if acted.is_ok() {
                    moved = d.length();
                    if notify {
                        let wrote = access == Access::Write;
                        let kind = if wrote { PacketKind::Written } else { PacketKind::Read };
                        self.link.send(Class::Request, request(d, kind));
                    }
                }
                Shortcut::Ended(acted.err().unwrap_or(Status::Ok))
            }
        };
        self.link.leave(moved);
        outcome
    }
}

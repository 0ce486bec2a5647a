//! The initiator's half of a lane: descriptors become requests, and replies retire them.

mod atomic;
mod in_place;
mod on_peer;
mod outgoing;
mod parts;
mod pieces;
mod replies;

use toroid_card::descriptor::Part;
use toroid_card::host::{PEER_WINDOW, is_pollable};
use toroid_card::packet::PacketControl;
use toroid_card::{Access, Class, Descriptor, Opcode, Packet, PacketKind, Status, inline};

use self::outgoing::Flight;
pub(super) use self::outgoing::Outgoing;
use super::lane::{Lane, NoRoom};
use super::running::{Breakdown, Shared};
use crate::{Fault, Host, Link};

/// How many times to look for an answer that a copy in place needs, before leaving the copy for
/// later. It is about the time that a polling peer takes to give one.
const ANSWER_LOOKS: usize = 64;

/// What came of trying to copy a transfer in place.
enum Shortcut {
    Ended(Status),
    Later,
    Closed,
}

impl<H: Host, L: Link> Lane<H, L> {
    /// Sends a descriptor if it is a put and nothing is in its way. Returns whether all of it went;
    /// if not, it must be submitted.
    #[inline(always)]
    pub fn try_put(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor) -> bool {
        let is_put = || d.control == d.control.with_opcode(Opcode::Put).with_part(Part::Whole);
        self.broken.is_none()
            && !self.outgoing.is_transmitting()
            && (!d.control.notify() && self.try_silent_put(host, d)
                || is_put() && self.transmit_put(host, shared, d))
    }

    #[inline(never)]
    pub fn submit(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
    ) -> Result<(), Breakdown> {
        if self.outgoing.waiting.len() + self.outgoing.flying.len() >= PEER_WINDOW as usize {
            return Err(Breakdown);
        }
        if !self.outgoing.is_transmitting() && self.transmit(host, shared, d) {
            return Ok(());
        }
        self.outgoing.waiting.push_back(*d);
        self.tend(host, shared);
        Ok(())
    }

    pub fn transmit_waiting(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let before = (self.outgoing.waiting.len(), self.outgoing.position);
        self.send_receipts();
        while let Some(&descriptor) = self.outgoing.waiting.front()
            && self.transmit(host, shared, &descriptor)
        {
            self.outgoing.waiting.pop_front();
            self.send_receipts();
        }
        before != (self.outgoing.waiting.len(), self.outgoing.position)
    }

    #[inline(always)]
    fn transmit_put(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor) -> bool {
        if !d.control.inline() {
            return match self.outgoing.position {
                0 => {
                    self.outgoing.packet_streak = 0;
                    self.place_or_send(host, shared, d)
                }
                _ => self.send_fragments(host, shared, d, PacketKind::Put),
            };
        }
        if self.outgoing.prefers_packet(d) {
            return self.send_inline(d, PacketKind::Put);
        }
        self.place_or_send(host, shared, d)
    }

    #[inline(always)]
    fn place_or_send(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor) -> bool {
        match self.shortcut(host, shared, d, Access::Write) {
            Shortcut::Ended(status) => self.finish(host, shared, d, status),
            Shortcut::Later => return false,
            Shortcut::Closed => return self.send_bytes(host, shared, d, PacketKind::Put),
        }
        true
    }

    /// Sends as much of a descriptor as there is room for. Returns whether that was all of it.
    #[inline(always)]
    fn transmit(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor) -> bool {
        let status = match d.control.opcode() {
            _ if let Some(status) = self.broken => status,
            _ if d.control.part() == Part::End => return self.transmit_end(d),
            Opcode::Put => return self.transmit_any_put(host, shared, d),
            Opcode::Send => return self.send_bytes(host, shared, d, PacketKind::Send),
            Opcode::PutPieces | Opcode::GetPieces => return self.transmit_pieces(host, shared, d),
            Opcode::Atomic => return self.transmit_atomic(host, shared, d),
            Opcode::Message if self.try_send(Class::Request, request(d, PacketKind::Message)) => {
                Status::Ok
            }
            Opcode::Message => return false,
            Opcode::Get => return self.transmit_get(host, shared, d),
            _ => Status::Unsupported,
        };
        self.finish(host, shared, d, status);
        true
    }

    #[inline(never)]
    fn transmit_any_put(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor) -> bool {
        self.transmit_put(host, shared, d)
    }

    #[inline(never)]
    fn transmit_get(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor) -> bool {
        let outcome = if d.control.inline() {
            Shortcut::Ended(Status::Unsupported)
        } else if host.check(d.address(), d.length(), Access::Write).is_err() {
            Shortcut::Ended(Status::Fault)
        } else {
            self.shortcut(host, shared, d, Access::Read)
        };
        match outcome {
            Shortcut::Ended(status) => self.finish(host, shared, d, status),
            Shortcut::Closed if self.try_send(Class::Request, request(d, PacketKind::Get)) => {
                self.outgoing.launched(d, true);
            }
            Shortcut::Closed | Shortcut::Later => return false,
        }
        true
    }

    /// Copies straight into or out of the peer's memory, where the wire can reach that.
    #[inline(always)]
    fn shortcut(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        access: Access,
    ) -> Shortcut {
        let len = d.length();
        self.act_in_place(
            host,
            shared,
            d,
            (len, access),
            #[inline(always)]
            |_, there| {
                // SAFETY: the buffer admits the whole length from there.
                Ok(unsafe {
                    match access {
                        Access::Read => host.write(d.address(), there.as_ptr(), len as usize),
                        Access::Write => put_in_place(host, d, there.as_ptr()),
                    }
                }?)
            },
        )
    }

    /// Returns whether every request has been answered.
    #[cold]
    fn await_answers(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let looks = if self.outgoing.is_transmitting() { 0 } else { ANSWER_LOOKS };
        self.solicit();
        (0..looks).any(|_| {
            std::hint::spin_loop();
            self.take_replies(host, shared);
            !self.outgoing.awaits_answers()
        })
    }

    #[inline(never)]
    fn send_bytes(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        kind: PacketKind,
    ) -> bool {
        if d.control.inline() {
            self.send_inline(d, kind)
        } else {
            self.send_fragments(host, shared, d, kind)
        }
    }

    #[inline(always)]
    fn send_inline(&mut self, d: &Descriptor, kind: PacketKind) -> bool {
        let (mut packet, asked) = (request(d, kind), self.outgoing.wants_answer(d));
        packet.control = packet
            .control
            .with_answer(asked)
            .with_inline(true)
            .with_inline_len(d.control.inline_len());
        packet.data = d.data;
        if !self.try_send(Class::Request, packet) {
            return false;
        }
        self.outgoing.launched(d, asked);
        true
    }

    #[inline(never)]
    fn send_fragments(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        kind: PacketKind,
    ) -> bool {
        let mut header = request(d, kind);
        header.control.set_answer(self.outgoing.wants_answer(d));
        let mut position = self.outgoing.position;
        if position == 0 && host.check(d.address(), d.length(), Access::Read).is_err() {
            self.finish(host, shared, d, Status::Fault);
            return true;
        }
        let source = self.outgoing.refusal.map_or(Ok(d.address()), Err);
        loop {
            match self.send_fragment(host, Class::Request, header, source, &mut position) {
                Ok(Some(_)) => break,
                Ok(None) if !self.link.is_ready(Class::Reply) => {}
                Ok(None) | Err(NoRoom) => {
                    self.outgoing.position = position;
                    return false;
                }
            }
        }
        self.sent_whole(host, shared, d, header.control.answer());
        true
    }

    /// The last packet of a transfer has gone, perhaps early because the target refused it.
    #[inline(always)]
    fn sent_whole(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor, asked: bool) {
        let outgoing = &mut self.outgoing;
        outgoing.position = 0;
        match outgoing.refusal.take() {
            None => outgoing.launched(d, asked),
            Some(status) => {
                outgoing.sent = outgoing.sent.wrapping_add(1);
                (outgoing.asked, outgoing.answered) = (outgoing.sent, outgoing.sent);
                self.finish(host, shared, d, status);
            }
        }
    }

    /// Retires a descriptor that needs no answer of its own, in its turn.
    #[inline(always)]
    fn finish(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor, status: Status) {
        if status == Status::Ok && !d.control.signal() && self.outgoing.flying.is_empty() {
            self.outgoing.retired.advance(1);
        } else {
            self.finish_with_care(host, shared, d, status);
        }
    }

    #[inline(never)]
    fn finish_with_care(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        descriptor: &Descriptor,
        status: Status,
    ) {
        let (outgoing, summary) = (&mut self.outgoing, descriptor.into());
        if outgoing.flying.is_empty()
            && outgoing.retired.retire(host, &mut shared.events, &summary, status)
        {
            return;
        }
        outgoing.flying.push(Flight { summary, number: outgoing.sent, numbered: false, status });
        self.congested |= self.outgoing.is_congested();
        // No later request may come to demand the answer that this one waits behind.
        if descriptor.control.signal()
            || status != Status::Ok
            || self.outgoing.flying.len() >= PEER_WINDOW as usize / 2
        {
            self.solicit();
        }
    }

    /// Demands an answer to every request, unless one is already due.
    pub fn solicit(&mut self) {
        let sync = Packet {
            control: PacketControl::new().with_kind(PacketKind::Sync),
            ..Packet::default()
        };
        let outgoing = &self.outgoing;
        if outgoing.awaits_answers()
            && outgoing.asked != outgoing.sent
            && outgoing.position == 0
            && self.try_send(Class::Request, sync)
        {
            self.outgoing.asked = self.outgoing.sent;
            self.outgoing.packet_streak = 0;
        }
    }
}

/// The header of a one-packet request, with no bytes in it yet.
#[inline(always)]
fn request(descriptor: &Descriptor, kind: PacketKind) -> Packet {
    let Descriptor { control, key, offset, tag, .. } = *descriptor;
    let control = PacketControl::new()
        .with_kind(kind)
        .with_notify(control.notify())
        .with_resume(control.resume())
        .with_last(true);
    Packet { control, key, offset, tag, data: [descriptor.length(), 0, 0, 0] }
}

/// # Safety
/// `to` is writable for the put's length.
#[inline(always)]
unsafe fn put_in_place<H: Host>(host: &H, d: &Descriptor, to: *mut u8) -> Result<(), Fault> {
    let len = d.length() as usize;
    // SAFETY: passed on from the caller. A pollable put has at least 8 bytes.
    unsafe {
        if d.control.inline() {
            inline::store(to, d.data, len);
        } else if is_pollable(d.control.notify(), d.length()) {
            let mut first = inline::Inline::default();
            host.read(d.address(), first.as_mut_ptr().cast(), 8)?;
            host.read(d.address().offset(8), to.add(8), len - 8)?;
            inline::store(to, first, 8);
        } else {
            host.read(d.address(), to, len)?;
        }
    }
    Ok(())
}

//! The initiator's half of a lane: descriptors become requests, and replies retire them.

use std::collections::VecDeque;

use toroid_card::event::EventControl;
use toroid_card::host::{INLINE_BYTES, ORIGIN, PEER_WINDOW};
use toroid_card::packet::PacketControl;
use toroid_card::ring::reached;
use toroid_card::{
    Access, Class, Descriptor, Event, EventKind, Iova, Opcode, Packet, PacketKind, Status, inline,
};

use super::lane::{Lane, NoRoom, store_payload};
use super::report::Retired;
use super::running::{Breakdown, Shared};
use crate::{Host, Link};

/// A small put reaches a waiting peer soonest inside its packet, but the next copy in place must
/// then wait for an answer. So small puts go by packet only after this many in a row.
const SMALL_PUT_STREAK: u32 = 8;

/// How many times to look for an answer that a copy in place needs, before leaving the copy for
/// later. It is about the time that a polling peer takes to give one.
const ANSWER_LOOKS: usize = 64;

/// A descriptor that needs no more sending.
struct Flight {
    descriptor: Descriptor,
    /// It retires once this many requests are answered.
    number: u64,
    /// It is itself request `number`.
    numbered: bool,
    status: Status,
}

pub(super) struct Outgoing {
    /// Descriptors that are not wholly sent.
    waiting: VecDeque<Descriptor>,
    /// How much of the first of those is.
    position: u64,
    /// Why the target has refused it.
    refusal: Option<Status>,
    flying: VecDeque<Flight>,
    /// Counts of numbered requests: sent, covered by a demand for an answer, and answered.
    sent: u64,
    asked: u64,
    answered: u64,
    small_put_streak: u32,
    retired: Retired,
}

impl Outgoing {
    pub fn new(count_address: Iova) -> Outgoing {
        Outgoing {
            waiting: VecDeque::new(),
            position: 0,
            refusal: None,
            flying: VecDeque::new(),
            sent: ORIGIN,
            asked: ORIGIN,
            answered: ORIGIN,
            small_put_streak: 0,
            retired: Retired::new(count_address),
        }
    }

    pub fn is_transmitting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_congested(&self) -> bool {
        self.is_transmitting() || self.next_to_retire().is_some()
    }

    #[inline(always)]
    pub fn awaits_answers(&self) -> bool {
        self.answered != self.sent
    }

    fn next_to_retire(&self) -> Option<&Flight> {
        self.flying.front().filter(|flight| reached(self.answered, flight.number))
    }

    /// Whether the next numbered request should demand an answer.
    #[inline(always)]
    fn wants_answer(&self, descriptor: &Descriptor) -> bool {
        descriptor.control.signal() || self.sent.wrapping_sub(self.asked) >= PEER_WINDOW / 4 - 1
    }

    #[inline(always)]
    fn launched(&mut self, descriptor: &Descriptor, asked: bool) {
        self.sent = self.sent.wrapping_add(1);
        if asked {
            self.asked = self.sent;
        }
        let (descriptor, number) = (*descriptor, self.sent);
        self.flying.push_back(Flight { descriptor, number, numbered: true, status: Status::Ok });
    }
}

/// What came of trying to copy a transfer in place.
enum Shortcut {
    Ended(Status),
    Later,
    Closed,
}

impl<L: Link> Lane<L> {
    #[inline(always)]
    pub fn submit<H: Host>(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        descriptor: Descriptor,
    ) -> Result<(), Breakdown> {
        if self.outgoing.is_transmitting() || !self.transmit(host, shared, &descriptor) {
            self.hold(host, shared, descriptor)?;
        }
        host.counters().transfers.add(1);
        host.counters().bytes.add(descriptor.length());
        Ok(())
    }

    #[inline(never)]
    fn hold<H: Host>(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        descriptor: Descriptor,
    ) -> Result<(), Breakdown> {
        if self.outgoing.waiting.len() + self.outgoing.flying.len() >= PEER_WINDOW as usize {
            return Err(Breakdown);
        }
        self.outgoing.waiting.push_back(descriptor);
        self.tend(host, shared);
        Ok(())
    }

    pub fn transmit_waiting<H: Host>(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let before = (self.outgoing.waiting.len(), self.outgoing.position);
        while let Some(&descriptor) = self.outgoing.waiting.front()
            && self.transmit(host, shared, &descriptor)
        {
            self.outgoing.waiting.pop_front();
        }
        before != (self.outgoing.waiting.len(), self.outgoing.position)
    }

    /// Sends as much of a descriptor as there is room for. Returns whether that was all of it.
    #[inline(always)]
    fn transmit<H: Host>(&mut self, host: &H, shared: &mut Shared<H>, d: &Descriptor) -> bool {
        let status = match (self.broken, d.control.opcode()) {
            (Some(status), _) => status,
            _ if usize::from(d.control.inline_len()) > INLINE_BYTES => Status::Unsupported,
            (_, Opcode::Put) => match self.shortcut(host, shared, d, Access::Write) {
                Shortcut::Ended(status) => status,
                Shortcut::Later => return false,
                Shortcut::Closed => return self.send_bytes(host, shared, d, PacketKind::Put),
            },
            _ => return self.transmit_other(host, shared, d),
        };
        self.finish(host, shared, d, status);
        true
    }

    #[inline(never)]
    fn transmit_other<H: Host>(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
    ) -> bool {
        let status = match d.control.opcode() {
            Opcode::Send => return self.send_bytes(host, shared, d, PacketKind::Send),
            Opcode::Message if self.try_send(Class::Request, request(d, PacketKind::Message)) => {
                Status::Ok
            }
            Opcode::Message => return false,
            Opcode::Get if d.control.inline() => Status::Unsupported,
            Opcode::Get if host.check(d.address(), d.length(), Access::Write).is_err() => {
                Status::Fault
            }
            Opcode::Get => match self.shortcut(host, shared, d, Access::Read) {
                Shortcut::Ended(status) => status,
                Shortcut::Later => return false,
                Shortcut::Closed => {
                    let sent = self.try_send(Class::Request, request(d, PacketKind::Get));
                    if sent {
                        self.outgoing.launched(d, true);
                    }
                    return sent;
                }
            },
            _ => Status::Unsupported,
        };
        self.finish(host, shared, d, status);
        true
    }

    /// Copies straight into or out of the peer's memory, where the wire can reach that.
    #[inline(always)]
    fn shortcut<H: Host>(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        access: Access,
    ) -> Shortcut {
        let (control, len, outgoing) = (d.control, d.length(), &mut self.outgoing);
        if control.inline() {
            if outgoing.awaits_answers() || outgoing.small_put_streak == SMALL_PUT_STREAK {
                return Shortcut::Closed;
            }
            let awaited = control.notify() && !control.signal();
            outgoing.small_put_streak = if awaited { outgoing.small_put_streak + 1 } else { 0 };
        } else if outgoing.position == 0 {
            outgoing.small_put_streak = 0;
        } else {
            return Shortcut::Closed;
        }
        let Some(remote) = self.link.enter(d.key) else { return Shortcut::Closed };
        let mut moved = 0;
        let outcome = match (remote.kind.admits(remote.len, d.offset, len, access), remote.start) {
            (Err(status), _) => Shortcut::Ended(status),
            (Ok(()), None) => Shortcut::Closed,
            _ if self.outgoing.awaits_answers() && !self.await_answers(host, shared) => {
                Shortcut::Later
            }
            _ if control.notify() && self.link.reserve(Class::Request, 0).is_none() => {
                Shortcut::Later
            }
            (Ok(()), Some(start)) => {
                // SAFETY: the buffer admits the range, and stays mapped until `leave`.
                let copied = unsafe {
                    let there = start.as_ptr().add(d.offset as usize);
                    match access {
                        Access::Read => host.write(d.address(), there, len as usize),
                        Access::Write if control.inline() => {
                            inline::store(there, d.data, len as usize);
                            Ok(())
                        }
                        Access::Write => host.read(d.address(), there, len as usize),
                    }
                };
                if copied.is_ok() {
                    moved = len;
                    if control.notify() {
                        let wrote = access == Access::Write;
                        let kind = if wrote { PacketKind::Written } else { PacketKind::Read };
                        self.link.send(Class::Request, request(d, kind));
                    }
                }
                Shortcut::Ended(copied.map_or(Status::Fault, |()| Status::Ok))
            }
        };
        self.link.leave(moved);
        outcome
    }

    /// Returns whether every request has been answered.
    #[cold]
    fn await_answers<H: Host>(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let looks = if self.outgoing.is_transmitting() { 0 } else { ANSWER_LOOKS };
        self.solicit();
        (0..looks).any(|_| {
            std::hint::spin_loop();
            self.take_replies(host, shared);
            !self.outgoing.awaits_answers()
        })
    }

    #[inline(always)]
    fn send_bytes<H: Host>(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        kind: PacketKind,
    ) -> bool {
        let mut packet = request(d, kind);
        let asked = self.outgoing.wants_answer(d);
        packet.control.set_answer(asked);
        if !d.control.inline() {
            return self.send_fragments(host, shared, d, packet);
        }
        packet.control = packet.control.with_inline(true).with_inline_len(d.control.inline_len());
        packet.data = d.data;
        let sent = self.try_send(Class::Request, packet);
        if sent {
            self.outgoing.launched(d, asked);
            if d.control.signal() {
                self.outgoing.small_put_streak = 0;
            }
        }
        sent
    }

    #[inline(never)]
    fn send_fragments<H: Host>(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        header: Packet,
    ) -> bool {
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
        let outgoing = &mut self.outgoing;
        outgoing.position = 0;
        match outgoing.refusal.take() {
            None => outgoing.launched(d, header.control.answer()),
            Some(status) => {
                outgoing.sent = outgoing.sent.wrapping_add(1);
                (outgoing.asked, outgoing.answered) = (outgoing.sent, outgoing.sent);
                self.finish(host, shared, d, status);
            }
        }
        true
    }

    /// Retires a descriptor that needs no answer of its own, in its turn.
    #[inline(always)]
    fn finish<H: Host>(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        status: Status,
    ) {
        let outgoing = &mut self.outgoing;
        if !(outgoing.flying.is_empty()
            && outgoing.retired.retire(host, &mut shared.events, d, status))
        {
            self.finish_later(*d, status);
        }
    }

    #[inline(never)]
    fn finish_later(&mut self, descriptor: Descriptor, status: Status) {
        let number = self.outgoing.sent;
        self.outgoing.flying.push_back(Flight { descriptor, number, numbered: false, status });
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
            self.outgoing.small_put_streak = 0;
        }
    }

    pub fn fail_unanswered(&mut self, status: Status) {
        let outgoing = &mut self.outgoing;
        for flight in &mut outgoing.flying {
            if flight.numbered && !reached(outgoing.answered, flight.number) {
                flight.status = status;
            }
        }
        (outgoing.answered, outgoing.position) = (outgoing.sent, 0);
    }

    pub fn take_replies<H: Host>(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let mut progressed = self.retire_answered(host, shared);
        while let Some((reply, payload)) = self.link.peek(Class::Reply)
            && shared.events.has_room(host)
        {
            let number = reply.key.into_bits();
            if reply.control.kind() == PacketKind::Ready {
                let control = EventControl::new().with_kind(EventKind::Ready).with_peer(self.peer);
                shared.events.raise(host, Event { control, ..Event::default() });
            } else if !reached(self.outgoing.answered, number)
                && reached(self.outgoing.sent.wrapping_add(1), number)
            {
                self.outgoing.answered = number.wrapping_sub(1);
                progressed |= self.retire_answered(host, shared);
                if self.outgoing.next_to_retire().is_some() {
                    break;
                }
                self.take_answer(host, &reply, payload);
                self.retire_answered(host, shared);
            }
            self.link.consume(Class::Reply, reply.payload_len());
            progressed = true;
        }
        progressed
    }

    /// Applies a reply to the oldest request, every earlier descriptor having retired.
    fn take_answer<H: Host>(&mut self, host: &H, reply: &Packet, payload: std::ptr::NonNull<u8>) {
        let outgoing = &mut self.outgoing;
        let mut status = reply.control.status();
        let Some(flight) = outgoing.flying.front_mut() else {
            outgoing.refusal = (status != Status::Ok && outgoing.position > 0).then_some(status);
            return;
        };
        let d = &flight.descriptor;
        if reply.control.kind() == PacketKind::Data
            && d.control.opcode() == Opcode::Get
            && status == Status::Ok
        {
            let stored = store_payload(host, d.address(), d.length(), reply, payload);
            status = stored.err().unwrap_or(Status::Ok);
        }
        if flight.status == Status::Ok {
            flight.status = status;
        }
        if reply.control.last() {
            outgoing.answered = flight.number;
        }
    }

    fn retire_answered<H: Host>(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let outgoing = &mut self.outgoing;
        let before = outgoing.flying.len();
        while let Some(flight) = outgoing.flying.front()
            && reached(outgoing.answered, flight.number)
            && outgoing.retired.retire(host, &mut shared.events, &flight.descriptor, flight.status)
        {
            outgoing.flying.pop_front();
        }
        outgoing.flying.len() != before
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

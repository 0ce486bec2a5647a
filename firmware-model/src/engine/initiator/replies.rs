//! Replies to an initiator, and the descriptors that they retire.

use toroid_card::descriptor::Part;
use toroid_card::event::EventControl;
use toroid_card::ring::reached;
use toroid_card::{Class, Event, EventKind, Opcode, Packet, PacketKind, Status};

use super::{Flight, Lane, Shared, request};
use crate::engine::lane::store_payload;
use crate::{Host, Link};

impl<H: Host, L: Link> Lane<H, L> {
    pub fn fail_unanswered(&mut self, status: Status) {
        let outgoing = &mut self.outgoing;
        for flight in outgoing.flying.iter_mut() {
            if flight.numbered && !reached(outgoing.answered, flight.number) {
                flight.status = status;
            }
        }
        (outgoing.answered, outgoing.position) = (outgoing.sent, 0);
    }

    pub fn take_replies(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let mut progressed = self.retire_answered(host, shared);
        while let Some((reply, payload)) = self.link.peek(Class::Reply)
            && shared.events.has_room(host)
        {
            let number = reply.key.into_bits();
            if reply.control.kind() == PacketKind::Ready {
                let control = EventControl::new().with_kind(EventKind::Ready).with_peer(self.peer);
                let (key, length) = (reply.key, reply.total());
                shared.events.raise(host, Event { control, key, length, ..Event::default() });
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
    fn take_answer(&mut self, host: &H, reply: &Packet, payload: std::ptr::NonNull<u8>) {
        let outgoing = &mut self.outgoing;
        let mut status = reply.control.status();
        let Some(flight) = outgoing.flying.first_mut() else {
            outgoing.refusal = (status != Status::Ok && outgoing.position > 0).then_some(status);
            return;
        };
        let d = flight.summary.restore();
        if d.control.opcode() == Opcode::GetPieces && d.control.part() != Part::End {
            status = outgoing.lists.take_reply(host, &d, reply, payload);
        } else if reply.control.kind() == PacketKind::Data
            && d.control.opcode().fetches()
            && !d.control.inline()
            && status == Status::Ok
        {
            let stored = store_payload((host, &self.link), d.address(), d.length(), reply, payload);
            status = stored.err().unwrap_or(Status::Ok);
        }
        if flight.status == Status::Ok {
            flight.status = status;
        }
        if reply.control.last() {
            outgoing.answered = flight.number;
            // Once the target has its event, the initiator may use the bytes.
            if matches!(d.control.opcode(), Opcode::Get | Opcode::GetPieces)
                && d.control.notify()
                && flight.status == Status::Ok
            {
                outgoing.receipts.push_back(request(&d, PacketKind::Read));
                self.send_receipts();
            }
        }
    }

    pub(super) fn send_receipts(&mut self) {
        while let Some(&receipt) = self.outgoing.receipts.front() {
            if self.broken.is_none()
                && (self.outgoing.position > 0 || !self.try_send(Class::Request, receipt))
            {
                self.congested = true;
                break;
            }
            self.outgoing.receipts.pop_front();
        }
    }

    fn retire_answered(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let outgoing = &mut self.outgoing;
        let (before, answered) = (outgoing.flying.len(), outgoing.answered);
        while let Some(flight) =
            outgoing.flying.first().filter(|flight| reached(answered, flight.number))
        {
            let is_silent = |flight: &&Flight| {
                reached(answered, flight.number)
                    && flight.status == Status::Ok
                    && !flight.summary.control.signal()
            };
            let silent = outgoing.flying.iter().take_while(is_silent).count();
            if silent > 0 {
                outgoing.retired.advance(silent as u64);
            } else if !outgoing.retired.retire(
                host,
                &mut shared.events,
                &flight.summary,
                flight.status,
            ) {
                break;
            }
            outgoing.flying.drop_first(silent.max(1));
        }
        outgoing.flying.len() != before
    }
}

//! What an initiator keeps of its descriptors to one peer, until they retire.

use std::collections::VecDeque;

use toroid_card::host::{ORIGIN, PEER_WINDOW};
use toroid_card::ring::reached;
use toroid_card::{Descriptor, Packet, Status};

use super::pieces::Lists;
use crate::Host;
use crate::engine::fifo::Fifo;
use crate::engine::report::{Retired, Summary};

/// A small or sparse put reaches a waiting peer soonest in packets, but the next copy in place must
/// then wait for an answer. So such puts go by packet only after this many in a row.
const PACKET_STREAK: u32 = 8;

/// A descriptor that needs no more sending.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub(super) summary: Summary,
    /// It retires once this many requests are answered.
    pub(super) number: u64,
    /// It is itself request `number`.
    pub(super) numbered: bool,
    pub(super) status: Status,
}

pub(in crate::engine) struct Outgoing<H: Host> {
    /// Descriptors that are not wholly sent.
    pub(super) waiting: VecDeque<Descriptor>,
    /// How much of the first of those is.
    pub(super) position: u64,
    /// Why the target has refused it.
    pub(super) refusal: Option<Status>,
    /// `Read` packets for gets that have landed, until the link has room between transfers.
    pub(super) receipts: VecDeque<Packet>,
    pub(super) flying: Fifo<Flight>,
    /// Counts of numbered requests: sent, covered by a demand for an answer, and answered.
    pub sent: u64,
    pub(super) asked: u64,
    pub answered: u64,
    pub(super) packet_streak: u32,
    pub(super) lists: Lists,
    pub(super) retired: Retired<H>,
}

impl<H: Host> Outgoing<H> {
    pub fn new(retired: Retired<H>) -> Self {
        Outgoing {
            waiting: VecDeque::new(),
            position: 0,
            refusal: None,
            receipts: VecDeque::new(),
            flying: Fifo::new(),
            sent: ORIGIN,
            asked: ORIGIN,
            answered: ORIGIN,
            packet_streak: 0,
            lists: Default::default(),
            retired,
        }
    }

    pub fn is_transmitting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_congested(&self) -> bool {
        self.is_transmitting() || self.next_to_retire().is_some() || !self.receipts.is_empty()
    }

    #[inline(always)]
    pub fn awaits_answers(&self) -> bool {
        self.answered != self.sent
    }

    pub(super) fn next_to_retire(&self) -> Option<&Flight> {
        self.flying.first().filter(|flight| reached(self.answered, flight.number))
    }

    /// Whether to send in packets a put that reaches a waiting peer soonest that way.
    #[inline(always)]
    pub(super) fn prefers_packet(&mut self, d: &Descriptor) -> bool {
        if self.packet_streak == PACKET_STREAK || self.awaits_answers() {
            return true;
        }
        let awaited = d.control.notify() && !d.control.signal();
        self.packet_streak = if awaited { self.packet_streak + 1 } else { 0 };
        false
    }

    /// Whether the next numbered request should demand an answer.
    #[inline(always)]
    pub(super) fn wants_answer(&self, descriptor: &Descriptor) -> bool {
        descriptor.control.signal() || self.sent.wrapping_sub(self.asked) >= PEER_WINDOW / 4 - 1
    }

    #[inline(always)]
    pub(super) fn launched(&mut self, descriptor: &Descriptor, asked: bool) {
        self.sent = self.sent.wrapping_add(1);
        if asked {
            self.asked = self.sent;
            if descriptor.control.signal() {
                self.packet_streak = 0;
            }
        }
        let (summary, number) = (descriptor.into(), self.sent);
        self.flying.push(Flight { summary, number, numbered: true, status: Status::Ok });
    }
}

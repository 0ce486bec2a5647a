//! Telling the host: events, and counts of retired descriptors.

use std::sync::atomic::Ordering;

use toroid_card::descriptor::{DescriptorControl, Part};
use toroid_card::event::EventControl;
use toroid_card::host::ORIGIN;
use toroid_card::registers::Vector;
use toroid_card::ring::{Producer, RingMemory};
use toroid_card::{BufferKey, Descriptor, Event, EventKind, Iova, Status};
use zerocopy::transmute;

use crate::{Fault, Host};

/// The card's end of the event ring.
pub(super) struct Events<H: Host> {
    ring: Producer<H::Ring>,
    /// The count at which the host was last told that the ring is full.
    complained_at: u64,
}

impl<H: Host> Events<H> {
    pub fn new(ring: Producer<H::Ring>) -> Self {
        Events { complained_at: ring.count(), ring }
    }

    #[inline(always)]
    pub fn has_room(&mut self, host: &H) -> bool {
        self.ring.has_room() || self.complain(host)
    }

    #[cold]
    fn complain(&mut self, host: &H) -> bool {
        if self.complained_at != self.ring.count() {
            self.complained_at = self.ring.count();
            host.raise(Vector::Service);
        }
        false
    }

    /// The ring must have room.
    #[inline(always)]
    pub fn raise(&mut self, host: &H, event: Event) {
        self.ring.push(transmute!(event));
        host.counters().events.add(1);
    }
}

/// What is kept of a descriptor until it retires.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub control: DescriptorControl,
    key: BufferKey,
    offset: u64,
    tag: u64,
    /// The descriptor's first two data words.
    data: [u64; 2],
}

impl From<&Descriptor> for Summary {
    #[inline(always)]
    fn from(descriptor: &Descriptor) -> Summary {
        let Descriptor { control, key, offset, tag, data } = *descriptor;
        Summary { control, key, offset, tag, data: [data[0], data[1]] }
    }
}

impl Summary {
    pub fn restore(&self) -> Descriptor {
        let Summary { control, key, offset, tag, data: [first, second] } = *self;
        Descriptor { control, key, offset, tag, data: [first, second, 0, 0] }
    }
}

/// A count of retired descriptors, and where the host reads it.
pub(super) struct Retired<H: Host> {
    count: u64,
    /// A ring of no entries: only its count, translated once.
    word: H::Ring,
}

impl<H: Host> Retired<H> {
    pub fn new(host: &H, address: Iova) -> Result<Self, Fault> {
        Ok(Retired { count: ORIGIN, word: host.ring(address, 0, address)? })
    }

    /// Retires so many descriptors that need no event.
    #[inline(always)]
    pub fn advance(&mut self, descriptors: u64) {
        self.count = self.count.wrapping_add(descriptors);
        self.word.fence(Ordering::Release);
        self.word.store_consumed(self.count);
    }

    /// Retires the next descriptor, unless that needs an event and the ring is full.
    #[inline(always)]
    pub fn retire(
        &mut self,
        host: &H,
        events: &mut Events<H>,
        summary: &Summary,
        status: Status,
    ) -> bool {
        let (control, descriptor) = (summary.control, summary.restore());
        if control.signal() || status != Status::Ok {
            if !events.has_room(host) {
                return false;
            }
            let event = Event {
                control: EventControl::new()
                    .with_kind(EventKind::Completed)
                    .with_status(status)
                    .with_opcode(control.opcode())
                    .with_mark(control.mark())
                    .with_segment(control.part() == Part::Segment)
                    .with_notify(control.notify())
                    .with_peer(control.peer()),
                key: descriptor.key,
                offset: descriptor.offset,
                tag: descriptor.tag,
                length: descriptor.length(),
                retired: self.count.wrapping_add(1),
                ..Event::default()
            };
            events.raise(host, event);
            if !matches!(status, Status::Ok | Status::NoBuffer) {
                host.counters().failures.add(1);
            }
        }
        self.advance(1);
        true
    }
}

//! Telling the host: events, and counts of retired descriptors.

use toroid_card::event::EventControl;
use toroid_card::host::ORIGIN;
use toroid_card::registers::Vector;
use toroid_card::ring::Producer;
use toroid_card::{Descriptor, Event, EventKind, Iova, Status};
use zerocopy::transmute;

use crate::Host;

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

/// A count of retired descriptors, and where the host reads it.
pub(super) struct Retired {
    count: u64,
    address: Iova,
}

impl Retired {
    pub fn new(address: Iova) -> Retired {
        Retired { count: ORIGIN, address }
    }

    /// Retires the next descriptor, unless that needs an event and the ring is full.
    #[inline(always)]
    pub fn retire<H: Host>(
        &mut self,
        host: &H,
        events: &mut Events<H>,
        descriptor: &Descriptor,
        status: Status,
    ) -> bool {
        let (control, count) = (descriptor.control, self.count.wrapping_add(1));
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
                    .with_notify(control.notify())
                    .with_peer(control.peer()),
                key: descriptor.key,
                offset: descriptor.offset,
                tag: descriptor.tag,
                length: descriptor.length(),
                retired: count,
                ..Event::default()
            };
            events.raise(host, event);
            if !matches!(status, Status::Ok | Status::NoBuffer) {
                host.counters().failures.add(1);
            }
        }
        self.count = count;
        // The table was mapped when the context started; a host that has unmapped it is not looking.
        let _ = host.write_count(self.address, count);
        true
    }
}

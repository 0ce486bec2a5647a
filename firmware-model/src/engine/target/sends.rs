//! Sends at their target: each takes the oldest receive buffer, or is refused.

use std::ptr::NonNull;

use toroid_card::event::EventControl;
use toroid_card::packet::PacketControl;
use toroid_card::{BufferKey, Event, EventKind, Packet, PacketKind, Status};

use super::{Lane, Reply, Shared, store_payload};
use crate::{Host, Link};

impl<H: Host, L: Link> Lane<H, L> {
    #[inline(always)]
    pub(super) fn take_send(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        packet: &Packet,
        payload: NonNull<u8>,
    ) -> Result<(), Status> {
        if self.incoming.lent == Some(packet.key) {
            return self.take_part_of_send(host, shared, packet, payload);
        }
        let key = match self.incoming.filling.take() {
            Some(key) => key,
            None => self.admit(packet).and_then(|()| self.claim_buffer(shared, packet))?,
        };
        let buffer = *shared.buffers.get(key).ok_or_else(|| shared.buffers.missing())?;
        if buffer.paged {
            return Err(self.lend_buffer(host, shared, key));
        }
        let length = packet.total().min(buffer.len);
        let stored = self.admit(packet).and_then(|()| {
            store_payload((host, &self.link), buffer.address, length, packet, payload)
        });
        if stored.is_ok() && !packet.control.last() {
            self.incoming.filling = Some(key);
            self.congested = true;
            return Ok(());
        }
        self.finish_send(host, shared, (key, buffer.len), packet, stored)
    }

    #[inline(always)]
    pub(super) fn finish_send(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        (key, room): (BufferKey, u64),
        packet: &Packet,
        stored: Result<(), Status>,
    ) -> Result<(), Status> {
        let length = packet.total().min(room);
        let outcome =
            stored.and(if length < packet.total() { Err(Status::Truncated) } else { Ok(()) });
        let status = outcome.err().unwrap_or(Status::Ok);
        let control = EventControl::new().with_status(status).with_notify(packet.control.notify());
        let event = Event { control, key, tag: packet.tag, length, ..Event::default() };
        self.use_up_buffer(host, shared, event);
        outcome
    }

    #[inline(always)]
    pub(super) fn claim_buffer(
        &mut self,
        shared: &mut Shared<H>,
        packet: &Packet,
    ) -> Result<BufferKey, Status> {
        if self.incoming.refusing_sends && !packet.control.resume() {
            return Err(Status::NoBuffer);
        }
        let key = shared.buffers.next_receive();
        self.incoming.refusing_sends = key.is_none();
        key.ok_or_else(|| {
            shared.buffers.waiters.push_back(self.peer);
            Status::NoBuffer
        })
    }

    #[inline(always)]
    pub(super) fn use_up_buffer(&mut self, host: &H, shared: &mut Shared<H>, mut event: Event) {
        shared.buffers.remove(event.key);
        event.control = event.control.with_kind(EventKind::Received).with_peer(self.peer);
        shared.events.raise(host, event);
    }

    /// Tells a peer whose send found no buffer that there is one now.
    pub fn announce_buffer(&mut self, host: &H, shared: &mut Shared<H>) {
        let control = PacketControl::new().with_kind(PacketKind::Ready);
        self.reply(host, shared, Reply::Bare(Packet { control, ..Packet::default() }));
    }
}

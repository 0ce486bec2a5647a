//! Transfers that the host has cut into parts, at their target.

use std::ptr::NonNull;

use toroid_card::packet::PacketControl;
use toroid_card::{Access, BufferKey, EventKind, Opcode, Packet, PacketKind, Status};

use super::{Lane, Reply, Shared, store_payload};
use crate::{Host, Link};

impl<H: Host, L: Link> Lane<H, L> {
    /// Checks and reports the whole of a transfer whose bytes have already moved.
    #[cold]
    pub(super) fn serve_end(&mut self, host: &H, shared: &mut Shared<H>, packet: &Packet) {
        let [len, opcode, status, _] = packet.data;
        let verdict = Some(Status::from_bits(status as u8)).filter(|status| *status != Status::Ok);
        let verdict = verdict.map_or(Ok(()), Err);
        let opcode = Opcode::from_bits(opcode as u8);
        // How far a list reaches is for the host to check.
        let len = if opcode.is_listed() { 0 } else { len };
        let check = |access| shared.buffers.admit(packet.key, packet.offset, len, access).map(drop);
        let outcome = match opcode {
            Opcode::Send => self.end_send(host, shared, packet, verdict),
            Opcode::Get | Opcode::GetPieces => check(Access::Read).and(verdict),
            _ => check(Access::Write).and(verdict).map(|()| {
                if packet.control.notify() {
                    self.announce(host, shared, EventKind::Written, packet);
                }
            }),
        };
        self.conclude(host, shared, packet.control, outcome);
    }

    fn end_send(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        packet: &Packet,
        verdict: Result<(), Status>,
    ) -> Result<(), Status> {
        if packet.key == BufferKey::new() {
            let key = self.claim_buffer(shared, packet)?;
            return Err(self.lend_buffer(host, shared, key));
        }
        let key = self.incoming.lent.take_if(|key| *key == packet.key).ok_or(Status::Stale)?;
        self.incoming.refusing_sends = false;
        let room = shared.buffers.get(key).ok_or_else(|| shared.buffers.missing())?.len;
        self.finish_send(host, shared, (key, room), packet, verdict)
    }

    /// Sets a `Receive` buffer aside for a send that must come again in parts, and says which.
    #[cold]
    pub(super) fn lend_buffer(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        key: BufferKey,
    ) -> Status {
        (self.incoming.lent, self.incoming.refusing_sends) = (Some(key), true);
        let room = shared.buffers.get(key).map_or(0, |buffer| buffer.len);
        let control = PacketControl::new().with_kind(PacketKind::Ready);
        let ready = Packet { control, key, data: [room, 0, 0, 0], ..Packet::default() };
        self.reply(host, shared, Reply::Bare(ready));
        Status::NoBuffer
    }

    /// Stores a packet of a part of a send in the buffer that was set aside for it.
    pub(super) fn take_part_of_send(
        &self,
        host: &H,
        shared: &Shared<H>,
        packet: &Packet,
        payload: NonNull<u8>,
    ) -> Result<(), Status> {
        self.admit(packet)?;
        let buffer = shared.buffers.get(packet.key).ok_or(Status::Stale)?;
        let (offset, len) = (packet.offset, packet.total());
        offset.checked_add(len).filter(|end| *end <= buffer.len).ok_or(Status::Bounds)?;
        store_payload(
            (host, &self.link),
            shared.buffers.address(buffer, offset, len)?,
            len,
            packet,
            payload,
        )
    }
}

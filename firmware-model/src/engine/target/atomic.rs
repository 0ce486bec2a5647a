//! Atomics at their target.

use toroid_card::atomic::{AtomicOp, Update};
use toroid_card::packet::PacketControl;
use toroid_card::{Access, EventKind, Packet, PacketKind};

use super::{Lane, Reply, Shared};
use crate::{Host, Link};

impl<H: Host, L: Link> Lane<H, L> {
    pub(super) fn serve_atomic(&mut self, host: &H, shared: &mut Shared<H>, packet: &Packet) {
        let [width, op, operand, compared] = packet.data;
        let update = Update { op: AtomicOp::from_bits(op as u8), width, operand, compared };
        let word = shared.buffers.locate(packet.key, packet.offset, width, Access::Write);
        let old = word.and_then(|word| host.update(word, update));
        if old.is_ok() && packet.control.notify() {
            self.announce(host, shared, EventKind::Written, packet);
        }
        match old {
            Ok(old) if packet.control.answer() => {
                self.incoming.received = self.incoming.received.wrapping_add(1);
                let control = PacketControl::new()
                    .with_kind(PacketKind::Data)
                    .with_last(true)
                    .with_inline(true)
                    .with_inline_len(width as u8);
                let (key, data) = (self.incoming.received.into(), [old, 0, 0, 0]);
                self.reply(host, shared, Reply::Bare(Packet { control, key, data, ..*packet }));
            }
            _ => self.conclude(host, shared, packet.control, old.map(drop)),
        }
    }
}

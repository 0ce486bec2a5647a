//! The end of a transfer that the host has cut into parts, at its initiator.

use toroid_card::{Class, Descriptor, PacketKind};

use super::{Lane, request};
use crate::{Host, Link};

impl<H: Host, L: Link> Lane<H, L> {
    /// Returns whether it has been sent.
    #[cold]
    pub(super) fn transmit_end(&mut self, d: &Descriptor) -> bool {
        let mut packet = request(d, PacketKind::End);
        packet.control.set_answer(true);
        packet.data = [d.length(), d.control.opcode().into_bits().into(), d.data[2], 0];
        let sent = self.try_send(Class::Request, packet);
        if sent {
            self.outgoing.launched(d, true);
        }
        sent
    }
}

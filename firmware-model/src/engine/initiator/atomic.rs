//! Atomics at their initiator.
//!
//! In place or at the target's engine, the same processor instruction meets the same memory, so
//! the two ways are atomic against each other.

use toroid_card::atomic::Update;
use toroid_card::{Access, Class, Descriptor, PacketKind, Status};

use super::{Lane, Shared, Shortcut, request};
use crate::{Host, Link};

impl<H: Host, L: Link> Lane<H, L> {
    /// Returns whether it has been sent, or has ended.
    #[inline(never)]
    pub(super) fn transmit_atomic(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
    ) -> bool {
        let [.., operand, compared] = d.data;
        let update = Update { op: d.control.atomic(), width: d.length(), operand, compared };
        let fetches = !d.control.inline();
        let outcome = if fetches && host.check(d.address(), update.width, Access::Write).is_err() {
            Shortcut::Ended(Status::Fault)
        } else {
            self.act_in_place(host, shared, d, (update.width, Access::Write), |_, word| {
                // SAFETY: the buffer admits the word.
                let old = unsafe { update.apply(word.as_ptr()) }?;
                if fetches {
                    host.write_inline(d.address(), [old, 0, 0, 0], update.width as usize)?;
                }
                Ok(())
            })
        };
        match outcome {
            Shortcut::Ended(status) => self.finish(host, shared, d, status),
            Shortcut::Later => return false,
            Shortcut::Closed => {
                let asked = fetches || self.outgoing.wants_answer(d);
                let mut packet = request(d, PacketKind::Atomic);
                packet.control.set_answer(asked);
                packet.data = [update.width, update.op.into_bits().into(), operand, compared];
                if !self.try_send(Class::Request, packet) {
                    return false;
                }
                self.outgoing.launched(d, asked);
            }
        }
        true
    }
}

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
            self.update_in_place(host, shared, d, update)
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

    fn update_in_place(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
        update: Update,
    ) -> Shortcut {
        let Some(remote) = self.link.enter(d.key) else { return Shortcut::Closed };
        let admitted = remote.kind.admits(remote.len, d.offset, update.width, Access::Write);
        let mut moved = 0;
        let outcome = match (admitted, remote.start) {
            (Err(status), _) => Shortcut::Ended(status),
            (Ok(()), None) => Shortcut::Closed,
            _ if !self.may_act_in_place(host, shared, d) => Shortcut::Later,
            (Ok(()), Some(start)) => {
                // SAFETY: the buffer admits the word, and stays mapped until `leave`.
                let old = unsafe { update.apply(start.as_ptr().add(d.offset as usize)) };
                let ended = old.and_then(|old| {
                    moved = update.width;
                    if d.control.notify() {
                        self.link.send(Class::Request, request(d, PacketKind::Written));
                    }
                    if !d.control.inline() {
                        host.write_inline(d.address(), [old, 0, 0, 0], update.width as usize)?;
                    }
                    Ok(())
                });
                Shortcut::Ended(ended.err().unwrap_or(Status::Ok))
            }
        };
        self.link.leave(moved);
        outcome
    }

    /// Whether every earlier request has landed, and the notice that will follow has room.
    pub(super) fn may_act_in_place(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        d: &Descriptor,
    ) -> bool {
        (!self.outgoing.awaits_answers() || self.await_answers(host, shared))
            && (!d.control.notify() || self.link.reserve(Class::Request, 0).is_some())
    }
}

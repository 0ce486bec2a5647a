//! Descriptors that act on the context itself. Each takes effect at once and retires in order.

use std::collections::VecDeque;

use toroid_card::{BufferKind, Descriptor, Iova, Opcode, Status};

use super::buffers::Buffer;
use super::report::Retired;
use super::running::{Breakdown, Running};
use crate::{Home, Host, Link, Wire};

struct Pending {
    descriptor: Descriptor,
    status: Status,
    /// A peer may be inside the buffer that it revoked.
    contested: bool,
}

pub(super) struct Commands<H: Host> {
    pending: VecDeque<Pending>,
    retired: Retired<H>,
}

impl<H: Host> Commands<H> {
    pub fn new(retired: Retired<H>) -> Self {
        Commands { pending: VecDeque::new(), retired }
    }

    pub fn are_pending(&self) -> bool {
        !self.pending.is_empty()
    }
}

impl<H: Host, W: Wire> Running<H, W> {
    #[inline(never)]
    pub fn command(
        &mut self,
        host: &H,
        wire: &mut W,
        descriptor: Descriptor,
    ) -> Result<(), Breakdown> {
        let mut pending = Pending { descriptor, status: Status::Ok, contested: false };
        match descriptor.control.opcode() {
            Opcode::Expose => {
                pending.status = self.expose(host, wire, &descriptor).err().unwrap_or(Status::Ok);
            }
            Opcode::Revoke => {
                let address = self.shared.buffers.get(descriptor.key).map(|buffer| buffer.address);
                self.shared.buffers.revoke(descriptor.key);
                wire.recall_replies();
                pending.contested = wire.withdraw(descriptor.key);
                let is_on_peer =
                    |address| host.backing(address).is_some_and(|at| at.home == Home::Peer);
                if pending.contested && address.is_some_and(is_on_peer) {
                    self.answer_callers(host, wire);
                    self.lanes.iter_mut().for_each(|lane| lane.link.ask_to_tidy());
                }
            }
            Opcode::Combine => {
                pending.status = self.combine(host, wire, &descriptor).err().unwrap_or(Status::Ok);
            }
            Opcode::Map | Opcode::Invalidate => {
                wire.recall_replies();
                pending.status = self.change_extents(host, &descriptor).err().unwrap_or(Status::Ok);
            }
            Opcode::Abandon if descriptor.control.peer() == self.own_index => {
                self.shared.buffers.leaving = true;
                wire.leave();
            }
            Opcode::Abandon => {
                let lane = self.lane(host, wire, descriptor.control.peer())?;
                self.break_lane(host, lane, Status::PeerDead);
            }
            _ => pending.status = Status::Unsupported,
        }
        let is_silent = pending.status == Status::Ok && !descriptor.control.signal();
        if is_silent && !pending.contested && !self.commands.are_pending() {
            self.commands.retired.advance(1);
            return Ok(());
        }
        self.commands.pending.push_back(pending);
        self.retire_commands(host, wire);
        Ok(())
    }

    pub fn retire_commands(&mut self, host: &H, wire: &mut W) -> bool {
        let before = self.commands.pending.len();
        while let Some(&Pending { descriptor, status, contested }) = self.commands.pending.front() {
            if contested {
                self.answer_callers(host, wire);
                if self.lanes.iter().any(|lane| lane.is_inside(descriptor.key)) {
                    break;
                }
            }
            if !self.commands.retired.retire(
                host,
                &mut self.shared.events,
                &(&descriptor).into(),
                status,
            ) {
                break;
            }
            self.commands.pending.pop_front();
        }
        self.commands.pending.len() != before
    }

    pub fn break_lane(&mut self, host: &H, lane: usize, status: Status) {
        self.lanes[lane].break_off(host, &mut self.shared, status);
        // The peer may have been told of a free buffer in place of one of these.
        while self.wake_waiter(host) {}
    }

    fn expose(&mut self, host: &H, wire: &mut W, descriptor: &Descriptor) -> Result<(), Status> {
        let control = descriptor.control;
        let (key, kind) = (descriptor.key, control.buffer_kind());
        let (paged, len) = (control.paged(), descriptor.length());
        let address = if paged { Iova(0) } else { descriptor.address() };
        if control.inline() {
            return Err(Status::Unsupported);
        }
        host.check(address, if paged { 0 } else { len }, kind.access())?;
        self.shared.buffers.insert(Buffer { key, kind, paged, address, len })?;
        if kind == BufferKind::Receive {
            self.wake_waiter(host);
        } else {
            wire.publish(key, kind, len, host.backing(address));
        }
        Ok(())
    }

    /// A buffer that a send has just used up is no error.
    fn change_extents(&mut self, host: &H, d: &Descriptor) -> Result<(), Status> {
        let buffers = &mut self.shared.buffers;
        let Some(&Buffer { key, kind, paged, len, .. }) = buffers.get(d.key) else { return Ok(()) };
        if !paged || d.control.inline() || d.length() == 0 {
            return Err(Status::Unsupported);
        }
        let end =
            d.offset.checked_add(d.length()).filter(|end| *end <= len).ok_or(Status::Bounds)?;
        if d.control.opcode() == Opcode::Map {
            host.check(d.address(), d.length(), kind.access())?;
            buffers.mmu.map(key, d.offset..end, d.address());
        } else {
            buffers.mmu.invalidate(key, d.offset..end);
        }
        Ok(())
    }

    fn wake_waiter(&mut self, host: &H) -> bool {
        let Some(peer) = self.shared.buffers.waiters.pop_front() else { return false };
        let lane = self.known_lane(peer);
        self.lanes[lane].announce_buffer(host, &mut self.shared);
        true
    }
}

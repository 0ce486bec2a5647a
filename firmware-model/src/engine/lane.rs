//! A context's dealings with one peer: as the initiator of transfers, and as their target.

use toroid_card::packet::PacketControl;
use toroid_card::{BufferKey, Class, Iova, Packet, Status};

use super::initiator::Outgoing;
use super::report::Retired;
use super::running::Shared;
use super::target::Incoming;
use crate::{Host, Link};

pub(super) struct Lane<H: Host, L> {
    pub link: L,
    pub peer: u32,
    /// Something waits for room, on the link or in the event ring.
    pub congested: bool,
    pub broken: Option<Status>,
    pub outgoing: Outgoing<H>,
    pub incoming: Incoming,
}

impl<H: Host, L: Link> Lane<H, L> {
    pub fn new(peer: u32, link: L, retired: Retired<H>) -> Self {
        Lane {
            link,
            peer,
            congested: false,
            broken: None,
            outgoing: Outgoing::new(retired),
            incoming: Incoming::new(),
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let mut progressed = false;
        if let Some(control) = self.link.next_request() {
            progressed = self.serve_request(host, shared, control);
        }
        if self.congested || self.link.is_ready(Class::Reply) {
            progressed |= self.tend(host, shared);
        }
        progressed
    }

    /// Takes replies and sends what was waiting for room. Returns whether anything moved.
    #[inline(never)]
    pub fn tend(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        let mut progressed = self.send_replies(host, shared);
        loop {
            let heard = self.take_replies(host, shared);
            progressed |= heard | self.transmit_waiting(host, shared);
            // A long transfer stops at each reply, in case that refuses it.
            let paused = self.outgoing.is_transmitting() && self.link.is_ready(Class::Reply);
            if !(paused && shared.events.has_room(host)) {
                break;
            }
        }
        self.link.answered(self.outgoing.answered);
        self.congested = self.outgoing.is_congested() || self.incoming.is_congested();
        progressed
    }

    /// Asks for the answers that are owed. Returns whether this side has work left to do.
    pub fn chase(&mut self) -> bool {
        let requests_wait = self.link.is_ready(Class::Request);
        if self.broken.is_some() {
            return self.congested || requests_wait;
        }
        self.solicit();
        let waiting = self.congested || self.outgoing.awaits_answers();
        if waiting {
            self.link.hurry();
        }
        waiting || requests_wait
    }

    /// The link's failure, the first time that it is seen.
    pub fn new_failure(&self) -> Option<Status> {
        self.link.failure().filter(|_| self.broken.is_none())
    }

    /// Fails every transfer to the peer. What it sent before it went is still delivered.
    pub fn break_off(&mut self, host: &H, shared: &mut Shared<H>, status: Status) {
        self.take_replies(host, shared);
        self.broken = Some(status);
        self.link.abandon(status);
        self.fail_unanswered(status);
        self.tend(host, shared);
    }

    pub fn is_inside(&self, key: BufferKey) -> bool {
        self.broken != Some(Status::PeerDead) && self.link.is_inside(key)
    }

    /// Sends a packet that has no payload, if there is room.
    #[inline(always)]
    pub fn try_send(&mut self, class: Class, packet: Packet) -> bool {
        let has_room = self.link.reserve(class, 0).is_some();
        if has_room {
            self.link.send(class, packet);
        }
        has_room
    }

    /// Sends the next packet of a transfer from host memory. `header` has the transfer's length;
    /// `source` is its first byte, or the reason to cut it short. Returns the status that the
    /// transfer ended with if this was its last packet, or `Err` if there is no room.
    #[inline(always)]
    pub fn send_fragment(
        &mut self,
        host: &H,
        class: Class,
        mut header: Packet,
        source: Result<Iova, Status>,
        position: &mut u64,
    ) -> Result<Option<Status>, NoRoom> {
        let total = header.total();
        let limit = if source.is_ok() { self.link.payload_limit(total) } else { 0 };
        let len = (total - *position).min(limit as u64) as usize;
        let payload = self.link.reserve(class, len).ok_or(NoRoom)?;
        // SAFETY: the link reserved `len` bytes at `payload`. A descriptor's memory is kept until
        // it is answered or fails, and a buffer's until a command that recalls replies.
        let mut read = |at: Iova| unsafe {
            if self.link.would_borrow(class, len)
                && let Some(bytes) = host.lend(at, len)
            {
                self.link.borrow(class, bytes, self.outgoing.sent.wrapping_add(1));
                return Ok(());
            }
            host.read(at, payload.as_ptr(), len)
        };
        let status =
            source.and_then(|at| Ok(read(at.offset(*position))?)).err().unwrap_or(Status::Ok);
        header.data[1] = *position;
        *position += len as u64;
        let last = *position == total || status != Status::Ok;
        header.control = fragment_control(header.control, len, last, status);
        self.link.send(class, header);
        Ok(last.then_some(status))
    }
}

/// The link is full for now.
pub(super) struct NoRoom;

#[inline(always)]
fn fragment_control(
    control: PacketControl,
    len: usize,
    last: bool,
    status: Status,
) -> PacketControl {
    control.with_payload_len(len as u32).with_last(last).with_status(status)
}

/// Writes a packet's bytes into the part of a transfer that starts at `start` and ends after
/// `limit` bytes. Bytes beyond that are dropped.
#[inline(always)]
pub(super) fn store_payload<H: Host>(
    (host, link): (&H, &impl Link),
    start: Iova,
    limit: u64,
    packet: &Packet,
    payload: std::ptr::NonNull<u8>,
) -> Result<(), Status> {
    if packet.control.inline() {
        return Ok(host.write_inline(start, packet.data, packet.total().min(limit) as usize)?);
    }
    let position = packet.position().min(limit);
    let len = (limit - position).min(packet.payload_len() as u64) as usize;
    let (to, from) = (start.offset(position), payload.as_ptr());
    // SAFETY: the link holds `payload_len` bytes at `payload`, and `len` is no more.
    Ok(unsafe {
        match link.is_close_at_hand(packet.total()) {
            true => host.write_shared(to, from, len),
            false => host.write(to, from, len),
        }
    }?)
}

//! The target's half of a lane: requests touch buffers and raise events, and are answered in order.

mod atomic;
mod parts;
mod pieces;
mod sends;

use std::collections::VecDeque;
use std::ptr::NonNull;

use toroid_card::event::EventControl;
use toroid_card::host::{INLINE_BYTES, ORIGIN, is_pollable};
use toroid_card::inline::Inline;
use toroid_card::packet::PacketControl;
use toroid_card::{Access, BufferKey, Class, Event, EventKind, Packet, PacketKind, Status};

use super::lane::{Lane, NoRoom, store_payload};
use super::running::Shared;
use crate::{Host, Link};

enum Reply {
    Bare(Packet),
    Pieces(Box<pieces::Gather>),
    Data { get: Packet, number: u64, position: u64 },
}

pub(super) struct Incoming {
    /// Numbered requests taken whole.
    received: u64,
    /// The transfer now arriving has failed, and its initiator has been told.
    discarding: bool,
    /// The buffer that the send now arriving has taken.
    filling: Option<BufferKey>,
    /// The buffer that is set aside for a send in parts.
    lent: Option<BufferKey>,
    /// A send found no buffer, and later ones must not overtake it.
    refusing_sends: bool,
    replies: VecDeque<Reply>,
    listed: pieces::Listed,
}

impl Incoming {
    pub fn new() -> Incoming {
        Incoming {
            received: ORIGIN,
            discarding: false,
            filling: None,
            lent: None,
            refusing_sends: false,
            replies: VecDeque::new(),
            listed: Default::default(),
        }
    }

    pub fn is_congested(&self) -> bool {
        !self.replies.is_empty() || self.filling.is_some() || self.lent.is_some()
    }
}

impl<H: Host, L: Link> Lane<H, L> {
    /// Serves the oldest request, unless the event ring is full. The commonest kinds each get
    /// code of their own, in which the compiler knows their flags.
    #[inline(always)]
    pub fn serve_request(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        control: PacketControl,
    ) -> bool {
        const WRITTEN: PacketControl =
            PacketControl::new().with_kind(PacketKind::Written).with_notify(true).with_last(true);
        const ONE_PACKET_PUT: PacketControl = WRITTEN.with_kind(PacketKind::Put);
        const SMALL_PUT: PacketControl = ONE_PACKET_PUT.with_inline(true);
        if !shared.events.has_room(host) {
            return false;
        }
        let flags = control.with_phase(false).with_inline_len(0);
        if flags == WRITTEN {
            self.serve_as(host, shared, WRITTEN);
        } else if flags == SMALL_PUT {
            self.serve_as(host, shared, SMALL_PUT.with_inline_len(control.inline_len()));
        } else if flags.with_payload_len(0) == ONE_PACKET_PUT {
            self.serve_as(host, shared, ONE_PACKET_PUT.with_payload_len(control.payload_len()));
        } else {
            self.serve_any(host, shared, control);
        }
        true
    }

    #[inline(never)]
    fn serve_any(&mut self, host: &H, shared: &mut Shared<H>, control: PacketControl) {
        self.serve_as(host, shared, control);
    }

    #[inline(always)]
    fn serve_as(&mut self, host: &H, shared: &mut Shared<H>, control: PacketControl) {
        let Some((packet, payload)) = self.link.peek_found_request() else { return };
        let packet = Packet { control, ..packet };
        match control.kind() {
            PacketKind::Written => {
                if let Some(buffer) = shared.buffers.get(packet.key)
                    && let start = buffer.address.offset(packet.offset)
                    && let Some(bytes) = host.lend(start, packet.total() as usize)
                {
                    self.link.placed_here(bytes);
                }
                self.announce(host, shared, EventKind::Written, &packet);
            }
            PacketKind::Put => {
                let outcome = self.take_put(host, shared, &packet, payload);
                if outcome.is_ok() && control.last() && control.notify() {
                    self.announce(host, shared, EventKind::Written, &packet);
                }
                self.conclude(host, shared, control, outcome);
            }
            PacketKind::Send => {
                let outcome = self.take_send(host, shared, &packet, payload);
                self.conclude(host, shared, control, outcome);
            }
            _ => self.serve_other(host, shared, packet, payload),
        }
        self.link.consume(Class::Request, packet.payload_len());
    }

    #[inline(always)]
    fn take_put(
        &self,
        host: &H,
        shared: &Shared<H>,
        packet: &Packet,
        payload: NonNull<u8>,
    ) -> Result<(), Status> {
        self.admit(packet)?;
        let total = packet.total();
        let start = shared.buffers.locate(packet.key, packet.offset, total, Access::Write)?;
        if packet.position() == 0 && !packet.control.last() {
            host.check(start, total, Access::Write)?;
        }
        if is_pollable(packet.control.notify(), total) && packet.payload_len() as u64 == total {
            host.check(start, total, Access::Write)?;
            // SAFETY: the link holds `total` bytes at `payload`, which is at least 8.
            let first = unsafe {
                host.write(start.offset(8), payload.as_ptr().add(8), total as usize - 8)?;
                toroid_card::inline::load(payload.as_ptr(), 8)
            };
            return Ok(host.write_inline(start, first, 8)?);
        }
        store_payload((host, &self.link), start, total, packet, payload)
    }

    #[inline(never)]
    fn serve_other(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        packet: Packet,
        payload: NonNull<u8>,
    ) {
        match packet.control.kind() {
            PacketKind::Message => self.announce(host, shared, EventKind::Message, &packet),
            PacketKind::Read => self.announce(host, shared, EventKind::Read, &packet),
            PacketKind::Sync => self.answer(host, shared, self.incoming.received, Status::Ok),
            PacketKind::Get => {
                self.incoming.received = self.incoming.received.wrapping_add(1);
                let number = self.incoming.received;
                self.reply(host, shared, Reply::Data { get: packet, number, position: 0 });
            }
            PacketKind::Combine => self.serve_combine(host, shared, &packet, payload),
            PacketKind::Pieces => self.serve_pieces(host, shared, &packet, payload),
            PacketKind::End => self.serve_end(host, shared, &packet),
            PacketKind::Atomic => self.serve_atomic(host, shared, &packet),
            _ => {}
        }
    }

    /// Whether the transfer that `packet` belongs to is still alive at both ends.
    #[inline(always)]
    fn admit(&self, packet: &Packet) -> Result<(), Status> {
        match packet.control.status() {
            Status::Ok if !self.incoming.discarding => Ok(()),
            status => Err(status),
        }
    }

    /// Counts a put or send at its last packet, and tells the initiator of a failure at once.
    #[inline(always)]
    fn conclude(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        control: PacketControl,
        outcome: Result<(), Status>,
    ) {
        let (number, told) = (self.incoming.received.wrapping_add(1), self.incoming.discarding);
        if control.last() {
            self.incoming.received = number;
        }
        self.incoming.discarding = outcome.is_err() && !control.last();
        match outcome {
            Ok(()) if control.last() && control.answer() => {
                self.answer(host, shared, number, Status::Ok);
            }
            Err(status) if !told => self.answer(host, shared, number, status),
            _ => {}
        }
    }

    #[inline(always)]
    fn announce(&self, host: &H, shared: &mut Shared<H>, kind: EventKind, packet: &Packet) {
        let control = EventControl::new().with_kind(kind).with_peer(self.peer);
        let Packet { key, offset, tag, .. } = *packet;
        let event = Event { control, key, offset, tag, length: packet.total(), ..Event::default() };
        shared.events.raise(host, event);
    }

    #[inline(never)]
    fn answer(&mut self, host: &H, shared: &mut Shared<H>, number: u64, status: Status) {
        let control =
            PacketControl::new().with_kind(PacketKind::Done).with_last(true).with_status(status);
        self.reply(
            host,
            shared,
            Reply::Bare(Packet { control, key: number.into(), ..Packet::default() }),
        );
    }

    fn reply(&mut self, host: &H, shared: &mut Shared<H>, reply: Reply) {
        self.incoming.replies.push_back(reply);
        self.send_replies(host, shared);
        self.congested |= self.incoming.is_congested();
    }

    /// Returns whether anything moved.
    pub fn send_replies(&mut self, host: &H, shared: &mut Shared<H>) -> bool {
        if let Some(status) = self.broken {
            return self.abandon_incoming(host, shared, status);
        }
        let mut progressed = false;
        while let Some(mut reply) = self.incoming.replies.pop_front() {
            let finished = match &mut reply {
                Reply::Bare(packet) => self.try_send(Class::Reply, *packet),
                Reply::Pieces(gather) => {
                    let before = gather.position;
                    let finished = self.send_gathered(host, shared, gather).is_ok();
                    progressed |= gather.position != before;
                    finished
                }
                Reply::Data { get, number, position } => {
                    let before = *position;
                    let finished = self.send_data(host, shared, get, *number, position).is_ok();
                    progressed |= *position != before;
                    finished
                }
            };
            if !finished {
                self.incoming.replies.push_front(reply);
                break;
            }
            progressed = true;
        }
        progressed
    }

    fn send_data(
        &mut self,
        host: &H,
        shared: &mut Shared<H>,
        get: &Packet,
        number: u64,
        position: &mut u64,
    ) -> Result<(), NoRoom> {
        let total = get.total();
        let source = shared.buffers.locate(get.key, get.offset, total, Access::Read);
        let control = PacketControl::new().with_kind(PacketKind::Data).with_last(true);
        let mut header =
            Packet { control, key: number.into(), data: [total, 0, 0, 0], ..Packet::default() };
        match source {
            Ok(start) if total <= INLINE_BYTES as u64 => {
                header.data = Inline::default();
                // SAFETY: `data` holds `INLINE_BYTES`.
                let read =
                    unsafe { host.read(start, header.data.as_mut_ptr().cast(), total as usize) };
                let status = read.map_or(Status::Fault, |()| Status::Ok);
                header.control =
                    control.with_inline(true).with_inline_len(total as u8).with_status(status);
                self.try_send(Class::Reply, header).then_some(()).ok_or(NoRoom)?;
            }
            _ => {
                while self.send_fragment(host, Class::Reply, header, source, position)?.is_none() {}
            }
        }
        Ok(())
    }

    /// Drops the replies that nobody will take, and gives back a buffer that will never be filled.
    fn abandon_incoming(&mut self, host: &H, shared: &mut Shared<H>, status: Status) -> bool {
        self.incoming.replies.clear();
        if self.link.is_ready(Class::Request) || !shared.events.has_room(host) {
            return false;
        }
        let Some(key) = self.incoming.filling.take().or_else(|| self.incoming.lent.take()) else {
            return false;
        };
        if shared.buffers.get(key).is_some() {
            let control = EventControl::new().with_status(status);
            self.use_up_buffer(host, shared, Event { control, key, ..Event::default() });
        }
        true
    }
}

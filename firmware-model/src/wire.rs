//! The network from an engine's side.

use std::ptr::NonNull;

use toroid_card::bus::Sweep;
use toroid_card::host::PeerEntry;
use toroid_card::packet::PacketControl;
use toroid_card::{BufferKey, BufferKind, Class, Packet, Status};

use crate::Backing;

/// Who a context is, from its registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// Its index in its peers' tables.
    pub index: u32,
    /// How many peers it has, itself included.
    pub peers: u32,
    /// What those peers share.
    pub job_key: u32,
}

/// One context's attachment to the network. No call waits for a peer.
pub trait Wire {
    /// The way to and from one peer.
    type Link: Link;

    /// The context starts. Returns whether the wire can serve it.
    fn start(&mut self, identity: Identity) -> bool;

    /// The context stops, and has dropped its links.
    fn stop(&mut self) {}

    /// Opens the link to a peer, once. A failure shows in [`Link::failure`].
    fn connect(&mut self, peer: u32, address: PeerEntry) -> Self::Link;

    /// A peer that has begun to send to this context. It may already have a link.
    fn caller(&mut self) -> Option<u32>;

    /// Does the wire's own urgent work, before the engine looks for packets. Returns whether
    /// anything moved.
    #[inline(always)]
    fn poll(&mut self) -> bool {
        false
    }

    /// The engine may have sent packets, and may be about to send more.
    #[inline(always)]
    fn after_sending(&mut self) {
        self.poll();
    }

    /// Does all of the wire's own work, timers included.
    fn sweep(&mut self) -> Sweep {
        Sweep::default()
    }

    /// Whether failed links have kept some node out of reach for a while.
    fn is_partitioned(&self) -> bool {
        false
    }

    /// A buffer has been exposed to puts or gets. Only a wire whose links can [`enter`](Link::enter) cares.
    fn publish(&mut self, _key: BufferKey, _kind: BufferKind, _len: u64, _at: Option<Backing>) {}

    /// The context is leaving, and is about to withdraw its buffers.
    fn leave(&mut self) {}

    /// Memory that gets have read may be about to go, so links must copy what they have
    /// [borrowed](Link::borrow) for replies.
    #[inline(always)]
    fn recall_replies(&mut self) {}

    /// A buffer has left the table. Returns whether a peer may still be inside it.
    fn withdraw(&mut self, _key: BufferKey) -> bool {
        false
    }
}

/// A peer's buffer, as seen from the initiator.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// `Invalid` if the peer has no such buffer.
    pub kind: BufferKind,
    /// Its length.
    pub len: u64,
    /// Its first byte, if this process can reach it. Valid until [`Link::leave`].
    pub start: Option<NonNull<u8>>,
}

/// Carries each class of packet to and from one peer: exactly once, in order, and with
/// backpressure that keeps the classes apart.
pub trait Link {
    /// The most payload to put in each packet of a transfer of `total` bytes.
    fn payload_limit(&self, total: u64) -> usize;

    /// Room for one packet, and where to write its `len` bytes of payload. Nothing is taken until
    /// [`send`](Self::send).
    fn reserve(&mut self, class: Class, len: usize) -> Option<NonNull<u8>>;

    /// Whether the link would rather [`borrow`](Self::borrow) a payload of `len` bytes.
    #[inline(always)]
    fn would_borrow(&self, _class: Class, _len: usize) -> bool {
        false
    }

    /// Gives the reserved packet a payload that has not been written to its room. If that is a
    /// request, it is part of the numbered request `number`.
    ///
    /// # Safety
    /// A request's stays readable until it has arrived, [`answered`](Self::answered) has reached its
    /// number, or the link is [abandoned](Self::abandon). A reply's stays readable until the wire's
    /// next [`recall_replies`](Wire::recall_replies). Neither outlasts [`stop`](Wire::stop).
    #[inline(always)]
    unsafe fn borrow(&mut self, _class: Class, _payload: NonNull<[u8]>, _number: u64) {}

    /// The peer has taken or refused the requests up to `number`, and needs no more of their bytes.
    #[inline(always)]
    fn answered(&mut self, _number: u64) {}

    /// The engine has failed every transfer to the peer with `status`, and sends no more.
    fn abandon(&mut self, _status: Status) {}

    /// Sends the packet that was last reserved, with the payload length reserved.
    fn send(&mut self, class: Class, packet: Packet);

    /// Whether a packet of the class has arrived.
    fn is_ready(&self, class: Class) -> bool;

    /// The first word of the oldest request, for a quick look. Its `phase` means nothing.
    #[inline(always)]
    fn next_request(&mut self) -> Option<PacketControl> {
        self.peek(Class::Request).map(|(packet, _)| packet.control)
    }

    /// [`peek`](Self::peek), just after [`next_request`](Self::next_request) has found one.
    #[inline(always)]
    fn peek_found_request(&mut self) -> Option<(Packet, NonNull<u8>)> {
        self.peek(Class::Request)
    }

    /// The oldest packet of the class, and its payload, which is readable for
    /// [`payload_len`](Packet::payload_len) bytes until [`consume`](Self::consume).
    fn peek(&mut self, class: Class) -> Option<(Packet, NonNull<u8>)>;

    /// Drops the packet that [`peek`](Self::peek) returned.
    fn consume(&mut self, class: Class, payload_len: usize);

    /// The next request is likely to have so many bytes of payload, and is being polled for.
    #[inline(always)]
    fn expect_payload(&self, _len: usize) {}

    /// Whether the payloads of a transfer of `total` bytes come as if from a nearby core's cache.
    #[inline(always)]
    fn is_close_at_hand(&self, _total: u64) -> bool {
        false
    }

    /// A poll has found nothing, and has no other link to look at before the next.
    #[inline(always)]
    fn rest(&self) {}

    /// Why the peer can no longer be reached, for good.
    fn failure(&self) -> Option<Status>;

    /// The engine is waiting for this peer. Called again at each sweep while it does.
    fn hurry(&mut self) {}

    /// Looks a buffer up in the peer's table and keeps it from being revoked until
    /// [`leave`](Self::leave). `None` if the wire cannot see into peers.
    #[inline(always)]
    fn enter(&mut self, _key: BufferKey) -> Option<Remote> {
        None
    }

    /// A hint that a request is about to be sent.
    #[inline(always)]
    fn expect_request(&mut self) {}

    /// A hint that bytes have been put in place, with no request to tell of them.
    #[inline(always)]
    fn placed_silently(&mut self, _start: NonNull<u8>, _len: usize) {}

    /// A hint that the peer has put these bytes in place, and that the host will soon read them.
    #[inline(always)]
    fn placed_here(&mut self, _bytes: NonNull<[u8]>) {}

    /// Ends an [`enter`](Self::enter), in which `moved` bytes were copied.
    #[inline(always)]
    fn leave(&mut self, _moved: u64) {}

    /// Where the buffer just entered starts, if it is on a peer device whose driver can reach it.
    #[inline(always)]
    fn entered_on_peer(&self) -> Option<NonNull<u8>> {
        None
    }

    /// Whether [`read_entered`](Self::read_entered) is worth trying for so many bytes.
    #[inline(always)]
    fn can_read_entered(&self, _len: u64) -> bool {
        false
    }

    /// Fills `to` from `offset` in the buffer just entered, which has no [`start`](Remote::start)
    /// here. Returns whether it could.
    ///
    /// # Safety
    /// `to` is writable, and not referenced.
    unsafe fn read_entered(&mut self, _offset: u64, _to: NonNull<[u8]>) -> bool {
        false
    }

    /// Lets go of the peer's device memory that is no longer exposed. Returns whether it must be
    /// called again.
    fn tidy(&mut self) -> bool {
        false
    }

    /// Has the peer [`tidy`](Self::tidy), even if it is asleep.
    fn ask_to_tidy(&mut self) {}

    /// Whether the peer has entered this context's buffer `key` and not left.
    fn is_inside(&self, _key: BufferKey) -> bool {
        false
    }
}

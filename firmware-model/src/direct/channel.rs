//! One class of packets in one direction: a ring of headers beside a ring of payload bytes.

use std::borrow::Borrow;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use toroid_card::Packet;
use toroid_card::host::ORIGIN;
use toroid_card::ring::{Consumer, Mapped, Producer, reached};
use zerocopy::transmute;

use super::runway::RingPlace;
use crate::prefetch;

/// The entries in a ring of headers.
pub(super) const PACKETS: usize = 256;

const LINE: u64 = prefetch::LINE as u64;

/// What the receiver has finished with, counted from [`ORIGIN`].
#[repr(C)]
pub(super) struct Consumed {
    packets: AtomicU64,
    payload: AtomicU64,
}

/// The shared memory of a channel.
#[derive(Clone, Copy)]
pub(super) struct Channel {
    pub consumed: NonNull<Consumed>,
    pub headers: NonNull<u8>,
    pub payload: NonNull<u8>,
    /// A power of two.
    pub payload_bytes: usize,
}

/// One end's place in the ring of payload bytes.
struct PayloadCursor {
    channel: Channel,
    position: u64,
}

impl PayloadCursor {
    /// Where the next payload of `len` bytes lies, and the position after it. A payload starts on
    /// a cache line and never wraps; both ends skip the same gaps.
    #[inline(always)]
    fn place(&self, len: usize) -> (NonNull<u8>, u64) {
        let size = self.channel.payload_bytes as u64;
        let (offset, len) = (self.position & (size - 1), (len as u64 + LINE - 1) & !(LINE - 1));
        let (offset, gap) = if offset + len <= size { (offset, 0) } else { (0, size - offset) };
        // SAFETY: the offset is below the ring's size.
        let start = unsafe { self.channel.payload.add(offset as usize) };
        (start, self.position.wrapping_add(gap + len))
    }

    #[inline(always)]
    fn consumed(&self) -> &Consumed {
        // SAFETY: the channel's memory outlives both ends, as their constructors require.
        unsafe { self.channel.consumed.as_ref() }
    }
}

/// # Safety
/// The channel's memory outlives the result.
unsafe fn open(channel: Channel) -> (Mapped, PayloadCursor) {
    // SAFETY: the headers are a ring of `PACKETS` entries, and `packets` is `Consumed`'s first field.
    let headers = unsafe { Mapped::new(channel.headers, channel.consumed.cast()) };
    (headers, PayloadCursor { channel, position: ORIGIN })
}

pub(super) struct Sender {
    headers: Producer<Mapped>,
    payload: PayloadCursor,
    /// How far payload may go, when last looked at.
    payload_limit: u64,
}

impl Sender {
    /// # Safety
    /// The channel's memory outlives the sender, and has had no other.
    pub unsafe fn new(channel: Channel) -> Sender {
        // SAFETY: passed on from the caller.
        let (headers, payload) = unsafe { open(channel) };
        // The receiver writes these only after it has had a packet.
        payload.consumed().packets.store(ORIGIN, Relaxed);
        payload.consumed().payload.store(ORIGIN, Relaxed);
        let payload_limit = ORIGIN.wrapping_add(channel.payload_bytes as u64);
        Sender { headers: Producer::new(headers, PACKETS), payload, payload_limit }
    }

    #[inline(always)]
    pub fn payload_bytes(&self) -> usize {
        self.payload.channel.payload_bytes
    }

    /// `len` is at most half of the payload ring.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize) -> Option<NonNull<u8>> {
        if !self.headers.has_room() {
            return None;
        }
        if len == 0 {
            return Some(NonNull::dangling());
        }
        let (start, end) = self.payload.place(len);
        if !reached(self.payload_limit, end) {
            let consumed = self.payload.consumed().payload.load(Acquire);
            self.payload_limit = consumed.wrapping_add(self.payload_bytes() as u64);
        }
        reached(self.payload_limit, end).then_some(start)
    }

    #[inline(always)]
    pub fn send(&mut self, packet: Packet) {
        self.headers.push(transmute!(packet));
        if packet.payload_len() > 0 {
            self.payload.position = self.payload.place(packet.payload_len()).1;
        }
    }

    /// The address of the next header.
    #[inline(always)]
    pub fn next_header(&self) -> usize {
        let (memory, slot) = self.headers.next_slot();
        memory.address(slot).addr()
    }

    /// The address of the next payload, if it is `len` bytes long.
    #[inline(always)]
    pub fn next_payload(&self, len: usize) -> usize {
        self.payload.place(len).0.addr().get()
    }

    /// Where the payloads so far end.
    #[inline(always)]
    pub fn payload_place(&self) -> RingPlace {
        let (start, mask) = (self.payload.channel.payload.addr().get(), self.payload_bytes() - 1);
        RingPlace { start, mask, offset: self.payload.position as usize & mask }
    }

    /// How many packets the receiver has taken.
    pub fn taken(&self) -> u64 {
        self.payload.consumed().packets.load(Relaxed)
    }
}

pub(super) struct Receiver {
    headers: Consumer<Mapped>,
    payload: PayloadCursor,
}

impl Receiver {
    /// # Safety
    /// The channel's memory outlives the receiver, and has had no other.
    pub unsafe fn new(channel: Channel) -> Receiver {
        // SAFETY: passed on from the caller.
        let (headers, payload) = unsafe { open(channel) };
        Receiver { headers: Consumer::new(headers, PACKETS), payload }
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.headers.is_ready()
    }

    #[inline(always)]
    pub fn first_word(&self) -> Option<u64> {
        self.headers.first_word()
    }

    /// The address of the next payload, if it is `len` bytes long.
    #[inline(always)]
    pub fn next_payload(&self, len: usize) -> usize {
        self.payload.place(len).0.addr().get()
    }

    /// The address of the header so many after the oldest.
    #[inline(always)]
    pub fn header_ahead(&self, packets: usize) -> usize {
        let (memory, slot) = self.headers.next_slot();
        memory.address((slot + packets) % PACKETS).addr()
    }

    /// Whether the packet so many after the oldest is here too.
    #[inline(always)]
    pub fn has_arrived(&self, packets: usize) -> bool {
        self.headers.is_ready_ahead(packets)
    }

    /// The oldest packet. There must be one.
    #[inline(always)]
    pub fn front(&self) -> (Packet, NonNull<u8>) {
        let packet: Packet = transmute!(*self.headers.front().borrow());
        let len = packet.payload_len();
        (packet, if len == 0 { NonNull::dangling() } else { self.payload.place(len).0 })
    }

    /// Returns whether a sender that is asleep for want of room should now be woken.
    #[inline(always)]
    pub fn consume(&mut self, payload_len: usize) -> bool {
        if payload_len > 0 {
            self.payload.position = self.payload.place(payload_len).1;
            self.payload.consumed().payload.store(self.payload.position, Release);
        }
        self.headers.advance();
        payload_len > 0 || self.headers.count().is_multiple_of(PACKETS as u64 / 2)
    }

    /// How many packets it has taken.
    pub fn taken(&self) -> u64 {
        self.headers.count()
    }
}

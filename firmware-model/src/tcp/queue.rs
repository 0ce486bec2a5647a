//! One class of packets in one direction, as a ring of bytes at each end.
//!
//! The two rings are as large, and positions in them count the same bytes from [`ORIGIN`]. The
//! sender keeps a packet until the receiver's engine has taken it, so it can always send it again,
//! and the receiver always has room. A long payload leaves its place in the sender's ring empty,
//! and is sent from where it lies, as often as need be.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ptr::NonNull;

use memmap2::MmapMut;
use toroid_card::host::ORIGIN;
use toroid_card::piece::Piece;
use toroid_card::ring::reached;
use toroid_card::{Class, Packet, PacketKind};
use zerocopy::{FromBytes, IntoBytes};

const HEADER: usize = size_of::<Packet>();

/// The other end has broken the protocol.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed;

/// The size of a ring, a power of two.
#[derive(Clone, Copy)]
pub(super) struct Window(pub usize);

impl Window {
    /// As large as pays, until the rings from all peers would pass 16 MiB together.
    pub fn for_job(peers: usize) -> Window {
        Window(((16 << 20) / peers.next_power_of_two()).clamp(128 << 10, 1 << 20))
    }

    pub fn max_payload(self) -> usize {
        (self.0 / 8).min(64 << 10)
    }

    /// A little less, so that a write of whole packets does not spill into one more of the kernel's
    /// 64 KiB segments.
    pub fn usual_payload(self) -> usize {
        self.max_payload() / 16 * 15
    }

    /// A long transfer is written this much at a time, so that both ends work on it at once.
    pub fn long_write(self) -> usize {
        self.0 / 4 / 16 * 15
    }

    /// A ring, and room after it for the whole of a packet that wraps.
    fn allocate(self) -> MmapMut {
        pages(self.0 + HEADER + self.max_payload())
    }

    fn offset(self, position: u64) -> usize {
        position as usize & (self.0 - 1)
    }
}

/// Memory for the kernel to copy into. Its own buffers tend to start a page, and AMD Zen 3 copies
/// many times slower to a place just further into one, which is where malloc's long blocks start.
pub(super) fn pages(len: usize) -> MmapMut {
    MmapMut::map_anon(len).expect("out of memory for a cable's rings")
}

fn span(from: u64, to: u64) -> usize {
    to.wrapping_sub(from) as usize
}

fn advance(position: &mut u64, bytes: usize) {
    *position = position.wrapping_add(bytes as u64);
}

/// A payload that is not in the ring.
struct Loan {
    start: u64,
    end: u64,
    bytes: NonNull<[u8]>,
    number: u64,
}

pub(super) struct Outbox {
    bytes: MmapMut,
    window: Window,
    taken: u64,
    sent: u64,
    written: u64,
    /// In order. Each ends after `taken`.
    loans: VecDeque<Loan>,
}

// SAFETY: borrowed memory is the process's, not a thread's.
unsafe impl Send for Outbox {}

impl Outbox {
    pub fn new(window: Window) -> Outbox {
        let (bytes, loans) = (window.allocate(), VecDeque::new());
        Outbox { bytes, window, taken: ORIGIN, sent: ORIGIN, written: ORIGIN, loans }
    }

    /// Where to write the next packet's payload, if there is room for it.
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        let has_room = span(self.taken, self.written) + HEADER + len <= self.window.0;
        has_room.then(|| &mut self.bytes[self.window.offset(self.written) + HEADER..][..len])
    }

    /// Gives the next packet a payload that is elsewhere.
    ///
    /// # Safety
    /// It stays readable until the loan is forgotten or copied, or nothing more is sent. Unless it is
    /// to be copied, it may also go once it has arrived.
    pub unsafe fn borrow(&mut self, bytes: NonNull<[u8]>, number: u64) {
        let start = self.written.wrapping_add(HEADER as u64);
        let end = start.wrapping_add(bytes.len() as u64);
        self.loans.push_back(Loan { start, end, bytes, number });
    }

    /// Ends the loans up to `number`. The other end ignores what is then sent in their place.
    pub fn forget_loans(&mut self, number: u64) {
        while self.loans.pop_front_if(|loan| reached(number, loan.number)).is_some() {}
    }

    /// Ends every loan, and keeps its bytes.
    pub fn copy_loans(&mut self) {
        while let Some(Loan { end, bytes, .. }) = self.loans.pop_front() {
            // The place of what has been taken may have a new packet.
            let len = span(self.taken, end).min(bytes.len());
            let start = self.window.offset(end.wrapping_sub(len as u64));
            // SAFETY: see `borrow`.
            let rest = &unsafe { bytes.as_ref() }[bytes.len() - len..];
            self.bytes[start..][..len].copy_from_slice(rest);
            self.wrap(start + len);
        }
    }

    pub fn push(&mut self, packet: Packet) {
        let (start, len) = (self.window.offset(self.written), HEADER + packet.payload_len());
        self.bytes[start..][..HEADER].copy_from_slice(packet.as_bytes());
        let is_borrowed =
            self.loans.back().is_some_and(|it| span(self.written, it.start) == HEADER);
        self.wrap(start + if is_borrowed { HEADER } else { len });
        advance(&mut self.written, len);
    }

    /// Moves what has just been written past the ring's end to its start.
    fn wrap(&mut self, end: usize) {
        if end > self.window.0 {
            self.bytes.copy_within(self.window.0..end, 0);
        }
    }

    pub fn unsent(&self) -> usize {
        span(self.sent, self.written)
    }

    /// The next `len` bytes to send.
    pub fn next(&self, mut len: usize) -> impl Iterator<Item = IoSlice<'_>> {
        let mut at = self.sent;
        let mut loans = self.loans.iter().peekable();
        std::iter::from_fn(move || {
            while loans.next_if(|loan| reached(at, loan.end)).is_some() {}
            let ring = &self.bytes[self.window.offset(at)..self.window.0];
            let part = match loans.peek() {
                // SAFETY: see `borrow`.
                Some(loan) if reached(at, loan.start) => unsafe {
                    &loan.bytes.as_ref()[span(loan.start, at)..]
                },
                Some(loan) => &ring[..ring.len().min(span(at, loan.start))],
                None => ring,
            };
            let part = &part[..part.len().min(len)];
            len -= part.len();
            advance(&mut at, part.len());
            (!part.is_empty()).then(|| IoSlice::new(part))
        })
    }

    pub fn mark_sent(&mut self, len: usize) {
        advance(&mut self.sent, len);
    }

    /// Frees what the other end says it has taken, which must have been sent.
    pub fn release(&mut self, taken: u64) -> Result<(), Malformed> {
        if span(self.taken, taken) > span(self.taken, self.sent) {
            return Err(Malformed);
        }
        self.taken = taken;
        while self.loans.pop_front_if(|loan| reached(taken, loan.end)).is_some() {}
        Ok(())
    }

    /// Goes back to the first byte that the other end lacks.
    pub fn rewind(&mut self, to: u64) -> Result<(), Malformed> {
        if span(self.taken, to) > span(self.taken, self.written) {
            return Err(Malformed);
        }
        self.sent = to;
        Ok(())
    }
}

pub(super) struct Inbox {
    bytes: MmapMut,
    window: Window,
    class: Class,
    pub taken: u64,
    /// The end of the packets that are whole and well formed.
    checked: u64,
    received: u64,
    /// The position that was last at the start of `bytes`.
    base: u64,
}

impl Inbox {
    pub fn new(window: Window, class: Class) -> Inbox {
        let bytes = window.allocate();
        Inbox {
            bytes,
            window,
            class,
            taken: ORIGIN,
            checked: ORIGIN,
            received: ORIGIN,
            base: ORIGIN,
        }
    }

    pub fn room(&self) -> usize {
        self.window.0 - span(self.taken, self.received)
    }

    fn offset(&self, position: u64) -> usize {
        self.window.offset(position.wrapping_sub(self.base))
    }

    /// Where the next bytes go: at most `len`, which there is [`room`](Self::room) for.
    pub fn vacancy(&mut self, len: usize) -> &mut [u8] {
        let start = self.offset(self.received);
        &mut self.bytes[start..self.window.0.min(start + len)]
    }

    /// Takes in `len` bytes of the vacancy, and checks the packets that they complete.
    pub fn fill(&mut self, len: usize) -> Result<(), Malformed> {
        advance(&mut self.received, len);
        while let Some(packet) = self.gather(HEADER).map(header) {
            if !is_well_formed(&packet, self.class, self.window) {
                return Err(Malformed);
            }
            let Some(whole) = self.gather(HEADER + packet.payload_len()) else { break };
            let len = whole.len();
            advance(&mut self.checked, len);
        }
        Ok(())
    }

    /// The first `len` unchecked bytes in one piece, once they have arrived.
    fn gather(&mut self, len: usize) -> Option<&[u8]> {
        if span(self.checked, self.received) < len {
            return None;
        }
        let start = self.offset(self.checked);
        if let Some(wrapped) = (start + len).checked_sub(self.window.0) {
            self.bytes.copy_within(..wrapped, self.window.0);
        }
        Some(&self.bytes[start..][..len])
    }

    /// Forgets a partial or malformed packet, and returns where the other end must resume.
    pub fn rewind(&mut self) -> u64 {
        self.received = self.checked;
        self.checked
    }

    pub fn is_ready(&self) -> bool {
        self.taken != self.checked
    }

    /// The oldest packet and its payload. There must be one.
    pub fn front(&self) -> (Packet, NonNull<u8>) {
        let bytes = &self.bytes[self.offset(self.taken)..];
        (header(bytes), NonNull::from(&bytes[HEADER..]).cast())
    }

    pub fn consume(&mut self, payload_len: usize) {
        advance(&mut self.taken, HEADER + payload_len);
        // An empty ring starts again at the bytes that are still in the cache.
        if self.taken == self.received {
            self.base = self.taken;
        }
    }
}

fn header(bytes: &[u8]) -> Packet {
    Packet::read_from_prefix(bytes).expect("a whole header has arrived").0
}

/// What the engine takes for granted. It checks keys, offsets and rights itself.
fn is_well_formed(packet: &Packet, class: Class, window: Window) -> bool {
    let (control, len) = (packet.control, packet.payload_len());
    let end = packet.position().checked_add(len as u64);
    let list = match control.kind() {
        // Only a card that can reach this one's memory may say that bytes are in place.
        PacketKind::Written => return false,
        PacketKind::Pieces => packet.data[2].saturating_mul(size_of::<Piece>() as u64),
        _ => 0,
    };
    let total = packet.total().saturating_add(list);
    let fits = !control.inline() && end.is_some_and(|end| end <= total);
    control.kind().class() == Some(class) && len <= window.max_payload() && (len == 0 || fits)
}

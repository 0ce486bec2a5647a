//! Cables made of memory: a ring of frames each way, and a bell to wake the other end.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use rustix::thread::futex;
use toroid_card::host::ORIGIN;
use toroid_card::ring::{Consumer, ENTRY_BYTES, Mapped, Producer};

use super::cable::{Cable, MAX_FRAME_BYTES};

const SLOTS: usize = 64;
const SLOT_BYTES: usize = MAX_FRAME_BYTES.next_multiple_of(128);
/// A ring is its consumer's count, entries that hold only lengths, and a slot for each entry.
const ENTRIES_AT: usize = 128;
const SLOTS_AT: usize = ENTRIES_AT + SLOTS * ENTRY_BYTES;
const RING_BYTES: usize = SLOTS_AT + SLOTS * SLOT_BYTES;
const BELL_BYTES: usize = 128;

/// Wakes the thread that looks after a station, if it has asked to be woken.
#[repr(C)]
pub(super) struct Bell {
    listening: AtomicU32,
    rung: AtomicU32,
}

impl Bell {
    /// Asks to be rung at the next frame. The caller looks at its cables once more after this.
    pub fn listen(&self) {
        self.listening.store(1, Relaxed);
        fence(SeqCst);
    }

    fn ring_if_listening(&self) {
        fence(SeqCst);
        if self.listening.load(Relaxed) != 0 && self.listening.swap(0, Relaxed) != 0 {
            self.ring();
        }
    }

    pub fn ring(&self) {
        self.rung.fetch_add(1, Release);
        let _ = futex::wake(&self.rung, futex::Flags::empty(), 1);
    }

    pub fn ticket(&self) -> u32 {
        self.rung.load(Acquire)
    }

    /// Sleeps until it has rung since `ticket` was taken. May return early.
    pub fn wait(&self, ticket: u32, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        let _ = futex::wait(&self.rung, futex::Flags::empty(), ticket, timeout.as_ref());
    }
}

/// Memory that holds one station's bell and the rings that lead to it.
///
/// # Safety
/// `at` returns `len` bytes that are 128-byte aligned if `offset` is, last as long as `self`, start
/// as zero and are used only by this module.
pub(super) unsafe trait Inlets: Send + Sync + 'static {
    fn at(&self, offset: usize, len: usize) -> NonNull<u8>;

    /// Whether the station is still there.
    fn is_alive(&self) -> bool;

    fn bell(&self) -> &Bell {
        // SAFETY: the bell is at the start, and is made of atomics.
        unsafe { self.at(0, BELL_BYTES).cast().as_ref() }
    }

    /// Readies the first `rings`, before anyone else has the memory.
    fn prepare(&self, rings: usize) {
        for ring in 0..rings {
            // SAFETY: a ring starts with its count.
            let count: &AtomicU64 = unsafe { self.at(inlet_bytes(ring), 8).cast().as_ref() };
            count.store(ORIGIN, Relaxed);
        }
    }
}

/// The size of [`Inlets`] with so many rings.
pub(super) const fn inlet_bytes(rings: usize) -> usize {
    BELL_BYTES + rings * RING_BYTES
}

pub(super) struct RingCable<M> {
    incoming: (Consumer<Mapped>, NonNull<u8>),
    outgoing: (Producer<Mapped>, NonNull<u8>),
    _near: Arc<M>,
    far: Arc<M>,
}

// SAFETY: the pointers are into `_near` and `far`, which any thread may use.
unsafe impl<M: Inlets> Send for RingCable<M> {}

impl<M: Inlets> RingCable<M> {
    /// Reads one ring of this station's and writes one of another's. No ring is named twice.
    pub fn new(near: (Arc<M>, usize), far: (Arc<M>, usize)) -> Self {
        let [(inward, in_slots), (outward, out_slots)] = [&near, &far].map(|(memory, ring)| {
            let start = memory.at(inlet_bytes(*ring), RING_BYTES);
            // SAFETY: the offsets are inside the ring, whose memory the cable keeps.
            unsafe { (Mapped::new(start.add(ENTRIES_AT), start), start.add(SLOTS_AT)) }
        });
        RingCable {
            incoming: (Consumer::new(inward, SLOTS), in_slots),
            outgoing: (Producer::new(outward, SLOTS), out_slots),
            _near: near.0,
            far: far.0,
        }
    }
}

fn slot(slots: NonNull<u8>, count: u64) -> *mut u8 {
    slots.as_ptr().wrapping_add(count as usize % SLOTS * SLOT_BYTES)
}

impl<M: Inlets> Cable for RingCable<M> {
    fn has_room(&mut self) -> bool {
        self.outgoing.0.has_room()
    }

    fn send(&mut self, pieces: &[&[u8]]) {
        let (ring, slots) = &mut self.outgoing;
        assert!(ring.has_room());
        // SAFETY: the ring has room, so the slot is this end's until its entry is pushed.
        let frame =
            unsafe { std::slice::from_raw_parts_mut(slot(*slots, ring.count()), SLOT_BYTES) };
        let len = pieces.iter().fold(0, |len, piece| {
            frame[len..][..piece.len()].copy_from_slice(piece);
            len + piece.len()
        });
        ring.push([0, len as u64, 0, 0, 0, 0, 0, 0]);
    }

    fn flush(&mut self) {
        self.far.bell().ring_if_listening();
    }

    fn peek(&mut self) -> Option<&[u8]> {
        let (ring, slots) = &self.incoming;
        let len = SLOT_BYTES.min(ring.peek()?[1] as usize);
        // SAFETY: the entry gave this end the slot, until `advance`.
        Some(unsafe { std::slice::from_raw_parts(slot(*slots, ring.count()), len) })
    }

    fn advance(&mut self) {
        self.incoming.0.advance();
    }

    fn has_carrier(&mut self) -> bool {
        self.far.is_alive()
    }
}

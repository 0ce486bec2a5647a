//! The PCI bus from a context's side. Every access is translated afresh, so none outlives an unmap.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use toroid_card::pci::msix_vector;
use toroid_card::registers::Vector;
use toroid_card::ring::{ENTRY_BYTES, RingMemory};
use toroid_card::{Access, ContextId, Iova};

use super::memory::GuestMemory;
use crate::{ContextCounters, Fault, Host, lock};

/// What the virtual machine has given one card.
#[derive(Default)]
pub(super) struct Slot {
    pub memory: GuestMemory,
    /// By MSI-X vector.
    pub eventfds: BTreeMap<u32, File>,
}

impl Slot {
    fn word<R>(
        &self,
        at: Iova,
        access: Access,
        act: impl FnOnce(&AtomicU64) -> R,
    ) -> Result<R, Fault> {
        let mut word = None;
        self.memory.walk(at, 8, access, |pointer, _, len| {
            word = (len == 8).then_some(pointer.cast::<u64>())
        })?;
        let word = word.filter(|word| word.is_aligned()).ok_or(Fault)?;
        // SAFETY: the word is aligned, and mapped while the slot is borrowed.
        Ok(act(unsafe { AtomicU64::from_ptr(word) }))
    }
}

pub(super) struct PciHost {
    slot: Arc<Mutex<Slot>>,
    context: ContextId,
    armed: Cell<u64>,
    ring_refused: Arc<AtomicBool>,
    counters: ContextCounters,
}

impl PciHost {
    pub fn new(slot: Arc<Mutex<Slot>>, context: ContextId) -> PciHost {
        let (armed, ring_refused, counters) = Default::default();
        PciHost { slot, context, armed, ring_refused, counters }
    }

    /// Whether an access to a ring has been refused since the last call.
    pub fn has_lost_a_ring(&self) -> bool {
        self.ring_refused.swap(false, Relaxed)
    }
}

impl Host for PciHost {
    type Ring = GuestRing;

    fn ring(&self, start: Iova, entries: usize, consumed: Iova) -> Result<GuestRing, Fault> {
        self.check(start, (entries * ENTRY_BYTES) as u64, Access::Write)?;
        Ok(GuestRing {
            slot: self.slot.clone(),
            start,
            consumed,
            refused: self.ring_refused.clone(),
        })
    }

    fn check(&self, start: Iova, len: u64, access: Access) -> Result<(), Fault> {
        lock(&self.slot).memory.walk(start, len, access, |_, _, _| {})
    }

    unsafe fn read(&self, from: Iova, to: *mut u8, len: usize) -> Result<(), Fault> {
        // SAFETY: the walk vouches for the guest's part, and the caller for the other.
        let copy = |guest: *mut u8, at, len| unsafe { ptr::copy(guest, to.add(at), len) };
        lock(&self.slot).memory.walk(from, len as u64, Access::Read, copy)
    }

    unsafe fn write(&self, to: Iova, from: *const u8, len: usize) -> Result<(), Fault> {
        // SAFETY: as in `read`.
        let copy = |guest, at, len| unsafe { ptr::copy(from.add(at), guest, len) };
        lock(&self.slot).memory.walk(to, len as u64, Access::Write, copy)
    }

    fn write_count(&self, to: Iova, count: u64) -> Result<(), Fault> {
        lock(&self.slot).word(to, Access::Write, |word| word.store(count, Release))
    }

    fn arm(&self, vectors: u64) {
        self.armed.set(self.armed.get() | vectors);
    }

    fn raise_armed(&self) {
        let armed = self.armed.take();
        Vector::ALL.into_iter().filter(|v| armed & v.bit() != 0).for_each(|v| self.raise(v));
    }

    fn raise(&self, vector: Vector) {
        let slot = lock(&self.slot);
        // An interrupt is a write to memory too.
        let eventfd = slot.eventfds.get(&msix_vector(self.context, vector));
        if let Some(mut eventfd) = eventfd.filter(|_| slot.memory.is_bus_master) {
            let _ = eventfd.write(&1u64.to_ne_bytes());
        }
    }

    fn counters(&self) -> &ContextCounters {
        &self.counters
    }
}

/// A ring that may lie in several pieces, and may be unmapped at any time.
pub(super) struct GuestRing {
    slot: Arc<Mutex<Slot>>,
    start: Iova,
    consumed: Iova,
    refused: Arc<AtomicBool>,
}

impl GuestRing {
    fn address(&self, slot: usize, word: usize) -> Iova {
        self.start.offset((slot * ENTRY_BYTES + word * size_of::<u64>()) as u64)
    }

    /// A refused read gives all ones, as on PCIe.
    fn read(&self, at: Iova) -> u64 {
        let word = lock(&self.slot).word(at, Access::Read, |word| word.load(Acquire));
        word.inspect_err(|_| self.refused.store(true, Relaxed)).unwrap_or(u64::MAX)
    }

    fn write(&self, at: Iova, value: u64) {
        if lock(&self.slot).word(at, Access::Write, |word| word.store(value, Release)).is_err() {
            self.refused.store(true, Relaxed);
        }
    }
}

impl RingMemory for GuestRing {
    fn load(&self, slot: usize, word: usize) -> u64 {
        self.read(self.address(slot, word))
    }

    fn store(&self, slot: usize, word: usize, value: u64) {
        self.write(self.address(slot, word), value);
    }

    fn load_consumed(&self) -> u64 {
        self.read(self.consumed)
    }

    fn store_consumed(&self, count: u64) {
        self.write(self.consumed, count);
    }
}

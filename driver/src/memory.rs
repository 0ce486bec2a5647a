//! The host memory of one context: its status block, its two rings and its peer table.

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, MmapMut, MmapRaw};
use toroid_card::bus::HostRange;
use toroid_card::host::{ORIGIN, PeerEntry, StatusBlock};
use toroid_card::ring::{ENTRY_BYTES, Mapped};
use toroid_card::{Access, BusError, barrier};
use zerocopy::IntoBytes;

use crate::PeerAddress;

pub(crate) const DESCRIPTORS: usize = 128;
pub(crate) const EVENTS: usize = 256;

pub(crate) const STATUS_BLOCK: usize = 0;
pub(crate) const DESCRIPTOR_RING: usize = size_of::<StatusBlock>().next_multiple_of(128);
pub(crate) const EVENT_RING: usize = DESCRIPTOR_RING + DESCRIPTORS * ENTRY_BYTES;
pub(crate) const PEER_TABLE: usize = EVENT_RING + EVENTS * ENTRY_BYTES;

pub(crate) const COMMANDS_RETIRED: usize = STATUS_BLOCK + offset_of!(StatusBlock, commands_retired);

pub(crate) fn peer_retired(peer: u32) -> usize {
    PEER_TABLE + peer as usize * size_of::<PeerEntry>() + offset_of!(PeerEntry, retired)
}

/// The memory that a context with so many peers keeps mapped: its rings and its tables.
pub fn context_bytes(peers: usize) -> usize {
    PEER_TABLE + peers * size_of::<PeerEntry>()
}

pub(crate) struct ContextMemory(MmapRaw);

impl ContextMemory {
    pub fn new(peers: &[PeerAddress]) -> Result<ContextMemory, BusError> {
        let mut memory = MmapMut::map_anon(context_bytes(peers.len()))
            .map_err(BusError::during("allocate a context's rings"))?;
        // After a fork, copy-on-write would leave the card with the child's pages.
        memory.advise(Advice::DontFork).map_err(BusError::during("keep the rings out of forks"))?;
        let mut status = StatusBlock::default();
        (status.descriptors_fetched, status.commands_retired, status.events_consumed) =
            (ORIGIN, ORIGIN, ORIGIN);
        memory[STATUS_BLOCK..][..size_of::<StatusBlock>()].copy_from_slice(status.as_bytes());
        for (bytes, peer) in memory[PEER_TABLE..].chunks_mut(size_of::<PeerEntry>()).zip(peers) {
            let (node, context) = (peer.node.0, peer.context.0);
            let entry = PeerEntry { node, context, retired: ORIGIN, ..PeerEntry::default() };
            bytes.copy_from_slice(entry.as_bytes());
        }
        Ok(ContextMemory(memory.into()))
    }

    pub fn range(&self) -> HostRange {
        HostRange {
            start: self.0.as_mut_ptr(),
            len: self.0.len(),
            access: Access::Write,
            file: None,
        }
    }

    /// The descriptor ring and the event ring.
    ///
    /// # Safety
    /// They are not used after `self` is dropped.
    pub unsafe fn rings(&self) -> [Mapped; 2] {
        [
            (DESCRIPTOR_RING, offset_of!(StatusBlock, descriptors_fetched)),
            (EVENT_RING, offset_of!(StatusBlock, events_consumed)),
        ]
        // SAFETY: the layout above has room for each, and only rings and the card touch them.
        .map(|(ring, count)| unsafe {
            Mapped::new(self.word(ring), self.word(STATUS_BLOCK + count))
        })
    }

    /// A count that the card keeps. What it wrote before that is visible afterwards.
    #[inline(always)]
    pub fn count(&self, offset: usize) -> u64 {
        // SAFETY: the word is inside the mapping, aligned, and written only in one piece.
        let count =
            unsafe { self.word(offset).cast::<AtomicU64>().as_ref() }.load(Ordering::Relaxed);
        barrier::after_taking_over();
        count
    }

    #[inline(always)]
    fn word(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.0.len());
        // SAFETY: the offset is inside the mapping, whose length is a multiple of a word.
        unsafe { NonNull::new_unchecked(self.0.as_mut_ptr().add(offset)) }
    }
}

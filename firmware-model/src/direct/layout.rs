//! Where things are in the wire's part of a panel: a list of callers, a directory of buffers, and
//! an inbox for each peer. A page costs memory only once it is touched.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64};

use toroid_card::Class;
use toroid_card::host::MAX_BUFFERS;
use toroid_card::ring::ENTRY_BYTES;

use super::channel::{Channel, PACKETS};
use super::directory::{Directory, Listing};
use crate::process::Panel;

const PAGE: usize = 4096;
const DIRECTORY_BYTES: usize = MAX_BUFFERS as usize * size_of::<Listing>();
const HEADERS_BYTES: usize = PACKETS * ENTRY_BYTES;
/// Words that different sides write stay this far apart: CPUs fetch cache lines in pairs.
const APART: usize = 128;

/// A payload ring is as large as pays, until the rings from all peers would pass this together.
const PAYLOAD_BUDGET: usize = 8 << 20;
const PAYLOAD_RING: std::ops::RangeInclusive<usize> = 32 << 10..=512 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub peers: usize,
    payload_bytes: usize,
}

impl Layout {
    pub fn new(peers: u32) -> Layout {
        let share = PAYLOAD_BUDGET / (peers as usize).next_power_of_two();
        let payload_bytes = share.clamp(*PAYLOAD_RING.start(), *PAYLOAD_RING.end());
        Layout { peers: peers as usize, payload_bytes }
    }

    pub fn bytes(self) -> usize {
        self.inbox_offset(self.peers)
    }

    /// Peers that have opened a link, in the order that they did: each as its index plus one.
    pub fn callers(self, panel: &Panel) -> &[AtomicU32] {
        let start = panel.wire_part(0, 4 * self.peers).cast();
        // SAFETY: the range is in the panel, aligned, and only ever used as these atomics.
        unsafe { NonNull::slice_from_raw_parts(start, self.peers).as_ref() }
    }

    /// # Safety
    /// The result is not used after `panel` is dropped.
    pub unsafe fn directory(self, panel: &Panel) -> Directory {
        // SAFETY: the range holds a listing for every slot; the caller vouches for its life.
        unsafe { Directory::new(panel.wire_part(self.directory_offset(), DIRECTORY_BYTES).cast()) }
    }

    /// The key of the buffer in `panel` that `peer` is copying to or from, or zero.
    pub fn occupancy(self, panel: &Panel, peer: u32) -> NonNull<AtomicU64> {
        panel.wire_part(self.inbox_offset(peer as usize) + 2 * APART, 8).cast()
    }

    /// The channel on which `peer` sends one class of packet to `panel`.
    pub fn channel(self, panel: &Panel, peer: u32, class: Class) -> Channel {
        let (inbox, class) = (self.inbox_offset(peer as usize), class as usize);
        let payload = inbox + PAGE + 2 * HEADERS_BYTES + class * self.payload_bytes;
        Channel {
            consumed: panel.wire_part(inbox + class * APART, 16).cast(),
            headers: panel.wire_part(inbox + PAGE + class * HEADERS_BYTES, HEADERS_BYTES),
            payload: panel.wire_part(payload, self.payload_bytes),
            payload_bytes: self.payload_bytes,
        }
    }

    fn directory_offset(self) -> usize {
        (4 * self.peers).next_multiple_of(PAGE)
    }

    fn inbox_offset(self, peer: usize) -> usize {
        let inbox_bytes = PAGE + 2 * (HEADERS_BYTES + self.payload_bytes);
        self.directory_offset() + DIRECTORY_BYTES + peer * inbox_bytes
    }
}

//! The structures in host memory that a context reads and writes, beside its rings, and the
//! limits that both sides keep.

constants! {
    "limits";
    /// Every count in a ring, a peer entry or a reply starts here and wraps at 2^64, so that a
    /// mistake about wrapping shows in the first milliseconds.
    ORIGIN: u64 = 0u64.wrapping_sub(8192);
    /// The most entries in a ring.
    MAX_RING_ENTRIES: usize = 4096;
    /// The most descriptors for one peer that the host may have posted and not seen retired.
    PEER_WINDOW: u64 = 256;
    /// The most entries in a peer table.
    MAX_PEERS: u32 = 1 << 20;
    /// The most slots in a context's buffer table.
    MAX_BUFFERS: u32 = 1 << 20;
    /// The most payload bytes that ride inside a descriptor or a packet header.
    INLINE_BYTES: usize = 32;
    /// The longest put whose first word the target's host may poll.
    POLLABLE_BYTES: u64 = 2048;
    /// The most payload bytes in a packet on a torus link.
    MAX_PAYLOAD: usize = 4096;
}

layout! {
    /// Counts that host and card exchange through memory, so that neither reads a register.
    StatusBlock {
        /// Card writes: descriptors fetched. Their slots are the host's again.
        descriptors_fetched: u64,
        /// Card writes: commands finished, in the order posted.
        commands_retired: u64,
        /// Keeps the two writers on different cache lines.
        _reserved: [u64; 6],
        /// Host writes: events consumed. Their slots are the card's again.
        events_consumed: u64,
    }
}

layout! {
    /// One context that this context may talk to. Descriptors and events name it by its index.
    PeerEntry {
        /// The node that the peer's card is at.
        node: u16,
        /// The peer's context on that card.
        context: u16,
        /// Zero.
        _reserved: u32,
        /// Card writes: descriptors for this peer that have retired, in the order posted.
        retired: u64,
    }
}

/// Whether a put must land its first word last.
#[inline(always)]
pub const fn is_pollable(notify: bool, length: u64) -> bool {
    !notify && matches!(length, 8..=POLLABLE_BYTES) && length.is_multiple_of(8)
}

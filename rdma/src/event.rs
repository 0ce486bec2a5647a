//! Events, and the ids of the buffers that they speak of.

use std::fmt;

use toroid_card::BufferKey;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Error, ErrorKind, Rank, Result};

/// Names a registered buffer to any rank. It is plain bytes, and stops working for good once the
/// buffer is unregistered.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct BufferId {
    pub(crate) key: BufferKey,
    pub(crate) owner: u32,
    /// Tells the endpoints that share it from all others.
    pub(crate) job_key: u32,
}

impl BufferId {
    /// Nobody's.
    pub(crate) const NONE: BufferId = BufferId { key: BufferKey::new(), owner: 0, job_key: 0 };

    /// The rank that registered it.
    pub fn owner(self) -> Rank {
        Rank(self.owner)
    }

    /// The id as two words.
    #[inline(always)]
    pub fn to_bits(self) -> [u64; 2] {
        zerocopy::transmute!(self)
    }

    /// The inverse of [`to_bits`](Self::to_bits). Any words are safe: a false id is refused.
    #[inline(always)]
    pub fn from_bits(bits: [u64; 2]) -> BufferId {
        zerocopy::transmute!(bits)
    }
}

impl fmt::Debug for BufferId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "buffer {:#x} of rank {}", self.key.into_bits(), self.owner)
    }
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventKind {
    /// At the initiator: a put's bytes are in the target's buffer.
    PutDone = 1,
    /// At the initiator: a get's bytes have arrived.
    GetDone,
    /// At the initiator: a send has filled a receive buffer.
    SendDone,
    /// At the target: a put or an atomic has landed, whole.
    Written,
    /// At the target: a get has finished reading.
    Read,
    /// At the target: a send has filled a receive buffer, which is no longer registered.
    Received,
    /// The peer has died, or left without finalizing.
    PeerDead,
    /// At the initiator: an atomic has been applied, and its old value, if wanted, has arrived.
    AtomicDone,
}

impl EventKind {
    /// Whether it ends one of the endpoint's own transfers.
    #[inline(always)]
    pub fn is_completion(self) -> bool {
        matches!(
            self,
            EventKind::PutDone | EventKind::GetDone | EventKind::SendDone | EventKind::AtomicDone
        )
    }
}

/// Something that happened to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// Whether it went well.
    pub status: Result<(), ErrorKind>,
    /// The rank at the other end.
    pub peer: Rank,
    /// The tag that the initiator gave.
    pub tag: u64,
    /// The target's buffer; all zero in `SendDone` and `PeerDead`.
    pub buffer: BufferId,
    /// Where in that buffer the transfer began.
    pub offset: u64,
    /// The transfer's length. In `Received`, the bytes stored.
    pub len: u64,
}

impl Event {
    /// The event if it went well, and otherwise its failure in words.
    #[inline]
    pub fn ok(self) -> Result<Event> {
        match self.status {
            Ok(()) => Ok(self),
            // A copy, so that a good event need not leave the registers for this one's sake.
            Err(kind) => Err(Event { status: Err(kind), ..self }.failure(kind)),
        }
    }

    #[cold]
    pub(crate) fn failure(&self, kind: ErrorKind) -> Error {
        let Event { peer, tag, buffer, offset, len, .. } = self;
        let what = match self.kind {
            EventKind::PeerDead => return dead_rank(*peer),
            EventKind::SendDone => format!("a send of {len} bytes to rank {peer}"),
            EventKind::Received => format!("a send from rank {peer} into {len} bytes"),
            EventKind::GetDone | EventKind::Read => {
                format!("a get of {len} bytes at offset {offset} of {buffer:?}")
            }
            EventKind::AtomicDone => {
                format!("an atomic on {len} bytes at offset {offset} of {buffer:?}")
            }
            _ => format!("a put of {len} bytes at offset {offset} of {buffer:?}"),
        };
        let cure = match kind {
            ErrorKind::Bounds => "; check the length that was registered",
            ErrorKind::Invalid => "; the word's address must be a multiple of its size",
            ErrorKind::Stale => "; exchange ids again after registering, and give no SBUF's",
            ErrorKind::Access => "; register it for writing",
            ErrorKind::NoMemory => WANT_OF_ROOM,
            ErrorKind::Truncated => "; post a larger one",
            ErrorKind::Busy => "; the peer must read its events before it blocks",
            _ => "",
        };
        Error::new(kind, format_args!("{what} (tag {tag}) failed: {kind}{cure}"))
    }
}

/// The card has one status for both.
pub(crate) const WANT_OF_ROOM: &str = "; raise `ulimit -l` if memory could not be pinned, or \
    `ulimit -n` if either rank has no descriptor left for the link between them";

#[cold]
pub(crate) fn dead_rank(rank: Rank) -> Error {
    Error::new(
        ErrorKind::PeerDead,
        format_args!("rank {rank} has died, or left without finalizing"),
    )
}

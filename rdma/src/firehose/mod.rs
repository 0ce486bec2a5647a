//! Firehose: how an initiator gets pages pinned in a buffer that its target cannot pin whole.
//!
//! Such a *paged* buffer is cut into *buckets*. An initiator has numbered *hoses* to each peer, each
//! pointing at a run of buckets that the peer keeps pinned for it. A transfer through a hose is
//! one-sided. On a miss one request moves a hose, which also lets go of its old run.
//!
//! Both halves are state machines with no I/O and no clock. They rely on messages between two ranks
//! arriving in order, and on nothing else.

mod hoses;
mod message;
mod regions;
#[cfg(test)]
mod tests;

use std::ops::Range;

use toroid_card::{BufferKey, BufferKind};

pub(crate) use hoses::{Hoses, Marks, Reach};
pub(crate) use message::Message;
pub(crate) use regions::{Pinner, Refusal, Regions};

/// Set in the generation of a paged buffer's key, so that an initiator can tell from the id.
pub(crate) const PAGED: u64 = 1 << 39;

#[inline(always)]
pub(crate) fn is_paged(key: BufferKey) -> bool {
    key.generation() & PAGED != 0
}

/// What an initiator must know of a paged buffer to check a transfer and find its buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outline {
    /// `Invalid` if there is no such buffer.
    pub kind: BufferKind,
    pub len: u64,
    /// A bucket has `1 << shift` bytes.
    pub shift: u8,
    /// Where the buffer starts in its first bucket. Buckets are aligned in the target's memory, so
    /// that no page and no aligned word lies in two.
    pub skew: u32,
}

impl Outline {
    const NONE: Outline = Outline { kind: BufferKind::Invalid, len: 0, shift: 0, skew: 0 };

    /// That of a buffer that is pinned whole, for a transfer whose local side is not.
    pub fn whole(kind: BufferKind, len: u64) -> Outline {
        Outline { kind, len, shift: 63, skew: 0 }
    }

    /// The bucket of a byte. An offset too large for that gives one that no buffer has.
    #[inline(always)]
    fn bucket(&self, offset: u64) -> u64 {
        offset.saturating_add(self.skew.into()) >> self.shift
    }

    fn buckets(&self) -> u64 {
        (self.len + u64::from(self.skew)).div_ceil(1 << self.shift)
    }

    /// The buffer's bytes that lie in a run of buckets.
    fn bytes(&self, buckets: &Range<u64>) -> Range<u64> {
        let offset =
            |bucket: u64| (bucket << self.shift).saturating_sub(self.skew.into()).min(self.len);
        offset(buckets.start)..offset(buckets.end)
    }
}

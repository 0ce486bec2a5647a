//! Descriptors: what the host asks of a context.

use crate::atomic::AtomicOp;
use crate::combine::{Op, Scalar};
use crate::inline::{self, Inline};
use crate::{BufferKey, BufferKind, Iova};

codes! {
    /// The operation of a descriptor. Transfers name a peer; commands act on the context itself.
    Opcode else Invalid {
        /// Retires as a transfer, with `Unsupported`.
        Invalid = 0,
        /// Transfer: write local bytes at `offset` in the peer's buffer `key`.
        Put = 1,
        /// Transfer: read from `offset` in the peer's buffer `key` into local memory.
        Get = 2,
        /// Transfer: write local bytes into the peer's oldest `Receive` buffer.
        Send = 3,
        /// Transfer: raise a `Message` event at the peer that carries `key`, `offset` and `tag` as
        /// three opaque words. It retires once the network has taken it.
        Message = 4,
        /// Transfer, with feature `atomics`: apply `atomic` to the naturally aligned word at
        /// `offset` in the peer's buffer `key`. Its length is 4 or 8. `data[2]` is the operand,
        /// `data[3]` the value to compare with, and the old value is written to local memory,
        /// unless it is `inline`.
        Atomic = 5,
        /// Transfer, with feature `pieces`: a `Put` of `data[1]` bytes that gathers and scatters by
        /// two lists at bus address `data[2]`. The low and high halves of `data[3]` count their
        /// entries. See "Pieces" for a form with no lists.
        PutPieces = 6,
        /// Transfer, with feature `pieces`: the same for `Get`.
        GetPieces = 7,
        /// Command, with feature `collectives`: give a value to the collective block, with the
        /// `peer` steps at bus address `offset`. It retires once both have been read.
        Combine = 8,
        /// Command: enter local memory in the buffer table as `key`, of kind `buffer_kind`.
        Expose = 9,
        /// Command: remove `key` from the table. It retires when no access to the buffer is under
        /// way and none can begin. A key that is not there is no error.
        Revoke = 10,
        /// Command, with feature `paging`: remove the extents of paged buffer `key` that overlap
        /// `data[1]` bytes at `offset`. It retires when no access through them is under way.
        Invalidate = 11,
        /// Command: the peer is dead. Its descriptors, now and later, retire with `PeerDead`.
        /// A context that abandons itself is leaving, and gives its peers `PeerDead` for `Stale`.
        Abandon = 12,
        /// Command, with feature `paging`: local memory becomes the extent at `offset` in paged
        /// buffer `key`. It first does what `Invalidate` would.
        Map = 13,
    }
}

codes! {
    /// How much of a transfer a descriptor is. See "Transfers in parts".
    Part else Whole {
        /// All of it.
        Whole = 0,
        /// Some of its bytes.
        Segment = 1,
        /// None of its bytes: it is checked, and raises events, as the whole would.
        End = 2,
    }
}

impl Opcode {
    /// Whether the card writes the local memory of such a transfer, and does not read it.
    #[inline(always)]
    pub const fn fetches(self) -> bool {
        matches!(self, Opcode::Get | Opcode::Atomic | Opcode::GetPieces)
    }

    /// Whether it gathers and scatters by lists.
    #[inline(always)]
    pub const fn is_listed(self) -> bool {
        matches!(self, Opcode::PutPieces | Opcode::GetPieces)
    }

    /// Whether it retires in `commands_retired` instead of a peer's entry.
    #[inline(always)]
    pub const fn is_command(self) -> bool {
        self as u8 >= Opcode::Combine as u8
    }
}

word! {
    /// The first word of a [`Descriptor`].
    DescriptorControl {
        /// The ring's phase bit.
        phase: bool = 1,
        /// An `Opcode`.
        opcode: Opcode = 4,
        /// Raise an event at the peer.
        notify: bool = 1,
        /// On a `Send`: the first one after `Ready`. See "Sends".
        resume: bool = 1,
        /// The payload is in `data`. For `Put`, `Send`, `Atomic` and `Combine`.
        inline: bool = 1,
        /// The length of an inline payload. More than `INLINE_BYTES` means `INLINE_BYTES`.
        inline_len: u8 = 8,
        /// Raise a `Completed` event on success too.
        signal: bool = 1,
        /// Means nothing to the card, which copies it to the `Completed` event.
        mark: bool = 1,
        /// For `Expose`: a `BufferKind`.
        buffer_kind: BufferKind = 2,
        /// For `Expose`, with feature `paging`: the buffer is paged, and `data[0]` is ignored.
        paged: bool = 1,
        /// For `Atomic`: an `AtomicOp`.
        atomic: AtomicOp = 3,
        /// For `Combine`: an `Op`.
        op: Op = 3,
        /// For `Combine`: a `Scalar`.
        scalar: Scalar = 3,
        /// For a transfer, with feature `paging`: a `Part`.
        part: Part = 2,
        /// An index into the peer table.
        peer: u32 = 32,
    }
}

layout! {
    /// One entry of the descriptor ring.
    Descriptor {
        /// A `DescriptorControl`.
        control: DescriptorControl,
        /// A `BufferKey`.
        key: BufferKey,
        /// A byte offset into that buffer.
        offset: u64,
        /// Copied to the events at both ends.
        tag: u64,
        /// The payload, if inline. Otherwise `data[0]` is the bus address of local memory and
        /// `data[1]` its length in bytes. Any alignment and any length will do.
        data: Inline,
    }
}

impl Descriptor {
    /// The `data` of a descriptor that points at local memory.
    #[inline(always)]
    pub const fn pointing_at(address: Iova, len: u64) -> Inline {
        [address.0, len, 0, 0]
    }

    /// The local memory, unless the payload is inline.
    #[inline(always)]
    pub const fn address(&self) -> Iova {
        Iova(self.data[0])
    }

    /// How many bytes it moves or exposes.
    #[inline(always)]
    pub const fn length(&self) -> u64 {
        if self.control.inline() { inline::length(self.control.inline_len()) } else { self.data[1] }
    }
}
